//! `countersign login`: a person signs a persistent profile in to a site.

use std::time::Duration;

use countersign_client::v1::{Control, Controller, SessionState, SiteData};
use countersign_client::{Agent, Approver, Failure, Reason, Result, Session, action};
use serde_json::json;

use super::Context;
use crate::keyboard::Keyboard;
use crate::output::{BOLD, GOOD, Output, WARY, counted, plain, styled};
use crate::signals::{self, Stop};

pub async fn run(
    approver: &Approver,
    profile: &str,
    url: &str,
    context: &Context<'_>,
) -> Result<()> {
    let out = context.out;
    countersign_proto::origin::page_url(url)?;
    let agent = context.access.agent().await?;
    require_persistent(&agent, profile).await?;

    // A terminal that is closed must not leave the profile taken.
    let (mut stop, mut hang_up) = (Stop::listen()?, signals::reloads()?);
    let interrupted = || {
        let why = "Interrupted. The profile keeps what was done so far.";
        Err(Failure::new(Reason::Canceled, why))
    };
    let session = agent.open(profile).await?;
    let signed_in = tokio::select! {
        signed_in = sign_in(&session, approver, url, out) => signed_in,
        () = stop.requested() => interrupted(),
        _ = hang_up.recv() => interrupted(),
    };

    // Closing is what writes the browser's state to the profile and frees it for agents.
    let closed = session.close().await;
    let kept = signed_in?;
    closed?;
    report(profile, kept, out);
    Ok(())
}

fn report(profile: &str, kept: Option<[Vec<SiteData>; 2]>, out: &Output) {
    let outlook = format!("Sessions of the profile {profile} now start where you left off.");
    let Some([before, after]) = kept else {
        let caveat = "The host could not say what that holds.";
        out.line(styled(GOOD, "Saved. ").plain(format!("{outlook} {caveat}")));
        return out.value(&json!({ "profile": profile, "saved": true }));
    };

    let changed: Vec<_> = after.iter().filter(|site| !before.contains(site)).collect();
    if changed.is_empty() {
        out.line(
            styled(WARY, "No sign-in was seen. ").plain(
                "No site set a cookie or changed its local storage while you had the browser.",
            ),
        );
    } else {
        out.line(
            styled(GOOD, "Saved. ").plain(format!("{outlook} These sites changed what they keep:")),
        );
    }
    for site in &changed {
        let cookies = counted(site.cookies as usize, "cookie");
        let items = counted(site.stored_items as usize, "stored item");
        out.say(format!("  {}: {cookies}, {items}", site.site));
    }

    let describe = |site: &&SiteData| json!({ "site": site.site, "cookies": site.cookies, "stored_items": site.stored_items });
    let changed: Vec<_> = changed.iter().map(describe).collect();
    out.value(
        &json!({ "profile": profile, "saved": !changed.is_empty(), "changed_sites": changed }),
    );
}

async fn require_persistent(agent: &Agent, name: &str) -> Result<()> {
    let targets = agent.targets().await?.targets;
    let mut profiles = targets.into_iter().flat_map(|target| target.profiles);
    if profiles.any(|profile| profile.name == name && profile.storage == "persistent") {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "There is no persistent profile {name}, so a sign-in would not be kept. Put this in the broker's \
         configuration, then run `countersign policy reload`:\n    [profiles.{name}]\n    storage = \"persistent\""
    )))
}

/// What the browser kept before the person had it, and after. `None` if the host cannot say.
async fn sign_in(
    session: &Session,
    approver: &Approver,
    url: &str,
    out: &Output,
) -> Result<Option<[Vec<SiteData>; 2]>> {
    let _ = session.act(action::navigate(url)).await?.succeeded()?;
    // A sign-in page sets cookies of its own, which are no sign of a sign-in.
    let before = approver.site_data(session.id()).await.ok();
    hand_over(session, approver, out).await?;
    let after = approver.site_data(session.id()).await.ok();

    Ok(before.zip(after).map(<[_; 2]>::from))
}

async fn hand_over(session: &Session, approver: &Approver, out: &Output) -> Result<()> {
    // Not a request for help, which would call every other approver to this person's sign-in.
    approver.control(session.id(), Control::TakeOver).await?;
    let link = approver.console_link(Some(session.id())).await?;
    out.remark(plain("Open this link and sign in to the site:"));
    out.remark(styled(BOLD, format!("  {}", link.url)));
    let how_to_end = "Then press \"Hand back\" in the console, or Enter here.";
    out.remark(plain(how_to_end));

    let mut keyboard = Keyboard::new();
    let record = tokio::select! {
        record = session.wait_for_release(Duration::from_secs(86_400)) => record?,
        Some(_) = keyboard.answer() => return Ok(()),
    };
    if (record.state(), record.controller()) == (SessionState::Ready, Controller::ResumePending) {
        return Ok(());
    }

    let cause = record.end_cause.map(|cause| format!(" {}", cause.message));
    let cause = cause.unwrap_or_default();
    let why = format!("The browser was never handed back.{cause} Run `login` again.");
    Err(Failure::new(Reason::SessionEnded, why))
}
