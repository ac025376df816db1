//! `countersign explain`: why each request of a session was sent, dropped or held.
//!
//! What was held is in the session's timeline. What the host settled by itself is in the audit log.

use std::time::{Duration, SystemTime};

use countersign_client::v1::{
    AuditEntry, Dispatch, FieldNote, Invocation, InvocationState, SearchAuditRequest, Session,
    Write,
};
use countersign_client::{Approver, Failure, Reason, Result};
use countersign_proto::identity::Role;
use countersign_proto::text::clip;
use countersign_proto::time::{system_time, timestamp};
use serde::Serialize;
use serde_json::json;

use super::Context;
use crate::output::{BAD, BOLD, COMMAND, Exit, FAINT, GOOD, Output, WARY, plain, styled};

/// The host's last notes may be recorded after the session's end.
const AFTERMATH: Duration = Duration::from_mins(1);
const UNLISTED: &str = "Plain reads (GET, HEAD and OPTIONS) are not listed, and a request that the \
    host settled by itself is listed once, however often the page repeats it.";

#[derive(clap::Args)]
pub struct Args {
    /// [default: the newest session]
    session_id: Option<String>,
}

/// One request, and what became of it.
#[derive(Serialize)]
struct Item {
    #[serde(serialize_with = "rfc3339")]
    time: SystemTime,
    /// "sent", "held", "not_sent", "unknown", "dropped", "refused", "withheld" or "blocked".
    fate: &'static str,
    method: String,
    url: String,
    /// What the host took it for.
    reason: String,
    /// For a request that was held: the card, who decided, and the site's answer.
    action_id: Option<String>,
    summary: Option<String>,
    decision: Option<String>,
    answer: Option<String>,
    /// What a withheld request would have sent, without unchanged and technical fields.
    content: Vec<String>,
    /// A line for the profile that would let it through.
    rule: Option<String>,
}

pub async fn run(args: Args, Context { out, access }: &Context<'_>) -> Result<Exit> {
    let approver = Approver::new(access.overseer(Role::Approver).await?);
    let id = match args.session_id {
        Some(id) => id,
        None => newest(&approver).await?,
    };
    let (session, records) = timeline(&approver, &id).await?;
    let (entries, pruned) = entries(&approver, &session).await?;

    let mut items: Vec<Item> = records.iter().rev().flat_map(held).collect();
    items.extend(entries.iter().rev().filter_map(noted));
    if items.iter().all(|item| item.fate == "blocked") {
        // Under a profile that stops no request, the host notes none.
        items.extend(records.iter().rev().flat_map(made));
    }
    items.sort_by_key(|item| item.time);
    trace_withheld(&mut items, &records);

    let mut gaps: Vec<String> = entries.iter().rev().filter_map(gap).collect();
    if pruned && !entries.iter().any(|entry| entry.event == "session.opened") {
        gaps.insert(
            0,
            "Retention has removed the first entries of this session.".into(),
        );
    }

    if !holds_requests(&approver, &session.profile).await? {
        let gap = "The profile holds no requests, so what a page sends by itself may be missing.";
        gaps.push(gap.into());
    }

    out.value(&json!({
        "session_id": id, "profile": session.profile, "requests": items, "gaps": gaps, "note": UNLISTED,
    }));
    print(&session, &items, &gaps, out);
    Ok(Exit::Done)
}

async fn newest(approver: &Approver) -> Result<String> {
    let (mut sessions, _) = approver.survey(true, 1).await?;
    let none = || Failure::new(Reason::NotFound, "There has been no session yet.");
    Ok(sessions.pop().ok_or_else(none)?.session_id)
}

/// As the profile is now.
async fn holds_requests(approver: &Approver, name: &str) -> Result<bool> {
    let (_, targets) = approver.survey(false, 1).await?;
    let mut profiles = targets.iter().flat_map(|target| &target.profiles);
    let profile = profiles.find(|profile| profile.name == name);
    Ok(profile.is_none_or(|it| it.dry_run || !matches!(&*it.approval, "action" | "none")))
}

async fn timeline(approver: &Approver, id: &str) -> Result<(Session, Vec<Invocation>)> {
    let (mut records, mut token) = (Vec::new(), String::new());
    loop {
        let page = approver.timeline(id, &token).await?;
        records.extend(page.invocations);
        if page.next_page_token.is_empty() {
            return Ok((page.session.unwrap_or_default(), records));
        }
        token = page.next_page_token;
    }
}

/// The session's entries, newest first, and whether the search met what retention has removed.
async fn entries(approver: &Approver, session: &Session) -> Result<(Vec<AuditEntry>, bool)> {
    let end = session
        .end_time
        .map(|time| system_time(Some(time)) + AFTERMATH);
    let mut search = SearchAuditRequest {
        session_id: session.session_id.clone(),
        start_time: session.create_time,
        end_time: end.map(timestamp),
        page_size: 1000,
        ..SearchAuditRequest::default()
    };

    let mut entries = Vec::new();
    loop {
        let page = approver.search_audit(search.clone()).await?;
        entries.extend(page.entries);
        if page.next_page_token.is_empty() {
            return Ok((entries, page.pruned_time.is_some()));
        }
        search.page_token = page.next_page_token;
    }
}

