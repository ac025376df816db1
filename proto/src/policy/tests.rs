use proptest::prelude::*;

use super::*;

fn decide(policy: &Policy, methods: &[&str], source: Source) -> Decision {
    let methods: Vec<String> = methods.iter().map(ToString::to_string).collect();
    policy.decide(Question::Request(&Request {
        methods: &methods,
        url: &"https://shop.test/pay".parse().unwrap(),
        fields: &[],
        unreadable: false,
        source,
        class: None,
    }))
}

fn only(method: &str) -> Vec<RequestPattern> {
    vec![RequestPattern {
        method: method.into(),
        ..Default::default()
    }]
}

#[test]
fn a_request_with_two_methods_is_dropped_for_either_and_safe_only_for_both() {
    let decide = |gate: GateRules| decide(&gate.into(), &["POST", "DELETE"], Source::Agent);
    let dropping = GateRules {
        drop_requests: only("DELETE"),
        ..Default::default()
    };
    let trusting = GateRules {
        safe_requests: only("POST"),
        hold: true,
        ..Default::default()
    };

    assert_eq!(decide(dropping), Decision::Deny(Ground::Rule(1)));
    assert_eq!(decide(trusting), Decision::Ask(Ground::Mode));
}

prop_compose! {
    fn gate_rules()(
        switches in any::<[bool; 5]>(),
        safe in "POST|PUT",
        dropped in "PUT|DELETE",
        background in 1..4,
    ) -> GateRules {
        let [hold, approved_actions_cover, dry_run, classify, refuse_sockets] = switches;
        let (safe_requests, drop_requests) = (only(&safe), only(&dropped));
        GateRules {
            hold, approved_actions_cover, dry_run, safe_requests, drop_requests, background,
            classify, refuse_sockets,
        }
    }
}

proptest! {
    #[test]
    fn the_host_gets_the_rules_that_the_broker_has(gate in gate_rules()) {
        prop_assert_eq!(GateRules::from(&Policy::from(gate.clone())), gate);
    }

    #[test]
    fn a_dry_run_lets_nothing_go_that_would_not_have(
        gate in gate_rules(),
        method in "GET|POST|PUT|DELETE",
        source in prop::sample::select(&[Source::Person, Source::ApprovedAction, Source::Agent, Source::Page]),
    ) {
        let policy = Policy::from(gate);
        let narrowed = Policy { dry_run: true, ..policy.clone() };

        let decision = decide(&narrowed, &[&method], source);
        if matches!(decision, Decision::Allow(_) | Decision::Ask(_)) {
            prop_assert_eq!(decision, decide(&policy, &[&method], source));
        }
    }
}
