//! `countersign ca`: replaces the broker's own CA.

use countersign_client::v1::{RotateAuthorityResponse, RotationStep};
use countersign_client::{Connection, Result};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;

use super::Context;
use super::identity::in_home;
use crate::access::Access;
use crate::output::{COMMAND, Exit, Output, plain};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    step: Option<Step>,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Make a new CA, to which each identity moves when it is next used
    Rotate,
    /// Stop trusting the old CA
    Finish {
        /// Also if identities have not moved. They must then pair again
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(args: Args, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let (step, force) = match args.step {
        None => (RotationStep::Unspecified, false),
        Some(Step::Rotate) => (RotationStep::Begin, false),
        Some(Step::Finish { force }) => (RotationStep::Finish, force),
    };
    let admin = access.admin().await?;
    let mut status = admin.rotate_authority(step, force).await?;

    if step != RotationStep::Unspecified {
        renew_home(access).await?;
        status = admin
            .rotate_authority(RotationStep::Unspecified, false)
            .await?;
    }
    out.value(&to_value(&status)?);
    describe(status, out);
    Ok(Exit::Done)
}

/// Connecting is what moves an identity. One that fails to stays on the list of those that wait.
async fn renew_home(access: &Access) -> Result<()> {
    let address = access.address_for(Role::Admin)?;
    for (_, identity) in in_home(&access.home) {
        if let Ok(identity) = identity {
            let _ = Connection::open(&address, &identity).await;
        }
    }
    Ok(())
}

fn describe(status: RotateAuthorityResponse, out: &Output) {
    out.say(format!("CA      {}", status.sha256));
    if status.next_sha256.is_empty() {
        return;
    }
    out.say(format!("New CA  {}", status.next_sha256));
    out.blank();

    if status.waiting.is_empty() {
        let next = plain("Every known identity has moved. Next: ");
        return out.line(next.styled(COMMAND, "countersign ca finish"));
    }
    out.say("These move when they next connect, or within a minute if they are running:");
    let rows = status.waiting.into_iter();
    out.table(
        ["TENANT", "ROLE", "NAME"],
        rows.map(|it| [it.tenant, it.role, it.name]),
    );
}
