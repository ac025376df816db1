//! Joins what a write sends with what its page shows: which field is which, and what has changed.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use countersign_proto::digest::sha256_hex;
use countersign_proto::origin::Origin;
use countersign_proto::text::clip;
use countersign_proto::v1::{Artifact, FieldChange, FieldNote, RequestShape, RequestSummary};

use super::batch::Part;
use super::body::Field;
use super::classify::Anatomy;
use super::request::{Request, WHOLE_FILE};
use super::summary::{self, MASK, Remark};
use crate::driver::PageField;
use crate::secrets::codes::spelled_out;
use crate::secrets::names::{is_credential, words_of};

const MOST_CHANGES: usize = 100;
const LABEL_BYTES: usize = 200;
/// What all the values of the changes may take, and what each gets however many there are.
const CHANGES_BYTES: usize = 128 << 10;
const SHORT_VALUE_BYTES: usize = 500;
/// What each request gets, however many there are.
const SHORT_REQUEST_BYTES: usize = 1500;
const SHAPE_ENTRIES: usize = 40;
const MOST_ACCOUNTS: usize = 64;
/// A shorter value is found in other fields by chance.
const DISTINCTIVE_BYTES: usize = 4;

pub(super) struct Card {
    pub requests: Vec<RequestSummary>,
    pub changes: Vec<FieldChange>,
    /// The labels of the changes as the page has them, not masked.
    pub changed_labels: Vec<String>,
}

/// The name under which the agent has signed in, by origin.
#[derive(Default)]
pub(super) struct Accounts(HashMap<String, String>);

/// What the requests have shown about the page's fields, by their position.
#[derive(Default)]
struct Carried {
    found: HashSet<usize>,
    /// The request has another value for it than the page shows.
    rewritten: HashMap<usize, String>,
}

pub(super) fn draw(
    parts: &[Part],
    page: &[PageField],
    redact: &dyn Fn(&str) -> String,
    now: SystemTime,
) -> Card {
    let room = (summary::TOTAL_BYTES / parts.len().max(1)).max(SHORT_REQUEST_BYTES);
    let mut carried = Carried::default();
    let show = |part: &Part| {
        let anatomy = Anatomy::of(&part.request, now);
        let remarks = carried.remarks(&anatomy, &part.request, &part.unchanged, page);
        RequestSummary {
            reason: part.reason.clone(),
            visit: part.visit,
            // A body without fields could say anything, so no grant may cover its like.
            shape: anatomy
                .opaque()
                .is_none()
                .then(|| shape(&anatomy, &part.request, room, redact)),
            ..summary::summarise(&part.request, &remarks, room, redact)
        }
    };
    let mut requests: Vec<_> = parts.iter().map(show).collect();

    // A form leaves out a box that is not ticked.
    let is_form = parts
        .iter()
        .any(|it| it.request.media_type.contains("form"));
    let is_sent = |(index, field): &(usize, &PageField)| {
        let left_out = is_form && field.in_form && field.value == "not checked";
        field.is_changed() && (field.latest || left_out || carried.found.contains(index))
    };
    let changed: Vec<_> = page.iter().enumerate().filter(is_sent).collect();

    let (changes, cut) = carried.changes(&changed, redact);
    if let Some(first) = requests.first_mut() {
        first.truncated |= cut;
    }
    Card {
        requests,
        changes,
        changed_labels: changed.iter().map(|(_, it)| it.label.clone()).collect(),
    }
}

impl Carried {
    fn remarks(
        &mut self,
        anatomy: &Anatomy<'_>,
        request: &Request,
        as_before: &[bool],
        page: &[PageField],
    ) -> Vec<Remark> {
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, field) in page.iter().enumerate() {
            by_name.entry(&field.name).or_default().push(index);
        }
        let edited = page.iter().enumerate().filter(|(_, it)| it.is_changed());
        let edited: Vec<_> = edited.take(MOST_CHANGES).collect();

