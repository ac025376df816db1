//! Runs an accepted invocation: journal, checks, input, receipt, in that order.

use std::time::{Duration, SystemTime};

use countersign_proto::hash::action_hash;
use countersign_proto::ids::ActionId;
use countersign_proto::origin::Origin;
use countersign_proto::text::safe_file_name;
use countersign_proto::time::{from_wire, system_time};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{
    Binding, Dispatch, ExecuteCall, Outcome, PreparedAction, Receipt, StoreHeader, View, Write,
    WriteState,
};
use countersign_proto::{Failure, Reason, effect};
use tokio::time::Instant;

use super::control::{Pending, Use};
use super::page::Page;
use super::{Session, Terms};
use crate::driver::{Budget, Download};
use crate::gate::{self, Cause, Gate, Held};
use crate::journal::Journal;
use crate::writes::Gesture;
use crate::{cdp, receipt};

/// A download outlasts a broker's restart, since its click cannot be repeated.
const STORE_TIMEOUT: Duration = Duration::from_secs(180);
/// An action that used up its time still gets this long to show the page.
const LAST_LOOK: Duration = Duration::from_secs(1);

/// What an invocation stands for on this host.
enum Subject<'a> {
    Action(Pending),
    Request(&'a Gate, Box<Held>),
}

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
                deadline: terms.deadline.max(Instant::now() + LAST_LOOK),
                ..terms.clone()
            };
            receipt.observation = self.observe(&options, &terms).await.ok();
            // A beacon or a worker's request may have come only while the page was being read.
            page.complete(&id, receipt.outcome.get_or_insert_default());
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
        let (subject, budget) = self.claim(page, call, action, id, terms)?;
        page.blocked.recent.lock().clear();
        let mut receipt = match subject {
            Subject::Action(pending) => self.act(page, id, &pending, call.approved, &budget).await,
            Subject::Request(gate, held) => {
                let mut receipt = release(page, gate, id, *held, &budget).await;
                self.keep_downloads(
                    id,
                    page.driver.take_downloads(),
                    receipt.outcome.get_or_insert_default(),
                )
                .await;
                receipt
            }
        };
        page.complete(id, receipt.outcome.get_or_insert_default());
        Ok(receipt)
    }

    /// Checks the call and takes its subject, under one lock: a Sync or Discard comes before it, or
    /// cancels the budget.
    fn claim<'a>(
        &self,
        page: &'a Page,
        call: &ExecuteCall,
        action: &PreparedAction,
        id: &ActionId,
        terms: &Terms,
    ) -> Result<(Subject<'a>, Budget), Failure> {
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
        let dry_run = action.dry_run
            || control
                .policy
                .gate
                .as_ref()
                .is_some_and(|rules| rules.dry_run);
        let check = |seen: Option<&Binding>| {
            let binding = seen
                .filter(|_| seen == action.binding.as_ref())
                .ok_or_else(|| mismatch("it is not what was prepared here"))?;
            if action.effect() < effect::classify(binding) {
                return Err(mismatch("its effect is lower than that of the element"));
            }
            if dry_run && action.effect().is_gated() {
                return Err(Failure::new(
                    Reason::DryRun,
                    "The host or the profile allows only a dry run.",
                ));
            }
            Ok(())
        };
        let subject = if let Some(pending) = control.pending.remove(id) {
            check(Some(pending.prepared.binding()))?;
            Subject::Action(pending)
        } else if let Some((gate, held)) = page
            .gate
            .as_deref()
            .and_then(|gate| Some((gate, gate.take(id)?)))
        {
            check(held.binding()).inspect_err(|_| gate.abort(&held))?;
            Subject::Request(gate, held.into())
        } else if control.discarded.contains(id) {
            return Err(Failure::new(
                Reason::Canceled,
                "It was canceled before it began.",
            ));
        } else {
            let message = "The action is no longer prepared on the host: it expired, was canceled, or the page moved on.";
            return Err(Failure::new(Reason::Stale, message));
        };
        control.running = Some((id.clone(), stop.clone()));
        Ok((
            subject,
            Budget::new(
                terms.remaining().min(from_wire(control.limits().action)),
                stop,
            ),
        ))
    }

    async fn act(
        &self,
        page: &Page,
        id: &ActionId,
        pending: &Pending,
        approved: bool,
        budget: &Budget,
    ) -> Receipt {
        let binding = pending.prepared.binding();
        let kind = binding
            .action
            .as_ref()
            .and_then(|action| action.kind.as_ref());
        let cause = as_cause(id, kind).map(|cause| Cause {
            approved,
            evidence: binding.evidence.clone(),
            ..cause
        });
        if let Some(cause) = &cause {
            page.writes.begin(match (cause.lingers, approved) {
                (true, true) => Gesture::ApprovedInput,
                (true, false) => Gesture::Input,
                (false, _) => Gesture::Browsing,
            });
        }
        let gate = page.gate.as_ref().zip(cause).map(|(gate, cause)| {
            gate.begin(cause, &pending.typed, &binding.artifacts);
            gate
        });

        let executed = page
            .witness(page.driver.execute(&pending.prepared, approved, budget))
            .await;
        let mut outcome = executed.outcome;
        let reason = outcome.failure.as_ref().map(Failure::reason);
        if reason == Some(Reason::Stale) || outcome.dispatch() == Dispatch::NotDispatched {
            gate.inspect(|gate| gate.withdraw_approvals());
        }
        outcome.failure = outcome.failure.map(|failure| page.explain_load(failure));

        let mut receipt = Receipt {
            outcome: Some(outcome),
            unknown: executed.unknown,
            observation: None,
        };
        page.writes.conclude(&mut receipt, budget).await;
        // Even one that was refused may have moved the pointer or the focus.
        gate.inspect(|gate| gate.end(true));

        let outcome = receipt.outcome.get_or_insert_default();
        self.keep_downloads(id, executed.downloads, outcome).await;
        receipt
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
            size: 0,
        };
        let limit = self.control.lock().limits().file_bytes;
        self.transferring(
            Instant::now() + STORE_TIMEOUT,
            self.services
                .transfer
                .store_file(header, &download.path, limit),
        )
        .await
    }
}

