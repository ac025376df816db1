//! What a webhook says: who needs a person, until when, and where to go.
//!
//! It is bound for a chat room, so it has no credential and no evidence. Even the action's summary
//! and the agent's prompt stay out, since they can quote the page or what was typed into it. Only an
//! endpoint with `card = true` gets those.

use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use countersign_proto::text::{clip, printable};
use countersign_proto::time::system_time;
use countersign_proto::v1::{AuditEntry, Controller, Owner, Session, SessionState};
use serde::Serialize;
use serde_json::json;

use super::chat::Message;
use crate::card::WriteCard;
use crate::config::WebhookEvent;
use crate::ledger::{Change, InvocationRecord, Ledger, Unsettled};
use crate::summary::subject_name;

/// Chat services take about 3,000 characters in a message.
const CARD_BYTES: usize = 2000;
const LINE_BYTES: usize = 300;

#[derive(Clone, Debug)]
pub struct Notice {
    /// The same whenever this one need is announced.
    pub id: String,
    pub event: WebhookEvent,
    pub expires: SystemTime,
    pub about: About,
    time: SystemTime,
    card: Card,
}

/// Bounded, and with each line printable.
#[derive(Clone, Debug, Serialize)]
struct Card {
    title: String,
    text: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct About {
    pub tenant: String,
    pub profile: String,
    agent: String,
    actor_id: String,
    session_id: String,
    #[serde(flatten)]
    action: Option<AboutAction>,
}

#[derive(Clone, Debug, Serialize)]
struct AboutAction {
    action_id: String,
    action: &'static str,
    origin: String,
}

impl Notice {
    pub fn of_change(change: &Change) -> Vec<Self> {
        let notice = |entry: &AuditEntry| match entry.event.as_str() {
            "action.approval_requested" => {
                let is_named = |record: &&InvocationRecord| record.id() == entry.action_id;
                change.invocations.iter().find(is_named).map(Self::approval)
            }
            "session.help_requested" => {
                Self::help(&change.session.as_ref()?.session, system_time(entry.time))
            }
            _ => None,
        };
        change.audit.iter().filter_map(notice).collect()
    }

    /// All that waits for a person in the tenant.
    pub async fn waiting(
        ledger: &dyn Ledger,
        tenant: &str,
        sessions: &[Session],
        handoff: Duration,
    ) -> Result<Vec<Self>, Failure> {
        let actions = ledger
            .unsettled(tenant, Unsettled::AwaitingApproval)
            .await?;
        let own = sessions.iter().filter(|session| session.tenant == tenant);
        let help = own.filter_map(|session| {
            let asked = system_time(session.handoff.as_ref()?.expire_time).checked_sub(handoff)?;
            Self::help(session, asked)
        });
        Ok(actions.iter().map(Self::approval).chain(help).collect())
    }

    /// Whether it is known that nobody is needed any more.
    pub async fn is_settled(&self, ledger: &dyn Ledger) -> bool {
        if let Some(action) = &self.about.action {
            let record = ledger.invocation(&action.action_id).await;
            return record
                .is_ok_and(|record| !record.is_some_and(|record| record.awaits_approval()));
        }

        let record = ledger.session(&self.about.session_id).await;
        let current = record.map(|record| Self::help(&record?.session, self.time));
        current.is_ok_and(|current| current.is_none_or(|current| current.id != self.id))
    }

    pub fn body(&self, console_url: Option<&str>, with_card: bool) -> String {
        let text = |time| humantime::format_rfc3339_millis(time).to_string();
        let mut data = json!(self.about);
        data["expire_time"] = json!(text(self.expires));
        data["console_url"] = json!(self.link(console_url));
        if with_card {
            data["card"] = json!(self.card);
        }
        json!({ "type": self.event, "timestamp": text(self.time), "data": data }).to_string()
    }

