//! A home for a broker without a host, for tests that need no browser.

use std::path::PathBuf;

use countersign_client::Home;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Ran, Service, command, run};

pub struct LoneBroker {
    pub home: Home,
    _folder: TempDir,
}

impl LoneBroker {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            home: Home::at(folder.path()),
            _folder: folder,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn configure(&self, text: &str) {
        std::fs::write(self.path("config.toml"), text).unwrap();
    }

    pub fn command(&self) -> Command {
        command(&self.home, &["broker", "--listen", "127.0.0.1:0"])
    }

    pub async fn start(&self) -> Service {
        Service::start(self.command()).await
    }

    /// Starts the broker, which must give up by itself.
    pub async fn refusal(&self) -> Ran {
        run(self.command(), "").await.exited(1)
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        run(command(&self.home, arguments), "").await
    }

    /// Leaves something in the ledger that must not be forgotten.
    pub async fn revoke_approver(&self) {
        let revoke = ["revoke", "approver", "approver", "--force"];
        self.run(&revoke).await.succeeded();
    }

    pub async fn assert_approver_is_revoked(&self) {
        self.run(&["approvals"]).await.failed_saying(&["revoked"]);
    }

    /// What `doctor` says is wrong with `subject`. It is given no browser, which saves starting one.
    pub async fn diagnosis(&self, subject: &str) -> Option<String> {
        let mut doctor = command(&self.home, &["doctor", "--json"]);
        doctor.env("COUNTERSIGN_BROWSER", self.path("no-browser"));
        let report = run(doctor, "").await.json();

        let mut checks = report["checks"].as_array().unwrap().iter();
        let fault = checks.find(|check| check["name"] == subject && check["ok"] == false)?;
        Some(format!("{} {}", fault["detail"], fault["remedy"]))
    }
}
