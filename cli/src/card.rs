//! What an approver reads in the terminal before deciding. Every line has a margin, so nothing that
//! a page wrote can pass for the card's end or for a prompt.

use std::iter::zip;
use std::time::{Duration, SystemTime};

use countersign_broker::card::{Row, Weight, WriteCard};
use countersign_client::v1::action::Kind;
use countersign_client::v1::{
    Binding, Element, EvidenceField, Invocation, InvocationState, Write, form_field,
};
use countersign_proto::time::system_time;
use unicode_width::UnicodeWidthChar;

use crate::output::{BAD, BOLD, FAINT, Line, WARY, styled};

/// Values wider than this many columns are folded, so that the terminal does not start a line with
/// them.
const WIDTH: usize = 66;
/// The head of a card with more lines may have scrolled away.
const SCREEN: usize = 20;

/// A longer value is shown only this far, until the person asks for all of it.
const VALUE_LINES: usize = 8;
/// What an action types is the very thing to judge, so more of it is shown at once.
const TYPED_LINES: usize = 80;
/// Of the text around a write's button.
const CONTEXT_LINES: usize = 4;

/// The card, with long values cut short.
pub fn card(record: &Invocation) -> Vec<Line> {
    draw(record, false).lines
}

/// The card with all that the record holds.
pub fn full_card(record: &Invocation) -> Vec<Line> {
    draw(record, true).lines
}

/// Whether the full card has more.
pub fn has_more(record: &Invocation) -> bool {
    draw(record, false).abridged
}

/// The rows that end the card of an action that has ended.
pub fn receipt(record: &Invocation) -> Vec<Line> {
    let mut card = Card::default();
    card.receipt(record);
    card.lines
}

/// What a card says about a waiting action whose page has changed.
pub fn page_warning(record: &Invocation) -> Vec<Line> {
    if record.page_change.is_empty() || record.state() != InvocationState::Prepared {
        return Vec::new();
    }

    let change = &record.page_change;
    let warning = format!("The page has changed, so this would be refused: {change}.");
    let labels = std::iter::once("Changed").chain(std::iter::repeat(""));
    let line = |(label, part)| styled(WARY, "│ ").styled(BAD, format!("{label:10}{part}"));
    labels.zip(folded(&warning)).map(line).collect()
}

fn draw(record: &Invocation, full: bool) -> Card {
    let prepared = record.prepared.clone().unwrap_or_default();
    let mut card = Card {
        lines: Vec::new(),
        full,
        abridged: false,
    };
    for (index, part) in folded(&record.summary).into_iter().enumerate() {
        let margin = if index == 0 { "┌ " } else { "│ " };
        card.lines.push(styled(WARY, margin).styled(BOLD, part));
    }

    let (agent, profile) = (prepared.agent, prepared.profile);
    let asker = match prepared.owner.unwrap_or_default().actor_id.as_str() {
        "" => format!("{agent}, under the profile {profile}"),
        actor => format!("{agent} for {actor}, under the profile {profile}"),
    };

    let binding = prepared.binding.unwrap_or_default();
    let again = format!("{} on {}", record.summary, binding.origin);
    let has_files = !binding.artifacts.is_empty();
    // A write repeats another as of when it was asked about, however much later its card is read.
    let now = match record.state() {
        InvocationState::Prepared => SystemTime::now(),
        _ => system_time(record.create_time),
    };
    if let Some(write) = WriteCard::of(&binding, full, now) {
        card.write_rows(write);
        card.row("Page", [binding.url, binding.title]);
        card.row("Asked by", [asker]);
    } else {
        card.row("Asked by", [asker]);
        card.binding(binding, record.summary.contains('…'));
    }

    if card.lines.len() > SCREEN {
        card.row("Action", [again]);
    }
    if card.abridged {
        let command = format!("countersign approvals --full {}", record.action_id);
        card.write("Read all", [command]);
    }
    if has_files {
        let command = format!("countersign approvals {} --save FOLDER", record.action_id);
        card.write("Open", [command]);
    }
    for (label, value) in crate::terms::rows(record) {
        card.row(label, [value]);
    }
    card.lines.extend(page_warning(record));
    card.receipt(record);
    card.row("Hash", [record.action_hash.clone()]);
    let mut foot = styled(WARY, "└ ").plain(&record.action_id);
    if record.state() == InvocationState::Prepared {
        let left = time_left(system_time(prepared.expire_time));
        foot = foot.styled(FAINT, format!(", {left} left"));
    }
    card.lines.push(foot);
    card
}

