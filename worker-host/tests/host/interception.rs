//! The gate hears of every request from the moment at which the browser starts to pause them.

use countersign_proto::v1::GateRules;

use crate::launch::script;
use crate::rig::{Rig, eventually};

/// Records its commands, and pauses a request before it has even answered `Fetch.enable`, as
/// Chromium may when a kept profile's service worker wakes.
const BROWSER: &str = r#"
test "$1" = --version && echo Chromium 156.0.0.0 && exit
exec bash -c '
say() { printf "%s\0" "$1" >&4; }
while read -r -d "" command <&3; do
  echo "$command" >> "$0.log"
  case $command in
    *\"Fetch.enable*) say "$1";;
    *shared_worker*) say "$2";;
  esac
  say "${command%%,*},\"result\":{}}"
done' "$0" \
'{"method":"Fetch.requestPaused","params":{"requestId":"early","frameId":"f","resourceType":"Fetch","request":{"url":"https://shop.example/order","method":"POST","headers":{}}}}' \
'{"method":"Target.attachedToTarget","params":{"sessionId":"s","waitingForDebugger":true,"targetInfo":{"targetId":"f","type":"page"}}}'
"#;

#[tokio::test]
async fn a_request_that_is_paused_at_once_is_judged_and_no_tab_runs_before_interception() {
    let folder = tempfile::tempdir().unwrap();
    let browser = script(folder.path(), BROWSER);
    let rig = Rig::start(&format!("sandbox = 'off'\nbrowser = '{browser}'")).await;
    let mut policy = rig.policy();
    policy.gate = Some(GateRules {
        dry_run: true,
        ..Default::default()
    });
    rig.try_open(policy).await.unwrap();

    let commands = eventually("the request was judged", async || {
        let commands = std::fs::read_to_string(format!("{browser}.log")).ok()?;
        commands.contains("early").then_some(commands)
    })
    .await;
    let verdict = commands.lines().find(|line| line.contains("early"));
    assert!(verdict.unwrap().contains("Fetch.failRequest"), "{commands}");
    assert!(commands.find("Fetch.enable").unwrap() < commands.find("Target.").unwrap());
}
