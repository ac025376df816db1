//! When a session has the right to act in the person's browser: state and event in, effects out.
//!
//! The right is granted only by the answer to the newest attempt to attach, on the current line,
//! and an attempt is made only with the consent that the person has given on that very line.
//! Whatever comes from an older line or attempt is ignored.

/// Each one after the first takes a press of Resume.
const ATTEMPTS_PER_SESSION: u64 = 1 << 20;

/// Numbers the extension's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line(pub u64);

/// Numbers the requests to attach. Each relayed message carries the one that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Attempt(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// `consent`: the person has just entered a pairing code.
    Connected {
        line: Line,
        consent: bool,
    },
    Lost(Line),
    Resumed(Line),
    Stopped(Line),
    Attached(Line, Attempt),
    /// The pairing was revoked, or another has taken its place.
    Unpaired,
    /// Only after [`Machine::refusal`] has given none.
    Open,
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Dismiss(Line, Dismissal),
    Attach(Attempt),
    Grant {
        first: bool,
    },
    /// Always precedes the end of a granted session.
    Withdraw,
    /// The session lives on, and waits for the person.
    Interrupt,
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dismissal {
    Replaced,
    Unpaired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Closed,
    Stopped,
    Unpaired,
    NeverAttached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    InUse,
    Disconnected,
    Suspended,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    line: Option<Line>,
    consent: bool,
    session: Option<Phase>,
    attempt: Attempt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Opening,
    Granted,
    Interrupted,
    Resuming,
}

impl Machine {
    pub fn handle(&mut self, event: Event) -> Vec<Effect> {
        match event {
            Event::Connected { line, consent } => {
                let mut effects = self.interrupt();
                let replaced = self.line.replace(line);
                effects.extend(replaced.map(|old| Effect::Dismiss(old, Dismissal::Replaced)));
                // A session that was interrupted needs its own Resume.
                self.consent = consent && self.session.is_none();
                effects
            }
            Event::Lost(line)
            | Event::Resumed(line)
            | Event::Stopped(line)
            | Event::Attached(line, _)
                if self.line != Some(line) =>
            {
                Vec::new()
            }
            Event::Lost(_) => {
                (self.line, self.consent) = (None, false);
                self.interrupt()
            }
            Event::Resumed(_) => {
                self.consent = true;
                match self.session {
                    Some(Phase::Interrupted) => self.attach(Phase::Resuming),
                    Some(Phase::Opening | Phase::Granted | Phase::Resuming) | None => Vec::new(),
                }
            }
            Event::Stopped(_) => {
                self.consent = false;
                self.end(Ending::Stopped)
            }
            Event::Attached(_, attempt) => match self.session {
                Some(phase @ (Phase::Opening | Phase::Resuming)) if attempt == self.attempt => {
                    self.session = Some(Phase::Granted);
                    let first = phase == Phase::Opening;
                    vec![Effect::Grant { first }]
                }
                Some(_) | None => Vec::new(),
            },
            Event::Unpaired => {
                self.consent = false;
                let mut effects = self.end(Ending::Unpaired);
                let line = self.line.take();
                effects.extend(line.map(|line| Effect::Dismiss(line, Dismissal::Unpaired)));
                effects
            }
            Event::Open if self.refusal().is_some() => Vec::new(),
            Event::Open => self.attach(Phase::Opening),
            Event::Close => self.end(Ending::Closed),
        }
    }

    /// A machine on the same line and with the same consent, whose attempts no other will make.
    pub fn for_session(&mut self) -> Self {
        let own = self.clone();
        self.attempt.0 += ATTEMPTS_PER_SESSION;
        own
    }

    /// Why no session can open now.
    pub fn refusal(&self) -> Option<Refusal> {
        self.session.map(|_| Refusal::InUse).or(self.unreadiness())
    }

    pub fn unreadiness(&self) -> Option<Refusal> {
        match (self.line, self.consent) {
            (None, _) => Some(Refusal::Disconnected),
            (Some(_), false) => Some(Refusal::Suspended),
            (Some(_), true) => None,
        }
    }

    /// The attempt whose messages may pass, in either direction.
    pub fn granted(&self) -> Option<Attempt> {
        (self.session == Some(Phase::Granted)).then_some(self.attempt)
    }

    fn attach(&mut self, phase: Phase) -> Vec<Effect> {
        self.session = Some(phase);
        self.attempt.0 += 1;
        vec![Effect::Attach(self.attempt)]
    }

    fn interrupt(&mut self) -> Vec<Effect> {
        let effects = match self.session {
            None => return Vec::new(),
            Some(Phase::Opening) => return self.end(Ending::NeverAttached),
            Some(Phase::Granted) => vec![Effect::Withdraw, Effect::Interrupt],
            Some(Phase::Interrupted | Phase::Resuming) => Vec::new(),
        };
        self.session = Some(Phase::Interrupted);
        effects
    }