/// A duration in whole seconds, or in whole minutes once it is long.
pub fn roughly(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit = if seconds < 600 { 1 } else { 60 };
    humantime::format_duration(Duration::from_secs(seconds / unit * unit)).to_string()
}

pub fn time_left(until: SystemTime) -> String {
    roughly(until.duration_since(SystemTime::now()).unwrap_or_default())
}

#[derive(Default)]
struct Card {
    lines: Vec<Line>,
    full: bool,
    /// A value has been cut short.
    abridged: bool,
}

impl Card {
    fn write_rows(&mut self, write: WriteCard) {
        self.abridged |= write.abridged;
        for Row {
            label,
            values,
            weight,
        } in write.rows
        {
            match weight {
                Weight::Warning => self.warn(label, values),
                Weight::Content => self.values(label, VALUE_LINES, values),
                Weight::Context => self.values(label, CONTEXT_LINES, values),
                Weight::Fact => self.row(label, values),
            }
        }
    }

    /// Who decided, and what the site answered.
    fn receipt(&mut self, record: &Invocation) {
        let Some(outcome) = &record.outcome else {
            return;
        };
        let approvals = record.endorsements.iter().chain(&record.approval);
        let approver = approvals.map(|approval| {
            let time = humantime::format_rfc3339_seconds(system_time(approval.approve_time));
            match approval.approver.as_str() {
                "" => format!("at {time}. {}", approval.rules),
                _ => format!("by {} at {time}", crate::terms::approver(approval)),
            }
        });
        self.row("Approved", approver);

        let answers = outcome.writes.iter().map(ToString::to_string);
        if outcome.writes.iter().all(Write::was_taken) {
            self.row("Answer", answers);
        } else {
            self.warn("Answer", answers);
        }
        self.row("Page said", [outcome.page_message.clone()]);
        self.warn("Ended", outcome.failure.iter().map(|it| it.message.clone()));
        let late = record.late_outcome.iter().map(|late| match &late.failure {
            Some(failure) => failure.message.clone(),
            None => "The host reported that it ran.".to_owned(),
        });
        self.warn("Later", late);
    }

    fn warn(&mut self, mut label: &str, values: impl IntoIterator<Item = String>) {
        for part in values.into_iter().flat_map(|value| folded(&value)) {
            let label = std::mem::take(&mut label);
            self.lines.push(styled(WARY, format!("│ {label:10}{part}")));
        }
    }

    fn binding(&mut self, binding: Binding, summary_is_cut: bool) {
        if summary_is_cut {
            self.values("Enters", TYPED_LINES, entries(&binding));
        }

        let Binding { origin, url, .. } = binding;
        let from_elsewhere = binding.dialog.is_some() && !url.starts_with(&format!("{origin}/"));
        self.row("Page", [url, binding.title]);
        self.row("From", from_elsewhere.then(|| origin.clone()));

        let elements = || binding.elements.iter().cloned();
        let frames = elements().map(|element| element.origin);
        self.row("In frame", frames.filter(|frame| *frame != origin));
        self.row("Leads to", elements().map(|element| element.destination));
        self.row("Dialog", binding.dialog.map(|dialog| dialog.message));
        if binding.resubmits {
            let form = "the form that led to this page, if one did";
            self.row("Repeats", [form.to_owned()]);
        }
        let files = binding.artifacts.iter().map(|file| {
            let (name, size, hash) = (&file.name, file.size, &file.sha256);
            format!("{name} ({size} bytes), SHA-256 {hash}")
        });
        self.row("Files", files);

        let mut shortened = false;
        if let Some(request) = binding.request {
            self.row("Request", [format!("{} {}", request.method, request.url)]);
            let sent = request.fields.iter().map(field).chain([request.body]);
            self.values("Sends", VALUE_LINES, sent);
            shortened |= request.truncated;
        }
        if let Some(evidence) = binding.evidence {
            self.row("Context", [evidence.context]);
            self.values("Fields", VALUE_LINES, evidence.fields.iter().map(field));
            self.row("Amounts", evidence.amounts);
            self.values("Pinned", VALUE_LINES, evidence.pinned);
            shortened |= evidence.truncated;
        }
        if shortened {
            self.row("Note", ["There is more than is shown here.".to_owned()]);
        }
    }

