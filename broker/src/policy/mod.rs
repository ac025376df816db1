//! Profiles, and what each lets an agent do.

mod browser;
mod explain;
mod matchable;
mod pools;
mod profile;
mod revision;
mod rules;
mod suggest;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_proto::text::quoted;
use countersign_proto::{Failure, Reason};

pub use self::explain::{ActionQuery, Explanation};
pub use self::pools::Pools;
pub use self::profile::{Profile, Revised};
pub use self::suggest::suggest_rules;

/// The profile, and the target, that a caller gets by naming none.
pub const DEFAULT: &str = "default";

/// All profiles and targets as of one reading of the configuration.
#[derive(Debug)]
pub struct Policy {
    profiles: BTreeMap<String, Arc<Revised>>,
    pub pools: Arc<Pools>,
    /// Its number in the ledger that replicas share; 0 if it is this broker's own.
    pub version: u64,
}

impl Policy {
    pub fn new(profiles: &BTreeMap<String, Profile>, pools: &Pools, version: u64) -> Self {
        let revise = |(name, profile): (&String, &Profile)| {
            (name.clone(), Arc::new(Revised::new(name, profile)))
        };
        Self {
            profiles: profiles.iter().map(revise).collect(),
            pools: Arc::new(pools.clone()),
            version,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Revised>> {
        self.profiles.get(name)
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Arc<Revised>> {
        self.profiles.values()
    }

    /// The named profile, among those that pass `visible`.
    pub fn find(
        &self,
        name: &str,
        visible: impl Fn(&Revised) -> bool,
    ) -> Result<Arc<Revised>, Failure> {
        let name = if name.is_empty() { DEFAULT } else { name };
        if let Some(profile) = self.get(name).filter(|profile| visible(profile)) {
            return Ok(Arc::clone(profile));
        }

        let usable = self.profiles().filter(|profile| visible(profile));
        let mut names: Vec<&str> = usable.map(|profile| profile.name.as_str()).collect();
        if names.is_empty() {
            names.push("none");
        }
        let (name, choices) = (quoted(name), names.join(", "));
        let why = format!("There is no profile {name} for this caller. It may use: {choices}.");
        Err(Failure::new(Reason::NotFound, why))
    }

    /// The profiles that are new, changed or gone in `next`.
    pub fn differences(&self, next: &Self) -> Vec<String> {
        let revision =
            |policy: &Self, name: &str| policy.get(name).map(|profile| profile.revision.clone());
        let (before, after) = (self.profiles.keys(), next.profiles.keys());
        let changed = before.filter(|name| revision(self, name) != revision(next, name));
        let added = after.filter(|name| !self.profiles.contains_key(*name));
        changed.chain(added).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn only_a_change_of_meaning_is_a_new_revision() {
        let policy = |text| Config::parse(text).unwrap().policy(0);
        let clean = policy(
            "[profiles.a]\norigins = [\"https://a.example\", \"https://b.example\"]\n[profiles.b]",
        );
        let untidy = "\u{feff}[profiles.b]\r\ndry_run = false\r\n[profiles.a]\r\n\
                      origins = [\"HTTPS://B.example:443/\", \"https://a.example\"]\r\n";
        assert!(clean.differences(&policy(untidy)).is_empty());
        assert_eq!(
            clean.differences(&policy("[profiles.a]\n[profiles.b]\n[profiles.c]")),
            ["a", "c"]
        );
    }
}
