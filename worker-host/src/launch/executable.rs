//! Finds the browser's program.

use std::fmt;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use countersign_proto::Failure;
use countersign_proto::v1::Reason;

const VARIABLE: &str = "COUNTERSIGN_BROWSER";
const SCRIPT_BYTES: u64 = 16 << 10;
const INSTALL: &str = "Install Chromium (on Debian: `sudo apt-get install chromium`), or set $COUNTERSIGN_BROWSER to \
                       the path of Chromium or Chrome.";

/// A program that exists and may be run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Executable(PathBuf);

impl Executable {
    /// Takes `$COUNTERSIGN_BROWSER`, else `configured`, else the lighter headless shell, else any
    /// Chromium or Chrome.
    pub fn find(configured: Option<&Path>) -> Result<Self, Failure> {
        Self::find_for(configured, false)
    }

    /// The same, but for a headed browser never the headless shell.
    pub(crate) fn find_for(configured: Option<&Path>, headed: bool) -> Result<Self, Failure> {
        let found = Self::search(configured, headed)?;
        if headed && found.is_headless_shell() {
            let message = format!(
                "`headed = true` under [host] needs the full browser, and {found} has no window. {INSTALL}"
            );
            return Err(Failure::new(Reason::DriverIncompatible, message));
        }
        Ok(found)
    }

    fn search(configured: Option<&Path>, headed: bool) -> Result<Self, Failure> {
        if let Some(named) = std::env::var_os(VARIABLE).filter(|named| !named.is_empty()) {
            return Self::named(Path::new(&named), "$COUNTERSIGN_BROWSER");
        }
        if let Some(configured) = configured {
            return Self::named(configured, "`browser` under [host]");
        }

        let found = ["chromium-headless-shell", "chrome-headless-shell"]
            .iter()
            .filter(|_| !headed)
            .find_map(|name| locate(Path::new(name)))
            .or_else(|| locate(&headless_chrome::browser::default_executable().ok()?));
        found.map(|path| Self(unwrapped(path))).ok_or_else(|| {
            let message = format!("No browser is installed. {INSTALL}");
            Failure::new(Reason::DriverIncompatible, message)
        })
    }

    /// The program at a path, or of that name on `$PATH`. `source` says who named it, for the
    /// error.
    pub fn named(name: &Path, source: &str) -> Result<Self, Failure> {
        let path = locate(name).ok_or_else(|| {
            let name = name.display();
            let message =
                format!("{source} names the browser {name}, which is no program here. {INSTALL}");
            Failure::new(Reason::DriverIncompatible, message)
        })?;
        Ok(Self(unwrapped(path)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn is_headless_shell(&self) -> bool {
        let name = self.0.file_name().unwrap_or_default();
        name.to_string_lossy().contains("headless")
    }

    /// Also Ubuntu's `chromium-browser`, a script that starts the Snap.
    pub(crate) fn is_snap(&self) -> bool {
        let mut start = Vec::new();
        let file = std::fs::File::open(&self.0);
        let _ = file.and_then(|file| file.take(SCRIPT_BYTES).read_to_end(&mut start));
        let starts_one =
            start.starts_with(b"#!") && String::from_utf8_lossy(&start).contains("/snap/bin/");

        let is_launcher = self.0.canonicalize().is_ok_and(|it| it.ends_with("snap"));
        starts_one || is_launcher || self.0.starts_with("/snap")
    }

    /// What the program needs in order to run: its folder if Chromium's data is there, else the
    /// file alone.
    pub(crate) fn installation(&self) -> &Path {
        self.0
            .parent()
            .filter(|folder| folder.join("icudtl.dat").exists())
            .unwrap_or(&self.0)
    }
}

impl fmt::Display for Executable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

/// The program at a path, or of that name on `$PATH`.
pub(crate) fn locate(name: &Path) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = if name.components().count() > 1 {
        Some(name.to_path_buf()).filter(runnable)
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|folder| folder.join(name))
            .find(runnable)
    }?;
    let resolved = found.canonicalize().ok()?;
    // A link to a launcher such as snap works only under the link's own name.
    if resolved.ends_with("snap") {
        std::path::absolute(found).ok()
    } else {
        Some(resolved)
    }
}

/// Debian's launcher script takes time, loads the desktop's extensions and may stay behind as the
/// browser's parent.
fn unwrapped(path: PathBuf) -> PathBuf {
    let mut start = [0; 2];
    let read = std::fs::File::open(&path).and_then(|mut file| file.read_exact(&mut start));
    let is_script = read.is_ok() && start == *b"#!";
    match path.strip_prefix("/usr/bin") {
        Ok(name) if is_script => locate(&Path::new("/usr/lib/chromium").join(name)).unwrap_or(path),
        _ => path,
    }
}