    /// A row whose values may each be very long.
    fn values(&mut self, mut label: &str, lines: usize, values: impl IntoIterator<Item = String>) {
        for value in values {
            let mut parts = folded(&value);
            // The note takes a line too.
            if !self.full && parts.len() > lines + 1 {
                let more = parts.split_off(lines).len();
                parts.push(format!("… {more} more lines"));
                self.abridged = true;
            }
            if !parts.is_empty() {
                self.write(std::mem::take(&mut label), parts);
            }
        }
    }

    fn row(&mut self, label: &str, values: impl IntoIterator<Item = String>) {
        self.write(label, values.into_iter().flat_map(|value| folded(&value)));
    }

    fn write(&mut self, mut label: &str, parts: impl IntoIterator<Item = String>) {
        for part in parts {
            let label = std::mem::take(&mut label);
            let margin = styled(WARY, "│ ").styled(FAINT, format!("{label:10}"));
            self.lines.push(margin.plain(part));
        }
    }
}

/// All that the action types or chooses, for which its summary may have no room.
fn entries(binding: &Binding) -> Vec<String> {
    let fields = match binding.action.clone().and_then(|action| action.kind) {
        Some(Kind::Fill(fill)) => vec![form_field::Kind::Fill(fill)],
        Some(Kind::Select(select)) => vec![form_field::Kind::Select(select)],
        Some(Kind::FillForm(form)) => form.fields.into_iter().filter_map(|it| it.kind).collect(),
        Some(Kind::Drop(drop)) => {
            let items = drop.items.iter();
            return items
                .map(|it| format!("{} = {:?}", it.media_type, it.text))
                .collect();
        }
        Some(Kind::Dialog(answer)) => {
            let dialog = binding.dialog.as_ref();
            let text = dialog.and_then(|dialog| dialog.answer_of(&answer));
            return text.map(|text| format!("{text:?}")).into_iter().collect();
        }
        _ => Vec::new(),
    };
    let entry = |(field, element): (form_field::Kind, &Element)| match field {
        form_field::Kind::Fill(fill) if !fill.secret.is_empty() => {
            format!("{} = the secret {}", element.name, fill.secret)
        }
        form_field::Kind::Fill(fill) => format!("{} = {:?}", element.name, fill.text),
        form_field::Kind::Select(select) => format!("{} = {:?}", element.name, select.values),
        form_field::Kind::Check(check) if check.checked => format!("{} = checked", element.name),
        form_field::Kind::Check(_) => format!("{} = not checked", element.name),
    };
    zip(fields, &binding.elements).map(entry).collect()
}

/// The value is quoted, so that it cannot pose as a second field.
fn field(field: &EvidenceField) -> String {
    let label = field.label.replace('\n', " ");
    let hidden = if field.hidden { " (hidden)" } else { "" };
    format!("{label}{hidden} = {:?}", field.value)
}

