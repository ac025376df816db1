//! Finds whose doing a request is, and puts it to the policy. It is given the time, and touches no
//! browser.

use countersign_proto::ids::ActionId;
use countersign_proto::policy::{self, Class, Decision, Ground, Policy, Question, Source};
use percent_encoding::{percent_decode, percent_decode_str};
use tokio::time::Instant;

use super::classify::{self, Anatomy, Circumstances, History, Why};
use super::fingerprint::Fingerprints;
use super::request::Request;
use crate::activity::Record;

#[derive(Default)]
pub(super) struct Judge {
    pub policy: Policy,
    pub person_drives: bool,
    pub history: History,
    fingerprints: Fingerprints,
}

impl Judge {
    /// Gives the decision, and the action that caused the request. `is_secret` tells whether a text
    /// holds a secret that was filled in this session.
    pub(super) fn judge(
        &self,
        request: &Request,
        record: &mut Record,
        is_secret: &dyn Fn(&str) -> bool,
        now: Instant,
    ) -> (Decision, Option<ActionId>) {
        let decide = |source| self.decide(request, source, None);

        if self.person_drives {
            return (decide(Source::Person), None);
        }
        // Most requests are decided alike whoever caused them, and need no closer look.
        let if_agents = decide(Source::Agent);
        if !matches!(if_agents, Decision::Ask(_)) {
            return (if_agents, None);
        }

        let fingerprint = self.fingerprints.of(request);
        if let Some(action) = record.cause_of(fingerprint, now) {
            let decision = if action.may_cover() {
                decide(Source::ApprovedAction)
            } else {
                if_agents
            };
            if decision == Decision::Allow(Ground::Approval) {
                action.cover();
            }
            return (decision, Some(action.id.clone()));
        }

        if carries(request, |text| record.typed.is_in(text) || is_secret(text)) {
            return (if_agents, None);
        }
        let decision = decide(Source::Page);
        if let Decision::Allow(_) = decision {
            record.page_sent(fingerprint);
        }
        (decision, None)
    }

    /// Under `approval = "write"`.
    pub(super) fn classify(&self, anatomy: &Anatomy<'_>, now: &Circumstances) -> (Why, Decision) {
        let why = classify::classify(anatomy, now, &self.history);
        (why, self.by_class(anatomy.request, why.class()))
    }

    pub(super) fn by_class(&self, request: &Request, class: Class) -> Decision {
        let source = match class {
            _ if self.person_drives => Source::Person,
            Class::Own => Source::Page,
            Class::Read | Class::Dispensable | Class::Denied | Class::Write => Source::Agent,
        };
        self.decide(request, source, Some(class))
    }

    fn decide(&self, request: &Request, source: Source, class: Option<Class>) -> Decision {
        self.policy.decide(Question::Request(&policy::Request {
            methods: &request.methods,
            url: &request.url,
            fields: &Vec::from_iter(request.all_fields()),
            unreadable: request.unreadable,
            opaque: request.fields.is_none() && !request.body.is_empty(),
            source,
            class,
            opens_page: request.opens_page,
        }))
    }
}

/// Whether any part of the request, however it is encoded, passes `test`.
pub(super) fn carries(request: &Request, test: impl Fn(&str) -> bool) -> bool {
    let mut found = false;
    texts_of(request, |text| found = found || test(text));
    found
}

/// Gives each part of the request, decoded in each way that it may be encoded.
pub(super) fn texts_of(request: &Request, take: impl FnMut(&str)) {
    let path = percent_decode_str(request.url.path()).decode_utf8_lossy();
    let body = String::from_utf8_lossy(&request.body);
    let decoded = percent_decode(&request.body).decode_utf8_lossy();
    let decoded = decoded.replace('+', " ");

    let values = request.all_fields().map(|(_, value)| value.as_str());
    values.chain([&*path, &*body, &decoded]).for_each(take);
}

#[cfg(test)]
mod tests {
    use countersign_proto::v1::{GateRules, RequestPattern};
    use countersign_proto::verb::Gesture;

    use super::*;
    use crate::activity::Action;
    use crate::timing::ATTRIBUTION_WINDOW;

    #[derive(Default)]
    struct Rig {
        judge: Judge,
        record: Record,
    }

    #[derive(Clone, Debug, PartialEq)]
    enum Fate {
        Harmless,
        Passed,
        Covered,
        Withheld,
        Held(Option<ActionId>),
    }

    impl Rig {
        fn begin(&mut self, action: Action) {
            self.record.begin(action);
            self.record.page_touched();
            self.record.input_sent();
        }
    }

    fn holding(rules: GateRules) -> Rig {
        let mut rig = Rig::default();
        rig.judge.policy = GateRules {
            hold: true,
            ..rules
        }
        .into();
        rig
    }

    fn post(body: &str) -> Request {
        Request::post(
            "https://api.shop.test/graphql?v=1",
            "application/json",
            body,
        )
    }

    fn judge(rig: &mut Rig, request: &Request, now: Instant) -> Fate {
        let is_secret = |text: &str| text.contains("filled-secret");
        match rig.judge.judge(request, &mut rig.record, &is_secret, now) {
            (Decision::Allow(Ground::Read | Ground::Rule(_)), _) => Fate::Harmless,
            (Decision::Allow(Ground::Approval), _) => Fate::Covered,
            (Decision::Allow(_), _) => Fate::Passed,
            (Decision::DryRun, _) => Fate::Withheld,
            (Decision::Ask(_), parent) => Fate::Held(parent),
            (Decision::Deny(ground), _) => panic!("denied on the ground {ground:?}"),
        }
    }

