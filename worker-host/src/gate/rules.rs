//! What the gate does with a request. It is given the time, and touches no browser.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use countersign_proto::ids::ActionId;
use countersign_proto::v1::{BackgroundRequests, Evidence, GateRules, RequestPattern};
use url::Position;

use super::habits::Habits;
use super::request::Request;

/// How long after its input an action is still taken for the cause: pages debounce, animate and
/// then send.
const LINGER: Duration = Duration::from_secs(5);
const REMEMBERED: usize = 512;
/// Shorter typed text counts only as a whole value, or it would be found in everything.
const DISTINCTIVE_CHARACTERS: usize = 4;
/// Longer typed text is recognised by its start.
const TYPED_CHARACTERS: usize = 64;
const TYPED_PIECES: usize = 4;
/// Each write that an approval covers is audited, so their number is bounded. Further ones are held.
const MOST_COVERED: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It changes nothing, or the profile says so.
    Ignore,
    Pass,
    /// An approved action caused it.
    Cover,
    Drop,
    /// It would have to be shown to a person, and cannot be read.
    Refuse,
    Withhold,
    Hold {
        parent: Option<ActionId>,
    },
}

/// An action that is running, or has only just ended.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub id: ActionId,
    pub approved: bool,
    /// It sends input, to which the page may respond late.
    pub lingers: bool,
    /// What the page showed around it, which tells a person what `POST /items/3/delete` is about.
    pub evidence: Option<Evidence>,
}

#[derive(Default)]
pub(super) struct Rules {
    pub profile: GateRules,
    /// A person drives, and needs nobody's approval.
    pub human: bool,
    /// The running action has not sent its input yet, and may still be refused.
    pub before_input: bool,
    running: Option<Cause>,
    lingering: Option<(Cause, Instant)>,
    /// How many writes the last approval has covered.
    covered: usize,
    typed: VecDeque<String>,
    habits: Habits,
}

impl Rules {
    /// The last action may still cause something, but that can no longer be told from what this one
    /// does.
    pub(super) fn begin(&mut self, cause: Cause) {
        self.withdraw_approvals();
        (self.running, self.covered) = (Some(cause), 0);
    }

    /// What has not `stirred` the page causes nothing later.
    pub(super) fn end(&mut self, stirred: bool, now: Instant) {
        if let Some(cause) = self.running.take().filter(|cause| cause.lingers && stirred) {
            self.lingering = Some((cause, now + LINGER));
        }
    }

    /// After a refusal, or a change of controller or policy, no earlier approval covers anything.
    pub(super) fn withdraw_approvals(&mut self) {
        for cause in self
            .running
            .iter_mut()
            .chain(self.lingering.iter_mut().map(|(cause, _)| cause))
        {
            cause.approved = false;
        }
    }

    /// Whether the action that has just ended was approved, and that covers what it causes.
    pub(super) fn covers(&self, action: &ActionId) -> bool {
        let last = self.lingering.as_ref().map(|(cause, _)| cause);
        self.profile.approved_actions_cover
            && last.is_some_and(|cause| cause.id == *action && cause.approved)
    }

    /// The evidence for a request that `parent` caused. It has no fields, since the request's own
    /// are what is sent.
    pub(super) fn evidence_of(&self, parent: &ActionId) -> Option<Evidence> {
        let mut causes = self
            .running
            .iter()
            .chain(self.lingering.iter().map(|(cause, _)| cause));
        let evidence = causes.find(|cause| cause.id == *parent)?.evidence.clone()?;
        Some(Evidence {
            fields: Vec::new(),
            ..evidence
        })
    }

    /// Keeps the longest pieces between the characters that an editor would turn into markup.
    pub(super) fn note_typed(&mut self, text: &str) {
        let mut pieces: Vec<&str> = text
            .split(['\n', '\r', '&', '<', '>', '"', '\'', '\\'])
            .map(str::trim)
            .collect();
        pieces.retain(|piece| piece.chars().count() >= DISTINCTIVE_CHARACTERS);
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
        for piece in pieces
            .into_iter()
            .take(TYPED_PIECES)
            .chain([text.trim()])
            .filter(|piece| !piece.is_empty())
        {
            let piece = piece
                .chars()
                .take(TYPED_CHARACTERS)
                .collect::<String>()
                .to_lowercase();
            if !self.typed.contains(&piece) {
                self.typed.truncate(REMEMBERED - 1);
                self.typed.push_front(piece);
            }
        }
    }

