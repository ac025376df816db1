//! A session's task: starts the browser, serves it until something ends the session, and leaves
//! nothing behind.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::time::from_wire;
use countersign_proto::v1::session_event::Kind;
use countersign_proto::v1::{HumanInput, SessionPolicy};
use countersign_proto::{Failure, Reason};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::emulation::Emulation;
use super::page::{Blocked, Page, unfit};
use super::work::{Job, Work};
use super::{Services, Session, Sessions, Terms, on_disk};
use crate::browsers::{Fresh, Scratch};
use crate::cdp::{Connection, command};
use crate::egress::{ClientTls, Egress, Route};
use crate::launch::{Browser, Character};
use crate::outbox::Responder;
use crate::profiles::{Lease, SavedState};
use crate::timing;

const TICK: Duration = Duration::from_secs(1);

/// All that must be undone, in the order of the fields.
struct Running {
    egress: Arc<Egress>,
    proxy: AbortOnDropHandle<()>,
    browser: Browser,
    connection: Connection,
    /// Chromium lets held requests go when its channel closes. This keeps it open until the proxy
    /// is gone.
    _channel: std::os::fd::OwnedFd,
    scratch: Scratch,
    keeper: Option<Keeper>,
}

/// Saves a persistent profile's cookies whenever they have changed.
struct Keeper {
    lease: Arc<Lease>,
    saved: Option<SavedState>,
    writing: Option<JoinHandle<Result<SavedState, Failure>>>,
}

/// Takes the session off the list however its task ends.
struct Listed(Arc<Sessions>, Arc<Session>);

pub(super) fn closed() -> Failure {
    Failure::new(
        Reason::SessionEnded,
        "The session is closed. Open a new one.",
    )
}

pub(super) async fn run(
    sessions: Arc<Sessions>,
    session: Arc<Session>,
    terms: Terms,
    opener: Responder,
    work: mpsc::Receiver<Job<Work>>,
    input: mpsc::Receiver<Job<Vec<HumanInput>>>,
) {
    let listed = Listed(sessions, session.clone());
    let began = Instant::now();
    let (mut running, mut borrowed) = (None, None);
    let attached = session.control.lock().policy.attached;
    let opening = async {
        if attached {
            session.borrow(&mut borrowed).await
        } else {
            session.open(&mut running).await
        }
    };
    let opened = tokio::select! {
        opened = opening.instrument(terms.span) => opened,
        () = session.ending.cancelled() => session.page().map(drop),
        () = tokio::time::sleep_until(terms.deadline) => {
            Err(Failure::new(Reason::Timeout, "The browser did not start in time. The host may be overloaded; try again."))
        }
    };
    let refusal = match opened {
        Ok(()) => {
            opener.answer(Ok(None));
            session.services.browsers.replenish();
            None
        }
        Err(cause) => {
            session.end(cause.clone());
            Some((opener, cause))
        }
    };
    let browser = async {
        if let Some(borrowed) = borrowed {
            session.keep(borrowed, began).await;
        }
        if let Some(mut running) = running {
            if let Ok(page) = session.page() {
                session.end(session.watch(page, &mut running, began).await);
            }
            running.stop(session.page.get().is_some()).await;
        }
    };
    tokio::join!(
        browser,
        session.serve_work(work),
        session.serve_input(input)
    );

    // Only now, so that the broker has the running action's receipt before it hears of the end.
    let cause = session.cause.get().cloned().unwrap_or_else(closed);
    tracing::info!(session = %session.id, reason = cause.reason().name(), "session ended");
    session.reporter.report_dropped_notes(Duration::ZERO);
    if refusal.is_none() && cause != closed() {
        session.reporter.send(Kind::Ended(cause));
    }
    drop(listed);
    if let Some((opener, cause)) = refusal {
        opener.answer(Err(cause));
    }
}

impl Session {
    /// Leaves what it has started in `running`, also if it fails or is dropped.
    async fn open(&self, running: &mut Option<Running>) -> Result<(), Failure> {
        let policy = self.control.lock().policy.clone();
        let blocked = Arc::<Blocked>::default();
        let installation = &self.services.browsers.installation;
        let mut character = installation.character(&policy);
        let route = self.find_route(&character).await?;
        let own_authority = route.client_tls.as_ref().map(ClientTls::authority);
        character.settings.ca_certificates.extend(own_authority);

        let egress = self.make_egress(&policy, route, blocked.clone())?;
        let (fresh, lease, saved) = self.obtain_browser(&policy, &character).await?;
        let started = Running::start(fresh, egress.clone(), lease).map_err(|error| {
            let why =
                format!("The host could not connect to its browser: {error}. Try again later.");
            Failure::new(Reason::Busy, why)
        });
        let Running {
            connection,
            scratch,
            ..
        } = running.insert(started?);

        let is_shell = installation.executable.is_headless_shell();
        let emulation = Emulation::start(connection, character, is_shell).await;
        let emulation = emulation.map_err(unfit)?;
        let assembled = self.assemble(
            policy,
            connection,
            scratch,
            saved.as_ref(),
            (egress, blocked),
        );
        let page = assembled.await?;
        emulation.check().await?;

        // Under the lock, so that a Sync comes either before this or after the page is there.
        let control = self.control.lock();
        self.enforce(self.page.get_or_init(|| page), &control)
    }

    async fn find_route(&self, character: &Character) -> Result<Route, Failure> {
        let (services, secrets) = (self.services.clone(), self.secrets.clone());
        let ca_certificates = character.settings.ca_certificates.clone();
        on_disk(move || {
            let upstream = services.environment.proxy.clone();
            Ok(Route {
                upstream: upstream
                    .map(|it| it.signed_in(&services.secrets))
                    .transpose()?,
                client_tls: ClientTls::prepare(secrets, &ca_certificates)?,
            })
        })
        .await
    }

