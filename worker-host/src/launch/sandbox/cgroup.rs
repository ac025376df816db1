//! Limits each browser's memory, CPU and processes, where a version 2 cgroup is delegated to the
//! host.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::ResourceLimits;

const PREFIX: &str = "browser-";
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

/// The subtree in which browsers get their cgroups.
#[derive(Clone, Debug)]
pub struct Cgroups {
    root: PathBuf,
    /// Each control file that the delegated controllers offer, with its value.
    settings: Vec<(&'static str, String)>,
}

/// One browser's cgroup, removed on drop.
#[derive(Debug)]
pub(crate) struct Cgroup(PathBuf);

impl Cgroups {
    /// This process's cgroup, if it is the process's own to divide.
    pub fn delegated() -> Option<PathBuf> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = membership
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))?;
        let root = Path::new("/sys/fs/cgroup").join(own);
        let alone = fs::read_to_string(root.join("cgroup.procs")).ok()?.trim()
            == std::process::id().to_string();
        let user = rustix::process::geteuid();
        let given = if user.is_root() {
            // Root owns every cgroup, so it needs systemd's mark, or to be at the top of a
            // container's own tree.
            let mut mark = [0; 1];
            own.is_empty() || rustix::fs::getxattr(&root, "user.delegate", &mut mark[..]).is_ok()
        } else {
            root.metadata().ok()?.uid() == user.as_raw()
        };
        (alone && given).then_some(root)
    }

    /// Moves this process to a leaf of `root`, since only a cgroup without processes can pass
    /// controllers down.
    pub fn adopt(root: PathBuf, limits: ResourceLimits) -> io::Result<Self> {
        let available = fs::read_to_string(root.join("cgroup.controllers"))?;
        let cpu_quota = u64::from(limits.cpu_percent.get()) * CPU_PERIOD_MICROSECONDS / 100;
        let cpu_max = format!("{cpu_quota} {CPU_PERIOD_MICROSECONDS}");
        let memory_max = u64::from(limits.memory_mb.get()) << 20;
        let wanted = [
            ("memory", ("memory.max", memory_max.to_string())),
            ("cpu", ("cpu.max", cpu_max)),
            ("pids", ("pids.max", limits.tasks.to_string())),
        ];
        let (controllers, settings): (Vec<_>, Vec<_>) = wanted
            .into_iter()
            .filter(|(controller, _)| available.split_whitespace().any(|name| name == *controller))
            .map(|(controller, setting)| (format!("+{controller}"), setting))
            .unzip();
        if controllers.is_empty() {
            return Err(io::Error::other("no controller is delegated"));
        }
        fs::create_dir_all(root.join("host"))?;
        fs::write(root.join("host/cgroup.procs"), "0")?;
        fs::write(root.join("cgroup.subtree_control"), controllers.join(" "))?;

        for left in fs::read_dir(&root)?.flatten() {
            if left.file_name().to_string_lossy().starts_with(PREFIX) {
                drop(Cgroup(left.path()));
            }
        }
        Ok(Self { root, settings })
    }

    pub(crate) fn create(&self) -> io::Result<Cgroup> {
        let name = format!("{PREFIX}{:016x}", fastrand::u64(..));
        let path = self.root.join(name);
        fs::create_dir(&path)?;
        let cgroup = Cgroup(path);
        for (file, value) in &self.settings {
            fs::write(cgroup.0.join(file), value)?;
        }
        // The file is absent where the kernel does not account for swap.
        let _ = fs::write(cgroup.0.join("memory.swap.max"), "0");
        Ok(cgroup)
    }
}

impl Cgroup {
    /// A process that writes "0" to this joins the cgroup.
    pub(crate) fn procs_file(&self) -> io::Result<OwnedFd> {
        Ok(File::create(self.0.join("cgroup.procs"))?.into())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(controllers: &str) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cgroup.controllers"), controllers).unwrap();
        root
    }

    #[test]
    fn a_browser_gets_the_limits_of_the_delegated_controllers() {
        let root = tree("cpuset cpu io memory\n");
        let cgroup = Cgroups::adopt(root.path().into(), ResourceLimits::default())
            .unwrap()
            .create()
            .unwrap();
        let read = |path: PathBuf| fs::read_to_string(path).ok();
        assert_eq!(
            read(root.path().join("cgroup.subtree_control")).unwrap(),
            "+memory +cpu"
        );
        assert_eq!(read(cgroup.0.join("memory.max")).unwrap(), "2147483648");
        assert_eq!(read(cgroup.0.join("memory.swap.max")).unwrap(), "0");
        assert_eq!(read(cgroup.0.join("cpu.max")).unwrap(), "200000 100000");
        assert_eq!(read(cgroup.0.join("pids.max")), None);
    }

    #[test]
    fn a_tree_without_controllers_is_left_alone() {
        let root = tree("");
        assert!(Cgroups::adopt(root.path().into(), ResourceLimits::default()).is_err());
        assert!(!root.path().join("host").exists());
    }
}
