//! What the classifier remembers of a session: the page's own requests, and what became of writes.
//! It keeps digests, and none of what was sent.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;

use lru::LruCache;

use super::Circumstances;
use super::shape::{Anatomy, Field, Role, hash, is_id};
use super::shown::Shown;
use super::words::Words;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(512).unwrap();
const SAMPLES_PER_PURPOSE: usize = 8;
/// Further fields count as one.
const MOST_FIELDS: usize = 1000;

pub(in crate::gate) struct History {
    /// The page's own requests, by their purpose.
    own: LruCache<u64, Vec<Sample>>,
    /// The purposes for which a person was asked.
    held: LruCache<u64, ()>,
    /// By a request's identity.
    denied: LruCache<u64, Denial>,
    /// The input after which a write was last held.
    pub(super) held_at: Option<u64>,
    /// The input after which one was last approved, and all that was approved since.
    approved: Option<(u64, Shown)>,
}

/// What a held request leaves behind until it is decided.
pub(in crate::gate) struct Trace {
    pub identity: u64,
    /// The browser's id for it.
    pub request_id: String,
    purpose: u64,
    sample: Sample,
    shown: Shown,
    /// The page sends such requests again and again by itself.
    pub in_loop: bool,
    replaces: bool,
    control: String,
    target: String,
}

pub(super) struct Denial {
    /// The count of inputs at the time.
    pub input: u64,
    pub control: String,
    pub target: String,
    /// The page has sent it again since.
    pub retried: bool,
}

#[derive(Clone)]
pub(super) struct Sample {
    /// By a digest of the field's name.
    values: HashMap<u64, Value>,
    /// The fields in which the page has sent several numbers or ids.
    varying: HashSet<u64>,
    repeats: u32,
    /// After a write that changed this very state, the page may go on with either the old state or
    /// the new. Neither is its own beyond this input, until it has sent one again by itself.
    in_doubt_after: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
struct Value {
    digest: u64,
    is_id: bool,
    /// It may differ each time. That it is there at all still counts.
    is_technical: bool,
    topic: Topic,
}

/// What a field is about, by its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Topic {
    Presence,
    View,
    Other,
}

