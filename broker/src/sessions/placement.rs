//! Chooses the host for a new session.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::ids::{SessionId, random_token};
use countersign_proto::v1::{Host, Owner, Session};
use countersign_proto::{Failure, Reason};
use tokio::time::{Instant, timeout_at};

use super::Sessions;
use super::attached;
use super::handle::Handle;
use super::task::Task;
use crate::hosts::Link;
use crate::ledger::{PresenceRecord, SessionRecord, lease_key};
use crate::limits::Quota;
use crate::machine::{Event, Machine, Revised};
use crate::saved_sign_ins::{self, LINK_AGENT};

pub(super) type Handles = HashMap<SessionId, Arc<Handle>>;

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
        self.ledger.cap.check()?;
        let (tenant, actor) = (&agent.tenant, owner.actor_id.clone());
        let sign_in_id = self.sign_in_id(tenant, profile, &actor).await?;

        let session = Session {
            session_id: SessionId::generate().to_string(),
            tenant: agent.tenant.clone(),
            agent: agent.name.clone(),
            owner: Some(owner),
            profile: profile.name.clone(),
            target: profile.settings.target.clone(),
            sign_in_id: sign_in_id.clone(),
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
            let pinned = pinned_host(self, tenant, profile, &sign_in_id).await?;
            if let Some(handle) = place(self, &record, profile, pinned.as_deref())? {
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
        let (sessions, tenant, name) = (Arc::clone(self), tenant.clone(), profile.name.clone());
        let opened = tokio::spawn(async move {
            opening.request(Event::Open, None).await?;
            confirm_sign_in(&sessions, &opening, (&tenant, &name, &actor)).await
        });
        let opened = opened.await;
        opened.map_err(|error| {
            Failure::internal(format!("Opening the session broke off: {error}."))
        })??;
        Ok(handle)
    }

    /// The id of the actor's sign-in if the profile keeps one for each user, and else empty.
    pub async fn sign_in_id(
        &self,
        tenant: &str,
        profile: &Revised,
        actor: &str,
    ) -> Result<String, Failure> {
        if !profile.is_per_user() {
            return Ok(String::new());
        }
        let saved = saved_sign_ins::usable(&self.ledger, (tenant, &profile.name, actor)).await?;
        Ok(saved.sign_in.sign_in_id)
    }

    pub(super) fn check_agent_limit(
        &self,
        handles: &Handles,
        tenant: &str,
        agent: &str,
    ) -> Result<(), Failure> {
        let is_own = |handle: &&Arc<Handle>| handle.tenant == tenant && handle.agent == agent;
        let most = self.limits.sessions_per_agent;
        if handles
            .values()
            .filter(is_own)
            .filter(|it| occupies(it))
            .count()
            < most
        {
            return Ok(());
        }
        Err(Quota::Sessions.refusal(&self.limits))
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
pub(super) async fn pinned_host(
    sessions: &Sessions,
    tenant: &str,
    profile: &Revised,
    sign_in_id: &str,
) -> Result<Option<String>, Failure> {
    if !profile.is_persistent() {
        return Ok(None);
    }
    let profile = &profile.name;
    let Some(lease) = sessions
        .ledger
        .lease(tenant, &lease_key(profile, sign_in_id))
        .await?
    else {
        return Ok(None);
    };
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
    let why = match sign_in_id {
        "" => format!(
            "The profile {profile} is held by agent {agent} in session {session_id}, since {since}. Wait until that ends, \
             or use an ephemeral profile with `start_from = \"{profile}\"`."
        ),
        _ if agent == LINK_AGENT => {
            format!("The user has been signing in since {since}. Wait until they are done.")
        }
        _ => format!(
            "The user's sign-in is held by agent {agent} in session {session_id}, since {since}. Wait until that ends."
        ),
    };
    Err(Failure::new(Reason::Busy, why)
        .with("holder", agent)
        .with("session_id", session_id))
}

/// Closes a new session whose sign-in was deleted while it opened. A deletion that comes later finds
/// the session's lease.
async fn confirm_sign_in(
    sessions: &Sessions,
    handle: &Handle,
    whose: (&str, &str, &str),
) -> Result<(), Failure> {
    let opened = handle.view().record.session.sign_in_id.clone();
    if opened.is_empty() {
        return Ok(());
    }

    let failure = match saved_sign_ins::usable(&sessions.ledger, whose).await {
        Ok(saved) if saved.sign_in.sign_in_id == opened => return Ok(()),
        Ok(_) => Failure::new(
            Reason::Conflict,
            "The user's sign-in was just replaced. Try again.",
        ),
        Err(failure) => failure,
    };
    handle.request(Event::Close, None).await?;
    Err(failure)
}

/// Counts and takes a place under one lock. `None`: the pool is full.
fn place(
    sessions: &Arc<Sessions>,
    record: &SessionRecord,
    settings: &Revised,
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
    sessions.check_agent_limit(&handles, tenant, agent)?;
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
    if !links.is_empty() {
        links.retain(|link| settings.can_be_kept_on(&link.info));
        if links.is_empty() {
            let why = format!(
                "No host of the target {target} keeps a sign-in for each user. Upgrade one."
            );
            return Err(Failure::new(Reason::DriverIncompatible, why));
        }
    }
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
    let mut loads: HashMap<&str, u32> = HashMap::new();
    for handle in handles
        .values()
        .filter(|handle| handle.tenant == tenant && occupies(handle))
    {
        *loads.entry(&handle.host).or_default() += 1;
    }
    let owned = loads
        .into_iter()
        .map(|(host, load)| (host.to_owned(), load));
    owned.collect()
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

pub(super) fn no_host(sessions: &Sessions, tenant: &str, target: &str) -> Failure {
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

pub(super) fn full(target: &str) -> Failure {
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