/// The requests of a held write.
fn held(record: &Invocation) -> Vec<Item> {
    let binding = record.prepared.iter().flat_map(|it| &it.binding);
    let outcome = record.late_outcome.as_ref().or(record.outcome.as_ref());
    let mut answers: Vec<&Write> = outcome.iter().flat_map(|it| &it.writes).collect();

    let item = |request: &countersign_client::v1::RequestSummary| {
        let is_its = |write: &&Write| write.url == request.url && write.method == request.method;
        let answer = answers.iter().position(is_its).map(|at| answers.remove(at));
        let fate = match (answer, outcome.map(|outcome| outcome.dispatch())) {
            (Some(write), _) => fate_of(write),
            (None, None) if record.state() == InvocationState::Prepared => "held",
            (None, Some(Dispatch::NotDispatched)) => "not_sent",
            (None, Some(Dispatch::Dispatched)) if record.state() == InvocationState::Succeeded => {
                "sent"
            }
            (None, _) => "unknown",
        };

        Item {
            reason: request.reason.clone(),
            action_id: Some(record.action_id.clone()),
            summary: Some(record.summary.clone()),
            decision: Some(decision(record)),
            answer: answer.map(ToString::to_string),
            ..Item::new(
                system_time(record.create_time),
                fate,
                &request.method,
                &request.url,
            )
        }
    };
    binding.flat_map(|it| it.requests()).map(item).collect()
}

/// The writes of an action that nothing held.
fn made(record: &Invocation) -> Vec<Item> {
    let item = |write: &Write| Item {
        reason: "the profile does not hold requests".into(),
        action_id: Some(record.action_id.clone()),
        summary: Some(record.summary.clone()),
        decision: record.approval.is_some().then(|| decision(record)),
        answer: Some(write.to_string()),
        ..Item::new(
            system_time(record.accept_time),
            fate_of(write),
            &write.method,
            &write.url,
        )
    };
    record
        .outcome
        .iter()
        .flat_map(|it| &it.writes)
        .map(item)
        .collect()
}

/// The audit log says that a request was withheld, and its action's outcome says what was in it.
fn trace_withheld(items: &mut [Item], newest_first: &[Invocation]) {
    for record in newest_first.iter().rev() {
        for request in record.outcome.iter().flat_map(|it| &it.withheld) {
            let is_it = |item: &&mut Item| {
                (item.fate, &item.method, &item.url) == ("withheld", &request.method, &request.url)
                    && item.action_id.is_none()
            };
            let Some(item) = items.iter_mut().find(is_it) else {
                continue;
            };

            let is_routine = |note| matches!(note, FieldNote::Unchanged | FieldNote::Technical);
            let fields = request.fields.iter().filter(|it| !is_routine(it.note()));
            let fields = fields.map(|field| format!("{} = {:?}", field.label, field.value));
            let body = Some(request.body.clone()).filter(|body| !body.is_empty());
            item.content = fields.chain(body).collect();
            item.action_id = Some(record.action_id.clone());
            item.summary = Some(record.summary.clone());
        }
    }
}

fn fate_of(write: &Write) -> &'static str {
    use countersign_client::v1::WriteState::{Answered, NotSent, Sent, Unanswered, Unspecified};
    match write.state() {
        Answered | Sent => "sent",
        NotSent => "not_sent",
        Unanswered | Unspecified => "unknown",
    }
}

fn decision(record: &Invocation) -> String {
    let allowed = record.approval.as_ref().map(|approval| {
        let who = crate::terms::approver(approval);
        match approval.approver.as_str() {
            "" => who,
            _ => format!("Approved by {who}."),
        }
    });
    let failure = record.outcome.as_ref().and_then(|it| it.failure.as_ref());

    match (allowed, failure) {
        (Some(allowed), Some(failure)) => format!("{allowed} {failure}"),
        (Some(allowed), None) => allowed,
        (None, Some(failure)) => failure.message.clone(),
        (None, None) => format!("It waits for a decision. {}", record.ask_reason)
            .trim_end()
            .into(),
    }
}

fn noted(entry: &AuditEntry) -> Option<Item> {
    let detail = |name: &str| entry.details.get(name).map_or("", String::as_str);
    let (time, method, url) = (system_time(entry.time), detail("method"), detail("url"));
    let origin = detail("origin");

    let (fate, usual) = match (entry.event.as_str(), detail("verdict")) {
        ("request.noted", "passed") => ("sent", "the profile lets it pass"),
        ("request.noted", "covered") => ("sent", "an approval covered it"),
        ("request.noted", "dropped") => ("dropped", "the profile drops it"),
        ("request.noted", "withheld") => ("withheld", "this is a dry run"),
        ("request.noted", _) => ("refused", "it could not be put to a person"),
        ("connection.blocked" | "navigation.refused", _) => {
            ("blocked", "the network policy refuses it")
        }
        _ => return None,
    };
    // What a rule forbids, or a person has denied, no other rule allows. The reason names that.
    let is_forbidden = ["forbids", "denied"]
        .iter()
        .any(|it| detail("why").contains(it));
    let rule = match fate {
        "dropped" if !is_forbidden => rule_to_allow(method, url),
        "blocked" if !origin.is_empty() => Some(format!("origins = [{}]", json!(origin))),
        _ => None,
    };

    let reason = Some(detail("why")).filter(|why| !why.is_empty());
    Some(Item {
        reason: reason.unwrap_or(usual).to_owned(),
        rule,
        ..Item::new(
            time,
            fate,
            method,
            if url.is_empty() { origin } else { url },
        )
    })
}

