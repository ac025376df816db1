//! A session in a person's own browser: how it opens and ends, and what it cannot do or know there.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::keys::{self, Chord, Key};
use countersign_proto::time::from_wire;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{Dispatch, MouseButton, SessionPolicy};
use countersign_proto::{Failure, Reason};
use tokio::time::Instant;

use super::Session;
use super::control::rules_of;
use super::life::closed;
use super::page::{Blocked, Page};
use crate::attached::{Claim, Doubt, Lease};
use crate::browsers::Scratch;
use crate::cdp::Connection;
use crate::driver::Executed;

const TICK: Duration = Duration::from_secs(1);

/// The person's tabs. Dropping this returns them, and leaves their browser running.
pub(super) struct Borrowed {
    connection: Connection,
    lease: Lease,
    /// For uploads.
    scratch: Scratch,
}

impl Session {
    /// Leaves what it has taken in `borrowed`, also if it fails or is dropped.
    pub(super) async fn borrow(&self, borrowed: &mut Option<Borrowed>) -> Result<(), Failure> {
        let attached = self.services.attached.as_ref().ok_or_else(|| {
            let why =
                "The host takes no extension. Add the line `[host.attached]` to its configuration.";
            Failure::new(Reason::DriverIncompatible, why)
        })?;
        let policy = self.control.lock().policy.clone();
        let (blocked, scratch) = (Arc::<Blocked>::default(), self.services.browsers.scratch()?);
        let egress = self.make_egress(&policy, Default::default(), blocked.clone())?;
        let masks = blocked.clone();
        let claim = Claim {
            redact: Arc::new(move |text| masks.redact(text)),
            session: self.id.clone(),
            profile: policy.profile.clone(),
            actor: self.actor.clone(),
            egress: egress.clone(),
            reporter: self.reporter.clone(),
        };
        let (connection, lease) = attached.open(claim).await?;
        let Borrowed {
            connection,
            lease,
            scratch,
        } = borrowed.insert(Borrowed {
            connection,
            lease,
            scratch,
        });
        let mut page = self
            .assemble(policy, connection, scratch, None, (egress, blocked))
            .await?;
        page.lease = Some(lease.clone());
        let control = self.control.lock();
        self.enforce(self.page.get_or_init(|| page), &control)
    }

    /// Returns once the session is ending and the tabs are on their way back.
    pub(super) async fn keep(&self, borrowed: Borrowed, began: Instant) {
        let upkeep = async {
            while began.elapsed() < from_wire(self.control.lock().limits().lifetime) {
                tokio::time::sleep(TICK).await;
                self.page().iter().for_each(|page| self.sweep(page));
            }
        };
        let pictures = async {
            match self.page() {
                Ok(page) => self.picture_waiting_writes(page).await,
                Err(_) => std::future::pending().await,
            }
        };
        self.end(tokio::select! {
            never = pictures => match never {},
            () = self.ending.cancelled() => closed(),
            cause = borrowed.lease.ended() => cause.unwrap_or_else(closed),
            () = upkeep => Failure::new(Reason::Expired, "The session reached the end of its lifetime. Open a new one."),
        });
        borrowed.connection.close();
        borrowed.lease.ended().await;
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        self.connection.close();
    }
}

impl Page {
    pub(super) fn require_attached(&self) -> Result<(), Failure> {
        self.lease.as_ref().map_or(Ok(()), Lease::require_granted)
    }

    /// Runs an action, and corrects the driver's account by what the driver cannot know: to it, a
    /// tab that was cut off looks like one that closed itself, which is a success.
    pub(super) async fn witness(&self, action: impl Future<Output = Executed>) -> Executed {
        let Some(lease) = &self.lease else {
            return action.await;
        };
        let mark = lease.mark();
        let mut executed = action.await;
        let Executed {
            outcome, unknown, ..
        } = &mut executed;
        let cut = || {
            let why = "The person's browser was cut off, or a tab went back to them.";
            Some(Failure::new(Reason::NotInControl, why))
        };

        let dispatch = match (lease.doubt_since(&mark), outcome.dispatch()) {
            (Some(Doubt::CutBeforeInput), _)
            | (Some(Doubt::CutAfterInput), Dispatch::NotDispatched) => {
                (outcome.failure, *unknown) = (cut(), false);
                Dispatch::NotDispatched
            }
            (Some(Doubt::CutAfterInput), _) => {
                (outcome.failure, *unknown) = (cut(), true);
                Dispatch::MaybeDispatched
            }
            (Some(Doubt::Overheard), Dispatch::NotDispatched) => {
                outcome.failure = outcome.failure.take().map(|failure| {
                    let mut failure = failure.without_verdict();
                    failure.message +=
                        " The page's own script may have heard the input before it was stopped.";
                    failure
                });
                Dispatch::MaybeDispatched
            }
            (Some(Doubt::Overheard) | None, _) => return executed,
        };

        outcome.set_dispatch(dispatch);
        outcome.failure = outcome.failure.take().map(|it| it.with_verdict(dispatch));
        executed
    }
}

/// The broker refuses these for a profile. The host's own `dry_run` can only be refused here.
pub(super) fn check_policy(policy: &SessionPolicy) -> Result<(), Failure> {
    let rules = rules_of(policy);
    let needs_own_browser = policy.require_sandbox
        || rules.dry_run
        || rules.refuses_sockets
        || (rules.stops_requests() && !rules.classifies);
    if policy.attached && needs_own_browser {
        let why = "A person's own browser has no sandbox or dry run, and a request gate only under \
                   `approval = \"write\"`, and the profile or [host.policy] asks for more. Remove that, or use \
                   another profile.";
        return Err(Failure::new(Reason::Denied, why));
    }
    Ok(())
}

/// Refuses at once what the extension would refuse half-way, or the browser would not report.
pub(super) fn check_action(kind: &Kind, is_remote: bool) -> Result<(), Failure> {
    let pastes = |chord: Chord| match chord.key {
        Key::Character('v' | 'V') => chord.modifiers & (keys::CONTROL | keys::META) != 0,
        Key::Named("Insert") => chord.modifiers & keys::SHIFT != 0,
        Key::Character(_) | Key::Named(_) => false,
    };
    let why = match kind {
        Kind::Download(_) => {
            "a download cannot be collected. Click the link, and the person will have the file"
        }
        Kind::Emulate(_) => "the size and the colours of the window are theirs to choose",
        _ if is_remote && !kind.artifact_ids().is_empty() => {
            "which is on another machine than its host, no file can be chosen. Ask the person to upload it"
        }
        Kind::Press(press) if press.key.parse().is_ok_and(pastes) => {
            "the clipboard is theirs. Fill the field instead"
        }
        Kind::Click(click) if click.button() == MouseButton::Middle => {
            "the middle button would paste what they last selected. Open a tab instead"
        }
        _ => return Ok(()),
    };
    Err(Failure::new(
        Reason::DriverIncompatible,
        format!("In a person's own browser, {why}. Nothing ran."),
    ))
}