    pub(super) fn message(&self, console_url: Option<&str>, with_card: bool) -> Message {
        let About { agent, profile, .. } = &self.about;
        let (need, place) = match &self.about.action {
            Some(action) => (
                "approval",
                format!("On {}, under", printable(&clip(&action.origin, 100))),
            ),
            None => ("help", "Under".to_owned()),
        };

        let until = humantime::format_rfc3339_seconds(self.expires);
        let mut text = format!("{place} the profile {profile}. It waits until {until}.");
        if with_card {
            let title = clip(&self.card.title, LINE_BYTES);
            text = format!(
                "{title}\n{}\n{text}",
                clip(&self.card.text, CARD_BYTES + 100)
            );
        }
        Message {
            headline: format!("{agent} asks for {need}"),
            text,
            link: self.link(console_url),
        }
    }

    fn link(&self, console_url: Option<&str>) -> Option<String> {
        let place = match &self.about.action {
            Some(action) => format!("inbox/{}", action.action_id),
            None => format!("sessions/{}", self.about.session_id),
        };
        console_url.map(|url| format!("{url}#/{place}"))
    }

    fn approval(record: &InvocationRecord) -> Self {
        let (prepared, binding) = (record.prepared(), record.binding());
        let action = AboutAction {
            action_id: record.id().to_owned(),
            action: subject_name(binding),
            origin: binding.origin.clone(),
        };
        Self {
            id: format!("msg_{}", record.id()),
            event: WebhookEvent::ApprovalRequested,
            expires: system_time(prepared.expire_time),
            time: system_time(record.invocation.create_time),
            card: Card::of(record),
            about: About {
                tenant: prepared.tenant.clone(),
                profile: prepared.profile.clone(),
                agent: prepared.agent.clone(),
                actor_id: actor(prepared.owner.as_ref()),
                session_id: prepared.session_id.clone(),
                action: Some(action),
            },
        }
    }

    /// `None` unless the session's agent waits for help.
    fn help(session: &Session, time: SystemTime) -> Option<Self> {
        let asks = session.state() == SessionState::Ready
            && session.controller() == Controller::HumanPending;
        let handoff = session.handoff.as_ref().filter(|_| asks)?;
        let (id, generation) = (&session.session_id, session.controller_generation);
        Some(Self {
            id: format!("msg_{id}_{generation}"),
            event: WebhookEvent::HelpRequested,
            expires: system_time(handoff.expire_time),
            time,
            card: Card {
                title: "An agent asks for help".to_owned(),
                text: printable(&clip(&handoff.prompt, CARD_BYTES)),
            },
            about: About {
                tenant: session.tenant.clone(),
                profile: session.profile.clone(),
                agent: session.agent.clone(),
                actor_id: actor(session.owner.as_ref()),
                session_id: session.session_id.clone(),
                action: None,
            },
        })
    }
}

impl Card {
    fn of(record: &InvocationRecord) -> Self {
        let (binding, asked) = (record.binding(), system_time(record.invocation.create_time));
        let line =
            |label: &str, value: &str| printable(&clip(&format!("{label}: {value}"), LINE_BYTES));
        let lines: Vec<String> = match WriteCard::of(binding, false, asked) {
            Some(card) => (card.rows.iter())
                .flat_map(|row| row.values.iter().map(|value| line(row.label, value)))
                .collect(),
            None => {
                let amounts = binding.evidence.iter().flat_map(|it| &it.amounts);
                let amounts = amounts.map(|amount| line("Amounts", amount));
                [line("Site", &binding.origin)]
                    .into_iter()
                    .chain(amounts)
                    .collect()
            }
        };

        let mut text = String::new();
        for (index, line) in lines.iter().enumerate() {
            if text.len() + line.len() > CARD_BYTES {
                text += &format!(
                    "And {} more lines, which the console shows.",
                    lines.len() - index
                );
                break;
            }
            text = text + line + "\n";
        }
        Self {
            title: record.invocation.summary.clone(),
            text: text.trim_end().to_owned(),
        }
    }
}

fn actor(owner: Option<&Owner>) -> String {
    owner.map_or_else(String::new, |owner| owner.actor_id.clone())
}
