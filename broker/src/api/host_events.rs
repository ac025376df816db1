//! Reads a host's side of the control stream, and keeps the link's heartbeat.

use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::ids::ActionId;
use countersign_proto::origin::without_query;
use countersign_proto::subject::Subject;
use countersign_proto::text::clip;
use countersign_proto::v1::{
    ActionVoided, Dispatch, Effect, Heartbeat, LinkRequest, SessionEvent, link_request,
    link_response, session_event,
};
use countersign_proto::{Failure, Reason};
use tonic::Streaming;

use super::caller::shutting_down;
use crate::hosts::Link;
use crate::ledger::InvocationRecord;
use crate::machine::{Event, Proposal, attach_late_receipt, escape_receipt};
use crate::sessions::{Handle, Message, Sessions};

/// Runs until the link ends.
pub async fn serve(sessions: &Sessions, link: &Arc<Link>, inbound: Streaming<LinkRequest>) {
    let beating = async {
        loop {
            tokio::time::sleep(sessions.limits.heartbeat).await;
            link.post(link_response::Message::Heartbeat(Heartbeat::default()));
        }
    };
    let why = tokio::select! {
        why = read(sessions, link, inbound) => why,
        why = beating => why,
        why = link.closed() => why,
        () = sessions.lifecycle.halt.cancelled() => shutting_down(),
    };
    tracing::info!(host = link.name, tenant = link.tenant, epoch = link.epoch, %why, "a host's link has ended");
    link.close(why);
    sessions.roster.remove(link);
}

async fn read(sessions: &Sessions, link: &Link, mut inbound: Streaming<LinkRequest>) -> Failure {
    loop {
        let why = match tokio::time::timeout(sessions.limits.heartbeat * 3, inbound.message()).await
        {
            Ok(Ok(Some(LinkRequest { message }))) => {
                match message {
                    Some(link_request::Message::Reply(reply)) => link.deliver(reply),
                    // Awaited here, so that the session hears of it before the reply that follows.
                    Some(link_request::Message::Event(event)) => {
                        pass_on(sessions, link, event).await
                    }
                    Some(link_request::Message::Attached(browser)) => link.set_attached(browser),
                    Some(link_request::Message::Heartbeat(beat)) => {
                        link.set_storage_full(beat.storage_full)
                    }
                    Some(link_request::Message::Hello(_)) | None => {}
                }
                continue;
            }
            Ok(Ok(None)) => "The host closed the link.".to_owned(),
            Ok(Err(status)) => format!("The link broke: {}", status.message()),
            Err(_) => "The host missed three heartbeats.".to_owned(),
        };
        return Failure::new(Reason::HostUnavailable, why);
    }
}

async fn pass_on(sessions: &Sessions, link: &Link, event: SessionEvent) {
    let own = |handle: &Arc<Handle>| handle.tenant == link.tenant && handle.host == link.name;
    let id = event.session_id.parse().ok();
    let handle = id.and_then(|id| sessions.get(&id)).filter(own);
    if let Some(session_event::Kind::Voided(voided)) = &event.kind
        && voided.maybe_sent
    {
        if let Err(failure) = record_escape(sessions, link, handle, voided).await {
            tracing::warn!(host = link.name, %failure, "a write that may have been sent is not recorded as such");
        }
        return;
    }
    let Some(handle) = handle else {
        return;
    };
    let translated = match (event.kind, event.page_change) {
        (Some(kind), _) => translate(kind),
        (None, Some(page)) => {
            (page.action_id.parse()).map(|id| Event::page_changed(&id, &page.change))
        }
        (None, None) => return,
    };
    match translated {
        Ok(event) => drop(handle.tell(Message::Fact(event)).await),
        Err(failure) => tracing::warn!(host = link.name, %failure, "a host's event is malformed"),
    }
}

/// A write that was canceled a moment before keeps its final state, and gets the news as a late
/// outcome.
async fn record_escape(
    sessions: &Sessions,
    link: &Link,
    handle: Option<Arc<Handle>>,
    voided: &ActionVoided,
) -> Result<(), Failure> {
    let id: ActionId = voided.action_id.parse()?;
    let cause = voided.cause.clone().unwrap_or_default();
    let receipt = escape_receipt(&cause);
    if let Some(handle) = handle {
        let event = Event::Void(id.clone(), cause.with_dispatch(Dispatch::MaybeDispatched));
        // As a fact it outlasts a ledger that cannot be written. The tick waits for its turn.
        handle.tell(Message::Fact(event)).await;
        handle.request(Event::Tick, None).await?;
    }

    let said_not_sent = |record: &InvocationRecord| {
        let outcome = record.invocation.outcome.as_ref();
        outcome.is_some_and(|outcome| outcome.dispatch() == Dispatch::NotDispatched)
            && record.invocation.late_outcome.is_none()
    };
    let record = sessions.ledger.invocation(id.as_str()).await?;
    let Some(record) = record.filter(said_not_sent) else {
        return Ok(());
    };
    let session = sessions.ledger.session(&record.prepared().session_id);
    let session = session.await?.unwrap_or_default().session;
    if (&session.tenant, &session.host) != (&link.tenant, &link.name) {
        return Err(id.not_found());
    }

    let mut change = attach_late_receipt(record, receipt, SystemTime::now());
    change.tenure = sessions.tenure(&link.tenant, &link.name);
    sessions.ledger.commit(change).await
}

fn translate(kind: session_event::Kind) -> Result<Event, Failure> {
    let note = |event, facts: &[(&str, &str)]| {
        Event::Note(
            event,
            facts
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| ((*key).to_owned(), clip(value, 500)))
                .collect(),
        )
    };
    Ok(match kind {
        session_event::Kind::Ended(cause) => Event::Lose(cause),
        session_event::Kind::Attachment(change) => {
            Event::Attachment(change.try_into().unwrap_or_default())
        }
        session_event::Kind::Voided(voided) => {
            Event::Void(voided.action_id.parse()?, voided.cause.unwrap_or_default())
        }
        session_event::Kind::Blocked(blocked) => note(
            "connection.blocked",
            &[("origin", &blocked.origin), ("why", &blocked.reason)],
        ),
        session_event::Kind::RequestNoted(noted) => note(
            "request.noted",
            &[
                ("method", &noted.method),
                ("url", &without_query(&noted.url)),
                ("verdict", &noted.verdict),
                ("why", &noted.reason),
            ],
        ),
        session_event::Kind::NotesDropped(count) => {
            note("session.notes_dropped", &[("count", &count.to_string())])
        }
        session_event::Kind::RequestHeld(held) => {
            let binding = held.binding.filter(|binding| match binding.subject() {
                // An action of a kind that is unknown here must not pass for a write.
                Some(Subject::Write(_)) => binding.action.is_none(),
                Some(Subject::Action(_)) | None => false,
            });
            Event::Propose(Box::new(Proposal {
                id: held.action_id.parse::<ActionId>()?,
                request_id: held.action_id,
                fingerprint: String::new(),
                binding: binding.ok_or_else(|| {
                    Failure::invalid("A held request needs a request and no action.")
                })?,
                effect: Effect::Unspecified,
                parent: held.parent_action_id.parse().ok(),
                asked_under: None,
                may_ask: true,
                execute: None,
            }))
        }
    })
}
