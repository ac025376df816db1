//! The one rule language, and the one function that decides by it.
//!
//! The broker asks it about each prepared action and held write. The host asks it about each
//! request, and again before it runs anything, under the broker's policy narrowed by its own.

mod action;
mod amount;
mod request;
mod scope;
mod standing;
#[cfg(test)]
mod tests;
mod write_rule;

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

pub use self::action::{ActionPattern, like};
pub use self::amount::{Amount, AmountField};
pub use self::request::{Class, Request, SOCKET_METHOD, Source, changes_state};
pub use self::scope::{visit_scope, visited_origin};
pub use self::standing::{Standing, Verdict};
pub use self::write_rule::{Budget, EscalationRule, WriteRule};
use crate::origin::{Origin, OriginPattern};
use crate::v1::action::Kind;
use crate::v1::{BackgroundRequests, Binding, Effect, GateRules, KnownOrigins, RequestPattern};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// For each thing that is done, the first that matches counts.
    pub rules: Vec<Rule>,
    /// For each request, the first that matches counts. They come after the requests that `rules`
    /// deny, and before those that `rules` allow.
    pub write_rules: Vec<WriteRule>,
    pub escalations: Vec<EscalationRule>,
    /// If set, a person is asked before a visit to any other origin.
    pub known_origins: Option<Vec<OriginPattern>>,
    /// A person is asked about gated actions.
    pub asks_about_actions: bool,
    /// A person is asked about the agent's writes.
    pub holds_writes: bool,
    /// Only what the host's classifier calls a write is one.
    pub classifies: bool,
    pub refuses_sockets: bool,
    pub approvals_cover_writes: bool,
    pub dry_run: bool,
    /// For the writes that a page makes by itself, where writes are held.
    pub background: Ruling,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub ruling: Ruling,
    pub pattern: Pattern,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Action(ActionPattern),
    Request(RequestPattern),
    /// Stands in for one of the `write_rules`, so that the rules after it keep their numbers.
    Write,
}

/// From the most lenient to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    #[default]
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Copy)]
pub enum Question<'a> {
    /// May this action run, or this held write go?
    Prepared {
        binding: &'a Binding,
        effect: Effect,
        /// The caller made a free action gated, which no rule undoes.
        raised: bool,
    },
    /// May this request leave the browser?
    Request(&'a Request<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow(Ground),
    Ask(Ground),
    /// It is recorded, and neither runs nor is put to a person.
    DryRun,
    Deny(Ground),
}

/// Why a decision is what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    /// The number of the rule, counting from 1.
    Rule(usize),
    /// The request is no write.
    Read,
    /// The profile's `approval`.
    Mode,
    /// The caller asked for it.
    Caller,
    /// A person approved the action that caused the write.
    Approval,
    /// The page made the write by itself.
    Background,
    /// The classifier says that the request is not worth asking about.
    Class,
    /// An approver has granted such things.
    Grant,
    /// It takes more than one approver's word.
    Escalation,
    /// It is the first visit to an origin.
    NewOrigin,
}

impl Policy {
    pub fn decide(&self, question: Question<'_>) -> Decision {
        match question {
            Question::Prepared {
                binding,
                effect,
                raised,
            } => (self.weigh(binding, effect, raised, &Standing::default())).decision,
            Question::Request(request) => self.decide_request(request),
        }
    }

    /// Whether a rule might ask about an action whose effect is not gated.
    pub fn has_ask_rules(&self) -> bool {
        let asks = |rule: &Rule| rule.ruling == Ruling::Ask;
        let on_actions = |rule: &&Rule| matches!(rule.pattern, Pattern::Action(_));
        self.rules.iter().filter(on_actions).any(asks)
    }

    /// Whether a person could be asked about anything at all.
    pub fn may_ask(&self) -> bool {
        self.asks_about_actions
            || self.holds_writes
            || self.has_ask_rules()
            || self.judges_requests()
    }

    /// Whether a person could be asked about an action whose effect is gated, or about a write
    /// whose card shows that action's evidence.
    pub fn needs_evidence(&self) -> bool {
        self.may_ask() && !self.classifies
    }