    fn click(approved: bool) -> Action {
        Action::new(ActionId::generate(), Gesture::Input, approved)
    }

    #[test]
    fn a_request_soon_after_input_is_held_unless_it_is_a_poll() {
        let (mut rig, now, cause) = (holding(GateRules::default()), Instant::now(), click(true));
        let held = Fate::Held(Some(cause.id.clone()));
        assert_eq!(judge(&mut rig, &post("[\"ping\"]"), now), Fate::Passed);
        rig.begin(cause);
        assert_eq!(judge(&mut rig, &post("[\"ping\"]"), now), held);
        assert_eq!(
            judge(
                &mut rig,
                &Request::sample("GET", "https://shop.test", "", &[]),
                now
            ),
            Fate::Harmless
        );
        assert_eq!(
            judge(
                &mut rig,
                &Request::sample("PUT", "https://shop.test", "", &[None]),
                now
            ),
            held
        );
        rig.record.end(now);
        assert_eq!(judge(&mut rig, &post("[\"ping\"]"), now), Fate::Passed);
        assert_eq!(
            judge(&mut rig, &post("[\"order\"]"), now + ATTRIBUTION_WINDOW / 2),
            held
        );
        assert_eq!(
            judge(&mut rig, &post("[\"order\"]"), now + ATTRIBUTION_WINDOW),
            Fate::Passed
        );
    }

    #[test]
    fn a_poll_goes_on_during_an_action() {
        let (mut rig, now) = (holding(GateRules::default()), Instant::now());
        (0..2).for_each(|_| assert_eq!(judge(&mut rig, &post("[1]"), now), Fate::Passed));
        rig.begin(click(false));
        assert_eq!(judge(&mut rig, &post("[1]"), now), Fate::Passed);
        assert!(matches!(judge(&mut rig, &post("[2]"), now), Fate::Held(_)));
    }

    #[test]
    fn a_later_action_ends_an_approval_and_not_the_wait_for_what_it_caused() {
        for later in [
            click(false),
            Action::new(ActionId::generate(), Gesture::Browsing, false),
        ] {
            let mut rig = holding(GateRules {
                approved_actions_cover: true,
                ..GateRules::default()
            });
            let (now, first) = (Instant::now(), click(true));
            let first_id = first.id.clone();
            rig.begin(first);
            rig.record.end(now);
            rig.record.begin(later);
            rig.record.end(now);
            assert_eq!(
                judge(&mut rig, &post("[1]"), now),
                Fate::Held(Some(first_id))
            );
        }
    }

    #[test]
    fn an_approval_covers_its_own_requests_and_no_later_actions() {
        let (mut rig, now) = (
            holding(GateRules {
                approved_actions_cover: true,
                ..GateRules::default()
            }),
            Instant::now(),
        );
        rig.begin(click(true));
        rig.record.end(now);
        assert_eq!(judge(&mut rig, &post("[1]"), now), Fate::Covered);
        rig.begin(click(false));
        assert!(matches!(judge(&mut rig, &post("[1]"), now), Fate::Held(_)));
    }

    #[test]
    fn an_approval_covers_no_more_writes_than_can_be_audited() {
        let mut rig = holding(GateRules {
            approved_actions_cover: true,
            ..GateRules::default()
        });
        rig.begin(click(true));

        let verdicts = std::iter::repeat_with(|| judge(&mut rig, &post("[1]"), Instant::now()));
        let covered = verdicts.take(1000).filter(|it| *it == Fate::Covered);
        assert_eq!(covered.count(), 256);
    }

    #[test]
    fn typed_text_makes_a_request_caused_however_late_and_however_encoded() {
        let (mut rig, now) = (holding(GateRules::default()), Instant::now());
        rig.record.typed.add(" Blå Bil ");
        rig.record.typed.add("7");
        rig.record.typed.add("Hi\nFish & chips");
        let markup = "<p>Hi</p><p>Fish &amp; chips</p>";
        for body in [
            r#"{"a":"en BL\u00c5 bil"}"#,
            "bio=Bl%C3%A5+Bil",
            r#"{"n":7}"#,
            "filled-secret",
            markup,
        ] {
            assert_eq!(
                judge(&mut rig, &post(body), now),
                Fate::Held(None),
                "{body}"
            );
        }
        assert_eq!(judge(&mut rig, &post(r#"{"t":1700}"#), now), Fate::Passed);
    }

    #[test]
    fn a_safe_pattern_passes_only_what_it_names() {
        let fields = [("query".into(), "query *".into())].into();
        let safe = RequestPattern {
            method: "post".into(),
            url: "https://*.shop.test/graphql".into(),
            fields,
        };
        let mut rig = holding(GateRules {
            dry_run: true,
            safe_requests: vec![safe],
            ..GateRules::default()
        });
        let read = r#"{"query":"query { cart }"}"#;
        assert_eq!(judge(&mut rig, &post(read), Instant::now()), Fate::Harmless);
        for request in [
            post(r#"{"query":"mutation { pay }"}"#),
            post(r#"{"query":"query { cart }","query":"mutation { pay }"}"#),
            post(r#"[{"query":"query { cart }"},{"query":"mutation { pay }"}]"#),
            Request::post("https://evil.test/.shop.test/graphql", "", read),
            Request::post("https://api.shop.test/pay?/graphql", "", read),
        ] {
            assert_eq!(judge(&mut rig, &request, Instant::now()), Fate::Withheld);
        }
    }
}
