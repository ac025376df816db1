//! What a user does with a sign-in link: drives one browser, in the name of the approver who made
//! the link, and can reach nothing else of the console.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use countersign_proto::Failure;
use countersign_proto::certificate::Certified;
use countersign_proto::identity::Role;
use countersign_proto::time::timestamp;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::browser_service_server::BrowserService;
use countersign_proto::v1::*;
use serde_json::{Value, json};

use super::Console;
use super::calls::{Answer, Token, from};
use crate::api::Api;
use crate::ledger::SignInLink;
use crate::saved_sign_ins::{self, LINK_AGENT, SavedSignIn, spent};

/// From the start of a visit. Enough to wait for a code by mail.
const VISIT: Duration = Duration::from_mins(30);

/// The session of a link. It holds the user's sign-in, so it is closed unless the user gets it.
struct Browser {
    api: Api,
    maker: Certified,
    user: String,
    /// Empty once it is the user's.
    session_id: String,
}

/// What the link is for. This does not spend it.
pub async fn inspect(State(console): State<Console>, Token(token): Token) -> Answer {
    let (saved, link, _) = console.link(&token).await?;
    Ok(Json(describe(&saved, &link)))
}

/// Opens the browser, and trades the link for a token that only this page has.
pub async fn start(State(console): State<Console>, Token(token): Token) -> Answer {
    let (mut saved, link, maker) = console.link(&token).await?;
    if !link.session_id.is_empty() {
        return Err(spent().into());
    }

    // In a task, so that a page that leaves meanwhile leaves no browser behind.
    let (api, sign_in) = (console.api.clone(), saved.sign_in.clone());
    let opening = tokio::spawn(Browser::open(api, maker.clone(), sign_in));
    let broke_off = |error| Failure::internal(format!("Opening the browser broke off: {error}."));
    let mut browser = opening.await.map_err(broke_off)??;
    browser.navigate(&link.url).await?;
    take_over(&console.api, &maker, &browser.session_id).await?;

    let session_id = browser.session_id.clone();
    let link = SignInLink { session_id, ..link };
    let mut answer = describe(&saved, &link);
    answer["token"] = json!(saved.set_link(link, VISIT));

    let (ledger, by) = (&console.api.0.ledger, maker.principal.to_string());
    saved.save(ledger, "sign_in.link_used", &by).await?;
    browser.session_id.clear();
    Ok(Json(answer))
}

/// Renews the takeover, unless an approver has paused or taken the browser.
pub async fn stay(State(console): State<Console>, Token(token): Token) -> Answer {
    let (maker, session_id) = console.visit(&token).await?;
    let request = GetTimelineRequest {
        session_id: session_id.clone(),
        page_size: 1,
        ..Default::default()
    };
    let timeline = console.api.get_timeline(from(&maker, request)).await;
    let session = timeline.map_err(Failure::from)?.into_inner().session;

    let handoff = session.and_then(|session| session.handoff);
    if handoff.is_none_or(|handoff| handoff.holder != maker.principal.name) {
        return Err(spent().into());
    }
    take_over(&console.api, &maker, &session_id).await?;
    Ok(Json(json!({})))
}

/// Closes the browser, which saves what it holds, and ends the link.
pub async fn finish(State(console): State<Console>, Token(token): Token) -> Answer {
    let (mut saved, link, maker) = console.link(&token).await?;
    if link.session_id.is_empty() {
        return Err(spent().into());
    }
    close(&console.api, &maker, &saved.sign_in.user, link.session_id).await?;

    saved.sign_in.finish_time = Some(timestamp(SystemTime::now()));
    saved.link = None;
    let (ledger, by) = (&console.api.0.ledger, maker.principal.to_string());
    saved.save(ledger, "sign_in.finished", &by).await?;
    Ok(Json(json!({})))
}

