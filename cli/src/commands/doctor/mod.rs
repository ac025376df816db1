//! `countersign doctor`: what is wrong, and the command that mends it. It changes nothing.

mod storage;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use countersign_client::{Approver, Home, Reason, Result, v1};
use countersign_proto::identity::Role;
use serde_json::json;

use super::Context;
use crate::access::Access;
use crate::local::{ConfigFile, has_own_broker};
use crate::output::{BAD, COMMAND, Exit, FAINT, GOOD, Output, counted, plain, styled};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(serde::Serialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
    /// What mends it; on a check that passed, what would improve it.
    remedy: String,
}

fn check(name: &str, ok: bool, detail: impl ToString, remedy: &str) -> Check {
    Check {
        name: name.into(),
        ok,
        detail: detail.to_string(),
        remedy: remedy.into(),
    }
}

fn passed(name: &str, detail: impl ToString) -> Check {
    check(name, true, detail, "")
}

impl Check {
    fn print(&self, out: &Output) {
        let (style, mark) = if self.ok {
            (GOOD, "ok   ")
        } else {
            (BAD, "FAIL ")
        };
        let head = styled(style, mark).styled(FAINT, format!("{:18}", self.name));
        let indent = " ".repeat(23);

        let mut detail = self.detail.lines();
        out.line(head.plain(detail.next().unwrap_or_default()));
        detail.for_each(|line| out.say(format!("{indent}{line}")));
        for line in self.remedy.lines() {
            out.line(plain(&indent).styled(COMMAND, line));
        }
    }
}

pub async fn run(args: Args, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let home = &access.home;
    let mut checks = vec![check_home(home)];

    let host_config = args.config.for_host(home);
    let broker_config = args.config.for_broker(home);
    let fault = broker_config.as_ref().err().or(host_config.as_ref().err());
    let remedy = "Correct the file, then run `countersign policy check`.";
    checks.push(match (fault, args.config.path(home)) {
        (Some(failure), _) => check("configuration", false, failure, remedy),
        (None, Some(path)) => passed("configuration", path.display()),
        (None, None) => passed("configuration", "no file, so the defaults apply"),
    });

    if let Some(config) = broker_config
        .as_ref()
        .ok()
        .filter(|_| has_own_broker(access))
    {
        let path = args
            .config
            .path(home)
            .unwrap_or(home.path().join("config.toml"));
        checks.extend(check_approval(config, &path));
    }

    checks.extend(storage::check_all(home, broker_config.as_ref().ok()).await);
    for found in countersign_host::diagnose_setup(&host_config.unwrap_or_default()).await {
        checks.push(check(found.name, found.ok, found.detail, &found.remedy));
    }
    for (_, loaded) in super::identity::in_home(home) {
        checks.extend(loaded.err().map(|why| check("identity", false, why, "")));
    }
    checks.extend(check_broker(access).await);

    checks.iter().for_each(|check| check.print(out));
    let faults = checks.iter().filter(|check| !check.ok).count();
    let (verdict, exit) = match faults {
        0 => ("Nothing is wrong.".into(), Exit::Done),
        _ => (counted(faults, "problem") + " to mend.", Exit::Failed),
    };
    out.blank();
    out.say(verdict);
    out.value(&json!({ "ok": faults == 0, "checks": checks }));
    Ok(exit)
}

/// The older ways of asking are no fault, and stay as they are until somebody chooses.
fn check_approval(config: &countersign_broker::Config, path: &Path) -> Option<Check> {
    let older = config
        .profiles
        .iter()
        .filter(|(_, it)| it.asks_in_an_older_way());
    let names: Vec<_> = older
        .map(|(name, _)| format!("[profiles.{name}]"))
        .collect();
    if names.is_empty() {
        return None;
    }

    let detail = "some profiles ask about clicks or about every request, which makes more cards\n\
                  than there are writes, and misses some writes";
    let (names, path) = (names.join(" and "), path.display());
    let remedy = format!("Set approval = \"write\" under {names} in {path}.");
    Some(check("approval", true, detail, &remedy))
}

fn check_home(home: &Home) -> Check {
    let path = home.path().display();
    let elsewhere = "Set COUNTERSIGN_HOME to a folder of your own.";
    let unusable = |detail: String| check("home", false, detail, elsewhere);

    match std::fs::metadata(home.path()) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            passed("home", format!("{path}, made on first use"))
        }
        Err(error) => unusable(format!("{path}: {error}")),
        Ok(found) if !found.is_dir() => unusable(format!("{path} is not a folder")),
        Ok(found) if found.permissions().mode() & 0o022 != 0 => {
            let detail = format!("other users can write to {path}");
            check("home", false, detail, &format!("chmod 700 '{path}'"))
        }
        Ok(_) if rustix::fs::access(home.path(), rustix::fs::Access::WRITE_OK).is_err() => {
            unusable(format!("{path} cannot be written"))
        }
        Ok(_) => passed("home", path),
    }
}

async fn check_broker(access: &Access) -> Vec<Check> {
    let targets = match targets(access).await {
        Ok(targets) => targets,
        // `mcp` and `demo` start their own, so a local broker that does not run is no fault.
        Err(failure) if failure.reason() == Reason::BrokerUnavailable && access.is_local() => {
            let remedy = "Start one with `countersign up`.";
            return vec![check("broker", true, "none runs on this machine", remedy)];
        }
        Err(failure) => return vec![check("broker", false, failure, "")],
    };
    let mut checks = vec![passed("broker", access.address().unwrap_or_default())];

    let hosts = targets.iter().flat_map(|target| &target.hosts);
    let full = hosts.filter(|host| host.storage_full);
    let full_hosts: BTreeSet<&String> = full.map(|host| &host.name).collect();
    checks.extend(full_hosts.into_iter().map(|name| {
        let detail = "its disk is full, or the last write to its journal failed";
        let remedy = "Free some space on that host.";
        check(&format!("host {name}"), false, detail, remedy)
    }));

    for target in targets {
        let hosts = target.hosts.into_iter().map(|host| {
            let info = host.info.unwrap_or_default();
            let limits = if info.resource_limits {
                "with"
            } else {
                "without"
            };
            format!(
                "{}: {}, isolation {} {limits} resource limits, sessions {} of {}",
                host.name, info.browser, info.isolation, host.sessions, info.capacity
            )
        });
        let detail = if target.ready {
            hosts.collect::<Vec<_>>().join("\n")
        } else {
            target.problem
        };
        let name = format!("target {}", target.name);
        checks.push(check(&name, target.ready, detail, ""));
    }
    checks
}

/// Asks as whichever role is at hand.
async fn targets(access: &Access) -> Result<Vec<v1::Target>> {
    access.address()?;
    if access.role_held(Role::Agent) == Some(Role::Agent) {
        return Ok(access.agent().await?.targets().await?.targets);
    }

    // A host may ask nothing, so all that can be shown is that it gets through.
    if access.role_held(Role::Host) == Some(Role::Host) {
        let host = access.credentials(Role::Host)?;
        return host.connect(&access.address()?).await.map(|_| Vec::new());
    }

    let approver = Approver::new(access.overseer(Role::Approver).await?);
    Ok(approver.survey(false, 1).await?.1)
}
