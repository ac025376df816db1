//! Runs an accepted invocation: journal, checks, input, receipt, in that order.

use std::time::{Duration, SystemTime};

use countersign_proto::hash::action_hash;
use countersign_proto::ids::ActionId;
use countersign_proto::origin::Origin;
use countersign_proto::policy::{Decision, Question};
use countersign_proto::text::safe_file_name;
use countersign_proto::time::{from_wire, system_time};
use countersign_proto::v1::{
    Dispatch, ExecuteCall, Outcome, PreparedAction, Receipt, StoreHeader, View,
};
use countersign_proto::verb::Gesture;
use countersign_proto::{Failure, Reason, effect};
use tokio::time::Instant;

use super::control::Use;
use super::page::Page;
use super::{Session, Terms};
use crate::activity::Action;
use crate::driver::{Budget, Download, Prepared};
use crate::gate;
use crate::journal::Journal;
use crate::pending::Subject;
use crate::receipt;
use crate::timing;

/// A download outlasts a broker's restart, since its click cannot be repeated.
const STORE_TIMEOUT: Duration = Duration::from_secs(180);

/// Journals a refusal, unless the invocation already has a receipt.
pub(super) async fn refuse(journal: &Journal, call: &ExecuteCall, failure: Failure) -> Receipt {
    match identify(call) {
        Ok((_, id, expires)) => {
            journal
                .once(&id, expires, async { did_not_run(failure) })
                .await
        }
        Err(failure) => receipt::refused(failure),
    }
}

impl Session {
    pub(super) async fn execute(&self, call: &ExecuteCall, terms: &Terms) -> Receipt {
        let (action, id, expires) = match identify(call) {
            Ok(identified) => identified,
            Err(failure) => return receipt::refused(failure),
        };
        let mut first = false;
        let run = async {
            first = true;
            let receipt = self
                .run(call, action, &id, terms)
                .await
                .unwrap_or_else(did_not_run);
            self.control.lock().running = None;
            receipt
        };
        let mut receipt = self.services.journal.once(&id, expires, run).await;
        // However it ended, even by a journal that could not be written, it can never run now.
        self.discard(&id);
        if let (true, Ok(page)) = (first, self.page()) {
            self.sweep(page);
            let mut options = call.observe.clone().unwrap_or_default();
            if options.view() == View::Unspecified {
                options.set_view(View::Changes);
            }
            let terms = Terms {
                deadline: terms.deadline.max(Instant::now() + timing::LAST_LOOK),
                ..terms.clone()
            };
            receipt.observation = self.observe(&options, &terms).await.ok();
            // A beacon or a worker's request may have come only while the page was being read.
            page.complete(&id, receipt.outcome.get_or_insert_default())
                .await;
        }
        receipt
    }

    /// An error means that no input was sent.
    async fn run(
        &self,
        call: &ExecuteCall,
        action: &PreparedAction,
        id: &ActionId,
        terms: &Terms,
    ) -> Result<Receipt, Failure> {
        let page = self.page()?;
        page.require_attached()?;
        // What the page has sent so far is not this action's doing.
        page.gate.seal().await;
        let (subject, budget) = self.claim(call, action, id, terms)?;
        page.begin(id, &subject, call.approved);

        let (mut receipt, downloads) = match subject {
            Subject::Action { prepared, .. } => page.act(&prepared, call.approved, &budget).await,
            Subject::Write(write) => (write.release(&budget).await, page.driver.take_downloads()),
        };
        page.writes.conclude(&mut receipt, &budget).await;
        let outcome = receipt.outcome.get_or_insert_default();
        page.end(id, outcome).await;

        page.driver.read_pdfs(&downloads).await;
        self.keep_downloads(id, downloads, outcome).await;
        page.complete(id, outcome).await;
        Ok(receipt)
    }

    /// Checks the call and takes its subject, under one lock: a Sync or Discard comes before it, or
    /// cancels the budget.
    fn claim(
        &self,
        call: &ExecuteCall,
        action: &PreparedAction,
        id: &ActionId,
        terms: &Terms,
    ) -> Result<(Subject, Budget), Failure> {
        let mismatch = |what| {
            Failure::new(
                Reason::Conflict,
                format!("The host refused the action: {what}."),
            )
        };
        if action_hash(action)? != call.action_hash || action.session_id != self.id.as_str() {
            return Err(mismatch("it does not match its hash and session"));
        }
        let mut control = self.control.lock();
        control.permit(action.controller_generation, Use::AgentActs)?;
        let stop = control.permit(terms.generation, Use::AgentActs)?;
        if terms.remaining().is_zero() {
            return Err(Failure::new(
                Reason::Timeout,
                "The action's time ran out while it waited for earlier calls.",
            ));
        }

        let subject = self.pending.claim(id)?;
        let binding = subject.binding();
        if action.binding.as_ref() != Some(binding) {
            return Err(mismatch("it is not what was prepared here"));
        }
        if action.effect() < effect::classify(binding) {
            return Err(mismatch("its effect is lower than that of the element"));
        }

        let mut rules = control.rules();
        rules.dry_run |= action.dry_run;
        let question = Question::Prepared {
            binding,
            effect: action.effect(),
            raised: false,
        };
        if rules.decide(question) == Decision::DryRun {
            let why = "The host or the profile allows only a dry run.";
            return Err(Failure::new(Reason::DryRun, why));
        }

        control.running = Some((id.clone(), stop.clone()));
        let timeout = terms.remaining().min(from_wire(control.limits().action));
        Ok((subject, Budget::new(timeout, stop)))
    }

