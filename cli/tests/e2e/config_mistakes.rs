//! A slip in the configuration is refused by name, and never widens what is allowed.

use crate::harness::LoneBroker;

const DENY: &str = "decision = \"deny\"";

async fn assert_refused(cases: &[(String, &str)]) {
    let broker = LoneBroker::new();
    for (text, words) in cases {
        broker.configure(text);
        let checked = broker.run(&["policy", "check"]).await;
        assert_eq!(checked.code, Some(1), "{text}");
        checked.failed_saying(&["config.toml", words]);
    }
}

async fn assert_valid(texts: &[String]) {
    let broker = LoneBroker::new();
    for text in texts {
        broker.configure(text);
        broker.run(&["policy", "check"]).await.succeeded();
    }
}

fn rule(keys: &str) -> String {
    format!("[[profiles.default.rules]]\n{DENY}\n{keys}\n")
}

fn dropped(keys: &str) -> String {
    format!("[profiles.default]\ndrop_requests = [{{ {keys} }}]")
}

#[tokio::test]
async fn a_pattern_that_can_never_match_is_refused() {
    assert_refused(&[
        (rule("role = 'buton'"), "nearest is `button`"),
        (rule("role = 'buton*'"), "Rule 1 can never match"),
        (rule("role = ''"), "Rule 1 can never match"),
        (rule("action = 'navigate'\nname = 'Admin'"), "no element"),
        (dropped("url = 'example.com/track'"), "Start it with"),
        (dropped("url = 'htps://example.com/*'"), "Start it with"),
        (dropped("url = '/löschen'"), "as it is sent"),
        (dropped("url = '*', method = 'psot'"), "nearest is `POST`"),
        (dropped("url = '*', method = 'POST, PUT'"), "not one method"),
    ])
    .await;

    assert_valid(&[
        rule("role = ' Button'"),
        rule("role = 'menuitem*'"),
        dropped("url = '*/track', method = 'p*'"),
        dropped("url = 'http*/track', method = 'PURGE'"),
        dropped("url = 'HTTPS://*.example.com/a?b=*', method = 'put'"),
    ])
    .await;
}

#[tokio::test]
async fn a_rule_may_name_every_role_that_a_host_gives() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../worker-host/js/roles.js");
    let script = std::fs::read_to_string(path).unwrap();

    // Its sets list roles, and its tables list `tag:role`.
    let lists = ["setOf(\"", "setOf(`", "table(`"]
        .iter()
        .flat_map(|opening| script.split(opening).skip(1));
    let rules: Vec<String> = lists
        .flat_map(|list| list.split(['"', '`']).next().unwrap().split_whitespace())
        .map(|word| rule(&format!("role = '{}'", word.rsplit(':').next().unwrap())))
        .collect();

    assert!(rules.len() > 80, "{}", rules.len());
    assert_valid(&[rules.concat()]).await;
}

#[tokio::test]
async fn a_mistyped_name_makes_no_second_profile() {
    let confined = "[profiles.default]\nnetwork = 'origins'\n";
    let beside = |more: &str| format!("{confined}{more}");
    assert_refused(&[
        (
            beside(&format!("[[profiles.Default.rules]]\n{DENY}")),
            "line 3: `Default`",
        ),
        (beside("[profiles.DEFAULT]"), "beside `default`"),
        (
            beside(&format!("[[profiles.defualt.rules]]\n{DENY}")),
            "no [profiles.defualt]",
        ),
        (
            beside("[[profiles.shop.drop_requests]]\nurl = '*'"),
            "no [profiles.shop]",
        ),
        (
            format!("[profiles.shop]\n{}", rule("")),
            "no [profiles.default]",
        ),
        (
            "[profiles.my-shop]\n[profiles.my_shop]".into(),
            "beside `my-shop`",
        ),
    ])
    .await;

    assert_valid(&[
        beside(&format!("[profiles.shop]\n[[profiles.shop.rules]]\n{DENY}")),
        beside(&format!("[[profiles.shop.rules]]\n{DENY}\n[profiles.shop]")),
        format!("[profiles]\na.dry_run = true\nb = {{ rules = [{{ {DENY} }}] }}"),
    ])
    .await;
}

#[tokio::test]
async fn every_duration_is_read_alike() {
    let keys = [
        "limits.prepared",
        "broker.certificate_lifetime",
        "host.retention",
        "host.policy.session",
        "host.attached.rotate",
    ];
    assert_refused(&keys.map(|key| (format!("{key} = '5M'"), "minutes or months"))).await;
    for value in ["1H", "5 Minutes"] {
        assert_valid(&keys.map(|key| format!("{key} = '{value}'"))).await;
    }

    let broker = LoneBroker::new();
    for flag in [
        "pair --lifetime",
        "resume --wait",
        "drain local --wait",
        "wait --time",
        "click e1 --wait-approval",
        "mcp --wait-approval",
    ] {
        let arguments: Vec<&str> = flag.split(' ').chain(["5M"]).collect();
        let refusal = broker.run(&arguments).await.exited(2);
        refusal.failed_saying(&["minutes or months"]);
    }
}

#[tokio::test]
async fn an_emptied_file_starts_neither_broker_nor_host() {
    let broker = LoneBroker::new();
    for text in ["", "\u{feff}\r\n", "# The shop's policy\n"] {
        broker.configure(text);
        broker
            .run(&["host"])
            .await
            .failed_saying(&["config.toml is empty"]);
        broker
            .refusal()
            .await
            .failed_saying(&["config.toml is empty"]);
    }
}
