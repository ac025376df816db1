//! Prepares and executes actions for an agent.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::action::{at_most, validate, within};
use countersign_proto::ids::{ActionId, SessionId};
use countersign_proto::limits::ID_BYTES;
use countersign_proto::text::{clip, quoted};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{
    Action, Artifact, Effect, ExecuteActionResponse, InvocationState, ObserveOptions, PrepareCall,
    PrepareOptions, call, reply,
};
use countersign_proto::{Failure, Reason};
use futures_util::future::OptionFuture;
use prost::Message;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::caller::{Caller, Found, shutting_down, unattended};
use super::wrong_reply;
use crate::machine::{Event, Proposal, Revised};
use crate::policy::Pools;
use crate::sessions::{self, Executed, Handle};
use crate::{Limits, artifacts};

/// The caller's fields of a request to prepare.
pub struct Intent {
    pub session_id: SessionId,
    pub request_id: String,
    pub action: Action,
    pub options: PrepareOptions,
}

impl Intent {
    pub fn new(
        session_id: SessionId,
        request_id: String,
        action: Option<Action>,
        options: Option<PrepareOptions>,
    ) -> Self {
        Self {
            session_id,
            request_id,
            action: action.unwrap_or_default(),
            options: options.unwrap_or_default(),
        }
    }
}

impl Caller {
    /// The invocation under the intent's request id, made now if there is none. With `execute`, a
    /// new one that needs no approval also runs.
    pub(super) async fn prepare(
        &self,
        intent: Intent,
        execute: Option<ObserveOptions>,
    ) -> Result<ExecuteActionResponse, Failure> {
        let kind = check(&self.services.limits, &intent)?.clone();
        let (caller, found) = (self.clone(), self.session(&intent.session_id).await?);
        // A caller that hangs up while it waits must start nothing. One that has the claim on the
        // request id must not release it before the record is committed.
        let claim = found.handle.as_ref().map(|it| it.claim(&intent.request_id));
        let claim = OptionFuture::from(claim).await;
        let work = async move {
            let _claim = claim;
            caller.prepare_once(found, intent, &kind, execute).await
        };
        let work = tokio::spawn(work.in_current_span());
        work.await.map_err(|error| {
            Failure::internal(format!(
                "The call broke off ({error}). Repeat it unchanged."
            ))
        })?
    }

    /// Runs the invocation if it can, waiting up to `wait` for a decision, and answers once it is
    /// not running.
    pub(super) async fn execute(
        &self,
        id: &ActionId,
        observe: ObserveOptions,
        wait: Duration,
    ) -> Result<ExecuteActionResponse, Failure> {
        let deadline = Instant::now() + wait;
        let mut misses = 0;
        loop {
            let record = self.invocation(id).await?;
            let handle = self.services.sessions.get(&record.session_id());
            if record.is_final() {
                let observation = handle.and_then(|handle| stored_observation(&handle, id));
                return Ok(ExecuteActionResponse {
                    invocation: Some(record.invocation),
                    observation,
                    replayed: true,
                });
            }
            // A task that does not know the invocation has just finished with it, unless it was
            // stopped or evicted.
            if self.services.lifecycle.halt.is_cancelled() || misses > 2 {
                return Err(unattended().with("action_id", id));
            }
            misses += 1;
            let Some(handle) = handle else { continue };
            let mut changes = handle.watch();
            let event = Event::Execute(id.clone(), observe.clone());
            let executed = handle.request(event, Some(id.clone())).await?;
            let Some(Executed {
                invocation: Some(invocation),
                observation,
            }) = executed
            else {
                continue;
            };
            misses = 0;
            if invocation.state() == InvocationState::Prepared {
                let (stopping, change) = (&self.services.lifecycle.stopping, changes.changed());
                let change = timeout_at(deadline, change);
                let changed = stopping.run_until_cancelled(change).await;
                if changed.ok_or_else(shutting_down)?.is_ok() {
                    continue;
                }
            }
            return Ok(ExecuteActionResponse {
                invocation: Some(invocation),
                observation,
                replayed: false,
            });
        }
    }

