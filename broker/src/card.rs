//! A held write in a person's words, for the terminal, webhooks and the audit log. The rows come
//! in the order in which they matter to somebody who has never seen HTTP.

use std::time::{Duration, SystemTime};

use countersign_proto::origin::Origin;
use countersign_proto::policy::SOCKET_METHOD;
use countersign_proto::text::clip;
use countersign_proto::time::system_time;
use countersign_proto::v1::{
    Binding, EarlierWrite, EvidenceField, FieldChange, FieldNote, RequestSummary, WriteDetails,
};

/// An ordinary card shows this many of one request's fields.
const FIELDS_SHOWN: usize = 12;
const AMOUNTS_SHOWN: usize = 5;
/// A change of a longer text is shown by the part that differs.
const SHORT_VALUE: usize = 80;
/// How many characters around that part say where it is.
const MARGIN: usize = 20;

pub struct WriteCard {
    pub rows: Vec<Row>,
    /// The full card has more.
    pub abridged: bool,
}

/// Its values are the page's own text, and are not yet printable.
pub struct Row {
    pub label: &'static str,
    pub values: Vec<String>,
    pub weight: Weight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// A reason to think twice.
    Warning,
    /// What is sent. A value may be very long.
    Content,
    /// What the page showed, of which the beginning is enough.
    Context,
    /// Short, and never to be cut.
    Fact,
}

impl WriteCard {
    /// `None` unless it is a write under `approval = "write"`. A `full` card folds nothing away.
    pub fn of(binding: &Binding, full: bool, now: SystemTime) -> Option<Self> {
        use Weight::{Content, Context, Fact, Warning};
        let write = binding.write.as_ref()?;
        let evidence = binding.evidence.clone().unwrap_or_default();
        let mut card = Self {
            rows: Vec::new(),
            abridged: false,
        };

        card.row("Site", Fact, [site(binding, write)]);
        card.row(
            "Repeats",
            Warning,
            write.repeats.iter().map(|it| repeat(it, now)),
        );
        let changes = write.changes.iter().map(|it| change(it, full));
        card.row("Changes", Content, changes);
        card.abridged =
            !full && (write.changes.iter()).any(|it| change(it, false) != change(it, true));
        card.amounts(evidence.amounts, full);
        card.row("Caution", Warning, cautions(binding, write));

        let dialog = write.cause.as_ref().and_then(|it| it.dialog.as_ref());
        card.row("Dialog", Context, dialog.map(|it| it.message.clone()));
        card.row("Context", Context, [evidence.context]);
        card.row("Pinned", Content, evidence.pinned);
        let files = binding.artifacts.iter().map(|file| match full {
            true => format!(
                "{} ({} bytes), SHA-256 {}",
                file.name, file.size, file.sha256
            ),
            false => format!("{} ({} bytes)", file.name, file.size),
        });
        card.row("Files", Fact, files);

        card.requests(binding, full);
        Some(card)
    }

    /// The nearest come first, and a long list is mostly of other rows of the page.
    fn amounts(&mut self, mut amounts: Vec<String>, full: bool) {
        if !full && amounts.len() > AMOUNTS_SHOWN + 1 {
            let more = amounts.split_off(AMOUNTS_SHOWN).len();
            amounts.push(format!("… {more} more on the page"));
            self.abridged = true;
        }
        self.row("Amounts", Weight::Fact, amounts);
    }

