//! A `[profiles.NAME]` table.

use std::collections::BTreeSet;

use countersign_proto::Failure;
use countersign_proto::action::VIEWPORT_SIDE;
use countersign_proto::identity::{Principal, Role, check_name};
use countersign_proto::network::NetworkPolicy;
use countersign_proto::origin::{Origin, OriginPattern, page_url};
use countersign_proto::policy::Ruling;
use countersign_proto::pool::SIGN_INS_FEATURE;
use countersign_proto::v1::{self, GateRules, NetworkRules, SessionPolicy};
use countersign_proto::verb::Verb;
use serde::{Deserialize, Serialize};

use super::rules::{Background, RequestPattern, Rule};
use super::writes::{Escalation, NewOrigins};
use super::{DEFAULT, matchable, revision};
use crate::Limits;
use crate::saved_sign_ins::LINK_AGENT;

/// `docs/configuration.md` says what each key means.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    pub(crate) target: String,
    storage: Storage,
    start_from: Option<String>,
    network: Network,
    pub(crate) origins: Vec<OriginPattern>,
    deny_origins: Vec<OriginPattern>,
    pub(super) approval: Approval,
    pub(super) dry_run: bool,
    pub(super) rules: Vec<Rule>,
    // Replicas of the first release read the shared policy, and refuse a key that they do not know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) escalations: Vec<Escalation>,
    #[serde(skip_serializing_if = "NewOrigins::is_default")]
    pub(super) new_origins: NewOrigins,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) known_origins: Option<Vec<OriginPattern>>,
    pub(super) safe_requests: Vec<RequestPattern>,
    pub(super) drop_requests: Vec<RequestPattern>,
    pub(super) background_requests: Background,
    pub(super) websockets: Sockets,
    ignore_selectors: Vec<String>,
    require_sandbox: bool,
    secrets: Vec<String>,
    tenants: Option<Vec<String>>,
    agents: Option<Vec<String>>,
    approvers: Option<Vec<String>>,
    pub(crate) max_steps: u64,
    viewport: [u32; 2],
    /// Files or PEM text as it is written, and one certificate each once it has been read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) ca_certificates: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user_agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) locale: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) time_zone: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) permissions: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) geolocation: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    evaluate: bool,
}

