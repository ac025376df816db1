//! Ends what an identity that is shut out still has running.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::time::system_time;
use countersign_proto::v1::{Owner, Session, SessionState};
use countersign_proto::{Failure, Reason};
use futures_util::future::join_all;

use super::Fleet;
use crate::admission::Admission;
use crate::audit::BROKER;
use crate::machine::Event;

/// Repairs what a failed commit, or a caller that hung up, left undone.
const PERIOD: Duration = Duration::from_secs(5);

/// Reads the restrictions from the ledger again, and ends the streams and sessions of whoever they
/// shut out.
pub async fn refresh(fleet: &Fleet) -> Result<(), Failure> {
    let _turn = fleet.refreshing.lock().await;
    let admission = Arc::new(Admission::new(fleet.ledger.restrictions().await?));
    if fleet.access.admission() != admission {
        // Each stream and host link waits for this itself, so one that is only just starting cannot
        // be missed.
        fleet.access.admission.send_replace(Arc::clone(&admission));
        fleet.sessions.vacancy.notify_waiters();
    }
    let handles = fleet.sessions.matching(|_| true);
    let endings = handles.iter().filter_map(|handle| {
        let event = consequence(&admission, &handle.view().record.session)?;
        Some(handle.request(event, None))
    });
    let ended = join_all(endings.collect::<Vec<_>>()).await;
    if let Some(failure) = ended.into_iter().find_map(Result::err) {
        tracing::warn!(%failure, "a session of a revoked identity could not be ended yet");
    }
    Ok(())
}

pub async fn keep_refreshing(fleet: Arc<Fleet>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(failure) = refresh(&fleet).await {
            tracing::warn!(%failure, "the revocations could not be read");
        }
    }
}

/// Closes the tenant's sessions that have this agent and these owner fields, as far as they are
/// given.
pub async fn close_sessions(
    fleet: &Fleet,
    by: &Principal,
    (tenant, agent, owner): (&str, &str, &Owner),
    reason: &str,
) -> Result<Vec<String>, Failure> {
    let handles = fleet.sessions.matching(|handle| {
        let session = &handle.view().record.session;
        let actual = session.owner.clone().unwrap_or_default();
        let pairs = [
            (agent, &session.agent),
            (&owner.actor_id, &actual.actor_id),
            (&owner.agent_id, &actual.agent_id),
            (&owner.session_key, &actual.session_key),
            (&owner.execution_id, &actual.execution_id),
        ];
        session.tenant == tenant
            && matches!(session.state(), SessionState::Opening | SessionState::Ready)
            && pairs
                .iter()
                .all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
    });
    let said = if reason.is_empty() {
        String::new()
    } else {
        format!(" Their reason: {reason}")
    };
    let event = Event::Dismiss(
        by.to_string(),
        Failure::new(Reason::Canceled, format!("{by} closed it.{said}")),
    );
    let closed = join_all(handles.iter().map(|it| it.request(event.clone(), None))).await;
    closed.into_iter().try_for_each(|result| result.map(drop))?;
    let mut ids: Vec<String> = handles.iter().map(|handle| handle.id.to_string()).collect();
    ids.sort();
    Ok(ids)
}

fn consequence(admission: &Admission, session: &Session) -> Option<Event> {
    let Session {
        tenant,
        agent,
        host,
        ..
    } = session;
    // One that is not recorded yet is caught by the next round, and its agent can make no call
    // until then.
    let since = system_time(Some(session.create_time?));
    if admission.admit_tenant(tenant).is_err() {
        return Some(Event::CutOff(Failure::new(
            Reason::Denied,
            format!("The tenant {tenant} was suspended."),
        )));
    }
    if admission.has_revoked(tenant, Role::Host, host, since) {
        return Some(Event::CutOff(Failure::new(
            Reason::HostLost,
            format!("The host {host} was revoked."),
        )));
    }
    if admission.has_revoked(tenant, Role::Agent, agent, since) {
        let cause = Failure::new(Reason::Denied, format!("The agent {agent} was revoked."));
        return Some(Event::Dismiss(BROKER.to_owned(), cause));
    }
    Some(admission.revoked_approvers(tenant))
        .filter(|names| !names.is_empty())
        .map(Event::Disown)
}