        let body = String::from_utf8_lossy(&request.body);
        let in_body = |it: &&(usize, &PageField)| request.fields.is_none() && it.1.is_within(&body);
        self.found
            .extend(edited.iter().filter(in_body).map(|it| it.0));

        let fields = request
            .all_fields()
            .zip(anatomy.technical_fields())
            .enumerate();
        let remark = |(position, (field, technical)): (usize, (&Field, bool))| {
            let own_name = field.0.rsplit('.').next().unwrap_or_default();
            let named = by_name.get(&*field.0).or(by_name.get(own_name));
            let named = named
                .filter(|_| !field.0.is_empty())
                .map_or(&[][..], Vec::as_slice);

            let mut remark = self.remark(&field.1, named, &edited, page);
            if remark.note == FieldNote::Unspecified && technical {
                remark.note = FieldNote::Technical;
            } else if remark.note == FieldNote::Unspecified
                && as_before.get(position) == Some(&true)
            {
                remark.note = FieldNote::Unchanged;
            }
            remark
        };
        fields.map(remark).collect()
    }

    /// `named` are the page's fields that have the name of the request's.
    fn remark(
        &mut self,
        value: &str,
        named: &[usize],
        edited: &[(usize, &PageField)],
        page: &[PageField],
    ) -> Remark {
        let named = named
            .iter()
            .filter_map(|index| Some((*index, page.get(*index)?)));
        let same = named.clone().find(|(_, field)| field.sends(value));
        let by_value = || {
            let mut unnamed = edited
                .iter()
                .copied()
                .filter(|_| value.len() >= DISTINCTIVE_BYTES);
            unnamed.find(|(_, field)| field.sends(value))
        };

        if let Some((index, field)) = same.or_else(by_value) {
            self.found.insert(index);
            let note = match field {
                _ if field.is_changed() => FieldNote::Changed,
                _ if (field.shown && field.steady) || value.is_empty() => FieldNote::Unchanged,
                _ => FieldNote::Unspecified,
            };
            return Remark::about(field, note);
        }

        // An editor sends its text inside markup.
        let within = edited.iter().filter(|(_, field)| field.is_within(value));
        self.found.extend(within.map(|(index, _)| *index));

        let Some((index, field)) = named.clone().next().filter(|_| named.count() == 1) else {
            return Remark::default();
        };
        if field.is_changed() && self.found.insert(index) && !field.is_state() {
            self.rewritten.insert(index, value.to_owned());
        }
        Remark::about(field, FieldNote::Unspecified)
    }

    /// Also says whether anything was cut.
    fn changes(
        &self,
        changed: &[(usize, &PageField)],
        redact: &dyn Fn(&str) -> String,
    ) -> (Vec<FieldChange>, bool) {
        let values: Vec<&str> = changed.iter().map(|(_, it)| it.value.as_str()).collect();
        let code = spelled_out(&values, redact);
        let room = (CHANGES_BYTES / 2 / changed.len().max(1)).max(SHORT_VALUE_BYTES);

        let mut cut = changed.len() > MOST_CHANGES;
        let change = |(position, (index, field)): (usize, &(usize, &PageField))| {
            let new = self.rewritten.get(index).unwrap_or(&field.value);
            let is_secret =
                field.is_secret(new) || field.is_secret(&field.old) || code.contains(&position);
            let mut shown = |value: &str| {
                let masked = if is_secret && !value.is_empty() {
                    MASK.into()
                } else {
                    redact(value)
                };
                cut |= masked.len() > room;
                clip(&masked, room)
            };
            FieldChange {
                label: clip(&redact(&field.label), LABEL_BYTES),
                old_value: shown(&field.old),
                new_value: shown(new),
            }
        };
        let changes = changed.iter().take(MOST_CHANGES).enumerate().map(change);
        (changes.collect(), cut)
    }
}

impl PageField {
    fn is_changed(&self) -> bool {
        self.value != self.old && self.shown
    }

    fn is_state(&self) -> bool {
        matches!(self.value.as_str(), "checked" | "not checked" | "mixed")
    }