    async fn keep_downloads(&self, id: &ActionId, downloads: Vec<Download>, outcome: &mut Outcome) {
        for download in downloads {
            match self.store(id, &download).await {
                Ok(artifact) => outcome.downloads.push(artifact),
                Err(failure) => {
                    let message =
                        format!("The action ran, but its download was not kept. {failure}");
                    outcome
                        .failure
                        .get_or_insert(Failure::new(failure.reason(), message));
                }
            }
            let _ = tokio::fs::remove_file(&download.path).await;
        }
    }

    async fn store(
        &self,
        id: &ActionId,
        download: &Download,
    ) -> Result<countersign_proto::v1::Artifact, Failure> {
        let name = safe_file_name(&download.name);
        let header = StoreHeader {
            session_id: self.id.to_string(),
            action_id: id.to_string(),
            media_type: mime_guess::from_path(&name)
                .first_or_octet_stream()
                .to_string(),
            name,
            ..StoreHeader::default()
        };
        let limit = self.control.lock().limits().file_bytes;
        let storing = (self.services.transfer).store_file(header, &download.path, limit);
        self.transferring(Instant::now() + STORE_TIMEOUT, storing)
            .await
    }
}

impl Page {
    /// Enters the invocation in the records that tell what it causes.
    fn begin(&self, id: &ActionId, subject: &Subject, approved: bool) {
        let binding = subject.binding();
        self.blocked.recent.lock().clear();
        self.gate.bind_files(&binding.artifacts);
        self.gate.releasing(id);
        self.writes.begin();

        let (gesture, approved, typed) = match subject {
            Subject::Action { gesture, typed, .. } => (*gesture, approved, &typed[..]),
            // The approval is for this one write, so whatever follows from it is held in its turn.
            Subject::Write(_) => (Gesture::Input, false, &[][..]),
        };
        if gesture == Gesture::Passive {
            return;
        }

        let mut action = Action::new(id.clone(), gesture, approved);
        action.evidence = binding.evidence.clone();
        // What is typed to search with changes nothing, and turns up in all that it finds.
        let is_query = self.gate.classifies()
            && binding.elements.iter().all(gate::is_for_searching)
            && !binding.elements.is_empty();

        let mut record = self.driver.activity().lock();
        record.begin(action);
        if let Some(kind) = binding.action.as_ref().and_then(|it| it.kind.as_ref()) {
            record.agent_acts(id, kind.verb(), binding);
        }
        let typed = typed.iter().filter(|_| !is_query);
        typed.for_each(|text| record.typed.add(text));
        // Even an action that is refused may have moved the pointer or the focus.
        record.page_touched();

        drop(record);
        self.gate.pace();
    }

    /// Has the writes that it caused put to a person, and closes its record.
    async fn end(&self, id: &ActionId, outcome: &mut Outcome) {
        self.gate.released(id, outcome).await;
        self.gate.seal().await;

        self.driver.activity().lock().end(Instant::now());
        self.gate.pace();
    }

    async fn act(
        &self,
        prepared: &Prepared,
        approved: bool,
        budget: &Budget,
    ) -> (Receipt, Vec<Download>) {
        let running = self.driver.execute(prepared, approved, budget);
        let executed = self.witness(running).await;

        let mut outcome = executed.outcome;
        let reason = outcome.failure.as_ref().map(Failure::reason);
        if reason == Some(Reason::Stale) || outcome.dispatch() == Dispatch::NotDispatched {
            self.driver.activity().lock().withdraw_approvals();
        }
        outcome.failure = outcome.failure.map(|failure| self.explain_load(failure));

        let receipt = Receipt {
            outcome: Some(outcome),
            unknown: executed.unknown,
            observation: None,
        };
        (receipt, executed.downloads)
    }

    /// Adds what the proxy and the gate did meanwhile.
    async fn complete(&self, id: &ActionId, outcome: &mut Outcome) {
        outcome.blocked = self.blocked.recent.lock().clone();
        self.gate.complete(id, outcome).await;
    }

    fn explain_load(&self, failure: Failure) -> Failure {
        let explained = || {
            let origin = Origin::of(&failure.details.get("url")?.parse().ok()?)?;
            (self.egress).explain_load(&origin, failure.details.get("net_error")?)
        };
        explained().unwrap_or(failure)
    }
}

fn identify(call: &ExecuteCall) -> Result<(&PreparedAction, ActionId, SystemTime), Failure> {
    let absent = || Failure::invalid("The call names no action.");
    let action = call.prepared.as_ref().ok_or_else(absent)?;
    let id = action.action_id.parse()?;
    Ok((action, id, system_time(action.expire_time)))
}

fn did_not_run(failure: Failure) -> Receipt {
    receipt::refused(failure.with_verdict(Dispatch::NotDispatched))
}
