//! Chooses the host for a new session, and says which targets could take one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::ids::{SessionId, random_token};
use countersign_proto::v1::{Host, Owner, Session, Target};
use countersign_proto::{Failure, Reason};
use tokio::time::{Instant, timeout_at};

use super::Sessions;
use super::attached;
use super::handle::Handle;
use super::task::Task;
use crate::hosts::Link;
use crate::ledger::{PresenceRecord, SessionRecord};
use crate::machine::{Event, Machine, Revised};
use crate::policy::Pools;

type Handles = HashMap<SessionId, Arc<Handle>>;

impl Sessions {
    /// Records a session on the least loaded host and starts its browser. A full pool is waited for, up
    /// to `queue`.
    pub async fn open(
        self: &Arc<Self>,
        agent: &Principal,
        owner: Owner,
        profile: &Revised,
        request_key: String,
    ) -> Result<Arc<Handle>, Failure> {
        let session = Session {
            session_id: SessionId::generate().to_string(),
            tenant: agent.tenant.clone(),
            agent: agent.name.clone(),
            owner: Some(owner),
            profile: profile.name.clone(),
            target: profile.settings.target.clone(),
            ..Default::default()
        };
        let record = SessionRecord {
            session,
            proof: random_token(),
            request_key,
            persistent: profile.is_persistent(),
            attached: profile.is_attached(),
            policy_revision: profile.revision.clone(),
            ..Default::default()
        };
        let deadline = Instant::now() + self.limits.queue;
        let mut queued = None;
        let handle = loop {
            let vacancy = self.vacancy.notified();
            let pinned = pinned_host(self, &record).await?;
            if let Some(handle) = place(self, &record, pinned.as_deref())? {
                break handle;
            }
            queued.get_or_insert_with(|| {
                self.ledger
                    .metrics
                    .queue(&agent.tenant, &profile.settings.target)
            });
            timeout_at(deadline, vacancy)
                .await
                .map_err(|_| full(&profile.settings.target))?;
        };
        drop(queued);
        // The place is taken, so the task must get its first message even if the caller has gone.
        let opening = Arc::clone(&handle);
        let opened = tokio::spawn(async move { opening.request(Event::Open, None).await }).await;
        opened.map_err(|error| {
            Failure::internal(format!("Opening the session broke off: {error}."))
        })??;
        Ok(handle)
    }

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
            let serves = |host: &&Host| {
                host.info
                    .as_ref()
                    .is_some_and(|info| pools.serves(&name, info))
            };
            let hosts: Vec<Host> = hosts.iter().filter(serves).cloned().collect();
            let room = |host: &Host| {
                !host.draining
                    && host
                        .info
                        .as_ref()
                        .is_some_and(|info| host.sessions < info.capacity)
            };
            let problem = match &hosts {
            _ if !self.ledger.is_writable() && self.cluster.is_some() => {
                "The database is away.".to_owned()
            }
            _ if !self.ledger.is_writable() => {
                "The ledger cannot be written: its disk is full, or its file damaged. The broker's log says which.".to_owned()
            }
            hosts if hosts.is_empty() => no_host(self, &caller.tenant, &name).message,
            hosts if !hosts.iter().any(room) => full(&name).message,
            _ => String::new(),
        };
            Target {
                name,
                ready: problem.is_empty(),
                problem,
                hosts,
                ..target
            }
        };
        let mut targets: Vec<Target> = targets.into_iter().map(finish).collect();
        self.add_readiness(&mut targets, caller, actor);
        targets
    }

    /// The tenant's connected hosts and those named in `also`, by name.
    pub fn hosts(&self, tenant: &str, also: impl IntoIterator<Item = String>) -> Vec<Host> {
        let loads = loads(&self.handles.lock(), tenant);
        let admission = self.access.admission();
        let load = |host: Host| Host {
            sessions: loads.get(&host.name).copied().unwrap_or_default(),
            ..host
        };
        let away = also
            .into_iter()
            .map(|name| Host {
                name,
                ..Default::default()
            })
            .map(load);
        let elsewhere = elsewhere(self, tenant).map(|record| record.host);
        let here = links(self, tenant)
            .into_iter()
            .map(|link| load(link.describe()));
        let hosts: BTreeMap<String, Host> = away
            .chain(elsewhere)
            .chain(here)
            .map(|host| (host.name.clone(), host))
            .collect();
        hosts
            .into_values()
            .map(|host| Host {
                draining: admission.is_draining(tenant, &host.name),
                ..host
            })
            .collect()
    }
}

/// The host that keeps a persistent profile, if one does; refuses while another session has the
/// profile.
async fn pinned_host(
    sessions: &Sessions,
    record: &SessionRecord,
) -> Result<Option<String>, Failure> {
    let Session {
        tenant, profile, ..
    } = &record.session;
    let lease = if record.persistent {
        sessions.ledger.lease(tenant, profile).await?
    } else {
        None
    };
    let Some(lease) = lease else { return Ok(None) };
    let Some(holder) = sessions.ledger.session(&lease.session_id).await? else {
        return Ok(Some(lease.host).filter(|host| !host.is_empty()));
    };
    let Session {
        agent,
        session_id,
        create_time,
        ..
    } = holder.session;
    let since = create_time.unwrap_or_default();
    let why = format!(
        "The profile {profile} is held by agent {agent} in session {session_id}, since {since}. Wait until that ends, \
         or use an ephemeral profile with `start_from = \"{profile}\"`."
    );
    Err(Failure::new(Reason::Busy, why)
        .with("holder", agent)
        .with("session_id", session_id))
}

