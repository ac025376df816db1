use proptest::prelude::*;

use super::*;

fn decide(policy: &Policy, methods: &[&str], source: Source) -> Decision {
    let methods: Vec<String> = methods.iter().map(ToString::to_string).collect();
    policy.decide(Question::Request(&Request {
        methods: &methods,
        url: &"https://shop.test/pay".parse().unwrap(),
        fields: &[],
        unreadable: false,
        opaque: false,
        source,
        class: None,
        opens_page: false,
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

#[test]
fn a_rule_that_denies_holds_however_the_request_is_spelt() {
    let pattern = RequestPattern {
        url: "https://shop.test/admin/users".into(),
        fields: [("role".to_owned(), "owner".to_owned())].into(),
        ..Default::default()
    };
    let policy = Policy {
        write_rules: vec![WriteRule {
            number: 1,
            ruling: Ruling::Deny,
            pattern,
            budget: None,
        }],
        ..Policy::default()
    };
    let is_denied = |path: &str, (name, value): (&str, &str), opaque| {
        let decision = policy.decide(Question::Request(&Request {
            methods: &["POST".into()],
            url: &format!("https://shop.test{path}").parse().unwrap(),
            fields: &[&(name.into(), value.into())],
            unreadable: false,
            opaque,
            source: Source::Agent,
            class: None,
            opens_page: false,
        }));
        decision == Decision::Deny(Ground::Rule(1))
    };

    for path in [
        "/admin/users",
        "/Admin/Users/",
        "//admin//users",
        "/%61dmin/users;v=1",
    ] {
        assert!(is_denied(path, ("role", "owner"), false), "{path}");
    }
    for field in [("Role", "owner"), ("role[]", "Owner "), ("role.0", "owner")] {
        assert!(is_denied("/admin/users", field, false), "{field:?}");
    }
    assert!(is_denied("/admin/users", ("v", "2"), true));

    assert!(!is_denied("/admin/users2", ("role", "owner"), false));
    assert!(!is_denied("/admin/users", ("role2", "owner"), false));
    assert!(!is_denied("/admin/users", ("role", "guest"), false));
}

#[test]
fn taking_over_is_no_way_round_an_escalation() {
    let policy = Policy::from(GateRules {
        escalated_requests: only("POST"),
        hold: true,
        ..Default::default()
    });

    let by_person = |method| decide(&policy, &[method], Source::Person);
    assert_eq!(by_person("POST"), Decision::Deny(Ground::Escalation));
    assert_eq!(by_person("PUT"), Decision::Allow(Ground::Mode));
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
            classify, refuse_sockets, ..GateRules::default()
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

fn on_host(ruling: Ruling, method: &str, policy: Policy) -> Policy {
    let rule = WriteRule {
        number: 3,
        ruling,
        pattern: only(method).remove(0),
        budget: None,
    };
    let write_rules = vec![rule];
    GateRules::from(&Policy {
        write_rules,
        ..policy
    })
    .into()
}

#[test]
fn a_rule_that_asks_holds_a_read_only_if_it_names_the_method() {
    let [any, get] = ["", "GET"].map(|method| on_host(Ruling::Ask, method, Policy::default()));
    assert_eq!(
        decide(&any, &["POST"], Source::Page),
        Decision::Ask(Ground::Rule(3))
    );
    assert_eq!(
        decide(&any, &["GET"], Source::Agent),
        Decision::Allow(Ground::Read)
    );
    assert_eq!(
        decide(&get, &["GET"], Source::Agent),
        Decision::Ask(Ground::Rule(3))
    );
    assert_eq!([any.drops_requests(), get.drops_requests()], [false, true]);
}

#[test]
fn a_host_holds_what_a_rule_allows_so_that_the_broker_records_it() {
    let holding = |more| {
        on_host(
            Ruling::Allow,
            "POST",
            Policy {
                holds_writes: true,
                ..more
            },
        )
    };
    let post = |policy, source| decide(&holding(policy), &["POST"], source);
    let dropping = Policy::from(GateRules {
        drop_requests: only("POST"),
        ..GateRules::default()
    });
    let quiet = Policy {
        background: Ruling::Deny,
        ..Policy::default()
    };
    let dry = Policy {
        dry_run: true,
        ..Policy::default()
    };

    assert_eq!(
        post(Policy::default(), Source::Agent),
        Decision::Ask(Ground::Mode)
    );
    assert_eq!(post(quiet, Source::Page), Decision::Ask(Ground::Rule(3)));
    assert_eq!(
        post(dropping, Source::Agent),
        Decision::Deny(Ground::Rule(1))
    );
    assert_eq!(post(dry, Source::Agent), Decision::DryRun);
}

#[test]
fn an_escalated_write_is_held_even_where_it_is_listed_as_safe() {
    let policy = Policy::from(GateRules {
        safe_requests: only("POST"),
        escalated_requests: only("*"),
        ..GateRules::default()
    });
    assert_eq!(
        decide(&policy, &["POST"], Source::Page),
        Decision::Ask(Ground::Escalation)
    );
    assert_eq!(
        decide(&policy, &["GET"], Source::Page),
        Decision::Allow(Ground::Read)
    );
}
