//! Whether an action runs, is asked about, or is refused: by the profile's rules, and failing those
//! by its effect.

use countersign_proto::origin::{Origin, OriginPattern};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{Binding, Effect, Element, form_field};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use wildmatch::WildMatch;

use super::Revised;
use super::profile::Approval;

/// A `[[profiles.NAME.rules]]` table. An absent key matches anything.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    pub decision: Decision,
    pub origin: Option<OriginPattern>,
    pub action: Option<Verb>,
    pub role: Option<String>,
    pub name: Option<String>,
}

/// From the most lenient to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decision {
    Allow,
    Ask,
    Deny,
}

/// What is done to one element or page. Filling a form is a verb for each of its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verb {
    Navigate,
    Back,
    Forward,
    Reload,
    Click,
    Fill,
    Select,
    Press,
    Scroll,
    Dialog,
    Hover,
    Check,
    Drag,
    Wait,
    OpenTab,
    SelectTab,
    CloseTab,
    Upload,
    Download,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Run,
    Ask,
    /// A rule asks for this one, so no standing grant covers it.
    AlwaysAsk,
    DryRun,
    /// The number of the rule, counting from 1.
    Deny(usize),
}

impl Revised {
    /// `raised` says that the caller made a free action gated, which no rule undoes.
    pub fn judge(&self, binding: &Binding, effect: Effect, raised: bool) -> Verdict {
        let Some(kind) = binding
            .action
            .as_ref()
            .and_then(|action| action.kind.as_ref())
        else {
            return if self.settings.dry_run {
                Verdict::DryRun
            } else {
                Verdict::Ask
            };
        };
        let mut rulings: Vec<Option<(Decision, usize)>> = Vec::new();
        for (verb, index) in verbs(kind) {
            let element = binding.elements.get(index);
            let place = kind
                .url()
                .or(element.map(|element| element.origin.as_str()))
                .unwrap_or(&binding.origin);
            rulings.push(self.first_rule(verb, place, element));
            // A rule that holds an action back also holds back the other ways to do the same thing.
            let twin = twin(verb).and_then(|twin| self.first_rule(twin, place, element));
            rulings.extend(
                twin.filter(|(decision, _)| *decision > Decision::Allow)
                    .map(Some),
            );
        }
        let asks = matches!(self.settings.approval, Approval::Action | Approval::Both);
        match rulings.iter().flatten().max() {
            Some((Decision::Deny, number)) => Verdict::Deny(*number),
            _ if self.settings.dry_run && effect.is_gated() => Verdict::DryRun,
            Some((Decision::Ask, _)) if self.settings.dry_run => Verdict::DryRun,
            Some((Decision::Ask, _)) => Verdict::AlwaysAsk,
            _ if asks && raised => Verdict::AlwaysAsk,
            _ if asks && effect.is_gated() && (rulings.is_empty() || rulings.contains(&None)) => {
                Verdict::Ask
            }
            _ => Verdict::Run,
        }
    }

    /// Whether a person could be asked about any action or request at all.
    pub fn may_ask(&self) -> bool {
        self.settings.approval != Approval::None || self.has_ask_rules()
    }

    /// Whether a rule might ask about an action whose effect is not gated.
    pub fn has_ask_rules(&self) -> bool {
        self.settings
            .rules
            .iter()
            .any(|rule| rule.decision == Decision::Ask)
    }

    fn first_rule(
        &self,
        verb: Verb,
        place: &str,
        element: Option<&Element>,
    ) -> Option<(Decision, usize)> {
        let mut rules = self.settings.rules.iter().zip(1..);
        rules
            .find(|(rule, _)| rule.matches(verb, place, element))
            .map(|(rule, number)| (rule.decision, number))
    }
}

impl Rule {
    fn matches(&self, verb: Verb, place: &str, element: Option<&Element>) -> bool {
        let origin = || url::Url::parse(place).ok().as_ref().and_then(Origin::of);
        self.action.is_none_or(|action| action == verb)
            && self
                .origin
                .as_ref()
                .is_none_or(|pattern| origin().is_some_and(|origin| pattern.matches(&origin)))
            && self
                .role
                .as_ref()
                .is_none_or(|role| element.is_some_and(|element| like(role, &element.role)))
            && self
                .name
                .as_ref()
                .is_none_or(|name| element.is_some_and(|element| like(name, &element.name)))
    }
}

/// Whether a rule's `role` or `name` matches the element's.
pub(super) fn like(pattern: &str, text: &str) -> bool {
    WildMatch::new_case_insensitive(&as_read(pattern)).matches(&as_read(text))
}

