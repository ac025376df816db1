//! Finds the host to which a person's own browser is attached, and says how such a profile stands.

use std::sync::Arc;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::text::quoted;
use countersign_proto::v1::{AttachedBrowser, AttachedReadiness, AttachedState, Session, Target};
use countersign_proto::{Failure, Reason};

use super::Sessions;
use super::handle::Handle;
use super::placement::{elsewhere, occupies};
use crate::ledger::PresenceRecord;

const WEAKER: [&str; 5] = [
    "The browser is not sandboxed, and every tab has the person's sign-ins.",
    "The origin policy is enforced by intercepting requests, not by a proxy. It does not see WebSockets, WebRTC, \
     service workers or a popup's first requests, and the browser resolves names by itself.",
    "There is no request gate and no dry run.",
    "A granted page has already run its scripts, so a listener of its own may hear a press before the last check.",
    "Downloads stay in the person's download folder, and do not become artifacts.",
];

/// The host that has this person's browser, if it is ready and `handles` leave room in it.
pub(super) fn host_for<'a>(
    sessions: &Sessions,
    handles: impl Iterator<Item = &'a Arc<Handle>>,
    (tenant, target): (&str, &str),
    person: &str,
) -> Result<String, Failure> {
    if person.is_empty() {
        let why = "This profile uses a person's own browser, so the agent must say for whom it acts. Set the owner's \
                   `actor_id` (on the command line, `--actor NAME`).";
        return Err(Failure::new(Reason::Denied, why));
    }
    let who = quoted(person);
    let own = browsers(sessions, tenant, target).filter(|(_, browser)| browser.person == person);
    let Some((host, browser)) = own.max_by_key(|(_, browser)| browser.state) else {
        let why = format!(
            "No connected host of the target {target} has a browser that belongs to {who}, and an agent cannot use \
             anyone else's. To pair one, run `countersign extension pair` on that person's machine."
        );
        return Err(Failure::new(Reason::Denied, why));
    };
    let uses = |handle: &&Arc<Handle>| {
        handle.tenant == tenant
            && handle.host == host
            && occupies(handle)
            && handle.view().record.attached
    };
    let last = handles
        .filter(uses)
        .nth(browser.capacity.saturating_sub(1) as usize);
    // A browser that is away says nothing of its capacity.
    let last = last.filter(|_| browser.state() == AttachedState::Ready);
    if let Some(Handle { agent, id, .. }) = last.map(Arc::as_ref) {
        let why = format!(
            "The browser of {who} serves all the sessions that it can, such as {id} of agent {agent}. Wait until one ends."
        );
        return Err(Failure::new(Reason::Busy, why)
            .with("holder", agent)
            .with("session_id", id));
    }
    match browser.state() {
        AttachedState::Ready => Ok(host),
        AttachedState::Suspended => {
            let why = format!(
                "The browser of {who} is paused. Ask them to press Resume in the Countersign extension."
            );
            Err(Failure::new(Reason::NotInControl, why))
        }
        AttachedState::Disconnected | AttachedState::Unspecified => {
            let why = format!(
                "The browser of {who} is not connected. Ask them to open it, and to press Resume."
            );
            Err(Failure::new(Reason::HostUnavailable, why))
        }
    }
}

impl Sessions {
    /// Fills in the attached profiles among `targets`. An agent learns only of the person for whom it
    /// acts.
    pub(super) fn add_readiness(&self, targets: &mut [Target], caller: &Principal, actor: &str) {
        for Target { name, profiles, .. } in targets {
            for profile in profiles
                .iter_mut()
                .filter(|profile| profile.storage == "attached")
            {
                let all = browsers(self, &caller.tenant, name).map(|(_, browser)| browser);
                let browsers: Vec<_> = all
                    .filter(|it| caller.role != Role::Agent || it.person == actor)
                    .collect();
                let problem_of = |person: &str| {
                    let handles = self.handles.lock();
                    host_for(self, handles.values(), (&caller.tenant, name), person)
                        .err()
                        .map(|why| why.message)
                };
                let problem = match caller.role {
                    Role::Agent => problem_of(actor),
                    _ if browsers.is_empty() => {
                        Some("No browser is paired. Run `countersign extension`.".to_owned())
                    }
                    _ => browsers
                        .iter()
                        .map(|browser| problem_of(&browser.person))
                        .min()
                        .flatten(),
                };
                profile.attached = Some(AttachedReadiness {
                    ready: problem.is_none(),
                    problem: problem.unwrap_or_default(),
                    browsers,
                    weaker: WEAKER.map(str::to_owned).into(),
                });
            }
        }
    }
}

pub(super) fn actor_of(session: &Session) -> &str {
    session.owner.as_ref().map_or("", |owner| &owner.actor_id)
}

/// Each with the name of its host.
fn browsers(
    sessions: &Sessions,
    tenant: &str,
    target: &str,
) -> impl Iterator<Item = (String, AttachedBrowser)> {
    let (links, pools) = (sessions.roster.links().into_iter(), sessions.pools());
    let here = links
        .filter(move |link| link.tenant == tenant)
        .map(|link| link.presence());
    here.chain(elsewhere(sessions, tenant))
        .filter_map(move |PresenceRecord { host, attached }| {
            Some((host.name, attached?))
                .filter(|_| host.info.is_some_and(|info| pools.serves(target, &info)))
        })
}
