//! Who may drive a session, under which policy, and what has been prepared in it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use countersign_proto::ids::ActionId;
use countersign_proto::text::quoted;
use countersign_proto::time::{from_wire, to_wire};
use countersign_proto::v1::session_event::Kind;
use countersign_proto::v1::{ActionVoided, Controller, SessionLimits, SessionPolicy, SyncCall};
use countersign_proto::{Failure, Reason};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::page::Page;
use super::{Services, Session};
use crate::driver::Prepared;
use crate::{browsers, egress};

/// The broker's clock decides when things expire. The host's is a backstop, and runs this much
/// later.
pub(super) const MARGIN: Duration = Duration::from_secs(5);
const DISCARDS_KEPT: usize = 64;
/// A page that floods the audit log costs it one entry in this time.
const GAP_REPORT_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Control {
    generation: u64,
    controller: Controller,
    pub policy: SessionPolicy,
    /// Canceled when the generation rises or the session ends.
    era: CancellationToken,
    pub pending: BTreeMap<ActionId, Pending>,
    /// The newest that the broker has canceled. One may already be on its way through the journal.
    pub discarded: VecDeque<ActionId>,
    pub running: Option<(ActionId, CancellationToken)>,
    pub screencast: Option<DropGuard>,
}

/// An action that is prepared and has not run.
pub(super) struct Pending {
    pub prepared: Prepared,
    /// What it will type, for the gate to recognise.
    pub typed: Vec<String>,
    pub since: Instant,
}

/// What a call is about to do with the browser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    AgentLooks,
    AgentActs,
    PersonActs,
}

impl Control {
    pub(super) fn new(generation: u64, policy: SessionPolicy, ending: &CancellationToken) -> Self {
        let era = ending.child_token();
        Self {
            generation,
            controller: Controller::Agent,
            policy,
            era,
            pending: BTreeMap::new(),
            discarded: VecDeque::new(),
            running: None,
            screencast: None,
        }
    }

    /// Gives a token that is canceled once the caller has lost the right.
    pub(super) fn permit(
        &self,
        generation: u64,
        purpose: Use,
    ) -> Result<CancellationToken, Failure> {
        let allowed = match purpose {
            Use::AgentLooks => self.controller != Controller::Human,
            Use::AgentActs => self.controller == Controller::Agent,
            Use::PersonActs => self.controller == Controller::Human,
        };
        if allowed && generation == self.generation {
            Ok(self.era.child_token())
        } else {
            Err(not_in_control())
        }
    }

    pub(super) fn limits(&self) -> SessionLimits {
        self.policy.limits.unwrap_or_default()
    }
}

/// The broker's policy under the host's own.
pub(super) fn narrow(
    mut policy: SessionPolicy,
    services: &Services,
) -> Result<SessionPolicy, Failure> {
    let local = &services.config.policy;
    if local
        .profiles
        .as_ref()
        .is_some_and(|served| !served.contains(&policy.profile))
    {
        let message = format!(
            "The host does not serve the profile {}. Add it to `profiles` under [host.policy] on the host.",
            quoted(&policy.profile)
        );
        return Err(Failure::new(Reason::Denied, message));
    }
    if let (true, Err(why)) = (
        policy.require_sandbox,
        &services.browsers.installation.sandbox,
    ) {
        return Err(browsers::no_sandbox(
            &format!("The profile {}", quoted(&policy.profile)),
            why,
        ));
    }
    policy.gate.get_or_insert_default().dry_run |= local.dry_run;
    super::attached::check_policy(&policy)?;
    let limits = policy.limits.get_or_insert_default();
    let lifetime = from_wire(limits.lifetime) + MARGIN;
    limits.lifetime = Some(to_wire(
        local
            .session
            .map_or(lifetime, |longest| longest.min(lifetime)),
    ));
    Ok(policy)
}

impl Session {
    /// Takes effect before it returns, whatever the browser is doing.
    pub(super) fn sync(&self, generation: u64, call: SyncCall) -> Result<(), Failure> {
        // A session that cannot follow its policy must not go on under the old one.
        self.follow(generation, call)
            .inspect_err(|cause| self.end(cause.clone()))
    }

