//! A company's CA, and client certificates.

use countersign_host::Secrets;
use countersign_proto::v1::*;
use testkit::TestCa;

use crate::lossy_site::{Loss, LossySite, Protocol};
use crate::rig::{Rig, failure_of, succeeded};
use crate::writes::{approved_click, assert_unanswered};

fn store_certificate(rig: &Rig, name: &str, ca: &TestCa, origins: &[&LossySite]) {
    let (certificate, key) = ca.issue(name);
    let origins: Vec<_> = origins.iter().map(|site| site.origin.clone()).collect();
    let secrets = Secrets::open(rig.state_dir()).unwrap();
    (secrets.set_certificate(name, (certificate + &key).into(), &origins)).unwrap();
}

#[tokio::test]
async fn a_profiles_ca_is_trusted_for_its_own_sessions_and_only_for_the_right_name() {
    let (ca, other) = (TestCa::new("ours"), TestCa::new("theirs"));
    let ours = LossySite::start_under(Protocol::Tls13, &ca, None).await;
    let theirs = LossySite::start_under(Protocol::Tls13, &other, None).await;
    let misnamed = ours.origin.replace("127.0.0.1", "localhost");
    let origins = [&*ours.origin, &theirs.origin, &misnamed];

    for config in ["warm_spare = true", "browser = 'chromium'\nsandbox = 'off'"] {
        let rig = Rig::start(config).await;
        let mut session = rig.try_open(rig.trusting(&ca, &origins)).await.unwrap();
        succeeded(session.goto(&ours.origin).await);
        let foreign = failure_of(session.goto(&theirs.origin).await);
        assert!(foreign.contains("`ca_certificates` under [profiles.default]"));
        assert!(failure_of(session.goto(&misnamed).await).contains("for another name"));

        // A CA that is taken away must not stay trusted.
        session.policy.browser = None;
        session.sync(Controller::Agent).await.unwrap_err();
        assert!(session.end_cause().await.message.contains("CAs"));
        let plain = rig.try_open(session.policy.clone()).await.unwrap();
        assert!(failure_of(plain.goto(&ours.origin).await).contains("`ca_certificates`"));
    }
}

#[tokio::test]
async fn the_full_browsers_warning_page_has_no_way_past_a_bad_certificate() {
    let rig = Rig::start("browser = 'chromium'").await;
    let impostor = LossySite::start(Protocol::Tls13).await;
    let policy = rig.reaching(&[&impostor.origin]);
    let session = rig.try_open(policy).await.unwrap();

    failure_of(session.goto(&impostor.origin).await);
    session.click("Advanced").await;
    let page = session.observe().await.unwrap().snapshot;
    assert!(
        page.contains("Hide advanced") && !page.contains("Proceed"),
        "{page}"
    );
}

#[tokio::test]
async fn a_host_can_refuse_the_cas_of_profiles() {
    let rig = Rig::start("refuse_ca_certificates = true").await;
    let opened = rig.try_open(rig.trusting(&TestCa::new("ours"), &[])).await;
    assert_eq!(opened.err().unwrap().reason(), Reason::Denied);
}

#[tokio::test]
async fn a_client_certificate_goes_only_to_its_own_origin_and_only_if_that_proves_itself() {
    let (ca, other) = (TestCa::new("ours"), TestCa::new("theirs"));
    let locked = async |server| LossySite::start_under(Protocol::Tls13, server, Some(&ca)).await;
    let (own, neighbour) = (locked(&ca).await, locked(&ca).await);
    let (impostor, picky) = (locked(&other).await, locked(&ca).await);

    let rig = Rig::start("").await;
    store_certificate(&rig, "dana", &ca, &[&own, &impostor]);
    store_certificate(&rig, "stranger", &other, &[&picky]);
    let origins = [&own, &neighbour, &impostor, &picky].map(|site| &*site.origin);
    let mut session = rig.try_open(rig.trusting(&ca, &origins)).await.unwrap();

    succeeded(session.goto(&own.origin).await);
    for (site, expected) in [
        (&neighbour, "asks for a client certificate"),
        (&impostor, "`ca_certificates`"),
        (&picky, "refuses the client certificate"),
    ] {
        let failure = failure_of(session.goto(&site.origin).await);
        assert!(failure.contains(expected), "{failure}");
    }

    session.policy.secrets = vec!["stranger".into()];
    let unentitled = rig.try_open(session.policy).await.unwrap();
    let failure = failure_of(unentitled.goto(&own.origin).await);
    assert!(failure.contains("`secrets`"), "{failure}");
}

#[tokio::test]
async fn a_write_under_a_client_certificate_whose_reply_is_lost_pays_once() {
    let (rig, ca) = (Rig::start("").await, TestCa::new("ours"));
    for protocol in [Protocol::Tls12, Protocol::Http2] {
        let site = LossySite::start_under(protocol, &ca, Some(&ca)).await;
        store_certificate(&rig, "dana", &ca, &[&site]);
        let policy = rig.trusting(&ca, &[&site.origin]);
        let session = rig.try_open(policy).await.unwrap();

        for loss in [Loss::Close, Loss::Reset, Loss::Shutdown] {
            let case = format!("{protocol:?}, {loss:?}");
            succeeded(session.goto(&site.checkout(loss)).await);
            let receipt = approved_click(&session, "Script").await;

            assert_eq!(site.take_payments(), 1, "{case}");
            assert_unanswered(receipt, &case);
        }
        session.close().await;
    }
}