impl History {
    pub(super) fn samples(&self, anatomy: &Anatomy<'_>) -> &[Sample] {
        self.own.peek(&anatomy.purpose()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn was_held(&self, anatomy: &Anatomy<'_>) -> bool {
        self.held.contains(&anatomy.purpose())
    }

    pub(super) fn approved_since(&self, input: u64) -> Option<&Shown> {
        let (since, shown) = self.approved.as_ref()?;
        (*since == input).then_some(shown)
    }

    pub(super) fn denial(&self, anatomy: &Anatomy<'_>) -> Option<&Denial> {
        self.denied.peek(&self.identity(anatomy))
    }

    pub(super) fn note_retry(&mut self, anatomy: &Anatomy<'_>) {
        let identity = self.identity(anatomy);
        self.denied
            .get_mut(&identity)
            .into_iter()
            .for_each(|it| it.retried = true);
    }

    /// Equal for a request and its repeat, whatever the page's own counters say.
    fn identity(&self, anatomy: &Anatomy<'_>) -> u64 {
        let known = self.samples(anatomy);
        anatomy.identity(|name| known.iter().any(|it| it.varying.contains(&hash(name))))
    }

    /// For each of the query's and the body's fields, whether the page has sent just that by itself.
    pub(in crate::gate) fn unchanged_fields(&self, anatomy: &Anatomy<'_>) -> Vec<bool> {
        let (known, now) = (self.samples(anatomy).last(), Sample::of(anatomy));
        let own = anatomy.fields.iter().filter(|field| !field.in_header);
        own.map(|field| {
            let before = known.and_then(|sample| sample.values.get(&hash(field.name)));
            before.is_some() && before == now.values.get(&hash(field.name))
        })
        .collect()
    }

    /// The page has sent this by itself. Only before any input does that show which fields vary.
    pub(super) fn learn(&mut self, anatomy: &Anatomy<'_>, before_input: bool) {
        let new = Sample::of(anatomy);
        let samples = self.own.get_or_insert_mut(anatomy.purpose(), Vec::new);

        let same = |known: &Sample| known.differences(&new).next().is_none();
        let alike = |known: &Sample| before_input && known.differs_in_ids_alone(&new);
        let known = samples
            .iter()
            .position(same)
            .or_else(|| samples.iter().position(alike));
        let Some(index) = known else {
            samples.drain(..samples.len().saturating_sub(SAMPLES_PER_PURPOSE - 1));
            return samples.push(new);
        };

        let mut known = samples.remove(index);
        let changed = known
            .values
            .iter()
            .filter(|(name, value)| !new.values.get(name).is_some_and(|it| it.is_like(value)));
        known
            .varying
            .extend(changed.map(|(name, _)| *name).collect::<Vec<_>>());
        known.repeats = known.repeats.saturating_add(1);
        if known.in_doubt_after.take().is_some() {
            samples.retain(|other| other.in_doubt_after.is_none());
        }
        samples.push(known);
    }

    pub(in crate::gate) fn hold(&mut self, anatomy: &Anatomy<'_>, now: &Circumstances) -> Trace {
        self.held.put(anatomy.purpose(), ());
        self.held_at = Some(now.input);
        Trace {
            identity: self.identity(anatomy),
            in_loop: self.samples(anatomy).iter().any(Sample::was_repeated),
            request_id: String::new(),
            purpose: anatomy.purpose(),
            sample: Sample::of(anatomy),
            shown: Shown::of(anatomy),
            replaces: anatomy.request.methods == ["PUT"],
            control: now.control.clone(),
            target: now.target.clone(),
        }
    }

    pub(in crate::gate) fn deny(&mut self, trace: Trace, input: u64) {
        let denial = Denial {
            input,
            control: trace.control,
            target: trace.target,
            retried: false,
        };
        self.denied.put(trace.identity, denial);
    }

    /// A person has approved it. If it sets a state that the page also sends by itself, going back
    /// to the old state is a write too.
    pub(in crate::gate) fn release(&mut self, trace: &Trace, input: u64) {
        self.denied.pop(&trace.identity);
        self.approved.take_if(|(since, _)| *since != input);
        let (_, shown) = self.approved.get_or_insert((input, Shown::default()));
        shown.extend(&trace.shown);

        let Some(samples) = self.own.get_mut(&trace.purpose) else {
            return;
        };
        if trace.replaces {
            return samples.clear();
        }
        let same_structure = |known: &&mut Sample| known.has_fields_of(&trace.sample);
        for known in samples.iter_mut().filter(same_structure) {
            known.in_doubt_after = Some(input);
        }
    }

    /// The site has taken it. A page that sends its whole state now sends this one.
    pub(in crate::gate) fn taken(&mut self, trace: &Trace, input: u64) {
        let Some(samples) = self.own.get_mut(&trace.purpose) else {
            return;
        };
        // A page that repeats a list of changes would make each twice, so that is no state.
        let looped = samples
            .iter()
            .rfind(|it| it.was_repeated() && it.has_fields_of(&trace.sample));
        let state = match looped {
            _ if trace.replaces => trace.sample.clone(),
            Some(looped) => Sample {
                varying: looped.varying.clone(),
                in_doubt_after: Some(input),
                ..trace.sample.clone()
            },
            None => return,
        };
        samples.drain(..samples.len().saturating_sub(SAMPLES_PER_PURPOSE - 1));
        samples.push(state);
    }
}

impl Sample {
    pub(super) fn of(anatomy: &Anatomy<'_>) -> Self {
        let mut values: HashMap<u64, Value> = HashMap::new();
        let mut add = |name: u64, new: Value| {
            let name = if values.len() < MOST_FIELDS { name } else { 0 };
            values
                .entry(name)
                .and_modify(|it| *it = it.joined(new))
                .or_insert(new);
        };
        for field in anatomy.fields.iter().filter(|it| it.is_content()) {
            add(hash(field.name), Value::of(field));
        }
        if let Some(body) = anatomy.opaque() {
            add(1, Value::opaque(hash(body)));
        }
        // Other methods act on just what their path names.
        if !anatomy.may_be_read() {
            add(2, Value::opaque(hash(anatomy.request.url.path())));
        }

        Self {
            values,
            varying: HashSet::new(),
            repeats: 0,
            in_doubt_after: None,
        }
    }

    pub(super) fn was_repeated(&self) -> bool {
        self.repeats > 0
    }

    pub(super) fn holds_at(&self, input: u64) -> bool {
        self.in_doubt_after.is_none_or(|last| last == input)
    }

    /// The topic of each field that the other has added, removed or changed.
    pub(super) fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = Topic> + 'a {
        let changed = other.values.iter().filter(|(name, value)| {
            let varies = value.is_id && self.varying.contains(name);
            !varies
                && !self
                    .values
                    .get(name)
                    .is_some_and(|known| known.is_like(value))
        });
        let removed = self
            .values
            .iter()
            .filter(|(name, _)| !other.values.contains_key(name));
        changed.chain(removed).map(|(_, value)| value.topic)
    }

    fn has_fields_of(&self, other: &Self) -> bool {
        self.values.len() == other.values.len()
            && self
                .values
                .keys()
                .all(|name| other.values.contains_key(name))
    }

    fn differs_in_ids_alone(&self, other: &Self) -> bool {
        let agree = |(name, value): (&u64, &Value)| {
            other
                .values
                .get(name)
                .is_some_and(|it| it.is_like(value) || (it.is_id && value.is_id))
        };
        self.has_fields_of(other) && self.values.iter().all(agree)
    }
}

impl Value {
    fn of(field: &Field<'_>) -> Self {
        let own_name = field.name.rsplit(['.', '[']).next().unwrap_or_default();
        let is_incidental = field.role == Role::Technical || Words::of(own_name).is_presence();
        let topic = if Words::of(field.name).is_view_state() {
            Topic::View
        } else if is_incidental && !field.name.contains("].") {
            Topic::Presence
        } else {
            Topic::Other
        };
        Self {
            digest: hash((field.name, field.value)),
            is_technical: field.role == Role::Technical,
            is_id: field.value.len() <= 128 && is_id(field.value),
            topic,
        }
    }

    fn opaque(digest: u64) -> Self {
        Self {
            digest,
            is_id: false,
            is_technical: false,
            topic: Topic::Other,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        self.digest == other.digest || (self.is_technical && other.is_technical)
    }

    fn joined(self, next: Self) -> Self {
        Self {
            is_technical: self.is_technical && next.is_technical,
            ..Self::opaque(hash((self.digest, next.digest)))
        }
    }
}

impl Default for History {
    fn default() -> Self {
        Self {
            own: LruCache::sparse(REMEMBERED),
            held: LruCache::sparse(REMEMBERED),
            denied: LruCache::sparse(REMEMBERED),
            held_at: None,
            approved: None,
        }
    }
}