    async fn prepare_once(
        &self,
        found: Found,
        intent: Intent,
        kind: &Kind,
        execute: Option<ObserveOptions>,
    ) -> Result<ExecuteActionResponse, Failure> {
        let fingerprint = self.services.digest_key.digest(&[
            &intent.action.encode_to_vec(),
            &intent.options.encode_to_vec(),
        ]);
        let ledger = &self.services.ledger;
        let earlier = ledger.invocation_by_request(intent.session_id.as_str(), &intent.request_id);
        if let Some(record) = earlier.await? {
            if record.fingerprint != fingerprint {
                let why = format!(
                    "The request id {} already names another action, so this one did not run. Use a new request id.",
                    quoted(&intent.request_id)
                );
                return Err(Failure::new(Reason::Conflict, why).with("action_id", record.id()));
            }
            return Ok(ExecuteActionResponse {
                invocation: Some(record.invocation),
                observation: None,
                replayed: true,
            });
        }

        let handle = found.live()?;
        ledger.cap.check()?;
        let (record, link) = handle.agent_access()?;
        let generation = record.session.controller_generation;
        if handle.recent().observed_generation != generation && kind.url().is_none() {
            let why = "A person has had the browser since you last saw the page. Nothing ran; observe first.";
            return Err(Failure::new(Reason::Stale, why));
        }
        if !Pools::supports(&link.info, kind.name()) {
            let why = format!(
                "The host {} (version {}) does not support `{}`, so nothing ran. Use another action, or another host.",
                link.name,
                quoted(&link.info.version),
                kind.name()
            );
            return Err(Failure::new(Reason::DriverIncompatible, why));
        }
        let policy = self.services.sessions.policy();
        let profile = policy.find(&record.session.profile, |_| true)?;
        if matches!(kind, Kind::Evaluate(_)) && !profile.settings.evaluates() {
            let why = format!(
                "The profile {} lets no script run, so nothing ran. Read the page and act on its elements, or ask the \
                 operator to set `evaluate = true` in it.",
                profile.name
            );
            let refusal = Failure::new(Reason::Denied, why);
            note_refusal(handle, kind.name(), &refusal).await;
            return Err(refusal);
        }
        let rules = profile.rules();
        let is_missing = |feature: &&str| !link.info.features.iter().any(|it| it == feature);
        let needed = [rules.needed_feature(), profile.settings.needed_feature()];
        if let Some(feature) = needed.into_iter().flatten().find(is_missing) {
            let why = format!(
                "The host {} (version {}) lacks the feature \"{feature}\", which the profile {} needs, so nothing ran. Upgrade the host.",
                link.name,
                quoted(&link.info.version),
                profile.name
            );
            return Err(Failure::new(Reason::DriverIncompatible, why));
        }
        check_destination(handle, &profile, kind).await?;
        let (id, verb) = (ActionId::generate(), kind.name());
        let call = PrepareCall {
            action_id: id.to_string(),
            artifacts: self.files(kind).await?,
            action: Some(intent.action),
            snapshot_id: intent.options.snapshot_id.clone(),
            pinned_refs: intent.options.pinned_refs.clone(),
            always_evidence: profile.has_ask_rules() || intent.options.effect().is_gated(),
            skip_evidence: !rules.needs_evidence(),
            skip_baseline: !rules.asks_about_actions,
        };
        let (timeout, call) = (self.services.limits.action, call::Kind::Prepare(call));
        let reply = link.ask(&record.session, timeout, call).await;
        if let Err(refusal) = &reply {
            note_refusal(handle, verb, refusal).await;
        }
        let Some(reply::Result::Binding(binding)) = reply? else {
            return Err(wrong_reply());
        };
        let proposal = Proposal {
            id: id.clone(),
            request_id: intent.request_id,
            fingerprint,
            binding,
            effect: intent.options.effect(),
            parent: None,
            asked_under: Some((generation, profile.revision.clone())),
            may_ask: true,
            execute,
        };
        let event = Event::Propose(Box::new(proposal));
        match handle.request(event, Some(id.clone())).await {
            Ok(Some(Executed {
                invocation: Some(invocation),
                observation,
            })) => Ok(ExecuteActionResponse {
                invocation: Some(invocation),
                observation,
                replayed: false,
            }),
            // The task ended or lost track of it meanwhile.
            Ok(_) => match self.services.ledger.invocation(id.as_str()).await? {
                Some(record) => Ok(ExecuteActionResponse {
                    invocation: Some(record.invocation),
                    ..Default::default()
                }),
                None => Err(handle.agent_access().err().unwrap_or_else(unattended)),
            },
            Err(failure) => Err(failure),
        }
    }

