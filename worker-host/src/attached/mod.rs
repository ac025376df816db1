//! A person's own browser, which an extension attaches to this host over a WebSocket on loopback,
//! directly or through a proxy that speaks TLS.
//!
//! - `pairing` keeps the hashes of the code and tokens, and `endpoint` admits a connection by them.
//! - `machine` decides when a session has the right to act, `seat` is one session's place, and `hub`
//!   is the task around them.
//! - `relay` makes the granted tabs look to the driver like a browser of their own.
//! - `fence` enforces the origin policy by request interception.

mod endpoint;
mod fence;
mod hub;
mod machine;
mod package;
mod pairing;
mod relay;
mod seat;
mod wire;

use std::path::Path;
use std::sync::Arc;

use countersign_proto::ids::SessionId;
use countersign_proto::v1::{AttachedBrowser, Controller};
use countersign_proto::{Failure, Reason};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

pub(crate) use self::fence::Fence;
use self::hub::{Hub, Input};
pub use self::package::write_extension;
pub use self::pairing::{CODE_LIFE, PairedBrowser, Pairing, Terms};
pub(crate) use self::relay::Doubt;
use self::relay::Tally;
use self::seat::Opening;
use crate::cdp::Connection;
pub use crate::config::AttachedConfig as Config;
use crate::egress::Egress;
use crate::outbox::Reporter;

const INBOX: usize = 64;
const PIPE_BYTES: usize = 1 << 20;

/// The running endpoint. Dropping it hangs up on the extension.
pub(crate) struct Attached {
    inbox: mpsc::Sender<Input>,
    _tasks: JoinSet<()>,
}

/// What a session brings to the browser.
pub(crate) struct Claim {
    pub session: SessionId,
    pub profile: String,
    /// The person for whom its agent acts.
    pub actor: String,
    pub egress: Arc<Egress>,
    pub reporter: Reporter,
    pub redact: Redact,
}

/// Masks the secrets that a session has typed.
pub(crate) type Redact = Arc<dyn Fn(&str) -> String + Send + Sync>;

/// A session's hold on the browser. It ends when its connection closes.
#[derive(Clone)]
pub(crate) struct Lease {
    control: watch::Sender<(Controller, String)>,
    standing: watch::Receiver<Standing>,
}

/// What the hub tells a session. It is up to date before the driver hears of a change.
#[derive(Clone, Default)]
struct Standing {
    granted: bool,
    is_remote: bool,
    tally: Tally,
    end: Option<Failure>,
}

/// The moment at which an action began.
pub(crate) struct Mark(Tally);

impl Attached {
    /// `announce` is called with the browser's state, at first and after each change.
    pub(crate) async fn start(
        config: Config,
        state_dir: &Path,
        announce: impl Fn(AttachedBrowser) + Send + Sync + 'static,
    ) -> Result<Self, Failure> {
        let pairing = Pairing::at(state_dir);
        let listener = endpoint::bind(config.port, &pairing).await?;
        let (inbox, inputs) = mpsc::channel(INBOX);
        let mut tasks = JoinSet::new();
        tasks.spawn(endpoint::serve(listener, pairing.clone(), inbox.clone()));
        tasks.spawn(Hub::new(config, pairing, Box::new(announce)).run(inputs));
        Ok(Self {
            inbox,
            _tasks: tasks,
        })
    }

    /// Resolves once the extension has attached the granted tabs.
    pub(crate) async fn open(&self, claim: Claim) -> Result<(Connection, Lease), Failure> {
        let (ours, pipe) = tokio::io::duplex(PIPE_BYTES);
        let (control, controls) = watch::channel((Controller::Agent, String::new()));
        let (standings, standing) = watch::channel(Standing::default());
        let (opened, opening) = oneshot::channel();
        let stopped = || Failure::new(Reason::HostLost, "The host is stopping.");
        let request = Opening {
            claim,
            pipe,
            controls,
            standings,
            opened,
        };
        let sent = self.inbox.send(Input::Open(Box::new(request))).await;
        sent.map_err(|_| stopped())?;
        opening.await.map_err(|_| stopped())??;
        let (reader, writer) = tokio::io::split(ours);
        Ok((Connection::new(reader, writer), Lease { control, standing }))
    }
}

impl Lease {
    /// Tells the person who drives and what is asked of them, and has the tabs checked against the
    /// policy again.
    pub(crate) fn show(&self, controller: Controller, prompt: String) {
        self.control.send_replace((controller, prompt));
    }

    pub(crate) fn require_granted(&self) -> Result<(), Failure> {
        let granted = self.standing.borrow().granted;
        granted.then_some(()).ok_or_else(cut_off)
    }

    /// Whether the browser is on another machine, and so cannot read the host's files.
    pub(crate) fn is_remote(&self) -> bool {
        self.standing.borrow().is_remote
    }

    pub(crate) fn mark(&self) -> Mark {
        Mark(self.standing.borrow().tally)
    }

    /// What casts doubt on the driver's account of the action that began at `mark`.
    pub(crate) fn doubt_since(&self, mark: &Mark) -> Option<Doubt> {
        self.standing.borrow().tally.doubt_since(&mark.0)
    }

    /// Resolves once the tabs have been given up, with the cause unless the session did that
    /// itself.
    pub(crate) async fn ended(&self) -> Option<Failure> {
        let mut standing = self.standing.clone();
        let _ = standing.wait_for(|standing| standing.end.is_some()).await;
        standing.borrow().end.clone()
    }
}

pub(crate) fn cut_off() -> Failure {
    let why = "The person's browser was cut off. Ask them to press Resume in its extension, then resume the session.";
    Failure::new(Reason::NotInControl, why)
}
