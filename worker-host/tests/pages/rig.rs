//! A browser with a driver, and a website that records what reaches it.

use std::collections::HashMap;
use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use countersign_host::cdp::{Connection, Event, Session};
use countersign_host::driver::{Budget, Driver, Executed, Options, Prepared, Secrets};
use countersign_host::launch::{Browser, Executable, Launch};
use countersign_proto::digest::DigestKey;
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{self, Dispatch, Observation, ObserveOptions, Reason, View};
use countersign_proto::{Failure, time};
use futures_util::FutureExt;
use parking_lot::Mutex;
use secrecy::SecretString;
use testkit::{Hit, Site, SiteOptions, ref_near};
pub use testkit::{Route, assert_has, assert_lacks, in_time};

pub const SECRET: &str = "tulip-93 &xq";
pub const GO: &str = "<button onclick=\"event.isTrusted && did('go')\">Go</button>";

/// `did(x)` reports to the site. `cued` resolves when the test calls [`Rig::cue`].
const PRELUDE: &str = "<!doctype html><meta charset=utf-8><title>case</title><script>
const did = what => fetch('/did/' + encodeURIComponent(what), {method: 'POST', keepalive: true});
const onCue = change => new EventSource('/cue').onmessage = event => {
  event.target.close(); change(); fetch('/cued', {keepalive: true}); };
const $ = selector => document.querySelector(selector);
</script>";

pub struct Rig {
    pub driver: Driver,
    worlds: Arc<Worlds>,
    pub browser: Browser,
    pub site: Site,
    pub folder: tempfile::TempDir,
    pub origin: String,
    /// The same server under another site's name, which Chromium renders in another process.
    pub partner: String,
    _partner_site: Site,
}

/// By origin, the newest world of the driver's script.
type Worlds = Mutex<HashMap<String, (Session, i64)>>;

/// The secret "login", for 127.0.0.1 only.
struct OneSecret;

impl Secrets for OneSecret {
    fn reveal(&self, name: &str, origin: &str) -> Result<SecretString, Failure> {
        let allowed = name == "login" && origin.starts_with("http://127.0.0.1:");
        allowed
            .then(|| SECRET.into())
            .ok_or_else(|| Failure::new(Reason::Denied, "Not for this origin."))
    }
}

