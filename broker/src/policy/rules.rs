//! A profile's keys for rules, and their translation into the one rule language.

use std::collections::BTreeMap;

use countersign_proto::origin::OriginPattern;
use countersign_proto::policy::{
    self, ActionPattern, Decision, Pattern, Question, Ruling, WriteRule,
};
use countersign_proto::v1::{self, Binding, Effect};
use countersign_proto::verb::Verb;
use serde::{Deserialize, Serialize};

use super::Revised;
use super::profile::{Approval, Sockets};
use super::writes::{Budget, Escalation, NewOrigins};

/// A `[[profiles.NAME.rules]]` table. An absent key matches anything.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub decision: Ruling,
    pub origin: Option<OriginPattern>,
    pub action: Option<Verb>,
    pub role: Option<String>,
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestPattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

/// A rule's `request`, or an entry of `safe_requests` or `drop_requests`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RequestPattern {
    #[serde(default)]
    pub method: String,
    pub url: String,
    #[serde(default)]
    fields: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Background {
    Pass,
    Drop,
    Hold,
}

impl Revised {
    /// `raised` says that the caller made a free action gated, which no rule undoes.
    pub fn judge(&self, binding: &Binding, effect: Effect, raised: bool) -> Decision {
        self.rules().decide(Question::Prepared {
            binding,
            effect,
            raised,
        })
    }

    /// Whether a person could be asked about any action or request at all.
    pub fn may_ask(&self) -> bool {
        self.rules().may_ask()
    }

    /// Whether a rule might ask about an action whose effect is not gated.
    pub fn has_ask_rules(&self) -> bool {
        self.rules().has_ask_rules()
    }

    pub(crate) fn asks_about_origins(&self) -> bool {
        self.settings.new_origins == NewOrigins::Ask
    }

    pub(crate) fn write_rules(&self) -> Vec<WriteRule> {
        let compile = |(rule, number): (&Rule, usize)| {
            Some(WriteRule {
                number,
                ruling: rule.decision,
                pattern: rule.request.as_ref()?.compile(),
                budget: rule.budget.as_ref().map(Budget::compile),
            })
        };
        self.settings
            .rules
            .iter()
            .zip(1..)
            .filter_map(compile)
            .collect()
    }

    /// [`Self::rules`], for a session that may have visited more origins than the profile names.
    pub(crate) fn rules_in(&self, session: &v1::Session) -> policy::Policy {
        let mut rules = self.rules();
        if let Some(known) = &mut rules.known_origins {
            // A host name may hold a `*`, which must not become a pattern.
            let exact = session
                .visited_origins
                .iter()
                .filter(|it| !it.contains('*'));
            known.extend(exact.flat_map(|origin| origin.parse()));
        }
        rules
    }

    /// The profile's `rules` come first, so that each keeps its number.
    pub(crate) fn rules(&self) -> policy::Policy {
        let profile = &self.settings;
        let known = profile.known_origins.as_ref().unwrap_or(&profile.origins);
        let actions = profile.rules.iter().map(Rule::compile);
        let dropped = profile
            .drop_requests
            .iter()
            .map(|it| it.listed(Ruling::Deny));
        let safe = profile
            .safe_requests
            .iter()
            .map(|it| it.listed(Ruling::Allow));

        policy::Policy {
            rules: actions.chain(dropped).chain(safe).collect(),
            write_rules: self.write_rules(),
            escalations: profile
                .escalations
                .iter()
                .map(Escalation::compile)
                .collect(),
            known_origins: self.asks_about_origins().then(|| known.clone()),
            asks_about_actions: matches!(profile.approval, Approval::Action | Approval::Both),
            holds_writes: matches!(
                profile.approval,
                Approval::Write | Approval::Request | Approval::Both
            ),
            classifies: profile.approval == Approval::Write,
            refuses_sockets: profile.websockets == Sockets::Refuse,
            approvals_cover_writes: profile.approval == Approval::Both,
            dry_run: profile.dry_run,
            background: match profile.background_requests {
                Background::Pass => Ruling::Allow,
                Background::Hold => Ruling::Ask,
                Background::Drop => Ruling::Deny,
            },
        }
    }
}

impl Rule {
    fn compile(&self) -> policy::Rule {
        let on_actions = Pattern::Action(ActionPattern {
            origin: self.origin.clone(),
            verb: self.action,
            role: self.role.clone(),
            name: self.name.clone(),
        });
        policy::Rule {
            ruling: self.decision,
            pattern: self.request.as_ref().map_or(on_actions, |_| Pattern::Write),
        }
    }
}

impl RequestPattern {
    pub fn compile(&self) -> v1::RequestPattern {
        v1::RequestPattern {
            method: self.method.to_uppercase(),
            url: self.url.clone(),
            fields: self.fields.clone(),
        }
    }

    fn listed(&self, ruling: Ruling) -> policy::Rule {
        let pattern = Pattern::Request(self.compile());
        policy::Rule { ruling, pattern }
    }
}

#[cfg(test)]
mod tests {
    use countersign_proto::policy::Ground;
    use countersign_proto::v1::action::Kind;
    use countersign_proto::v1::{
        Click, Download, Element, Fill, FillForm, FormField, Press, form_field,
    };

    use super::*;
    use crate::Config;