    fn end(&mut self, ending: Ending) -> Vec<Effect> {
        match self.session.take() {
            None => Vec::new(),
            Some(Phase::Granted) => vec![Effect::Withdraw, Effect::End(ending)],
            Some(Phase::Opening | Phase::Interrupted | Phase::Resuming) => {
                vec![Effect::End(ending)]
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted() -> Machine {
        let mut machine = Machine::default();
        machine.handle(Event::Connected {
            line: Line(1),
            consent: true,
        });
        assert_eq!(machine.handle(Event::Open), [Effect::Attach(Attempt(1))]);
        assert_eq!(machine.granted(), None);
        assert_eq!(
            machine.handle(Event::Attached(Line(1), Attempt(1))),
            [Effect::Grant { first: true }]
        );
        machine
    }

    #[test]
    fn a_new_connection_replaces_the_old_and_waits_for_the_person() {
        let mut machine = granted();
        assert_eq!(
            machine.handle(Event::Connected {
                line: Line(2),
                consent: false
            }),
            [
                Effect::Withdraw,
                Effect::Interrupt,
                Effect::Dismiss(Line(1), Dismissal::Replaced)
            ]
        );
        let late = [
            Event::Resumed(Line(1)),
            Event::Stopped(Line(1)),
            Event::Lost(Line(1)),
        ];
        for event in late
            .into_iter()
            .chain([Event::Attached(Line(2), Attempt(1))])
        {
            assert_eq!(machine.handle(event), []);
        }
        assert_eq!(
            machine.handle(Event::Resumed(Line(2))),
            [Effect::Attach(Attempt(2))]
        );
        assert_eq!(machine.handle(Event::Attached(Line(2), Attempt(1))), []);
        assert_eq!(
            machine.handle(Event::Attached(Line(2), Attempt(2))),
            [Effect::Grant { first: false }]
        );
    }

    #[test]
    fn after_stop_no_session_opens_until_the_person_resumes() {
        let mut machine = granted();
        assert_eq!(
            machine.handle(Event::Stopped(Line(1))),
            [Effect::Withdraw, Effect::End(Ending::Stopped)]
        );
        assert_eq!(
            (machine.refusal(), machine.handle(Event::Open)),
            (Some(Refusal::Suspended), vec![])
        );
        machine.handle(Event::Resumed(Line(1)));
        assert_eq!(machine.refusal(), None);
    }

    /// The model is kept from the events and effects alone.
    #[test]
    fn in_any_order_of_events_the_right_needs_consent_and_an_answer_on_the_current_line() {
        let mut grants = 0;
        for seed in 0..2000 {
            let (mut random, mut machine) = (fastrand::Rng::with_seed(seed), Machine::default());
            let (mut lines, mut consent, mut asked, mut holds) = (0_u64, None, None, false);
            for _ in 0..60 {
                let line = Line(lines.saturating_sub(random.u64(0..4) / 3));
                let attempt = Attempt(machine.attempt.0.saturating_sub(random.u64(0..4) / 3));
                let event = match random.u8(0..14) {
                    0 | 1 => Event::Connected {
                        line: Line(lines + 1),
                        consent: random.bool(),
                    },
                    2 => Event::Lost(line),
                    3 => Event::Stopped(line),
                    4 => Event::Unpaired,
                    5 => Event::Close,
                    6 | 7 => Event::Resumed(line),
                    8 | 9 => Event::Open,
                    _ => Event::Attached(line, attempt),
                };
                match event {
                    Event::Connected {
                        line,
                        consent: given,
                    } => {
                        (lines, consent, asked) = (line.0, given.then_some(line), None);
                    }
                    Event::Resumed(line) if line.0 == lines => consent = Some(line),
                    Event::Lost(line) | Event::Stopped(line) if line.0 == lines => {
                        (consent, asked) = (None, None)
                    }
                    Event::Unpaired => (consent, asked) = (None, None),
                    Event::Close => asked = None,
                    _ => {}
                }
                for effect in machine.handle(event) {
                    match effect {
                        Effect::Attach(attempt) => {
                            asked = Some(Event::Attached(consent.unwrap(), attempt))
                        }
                        Effect::Grant { .. } => {
                            assert!(!holds && asked == Some(event), "seed {seed}");
                            (holds, grants) = (true, grants + 1);
                        }
                        Effect::Withdraw => assert!(std::mem::take(&mut holds), "seed {seed}"),
                        Effect::Interrupt | Effect::End(_) | Effect::Dismiss(..) => {
                            assert!(!holds, "seed {seed}")
                        }
                    }
                }
                assert_eq!(holds, machine.granted().is_some(), "seed {seed}");
                assert!(!holds || asked.is_some(), "seed {seed}");
            }
        }
        assert!(grants > 1000);
    }
}
