//! Who may drive a session, and under which policy.

use std::time::Duration;

use countersign_proto::ids::ActionId;
use countersign_proto::policy::Policy;
use countersign_proto::text::quoted;
use countersign_proto::time::{from_wire, to_wire};
use countersign_proto::v1::{Controller, SessionLimits, SessionPolicy, SyncCall};
use countersign_proto::{Failure, Reason, browser_settings};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::page::Page;
use super::{Services, Session};
use crate::pending::Subject;
use crate::{browsers, egress};

/// The broker's clock decides when things expire. The host's is a backstop, and runs this much
/// later.
pub(super) const MARGIN: Duration = Duration::from_secs(5);
/// A page that floods the audit log costs it one entry in this time.
const GAP_REPORT_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Control {
    generation: u64,
    controller: Controller,
    pub policy: SessionPolicy,
    /// Canceled when the generation rises or the session ends.
    era: CancellationToken,
    pub running: Option<(ActionId, CancellationToken)>,
    pub screencast: Option<DropGuard>,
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

    pub(super) fn rules(&self) -> Policy {
        rules_of(&self.policy)
    }

    pub(super) fn limits(&self) -> SessionLimits {
        self.policy.limits.unwrap_or_default()
    }
}

pub(super) fn rules_of(policy: &SessionPolicy) -> Policy {
    policy.gate.clone().unwrap_or_default().into()
}

/// The broker's policy under the host's own.
pub(super) fn narrow(
    mut policy: SessionPolicy,
    services: &Services,
) -> Result<SessionPolicy, Failure> {
    let local = &services.config.policy;
    require_served(&policy.profile, services)?;
    if let (true, Err(why)) = (
        policy.require_sandbox,
        &services.browsers.installation.sandbox,
    ) {
        return Err(browsers::no_sandbox(
            &format!("The profile {}", quoted(&policy.profile)),
            why,
        ));
    }
    if let Some(settings) = &policy.browser {
        browser_settings::check(settings)?;
        if services.environment.refuse_ca_certificates && !settings.ca_certificates.is_empty() {
            let why = "The host takes no CA from a profile. Remove the profile's `ca_certificates`, or \
                       `refuse_ca_certificates` under [host] on the host.";
            return Err(Failure::new(Reason::Denied, why));
        }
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

pub(super) fn require_served(profile: &String, services: &Services) -> Result<(), Failure> {
    let served = services.config.policy.profiles.as_ref();
    if served.is_none_or(|served| served.contains(profile)) {
        return Ok(());
    }
    let message = format!(
        "The host does not serve the profile {}. Add it to `profiles` under [host.policy] on the host.",
        quoted(profile)
    );
    Err(Failure::new(Reason::Denied, message))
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
        let control = self.control.lock();
        let gate = self.page.get().map(|page| &page.gate);
        // The gate knows of the denial before the page does, whose retry it must recognise.
        if let (Ok(subject), Some(gate)) = (self.pending.claim(id), gate) {
            gate.declined(id);
            drop(subject);
            gate.pace();
        }
        if let Some((_, stop)) = control.running.as_ref().filter(|(it, _)| it == id) {
            stop.cancel();
        }
    }

    /// Drops what has expired or can no longer run, and tells the broker.
    pub(super) fn sweep(&self, page: &Page) {
        let limit = from_wire(self.control.lock().limits().prepared) + MARGIN;
        self.pending.void(|subject, age| {
            let (voided, if_expired) = match subject {
                Subject::Action { prepared, .. } => (
                    page.driver.voided(prepared),
                    "The action was not executed in time, and did not run. Ask for it again.",
                ),
                Subject::Write(_) => (
                    None,
                    "Nobody approved the request in time, so it was not sent.",
                ),
            };
            voided.or_else(|| (age > limit).then(|| Failure::new(Reason::Expired, if_expired)))
        });

        page.gate.sweep(None);
        page.gate.pace();
        self.reporter.report_dropped_notes(GAP_REPORT_DELAY);
    }

    /// Hands the policy to those who enforce it.
    pub(super) fn enforce(&self, page: &Page, control: &Control) -> Result<(), Failure> {
        (page.gate).set_policy(control.rules(), control.controller == Controller::Human);
        page.egress.set_policy(self.egress_policy(&control.policy)?);
        self.secrets.allow(control.policy.secrets.clone());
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
        if policy
            .as_ref()
            .is_some_and(|it| it.browser != control.policy.browser)
        {
            let why = "The profile's CAs, user agent, locale, time zone or permissions have changed, and a \
                       running browser cannot follow. Open a new session.";
            return Err(Failure::new(Reason::SessionEnded, why));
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

        if handed_over || revised {
            page.driver.activity().lock().withdraw_approvals();
            page.gate.abandon();
        }
        if handed_over {
            let why = "Control of the session changed, so nothing was done.";
            self.pending
                .void(|_, _| Some(Failure::new(Reason::NotInControl, why)));
        } else if revised {
            // The broker cancels the actions that it had prepared under the old policy.
            let why = "The profile's policy changed, so the request was not sent.";
            let void =
                |subject: &Subject, _| subject.as_write().map(|_| Failure::new(Reason::Stale, why));
            self.pending.void(void);
        }
        page.gate.pace();
        self.pending.announce_writes();
        Ok(())
    }
}

pub(super) fn not_in_control() -> Failure {
    Failure::new(
        Reason::NotInControl,
        "Control of the session has changed hands, so nothing was done. Check its status.",
    )
}
