//! `countersign doctor`: what is wrong, and the command that mends it. It changes nothing.

mod storage;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use countersign_client::{Approver, Home, Reason, Result, v1};
use countersign_proto::identity::Role;
use serde_json::json;

use super::Context;
use crate::access::Access;
use crate::local::ConfigFile;
use crate::output::{BAD, COMMAND, Exit, FAINT, GOOD, counted, plain, styled};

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

pub async fn run(args: Args, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let home = &access.home;
    let mut checks = vec![check_home(home)];
    let host_config = args.config.for_host(home);
    checks.push(
        match (
            args.config
                .for_broker(home)
                .err()
                .or(host_config.as_ref().err().cloned()),
            args.config.path(home),
        ) {
            (Some(failure), _) => check(
                "configuration",
                false,
                failure,
                "Correct the file, then run `countersign policy check`.",
            ),
            (None, Some(path)) => check("configuration", true, path.display(), ""),
            (None, None) => check("configuration", true, "no file, so the defaults apply", ""),
        },
    );
    let broker_config = args.config.for_broker(home).ok();
    checks.extend(storage::check_all(home, broker_config.as_ref()).await);
    let findings = countersign_host::diagnose(&host_config.unwrap_or_default()).await;
    checks.extend(
        findings
            .into_iter()
            .map(|found| check(found.name, found.ok, found.detail, &found.remedy)),
    );
    let unusable = super::identity::in_home(home)
        .into_iter()
        .filter_map(|(_, loaded)| loaded.err());
    checks.extend(unusable.map(|failure| check("identity", false, failure, "")));
    checks.extend(check_broker(access).await);

    for Check {
        name,
        ok,
        detail,
        remedy,
    } in &checks
    {
        let mark = if *ok {
            styled(GOOD, "ok   ")
        } else {
            styled(BAD, "FAIL ")
        };
        let mut lines = detail.lines();
        out.line(
            mark.styled(FAINT, format!("{name:18}"))
                .plain(lines.next().unwrap_or_default()),
        );
        lines.for_each(|line| out.line(plain(format!("{:23}{line}", ""))));
        remedy
            .lines()
            .for_each(|line| out.line(plain(" ".repeat(23)).styled(COMMAND, line)));
    }
    let faults = checks.iter().filter(|check| !check.ok).count();
    out.blank();
    out.line(plain(if faults == 0 {
        "Nothing is wrong.".into()
    } else {
        format!("{} to mend.", counted(faults, "problem"))
    }));
    out.value(&json!({ "ok": faults == 0, "checks": checks }));
    Ok(if faults == 0 {
        Exit::Done
    } else {
        Exit::Failed
    })
}

fn check_home(home: &Home) -> Check {
    let path = home.path().display();
    let elsewhere = "Set COUNTERSIGN_HOME to a folder of your own.";
    match std::fs::metadata(home.path()) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            check("home", true, format!("{path}, made on first use"), "")
        }
        Err(error) => check("home", false, format!("{path}: {error}"), elsewhere),
        Ok(found) if !found.is_dir() => {
            check("home", false, format!("{path} is not a folder"), elsewhere)
        }
        Ok(found) if found.permissions().mode() & 0o022 != 0 => check(
            "home",
            false,
            format!("other users can write to {path}"),
            &format!("chmod 700 '{path}'"),
        ),
        Ok(_) if rustix::fs::access(home.path(), rustix::fs::Access::WRITE_OK).is_err() => check(
            "home",
            false,
            format!("{path} cannot be written"),
            elsewhere,
        ),
        Ok(_) => check("home", true, path, ""),
    }
}

async fn check_broker(access: &Access) -> Vec<Check> {
    let targets = match targets(access).await {
        Ok(targets) => targets,
        // `mcp` and `demo` start their own, so a local broker that does not run is no fault.
        Err(failure) if failure.reason() == Reason::BrokerUnavailable && access.is_local() => {
            return vec![check(
                "broker",
                true,
                "none runs on this machine",
                "Start one with `countersign up`.",
            )];
        }
        Err(failure) => return vec![check("broker", false, failure, "")],
    };
    let mut checks = vec![check(
        "broker",
        true,
        access.address().unwrap_or_default(),
        "",
    )];
    let full_hosts: BTreeSet<&String> = targets
        .iter()
        .flat_map(|target| &target.hosts)
        .filter(|host| host.storage_full)
        .map(|host| &host.name)
        .collect();
    checks.extend(full_hosts.into_iter().map(|name| {
        let detail = "its disk is full, or the last write to its journal failed";
        check(
            &format!("host {name}"),
            false,
            detail,
            "Free some space on that host.",
        )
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
        checks.push(check(
            &format!("target {}", target.name),
            target.ready,
            detail,
            "",
        ));
    }
    checks
}

/// Asks as whichever role is at hand.
async fn targets(access: &Access) -> Result<Vec<v1::Target>> {
    access.address()?;
    match access
        .credentials(Role::Agent)
        .map(|credentials| credentials.principal().role)
    {
        Ok(Role::Agent) => Ok(access.agent().await?.targets().await?.targets),
        // A host may ask nothing, so all that can be shown is that it gets through.
        _ if access
            .credentials(Role::Host)
            .is_ok_and(|host| host.principal().role == Role::Host) =>
        {
            access
                .credentials(Role::Host)?
                .connect(&access.address()?)
                .await
                .map(|_| Vec::new())
        }
        _ => Ok(Approver::new(access.overseer(Role::Approver).await?)
            .survey(false, 1)
            .await?
            .1),
    }
}
