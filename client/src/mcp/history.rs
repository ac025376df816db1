//! The recent calls that acted, and whether the model has read their answers.
//!
//! A client that gives up on a call tells its model only "timed out", and the model's next move is
//! usually the same call again. Some clients cancel the call when they give up, and others send
//! nothing, so a slow answer may or may not have been read. This module is given the time and does
//! no I/O.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::answer::Answer;
use super::tools::Call;

/// Calls that arrive within this time were sent together, so neither is a reaction to the other.
pub(super) const BATCH: Duration = Duration::from_secs(1);
/// An answer within this time reaches any client. OpenAI's Agents SDK gives up first, after 5 s.
pub(super) const PROMPT: Duration = Duration::from_millis(4500);
const REMEMBERED: usize = 2 * super::queue::CAPACITY;

/// Whether an answer reached the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Delivery {
    Read,
    /// It was sent, but so late that a client may have given up without saying so.
    Doubtful,
    Missed,
}

/// How one call went.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub arrived: Instant,
    pub answered: Instant,
    pub canceled: bool,
    /// How long after it the newest call had arrived, by the time that it was answered.
    pub lead: Duration,
}

impl Timing {
    pub fn delivery(&self) -> Delivery {
        if self.canceled || self.lead >= PROMPT {
            Delivery::Missed
        } else if self.lead >= BATCH || self.answered - self.arrived >= PROMPT {
            Delivery::Doubtful
        } else {
            Delivery::Read
        }
    }
}

/// What a call is, if it is the same as an earlier one.
pub(super) enum Repeat {
    /// The model may never have read this answer, so it gets it now and nothing runs.
    Unread(Box<Answer>),
    /// The model knows that this action was left waiting for approval.
    Waiting(String),
}

#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    entries: VecDeque<Entry>,
}

struct Entry {
    call: Call,
    arrived: Instant,
    /// `None` if it was canceled before it started.
    answer: Option<Answer>,
    delivery: Delivery,
    /// When the model was given the answer, or a notice of it.
    told: Option<Instant>,
    notice_due: bool,
    /// Another action has run since.
    superseded: bool,
}

impl History {
    /// Forgets the calls that the model knew of and had moved on from when it sent this one. The
    /// same call after that is meant as a new one.
    pub fn begin(&mut self, arrived: Instant) {
        self.entries
            .retain(|entry| !(entry.superseded && entry.known_at(arrived)));
    }

    pub fn repeat(&self, call: &Call, arrived: Instant) -> Option<Repeat> {
        let entry = &self.entries[self.position(call)?];
        let answer = entry.answer.as_ref()?;

        let unread = match entry.delivery {
            Delivery::Read => false,
            // Holding back what was meant anew is the lesser harm only if it could commit twice.
            Delivery::Doubtful => answer.may_commit() && arrived - entry.arrived >= BATCH,
            Delivery::Missed => true,
        };
        if unread {
            return Some(Repeat::Unread(Box::new(answer.clone())));
        }
        let waiting = answer.awaited_action().filter(|_| !entry.superseded)?;
        Some(Repeat::Waiting(waiting.into()))
    }

    /// The action that was left waiting for approval, if the model could not know of that when it
    /// sent a call that arrived at this time.
    pub fn waiting_unseen(&self, arrived: Instant) -> Option<String> {
        let mut unseen = self.entries.iter().filter(|it| !it.known_at(arrived));
        unseen.find_map(|entry| Some(entry.answer.as_ref()?.awaited_action()?.to_owned()))
    }

    /// The actions that were last heard of as waiting for approval.
    pub fn awaited(&self) -> Vec<String> {
        let answers = self.entries.iter().filter_map(|it| it.answer.as_ref());
        answers
            .filter_map(Answer::awaited_action)
            .map(String::from)
            .collect()
    }

    /// The call whose latest answer named this action.
    pub fn call_of(&self, action_id: &str) -> Option<Call> {
        let names_it =
            |entry: &&Entry| entry.answer.as_ref().and_then(Answer::action_id) == Some(action_id);
        let entry = self.entries.iter().rfind(names_it)?;
        Some(entry.call.clone())
    }

