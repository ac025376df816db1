//! The commands that show and take back what has been delegated: grants, budgets and passkeys.

use countersign_client::v1::{Budget, Grant, Passkey};
use countersign_client::{Approver, Result};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::time::{from_wire, system_time};
use serde_json::json;

use super::Context;
use crate::output::{Exit, GOOD, Output, styled};
use crate::terms;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the grants that are in force, with their uses
    Grants {
        #[command(subcommand)]
        change: Option<GrantChange>,
    },
    /// Show each rule's budget, and how much of it is spent
    Budgets {
        #[command(subcommand)]
        change: Option<BudgetChange>,
    },
    /// List your passkeys, or as an admin everyone's. The console adds them
    Passkeys {
        #[command(subcommand)]
        change: Option<PasskeyChange>,
    },
}

#[derive(clap::Subcommand)]
pub enum GrantChange {
    /// End a grant, so that the next such action asks
    Revoke { grant_id: String },
}

#[derive(clap::Subcommand)]
pub enum BudgetChange {
    /// After a restore, go on from what the backup says is spent
    Resume,
}

#[derive(clap::Subcommand)]
pub enum PasskeyChange {
    /// Remove a passkey
    Remove { passkey_id: String },
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let out = context.out;
        let role = match self {
            Self::Budgets { change: Some(_) } | Self::Passkeys { .. } => Role::Admin,
            Self::Budgets { change: None } | Self::Grants { .. } => Role::Approver,
        };
        let approver = Approver::new(context.access.overseer(role).await?);

        match self {
            Self::Grants { change: None } => list_grants(&approver.grants().await?, out)?,
            Self::Grants {
                change: Some(GrantChange::Revoke { grant_id }),
            } => {
                let grant = approver.revoke_grant(&grant_id).await?;
                out.value(&to_value(&grant)?);
                out.line(styled(GOOD, "Revoked: ").plain(&grant.covers));
            }
            Self::Budgets { change } => {
                if change.is_some() {
                    approver.resume_budgets().await?;
                }
                list_budgets(&approver.budgets().await?, out)?;
            }
            Self::Passkeys { change: None } => list_passkeys(&approver.passkeys().await?, out)?,
            Self::Passkeys {
                change: Some(PasskeyChange::Remove { passkey_id }),
            } => {
                approver.remove_passkey(&passkey_id).await?;
                out.value(&json!({ "removed": passkey_id }));
                out.line(styled(GOOD, "Removed. ").plain("It no longer signs in or approves."));
            }
        }
        Ok(Exit::Done)
    }
}

fn list_grants(grants: &[Grant], out: &Output) -> Result<()> {
    out.value(&grants.iter().map(to_value).collect::<Result<_>>()?);
    if grants.is_empty() {
        out.say("No grant is in force.");
        return Ok(());
    }

    let rows = grants.iter().cloned().map(|grant| {
        let uses = match grant.max_uses {
            0 => grant.uses.to_string(),
            most => format!("{} of {most}", grant.uses),
        };
        let within = if grant.session_id.is_empty() {
            "any"
        } else {
            "one"
        };
        let agent = terms::agent(&grant);
        [
            grant.grant_id,
            uses,
            within.into(),
            agent,
            grant.profile,
            grant.approver,
            grant.covers,
        ]
    });
    out.table(
        [
            "GRANT", "USES", "SESSION", "AGENT", "PROFILE", "BY", "COVERS",
        ],
        rows,
    );
    Ok(())
}

fn list_budgets(budgets: &[Budget], out: &Output) -> Result<()> {
    out.value(&budgets.iter().map(to_value).collect::<Result<_>>()?);
    if budgets.is_empty() {
        out.say("No rule has a budget.");
        return Ok(());
    }

    let rows = budgets.iter().cloned().map(|budget| {
        let period = humantime::format_duration(from_wire(budget.period));
        let spent = match budget.in_doubt {
            _ if budget.sum.is_empty() => String::new(),
            true => format!("at least {} of {} in {period}", budget.spent, budget.sum),
            false => format!("{} of {} in {period}", budget.spent, budget.sum),
        };
        let field = format!("{} {}", budget.field, budget.currency);
        [
            budget.profile,
            budget.rule.to_string(),
            field,
            budget.each,
            spent,
            budget.request,
        ]
    });
    out.table(
        ["PROFILE", "RULE", "FIELD", "EACH", "SPENT", "REQUEST"],
        rows,
    );

    if !out.is_json() && budgets.iter().any(|budget| budget.in_doubt) {
        out.hint("The ledger was restored, so these ask. `countersign budgets resume` ends that.");
    }
    Ok(())
}

fn list_passkeys(passkeys: &[Passkey], out: &Output) -> Result<()> {
    out.value(&passkeys.iter().map(to_value).collect::<Result<_>>()?);
    if passkeys.is_empty() {
        out.say("There is no passkey. Add one in the console.");
        return Ok(());
    }

    let time = |time| humantime::format_rfc3339_seconds(system_time(Some(time))).to_string();
    let rows = passkeys.iter().cloned().map(|passkey| {
        let [added, used] = [passkey.create_time, passkey.last_use_time].map(|it| it.map(time));
        let used = used.unwrap_or("never".into());
        [
            passkey.passkey_id,
            passkey.holder,
            added.unwrap_or_default(),
            used,
            passkey.label,
        ]
    });
    out.table(["PASSKEY", "IDENTITY", "ADDED", "SIGNED IN", "NAME"], rows);
    Ok(())
}
