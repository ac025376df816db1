//! Says which targets and profiles could open a session now, and why the others could not.

use std::collections::BTreeMap;
use std::time::SystemTime;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::v1::{Host, Profile, Readiness, Target};
use countersign_proto::{Failure, Reason};

use super::Sessions;
use super::placement::{full, no_host, pinned_host};
use crate::limits::Quota;
use crate::policy::Pools;

type Problem = (Readiness, String);

impl Sessions {
    /// The targets that have a host or a profile for the caller. This starts nothing.
    pub fn targets(&self, caller: &Principal, actor: &str) -> Vec<Target> {
        let mut targets: BTreeMap<String, Target> = BTreeMap::new();
        let policy = self.policy();
        for profile in policy.profiles().filter(|profile| profile.admits(caller)) {
            let target = targets.entry(profile.settings.target.clone()).or_default();
            target.profiles.push(profile.describe());
        }

        let (hosts, pools) = (self.hosts(&caller.tenant, []), self.pools());
        let infos = || hosts.iter().flat_map(|host| &host.info);
        for name in infos().map(Pools::home_of).chain(pools.names()) {
            if infos().any(|info| pools.serves(name, info)) {
                targets.entry(name.to_owned()).or_default();
            }
        }

        let finish = |(name, target): (String, Target)| {
            let serves = |host: &&Host| host.info.iter().any(|info| pools.serves(&name, info));
            let hosts: Vec<Host> = hosts.iter().filter(serves).cloned().collect();
            let problem = self.target_problem(&caller.tenant, &name, &hosts);
            let (readiness, problem) = problem.unwrap_or((Readiness::Ready, String::new()));
            Target {
                name,
                ready: readiness == Readiness::Ready,
                readiness: readiness.into(),
                problem,
                hosts,
                ..target
            }
        };
        let mut targets: Vec<Target> = targets.into_iter().map(finish).collect();
        self.add_readiness(&mut targets, caller, actor);
        targets
    }

    /// [`Self::targets`], with whether this agent could open each profile.
    pub async fn targets_for_agent(&self, agent: &Principal, actor: &str) -> Vec<Target> {
        let mut targets = self.targets(agent, actor);
        // A database that is away would make the answer wait, only to say so again.
        let of_agent = match self.ledger.is_writable() {
            true => self.agent_problem(agent).await,
            false => None,
        };
        for target in &mut targets {
            let mut profiles = std::mem::take(&mut target.profiles);
            for profile in &mut profiles {
                let problem = self.profile_problem(agent, actor, target, profile).await;
                let problem = problem.or_else(|| of_agent.clone());
                let (readiness, problem) = problem.unwrap_or((Readiness::Ready, String::new()));
                (profile.readiness, profile.problem) = (readiness.into(), problem);
            }
            target.profiles = profiles;
        }
        targets
    }

    fn target_problem(&self, tenant: &str, name: &str, hosts: &[Host]) -> Option<Problem> {
        if !self.ledger.is_writable() {
            let why = match self.cluster {
                Some(_) => "The database is away.",
                None => {
                    "The ledger cannot be written: its disk is full, or its file damaged. The broker's log says which."
                }
            };
            Some((Readiness::LedgerUnavailable, why.to_owned()))
        } else if let Err(capped) = self.ledger.cap.check() {
            Some((Readiness::LedgerFull, capped.message))
        } else if hosts.is_empty() {
            Some((Readiness::NoHost, no_host(self, tenant, name).message))
        } else if !hosts.iter().any(has_room) {
            Some((Readiness::PoolFull, full(name).message))
        } else {
            None
        }
    }

    async fn profile_problem(
        &self,
        agent: &Principal,
        actor: &str,
        target: &Target,
        described: &Profile,
    ) -> Option<Problem> {
        let of_target = (!target.ready).then(|| (target.readiness(), target.problem.clone()));
        if matches!(
            target.readiness(),
            Readiness::LedgerUnavailable | Readiness::LedgerFull
        ) {
            return of_target;
        }
        if let Some(browser) = described.attached.as_ref().filter(|it| !it.ready) {
            return Some((Readiness::BrowserUnavailable, browser.problem.clone()));
        }

        let pinned = match self.kept_on(agent, actor, &described.name).await {
            Ok(pinned) => pinned,
            Err(failure) => {
                let readiness = match failure.reason() {
                    Reason::Busy => Readiness::InUse,
                    Reason::NotFound => Readiness::NoSignIn,
                    _ => Readiness::LedgerUnavailable,
                };
                return Some((readiness, failure.message));
            }
        };
        let of_host = pinned.and_then(|host| self.host_problem(&agent.tenant, target, &host));
        of_host.or(of_target)
    }

    async fn agent_problem(&self, Principal { tenant, name, .. }: &Principal) -> Option<Problem> {
        let is_at_limit = match &self.cluster {
            Some(cluster) => {
                (cluster.ledger)
                    .is_at_session_limit(tenant, name, &self.limits)
                    .await
            }
            None => Ok(self
                .check_agent_limit(&self.handles.lock(), tenant, name)
                .is_err()),
        };
        match is_at_limit {
            Ok(false) => None,
            Ok(true) => Some((
                Readiness::AgentLimit,
                Quota::Sessions.refusal(&self.limits).message,
            )),
            Err(failure) => Some((Readiness::LedgerUnavailable, failure.message)),
        }
    }

    /// The host that keeps the profile's browser for this actor, if one does and nobody uses it.
    async fn kept_on(
        &self,
        agent: &Principal,
        actor: &str,
        profile: &str,
    ) -> Result<Option<String>, Failure> {
        let profile = self.policy().find(profile, |_| true)?;
        let sign_in_id = self.sign_in_id(&agent.tenant, &profile, actor).await?;
        pinned_host(self, &agent.tenant, &profile, &sign_in_id).await
    }

    fn host_problem(&self, tenant: &str, target: &Target, name: &str) -> Option<Problem> {
        let admission = self.access.admission();
        let is_revoked = admission.has_revoked(tenant, Role::Host, name, SystemTime::now());
        let (readiness, state) = match target.hosts.iter().find(|host| host.name == name) {
            _ if is_revoked => (Readiness::NoHost, "was revoked"),
            None => (Readiness::NoHost, "is not connected"),
            Some(host) if !has_room(host) => (Readiness::PoolFull, "is full or draining"),
            Some(_) => return None,
        };
        let why = format!("The profile is kept on the host {name}, which {state}.");
        Some((readiness, why))
    }
}

fn has_room(host: &Host) -> bool {
    !host.draining && host.info.iter().any(|info| host.sessions < info.capacity)
}
