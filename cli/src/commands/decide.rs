//! The commands with which a person decides.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use countersign_client::v1::{self, Invocation, InvocationState};
use countersign_client::{Approver, Decision, Failure, Reach, Reason, Result};
use countersign_proto::identity::Role;
use countersign_proto::json::to_value;
use countersign_proto::subject::Subject;
use futures_util::StreamExt;
use serde_json::json;

use super::Context;
use crate::card::{card, full_card, has_more, page_warning, receipt};
use crate::decision::{follow, until_answered};
use crate::keyboard::{Keyboard, is_yes};
use crate::output::{BAD, BOLD, COMMAND, Exit, FAINT, GOOD, Output, WARY, plain, styled};
use crate::terms;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the actions that wait for a decision, with their evidence
    Approvals {
        /// Keep running, and show each new action and request for help
        #[arg(long)]
        watch: bool,
        /// Show long values whole
        #[arg(long)]
        full: bool,
        /// Show only this action, in any state
        #[arg(conflicts_with = "watch")]
        action_id: Option<String>,
        /// Save the files that the action would send, and the picture of its page, in this folder
        #[arg(long, value_name = "FOLDER", requires = "action_id")]
        save: Option<std::path::PathBuf>,
    },
    /// Let an action run, once
    Approve {
        action_id: String,
        /// Approve only if the action has this hash
        #[arg(long)]
        hash: Option<String>,
        /// Also grant what the card calls grantable, for the rest of the session
        #[arg(long)]
        for_session: bool,
        /// Also grant it, for this many uses with this one
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
        uses: Option<u32>,
        /// Also grant it, in any session, until the grant is revoked
        #[arg(long, conflicts_with_all = ["for_session", "uses"])]
        always: bool,
        /// The person who decided, if the identity is shared
        #[arg(long, value_name = "NAME")]
        person: Option<String>,
    },
    /// Cancel an action
    Deny {
        action_id: String,
        /// Why. The agent reads it
        #[arg(long)]
        reason: Option<String>,
        /// The person who decided, if the identity is shared
        #[arg(long, value_name = "NAME")]
        person: Option<String>,
    },
    /// Ask about each waiting action in turn, and wait for more
    Review,
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let Context { out, access } = context;
        let acting_for = async |person: Option<String>| -> Result<Approver> {
            let approver = access.approver().await?;
            Ok(approver.on_behalf_of(person.unwrap_or_default()))
        };

        match self {
            Self::Approvals { watch, full, .. } if watch => self::watch(context, full).await?,
            Self::Approvals {
                full,
                action_id,
                save,
                ..
            } => {
                let approver = Approver::new(access.overseer(Role::Approver).await?);
                let pending = match action_id {
                    Some(id) => vec![approver.action(&id).await?],
                    None => approver.pending().await?,
                };
                out.value(&pending.iter().map(to_value).collect::<Result<_>>()?);
                pending.iter().for_each(|record| offer(record, full, out));
                if let (Some(folder), [record]) = (save, &pending[..]) {
                    super::card_files::save(&approver, record, &folder, out).await?;
                }
                if pending.is_empty() {
                    out.say("Nothing waits for a decision.");
                }
            }
            Self::Approve {
                action_id,
                hash,
                for_session,
                uses,
                always,
                person,
            } => {
                let approver = acting_for(person).await?;
                let hash = match hash {
                    Some(hash) => hash,
                    None => approver.action(&action_id).await?.action_hash,
                };
                let reach = match (for_session, uses) {
                    (true, Some(uses)) => Some(Reach::UsesInSession(uses)),
                    (false, Some(uses)) => Some(Reach::Uses(uses)),
                    (true, None) => Some(Reach::Session),
                    (false, None) => always.then_some(Reach::Always),
                };
                let record = approve(&approver, &action_id, &hash, reach).await?;
                out.lines(card(&record));
                report(&record, out)?;
                tell_answer(&approver, record, out).await;
            }
            Self::Deny {
                action_id,
                reason,
                person,
            } => {
                let (approver, reason) = (acting_for(person).await?, reason.unwrap_or_default());
                let record = approver.deny(&action_id, &reason).await?;
                report(&record, out)?;
            }
            Self::Review if out.is_json() => {
                let why = "`review` asks questions. For JSON, use `countersign approvals --watch`.";
                return Err(Failure::invalid(why));
            }
            Self::Review => review(context).await?,
        }
        Ok(Exit::Done)
    }
}

async fn approve(
    approver: &Approver,
    id: &str,
    hash: &str,
    reach: Option<Reach>,
) -> Result<Invocation> {
    match reach {
        Some(reach) => approver.grant(id, hash, reach).await,
        None => approver.approve_hash(id, hash, Decision::Once).await,
    }
}

