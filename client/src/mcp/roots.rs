//! The folders in which the server may read and write files, whatever path a model names.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use countersign_proto::text::quoted;

use crate::artifact::{file_failure, not_regular};
use crate::{Failure, Reason, Result};

/// All paths in here are free of symbolic links, so a prefix test is exact.
pub(super) struct Roots {
    allowed: Vec<PathBuf>,
    forbidden: Vec<PathBuf>,
}

impl Roots {
    pub fn new(allowed: &[PathBuf], forbidden: &[PathBuf]) -> Result<Self> {
        let root = |path: &PathBuf| {
            let unusable = |error| file_failure("use the root", path, error);
            path.canonicalize().map_err(unusable)
        };
        let resolved = |path: &PathBuf| resolve(path).unwrap_or_else(|_| path.clone());
        let allowed = allowed.iter().map(root).collect::<Result<_>>()?;
        let forbidden = forbidden.iter().map(resolved).collect();
        Ok(Self { allowed, forbidden })
    }

    /// Opens a regular file, and gives its name and size.
    pub fn open(&self, named: &str) -> Result<(File, String, u64)> {
        let unreadable = |error| file_failure("read", Path::new(named), error);
        let path = self.admit(named)?;
        // Asked before opening, because opening a pipe would wait for ever.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(unreadable(not_regular()));
        }
        let file = File::open(&path).map_err(unreadable)?;
        // A link could have been put in place since the check, so ask what was really opened.
        #[cfg(target_os = "linux")]
        if let Ok(opened) = std::fs::read_link(format!(
            "/proc/self/fd/{}",
            std::os::fd::AsRawFd::as_raw_fd(&file)
        )) {
            self.check(&opened, named)?;
        }
        let size = file.metadata().map_err(unreadable)?.len();
        let name = Path::new(named).file_name().unwrap_or_default();
        Ok((file, name.to_string_lossy().into(), size))
    }

    /// Where a new file of this name goes. Its folder is made.
    pub fn place(&self, named: &str) -> Result<PathBuf> {
        let path = self.admit_file(named)?;
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder).map_err(|error| file_failure("write in", folder, error))?;
        Ok(path)
    }

    /// Checks that a file could be written under this name, and changes nothing.
    pub fn admit_file(&self, named: &str) -> Result<PathBuf> {
        let path = self.admit(named)?;
        // A taken name leads to one beside it, and beside a root is outside.
        if path.is_dir() || named.ends_with('/') {
            let why = format!("{} is a folder. Add a file name.", quoted(named));
            return Err(Failure::invalid(why));
        }
        self.check(path.parent().unwrap_or(&path), named)?;
        Ok(path)
    }

    fn admit(&self, named: &str) -> Result<PathBuf> {
        let Some(first) = self.allowed.first() else {
            let message =
                "This server has no folder for files. Start it as `countersign mcp --root FOLDER`.";
            return Err(Failure::new(Reason::Denied, message));
        };
        let path = resolve(&first.join(named))
            .map_err(|error| file_failure("use", Path::new(named), error))?;
        self.check(&path, named).map(|()| path)
    }

    fn check(&self, path: &Path, named: &str) -> Result<()> {
        let problem = if self.forbidden.iter().any(|folder| path.starts_with(folder)) {
            "is in Countersign's own folder, which is never read or written".to_owned()
        } else if self.allowed.iter().any(|root| path.starts_with(root)) {
            return Ok(());
        } else {
            let roots = self.allowed.iter().map(|root| root.display().to_string());
            let roots = roots.collect::<Vec<_>>().join(" and ");
            format!(
                "is outside {roots}. Use a path in there, or start the server with another --root"
            )
        };
        let why = format!("{} {problem}. The page was not touched.", quoted(named));
        Err(Failure::new(Reason::Denied, why))
    }
}

/// Follows links as far as the path exists. The rest must be plain names.
fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let exists = |part: &&Path| part.symlink_metadata().is_ok();
    let existing = path.ancestors().find(exists).unwrap_or(&path);

    let mut resolved = existing.canonicalize()?;
    let rest = path.strip_prefix(existing).map_err(std::io::Error::other)?;
    for part in rest.components() {
        match part {
            Component::Normal(name) => resolved.push(name),
            _ => return Err(std::io::ErrorKind::NotFound.into()),
        }
    }
    Ok(resolved)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_spelling_or_link_leads_out_of_the_root_or_into_the_home() {
        let top = tempfile::tempdir().unwrap();
        let (root, home) = (top.path().join("work"), top.path().join("work/home"));
        std::fs::create_dir_all(&home).unwrap();
        for file in ["outside", "work/inside", "work/home/key"] {
            std::fs::write(top.path().join(file), "x").unwrap();
        }
        for (link, to) in [
            ("out", "../outside"),
            ("up", ".."),
            ("key", "home/key"),
            ("h", "home"),
            ("gone", "../new"),
        ] {
            symlink(to, root.join(link)).unwrap();
        }
        let roots = Roots::new(std::slice::from_ref(&root), &[root.join("h")]).unwrap();

        let absolute = top.path().join("outside").display().to_string();
        for named in [
            "../outside",
            &absolute,
            "out",
            "up/outside",
            "key",
            "h/key",
            "home/key",
            "gone",
            "a/../../outside",
        ] {
            assert!(roots.open(named).is_err(), "read {named}");
            assert!(roots.place(named).is_err(), "wrote {named}");
        }
        for named in ["up/new/file", "home/new/file", "", ".", "../work"] {
            assert!(roots.place(named).is_err(), "wrote {named}");
        }
        assert!(!top.path().join("new").exists() && !home.join("new").exists());
        assert_eq!(roots.open("up/work/inside").unwrap().1, "inside");
        assert!(
            roots
                .place("shots/a.png")
                .unwrap()
                .parent()
                .unwrap()
                .is_dir()
        );
    }
}