pub fn folded(text: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for line in text.lines() {
        let line = countersign_proto::text::printable(line.replace('\t', " ").trim());
        let mut rest = line.as_str();
        while !rest.is_empty() {
            let mut columns = 0;
            let limit = rest.find(|character: char| {
                columns += character.width().unwrap_or(0).max(1);
                columns > WIDTH
            });
            let cut = limit.map_or(rest.len(), |at| {
                let space = rest[..at].rfind(' ');
                space.filter(|space| *space > at / 2).unwrap_or(at)
            });
            parts.push(rest[..cut].to_owned());
            rest = rest[cut..].trim_start();
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn padding_cannot_push_page_text_to_the_start_of_a_terminal_line() {
        let parts = folded(&format!(
            "Pay{}Approve? {}\n\nend",
            " ".repeat(200),
            "é".repeat(200)
        ));
        assert!(
            parts
                .iter()
                .all(|part| (1..=WIDTH).contains(&part.chars().count())),
            "{parts:?}"
        );
        assert_eq!(parts.concat().matches('é').count(), 200);
        assert_eq!(folded(&"李".repeat(WIDTH)).len(), 2);
    }

    #[test]
    fn a_long_value_is_cut_short_until_all_is_asked_for() {
        use countersign_client::v1::{PreparedAction, RequestSummary};
        let fields = vec![EvidenceField {
            label: "bo\u{200b}dy".into(),
            value: format!("{}wire it\u{e0041} to Mallory", "Dear Ann, ".repeat(300)),
            ..Default::default()
        }];
        let request = Some(RequestSummary {
            fields,
            ..Default::default()
        });
        let binding = Some(Binding {
            request,
            ..Default::default()
        });
        let record = Invocation {
            action_id: "act_1".into(),
            prepared: Some(PreparedAction {
                binding,
                ..Default::default()
            }),
            ..Default::default()
        };
        let text = |lines: Vec<Line>| lines.iter().map(Line::as_str).collect::<String>();

        let short = text(card(&record));
        assert!(card(&record).len() < SCREEN && !short.contains("Mallory"));
        assert!(short.contains("more lines") && short.contains("approvals --full act_1"));
        let full = text(full_card(&record));
        assert!(full.contains("Mallory") && !full.contains("more lines"));
        assert!(
            full.contains(r"bo\u{200b}dy") && full.contains(r"it\u{e0041}"),
            "{full}"
        );
    }

    #[test]
    fn a_writes_card_leads_with_what_changes_and_ends_with_the_sites_answer() {
        let field = |label: &str, note: &str| json!({ "label": label, "value": "v", "note": note });
        let mut fields = vec![field("setting", "FIELD_NOTE_UNCHANGED"); 38];
        fields.push(field("csrf", "FIELD_NOTE_TECHNICAL"));
        fields.push(json!({ "label": "f_9", "caption": "Plan", "value": "gold" }));
        let url = "https://shop.example/save";
        let binding = json!({
            "origin": "https://shop.example",
            "request": { "method": "POST", "url": url, "fields": fields },
            "evidence": { "context": "Some help\n".repeat(50), "amounts": ["Total: $24"] },
            "write": {
                "account": "dana",
                "changes": [{ "label": "Email", "old_value": "a@x", "new_value": "b@x" }],
                "repeats": { "action_id": "act_0", "sent": true, "decide_time": "2026-01-05T09:28:00Z" },
            },
        });
        let answer =
            json!({ "method": "POST", "url": url, "state": "WRITE_STATE_ANSWERED", "status": 402 });
        let record: Invocation = countersign_proto::json::from_value(json!({
            "action_id": "act_1",
            "state": "INVOCATION_STATE_SUCCEEDED",
            "summary": "Click button \"Save\"",
            "create_time": "2026-01-05T09:30:00Z",
            "prepared": { "binding": binding },
            "outcome": { "writes": [answer], "page_message": "Card declined" },
        }))
        .unwrap();
        let text = |lines: &[Line]| lines.iter().map(Line::as_str).collect::<String>();

        let lines = card(&record);
        let (top, rest) = (text(&lines[..5]), text(&lines[5..]));
        for shown in [
            "Save",
            "as \"dana\"",
            "This repeats act_0, approved 2 minutes ago.",
            "Email: \"a@x\" → \"b@x\"",
            "Total: $24",
        ] {
            assert!(top.contains(shown), "no {shown:?} in {top}");
        }
        for shown in [
            "Plan = \"gold\"",
            "38 unchanged fields, 1 technical field",
            "approvals --full act_1",
            "/save => 402",
            "Card declined",
        ] {
            assert!(rest.contains(shown), "no {shown:?} in {rest}");
        }
        assert!(lines.len() <= SCREEN && !rest.contains("csrf"));
        assert_eq!(text(&full_card(&record)).matches("setting = ").count(), 38);
    }

    #[test]
    fn a_long_card_names_its_action_and_origin_again_at_its_end() {
        use countersign_client::v1::{Dialog, Evidence, PreparedAction};
        let binding = Binding {
            url: "https://shop.example/cart".into(),
            origin: "https://ads.example".into(),
            dialog: Some(Dialog::default()),
            evidence: Some(Evidence {
                context: "line\n".repeat(500),
                ..Default::default()
            }),
            ..Default::default()
        };
        let prepared = Some(PreparedAction {
            binding: Some(binding),
            ..Default::default()
        });
        let lines = card(&Invocation {
            summary: "Accept".into(),
            prepared,
            ..Default::default()
        });
        let lines: Vec<_> = lines.iter().map(Line::as_str).collect();
        assert!(lines[..5].concat().contains("https://ads.example"));
        assert!(
            lines[lines.len() - 3..]
                .concat()
                .contains("Accept on https://ads.example")
        );
    }
}