/// Counts and takes a place under one lock. `None`: the pool is full.
fn place(
    sessions: &Arc<Sessions>,
    record: &SessionRecord,
    pinned: Option<&str>,
) -> Result<Option<Arc<Handle>>, Failure> {
    let Session {
        tenant,
        agent,
        target,
        profile,
        ..
    } = &record.session;
    let mut handles = sessions.handles.lock();
    let own = handles
        .values()
        .filter(|handle| handle.tenant == *tenant && handle.agent == *agent);
    let most = sessions.limits.sessions_per_agent;
    if own.filter(|handle| occupies(handle)).count() >= most {
        let why = format!(
            "This agent has {most} sessions, its limit (`sessions_per_agent`). Close one first."
        );
        return Err(Failure::new(Reason::Busy, why));
    }
    let person = attached::actor_of(&record.session);
    let own_browser = record
        .attached
        .then(|| attached::host_for(sessions, handles.values(), (tenant, target), person));
    let own_browser = own_browser.transpose()?;
    let pinned = own_browser.as_deref().or(pinned);
    // Read under the lock, so that a revocation either shows here or finds the new session.
    let (admission, pools) = (sessions.access.admission(), sessions.pools());
    admission.admit_tenant(tenant)?;
    if admission.has_revoked(tenant, Role::Agent, agent, SystemTime::now()) {
        return Err(Failure::new(
            Reason::Denied,
            format!("The agent {agent} was revoked, so no session was opened."),
        ));
    }
    let mut links = links(sessions, tenant);
    links.retain(|link| {
        pools.serves(target, &link.info) && pinned.is_none_or(|host| host == link.name)
    });
    let kept_on = |host: &str, which: &str| {
        Failure::new(
            Reason::HostUnavailable,
            format!("The profile {profile} is kept on the host {host}, which {which}."),
        )
    };
    match pinned {
        None if links.is_empty() => return Err(no_host(sessions, tenant, target)),
        Some(host) if admission.has_revoked(tenant, Role::Host, host, SystemTime::now()) => {
            return Err(kept_on(
                host,
                "was revoked. Pair it again under that name, or give the profile a new name",
            ));
        }
        Some(host) if links.is_empty() => {
            return Err(kept_on(
                host,
                &format!("is not connected to the target {target}. Start it"),
            ));
        }
        Some(host) if admission.is_draining(tenant, host) => {
            return Err(kept_on(
                host,
                &format!("is draining. Wait, or run `countersign drain {host} --undo`"),
            ));
        }
        Some(_) | None => links.retain(|link| !admission.is_draining(tenant, &link.name)),
    }
    let loads = loads(&handles, tenant);
    let load = |link: &Link| loads.get(&link.name).copied().unwrap_or_default();
    let share =
        |link: &Arc<Link>| u64::from(load(link)) * 1_000_000 / u64::from(link.info.capacity);
    let Some(link) = links
        .into_iter()
        .filter(|link| load(link) < link.info.capacity)
        .min_by_key(share)
    else {
        return Ok(None);
    };
    let mut record = record.clone();
    record.session.host.clone_from(&link.name);
    record.journal_id.clone_from(&link.journal_id);
    let handle = Task::spawn(sessions, Machine::new(record, Vec::new()), Some(link));
    handles.insert(handle.id.clone(), Arc::clone(&handle));
    Ok(Some(handle))
}

fn loads(handles: &Handles, tenant: &str) -> HashMap<String, u32> {
    let mut loads = HashMap::new();
    for handle in handles
        .values()
        .filter(|handle| handle.tenant == tenant && occupies(handle))
    {
        *loads.entry(handle.host.clone()).or_default() += 1;
    }
    loads
}

/// Whether the session has a browser, or is about to.
pub(super) fn occupies(handle: &Handle) -> bool {
    handle.view().record.session.end_time.is_none()
}

/// A revoked host's link closes a moment after the revocation shows.
fn links(sessions: &Sessions, tenant: &str) -> Vec<Arc<Link>> {
    let (mut links, admission) = (sessions.roster.links(), sessions.access.admission());
    links.retain(|link| {
        link.tenant == tenant
            && !admission.has_revoked(tenant, Role::Host, &link.name, link.connected)
    });
    links
}

fn no_host(sessions: &Sessions, tenant: &str, target: &str) -> Failure {
    let pools = sessions.pools();
    let nearly = links(sessions, tenant)
        .into_iter()
        .filter(|link| pools.is_candidate(target, &link.info));
    let lacks = nearly.filter_map(|link| {
        Some(format!(
            "The host {} lacks {}. ",
            link.name,
            pools.lack(target, &link.info)?
        ))
    });
    let lacks: String = lacks.take(3).collect();
    let why = format!(
        "No host of the target {target} is connected. {lacks}Start one with `countersign host`."
    );
    Failure::new(Reason::HostUnavailable, why)
}

fn full(target: &str) -> Failure {
    Failure::new(
        Reason::Busy,
        format!(
            "Every host of the target {target} is full or draining. Close a session or try again later."
        ),
    )
}

/// The tenant's hosts that are connected to other replicas.
pub(super) fn elsewhere(sessions: &Sessions, tenant: &str) -> impl Iterator<Item = PresenceRecord> {
    sessions
        .cluster
        .iter()
        .flat_map(|cluster| cluster.elsewhere(tenant))
}