impl Console {
    /// In whose name a visitor acts, and the one session that they may see and drive.
    pub(super) async fn visit(&self, token: &str) -> Result<(Certified, String), Failure> {
        let (_, link, maker) = self.link(token).await?;
        match link.session_id.is_empty() {
            true => Err(spent()),
            false => Ok((maker, link.session_id)),
        }
    }

    /// A link ends with its maker's right to the profile.
    async fn link(&self, token: &str) -> Result<(SavedSignIn, SignInLink, Certified), Failure> {
        let (saved, link, maker) = saved_sign_ins::by_token(&self.api.0.ledger, token).await?;
        self.api.admit_overseer(&maker)?;

        let policy = self.api.0.sessions.policy();
        let profile = policy.get(&saved.sign_in.profile);
        match profile.is_some_and(|it| it.is_per_user() && it.admits(&maker.principal)) {
            true => Ok((saved, link, maker)),
            false => Err(spent()),
        }
    }
}

impl Browser {
    async fn open(api: Api, maker: Certified, sign_in: SignIn) -> Result<Self, Failure> {
        let request = OpenSessionRequest {
            owner: owner(&sign_in.user),
            profile: sign_in.profile,
            ..Default::default()
        };
        let opened = api.open_session(from(&link_agent(&maker), request)).await?;

        Ok(Self {
            session_id: opened.into_inner().session.unwrap_or_default().session_id,
            user: sign_in.user,
            api,
            maker,
        })
    }

    async fn navigate(&self, url: &str) -> Result<(), Failure> {
        let kind = action::Kind::Navigate(Navigate { url: url.into() });
        let request = ActRequest {
            owner: owner(&self.user),
            session_id: self.session_id.clone(),
            request_id: "open".into(),
            action: Some(Action { kind: Some(kind) }),
            ..Default::default()
        };
        let acted = self
            .api
            .act(from(&link_agent(&self.maker), request))
            .await?;

        let asks =
            "The profile asks before it opens this site. Add the site to its `known_origins`.";
        let outcome = acted.into_inner().invocation.and_then(|it| it.outcome);
        let outcome = outcome.ok_or_else(|| Failure::invalid(asks))?;
        outcome.failure.map_or(Ok(()), Err)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let id = std::mem::take(&mut self.session_id);
        if !id.is_empty() {
            let (api, maker, user) = (self.api.clone(), self.maker.clone(), self.user.clone());
            tokio::spawn(async move { close(&api, &maker, &user, id).await });
        }
    }
}

async fn take_over(api: &Api, maker: &Certified, session_id: &str) -> Result<(), Failure> {
    let request = ControlSessionRequest {
        session_id: session_id.to_owned(),
        control: Control::TakeOver.into(),
    };
    api.control_session(from(maker, request)).await?;
    Ok(())
}

/// Fails if the browser was lost, and with it perhaps the user's last steps.
async fn close(
    api: &Api,
    maker: &Certified,
    user: &str,
    session_id: String,
) -> Result<(), Failure> {
    let request = CloseSessionRequest {
        owner: owner(user),
        session_id,
    };
    let closed = api.close_session(from(&link_agent(maker), request)).await?;

    let session = closed.into_inner().session.unwrap_or_default();
    match session.state() {
        SessionState::Closed | SessionState::Expired => Ok(()),
        _ => Err(Failure::new(
            Reason::SessionEnded,
            "The browser was cut off, so your sign-in may not be saved. Ask for a new link.",
        )),
    }
}

fn describe(saved: &SavedSignIn, link: &SignInLink) -> Value {
    json!({ "user": saved.sign_in.user, "url": link.url, "session_id": link.session_id })
}

fn link_agent(maker: &Certified) -> Certified {
    let mut agent = maker.clone();
    agent.principal.role = Role::Agent;
    agent.principal.name = LINK_AGENT.to_owned();
    agent
}

fn owner(user: &str) -> Option<Owner> {
    Some(Owner {
        actor_id: user.to_owned(),
        ..Default::default()
    })
}