    /// The feature that a host must announce, if not every host enforces this policy.
    pub fn needed_feature(&self) -> Option<&'static str> {
        let is_new = self.classifies || self.refuses_sockets || self.judges_requests();
        is_new.then_some(crate::pool::WRITE_FEATURE)
    }

    /// Whether a rule may stop a request that is no write.
    pub fn drops_requests(&self) -> bool {
        self.request_patterns(Ruling::Deny).next().is_some()
            || self.write_rules.iter().any(WriteRule::stops_reads)
    }

    /// Whether any request may be stopped.
    pub fn stops_requests(&self) -> bool {
        self.holds_writes || self.dry_run || self.drops_requests() || self.judges_requests()
    }

    fn judges_requests(&self) -> bool {
        !self.write_rules.is_empty() || !self.escalations.is_empty() || self.known_origins.is_some()
    }

    fn is_new_origin(&self, url: &Url) -> bool {
        let both = self.known_origins.as_ref().zip(Origin::of(url));
        both.is_some_and(|(known, origin)| !known.iter().any(|it| it.matches(&origin)))
    }

    fn decide_action(
        &self,
        kind: &Kind,
        binding: &Binding,
        effect: Effect,
        raised: bool,
    ) -> Decision {
        let mut matches = Vec::new();
        for step in action::steps(kind, binding) {
            let first = |step: &action::Step<'_>| {
                self.first_rule(
                    |rule| matches!(&rule.pattern, Pattern::Action(it) if it.matches(step)),
                )
            };
            matches.push(first(&step));

            // A rule that holds an action back also holds back the other ways to do the same thing.
            let twin = step.twin().and_then(|twin| first(&twin));
            matches.extend(twin.filter(|(ruling, _)| *ruling > Ruling::Allow).map(Some));
        }

        match strictest(&matches) {
            Some((Ruling::Deny, rule)) => Decision::Deny(rule),
            // Where writes are told apart, the action runs, and what it would send is withheld.
            _ if self.dry_run && effect.is_gated() && !self.classifies => Decision::DryRun,
            Some((Ruling::Ask, _)) if self.dry_run => Decision::DryRun,
            Some((Ruling::Ask, rule)) => Decision::Ask(rule),
            _ if self.dry_run && raised => Decision::DryRun,
            _ if raised && (self.asks_about_actions || self.classifies) => {
                Decision::Ask(Ground::Caller)
            }
            Some((Ruling::Allow, rule)) => Decision::Allow(rule),
            None if self.asks_about_actions && effect.is_gated() => Decision::Ask(Ground::Mode),
            None => Decision::Allow(Ground::Mode),
        }
    }

    fn decide_request(&self, request: &Request<'_>) -> Decision {
        let decision = self.decide_by_rules(request);
        let is_escalated = |rule: &EscalationRule| {
            let mut methods = request.methods.iter();
            request.is_write() && methods.any(|method| request.may_match(&rule.pattern, method))
        };

        let ground = match decision {
            // Whoever has taken over is one person, and only the broker reads amounts.
            Decision::Allow(_) if request.source == Source::Person => {
                let is_barred = self.escalations.iter().any(is_escalated);
                return if is_barred {
                    Decision::Deny(Ground::Escalation)
                } else {
                    decision
                };
            }
            Decision::Allow(_) if self.escalations.iter().any(is_escalated) => Ground::Escalation,
            Decision::Allow(_) if request.opens_page && self.is_new_origin(request.url) => {
                Ground::NewOrigin
            }
            _ => return decision,
        };
        if self.dry_run {
            Decision::DryRun
        } else {
            Decision::Ask(ground)
        }
    }

    fn decide_by_rules(&self, request: &Request<'_>) -> Decision {
        let mut allowing = None;
        let first = |method: &String| {
            let listed = self.first_rule(|rule| match (&rule.pattern, rule.ruling) {
                (Pattern::Request(it), Ruling::Allow) => request.matches(it, method),
                (Pattern::Request(it), _) => request.matches_any_spelling(it, method),
                (Pattern::Action(_) | Pattern::Write, _) => false,
            });
            let mut rules = self.write_rules.iter();
            match (listed, rules.find(|rule| rule.matches(request, method))) {
                (Some((Ruling::Deny, _)), _) | (_, None) => listed,
                // Such a write is still held, so that the broker records it and it is sent once.
                (_, Some(rule)) if rule.ruling_on_host() == Ruling::Allow => {
                    allowing = Some(Ground::Rule(rule.number));
                    listed
                }
                (_, Some(rule)) => Some((rule.ruling_on_host(), rule.number)),
            }
        };
        let matches: Vec<_> = request.methods.iter().map(first).collect();

        let was_denied = request.class == Some(Class::Denied);
        match (self.decide_by_mode(request, &matches), allowing) {
            (Decision::Deny(Ground::Class | Ground::Background), Some(rule)) if !was_denied => {
                if self.dry_run {
                    Decision::DryRun
                } else {
                    Decision::Ask(rule)
                }
            }
            (decision, _) => decision,
        }
    }

    fn decide_by_mode(
        &self,
        request: &Request<'_>,
        matches: &[Option<(Ruling, usize)>],
    ) -> Decision {
        let by_person = request.source == Source::Person;
        let is = |class| request.class == Some(class);

        match (strictest(matches), request.source) {
            (Some((Ruling::Deny, rule)), _) => Decision::Deny(rule),
            (Some((Ruling::Allow, _)) | None, _) if !request.is_write() => {
                Decision::Allow(Ground::Read)
            }
            _ if is(Class::Denied) && !by_person => Decision::Deny(Ground::Class),
            (Some((Ruling::Allow, rule)), _) => Decision::Allow(rule),
            (None, _) if is(Class::Read) => Decision::Allow(Ground::Class),
            (None, _) if is(Class::Own) && self.background == Ruling::Allow => {
                Decision::Allow(Ground::Background)
            }
            (None, _) if is(Class::Dispensable) && !by_person => Decision::Deny(Ground::Class),
            _ if self.dry_run => Decision::DryRun,
            (_, Source::Person) => Decision::Allow(Ground::Mode),
            (Some((Ruling::Ask, rule)), _) => Decision::Ask(rule),
            _ if !self.holds_writes => Decision::Allow(Ground::Mode),
            (None, Source::ApprovedAction) if self.approvals_cover_writes => {
                Decision::Allow(Ground::Approval)
            }
            (None, Source::ApprovedAction | Source::Agent) => Decision::Ask(Ground::Mode),
            (None, Source::Page) => match self.background {
                // A body that cannot be read might carry what the agent typed.
                Ruling::Allow if !request.unreadable => Decision::Allow(Ground::Background),
                Ruling::Allow | Ruling::Ask => Decision::Ask(Ground::Background),
                Ruling::Deny => Decision::Deny(Ground::Background),
            },
        }
    }

    fn first_rule(&self, matches: impl Fn(&Rule) -> bool) -> Option<(Ruling, usize)> {
        let mut rules = self.rules.iter().zip(1..);
        let (rule, number) = rules.find(|(rule, _)| matches(rule))?;
        Some((rule.ruling, number))
    }

    fn request_patterns(&self, ruling: Ruling) -> impl Iterator<Item = &RequestPattern> {
        self.rules
            .iter()
            .filter_map(move |rule| match &rule.pattern {
                Pattern::Request(pattern) if rule.ruling == ruling => Some(pattern),
                Pattern::Request(_) | Pattern::Action(_) | Pattern::Write => None,
            })
    }
}

