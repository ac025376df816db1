//! The `[targets.NAME]` tables: which hosts make up each pool.

use std::collections::BTreeMap;

use countersign_proto::Failure;
use countersign_proto::identity::check_name;
use countersign_proto::pool::{ACTIONS, Labels};
use countersign_proto::text::quoted;
use countersign_proto::v1::HostInfo;
use serde::{Deserialize, Serialize};

use super::DEFAULT;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Pools(BTreeMap<String, Needs>);

/// What a host must have in order to serve the target.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Needs {
    labels: Labels,
    actions: Vec<String>,
}

impl Pools {
    pub fn check(&self) -> Result<(), Failure> {
        for (name, needs) in &self.0 {
            check_name("target", name)?;
            if let Some(unknown) = needs
                .actions
                .iter()
                .find(|action| !ACTIONS.contains(&action.as_str()))
            {
                let why = format!(
                    "{} in {name} is no action. Use any of {}.",
                    quoted(unknown),
                    ACTIONS.join(", ")
                );
                return Err(Failure::invalid(why));
            }
        }
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The target that a host names for itself.
    pub fn home_of(host: &HostInfo) -> &str {
        if host.target.is_empty() {
            DEFAULT
        } else {
            &host.target
        }
    }

    pub fn serves(&self, target: &str, host: &HostInfo) -> bool {
        self.is_candidate(target, host) && self.lack(target, host).is_none()
    }

    /// Labels select among the hosts that name no target, and never take one from the target that
    /// it does name.
    pub fn is_candidate(&self, target: &str, host: &HostInfo) -> bool {
        let selects = || {
            self.0
                .get(target)
                .is_some_and(|needs| !needs.labels.0.is_empty())
        };
        Self::home_of(host) == target || (Self::home_of(host) == DEFAULT && selects())
    }

    /// The first thing that the target needs and the host has not, in words.
    pub fn lack(&self, target: &str, host: &HostInfo) -> Option<String> {
        let needs = self.0.get(target)?;
        let label = needs
            .labels
            .0
            .iter()
            .find(|(key, value)| host.labels.get(*key) != Some(value));
        let action = || {
            needs
                .actions
                .iter()
                .find(|action| !Self::supports(host, action))
        };
        let label = label.map(|(key, value)| format!("the label {key}={value}"));
        label.or_else(|| action().map(|action| format!("the action {action}")))
    }

    pub fn supports(host: &HostInfo, action: &str) -> bool {
        host.actions.is_empty() || host.actions.iter().any(|supported| supported == action)
    }
}