    fn requests(&mut self, binding: &Binding, full: bool) {
        let requests: Vec<_> = binding.requests().collect();
        let numbered = |index: usize, text: String| match requests.len() {
            1 => text,
            _ => format!("{}. {text}", index + 1),
        };
        let (mut sent, mut folded) = (Vec::new(), Folded::default());
        for (index, request) in requests.iter().enumerate() {
            let fields = folded.sift(request, full).into_iter();
            let body = Some(&request.body).filter(|body| !body.is_empty());
            let values = fields.map(|it| field(it, full)).chain(body.cloned());
            sent.extend(values.map(|value| numbered(index, value)));
        }
        // The digest of a file that can be opened means nothing to a reader.
        for file in binding.artifacts.iter().filter(|_| !full) {
            let digest = format!(", SHA-256 {}", file.sha256);
            sent.iter_mut().for_each(|it| *it = it.replace(&digest, ""));
        }
        self.row("Sends", Weight::Content, sent);

        let listed = requests.iter().enumerate();
        let label = if requests.len() == 1 {
            "Request"
        } else {
            "Requests"
        };
        let addresses = listed
            .clone()
            .map(|(index, it)| numbered(index, address(it)));
        self.row(label, Weight::Fact, addresses);
        let reasons = listed.filter(|(_, request)| full && !request.reason.is_empty());
        let reasons = reasons.map(|(index, it)| numbered(index, it.reason.clone()));
        self.row("Why held", Weight::Fact, reasons);

        let folded = folded.describe();
        self.abridged |= folded.is_some();
        self.row("Folded", Weight::Fact, folded);
    }

    fn row(
        &mut self,
        label: &'static str,
        weight: Weight,
        values: impl IntoIterator<Item = String>,
    ) {
        let values: Vec<_> = values.into_iter().filter(|it| !it.is_empty()).collect();
        if !values.is_empty() {
            self.rows.push(Row {
                label,
                values,
                weight,
            });
        }
    }
}

/// How many fields a card does not list, by why not.
#[derive(Default)]
struct Folded {
    unchanged: usize,
    technical: usize,
    further: usize,
}

impl Folded {
    /// The fields to list. The changed ones already lead the card.
    fn sift<'a>(&mut self, request: &'a RequestSummary, full: bool) -> Vec<&'a EvidenceField> {
        let has = |note| request.fields.iter().any(|field| field.note() == note);
        // A socket's address says nothing of what a message does.
        let would_vanish = request.method == SOCKET_METHOD
            && !has(FieldNote::Unspecified)
            && !has(FieldNote::Changed);

        let mut shown = Vec::new();
        for field in &request.fields {
            match field.note() {
                _ if full => shown.push(field),
                FieldNote::Changed => {}
                FieldNote::Unchanged if !would_vanish => self.unchanged += 1,
                FieldNote::Technical if !would_vanish => self.technical += 1,
                _ if shown.len() == FIELDS_SHOWN => self.further += 1,
                FieldNote::Unspecified | FieldNote::Unchanged | FieldNote::Technical => {
                    shown.push(field)
                }
            }
        }
        shown
    }

    fn describe(&self) -> Option<String> {
        let kinds = [
            (self.further, "more"),
            (self.unchanged, "unchanged"),
            (self.technical, "technical"),
        ];
        let present = kinds.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = present
            .map(|(count, kind)| counted(*count as u64, &format!("{kind} field")))
            .collect();
        (!parts.is_empty()).then(|| format!("Also sent: {}.", parts.join(", ")))
    }
}