    async fn obtain_browser(
        &self,
        policy: &SessionPolicy,
        character: &Character,
    ) -> Result<(Fresh, Option<Lease>, Option<SavedState>), Failure> {
        let Services {
            browsers, profiles, ..
        } = &*self.services;
        let installation = browsers.installation.clone();

        if policy.persistent || !policy.sign_in_id.is_empty() {
            let lease = match policy.sign_in_id.as_str() {
                "" => profiles.lease(&policy.profile).await?,
                id => profiles.of_users(&policy.profile)?.lease(id).await?,
            };
            let saved = lease.load()?;
            let launched =
                installation.launch(browsers.scratch()?, Some(lease.user_data()), character);
            return Ok((launched.await?, Some(lease), saved));
        }
        if policy.start_from.is_empty() {
            return Ok((browsers.blank(character).await?, None, None));
        }

        let (profiles, name) = (profiles.clone(), policy.start_from.clone());
        let scratch = browsers.scratch()?;
        let copying = on_disk(move || Ok((profiles.copy(&name, &scratch.user_data())?, scratch)));
        let (saved, scratch) = copying.await?;
        let fresh = installation.launch(scratch, None, character).await?;
        Ok((fresh, None, Some(saved)))
    }

    /// Returns with the cause of the end.
    async fn watch(&self, page: &Page, running: &mut Running, began: Instant) -> Failure {
        let crashed = || {
            Failure::new(
                Reason::BrowserCrashed,
                "The browser crashed or was killed. Open a new session.",
            )
        };
        let Running {
            browser,
            connection,
            keeper,
            ..
        } = running;
        let upkeep = async {
            let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while began.elapsed() < from_wire(self.control.lock().limits().lifetime) {
                ticks.tick().await;
                self.sweep(page);
                if let Some(keeper) = keeper {
                    keeper.save(connection).await;
                }
            }
        };
        tokio::select! {
            () = self.ending.cancelled() => closed(),
            () = browser.exited() => crashed(),
            () = connection.closed() => crashed(),
            never = self.watch_waiting_pages(page) => match never {},
            never = self.picture_waiting_writes(page) => match never {},
            () = upkeep => Failure::new(Reason::Expired, "The session reached the end of its lifetime. Open a new one."),
        }
    }
}

impl Running {
    fn start(fresh: Fresh, egress: Arc<Egress>, lease: Option<Lease>) -> io::Result<Self> {
        let Fresh {
            mut browser,
            channel,
            scratch,
        } = fresh;
        let listener = browser
            .take_proxy_listener()
            .ok_or(io::ErrorKind::NotConnected)?;
        listener.set_nonblocking(true)?;
        let proxy = AbortOnDropHandle::new(tokio::spawn(
            egress
                .clone()
                .serve(tokio::net::TcpListener::from_std(listener)?),
        ));
        let _channel = std::os::fd::AsFd::as_fd(&channel).try_clone_to_owned()?;
        // These halves, unlike the socket's own, shut nothing down when they are dropped.
        let (reader, writer) = tokio::io::split(channel);
        let keeper = lease.map(|lease| Keeper {
            lease: lease.into(),
            saved: None,
            writing: None,
        });
        Ok(Self {
            egress,
            proxy,
            browser,
            connection: Connection::new(reader, writer),
            _channel,
            scratch,
            keeper,
        })
    }

    /// A browser that never became ready may hold only part of the saved state, and must not
    /// overwrite it.
    async fn stop(mut self, was_ready: bool) {
        self.egress.close();
        let _ = self.proxy.await;
        if let Some(keeper) = self.keeper.as_mut().filter(|_| was_ready) {
            keeper.save(&self.connection).await;
            drop(self.connection.browser().send(command::CloseBrowser {}));
            if timeout(timing::BROWSER_EXIT_TIMEOUT, self.browser.exited())
                .await
                .is_err()
            {
                tracing::warn!(
                    "a browser did not exit in time, so its profile may lack the newest site data"
                );
            }
        }
        self.browser.kill().await;
        self.connection.close();
        let _ = spawn_blocking(move || drop(self.scratch)).await;
    }
}

impl Keeper {
    async fn save(&mut self, connection: &Connection) {
        // A save that was given up goes on writing, and must not land after this one.
        self.finish_writing().await;
        let Ok(Ok(state)) =
            timeout(timing::COOKIE_SAVE_TIMEOUT, SavedState::capture(connection)).await
        else {
            return;
        };
        if self.saved.as_ref() == Some(&state) {
            return;
        }
        let lease = self.lease.clone();
        (self.saved, self.writing) = (
            None,
            Some(spawn_blocking(move || lease.save(&state).map(|()| state))),
        );
        self.finish_writing().await;
    }

    async fn finish_writing(&mut self) {
        let Some(writing) = &mut self.writing else {
            return;
        };
        match writing.await {
            Ok(Ok(state)) => self.saved = Some(state),
            Ok(Err(failure)) => tracing::warn!(%failure, "a profile's cookies were not saved"),
            Err(_) => {}
        }
        self.writing = None;
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let Self(sessions, session) = self;
        if std::thread::panicking() {
            session.reporter.send(Kind::Ended(Failure::internal(
                "The host failed in this session. Open a new one.",
            )));
        }
        session.end(closed());
        sessions.all.lock().remove(&session.id);
        session.ended.cancel();
    }
}
