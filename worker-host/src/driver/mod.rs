//! Drives the pages of one browser: reads them, binds an action to what it saw, and runs it only if
//! that still holds.
//!
//! - `browser` follows tabs, frames and requests from CDP events.
//! - `page` calls the script in `js/`, which runs in an isolated world of every frame.
//! - `reading` makes observations and pictures.
//! - `acting` prepares and executes actions.
//!
//! The caller runs `observe`, `prepare`, `execute` and `screenshot` one at a time. All else may be
//! called meanwhile.

mod acting;
mod browser;
mod cuts;
mod history;
mod live;
mod page;
mod reading;
mod redact;
mod scene;
mod script;
mod selectors;
mod site_data;
mod steering;
mod trouble;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use countersign_proto::digest::DigestKey;
use countersign_proto::{Failure, v1};
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::sync::Notify;

pub use self::acting::{Executed, Prepared};
pub use self::browser::downloads::Download;
pub(crate) use self::browser::realms::{Delivery, MessageHandle, SocketMessage};
use self::browser::source::{OwnBrowser, TabSource};
use self::browser::state::State;
pub use self::live::Screencast;
pub use self::page::Budget;
pub use self::reading::Picture;
pub(crate) use self::scene::{PageField, Scene, Sender};
use crate::activity::Activity;
use crate::cdp;

/// Bound into each prepared action. It rises when evidence or the kinds of elements come to mean
/// something else.
pub const REVISION: &str = "2";

#[derive(Clone)]
pub struct Driver(Arc<Shared>);

pub struct Options {
    pub policy: v1::SessionPolicy,
    /// Where the browser saves downloads. It must have the same path for the browser and the host.
    pub downloads: PathBuf,
    pub digest_key: DigestKey,
    pub secrets: Arc<dyn Secrets>,
    pub hook: Option<Arc<dyn TargetHook>>,
}

pub trait Secrets: Send + Sync {
    /// The secret's value, if it may be typed into a frame of this origin.
    fn reveal(&self, name: &str, origin: &str) -> Result<SecretString, Failure>;
}

#[async_trait]
pub trait TargetHook: Send + Sync {
    /// Runs for each tab, out-of-process frame and worker, which stays paused unless this succeeds.
    /// A paused target answers only the commands that the browser process handles.
    async fn attached(&self, session: &cdp::Session, kind: &str) -> Result<(), cdp::Error>;

    /// Runs once the target does, for what only its own process can answer. If either step fails,
    /// the target's tab cannot be used for as long as the target lives.
    async fn confirm(&self, _session: &cdp::Session, _kind: &str) -> Result<(), cdp::Error> {
        Ok(())
    }
}

struct Shared {
    /// Never held across an await.
    state: Mutex<State>,
    changed: Notify,
    activity: Activity,
    connection: cdp::Connection,
    source: Box<dyn TabSource>,
    digest_key: DigestKey,
    secrets: Arc<dyn Secrets>,
    hook: Option<Arc<dyn TargetHook>>,
    /// Held while a picture is taken, since one that reaches beyond the viewport resizes the page
    /// for the others.
    camera: tokio::sync::Mutex<()>,
}

impl Driver {
    /// Takes over a browser. When this returns it has a tab, and the hook holds in every tab.
    pub async fn start(connection: cdp::Connection, options: Options) -> Result<Self, Failure> {
        let driver = Self::listen(connection, options);
        driver.attach().await?;
        Ok(driver)
    }

    /// The first half of [`Driver::start`], which sends nothing to the browser.
    pub(crate) fn listen(connection: cdp::Connection, options: Options) -> Self {
        let state = State {
            settings: options.policy.into(),
            ..State::default()
        };
        let driver = Self(Arc::new(Shared {
            activity: Activity::default(),
            state: Mutex::new(state),
            changed: Notify::new(),
            source: Box::new(OwnBrowser::new(connection.browser(), options.downloads)),
            connection,
            digest_key: options.digest_key,
            secrets: options.secrets,
            hook: options.hook,
            camera: tokio::sync::Mutex::default(),
        }));
        let shared = Arc::downgrade(&driver.0);
        driver.0.connection.listen(move |event| {
            if let Some(shared) = shared.upgrade() {
                browser::on_event(&Self(shared), event);
            }
        });
        driver
    }

