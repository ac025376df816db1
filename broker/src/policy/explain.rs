//! Says what a profile would do with a URL or an action, without a browser.

use countersign_proto::effect::classify;
use countersign_proto::policy::{Decision, Ground};
use countersign_proto::text::quoted;
use countersign_proto::v1::{Action, Binding, Element, ElementKind};
use countersign_proto::{Failure, Reason, json};

use super::Policy;
use super::profile::Approval;

/// An action, as a rule would name it.
#[derive(Clone, Debug, Default)]
pub struct ActionQuery {
    /// Such as "click".
    pub action: String,
    pub role: String,
    pub name: String,
}

/// What a profile would do.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// "allowed", "asks", "dry_run" or "denied".
    pub verdict: &'static str,
    /// The same with its reasons, for a person.
    pub explanation: String,
}

impl Policy {
    /// What `profile` does with a navigation to `url`, or with an action on a page there.
    pub fn explain(
        &self,
        profile: &str,
        url: &str,
        query: Option<ActionQuery>,
    ) -> Result<Explanation, Failure> {
        let profile = self.find(profile, |_| true)?;
        let origin = match profile.check_url(url) {
            Ok(origin) => origin.to_string(),
            Err(refusal) if refusal.reason() == Reason::Denied => {
                return Ok(Explanation::new("denied", refusal));
            }
            Err(failure) => return Err(failure),
        };

        let query = query.unwrap_or(ActionQuery {
            action: "navigate".to_owned(),
            ..Default::default()
        });
        let fields = match query.action.as_str() {
            "navigate" | "open_tab" => serde_json::json!({ "url": url }),
            "press" => serde_json::json!({ "key": "Enter" }),
            "dialog" => serde_json::json!({ "accept": true }),
            _ => serde_json::json!({}),
        };
        let Ok(action) = json::from_value::<Action>(serde_json::json!({ &query.action: fields }))
        else {
            let action = quoted(&query.action);
            let why = format!("{action} is not an action. Try click, fill or navigate.");
            return Err(Failure::invalid(why));
        };
        let element = Element {
            kind: usual_kind(&query.role).into(),
            role: query.role,
            name: query.name,
            origin: origin.clone(),
            ..Default::default()
        };
        let binding = Binding {
            action: Some(action),
            elements: vec![element],
            ..Default::default()
        };

        let effect = classify(&binding);
        let (verdict, why) = match profile.judge(&binding, effect, false) {
            Decision::Allow(_) => ("allowed", "runs without asking".to_owned()),
            Decision::Ask(Ground::Rule(_)) => (
                "asks",
                "waits for approval, because a rule says so".to_owned(),
            ),
            Decision::Ask(_) => ("asks", "waits for approval".to_owned()),
            Decision::DryRun => ("dry_run", "is canceled without asking".to_owned()),
            Decision::Deny(rule) => ("denied", format!("is refused by {rule}").to_lowercase()),
        };
        let requests = match profile.settings.approval {
            Approval::Write if profile.settings.dry_run => "are withheld, and listed",
            _ if profile.settings.dry_run => "are blocked",
            Approval::Write => {
                "and socket messages are held for approval, as one card for each action, unless \
                 they are queries or the page's own traffic"
            }
            Approval::Request => "are held for approval",
            Approval::Both => "are held for approval, unless an approved action caused them",
            Approval::Action | Approval::None => "pass",
        };
        let effect = effect.as_str_name().trim_start_matches("EFFECT_");
        let effect = effect.to_lowercase();
        let reasons = format!(
            "{} on {origin} {why} (profile {}, effect {effect}). State-changing requests {requests}.",
            query.action, profile.name
        );
        Ok(Explanation::new(verdict, reasons))
    }
}

impl Explanation {
    fn new(verdict: &'static str, reasons: impl std::fmt::Display) -> Self {
        Self {
            verdict,
            explanation: format!("{}: {reasons}", verdict.replace('_', " ")),
        }
    }
}

/// The live element decides; this is what one with that role usually is.
fn usual_kind(role: &str) -> ElementKind {
    match role {
        "link" => ElementKind::PlainLink,
        "button" => ElementKind::Button,
        "textbox" | "searchbox" | "spinbutton" => ElementKind::Field,
        "checkbox" | "radio" | "switch" | "combobox" | "option" | "slider" | "tab" | "treeitem" => {
            ElementKind::Choice
        }
        _ => ElementKind::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn the_answer_leads_with_the_verdict() {
        let config = Config::parse(
            "[profiles.default]\nrules = [{ decision = \"deny\", name = \"Delete\" }]",
        )
        .unwrap();
        let click = |name: &str| {
            Some(ActionQuery {
                action: "click".into(),
                role: "button".into(),
                name: name.into(),
            })
        };
        for (url, query, expected) in [
            (
                "https://example.com/a",
                None,
                "allowed: navigate on https://example.com runs",
            ),
            (
                "http://127.0.0.1:8080",
                None,
                "denied: The policy does not let the browser reach",
            ),
            (
                "https://example.com",
                click("Pay"),
                "asks: click on https://example.com waits",
            ),
            (
                "https://example.com",
                click("Delete"),
                "denied: click on https://example.com is refused by rule 1",
            ),
        ] {
            let answer = config.check("", url, query).unwrap();
            assert!(
                answer.explanation.starts_with(expected) && expected.starts_with(answer.verdict),
                "{answer:?}"
            );
        }
    }
}