impl Page {
    /// Adds what the proxy and the gate did meanwhile.
    fn complete(&self, id: &ActionId, outcome: &mut Outcome) {
        outcome.blocked = self.blocked.recent.lock().clone();
        self.gate.iter().for_each(|gate| gate.complete(id, outcome));
    }

    /// To the browser, a refused, mistyped or dead site is only a proxy that failed.
    fn explain_load(&self, failure: Failure) -> Failure {
        let explained = || {
            let by_proxy = failure.details.get("net_error")?.contains("SOCKS");
            let origin = Origin::of(&failure.details.get("url")?.parse().ok()?)?;
            self.egress
                .explain(&origin)
                .filter(|cause| by_proxy || cause.reason() == Reason::Denied)
        };
        explained().unwrap_or(failure)
    }
}

async fn release(page: &Page, gate: &Gate, id: &ActionId, held: Held, budget: &Budget) -> Receipt {
    // The approval is for this one request, so whatever follows from it is held in its turn.
    let evidence = held.binding().and_then(|binding| binding.evidence.clone());
    gate.begin(
        Cause {
            id: id.clone(),
            approved: false,
            lingers: true,
            evidence,
        },
        &[],
        &[],
    );
    page.writes.begin(Gesture::Input);

    let released = gate.release(held, budget).await;
    let mut receipt = match &released {
        Ok(()) => receipt::succeeded(),
        Err(cdp::Error::Refused { .. }) => receipt::refused(gate::withdrawn()),
        Err(error) => {
            let message = format!(
                "The request may have been sent: {error}. Check the site before you repeat it."
            );
            receipt::unknown(Failure::new(Reason::BrowserCrashed, message))
        }
    };
    page.writes.conclude(&mut receipt, budget).await;
    gate.end(released.is_ok());

    // Here the request is the whole action.
    let outcome = receipt.outcome.get_or_insert_default();
    let is_unsent = |write: &Write| write.state() == WriteState::NotSent;
    if !outcome.writes.is_empty() && outcome.writes.iter().all(is_unsent) && !receipt.unknown {
        outcome.set_dispatch(Dispatch::NotDispatched);
    }
    receipt
}

fn identify(call: &ExecuteCall) -> Result<(&PreparedAction, ActionId, SystemTime), Failure> {
    let action = call
        .prepared
        .as_ref()
        .ok_or_else(|| Failure::invalid("The call names no action."))?;
    Ok((
        action,
        action.action_id.parse()?,
        system_time(action.expire_time),
    ))
}

fn did_not_run(failure: Failure) -> Receipt {
    receipt::refused(Failure {
        message: format!("The action did not run. {failure}"),
        ..failure
    })
}

/// Only input gives the page something to respond to later: a page that has merely loaded acts by
/// itself.
pub(super) fn as_cause(id: &ActionId, kind: Option<&Kind>) -> Option<Cause> {
    let lingers = match kind {
        Some(Kind::Wait(_) | Kind::SelectTab(_)) => return None,
        Some(
            Kind::Navigate(_)
            | Kind::Back(_)
            | Kind::Forward(_)
            | Kind::Reload(_)
            | Kind::OpenTab(_)
            | Kind::Scroll(_),
        ) => false,
        Some(
            Kind::Click(_)
            | Kind::Fill(_)
            | Kind::FillForm(_)
            | Kind::Select(_)
            | Kind::Check(_)
            | Kind::Press(_)
            | Kind::Hover(_)
            | Kind::Drag(_)
            | Kind::Dialog(_)
            | Kind::CloseTab(_)
            | Kind::Upload(_)
            | Kind::Download(_),
        )
        | None => true,
    };
    Some(Cause {
        id: id.clone(),
        approved: false,
        lingers,
        evidence: None,
    })
}