    /// `is_secret` tells whether a text holds a secret that was filled in this session.
    pub(super) fn judge(
        &mut self,
        request: &Request,
        is_secret: &dyn Fn(&str) -> bool,
        now: Instant,
    ) -> Verdict {
        let listed = |patterns: &[RequestPattern], method: &str| {
            patterns
                .iter()
                .any(|pattern| matches(pattern, method, request))
        };
        if request
            .methods
            .iter()
            .any(|method| listed(&self.profile.drop_requests, method))
        {
            return Verdict::Drop;
        }
        if !request.changes_state()
            || request
                .methods
                .iter()
                .all(|method| listed(&self.profile.safe_requests, method))
        {
            return Verdict::Ignore;
        }
        if self.profile.dry_run {
            return Verdict::Withhold;
        }
        if !self.profile.hold || self.human {
            return Verdict::Pass;
        }
        // The closer to the input, the more it takes to believe that the page would have sent this
        // anyway.
        let sent_unasked = self.habits.count(request);
        let running = self.running.as_ref().filter(|_| sent_unasked < 2);
        let lingering = self
            .lingering
            .as_ref()
            .filter(|(_, until)| now < *until && sent_unasked == 0);
        let may_cover = self.profile.approved_actions_cover
            && !self.before_input
            && self.covered < MOST_COVERED;
        let parent = match running.or(lingering.map(|(cause, _)| cause)) {
            Some(cause) if cause.approved && may_cover => {
                self.covered += 1;
                return Verdict::Cover;
            }
            Some(cause) => Some(cause.id.clone()),
            None if self.carries_typed_text(request, is_secret) => None,
            None => match self.profile.background() {
                BackgroundRequests::Hold => None,
                BackgroundRequests::Drop => return Verdict::Drop,
                BackgroundRequests::Pass | BackgroundRequests::Unspecified
                    if request.unreadable =>
                {
                    None
                }
                BackgroundRequests::Pass | BackgroundRequests::Unspecified => {
                    self.habits.add(request);
                    return Verdict::Pass;
                }
            },
        };
        if request.unreadable {
            Verdict::Refuse
        } else {
            Verdict::Hold { parent }
        }
    }

    fn carries_typed_text(&self, request: &Request, is_secret: &dyn Fn(&str) -> bool) -> bool {
        let path = percent_encoding::percent_decode_str(request.url.path()).decode_utf8_lossy();
        let body = String::from_utf8_lossy(&request.body);
        let decoded_body = percent_encoding::percent_decode(&request.body)
            .decode_utf8_lossy()
            .replace('+', " ");
        let values = request.all_fields().map(|(_, value)| value.as_str());
        values.chain([&*path, &*body, &decoded_body]).any(|text| {
            let lower = text.to_lowercase();
            let carries = |typed: &String| match typed.chars().count() {
                DISTINCTIVE_CHARACTERS.. => lower.contains(typed),
                _ => lower.trim() == typed || lower.rsplit('/').next() == Some(typed),
            };
            self.typed.iter().any(carries) || is_secret(text)
        })
    }
}

fn matches(pattern: &RequestPattern, method: &str, request: &Request) -> bool {
    // A repeated field must match each time: the server may read either.
    let field_matches = |(name, wanted): (&String, &String)| {
        let mut values = request
            .all_fields()
            .filter(|(key, _)| key == name)
            .peekable();
        values.peek().is_some() && values.all(|(_, value)| glob(wanted, value))
    };
    (pattern.method.is_empty() || glob(&pattern.method.to_ascii_uppercase(), method))
        && url_matches(&pattern.url, request)
        && (pattern.fields.is_empty()
            || !request.unreadable && pattern.fields.iter().all(field_matches))
}

