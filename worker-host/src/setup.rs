//! The whole `[host]` table: a [`Config`], and how the host meets its network and its desktop.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::pool::Labels;
use serde::Deserialize;

use crate::config::{AttachedConfig, Config, File, LocalPolicy, ResourceLimits, SandboxMode};
use crate::egress::Upstream;

/// All that a configuration file says to a host. Start one with it by way of
/// [`BrowserCheck::begin_with`](crate::BrowserCheck::begin_with).
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Table")]
#[non_exhaustive]
pub struct Setup {
    pub config: Config,
    pub(crate) environment: Environment,
}

/// The keys that a [`Config`] cannot take, since programs build one field by field.
#[derive(Clone, Debug, Default)]
pub(crate) struct Environment {
    pub proxy: Option<Upstream>,
    pub refuse_ca_certificates: bool,
    pub headed: bool,
    pub display: Option<String>,
}

/// The table as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    target: Option<String>,
    #[serde(default)]
    labels: Labels,
    capacity: Option<NonZeroU32>,
    browser: Option<PathBuf>,
    sandbox: Option<SandboxMode>,
    chromium_sandbox: Option<bool>,
    webgl: Option<bool>,
    warm_spare: Option<bool>,
    #[serde(default, deserialize_with = "countersign_proto::duration::deserialize")]
    retention: Option<Duration>,
    #[serde(default)]
    limits: ResourceLimits,
    #[serde(default)]
    policy: LocalPolicy,
    attached: Option<AttachedConfig>,
    proxy: Option<Upstream>,
    #[serde(default)]
    refuse_ca_certificates: bool,
    #[serde(default)]
    headed: bool,
    display: Option<String>,
}

impl Setup {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        Ok(countersign_proto::config::read::<File<Self>>(path)?.host)
    }

    /// Reads the text of a whole configuration file.
    pub fn parse(text: &str) -> Result<Self, Failure> {
        Ok(countersign_proto::config::parse::<File<Self>>(text, "the configuration")?.host)
    }
}

impl From<Config> for Setup {
    fn from(config: Config) -> Self {
        Self {
            config,
            environment: Environment::default(),
        }
    }
}

impl From<Table> for Setup {
    fn from(table: Table) -> Self {
        let usual = Config::default();
        let config = Config {
            target: table.target.unwrap_or(usual.target),
            labels: table.labels,
            capacity: table.capacity.unwrap_or(usual.capacity),
            browser: table.browser,
            sandbox: table.sandbox.unwrap_or(usual.sandbox),
            chromium_sandbox: table.chromium_sandbox.unwrap_or(usual.chromium_sandbox),
            webgl: table.webgl.unwrap_or(usual.webgl),
            warm_spare: table.warm_spare.unwrap_or(usual.warm_spare),
            retention: table.retention.unwrap_or(usual.retention),
            limits: table.limits,
            policy: table.policy,
            attached: table.attached,
        };
        let environment = Environment {
            proxy: table.proxy,
            refuse_ca_certificates: table.refuse_ca_certificates,
            headed: table.headed,
            display: table.display,
        };
        Self {
            config,
            environment,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_a_config_reads_and_a_config_refuses_what_it_would_lose() {
        let all = "[host]\ntarget = 'a'\nlabels.b = 'c'\ncapacity = 3\nbrowser = 'd'\nsandbox = 'off'\n\
                   chromium_sandbox = false\nwebgl = true\nwarm_spare = true\nretention = '2d'\n\
                   limits.tasks = 9\npolicy.dry_run = true\nattached.port = 1";
        for text in [all, "[host]", "[profiles.default]"] {
            let (whole, part) = (Setup::parse(text).unwrap(), Config::parse(text).unwrap());
            assert_eq!(format!("{:?}", whole.config), format!("{part:?}"));
        }

        let proxied = "[host.proxy]\nurl = 'http://proxy.test:3128'";
        assert!(Setup::parse(proxied).unwrap().environment.proxy.is_some());
        assert!(Config::parse(proxied).is_err());
    }
}