    async fn files(&self, kind: &Kind) -> Result<Vec<Artifact>, Failure> {
        let mut files = Vec::new();
        for id in kind.artifact_ids() {
            let own = |record: &_| self.owns_artifact(record);
            let record = artifacts::find(&*self.services.ledger.store, &id.parse()?, own).await?;
            files.push(record.artifact);
        }
        Ok(files)
    }
}

pub(super) fn checked_observe(options: Option<ObserveOptions>) -> Result<ObserveOptions, Failure> {
    let options = options.unwrap_or_default();
    within("ref", &options.r#ref, ID_BYTES)?;
    within("cursor", &options.cursor, 1024)?;
    within("text to find", &options.find, 1024)?;
    Ok(options)
}

fn check<'a>(limits: &Limits, intent: &'a Intent) -> Result<&'a Kind, Failure> {
    if intent.request_id.is_empty() {
        return Err(Failure::invalid(
            "The request id is missing. Give each action its own, and repeat it to retry.",
        ));
    }
    within("request id", &intent.request_id, ID_BYTES)?;
    within("snapshot id", &intent.options.snapshot_id, ID_BYTES)?;
    at_most("pinned refs", intent.options.pinned_refs.len())?;
    for pinned in &intent.options.pinned_refs {
        within("ref", pinned, ID_BYTES)?;
    }
    Effect::try_from(intent.options.effect)
        .map_err(|_| Failure::invalid("The effect is unknown to this broker."))?;
    validate(&intent.action, limits.bounds())
}

/// A step that cannot even be prepared has no record, and would be missing from its session's story.
async fn note_refusal(handle: &Handle, verb: &str, refusal: &Failure) {
    let facts = [
        ("action", verb.to_owned()),
        ("reason", refusal.reason().name().to_lowercase()),
        ("why", clip(&refusal.message, 500)),
    ];
    let facts = facts.map(|(name, value)| (name.to_owned(), value));
    let note = Event::Note("action.refused", facts.into());
    handle.tell(sessions::Message::Fact(note)).await;
}

/// Refuses a navigation before it costs the page that is open.
async fn check_destination(
    handle: &Arc<Handle>,
    profile: &Revised,
    kind: &Kind,
) -> Result<(), Failure> {
    let Some(Err(refusal)) = kind.url().map(|url| profile.check_url(url)) else {
        return Ok(());
    };
    let note = Event::Note("navigation.refused", refusal.details.clone());
    handle.request(note, None).await?;
    Err(Failure {
        message: format!("{refusal} Nothing ran."),
        ..refusal
    })
}

fn stored_observation(
    handle: &Handle,
    id: &ActionId,
) -> Option<countersign_proto::v1::Observation> {
    let generation = handle.view().record.session.controller_generation;
    let recent = handle.recent();
    let (_, observation) = recent.result.as_ref().filter(|(stored, _)| stored == id)?;
    (recent.observed_generation == generation).then(|| observation.clone())
}