pub fn budget() -> Budget {
    Budget::new(Duration::from_secs(60), Default::default())
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(Executable::find(None).unwrap()).await
    }

    pub async fn with(executable: Executable) -> Self {
        let options = SiteOptions {
            prelude: PRELUDE,
            fallback: |path| match path.starts_with("/did/") {
                true => Route::html("<h1>Recorded</h1>").uncached(),
                false => Route::not_found().or_html().uncached(),
            },
        };
        let site = Site::start_with("127.0.0.1", options).await;
        let partner_site = site.alias("127.0.0.2").await;

        let folder = tempfile::tempdir().unwrap();
        let (browser, stream) = Browser::launch(&Launch::new(executable, folder.path()))
            .await
            .unwrap();
        let (reader, writer) = stream.into_split();
        let connection = Connection::new(reader, writer);
        let options = Options {
            policy: Default::default(),
            downloads: folder.path().join("downloads"),
            digest_key: DigestKey::generate(),
            secrets: Arc::new(OneSecret),
            hook: None,
        };
        let worlds = Arc::new(Mutex::new(HashMap::new()));
        let seen = Arc::downgrade(&worlds);
        connection.listen(move |event| note_world(&seen, event).unwrap_or_default());
        let driver = Driver::start(connection, options).await.unwrap();
        Self {
            driver,
            worlds,
            browser,
            folder,
            origin: site.origin.clone(),
            partner: partner_site.origin.clone(),
            site,
            _partner_site: partner_site,
        }
    }

    /// The session and context in which the driver reads the newest document of an origin.
    pub fn world(&self, origin: &str) -> (Session, i64) {
        self.worlds.lock()[origin].clone()
    }

    pub fn set_limits(&self, limits: v1::SessionLimits) {
        self.driver.set_policy(v1::SessionPolicy {
            limits: Some(limits),
            ..Default::default()
        });
    }

    /// Its pages get the script that `approval = "write"` puts in their own world. Nothing is held.
    pub async fn with_realm_script() -> Self {
        let rig = Self::new().await;
        rig.driver.set_policy(v1::SessionPolicy {
            gate: Some(v1::GateRules {
                classify: true,
                ..Default::default()
            }),
            ..Default::default()
        });
        rig
    }

    /// For tests of elements that never become usable.
    pub fn with_short_element_wait(self) -> Self {
        self.set_limits(v1::SessionLimits {
            element_wait: Some(time::to_wire(Duration::from_millis(500))),
            ..Default::default()
        });
        self
    }

    pub fn route(&self, path: &str, route: Route) {
        self.site.route(path, route.or_html());
    }

    pub fn slow(&self, path: &str, body: &str, milliseconds: u64) {
        self.route(
            path,
            Route {
                body: body.into(),
                delay: Duration::from_millis(milliseconds),
                ..Default::default()
            },
        );
    }

    /// Serves a page, and gives its URL on the partner site.
    pub fn page(&self, path: &str, html: &str) -> String {
        self.site.page(path, html);
        format!("{}{path}", self.partner)
    }

    /// Navigates to a page, and forgets earlier reports.
    pub async fn visit(&self, html: &str) {
        self.page("/page", html);
        self.site.take_hits();
        self.act(navigate(&format!("{}/page", self.origin)))
            .await
            .unwrap();
    }

    /// Visits a page and gives its snapshot once it has loaded. A navigation waits only a short
    /// time for frames.
    pub async fn open(&self, html: &str) -> String {
        self.visit(html).await;
        let loaded = async {
            loop {
                let seen = self.observe(View::Full).await;
                if !seen.warnings.concat().contains("still loading") {
                    return seen.snapshot;
                }
            }
        };
        in_time(loaded).await.expect("the page never loaded")
    }

    pub async fn observe(&self, view: View) -> Observation {
        self.look(ObserveOptions {
            view: view.into(),
            ..Default::default()
        })
        .await
        .unwrap()
    }

    pub async fn snapshot(&self) -> String {
        self.observe(View::Full).await.snapshot
    }

    /// All pages of a view, joined.
    pub async fn read_all(&self, view: View) -> String {
        let mut page = self.observe(view).await;
        let mut whole = page.snapshot;
        while page.truncated {
            page = self
                .look(ObserveOptions {
                    cursor: page.next_cursor,
                    ..Default::default()
                })
                .await
                .unwrap();
            whole += &page.snapshot;
        }
        whole
    }

    pub async fn look(&self, options: ObserveOptions) -> Result<Observation, Failure> {
        self.driver.observe(&options, &budget()).await
    }

    /// The ref on the first line of a fresh snapshot that has this text.
    pub async fn find(&self, text: &str) -> String {
        let options = ObserveOptions {
            find: text.into(),
            ..Default::default()
        };
        let found = self.look(options).await.unwrap().snapshot;
        match ref_near(&found, text) {
            Some(reference) => reference,
            None => panic!("no ref for {text} in\n{}", self.snapshot().await),
        }
    }

    pub async fn prepare(&self, action: Kind) -> Result<Prepared, Failure> {
        self.prepare_with(v1::PrepareCall {
            action: Some(action.into()),
            ..Default::default()
        })
        .await
    }

    pub async fn prepare_with(&self, call: v1::PrepareCall) -> Result<Prepared, Failure> {
        self.driver.prepare(&call, Vec::new(), &budget()).await
    }

    /// Runs an action that nobody is asked about.
    pub async fn run(&self, action: Kind) -> Result<Executed, Failure> {
        let call = v1::PrepareCall {
            action: Some(action.into()),
            skip_evidence: true,
            ..Default::default()
        };
        Ok(self
            .driver
            .execute(&self.prepare_with(call).await?, false, &budget())
            .await)
    }

    /// Runs an action and gives what changed.
    pub async fn act(&self, action: Kind) -> Result<Observation, Failure> {
        match self.run(action).await?.outcome.failure {
            Some(failure) => Err(failure),
            None => Ok(self.observe(View::Changes).await),
        }
    }

    pub async fn click(&self, text: &str) -> Result<Observation, Failure> {
        self.act(click(&self.find(text).await)).await
    }

    pub async fn fill(&self, field: &str, text: &str) -> Result<Observation, Failure> {
        self.act(Kind::Fill(fill(&self.find(field).await, text)))
            .await
    }

    pub async fn approve(&self, prepared: &Prepared) -> (Dispatch, Option<Failure>) {
        let Executed {
            outcome, unknown, ..
        } = self.driver.execute(prepared, true, &budget()).await;
        assert!(!unknown, "{outcome:?}");
        (outcome.dispatch(), outcome.failure)
    }

    /// Runs the page's `onCue` handler and waits until it has run.
    pub async fn cue(&self) {
        self.site.cue().await;
    }

    /// Asserts all that the site has heard since the last call. An action has settled by the time
    /// it returns, so a report that should not come would already be here.
    pub async fn expect(&self, case: &str, reports: &[&str]) {
        let enough = |hits: &[Hit]| reported(hits).len() >= reports.len();
        self.site.wait_for_hits(enough).await;
        assert_eq!(reported(&self.site.take_hits()), reports, "{case}");
    }
}

