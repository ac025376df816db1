//! The `[host]` table of the configuration file.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::origin::OriginPattern;
use countersign_proto::pool::Labels;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// It lacks the keys for a proxy and a desktop, and refuses them. [`Setup`](crate::Setup) has all.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The pool that this host serves.
    pub target: String,
    /// For the broker's targets to select by.
    pub labels: Labels,
    /// The most sessions at once.
    pub capacity: NonZeroU32,
    /// `$COUNTERSIGN_BROWSER` goes before it.
    pub browser: Option<PathBuf>,
    pub sandbox: SandboxMode,
    /// Chromium's own sandbox, which cannot run as root.
    pub chromium_sandbox: bool,
    /// Offer pages WebGL, drawn in software. It takes memory, and compiles a page's shaders to
    /// machine code.
    pub webgl: bool,
    /// Keep one unused browser ready for the next ephemeral session.
    pub warm_spare: bool,
    /// How long the journal remembers an invocation.
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub retention: Duration,
    pub limits: ResourceLimits,
    pub policy: LocalPolicy,
    /// Set if the host takes the extension of a person's own browser.
    pub attached: Option<AttachedConfig>,
}

/// Whether browsers run under bubblewrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxMode {
    /// Where it works.
    Auto,
    /// The host does not start without it.
    Required,
    Off,
}

/// What one sandboxed browser may use. Without a delegated cgroup, only `memory_mb` counts, and
/// only for its temporary files.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceLimits {
    pub memory_mb: NonZeroU32,
    /// 100 is one core.
    pub cpu_percent: NonZeroU32,
    /// Processes and threads.
    pub tasks: NonZeroU32,
}

/// What this host permits, whatever the broker says. It can only narrow a profile.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LocalPolicy {
    /// Absent: any profile.
    pub profiles: Option<Vec<String>>,
    /// Absent: "origins" if any are listed, else whatever the profile allows.
    pub network: Option<Network>,
    pub origins: Vec<OriginPattern>,
    pub deny_origins: Vec<OriginPattern>,
    /// Refuse gated actions and block state-changing requests.
    pub dry_run: bool,
    /// The longest life of a browser.
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub session: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Network {
    Public,
    Origins,
}

/// The broker's tables are named so that a misspelt `[host]` is an error and not a host without its
/// policy.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct File<T: Default> {
    pub host: T,
    #[serde(rename = "broker")]
    _broker: IgnoredAny,
    #[serde(rename = "limits")]
    _limits: IgnoredAny,
    #[serde(rename = "profiles")]
    _profiles: IgnoredAny,
    #[serde(rename = "storage")]
    _storage: IgnoredAny,
    #[serde(rename = "targets")]
    _targets: IgnoredAny,
    #[serde(rename = "webhooks")]
    _webhooks: IgnoredAny,
}

/// The `[host.attached]` table. Without it, the host takes no extension.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AttachedConfig {
    /// On 127.0.0.1. With 0, a free one is picked at the first start and kept.
    pub port: u16,
    /// A token of this age is replaced.
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub rotate: Duration,
    /// How long a replaced token still works.
    #[serde(deserialize_with = "countersign_proto::duration::deserialize")]
    pub grace: Duration,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        Ok(countersign_proto::config::read::<File<Self>>(path)?.host)
    }

    /// Reads the text of a whole configuration file.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        Ok(countersign_proto::config::parse::<File<Self>>(text, "the configuration")?.host)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            target: "default".into(),
            labels: Labels::default(),
            capacity: positive(16),
            browser: None,
            sandbox: SandboxMode::Auto,
            chromium_sandbox: true,
            webgl: false,
            warm_spare: false,
            retention: Duration::from_secs(7 * 86_400),
            limits: ResourceLimits::default(),
            policy: LocalPolicy::default(),
            attached: None,
        }
    }
}

impl Default for AttachedConfig {
    fn default() -> Self {
        Self {
            port: 0,
            rotate: Duration::from_secs(86_400),
            grace: Duration::from_secs(3600),
        }
    }
}

impl Default for ResourceLimits {
    fn default() -> Self {
        Self {
            memory_mb: positive(2048),
            cpu_percent: positive(200),
            tasks: positive(2048),
        }
    }
}

fn positive(number: u32) -> NonZeroU32 {
    NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_brokers_tables_are_passed_over() {
        let config =
            Config::parse("[profiles.default]\ndry_run = true\n[host]\nretention = \"2d\"")
                .unwrap();
        assert_eq!(
            (config.retention.as_secs(), config.policy.dry_run),
            (2 * 86_400, false)
        );
    }

    #[test]
    fn a_mistake_names_its_line() {
        for text in [
            "\n[hots]",
            "[host]\nsandbx = 1",
            "[host]\ncapacity = 0",
            "[host.policy]\norigins = [\"a.com\"]",
        ] {
            assert!(
                Config::parse(text).unwrap_err().message.contains("line 2"),
                "{text}"
            );
        }
    }
}