fn offer(record: &Invocation, full: bool, out: &Output) {
    let draw = if full { full_card } else { card };
    out.lines(draw(record));
    if record.state() != InvocationState::Prepared {
        return;
    }

    let approve = format!("countersign approve {}", record.action_id);
    let offer = plain("  ").styled(COMMAND, approve);
    out.line(offer.styled(FAINT, "  or deny"));
    if let Some(grant) = grantable(record) {
        let always = if grant.session_only { "" } else { ", --always" };
        let flags = format!("  To grant it too, add --uses N, --for-session{always}");
        out.line(styled(FAINT, flags));
    }
    out.blank();
}

fn grantable(record: &Invocation) -> Option<&v1::GrantOffer> {
    let offer = record.grant_offer.as_ref();
    offer.filter(|offer| !offer.scopes.is_empty() && record.approval.is_none())
}

fn report(record: &Invocation, out: &Output) -> Result<()> {
    out.value(&to_value(record)?);

    let prepared = record.prepared.as_ref();
    let binding = prepared.and_then(|prepared| prepared.binding.as_ref());
    let subject = binding.and_then(|binding| binding.subject());
    let grant = record.approval.as_ref().and_then(|it| it.grant.as_ref());
    let terms = match (grant, subject) {
        (Some(grant), _) => terms::granted(grant),
        (None, Some(Subject::Write(_))) => "This is sent once.".into(),
        (None, _) => "It runs once, and only if none of this has changed.".into(),
    };
    out.line(match record.state() {
        InvocationState::Canceled => styled(BAD, "Canceled: ").plain(&record.summary),
        InvocationState::Prepared if record.approval.is_none() => styled(WARY, "Noted. ").plain(
            format!("It still waits, since it needs {}.", terms::needs(record)),
        ),
        InvocationState::Prepared if !record.page_change.is_empty() => styled(WARY, "Approved. ")
            .plain("Its page has changed, so it is refused unless that changes back."),
        InvocationState::Prepared | InvocationState::Accepted => {
            styled(GOOD, "Approved. ").plain(terms)
        }
        _ if grant.is_some() => styled(GOOD, "Approved. ").plain(terms),
        _ => styled(GOOD, "Approved earlier. ").plain("It has ended, and does not run again."),
    });
    Ok(())
}

/// Approval alone sends a write, so its approver can hear at once what the site made of it.
async fn tell_answer(approver: &Approver, record: Invocation, out: &Output) {
    if !out.is_json() && record.state() == InvocationState::Accepted {
        out.lines(receipt(&until_answered(approver, record).await));
    }
}

/// What is new to a person who follows the inbox, across restarts of the broker.
struct Inbox<'a> {
    context: &'a Context<'a>,
    approver: Approver,
    /// The ids in the last list, so this is as bounded as the list, each with whether its page had
    /// changed.
    seen: HashMap<String, bool>,
}

enum News {
    Approval(Box<Invocation>),
    /// The page of an action that was shown before has changed, or changed back.
    Page(Box<Invocation>),
    Help(Box<v1::Session>),
}

impl<'a> Inbox<'a> {
    async fn open(context: &'a Context<'a>) -> Result<Self> {
        let approver = Approver::new(context.access.overseer(Role::Approver).await?);
        Ok(Self {
            context,
            approver,
            seen: HashMap::new(),
        })
    }