/// Checks all cases, also those after one that fails.
pub async fn each<C: Debug + Clone>(cases: impl IntoIterator<Item = C>, check: impl AsyncFn(C)) {
    let mut failed = Vec::new();
    for case in cases {
        if AssertUnwindSafe(check(case.clone()))
            .catch_unwind()
            .await
            .is_err()
        {
            failed.push(format!("{case:?}"));
        }
    }
    assert!(
        failed.is_empty(),
        "these cases failed:\n{}",
        failed.join("\n")
    );
}

/// What pages have passed to `did`, in order.
fn reported(hits: &[Hit]) -> Vec<String> {
    let report = |hit: &Hit| Some(hit.decoded_path().strip_prefix("/did/")?.to_owned());
    hits.iter().filter_map(report).collect()
}

fn note_world(worlds: &Weak<Worlds>, event: &Event<'_>) -> Option<()> {
    let created = (event.method == "Runtime.executionContextCreated")
        .then(|| event.parse::<serde_json::Value>())??;
    let context = Some(&created["context"]).filter(|context| context["name"] == "countersign")?;
    let world = (event.session.clone(), context["id"].as_i64()?);
    worlds
        .upgrade()?
        .lock()
        .insert(context["origin"].as_str()?.to_owned(), world);
    Some(())
}

pub fn navigate(url: &str) -> Kind {
    Kind::Navigate(v1::Navigate { url: url.into() })
}

pub fn click(reference: &str) -> Kind {
    Kind::Click(v1::Click {
        r#ref: reference.into(),
        ..Default::default()
    })
}

pub fn fill(reference: &str, text: &str) -> v1::Fill {
    v1::Fill {
        r#ref: reference.into(),
        text: text.into(),
        ..Default::default()
    }
}

pub fn press(key: &str) -> Kind {
    Kind::Press(v1::Press {
        key: key.into(),
        ..Default::default()
    })
}

pub fn select(reference: &str, values: &[&str]) -> v1::Select {
    v1::Select {
        r#ref: reference.into(),
        values: values.iter().map(|&value| value.into()).collect(),
    }
}

pub fn answer_dialog(accept: bool, text: Option<&str>) -> Kind {
    Kind::Dialog(v1::AnswerDialog {
        accept,
        prompt_text: text.map(Into::into),
    })
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, Failure>, reason: Reason, words: &str) {
    let Err(failure) = result else {
        panic!("it succeeded, where {words:?} was expected")
    };
    assert_eq!(failure.reason(), reason, "{}", failure.message);
    assert_has(&failure.message, words);
}