    /// Records a call that was taken as a new one.
    pub fn ran(&mut self, call: Call, answer: Answer, timing: Timing) {
        self.entries.retain(|entry| entry.call != call);
        for entry in &mut self.entries {
            entry.superseded = true;
        }

        let mut entry = Entry::unstarted(call, timing.arrived);
        entry.delivery = timing.delivery();
        entry.answered(answer, timing);
        self.push(entry);
    }

    /// Records a further answer about a call, given to a repeat or to `browser_continue`.
    pub fn answered_again(&mut self, call: &Call, answer: Answer, timing: Timing) {
        let Some(index) = self.position(call) else {
            return;
        };
        let entry = &mut self.entries[index];

        // Until the model has read how it ended, every repeat stays with the same action.
        entry.delivery = match answer.open_action() {
            Some(_) => entry.delivery.max(timing.delivery()),
            None => timing.delivery(),
        };
        entry.answered(answer, timing);
    }

    /// Records a call that was canceled before it did anything.
    pub fn dropped(&mut self, call: Call, arrived: Instant) {
        let has_unread_twin = self.entries.iter().any(|entry| {
            entry.call == call && (entry.delivery != Delivery::Read || entry.answer.is_none())
        });
        if !has_unread_twin {
            self.push(Entry::unstarted(call, arrived));
        }
    }

    /// What to tell the model, in the answer to another call, of the answers that it has not read.
    /// `own` is the call that this answer is about.
    pub fn notices(&mut self, own: Option<&Call>, timing: Timing) -> Vec<String> {
        let due = |entry: &&mut Entry| {
            // A call that was canceled in the queue is recorded ahead of those that were before it.
            entry.notice_due && Some(&entry.call) != own && entry.arrived <= timing.arrived
        };

        let mut notices = Vec::new();
        for entry in self.entries.iter_mut().filter(due) {
            notices.push(entry.notice());
            if timing.delivery() != Delivery::Missed {
                entry.told.get_or_insert(timing.answered);
            }
            entry.notice_due = timing.delivery() != Delivery::Read;
        }
        notices
    }

    fn position(&self, call: &Call) -> Option<usize> {
        self.entries
            .iter()
            .rposition(|entry| entry.call == *call && entry.answer.is_some())
    }

    fn push(&mut self, entry: Entry) {
        if self.entries.len() == REMEMBERED {
            // Forgetting a call that never ran cannot make anything run twice.
            let unstarted = self.entries.iter().position(|it| it.answer.is_none());
            self.entries.remove(unstarted.unwrap_or(0));
        }
        self.entries.push_back(entry);
    }
}

impl Entry {
    fn unstarted(call: Call, arrived: Instant) -> Self {
        Self {
            call,
            arrived,
            answer: None,
            delivery: Delivery::Missed,
            told: None,
            notice_due: true,
            superseded: false,
        }
    }

    fn answered(&mut self, answer: Answer, timing: Timing) {
        (self.told, self.notice_due) = match timing.delivery() {
            Delivery::Read => (Some(timing.answered), false),
            Delivery::Doubtful => (Some(timing.answered), answer.may_commit()),
            Delivery::Missed => (None, true),
        };
        self.answer = Some(answer);
    }

    fn known_at(&self, time: Instant) -> bool {
        self.told.is_some_and(|told| told <= time)
    }