    fn is_secret(&self, value: &str) -> bool {
        let is_named = |name| is_credential(name, value);
        !self.is_state() && (self.secret || is_named(&self.name) || is_named(&self.label))
    }

    /// A form sends each line break as CRLF.
    fn sends(&self, value: &str) -> bool {
        match &self.sent {
            Some(sent) => sent == value,
            None => !self.is_state() && self.value.lines().eq(value.lines()),
        }
    }

    fn is_within(&self, text: &str) -> bool {
        let line = self.value.lines().max_by_key(|line| line.len());
        let line = line.unwrap_or_default().trim();
        !self.is_state() && line.len() >= DISTINCTIVE_BYTES && text.contains(line)
    }
}

impl Remark {
    fn about(field: &PageField, note: FieldNote) -> Self {
        Self {
            note,
            caption: if field.shown {
                field.label.clone()
            } else {
                String::new()
            },
            secret: field.secret,
        }
    }
}

fn shape(
    anatomy: &Anatomy<'_>,
    request: &Request,
    room: usize,
    redact: &dyn Fn(&str) -> String,
) -> RequestShape {
    let (operations, fields) = (anatomy.operations(), anatomy.field_names());
    let whole = serde_json::json!([request.method(), anatomy.address, operations, fields]);

    let entries = SHAPE_ENTRIES.min(room / LABEL_BYTES);
    let shown = |text: &String| clip(&redact(text), LABEL_BYTES);
    RequestShape {
        method: clip(&request.method(), 32),
        address: clip(&redact(&anatomy.address), 2000),
        operations: operations.iter().take(entries).map(shown).collect(),
        fields: fields.iter().take(entries).map(shown).collect(),
        digest: sha256_hex(whole.to_string().as_bytes()),
    }
}

/// The agent's uploads that the requests name, or have as their body.
pub(super) fn files_in(requests: &[&Request], uploads: &[Artifact]) -> Vec<Artifact> {
    let is_in = |file: &Artifact, request: &Request| {
        let is_body =
            request.body.len() as u64 == file.size && sha256_hex(&request.body) == file.sha256;
        let is_part = |(_, value): &Field| value.starts_with(&format!("file {}: ", file.name));
        // A script that sends a file in JSON names it, and the body is then no smaller.
        let is_embedded =
            |(_, value): &Field| *value == file.name && request.body.len() as u64 >= file.size;
        let stands_for_it = request.body == format!("{WHOLE_FILE}{}", file.name).as_bytes();
        is_body
            || stands_for_it
            || request
                .all_fields()
                .any(|field| is_part(field) || is_embedded(field))
    };
    let carried = uploads
        .iter()
        .filter(|file| requests.iter().any(|it| is_in(file, it)));
    carried.take(MOST_CHANGES).cloned().collect()
}

/// The account's name, if the write is a sign-in.
pub(super) fn signs_in_as(card: &Card, control: &str) -> Option<String> {
    let address = card.requests.first().map_or("", |request| &request.url);
    let words = words_of(&format!("{control} {address}")).replace(' ', "");
    let has_password = card.changes.iter().any(|change| change.new_value == MASK);
    if !has_password
        || !["signin", "login", "logon"]
            .iter()
            .any(|it| words.contains(it))
    {
        return None;
    }

    let name = card
        .changes
        .iter()
        .find(|change| change.new_value != MASK && change.old_value.is_empty())?;
    Some(clip(&name.new_value, LABEL_BYTES))
}

impl Accounts {
    pub(super) fn extend(&mut self, sign_in: Option<(Origin, String)>) {
        if self.0.len() >= MOST_ACCOUNTS {
            self.0.clear();
        }
        (self.0).extend(sign_in.map(|(origin, name)| (origin.to_string(), name)));
    }

    pub(super) fn on(&self, origin: Option<&Origin>) -> String {
        let name = origin.and_then(|origin| self.0.get(&origin.to_string()));
        name.cloned().unwrap_or_default()
    }
}
