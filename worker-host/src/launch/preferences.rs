//! Turns off what no flag reaches: calls to Chromium's maker, and the way past a bad certificate.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};

/// Where Chromium looks in a user data folder.
pub(crate) const FILE: &str = "Default/Preferences";
/// A file that is larger is not Chromium's own work.
const MAX_BYTES: u64 = 16 << 20;

fn quiet() -> Value {
    json!({
        // A hash of each user name and password that is submitted would be checked for leaks.
        "profile": {"password_manager_leak_detection": false},
        "credentials_enable_service": false,
        // After a TLS error it would look for a captive portal, and after a DNS error probe DNS.
        "alternate_error_pages": {"enabled": false},
        // The first text field would have a dictionary downloaded.
        "browser": {"enable_spellchecking": false},
        "spellcheck": {"dictionaries": [], "dictionary": ""},
        // In a build that has the service's key, addresses and downloads would be looked up.
        "safebrowsing": {"enabled": false},
        // The full browser's warning page would let an agent go on to an impostor, with secrets.
        "ssl": {"error_override_allowed": false},
        // A PDF is downloaded, as in the headless shell. Its viewer shows an agent only a toolbar.
        "plugins": {"always_open_pdf_externally": true},
    })
}

/// Sets the preferences in a user data folder that no browser is using, and keeps all others.
///
/// An earlier browser has written the folder, so no link in it is followed.
pub(super) fn write(user_data: &Path) -> io::Result<()> {
    let file = user_data.join(FILE);
    let folder = file.parent().unwrap_or(user_data);
    if folder.symlink_metadata().is_ok_and(|entry| !entry.is_dir()) {
        fs::remove_file(folder)?;
    }
    fs::create_dir_all(folder)?;

    let exists = file
        .symlink_metadata()
        .is_ok_and(|entry| entry.is_file() && entry.len() <= MAX_BYTES);
    let saved = if exists { fs::read(&file)? } else { Vec::new() };
    // Chromium too starts afresh from a file that it cannot parse.
    let mut preferences = serde_json::from_slice(&saved).unwrap_or_default();
    overlay(&mut preferences, quiet());

    let mut replacement = tempfile::NamedTempFile::new_in(folder)?;
    replacement.write_all(preferences.to_string().as_bytes())?;
    replacement.persist(file)?;
    Ok(())
}

fn overlay(saved: &mut Value, wanted: Value) {
    match (saved, wanted) {
        (Value::Object(saved), Value::Object(wanted)) => {
            for (name, value) in wanted {
                overlay(saved.entry(name).or_insert(Value::Null), value);
            }
        }
        (saved, wanted) => *saved = wanted,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn read(user_data: &Path) -> Value {
        serde_json::from_slice(&fs::read(user_data.join(FILE)).unwrap()).unwrap()
    }

    #[test]
    fn a_kept_profile_is_made_quiet_and_keeps_its_other_preferences() {
        let user_data = tempfile::tempdir().unwrap();
        fs::create_dir(user_data.path().join("Default")).unwrap();
        let saved = json!({"profile": {"name": "Shop", "password_manager_leak_detection": true}});
        fs::write(user_data.path().join(FILE), saved.to_string()).unwrap();

        write(user_data.path()).unwrap();
        assert_eq!(
            read(user_data.path())["profile"],
            json!({"name": "Shop", "password_manager_leak_detection": false})
        );
    }

    #[test]
    fn a_link_in_a_profile_leads_neither_a_read_nor_a_write_out_of_it() {
        let outside = tempfile::tempdir().unwrap();
        let private = outside.path().join("Preferences");
        fs::write(&private, r#"{"key":1}"#).unwrap();

        for (link, target) in [("Default", outside.path()), (FILE, &private)] {
            let user_data = tempfile::tempdir().unwrap();
            let link = user_data.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(target, link).unwrap();

            write(user_data.path()).unwrap();
            assert_eq!(read(user_data.path()), quiet());
            assert_eq!(fs::read_to_string(&private).unwrap(), r#"{"key":1}"#);
        }
    }
}