/// A profile under its name, with the revision that approvals are bound to.
#[derive(Debug)]
pub struct Revised {
    pub name: String,
    pub revision: String,
    pub settings: Profile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Storage {
    Ephemeral,
    Persistent,
    PerUser,
    Attached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Network {
    Public,
    Origins,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Approval {
    Write,
    Action,
    Request,
    Both,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sockets {
    Allow,
    Refuse,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            target: DEFAULT.to_owned(),
            storage: Storage::Ephemeral,
            start_from: None,
            network: Network::Public,
            origins: Vec::new(),
            deny_origins: Vec::new(),
            approval: Approval::Action,
            dry_run: false,
            rules: Vec::new(),
            escalations: Vec::new(),
            new_origins: NewOrigins::Allow,
            known_origins: None,
            safe_requests: Vec::new(),
            drop_requests: Vec::new(),
            background_requests: Background::Pass,
            websockets: Sockets::Allow,
            ignore_selectors: Vec::new(),
            require_sandbox: false,
            secrets: vec!["*".to_owned()],
            tenants: None,
            agents: None,
            approvers: None,
            max_steps: 10_000,
            viewport: [1280, 800],
            ca_certificates: Vec::new(),
            user_agent: None,
            locale: None,
            time_zone: None,
            permissions: BTreeSet::new(),
            geolocation: None,
            evaluate: false,
        }
    }
}

impl Profile {
    pub(crate) fn check(&self) -> Result<(), Failure> {
        check_name("target", &self.target)?;
        for (what, names) in [
            ("tenant", &self.tenants),
            ("agent", &self.agents),
            ("approver", &self.approvers),
        ] {
            let mut names = names.iter().flatten();
            names.try_for_each(|name| check_name(what, name))?;
        }
        if let Some(saved) = &self.start_from {
            check_name("profile", saved)?;
            if self.storage != Storage::Ephemeral {
                let why = "`start_from` is for ephemeral profiles. Remove it, or `storage`.";
                return Err(Failure::invalid(why));
            }
        }
        if self.storage == Storage::Attached {
            self.check_attached()?;
        }
        if !self
            .viewport
            .iter()
            .all(|side| VIEWPORT_SIDE.contains(side))
        {
            let why = "`viewport` is [width, height], each between 100 and 8192.";
            return Err(Failure::invalid(why));
        }
        self.check_browser()?;
        self.check_patterns()?;
        self.check_evaluate()?;
        self.check_writes()
    }

    /// Refuses the settings whose promise a script of the agent's could break.
    fn check_evaluate(&self) -> Result<(), Failure> {
        let is_evadable = |rule: &Rule| {
            let on_other_action = rule.action.is_some_and(|verb| verb != Verb::Evaluate);
            let on_element = rule.role.is_some() || rule.name.is_some();
            rule.decision != Ruling::Allow && (on_other_action || on_element)
        };
        let is_gated = self.approval != Approval::None || self.dry_run;

        let why = if !self.evaluate {
            return Ok(());
        } else if self.storage != Storage::Ephemeral {
            "an ephemeral browser, since a script could leave itself behind for the next session. \
             Remove `storage`, and begin signed in with `start_from`"
        } else if self.asks_in_an_older_way() {
            "`approval = \"write\"`, which alone holds all that a script sends"
        } else if is_gated && self.websockets == Sockets::Allow {
            "`websockets = \"refuse\"`, since a script can get round the hook that holds socket messages"
        } else if self.rules.iter().any(is_evadable) {
            "rules on requests in place of those that deny or ask about an action or an element, \
             since a script does the same without that action"
        } else {
            return Ok(());
        };
        Err(Failure::invalid(format!("`evaluate = true` needs {why}.")))
    }

    /// Whether an agent may run its own script.
    #[doc(hidden)]
    pub fn evaluates(&self) -> bool {
        self.evaluate
    }

    fn check_writes(&self) -> Result<(), Failure> {
        for (rule, number) in self.rules.iter().zip(1..) {
            let refuse = |why| Failure::invalid(format!("Rule {number} cannot be used: {why}"));
            rule.check_write().map_err(refuse)?;
        }
        for (escalation, number) in self.escalations.iter().zip(1..) {
            let refuse =
                |why| Failure::invalid(format!("Escalation {number} cannot be used: {why}"));
            escalation
                .check(self.approvers.as_ref().map(Vec::len))
                .map_err(refuse)?;
        }

        let holds_writes = matches!(self.approval, Approval::Write | Approval::Request);
        if !self.escalations.is_empty() && !holds_writes {
            let why = "`escalations` are for a profile that asks about each write. Set `approval = \"write\"`.";
            return Err(Failure::invalid(why));
        }
        if self.known_origins.is_some() && self.new_origins != NewOrigins::Ask {
            let why = "`known_origins` means nothing without `new_origins = \"ask\"`. Set that, or remove it.";
            return Err(Failure::invalid(why));
        }
        let uses_gate = self.new_origins == NewOrigins::Ask
            || self.rules.iter().any(|rule| rule.request.is_some());
        if self.is_attached() && uses_gate && self.approval != Approval::Write {
            let why = "With `storage = \"attached\"`, `new_origins` and rules on requests need `approval = \"write\"`.";
            return Err(Failure::invalid(why));
        }
        Ok(())
    }

    pub(crate) fn needs_passkeys(&self) -> bool {
        self.escalations.iter().any(|it| it.passkey)
    }

    fn check_patterns(&self) -> Result<(), Failure> {
        for (rule, number) in self.rules.iter().zip(1..) {
            matchable::check_rule(rule)
                .map_err(|why| Failure::invalid(format!("Rule {number} can never match: {why}")))?;
        }

        for (key, patterns) in [
            ("safe_requests", &self.safe_requests),
            ("drop_requests", &self.drop_requests),
        ] {
            for (pattern, number) in patterns.iter().zip(1..) {
                matchable::check_request(&pattern.method, &pattern.url).map_err(|why| {
                    Failure::invalid(format!("Entry {number} of `{key}` can never match: {why}"))
                })?;
            }
        }
        Ok(())
    }

    /// Whether its sessions use a person's own browser.
    pub fn is_attached(&self) -> bool {
        self.storage == Storage::Attached
    }

    /// Whether any browser with an empty profile will do for its sessions.
    #[doc(hidden)]
    pub fn takes_blank_browser(&self) -> bool {
        let texts = [
            &self.start_from,
            &self.user_agent,
            &self.locale,
            &self.time_zone,
        ];
        self.storage == Storage::Ephemeral
            && texts.iter().all(|it| it.is_none())
            && self.ca_certificates.is_empty()
            && self.permissions.is_empty()
            && self.geolocation.is_none()
    }

    /// Whether it asks a person, and not about writes.
    #[doc(hidden)]
    pub fn asks_in_an_older_way(&self) -> bool {
        matches!(
            self.approval,
            Approval::Action | Approval::Request | Approval::Both
        )
    }

    fn check_attached(&self) -> Result<(), Failure> {
        let fails_open = "the browser sends what is held as soon as the extension detaches";
        let (setting, why) = if self.dry_run {
            ("`dry_run`", fails_open)
        } else if matches!(self.approval, Approval::Request | Approval::Both) {
            ("this `approval`, which uses the request gate,", fails_open)
        } else if !self.drop_requests.is_empty()
            || !matches!(self.background_requests, Background::Pass)
        {
            let setting = "`drop_requests` or `background_requests`, which use the request gate,";
            (setting, fails_open)
        } else if self.websockets == Sockets::Refuse {
            (
                "`websockets = \"refuse\"`",
                "a tab may have opened one before it was shared",
            )
        } else if self.require_sandbox {
            let why = "a person's own browser runs outside the sandbox";
            ("`require_sandbox`", why)
        } else {
            return Ok(());
        };
        Err(Failure::invalid(format!(
            "{setting} cannot be used with `storage = \"attached\"`: {why}. Remove it, or use another `storage`."
        )))
    }
}

impl Revised {
    pub fn new(name: &str, profile: &Profile) -> Self {
        let mut settings = profile.clone();
        for origins in [&mut settings.origins, &mut settings.deny_origins] {
            origins.sort_by_cached_key(ToString::to_string);
            origins.dedup();
        }
        Self {
            name: name.to_owned(),
            revision: revision::of(&settings),
            settings,
        }
    }

    /// Whether a host keeps its browser, or that of each user, between sessions.
    pub fn is_persistent(&self) -> bool {
        matches!(
            self.settings.storage,
            Storage::Persistent | Storage::PerUser
        )
    }

    pub(crate) fn is_per_user(&self) -> bool {
        self.settings.storage == Storage::PerUser
    }

    pub(crate) fn can_be_kept_on(&self, host: &v1::HostInfo) -> bool {
        !self.is_per_user() || host.features.iter().any(|it| it == SIGN_INS_FEATURE)
    }

    pub fn is_attached(&self) -> bool {
        self.settings.is_attached()
    }

    pub fn admits(&self, principal: &Principal) -> bool {
        self.admits_name(&principal.tenant, principal.role, &principal.name)
    }

    pub fn admits_name(&self, tenant: &str, role: Role, name: &str) -> bool {
        let lists = |list: &Option<Vec<String>>, name: &str| {
            list.as_ref().is_none_or(|l| l.iter().any(|n| n == name))
        };
        lists(&self.settings.tenants, tenant)
            && match role {
                Role::Agent if name == LINK_AGENT => self.is_per_user(),
                Role::Agent => lists(&self.settings.agents, name),
                Role::Approver => lists(&self.settings.approvers, name),
                Role::Admin => true,
                Role::Host | Role::Broker => false,
            }
    }

    /// Refuses a URL that the host's proxy would refuse without resolving it.
    pub fn check_url(&self, url: &str) -> Result<Origin, Failure> {
        let origin = Origin::of(&page_url(url)?)
            .ok_or_else(|| Failure::invalid("The URL names no host."))?;
        NetworkPolicy::new(&self.network())?
            .check_origin(&origin)
            .map_err(|why| why.explain(&origin, &self.name))?;
        Ok(origin)
    }

    pub fn for_host(&self, limits: &Limits) -> SessionPolicy {
        let settings = &self.settings;
        SessionPolicy {
            profile: self.name.clone(),
            revision: self.revision.clone(),
            network: Some(self.network()),
            // Never for each user, or a host that ignored `sign_in_id` would give them all one browser.
            persistent: settings.storage == Storage::Persistent,
            sign_in_id: String::new(),
            attached: self.is_attached(),
            start_from: settings.start_from.clone().unwrap_or_default(),
            gate: Some(GateRules::from(&self.rules())),
            ignore_selectors: settings.ignore_selectors.clone(),
            require_sandbox: settings.require_sandbox,
            secrets: settings.secrets.clone(),
            limits: Some(limits.for_host()),
            viewport_width: settings.viewport[0],
            viewport_height: settings.viewport[1],
            browser: settings.browser(),
            evaluate: settings.evaluate,
        }
    }

    pub fn describe(&self) -> v1::Profile {
        let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        v1::Profile {
            name: self.name.clone(),
            storage: word(serde_json::json!(self.settings.storage)),
            network: word(serde_json::json!(self.settings.network)),
            origins: self.network().origins,
            approval: word(serde_json::json!(self.settings.approval)),
            dry_run: self.settings.dry_run,
            evaluate: self.settings.evaluate,
            policy_revision: self.revision.clone(),
            ..Default::default()
        }
    }

    fn network(&self) -> NetworkRules {
        let texts = |patterns: &[OriginPattern]| patterns.iter().map(ToString::to_string).collect();
        NetworkRules {
            public: self.settings.network == Network::Public,
            origins: texts(&self.settings.origins),
            deny_origins: texts(&self.settings.deny_origins),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn script_is_allowed_only_where_it_can_break_no_other_setting() {
        let parse = |keys: &str| Config::parse(&format!("[profiles.p]\nevaluate = true\n{keys}"));
        let held = "approval = \"write\"\nwebsockets = \"refuse\"\n";
        let rule = |keys: &str| format!("{held}rules = [{{ {keys} }}]");

        for (keys, named) in [
            (String::new(), "`approval = \"write\"`"),
            ("approval = \"write\"".into(), "`websockets"),
            ("approval = \"none\"\ndry_run = true".into(), "`websockets"),
            (format!("{held}storage = \"persistent\""), "`start_from`"),
            (rule("decision = \"deny\", name = \"Delete*\""), "rules"),
            (rule("decision = \"ask\", action = \"upload\""), "rules"),
        ] {
            let said = parse(&keys).unwrap_err().message;
            assert!(said.contains(named), "{keys}: {said}");
        }
        for keys in [held, "approval = \"none\""] {
            parse(keys).unwrap();
        }
        parse(&rule("decision = \"ask\", action = \"evaluate\"")).unwrap();
    }
}