    const RULES: &str = r#"
        rules = [
          { decision = "deny", action = "click", name = "Delete*" },
          { decision = "ask", action = "fill", name = "IBAN" },
          { decision = "allow", action = "click", origin = "https://*.shop.example", role = "button" },
          { decision = "allow", action = "fill" },
        ]"#;

    fn judge(settings: &str, kind: Kind, name: &str, origin: &str, effect: Effect) -> Decision {
        let config = Config::parse(&format!("[profiles.p]\n{settings}")).unwrap();
        let element = Element {
            role: "button".into(),
            name: name.into(),
            origin: origin.into(),
            ..Default::default()
        };
        let binding = Binding {
            action: Some(kind.into()),
            elements: vec![element],
            ..Default::default()
        };
        Revised::new("p", &config.profiles["p"]).judge(&binding, effect, false)
    }

    #[test]
    fn the_first_matching_rule_decides() {
        let click = |name, origin| {
            judge(
                RULES,
                Kind::Click(Click::default()),
                name,
                origin,
                Effect::ExternalCommit,
            )
        };
        assert_eq!(
            click("Next", "https://www.shop.example"),
            Decision::Allow(Ground::Rule(3))
        );
        assert_eq!(
            click("Next", "https://other.example"),
            Decision::Ask(Ground::Mode)
        );
        assert_eq!(
            click("delete all", "https://www.shop.example"),
            Decision::Deny(Ground::Rule(1))
        );
    }

    #[test]
    fn a_rule_holds_however_it_or_the_name_is_encoded() {
        let spellings = [
            "Alle löschen",
            "Alle lo\u{308}schen",
            "Alle\u{a0}lö\u{ad}schen ",
            "Ａlle  LÖSCHEN",
        ];
        for (rule, name) in spellings
            .iter()
            .flat_map(|rule| spellings.map(|name| (rule, name)))
        {
            let settings = format!("rules = [{{ decision = \"deny\", name = \"{rule}\" }}]");
            let verdict = judge(
                &settings,
                Kind::Click(Click::default()),
                name,
                "https://a.example",
                Effect::Unknown,
            );
            assert_eq!(
                verdict,
                Decision::Deny(Ground::Rule(1)),
                "{rule:?} and {name:?}"
            );
        }
    }

    #[test]
    fn a_drop_is_no_way_round_a_rule_on_what_it_does() {
        use countersign_proto::v1::{DropItem, DropOn};
        let with_file = DropOn {
            artifact_ids: vec!["file".into()],
            ..DropOn::default()
        };
        let with_text = DropOn {
            items: vec![DropItem::default()],
            ..DropOn::default()
        };

        for (action, drop, denied) in [
            ("upload", &with_file, true),
            ("upload", &with_text, false),
            ("fill", &with_text, true),
            ("drag", &with_text, true),
            ("click", &with_file, true),
        ] {
            let rules = format!("rules = [{{ decision = 'deny', action = '{action}' }}]");
            let decision = judge(
                &rules,
                Kind::Drop(drop.clone()),
                "Zone",
                "https://a.example",
                Effect::Unknown,
            );
            assert_eq!(matches!(decision, Decision::Deny(_)), denied, "{action}");
        }
    }

    #[test]
    fn another_way_to_do_the_same_gets_no_further() {
        let on_shop =
            |kind, name, effect| judge(RULES, kind, name, "https://www.shop.example", effect);
        assert_eq!(
            on_shop(
                Kind::Press(Press::default()),
                "Delete",
                Effect::ExternalCommit
            ),
            Decision::Deny(Ground::Rule(1))
        );
        assert_eq!(
            on_shop(
                Kind::Download(Download::default()),
                "Delete",
                Effect::Unknown
            ),
            Decision::Deny(Ground::Rule(1))
        );
        assert_eq!(
            on_shop(Kind::Download(Download::default()), "Next", Effect::Unknown),
            Decision::Ask(Ground::Mode)
        );
        let fields = vec![FormField {
            kind: Some(form_field::Kind::Fill(Fill::default())),
        }];
        assert_eq!(
            on_shop(
                Kind::FillForm(FillForm { fields }),
                "IBAN",
                Effect::LocalEdit
            ),
            Decision::Ask(Ground::Rule(2))
        );
        let submit = Kind::Fill(Fill {
            submit: true,
            ..Default::default()
        });
        assert_eq!(
            on_shop(submit, "Amount", Effect::ExternalCommit),
            Decision::Ask(Ground::Mode)
        );
    }

    #[test]
    fn the_mode_decides_where_no_rule_does() {
        for (settings, verdict) in [
            ("approval = \"action\"", Decision::Ask(Ground::Mode)),
            ("approval = \"both\"", Decision::Ask(Ground::Mode)),
            ("approval = \"request\"", Decision::Allow(Ground::Mode)),
            ("approval = \"none\"", Decision::Allow(Ground::Mode)),
            ("approval = \"none\"\ndry_run = true", Decision::DryRun),
        ] {
            let click = |effect| {
                judge(
                    settings,
                    Kind::Click(Click::default()),
                    "Pay",
                    "https://a.example",
                    effect,
                )
            };
            assert_eq!(
                (click(Effect::Unknown), click(Effect::Navigation)),
                (verdict, Decision::Allow(Ground::Mode)),
                "{settings}"
            );
        }
    }
}
