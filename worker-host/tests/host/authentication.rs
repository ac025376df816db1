//! HTTP authentication from a secret, judged by what the site received.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{Html, IntoResponse, Response};
use countersign_host::Secrets;
use hyper::StatusCode;
use parking_lot::Mutex;

use crate::gate::{approval, held, holding};
use crate::rig::{Remote, Rig, eventually, succeeded};

const PASSWORD: &str = "birch-41-lm";
/// `dana:` and the password.
const CREDENTIALS: &str = "ZGFuYTpiaXJjaC00MS1sbQ==";
const BUTTONS: &str = "<button onclick=\"fetch('/api/pay', {method: 'POST'})\">Pay</button>\
    <button onclick=\"fetch('/api/expire', {method: 'POST'})\">Expire</button>";

/// Locks all but `/public`. `/api/expire` takes a write, and then challenges all the same.
#[derive(Clone)]
struct LockedSite {
    origin: String,
    /// Each request's path, with "+" if it had the right credentials and "?" if it had others.
    seen: Arc<Mutex<Vec<String>>>,
}

impl LockedSite {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self {
            origin: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let router = axum::Router::new().fallback(Self::answer);
        tokio::spawn(axum::serve(listener, router.with_state(site.clone())).into_future());
        site
    }

    async fn answer(State(site): State<Self>, request: Request) -> Response {
        let given = request.headers().get("authorization");
        let given = given.map_or("", |header| header.to_str().unwrap());
        let mark = match given {
            "" => "",
            _ if given.ends_with(CREDENTIALS) => "+",
            _ => "?",
        };
        let path = request.uri().path();
        site.seen.lock().push(format!("{path}{mark}"));

        if path == "/public" {
            let image = request.uri().query().map(|url| format!("<img src={url}>"));
            Html(format!("{BUTTONS}{}", image.unwrap_or_default())).into_response()
        } else if mark == "+" && path != "/api/expire" {
            Html(format!("<h1>Payroll</h1>{given} {PASSWORD} {BUTTONS}")).into_response()
        } else {
            let challenge = [("www-authenticate", "Basic realm=\"staff\"")];
            (StatusCode::UNAUTHORIZED, challenge, Html("Who is it?")).into_response()
        }
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    fn requests_for(&self, path: &str) -> Vec<String> {
        let all = self.seen.lock().clone().into_iter();
        all.filter(|seen| seen.starts_with(path)).collect()
    }

    fn store_password(&self, rig: &Rig, password: &str) {
        let (secrets, origins) = (Secrets::open(rig.state_dir()), [self.origin.clone()]);
        (secrets
            .unwrap()
            .set_http("payroll", "dana", password.into(), &origins))
        .unwrap();
    }
}

async fn open(rig: &Rig, sites: &[&LockedSite], secrets: &str) -> Remote {
    let mut policy = holding(rig);
    policy.secrets = vec![secrets.into()];
    policy.network.as_mut().unwrap().origins = sites.iter().map(|it| it.origin.clone()).collect();
    rig.try_open(policy).await.unwrap()
}

/// The snapshot and the warnings after a navigation.
async fn visit(session: &Remote, url: &str) -> String {
    let receipt = session.goto(url).await;
    format!("{receipt:?} {:?}", session.observe().await.unwrap())
}

#[tokio::test]
async fn a_password_goes_to_its_own_origin_only_and_is_never_shown() {
    for config in ["", "browser = 'chromium'"] {
        let rig = Rig::start(config).await;
        let (ours, theirs) = (LockedSite::start().await, LockedSite::start().await);
        let session = open(&rig, &[&ours, &theirs], "*").await;

        ours.store_password(&rig, "mistyped-7");
        let refused = visit(&session, &ours.url("/wrong")).await;
        assert!(refused.contains("refused the user name"), "{refused}");
        assert_eq!(ours.requests_for("/wrong"), ["/wrong", "/wrong?"]);

        ours.store_password(&rig, PASSWORD);
        let shown = visit(&session, &ours.url("/pay")).await;
        assert!(shown.contains("Payroll"), "{shown}");
        assert!(!shown.contains(PASSWORD) && !shown.contains(&CREDENTIALS[..20]));

        let locked = visit(&session, &theirs.url("/pay")).await;
        assert!(locked.contains("--http-user"), "{locked}");
        assert_eq!(theirs.requests_for("/pay"), ["/pay"]);
    }
}

#[tokio::test]
async fn an_image_is_let_in_too_but_only_under_a_profile_that_may_use_the_secret() {
    let (rig, site) = (Rig::start("").await, LockedSite::start().await);
    site.store_password(&rig, PASSWORD);

    let unentitled = open(&rig, &[&site], "another").await;
    assert!(
        !visit(&unentitled, &site.url("/pay"))
            .await
            .contains("Payroll")
    );
    assert_eq!(site.requests_for("/pay"), ["/pay"]);

    let session = open(&rig, &[&site], "payroll").await;
    succeeded(session.goto(&site.url("/public?/logo")).await);
    eventually("the image", async || site.requests_for("/logo+").pop()).await;
}

#[tokio::test]
async fn an_approved_write_arrives_with_credentials_once_whatever_the_site_answers() {
    let (rig, site) = (Rig::start("").await, LockedSite::start().await);
    site.store_password(&rig, PASSWORD);

    // The browser has no credentials yet, has them for another folder, and has them for all.
    for page in ["/public", "/staff/page", "/"] {
        for (button, path, status) in [("Pay", "/api/pay", 200), ("Expire", "/api/expire", 401)] {
            let session = open(&rig, &[&site], "*").await;
            succeeded(session.goto(&site.url(page)).await);
            site.seen.lock().clear();

            succeeded(session.click(button).await);
            let write = approval(&session, &held(&session, path).await);
            let outcome = succeeded(session.execute(&write).await);

            let taken = site.requests_for(&format!("{path}+")).len();
            assert_eq!((taken, outcome.writes[0].status), (1, status), "{page}");
            session.close().await;
        }
    }
}
