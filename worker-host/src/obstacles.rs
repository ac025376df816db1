//! What keeps a browser or its sandbox from running on some systems, and the advice that works
//! there.

use std::path::Path;

const PACKAGED: &str = "/usr/bin/countersign";

pub(crate) const SNAP: &str = "The browser is a Snap, which can neither run under bubblewrap nor read the host's \
    folder. Install Google Chrome's .deb from https://www.google.com/chrome/, or unpack chrome-headless-shell from \
    Chrome for Testing, and name it in `browser` under [host].";

/// What would let this program make user namespaces, if a setting of the kernel forbids them.
pub(crate) fn user_namespaces() -> Option<String> {
    let program = std::env::current_exe().unwrap_or_else(|_| PACKAGED.into());
    let is_root = rustix::process::geteuid().is_root();
    advice(Path::new("/proc/sys"), &program, is_root)
}

fn advice(settings: &Path, program: &Path, is_root: bool) -> Option<String> {
    let is = |name: &str, value: &str| {
        let text = std::fs::read_to_string(settings.join(name.replace('.', "/")));
        text.is_ok_and(|text| text.trim() == value)
    };
    let raise = |name: &str, value: &str| {
        format!(
            "User namespaces are turned off by {name}. Turn them on:\n\
             echo {name}={value} | sudo tee /etc/sysctl.d/60-countersign.conf && sudo sysctl --system"
        )
    };

    if is("user.max_user_namespaces", "0") {
        Some(raise("user.max_user_namespaces", "16384"))
    } else if is_root {
        None
    } else if is("kernel.unprivileged_userns_clone", "0") {
        Some(raise("kernel.unprivileged_userns_clone", "1"))
    } else {
        is("kernel.apparmor_restrict_unprivileged_userns", "1").then(|| apparmor(program))
    }
}

fn apparmor(program: &Path) -> String {
    let cause = "AppArmor restricts user namespaces, as on Ubuntu 24.04 and later.";
    // The path goes into a shell's command, and into a pattern of AppArmor's.
    let is_plain = |c: char| c.is_alphanumeric() || " /._+-".contains(c);
    let Some(path) = program.to_str().filter(|path| path.chars().all(is_plain)) else {
        return format!("{cause} Install Countersign's .deb, whose profile allows them.");
    };

    let name = if path == PACKAGED {
        "countersign"
    } else {
        "countersign-local"
    };
    format!(
        "{cause} Allow them for this program, and start it again:\n\
         echo 'abi <abi/4.0>, profile {name} \"{path}\" flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/{name}\n\
         sudo apparmor_parser --replace /etc/apparmor.d/{name}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const APPARMOR: &str = "kernel/apparmor_restrict_unprivileged_userns";

    fn advice_with(setting: &str, value: &str, program: &str) -> Option<String> {
        let settings = tempfile::tempdir().unwrap();
        let file = settings.path().join(setting);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, format!("{value}\n")).unwrap();
        advice(settings.path(), Path::new(program), false)
    }

    #[test]
    fn each_restriction_gets_the_command_that_lifts_it() {
        for (setting, value, expected) in [
            (APPARMOR, "1", "\"/opt/my tools/countersign\" flags="),
            ("kernel/unprivileged_userns_clone", "0", "userns_clone=1"),
            ("user/max_user_namespaces", "0", "namespaces=16384"),
        ] {
            let advice = advice_with(setting, value, "/opt/my tools/countersign").unwrap();
            assert!(advice.contains(expected), "{advice}");
        }
        assert_eq!(advice_with(APPARMOR, "0", PACKAGED), None);
    }

    #[test]
    fn an_odd_path_is_never_put_in_a_command() {
        let advice = advice_with(APPARMOR, "1", "/home/o'neil/countersign").unwrap();
        assert!(advice.contains(".deb") && !advice.contains("neil"));
    }
}
