//! Sign-ins that outlive their session.

use countersign_host::Profiles;
use countersign_proto::v1::{Reason, SessionPolicy};

use crate::launch::processes_using;
use crate::rig::{Rig, eventually};

const SIGN_IN: &str =
    "<script>document.cookie = 'session=1'; document.cookie = 'lasting=2; max-age=9999';
    localStorage.token = 'kept'</script>";

/// What the site gets from a new session of this policy: its cookies, and its local storage.
async fn identity(rig: &Rig, policy: &SessionPolicy) -> String {
    rig.site.take_hits();
    let session = rig
        .open(
            policy.clone(),
            "<script>did('who', localStorage.token ?? '')</script>",
        )
        .await;
    let hit = rig.site.hit("/did/who").await;
    session.close().await;
    let mut cookies: Vec<_> = hit.cookies().split("; ").collect();
    cookies.sort_unstable();
    format!(
        "{} {}",
        cookies.join(" "),
        String::from_utf8_lossy(&hit.body)
    )
    .trim()
    .into()
}

#[tokio::test]
async fn a_sign_in_survives_close_and_restart_and_copies_of_it_change_nothing() {
    for browser in ["", "browser = 'chromium'"] {
        let mut rig = Rig::start(browser).await;
        let persistent = SessionPolicy {
            profile: "shop".into(),
            persistent: true,
            ..rig.policy()
        };
        let copy = SessionPolicy {
            start_from: "shop".into(),
            ..rig.policy()
        };
        assert_eq!(
            rig.try_open(copy.clone()).await.err().unwrap().reason(),
            Reason::NotFound
        );
        rig.open(persistent.clone(), SIGN_IN).await;
        assert_eq!(
            Profiles::open(rig.state_dir())
                .unwrap()
                .remove("shop")
                .unwrap_err()
                .reason(),
            Reason::Busy
        );
        rig.restart().await;

        assert_eq!(identity(&rig, &copy).await, "lasting=2 session=1 kept");
        rig.open(
            copy,
            "<script>document.cookie = 'session=other'; localStorage.clear()</script>",
        )
        .await
        .close()
        .await;
        assert_eq!(
            identity(&rig, &persistent).await,
            "lasting=2 session=1 kept"
        );
        assert_eq!(identity(&rig, &rig.policy()).await, "");
    }
}

#[tokio::test]
async fn a_killed_browser_leaves_its_cookies_and_no_lock() {
    let rig = Rig::start("browser = 'chromium'").await;
    let persistent = SessionPolicy {
        persistent: true,
        ..rig.policy()
    };
    let session = rig.open(persistent.clone(), SIGN_IN).await;
    let saved = async || {
        std::fs::metadata(rig.state_dir().join("profiles/default/state"))
            .ok()
            .filter(|file| file.len() > 250)
    };
    eventually("both cookies saved", saved).await;
    for pid in processes_using(&rig.state_dir()) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_raw(pid as i32).unwrap(),
            rustix::process::Signal::KILL,
        );
    }
    session.end_cause().await;
    assert!(
        identity(&rig, &persistent)
            .await
            .starts_with("lasting=2 session=1")
    );
}

#[tokio::test]
async fn an_imported_storage_state_signs_in_every_session_that_starts_from_it() {
    for browser in ["", "browser = 'chromium'"] {
        let rig = Rig::start(browser).await;
        let cookie = |name: &str, expires: i64, same_site: &str| {
            serde_json::json!({ "name": name, "value": "1", "domain": "127.0.0.1", "path": "/", "expires": expires,
                "httpOnly": true, "secure": false, "sameSite": same_site })
        };
        let storage = |origin: &str, value: &str| serde_json::json!({ "origin": origin, "localStorage": [{ "name": "token", "value": value }] });
        let state = serde_json::json!({
            "cookies": [cookie("a", -1, "Lax"), cookie("b", 4_000_000_000, "None"), cookie("expired", 5, "Lax"), cookie("__Host-x", -1, "Lax")],
            "origins": [storage("https://unlisted.test", "x"), storage(&rig.partner.origin, "other"), storage(&rig.site.origin, "blå")],
        });
        let file = rig.home.path().join("state.json");
        std::fs::write(&file, state.to_string()).unwrap();
        let profiles = Profiles::open(rig.state_dir()).unwrap();
        profiles.import("team", &file).unwrap();

        assert_eq!(
            identity(
                &rig,
                &SessionPolicy {
                    start_from: "team".into(),
                    ..rig.policy()
                }
            )
            .await,
            "a=1 b=1 blå"
        );
        assert!(rig.partner.hits().is_empty(), "restoring sends nothing");
        let persistent = SessionPolicy {
            profile: "team".into(),
            persistent: true,
            ..rig.policy()
        };
        for _ in 0..2 {
            assert_eq!(identity(&rig, &persistent).await, "a=1 b=1 blå");
        }
        assert_eq!(
            profiles.import("team", &file).unwrap_err().reason(),
            Reason::Conflict
        );
        profiles.remove("team").unwrap();
        assert_eq!(profiles.list().unwrap(), [""; 0]);
    }
}
