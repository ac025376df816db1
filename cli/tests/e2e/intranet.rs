//! The settings for a company's network, from the file and the command line to the site.

use serde_json::json;
use testkit::TestCa;

use crate::harness::{Deployment, command, run};

#[tokio::test]
async fn a_login_and_a_certificate_are_stored_listed_and_used_under_a_profiles_settings() {
    let world = Deployment::start(
        "locale = 'fr-CA'\n[host.proxy]\nurl = 'socks5://localhost:1'\nbypass = ['127.0.0.0/8']",
    )
    .await;
    let (certificate, key) = TestCa::new("staff").issue("dana");
    let save = |name: &str, pem: String| {
        std::fs::write(world.work.join(name), pem).unwrap();
        world.work.join(name).display().to_string()
    };
    let (certificate, key) = (save("dana.pem", certificate), save("dana.key", key));
    let secret = async |words: &[&str]| {
        let arguments = [&["secret"], words].concat();
        run(command(&world.host_home, &arguments), "birch-41-lm\n").await
    };

    let (site, bank) = (&*world.site.origin, "https://bank.test");
    let login = ["set", "login", "--origin", site, "--http-user", "dana"];
    secret(&login).await.succeeded();
    let badge = [
        "set",
        "badge",
        "--origin",
        bank,
        "--client-certificate",
        &certificate,
    ];
    secret(&badge).await.failed_saying(&["no private key"]);
    secret(&[&badge[..], &["--client-key", &key]].concat())
        .await
        .succeeded();
    assert_eq!(
        secret(&["list", "--json"]).await.json(),
        json!([
            { "name": "badge", "kind": "certificate", "origins": [bank] },
            { "name": "login", "kind": "http", "origins": [site], "http_user": "dana" },
        ])
    );

    let challenge = [("www-authenticate", "Basic realm=\"staff\"")];
    world.site.respond("/staff", 401, &challenge, "");
    let _session = world.open("<img src=/staff>").await;
    let signed_in = |hit: &testkit::Hit| {
        let has = |name, start| {
            (hit.headers.get(name)).is_some_and(|it| it.as_bytes().starts_with(start))
        };
        has("authorization", &b"Basic ZGFuYTpiaXJjaC00MS1sbQ=="[..])
            && has("accept-language", b"fr-CA")
    };
    assert!(
        world
            .site
            .wait_for_hits(|hits| hits.iter().any(signed_in))
            .await
    );
}