/// What the rules make of something that has several parts. One part is enough to hold it back, and
/// it takes all of them to let it go.
fn strictest(matches: &[Option<(Ruling, usize)>]) -> Option<(Ruling, Ground)> {
    let (ruling, number) = matches.iter().copied().max()??;
    let decides = ruling > Ruling::Allow || !matches.contains(&None);
    decides.then_some((ruling, Ground::Rule(number)))
}

impl fmt::Display for Ground {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Rule(number) => return write!(formatter, "Rule {number}"),
            Self::Read => "The request's method",
            Self::Mode => "The key `approval`",
            Self::Caller => "The caller's `effect`",
            Self::Approval => "An earlier approval",
            Self::Background => "The key `background_requests`",
            Self::Class => "The classifier",
            Self::Grant => "A grant",
            Self::Escalation => "An escalation",
            Self::NewOrigin => "The key `new_origins`",
        })
    }
}

/// The part of a policy that a host enforces.
impl From<&Policy> for GateRules {
    fn from(policy: &Policy) -> Self {
        let background = match policy.background {
            Ruling::Allow => BackgroundRequests::Pass,
            Ruling::Ask => BackgroundRequests::Hold,
            Ruling::Deny => BackgroundRequests::Drop,
        };
        let escalated = policy.escalations.iter().map(|it| it.pattern.clone());

        Self {
            hold: policy.holds_writes,
            approved_actions_cover: policy.approvals_cover_writes,
            dry_run: policy.dry_run,
            safe_requests: policy.request_patterns(Ruling::Allow).cloned().collect(),
            drop_requests: policy.request_patterns(Ruling::Deny).cloned().collect(),
            background: background.into(),
            classify: policy.classifies,
            refuse_sockets: policy.refuses_sockets,
            rules: policy.write_rules.iter().map(Into::into).collect(),
            escalated_requests: escalated.collect(),
            known_origins: policy.known_origins.as_ref().map(|known| KnownOrigins {
                origins: known.iter().map(ToString::to_string).collect(),
            }),
        }
    }
}

impl From<GateRules> for Policy {
    fn from(gate: GateRules) -> Self {
        let background = match gate.background() {
            BackgroundRequests::Pass | BackgroundRequests::Unspecified => Ruling::Allow,
            BackgroundRequests::Hold => Ruling::Ask,
            BackgroundRequests::Drop => Ruling::Deny,
        };
        let rule = |ruling| {
            move |pattern| Rule {
                ruling,
                pattern: Pattern::Request(pattern),
            }
        };
        let dropped = gate.drop_requests.into_iter().map(rule(Ruling::Deny));
        let safe = gate.safe_requests.into_iter().map(rule(Ruling::Allow));
        let escalation = |pattern| EscalationRule {
            pattern,
            ..EscalationRule::default()
        };
        let parsed = |known: KnownOrigins| known.origins.iter().flat_map(|it| it.parse()).collect();

        Self {
            rules: dropped.chain(safe).collect(),
            write_rules: gate.rules.into_iter().map(Into::into).collect(),
            escalations: gate
                .escalated_requests
                .into_iter()
                .map(escalation)
                .collect(),
            known_origins: gate.known_origins.map(parsed),
            asks_about_actions: false,
            holds_writes: gate.hold,
            classifies: gate.classify,
            refuses_sockets: gate.refuse_sockets,
            approvals_cover_writes: gate.approved_actions_cover,
            dry_run: gate.dry_run,
            background,
        }
    }
}
