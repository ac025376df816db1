//! Tells a write from a read, from telemetry and from the page's own traffic, and says why.
//!
//! [`classify`] is a pure function of the request, the circumstances and the session's history. A
//! request goes unasked only on a positive sign. What has none is a write.

mod graphql;
mod history;
mod shape;
mod shown;
mod signs;
#[cfg(test)]
mod tests;
mod why;
mod words;

pub(super) use self::history::{History, Trace};
pub(super) use self::shape::Anatomy;
pub(super) use self::why::Why;

use self::graphql::Operations;
use self::history::{Sample, Topic};
use self::words::Words;

/// All that is known about a request besides its content.
#[derive(Clone, Debug, Default)]
#[cfg_attr(test, derive(serde::Deserialize), serde(default))]
pub(super) struct Circumstances {
    pub channel: Channel,
    pub stage: Stage,
    pub other_site: bool,
    /// It goes to the address of the page that sends it.
    pub posts_back: bool,
    /// The site's answer to an approved write has redirected the browser to it.
    pub redirected_by_write: bool,
    /// It carries a secret, or text that the agent typed and that no person has approved yet.
    pub carries_input: bool,
    /// One of its fields is what the agent has just typed into a search field.
    pub carries_query: bool,
    /// A script of the agent's has run, and can imitate every sign.
    pub scripted: bool,
    /// How many inputs there have been.
    pub input: u64,
    /// The last of them is still running.
    pub direct: bool,
    /// The name of the control that it went to.
    pub control: String,
    /// What tells that control from others, if it has no name.
    pub target: String,
    pub control_kind: ControlKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(super) enum Channel {
    /// A form or a link.
    Navigation,
    #[default]
    Script,
    Beacon,
    /// An image, a script or the like.
    Resource,
    Socket,
    /// The browser's report of a policy violation.
    Report,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(super) enum Stage {
    /// There has been no input since the page loaded.
    Untouched,
    #[default]
    InUse,
    /// The page is being replaced by another.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(super) enum ControlKind {
    Search,
    Switch,
    #[default]
    Other,
}

pub(super) fn classify(request: &Anatomy<'_>, now: &Circumstances, history: &History) -> Why {
    let why = by_content(request, now)
        .or_else(|| telemetry(request, now))
        .or_else(|| now.scripted.then(|| after_script(request, now, history)))
        .or_else(|| by_signs(request, now, history))
        .unwrap_or(if request.request.is_safe() {
            Why::Token
        } else {
            Why::NoSign
        });

    // A retry that comes after a reload would otherwise pass for the new page's own.
    let may_be_retry = why.is_write() || why == Why::BeforeInput;
    if may_be_retry && is_retry_of_denied(request, now, history) {
        return Why::DeniedBefore;
    }
    why
}

impl History {
    /// Call this for each request that is sent or dropped without a decision.
    pub(super) fn settled(&mut self, request: &Anatomy<'_>, now: &Circumstances, why: Why) {
        if why == Why::DeniedBefore {
            self.note_retry(request);
        }
        if matches!(
            why,
            Why::BeforeInput | Why::NothingNew | Why::Heartbeat | Why::Layout
        ) {
            self.learn(request, now.stage == Stage::Untouched);
        }
    }
}

/// What the request alone settles.
fn by_content(anatomy: &Anatomy<'_>, now: &Circumstances) -> Option<Why> {
    let request = anatomy.request;
    let is_mutation = matches!(anatomy.graphql, Some(Operations::Mutations(_)));

    if now.channel == Channel::Report {
        Some(Why::Report)
    } else if is_mutation && !(request.is_safe() && now.channel == Channel::Navigation) {
        Some(Why::Mutation)
    } else if request.is_safe() && (!anatomy.has_token(now) || now.redirected_by_write) {
        Some(Why::SafeMethod)
    } else if request.unreadable {
        Some(Why::NoSign)
    } else if anatomy.graphql == Some(Operations::Reads) && anatomy.may_be_read() {
        Some(Why::Query)
    } else {
        None
    }
}

fn telemetry(anatomy: &Anatomy<'_>, now: &Circumstances) -> Option<Why> {
    let is_beacon = now.channel == Channel::Beacon;
    let is_named = matches!(now.channel, Channel::Script | Channel::Beacon)
        && anatomy.request.methods == ["POST"]
        && anatomy.names_telemetry(now.other_site)
        && !anatomy.commits()
        && !now.means_to_write();
    (((is_beacon && now.other_site) || is_named) && !now.carries_input).then_some(Why::Telemetry)
}

/// Only what the page kept sending before there was a script is still its own.
fn after_script(anatomy: &Anatomy<'_>, now: &Circumstances, history: &History) -> Why {
    let sample = Sample::of(anatomy);
    let is_repeat = |known: &Sample| {
        let is_same = known.differences(&sample).next().is_none();
        known.was_repeated() && known.holds_at(now.input) && is_same
    };

    let is_own =
        now.channel != Channel::Navigation && history.samples(anatomy).iter().any(is_repeat);
    if is_own {
        Why::NothingNew
    } else {
        Why::Scripted
    }
}

fn by_signs(anatomy: &Anatomy<'_>, now: &Circumstances, history: &History) -> Option<Why> {
    // A control that promises a change, and has not made one yet, casts doubt on all that follows.
    let expects_write = now.means_to_write() && history.held_at != Some(now.input);
    let known = history.samples(anatomy);
    if let Some(why) = anatomy.reads(now, expects_write, !known.is_empty()) {
        return Some(why);
    }

    if now.channel != Channel::Navigation
        && let Some(why) = pages_own(anatomy, now, known, expects_write)
    {
        return Some(why);
    }
    if now.channel != Channel::Navigation && anatomy.ends_presence() && !now.carries_input {
        return Some(Why::Heartbeat);
    }
    // A safe request has come this far only with a token.
    let is_guarded_change = anatomy.request.is_safe() && anatomy.hints_at_change();
    if now.carries_input || anatomy.commits() || is_guarded_change {
        return None;
    }

    let approved = history.approved_since(now.input);
    if approved.is_some_and(|shown| anatomy.is_bookkeeping() || shown.is_restated_by(anatomy)) {
        return Some(Why::Bookkeeping);
    }
    if now.channel == Channel::Socket && anatomy.sets_up_socket() && !expects_write {
        return Some(Why::SocketSetUp);
    }
    if expects_write || history.was_held(anatomy) {
        return None;
    }

    let may_be_late =
        history.held_at != Some(now.input) && Words::of(&now.control).may_be_changing();
    let is_stray = now.other_site && !now.direct && !may_be_late && anatomy.is_anonymous_post();
    match (now.stage, now.channel) {
        (_, Channel::Navigation | Channel::Resource) => None,
        (Stage::Leaving, _) => Some(Why::Parting),
        (Stage::Untouched, _) => Some(Why::BeforeInput),
        (Stage::InUse, Channel::Script) if is_stray => Some(Why::Telemetry),
        (Stage::InUse, _) => None,
    }
}

/// A request that the page sends anyway, and that carries no change of the agent's.
fn pages_own(
    anatomy: &Anatomy<'_>,
    now: &Circumstances,
    known: &[Sample],
    expects_write: bool,
) -> Option<Why> {
    let sample = Sample::of(anatomy);
    let differs_only_in = |allowed: &[Topic]| {
        let mut current = known.iter().filter(|known| known.holds_at(now.input));
        current.any(|known| known.differences(&sample).all(|it| allowed.contains(&it)))
    };
    // What was sent once as the page loaded may be just what its "Send" button sends.
    let may_coincide = !expects_write || known.iter().any(Sample::was_repeated);
    if differs_only_in(&[]) && may_coincide {
        return Some(Why::NothingNew);
    }
    if now.carries_input || anatomy.commits() {
        return None;
    }

    let is_heartbeat = anatomy.names_heartbeat()
        && match known {
            [] => anatomy.is_bare() && (!expects_write || now.channel == Channel::Socket),
            _ => differs_only_in(&[Topic::Presence, Topic::View]),
        };
    let only_view_changed = may_coincide && differs_only_in(&[Topic::View]);
    let is_layout = !known.is_empty() && (anatomy.names_layout() || only_view_changed);
    (is_heartbeat.then_some(Why::Heartbeat)).or(is_layout.then_some(Why::Layout))
}

/// The person is asked again only if the agent has done the same thing again.
fn is_retry_of_denied(anatomy: &Anatomy<'_>, now: &Circumstances, history: &History) -> bool {
    history.denial(anatomy).is_some_and(|denial| {
        let same = |now: &str, then: &str| !now.is_empty() && now == then;
        // A page that keeps trying would do so during any other action too.
        let may_be_meant = same(&now.control, &denial.control)
            || same(&now.target, &denial.target)
            || (now.direct && !denial.retried);
        !(now.input > denial.input && may_be_meant)
    })
}

impl Circumstances {
    fn means_to_write(&self) -> bool {
        self.control_kind == ControlKind::Switch || Words::of(&self.control).promises_change()
    }
}