/// The query counts only if the pattern has one. A `*` in the pattern's host never reaches into the
/// path.
fn url_matches(pattern: &str, request: &Request) -> bool {
    let end = if pattern.contains('?') {
        Position::AfterQuery
    } else {
        Position::AfterPath
    };
    let Some((scheme, rest)) = pattern.split_once("://") else {
        let start = if pattern.starts_with('/') {
            Position::BeforePath
        } else {
            Position::BeforeScheme
        };
        return pattern.is_empty() || glob(pattern, &request.url[start..end]);
    };
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host_matches = |actual: &str| glob(&host.to_ascii_lowercase(), actual);
    let with_port = format!(
        "{}:{}",
        request.url.host_str().unwrap_or_default(),
        request.url.port_or_known_default().unwrap_or(0)
    );
    glob(&scheme.to_ascii_lowercase(), request.url.scheme())
        && (host_matches(&request.url[Position::BeforeHost..Position::AfterPort])
            || host_matches(&with_port))
        && (path.is_empty() || glob(path, &request.url[Position::BeforePath..end]))
}

fn glob(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(profile: GateRules) -> Rules {
        Rules {
            profile: GateRules {
                hold: true,
                ..profile
            },
            ..Rules::default()
        }
    }

    fn post(body: &str) -> Request {
        Request::post(
            "https://api.shop.test/graphql?v=1",
            "application/json",
            body,
        )
    }

    fn judge(rules: &mut Rules, request: &Request, now: Instant) -> Verdict {
        rules.judge(request, &|text| text.contains("filled-secret"), now)
    }

    fn click(approved: bool) -> Cause {
        Cause {
            id: ActionId::generate(),
            approved,
            lingers: true,
            evidence: None,
        }
    }

    #[test]
    fn a_request_soon_after_input_is_held_unless_the_page_sends_it_by_habit() {
        let (mut rules, now, cause) = (holding(GateRules::default()), Instant::now(), click(true));
        let held = Verdict::Hold {
            parent: Some(cause.id.clone()),
        };
        assert_eq!(judge(&mut rules, &post("[\"ping\"]"), now), Verdict::Pass);
        rules.begin(cause);
        assert_eq!(judge(&mut rules, &post("[\"ping\"]"), now), held);
        assert_eq!(
            judge(
                &mut rules,
                &Request::sample("GET", "https://shop.test", "", &[]),
                now
            ),
            Verdict::Ignore
        );
        assert_eq!(
            judge(
                &mut rules,
                &Request::sample("PUT", "https://shop.test", "", &[None]),
                now
            ),
            Verdict::Refuse
        );
        rules.end(true, now);
        assert_eq!(judge(&mut rules, &post("[\"ping\"]"), now), Verdict::Pass);
        assert_eq!(
            judge(&mut rules, &post("[\"order\"]"), now + LINGER / 2),
            held
        );
        assert_eq!(
            judge(&mut rules, &post("[\"order\"]"), now + LINGER),
            Verdict::Pass
        );
    }

    #[test]
    fn a_poll_goes_on_during_an_action() {
        let (mut rules, now) = (holding(GateRules::default()), Instant::now());
        (0..2).for_each(|_| assert_eq!(judge(&mut rules, &post("[1]"), now), Verdict::Pass));
        rules.begin(click(false));
        assert_eq!(judge(&mut rules, &post("[1]"), now), Verdict::Pass);
        assert!(matches!(
            judge(&mut rules, &post("[2]"), now),
            Verdict::Hold { .. }
        ));
    }

    #[test]
    fn a_later_action_ends_an_approval_and_not_the_wait_for_what_it_caused() {
        for later in [
            click(false),
            Cause {
                lingers: false,
                ..click(false)
            },
        ] {
            let mut rules = holding(GateRules {
                approved_actions_cover: true,
                ..GateRules::default()
            });
            let (now, first) = (Instant::now(), click(true));
            rules.begin(first.clone());
            rules.end(true, now);
            rules.begin(later);
            rules.end(false, now);
            assert_eq!(
                judge(&mut rules, &post("[1]"), now),
                Verdict::Hold {
                    parent: Some(first.id)
                }
            );
        }
    }

    #[test]
    fn an_approval_covers_its_own_requests_and_no_later_actions() {
        let (mut rules, now) = (
            holding(GateRules {
                approved_actions_cover: true,
                ..GateRules::default()
            }),
            Instant::now(),
        );
        rules.begin(click(true));
        rules.end(true, now);
        assert_eq!(judge(&mut rules, &post("[1]"), now), Verdict::Cover);
        rules.begin(click(false));
        assert!(matches!(
            judge(&mut rules, &post("[1]"), now),
            Verdict::Hold { .. }
        ));
    }

    #[test]
    fn an_approval_covers_no_more_writes_than_can_be_audited() {
        let mut rules = holding(GateRules {
            approved_actions_cover: true,
            ..GateRules::default()
        });
        rules.begin(click(true));

        let verdicts = std::iter::repeat_with(|| judge(&mut rules, &post("[1]"), Instant::now()));
        let covered = verdicts.take(1000).filter(|it| *it == Verdict::Cover);
        assert_eq!(covered.count(), MOST_COVERED);
    }

    #[test]
    fn typed_text_makes_a_request_caused_however_late_and_however_encoded() {
        let (mut rules, now) = (holding(GateRules::default()), Instant::now());
        rules.note_typed(" Blå Bil ");
        rules.note_typed("7");
        rules.note_typed("Hi\nFish & chips");
        let markup = "<p>Hi</p><p>Fish &amp; chips</p>";
        for body in [
            r#"{"a":"en BL\u00c5 bil"}"#,
            "bio=Bl%C3%A5+Bil",
            r#"{"n":7}"#,
            "filled-secret",
            markup,
        ] {
            assert_eq!(
                judge(&mut rules, &post(body), now),
                Verdict::Hold { parent: None },
                "{body}"
            );
        }
        assert_eq!(
            judge(&mut rules, &post(r#"{"t":1700}"#), now),
            Verdict::Pass
        );
    }

    #[test]
    fn a_request_with_two_methods_is_dropped_for_either_and_safe_only_for_both() {
        let only = |method: &str| {
            vec![RequestPattern {
                method: method.into(),
                ..Default::default()
            }]
        };
        let request = Request::with_header("POST", "X-HTTP-Method-Override", "DELETE");
        for (profile, verdict) in [
            (
                GateRules {
                    drop_requests: only("DELETE"),
                    ..Default::default()
                },
                Verdict::Drop,
            ),
            (
                GateRules {
                    safe_requests: only("POST"),
                    dry_run: true,
                    ..Default::default()
                },
                Verdict::Withhold,
            ),
        ] {
            assert_eq!(
                judge(&mut holding(profile), &request, Instant::now()),
                verdict
            );
        }
    }

    #[test]
    fn a_safe_pattern_passes_only_what_it_names() {
        let fields = [("query".into(), "query *".into())].into();
        let safe = RequestPattern {
            method: "post".into(),
            url: "https://*.shop.test/graphql".into(),
            fields,
        };
        let mut rules = holding(GateRules {
            dry_run: true,
            safe_requests: vec![safe],
            ..GateRules::default()
        });
        let read = r#"{"query":"query { cart }"}"#;
        assert_eq!(
            judge(&mut rules, &post(read), Instant::now()),
            Verdict::Ignore
        );
        for request in [
            post(r#"{"query":"mutation { pay }"}"#),
            post(r#"{"query":"query { cart }","query":"mutation { pay }"}"#),
            post(r#"[{"query":"query { cart }"},{"query":"mutation { pay }"}]"#),
            Request::post("https://evil.test/.shop.test/graphql", "", read),
            Request::post("https://api.shop.test/pay?/graphql", "", read),
        ] {
            assert_eq!(
                judge(&mut rules, &request, Instant::now()),
                Verdict::Withhold
            );
        }
    }
}
