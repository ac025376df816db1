//! A broker and three hosts, each on a machine of its own, that share nothing but join tokens.

use countersign_client::v1::SessionState;
use countersign_client::{Agent, Approver, Connection, Credentials, Home, Reason, Session, action};
use futures_util::future::join_all;

use super::network::Network;
use crate::harness::{Service, Site, browsers_under, command, eventually, is_running, run};

#[tokio::test]
async fn three_paired_hosts_share_twelve_sessions_and_losing_one_costs_only_its_own() {
    let Some(mut network) = Network::enter().await else {
        return;
    };
    let (folder, site) = (
        tempfile::tempdir().unwrap(),
        Site::start_on(Network::ADDRESS).await,
    );
    let home = |name: &str| Home::at(folder.path().join(name));
    let config = folder.path().join("config.toml").display().to_string();
    let limits =
        "[limits]\nheartbeat = \"5s\"\ngrace = \"3s\"\nqueue = \"200ms\"\n[host]\ncapacity = 4";
    std::fs::write(
        &config,
        format!(
            "[profiles.default]\norigins = [\"{}\"]\n{limits}",
            site.origin
        ),
    )
    .unwrap();

    let server = network.add_machine().await;
    let on_server = |arguments: &[&str]| server.run(&command(&home("broker"), arguments));
    let _broker = Service::start(on_server(&[
        "broker",
        "--listen",
        "0.0.0.0:7443",
        "--config",
        &config,
    ]))
    .await;
    let admin = async |arguments: &[&str]| {
        run(on_server(arguments), "")
            .await
            .succeeded()
            .stdout
            .trim()
            .to_owned()
    };
    let address = format!("{}:7443", server.address);

    let machines = [
        network.add_machine().await,
        network.add_machine().await,
        network.add_machine().await,
    ];
    let host = |index: usize, name: &str, token: &str| {
        machines[index].run(&command(
            &home(name),
            &["host", "--join", token, "--name", name, "--config", &config],
        ))
    };
    let (mut hosts, mut tokens) = (Vec::new(), Vec::new());
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        tokens.push(admin(&["pair"]).await);
        hosts.push(Service::start(host(index, name, &tokens[index])).await);
        assert_eq!(hosts[index].address, address);
    }
    run(host(0, "late", &tokens[0]), "")
        .await
        .failed_saying(&["already used"]);

    let join = async |role: &str| {
        let token = admin(&["pair", role, "ana"]).await;
        run(command(&home("laptop"), &["join", "-"]), &token)
            .await
            .succeeded();
        Connection::open(
            &address,
            &Credentials::load(&home("laptop").identity(role)).unwrap(),
        )
        .await
        .unwrap()
    };
    let (agent, approver) = (
        Agent::new(join("agent").await),
        Approver::new(join("approver").await),
    );

    let open = async |number: usize| {
        let session = agent.open("default").await.unwrap();
        let page = format!("<button onclick=\"record('{number}')\">Pay</button>");
        let url = site.page(&format!("/page/{number}"), &page);
        let _ = session
            .act(action::navigate(url))
            .await
            .unwrap()
            .succeeded()
            .unwrap();
        (session.record().await.unwrap().host, number, session)
    };
    let sessions = join_all((0..12).map(open)).await;
    let on = |name: &'static str| sessions.iter().filter(move |(host, ..)| host == name);
    assert_eq!(["a", "b", "c"].map(|name| on(name).count()), [4; 3]);
    assert!(hosts.iter().all(|host| browsers_under(host.pid).len() == 4));
    assert_eq!(
        agent.open("default").await.unwrap_err().reason(),
        Reason::Busy
    );

    let mut payments = Vec::new();
    let mut pay_on = async |names: &[&'static str]| {
        let paying: Vec<_> = names.iter().flat_map(|name| on(name)).collect();
        join_all(paying.iter().map(|(.., session)| pay(session, &approver))).await;
        payments.extend(paying.iter().map(|(_, number, _)| number.to_string()));
        payments.sort();
        let arrived =
            async || Some(site.records()).filter(|records| records.len() >= payments.len());
        let mut records = eventually("the payments arrived", arrived).await;
        records.sort();
        assert_eq!(records, payments);
    };
    pay_on(&["a", "b", "c"]).await;

    machines[0].unplug().await;
    pay_on(&["b", "c"]).await;
    for (.., session) in on("a") {
        assert_eq!(
            ending(session).await,
            (SessionState::Lost, Reason::HostLost)
        );
    }
    eventually("the host ended its browsers", async || {
        browsers_under(hosts[0].pid).is_empty().then_some(())
    })
    .await;
    pay_on(&["b", "c"]).await;

    assert_eq!(
        admin(&["revoke", "host", "b"]).await,
        "Revoked host/b, which ended 4 sessions."
    );
    for (.., session) in on("b") {
        assert_eq!(session.record().await.unwrap().state(), SessionState::Lost);
    }
    eventually("the revoked host exited", async || {
        (!is_running(hosts[1].pid)).then_some(())
    })
    .await;
    run(host(1, "b", &tokens[1]), "")
        .await
        .failed_saying(&["host/b was revoked", "already used"]);
    run(machines[1].run(&command(&home("b"), &["host"])), "")
        .await
        .failed_saying(&["host/b was revoked"]);
    pay_on(&["c"]).await;

    machines[0].plug_in().await;
    let reopened = eventually("the lost host was back", async || {
        agent.open("default").await.ok()
    })
    .await;
    assert_eq!(reopened.record().await.unwrap().host, "a");
    let _again = Service::start(host(1, "b", &admin(&["pair", "host", "b"]).await)).await;
    assert_eq!(
        agent
            .open("default")
            .await
            .unwrap()
            .record()
            .await
            .unwrap()
            .host,
        "b"
    );
    admin(&["audit", "verify"]).await;
}

async fn pay(session: &Session, approver: &Approver) {
    let pay = session.act(action::click(
        session.locate("button", "Pay").await.unwrap(),
    ));
    approver
        .approve(&pay.clone().prepare().await.unwrap())
        .await
        .unwrap();
    let _ = pay.await.unwrap().succeeded().unwrap();
}

async fn ending(session: &Session) -> (SessionState, Reason) {
    let ended = async || {
        session
            .record()
            .await
            .ok()
            .filter(|record| record.end_time.is_some())
    };
    let record = eventually("the session ended", ended).await;
    (record.state(), record.end_cause.unwrap().reason())
}