/// What the audit log says of a write. What it changes is told once, where somebody is asked.
pub(crate) fn audit_details(binding: &Binding, event: &str) -> Vec<(String, String)> {
    let requests: Vec<_> = binding.requests().collect();
    let lines = requests
        .iter()
        .map(|it| clip(&format!("{} {}", it.method, it.url), 500));
    let mut details = vec![("requests", lines.collect::<Vec<_>>().join("; "))];

    if let [
        RequestSummary {
            shape: Some(shape), ..
        },
    ] = requests[..]
    {
        details.push(("shape", format!("{} {}", shape.method, shape.address)));
        details.push(("operations", shape.operations.join("\n")));
    }
    if let (Some(write), "action.approval_requested") = (&binding.write, event) {
        let changes: Vec<_> = write.changes.iter().map(|it| change(it, false)).collect();
        let amounts = binding.evidence.as_ref().map(|it| it.amounts.join("; "));
        details.push(("changes", clip(&changes.join("; "), 1000)));
        details.push(("amounts", clip(&amounts.unwrap_or_default(), 500)));
    }

    let filled = details.into_iter().filter(|(_, value)| !value.is_empty());
    filled
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

fn site(binding: &Binding, write: &WriteDetails) -> String {
    match write.account.as_str() {
        "" => binding.origin.clone(),
        account => format!("{}, as {account:?}", binding.origin),
    }
}

fn repeat(earlier: &EarlierWrite, now: SystemTime) -> String {
    let age = now.duration_since(system_time(earlier.decide_time));
    let (id, when) = (&earlier.action_id, ago(age.unwrap_or_default()));
    match earlier.sent {
        true => format!("This repeats {id}, approved {when}."),
        false => format!("This repeats {id}, which was not sent {when}."),
    }
}

fn cautions(binding: &Binding, write: &WriteDetails) -> Vec<String> {
    let mut cautions = Vec::new();
    for request in binding.requests() {
        // A socket of the page's own site differs from it only by its scheme.
        let url = request
            .url
            .strip_prefix("ws")
            .map(|rest| format!("http{rest}"));
        let url = url.as_ref().unwrap_or(&request.url).parse().ok();
        let origin = url.as_ref().and_then(Origin::of).map(|it| it.to_string());
        let elsewhere = origin.filter(|origin| *origin != binding.origin);
        let caution = elsewhere.map(|origin| format!("It goes to another site, {origin}."));
        cautions.extend(caution.filter(|caution| !cautions.contains(caution)));
    }

    if binding.requests().any(|request| request.truncated) {
        cautions.push("It sends more than can be shown. Approving covers all of it.".to_owned());
    }
    if write.may_escape {
        cautions
            .push("If the browser's debugging bar is canceled, this is sent unasked.".to_owned());
    }
    cautions
}

/// The values are quoted, so that one cannot pose as a second change.
fn change(change: &FieldChange, full: bool) -> String {
    let label = change.label.replace('\n', " ");
    let (old, new) = match full {
        true => (change.old_value.clone(), change.new_value.clone()),
        false => difference(&change.old_value, &change.new_value),
    };
    let shown = |value: &str| match value {
        "" => "(empty)".to_owned(),
        value => format!("{value:?}"),
    };
    format!("{label}: {} → {}", shown(&old), shown(&new))
}

/// Both texts without what they begin and end with alike, and the old one kept short, so that the
/// new one is in sight.
fn difference(old: &str, new: &str) -> (String, String) {
    let [old, new]: [Vec<char>; 2] = [old, new].map(|text| text.chars().collect());
    if old.len().max(new.len()) <= SHORT_VALUE {
        return (old.iter().collect(), new.iter().collect());
    }

    let same = |(a, b): &(&char, &char)| a == b;
    let start = old.iter().zip(&new).take_while(same).count();
    let ends = old[start..].iter().rev().zip(new[start..].iter().rev());
    let end = ends.take_while(same).count();
    let (start, end) = (start.saturating_sub(MARGIN), end.saturating_sub(MARGIN));

    let middle = |text: &[char]| {
        let mark = |cut: usize| if cut > 0 { "…" } else { "" };
        let kept: String = text[start..text.len() - end].iter().collect();
        format!("{}{kept}{}", mark(start), mark(end))
    };
    (clip(&middle(&old), 2 * SHORT_VALUE), middle(&new))
}

fn field(field: &EvidenceField, full: bool) -> String {
    let label = match field.caption.as_str() {
        "" => field.label.clone(),
        caption if full => format!("{caption} ({})", field.label),
        caption => caption.to_owned(),
    };
    format!("{} = {:?}", label.replace('\n', " "), field.value)
}

fn address(request: &RequestSummary) -> String {
    match request.method.as_str() {
        SOCKET_METHOD => format!("a message to {}", request.url),
        method => format!("{method} {}", request.url),
    }
}

fn ago(age: Duration) -> String {
    let seconds = age.as_secs();
    let span = match seconds {
        0..60 => counted(seconds, "second"),
        60..3600 => counted(seconds / 60, "minute"),
        3600..172_800 => counted(seconds / 3600, "hour"),
        _ => counted(seconds / 86_400, "day"),
    };
    format!("{span} ago")
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn row(binding: &Binding, label: &str) -> Vec<String> {
        let rows = WriteCard::of(binding, false, SystemTime::UNIX_EPOCH)
            .unwrap()
            .rows;
        let found = rows.into_iter().find(|row| row.label == label);
        found.map(|row| row.values).unwrap_or_default()
    }

    fn write(mut requests: Vec<RequestSummary>) -> Binding {
        Binding {
            origin: "https://a.example".into(),
            request: Some(requests.remove(0)),
            write: Some(WriteDetails {
                further_requests: requests,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn request(method: &str, url: &str, notes: &[FieldNote]) -> RequestSummary {
        let field = |note: &FieldNote| EvidenceField {
            label: "f".into(),
            value: "v".into(),
            note: (*note).into(),
            ..Default::default()
        };
        RequestSummary {
            method: method.into(),
            url: url.into(),
            fields: notes.iter().map(field).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn equal_requests_and_equal_fields_each_get_their_line() {
        let pay = request(
            "POST",
            "https://a.example/pay",
            &[FieldNote::Unspecified; 2],
        );
        let binding = write(vec![pay; 2]);
        assert_eq!(
            row(&binding, "Requests"),
            [
                "1. POST https://a.example/pay",
                "2. POST https://a.example/pay"
            ]
        );
        assert_eq!(row(&binding, "Sends").len(), 4);
    }

    #[test]
    fn a_sockets_message_is_never_folded_away_and_only_another_site_is_warned_of() {
        let own = request(
            SOCKET_METHOD,
            "wss://a.example/live",
            &[FieldNote::Technical],
        );
        let foreign = request("POST", "https://b.example/", &[]);
        let binding = write(vec![own, foreign.clone(), foreign]);
        assert_eq!(row(&binding, "Sends"), ["1. f = \"v\""]);
        assert_eq!(
            row(&binding, "Caution"),
            ["It goes to another site, https://b.example."]
        );
    }

    #[test]
    fn a_small_edit_of_a_long_text_is_in_sight() {
        let text = |word: &str| format!("{}pay {word} today{}", "é".repeat(900), "z".repeat(900));
        let (old, new) = difference(&text("Ann"), &text("Mallory"));
        assert!(old.contains("pay Ann today") && new.contains("pay Mallory today"));
        assert!(new.chars().count() < 60 && new.starts_with('…') && new.ends_with('…'));
    }

    proptest! {
        #[test]
        fn each_field_is_listed_counted_or_among_the_changes(notes in prop::collection::vec(0..4_i32, 0..40)) {
            let notes: Vec<FieldNote> = notes.into_iter().map(|it| it.try_into().unwrap()).collect();
            let binding = write(vec![request("POST", "https://a.example/", &notes)]);

            let folded = row(&binding, "Folded").concat();
            let counted: usize = folded.split(' ').filter_map(|it| it.parse::<usize>().ok()).sum();
            let changed = notes.iter().filter(|note| **note == FieldNote::Changed).count();
            prop_assert_eq!(row(&binding, "Sends").len() + counted + changed, notes.len());
        }

        #[test]
        fn a_difference_keeps_all_that_is_new(same in "[ab]{0,120}", old in "[ab]{0,90}", new in "[cd]{0,200}") {
            let (_, shown) = difference(&format!("{same}{old}{same}"), &format!("{same}{new}{same}"));
            prop_assert!(shown.contains(&new));
        }
    }
}
