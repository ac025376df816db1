//! The extension's files, which are part of the binary.

use std::path::Path;

use countersign_proto::{Failure, Reason, files};

macro_rules! embedded {
    ($($name:literal),*) => { &[$(($name, include_bytes!(concat!("../../extension/", $name)))),*] };
}

const MANIFEST: &str = "manifest.json";
const FILES: &[(&str, &[u8])] = embedded![
    "manifest.json",
    "grants.js",
    "icon.png",
    "in-page.js",
    "limits.js",
    "link.js",
    "popup.css",
    "popup.html",
    "popup.js",
    "relay.js",
    "sharing.js",
    "tab.js",
    "worker.js"
];

/// Writes the extension into a folder that is new, empty, or holds an earlier copy of it.
pub fn write_extension(folder: &Path) -> Result<(), Failure> {
    let manifest = std::fs::read(folder.join(MANIFEST)).unwrap_or_default();
    let ours = serde_json::from_slice::<serde_json::Value>(&manifest)
        .is_ok_and(|it| it["name"] == "Countersign");
    if !ours && std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        let folder = folder.display();
        let why = format!("{folder} holds other files, so nothing was written. Name a new folder.");
        return Err(Failure::new(Reason::Conflict, why));
    }
    FILES
        .iter()
        .try_for_each(|(name, content)| files::write_private(&folder.join(name), content))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    use super::*;

    fn names(folder: impl AsRef<Path>) -> BTreeSet<std::ffi::OsString> {
        let entries = fs::read_dir(folder).unwrap();
        entries.map(|entry| entry.unwrap().file_name()).collect()
    }

    #[test]
    fn the_whole_extension_is_written_with_the_hosts_version_and_never_over_other_files() {
        let folder = tempfile::tempdir().unwrap();
        write_extension(folder.path()).unwrap();
        write_extension(folder.path()).unwrap();
        assert_eq!(
            names(folder.path()),
            names(concat!(env!("CARGO_MANIFEST_DIR"), "/extension"))
        );
        let manifest = folder.path().join(MANIFEST);
        let version = concat!("\"", env!("CARGO_PKG_VERSION"), "\"");
        assert!(fs::read_to_string(&manifest).unwrap().contains(version));

        fs::write(&manifest, r#"{"name": "Another"}"#).unwrap();
        assert_eq!(
            write_extension(folder.path()).unwrap_err().reason(),
            Reason::Conflict
        );
        assert!(fs::read_to_string(&manifest).unwrap().contains("Another"));
    }

    /// A command that the driver learns must also be weighed, and listed, in the extension.
    #[test]
    fn the_extension_knows_every_command_that_the_driver_sends() {
        let known = concat!(
            include_str!("../../extension/limits.js"),
            include_str!("../../extension/relay.js")
        );
        let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src/driver")];
        let mut sent = BTreeSet::new();
        while let Some(path) = paths.pop() {
            let entries = fs::read_dir(&path).into_iter().flatten();
            paths.extend(entries.map(|entry| entry.unwrap().path()));
            let source = fs::read_to_string(&path).unwrap_or_default();
            let is_sent = |name: &str| source.contains(&format!("command::{name}"));
            let commands = crate::cdp::command::ALL.iter();
            sent.extend(commands.filter_map(|(name, method)| is_sent(name).then_some(*method)));
        }
        assert!(sent.len() > 10);
        // The host asks these only of a browser of its own, and the extension refuses them.
        for method in [
            "DOMStorage.getDOMStorageItems",
            "IO.close",
            "IO.read",
            "Network.emulateNetworkConditionsByRule",
            "Page.printToPDF",
            "Storage.getCookies",
        ] {
            assert!(sent.remove(method) && !known.contains(method), "{method}");
        }
        sent.retain(|method| !known.contains(&format!("\"{method}\"")));
        assert_eq!(sent, BTreeSet::new());
    }
}
