//! The browser asks its proxy for nothing that no page asked for. The policy lets nothing out but
//! the test's own site.

use countersign_proto::v1::action::Kind;
use countersign_proto::v1::*;

use crate::rig::{Remote, Rig, succeeded};

const SIGN_IN: &str = "<form method=post action=/session><textarea aria-label=Note></textarea>\
    <input name=username autocomplete=username aria-label=User>\
    <input type=password name=password aria-label=Word><button>Go</button></form>";

/// Does what makes Chromium fetch a dictionary, check a password for leaks and look for a captive
/// portal.
async fn browse(rig: &Rig, session: &Remote) {
    for (field, text) in [
        ("Note", "helo wrld "),
        ("User", "dana"),
        ("Word", "tulip-93"),
    ] {
        let fill = Fill {
            r#ref: session.find(field).await,
            text: text.into(),
            slowly: true,
            ..Default::default()
        };
        succeeded(session.act(Kind::Fill(fill)).await);
    }
    succeeded(session.click("Go").await);
    rig.site.hit("/session").await;

    let no_tls = session
        .goto(&rig.site.origin.replace("http", "https"))
        .await;
    assert!(no_tls.outcome.unwrap().failure.is_some());

    // No event says that nothing more will come. Each call was seen within a second of its cause.
    let waiting = "<script>setTimeout(() => did('waited'), 2000)</script>";
    rig.site.take_hits();
    succeeded(session.goto(&rig.site.page("/idle", waiting)).await);
    rig.site.hit("/did/waited").await;
}

#[tokio::test]
async fn no_browser_calls_its_maker_with_a_fresh_or_a_kept_profile() {
    let hosts = [
        ("", &[false][..]),
        // The second persistent session starts from the files that Chromium wrote in the first.
        ("browser = 'chromium'", &[false, true, true]),
        ("browser = 'chromium'\nsandbox = 'off'", &[false]),
    ];
    for (config, sessions) in hosts {
        let rig = Rig::start(config).await;
        for &persistent in sessions {
            let mut policy = rig.policy();
            policy.persistent = persistent;
            let origins = &mut policy.network.as_mut().unwrap().origins;
            origins.push(rig.site.origin.replace("http", "https"));

            let session = rig.open(policy, SIGN_IN).await;
            browse(&rig, &session).await;
            session.close().await;

            let asked = session.events(|event| match event {
                session_event::Kind::Blocked(blocked) => Some(blocked.origin),
                _ => None,
            });
            assert_eq!(asked, [""; 0], "{config}, persistent: {persistent}");
        }
    }
}