/// One spelling for texts that a person reads alike, so that no rule misses its element over how
/// either was encoded.
fn as_read(text: &str) -> String {
    let invisible = |c: &char| {
        matches!(
            c,
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'
        )
    };
    let text: String = text.chars().filter(|c| !invisible(c)).nfkc().collect();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Each thing that the action does, with the index of the element that it does it to.
fn verbs(kind: &Kind) -> Vec<(Verb, usize)> {
    let verb = match kind {
        Kind::FillForm(form) => {
            let verb = |field: &form_field::Kind| match field {
                form_field::Kind::Fill(_) => Verb::Fill,
                form_field::Kind::Select(_) => Verb::Select,
                form_field::Kind::Check(_) => Verb::Check,
            };
            return form
                .fields
                .iter()
                .filter_map(|field| field.kind.as_ref())
                .map(verb)
                .zip(0..)
                .collect();
        }
        Kind::Fill(fill) if fill.submit => return vec![(Verb::Fill, 0), (Verb::Press, 0)],
        Kind::Drag(_) => return vec![(Verb::Drag, 0), (Verb::Drag, 1)],
        Kind::Navigate(_) => Verb::Navigate,
        Kind::Back(_) => Verb::Back,
        Kind::Forward(_) => Verb::Forward,
        Kind::Reload(_) => Verb::Reload,
        Kind::Click(_) => Verb::Click,
        Kind::Fill(_) => Verb::Fill,
        Kind::Select(_) => Verb::Select,
        Kind::Press(_) => Verb::Press,
        Kind::Scroll(_) => Verb::Scroll,
        Kind::Dialog(_) => Verb::Dialog,
        Kind::Hover(_) => Verb::Hover,
        Kind::Check(_) => Verb::Check,
        Kind::Wait(_) => Verb::Wait,
        Kind::OpenTab(_) => Verb::OpenTab,
        Kind::SelectTab(_) => Verb::SelectTab,
        Kind::CloseTab(_) => Verb::CloseTab,
        Kind::Upload(_) => Verb::Upload,
        Kind::Download(_) => Verb::Download,
    };
    vec![(verb, 0)]
}

fn twin(verb: Verb) -> Option<Verb> {
    match verb {
        Verb::Press | Verb::Check | Verb::Select | Verb::Drag | Verb::Upload | Verb::Download => {
            Some(Verb::Click)
        }
        Verb::OpenTab => Some(Verb::Navigate),
        Verb::Click => Some(Verb::Check),
        Verb::Navigate | Verb::Back | Verb::Forward | Verb::Reload | Verb::Fill | Verb::Scroll => {
            None
        }
        Verb::Dialog | Verb::Hover | Verb::Wait | Verb::SelectTab | Verb::CloseTab => None,
    }
}

#[cfg(test)]
mod tests {
    use countersign_proto::v1::{Click, Download, Fill, FillForm, FormField, Press};

    use super::*;
    use crate::Config;

    const RULES: &str = r#"
        rules = [
          { decision = "deny", action = "click", name = "Delete*" },
          { decision = "ask", action = "fill", name = "IBAN" },
          { decision = "allow", action = "click", origin = "https://*.shop.example", role = "button" },
          { decision = "allow", action = "fill" },
        ]"#;

    fn judge(settings: &str, kind: Kind, name: &str, origin: &str, effect: Effect) -> Verdict {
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
        assert_eq!(click("Next", "https://www.shop.example"), Verdict::Run);
        assert_eq!(click("Next", "https://other.example"), Verdict::Ask);
        assert_eq!(
            click("delete all", "https://www.shop.example"),
            Verdict::Deny(1)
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
            assert_eq!(verdict, Verdict::Deny(1), "{rule:?} and {name:?}");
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
            Verdict::Deny(1)
        );
        assert_eq!(
            on_shop(
                Kind::Download(Download::default()),
                "Delete",
                Effect::Unknown
            ),
            Verdict::Deny(1)
        );
        assert_eq!(
            on_shop(Kind::Download(Download::default()), "Next", Effect::Unknown),
            Verdict::Ask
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
            Verdict::AlwaysAsk
        );
        let submit = Kind::Fill(Fill {
            submit: true,
            ..Default::default()
        });
        assert_eq!(
            on_shop(submit, "Amount", Effect::ExternalCommit),
            Verdict::Ask
        );
    }

    #[test]
    fn the_mode_decides_where_no_rule_does() {
        for (settings, verdict) in [
            ("approval = \"action\"", Verdict::Ask),
            ("approval = \"both\"", Verdict::Ask),
            ("approval = \"request\"", Verdict::Run),
            ("approval = \"none\"", Verdict::Run),
            ("approval = \"none\"\ndry_run = true", Verdict::DryRun),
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
                (verdict, Verdict::Run),
                "{settings}"
            );
        }
    }
}