    async fn next(&mut self) -> Result<News> {
        let mut warned = false;
        loop {
            match self.next_on_this_connection().await {
                Err(failure) if failure.reason() == Reason::BrokerUnavailable => {}
                other => return other,
            }
            if !std::mem::replace(&mut warned, true) {
                let note =
                    styled(WARY, "note: ").plain("The broker is out of reach. Still trying.");
                self.context.out.remark(note);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Ok(connection) = self.context.access.overseer(Role::Approver).await {
                self.approver = Approver::new(connection);
            }
        }
    }

    async fn next_on_this_connection(&mut self) -> Result<News> {
        let mut lists = pin!(self.approver.watch().await?);
        while let Some(list) = lists.next().await.transpose()? {
            let mut listed = Vec::new();
            for record in list.invocations {
                listed.push((record.action_id.clone(), News::Approval(record.into())));
            }
            for session in list.help_requests {
                listed.push((session.session_id.clone(), News::Help(session.into())));
            }

            self.seen
                .retain(|seen, _| listed.iter().any(|(id, _)| id == seen));
            for (id, news) in listed {
                let changed = matches!(&news, News::Approval(it) if !it.page_change.is_empty());
                match (self.seen.insert(id, changed), news) {
                    (None, news) => return Ok(news),
                    (Some(was), News::Approval(record)) if was != changed => {
                        return Ok(News::Page(record));
                    }
                    (Some(_), _) => {}
                }
            }
        }
        let why = "The broker has stopped.";
        Err(Failure::new(Reason::BrokerUnavailable, why))
    }
}

async fn watch(context: &Context<'_>, full: bool) -> Result<()> {
    let (out, mut inbox) = (context.out, Inbox::open(context).await?);
    let banner = "Watching for actions that need a decision. Ctrl-C stops.";
    out.line(styled(FAINT, banner));

    while !out.is_closed() {
        match inbox.next().await? {
            News::Approval(record) => {
                out.value(&json!({ "approval": to_value(&*record)? }));
                offer(&record, full, out);
            }
            // Not as `approval`, which a program takes for a new action.
            News::Page(record) => {
                let (action_id, change) = (&record.action_id, &record.page_change);
                out.value(&json!({ "page_change": { "action_id": action_id, "change": change } }));
                out.line(styled(WARY, "┌ ").styled(BOLD, action_id));
                tell_page_change(&record, out);
                out.blank();
            }
            News::Help(session) => offer_help(&session, out)?,
        }
    }
    Ok(())
}

fn tell_page_change(record: &Invocation, out: &Output) {
    out.lines(page_warning(record));
    if record.page_change.is_empty() {
        out.line(styled(WARY, "│ ").plain("The page is again as the card shows it."));
    }
}

fn offer_help(session: &v1::Session, out: &Output) -> Result<()> {
    out.value(&json!({ "help": to_value(session)? }));
    let prompt = session.handoff.clone().unwrap_or_default().prompt;
    let prompt = countersign_proto::text::quoted(&prompt);
    let console = format!("countersign console {}", session.session_id);

    out.line(styled(WARY, format!("{} needs help: ", session.agent)).plain(prompt));
    out.line(plain("  ").styled(COMMAND, console));
    out.blank();
    Ok(())
}

async fn review(context: &Context<'_>) -> Result<()> {
    let (out, mut inbox) = (context.out, Inbox::open(context).await?);
    let mut keyboard = Keyboard::new();
    let banner = "Waiting for actions that need a decision. Ctrl-C stops.";
    out.line(styled(FAINT, banner));

    while !out.is_closed() {
        let record = match inbox.next().await? {
            News::Approval(record) => record,
            News::Page(_) => continue,
            News::Help(session) => {
                offer_help(&session, out)?;
                continue;
            }
        };
        out.lines(card(&record));
        let choice = consider(&record, &inbox.approver, &mut keyboard, out).await;
        let (id, approver) = (&record.action_id, &inbox.approver);
        let decided = match choice {
            Choice::Approve(reach) => Some(approve(approver, id, &record.action_hash, reach).await),
            Choice::Deny(reason) => Some(approver.deny(id, &reason).await),
            Choice::Skip => None,
            Choice::Leave => return Ok(()),
        };
        match decided {
            Some(Ok(record)) => {
                report(&record, out)?;
                tell_answer(approver, record, out).await;
            }
            Some(Err(failure)) => out.line(styled(BAD, "Not decided. ").plain(failure)),
            None => {}
        }
        out.blank();
    }
    Ok(())
}

enum Choice {
    Approve(Option<Reach>),
    Deny(String),
    Skip,
    Leave,
}

/// Asks until the person has chosen or the action no longer waits, and again when its page changes.
async fn consider(
    record: &Invocation,
    approver: &Approver,
    keyboard: &mut Keyboard,
    out: &Output,
) -> Choice {
    let mut record = record.clone();
    loop {
        let changed = !record.page_change.is_empty();
        let is_news = |now: &Invocation| now.page_change.is_empty() == changed;
        let news = tokio::select! {
            choice = ask(&record, keyboard, out) => return choice,
            news = follow(approver, &record.action_id, is_news) => news,
        };
        let Some(news) = news else {
            out.hint("It no longer waits.");
            return Choice::Skip;
        };
        record = news;
        out.blank();
        tell_page_change(&record, out);
    }
}

async fn ask(record: &Invocation, keyboard: &mut Keyboard, out: &Output) -> Choice {
    let more = if has_more(record) { " [m]ore," } else { "" };
    let always = grantable(record).map_or("", |_| " [a]lways in this session at any amount,");
    loop {
        let choices = format!("{more} [y]es,{always} [n]o and why, [s]kip:");
        out.prompt(styled(BOLD, "Approve?").styled(FAINT, choices));
        let Some(answer) = keyboard.answer().await else {
            return Choice::Leave;
        };
        let (word, reason) = answer.split_once([' ', ',']).unwrap_or((&answer, ""));
        match word.to_ascii_lowercase().as_str() {
            // Only the bare word approves: "a bit much" must not.
            _ if is_yes(&answer) => return Choice::Approve(None),
            "a" | "always" if reason.is_empty() && !always.is_empty() => {
                return Choice::Approve(Some(Reach::Session));
            }
            "n" | "no" => return Choice::Deny(reason.trim().to_owned()),
            "s" | "skip" => return Choice::Skip,
            "m" | "more" => out.lines(full_card(record)),
            _ => {}
        }
    }
}