    /// The second half of [`Driver::start`].
    pub(crate) async fn attach(&self) -> Result<(), Failure> {
        self.0.source.start().await?;
        let budget = Budget::new(
            self.read(|state| state.settings.limits.action),
            Default::default(),
        );
        self.selected_page(&budget).await?;
        self.hooked(&budget, |_| true).await
    }

    pub fn set_policy(&self, policy: v1::SessionPolicy) {
        self.update(|state| browser::change_settings(self, state, policy.into()));
    }

    /// Voids all snapshots and prepared actions. Pages take input that no action announced only
    /// while `human` is set.
    pub fn set_controller(&self, human: bool) {
        self.update(|state| {
            state.redactor.finish_typing();
            state.snapshots.forget();

            let frames = state.tabs.iter().flat_map(|tab| tab.frames.iter());
            state
                .control
                .hand_over(human, frames.filter_map(|(_, frame)| frame.world()));
        });
    }

    /// Asks the browser to show the selected tab.
    pub fn bring_to_front(&self) {
        self.update(|state| state.tabs.selected().map(|tab| state.tabs.select(tab)));
    }

    pub fn logs(&self) -> v1::Logs {
        self.update(|state| state.logs.report(&state.redactor.mask()))
    }

    /// `text` without the secrets that have been typed in this browser.
    pub fn redact(&self, text: &str) -> String {
        self.mask().apply(text).into_owned()
    }

    /// Masks a secret that the browser is given in another way than by typing.
    pub(crate) fn keep_masked(&self, secret: &str) -> Result<(), Failure> {
        self.update(|state| state.redactor.add_filled(secret))
    }

    /// The tab that holds a frame.
    pub fn page_of(&self, frame_id: &str) -> Option<v1::Tab> {
        let mask = self.mask();
        self.read(|state| {
            let tab = state
                .tabs
                .iter()
                .find(|tab| tab.frames.get(frame_id).is_some())?;
            Some(tab.describe(state.tabs.selected() == Some(tab.id), &mask))
        })
    }

    /// How often an action has begun to send input.
    #[deprecated = "the host keeps one record of inputs, and no longer needs this count"]
    pub fn inputs_begun(&self) -> u64 {
        self.0.activity.lock().inputs_sent
    }

    /// How often preparing has made a field lose the focus, to which a page may respond as to
    /// input.
    #[deprecated = "the host keeps one record of inputs, and no longer needs this count"]
    pub fn fields_left(&self) -> u64 {
        self.0.activity.lock().fields_left
    }

    /// Whether a script of the agent's has run. It may live on in any tab, frame or worker.
    pub(crate) fn is_scripted(&self) -> bool {
        self.read(|state| state.redactor.is_scripted())
    }

    pub(crate) fn activity(&self) -> &Activity {
        &self.0.activity
    }

    /// Like [`Driver::redact`], for use under a lock.
    pub(crate) fn redactor(&self) -> impl Fn(&str) -> String + use<> {
        let mask = self.mask();
        move |text| mask.apply(text).into_owned()
    }

    /// Whether the page says that an `XMLHttpRequest` makes this request. The browser may pause a
    /// request before the page has told of it.
    pub(crate) async fn is_xhr(&self, network_id: &str) -> bool {
        let told = self.until(|state| {
            let mut tabs = state.tabs.iter();
            tabs.find_map(|tab| tab.traffic.is_xhr(network_id))
        });
        let told = tokio::time::timeout(crate::timing::REQUEST_KIND_TIMEOUT, told);
        told.await.unwrap_or(false)
    }

    /// Says that a request waits for approval, so that nothing waits for the request.
    pub fn request_held(&self, network_id: &str, url: &str) {
        self.update(|state| state.holds.hold(network_id, url, &state.tabs));
    }

    pub fn request_aborted(&self, network_id: &str) {
        self.update(|state| state.holds.let_go(network_id));
    }

    fn mask(&self) -> redact::Mask {
        self.0.state.lock().redactor.mask()
    }

    fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.0.state.lock())
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.0.state.lock());
        self.0.changed.notify_waiters();
        result
    }

    /// Waits until the state gives an answer.
    async fn until<T>(&self, mut answer: impl FnMut(&State) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(found) = self.read(&mut answer) {
                return found;
            }
            changed.await;
        }
    }
}