    /// Forgets a prepared action, aborts a held request, or stops a running action.
    pub(super) fn discard(&self, id: &ActionId) {
        let mut control = self.control.lock();
        if control.pending.remove(id).is_some() {
            control.discarded.push_front(id.clone());
            control.discarded.truncate(DISCARDS_KEPT);
        }
        control
            .running
            .iter()
            .filter(|(running, _)| running == id)
            .for_each(|(_, stop)| stop.cancel());
        if let Some(gate) = self.page.get().and_then(|page| page.gate.as_ref())
            && let Some(held) = gate.take(id)
        {
            gate.abort(&held);
        }
    }

    /// Drops what has expired or can no longer run, and tells the broker.
    pub(super) fn sweep(&self, page: &Page) {
        let mut control = self.control.lock();
        let limit = from_wire(control.limits().prepared) + MARGIN;
        control.pending.retain(|id, pending| {
            let expired = || {
                Failure::new(
                    Reason::Expired,
                    "The action was not executed in time, and did not run. Ask for it again.",
                )
            };
            let cause = page
                .driver
                .voided(&pending.prepared)
                .or_else(|| (pending.since.elapsed() > limit).then(expired));
            let kept = cause.is_none();
            if !kept {
                self.reporter.send(Kind::Voided(ActionVoided {
                    action_id: id.to_string(),
                    cause,
                }));
            }
            kept
        });
        page.gate.iter().for_each(|gate| gate.expire(limit));
        page.writes.sweep(None);
        self.reporter.report_dropped_notes(GAP_REPORT_DELAY);
    }

    /// Hands the policy to those who enforce it.
    pub(super) fn enforce(&self, page: &Page, control: &Control) -> Result<(), Failure> {
        let rules = control.policy.gate.clone().unwrap_or_default();
        if let Some(gate) = &page.gate {
            gate.set_rules(rules, control.controller == Controller::Human);
        }
        page.egress.set_policy(self.egress_policy(&control.policy)?);
        page.secrets.allow(control.policy.secrets.clone());
        page.driver.set_policy(control.policy.clone());
        Ok(())
    }

    pub(super) fn egress_policy(&self, policy: &SessionPolicy) -> Result<egress::Policy, Failure> {
        egress::Policy::new(
            &policy.profile,
            &policy.network.clone().unwrap_or_default(),
            &self.services.config.policy,
        )
    }

    fn follow(&self, generation: u64, call: SyncCall) -> Result<(), Failure> {
        let controller = call.controller();
        let policy = call
            .policy
            .map(|policy| narrow(policy, &self.services))
            .transpose()?;
        let mut control = self.control.lock();
        if generation < control.generation {
            return Ok(());
        }
        let risen = generation > control.generation;
        let handed_over =
            risen || (controller == Controller::Human) != (control.controller == Controller::Human);
        let revised = policy
            .as_ref()
            .is_some_and(|policy| policy.revision != control.policy.revision);
        (control.generation, control.controller) = (generation, controller);
        if let Some(policy) = policy {
            control.policy = policy;
        }
        if handed_over {
            std::mem::replace(&mut control.era, self.ending.child_token()).cancel();
            control.pending.clear();
        }
        let Some(page) = self.page.get() else {
            return Ok(());
        };
        if handed_over {
            // In their own browser a person needs no takeover to use the tabs.
            let at_hand = page.lease.is_some() && controller != Controller::Agent;
            page.driver
                .set_controller(controller == Controller::Human || at_hand);
        }
        self.enforce(page, &control)?;
        if let Some(lease) = &page.lease {
            lease.show(controller, call.prompt);
            if handed_over && controller == Controller::HumanPending {
                page.driver.bring_to_front();
            }
        }
        if let Some(gate) = &page.gate {
            if handed_over {
                gate.void_all(&Failure::new(
                    Reason::NotInControl,
                    "Control of the session changed, so the request was not sent.",
                ));
            } else if revised {
                gate.void_all(&Failure::new(
                    Reason::Stale,
                    "The profile's policy changed, so the request was not sent.",
                ));
            }
            gate.report_again();
        }
        Ok(())
    }
}

pub(super) fn not_in_control() -> Failure {
    Failure::new(
        Reason::NotInControl,
        "Control of the session has changed hands, so nothing was done. Check its status.",
    )
}