/// JSON's strings are also TOML's. A page chooses its addresses, and one with a wildcard in it would
/// make a rule that allows far more.
fn rule_to_allow(method: &str, url: &str) -> Option<String> {
    if method.contains('*') || url.contains('*') {
        return None;
    }

    let rule = |method| {
        let request = format!("{{ method = {}, url = {} }}", json!(method), json!(url));
        format!("{{ decision = \"allow\", request = {request} }}")
    };
    let rules: Vec<_> = method.split('/').map(rule).collect();
    Some(format!("rules = [{}]", rules.join(", ")))
}

fn gap(entry: &AuditEntry) -> Option<String> {
    let time = humantime::format_rfc3339_seconds(system_time(entry.time));
    match entry.event.as_str() {
        "session.notes_dropped" => {
            let count = entry.details.get("count")?;
            Some(format!(
                "Before {time}, {count} requests came too fast to be logged."
            ))
        }
        "session.notes_capped" => Some(format!(
            "At {time} the session's log was full. From then on, only held requests are listed."
        )),
        _ => None,
    }
}

fn print(session: &Session, items: &[Item], gaps: &[String], out: &Output) {
    let (id, profile) = (&session.session_id, &session.profile);
    out.line(styled(BOLD, format!("Session {id}")).plain(format!(", under the profile {profile}")));
    out.blank();
    items.iter().for_each(|item| item.print(out));

    let mut counts = std::collections::BTreeMap::<&str, usize>::new();
    items
        .iter()
        .for_each(|item| *counts.entry(item.fate).or_default() += 1);
    let counts = counts
        .iter()
        .map(|(fate, count)| format!("{count} {}", fate.replace('_', " ")));
    match counts.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => out.say("No request is on record."),
        counts => out.say(format!("In all: {counts}.")),
    }
    if items.iter().any(|item| item.fate == "withheld") {
        out.say("The withheld ones are the writes that this dry run would have made.");
    }

    out.lines(gaps.iter().map(|gap| styled(WARY, "Gap: ").plain(gap)));
    out.line(styled(FAINT, UNLISTED));
}

impl Item {
    fn new(time: SystemTime, fate: &'static str, method: &str, url: &str) -> Self {
        Self {
            time,
            fate,
            method: method.to_owned(),
            url: url.to_owned(),
            reason: String::new(),
            action_id: None,
            summary: None,
            decision: None,
            answer: None,
            content: Vec::new(),
            rule: None,
        }
    }

    fn print(&self, out: &Output) {
        let style = match self.fate {
            "sent" => GOOD,
            "held" | "withheld" | "unknown" => WARY,
            _ => BAD,
        };
        let time = humantime::format_rfc3339_seconds(self.time);
        let request = format!("{} {}", self.method, self.url);
        let head = styled(FAINT, format!("{time} "));
        let head = head.styled(style, format!("{:9}", self.fate.replace('_', " ")));
        out.line(head.plain(self.answer.as_deref().unwrap_or(request.trim())));

        let label = |label: &str| styled(FAINT, format!("  {label:10}"));
        let card = self.summary.as_ref().zip(self.action_id.as_ref());
        let rows = [
            ("Why", Some(self.reason.clone()).filter(|it| !it.is_empty())),
            (
                "From",
                card.map(|(summary, id)| format!("{summary} ({id})")),
            ),
            ("Decision", self.decision.clone()),
            (
                "Content",
                Some(clip(&self.content.join(", "), 500)).filter(|it| !it.is_empty()),
            ),
        ];
        for (name, value) in rows {
            out.lines(value.map(|value| label(name).then(plain(value))));
        }
        out.lines(
            self.rule
                .iter()
                .map(|rule| label("To allow").styled(COMMAND, rule)),
        );
        out.blank();
    }
}

fn rfc3339<S: serde::Serializer>(time: &SystemTime, to: S) -> std::result::Result<S::Ok, S::Error> {
    to.collect_str(&humantime::format_rfc3339_millis(*time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_parses_whatever_the_page_put_in_its_address() {
        let rule = rule_to_allow("POST/DELETE", "https://a.example/%22]").unwrap();
        countersign_broker::Config::parse(&format!("[profiles.default]\n{rule}")).unwrap();
        assert!(rule.contains("\"DELETE\""), "{rule}");
        assert_eq!(rule_to_allow("POST", "https://a.example/*"), None);
    }
}