    fn notice(&self) -> String {
        let tool = self.call.tool();
        let Some(answer) = &self.answer else {
            return format!("An earlier {tool} was canceled before it started, and did not run.");
        };

        let opening = match self.delivery {
            Delivery::Missed => format!("The client gave up on an earlier {tool}, which went on"),
            Delivery::Read | Delivery::Doubtful => format!("In case an earlier {tool} timed out"),
        };
        let way_on = match answer.action_id() {
            Some(id) => format!("browser_continue with action_id {id} gives its outcome"),
            None => "The same call again gives its answer".into(),
        };
        format!(
            "{opening}: its status was {}. {way_on}.",
            answer.status_name()
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Status;

    /// A history with a clock that is read in seconds.
    struct Timeline {
        history: History,
        start: Instant,
    }

    impl Timeline {
        fn new() -> Self {
            Self {
                history: History::default(),
                start: Instant::now(),
            }
        }

        fn at(&self, second: u64) -> Instant {
            self.start + Duration::from_secs(second)
        }

        fn call(&self, arrived: u64, answered: u64) -> Timing {
            Timing {
                arrived: self.at(arrived),
                answered: self.at(answered),
                canceled: false,
                lead: Duration::ZERO,
            }
        }

        fn canceled(&self, arrived: u64, answered: u64) -> Timing {
            Timing {
                canceled: true,
                ..self.call(arrived, answered)
            }
        }

        fn run(&mut self, target: &str, answer: Answer, timing: Timing) -> Vec<String> {
            self.history.begin(timing.arrived);
            self.history.ran(click(target), answer, timing);
            self.history.notices(Some(&click(target)), timing)
        }

        fn is_unread(&mut self, target: &str, arrived: u64) -> bool {
            self.history.begin(self.at(arrived));
            let repeat = self.history.repeat(&click(target), self.at(arrived));
            matches!(repeat, Some(Repeat::Unread(_)))
        }
    }

    fn click(target: &str) -> Call {
        let arguments = json!({ "target": target }).as_object().unwrap().clone();
        let parsed = super::super::tools::parse("browser_click", arguments);
        parsed.unwrap().unwrap()
    }

    fn commit(status: Status) -> Answer {
        let answer = Answer::default().fact("action_id", "act_1");
        answer.status(status).committing(true)
    }

    fn harmless() -> Answer {
        Answer::default().status(Status::Succeeded)
    }

    #[test]
    fn a_repeat_runs_anew_only_once_the_answer_has_been_read() {
        let mut it = Timeline::new();
        it.run("e1", commit(Status::Succeeded), it.canceled(0, 8));
        assert!(it.is_unread("e1", 9) && !it.is_unread("e2", 9));

        for (timing, unread) in [(it.canceled(9, 9), true), (it.call(10, 10), false)] {
            let answer = commit(Status::Succeeded);
            it.history.answered_again(&click("e1"), answer, timing);
            assert_eq!(it.is_unread("e1", 11), unread);
        }
    }

    #[test]
    fn a_slow_answer_is_given_again_only_if_the_action_could_commit() {
        for (answer, seconds, unread) in [
            (commit(Status::Succeeded), 6, true),
            (commit(Status::Succeeded), 4, false),
            (harmless(), 6, false),
        ] {
            let mut it = Timeline::new();
            it.run("e1", answer, it.call(0, seconds));
            assert_eq!(it.is_unread("e1", 7), unread);
            assert!(!it.is_unread("e1", 0), "twins in one batch both run");
        }
    }

    #[test]
    fn saving_again_after_an_edit_is_a_new_action() {
        let mut it = Timeline::new();
        it.run("e1", commit(Status::Succeeded), it.call(0, 20));
        it.run("e2", harmless(), it.call(21, 21));
        assert!(!it.is_unread("e1", 21));
    }

    #[test]
    fn a_batch_that_is_repeated_whole_does_not_run_its_missed_call_again() {
        let mut it = Timeline::new();
        it.run("e2", harmless(), it.call(0, 0));
        it.run("e1", commit(Status::Succeeded), it.canceled(0, 8));

        let notices = it.run("e2", harmless(), it.call(9, 10));
        assert!(notices[0].contains("succeeded") && notices[0].contains("act_1"));
        assert!(it.is_unread("e1", 9));
        assert!(!it.is_unread("e1", 11), "by then the model knew");
    }

    #[test]
    fn a_notice_is_given_until_an_answer_that_carries_it_is_read() {
        let mut it = Timeline::new();
        it.history.dropped(click("e1"), it.at(0));
        let counts = [it.canceled(1, 2), it.call(3, 3), it.call(4, 4)]
            .map(|timing| it.history.notices(None, timing).len());
        assert_eq!(counts, [1, 1, 0]);
    }

    #[test]
    fn repeats_after_a_time_out_stay_with_one_card() {
        let mut it = Timeline::new();
        it.run("e1", commit(Status::AwaitingApproval), it.canceled(0, 5));
        assert_eq!(it.history.waiting_unseen(it.at(6)).unwrap(), "act_1");

        let (answer, timing) = (commit(Status::AwaitingApproval), it.call(6, 7));
        it.history.answered_again(&click("e1"), answer, timing);
        assert!(it.is_unread("e1", 8));
        assert_eq!(it.history.waiting_unseen(it.at(8)), None);
    }
}
