//! `countersign policy`.

use countersign_broker::ActionQuery;
use countersign_client::v1::ReadAuditRequest;
use countersign_client::{Result, action};
use futures_util::TryStreamExt;
use serde_json::json;

use super::Context;
use crate::local::ConfigFile;
use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the configuration file, and explain what a URL or an action on it would get
    Check {
        url: Option<String>,
        #[arg(long, default_value = "default")]
        profile: String,
        /// An action on that page, such as click or fill
        #[arg(long, requires = "url")]
        action: Option<String>,
        /// The role of its element, such as button
        #[arg(long, requires = "action")]
        role: Option<String>,
        /// The name of its element, such as Pay
        #[arg(long, requires = "action")]
        name: Option<String>,
        #[command(flatten)]
        config: ConfigFile,
    },
    /// Draft rules from what people have approved and denied
    Suggest {
        /// How many of the newest audit entries to read
        #[arg(long, default_value_t = 50_000, value_name = "N")]
        tail: u32,
    },
    /// Have the running broker read its profiles again
    Reload,
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let Context { out, access } = context;
        match self {
            Self::Check {
                url,
                profile,
                action,
                role,
                name,
                config: file,
            } => {
                let config = file.for_broker(&access.home)?;
                file.for_host(&access.home)?;
                let query = action.map(|action| ActionQuery {
                    action,
                    role: role.unwrap_or_default(),
                    name: name.unwrap_or_default(),
                });
                let checked = url
                    .map(|url| config.check(&profile, &action::complete_url(&url), query))
                    .transpose()?;
                let verdict = checked.as_ref().map(|checked| checked.verdict);
                let explanation = match (checked, file.path(&access.home)) {
                    (Some(checked), _) => checked.explanation,
                    (None, Some(path)) => format!("{} is valid.", path.display()),
                    (None, None) => "There is no configuration file, so the defaults apply.".into(),
                };
                out.text(&explanation);
                out.value(&json!({ "verdict": verdict, "explanation": explanation }));
            }
            Self::Suggest { tail } => {
                let request = ReadAuditRequest {
                    tail,
                    ..Default::default()
                };
                let entries = super::audit::reader(context).await?.audit(request).await?;
                let entries: Vec<_> = entries.try_collect().await?;

                let rules = countersign_broker::suggest_rules(&entries);
                out.text(&rules);
                out.value(&json!({ "rules": rules }));
            }
            Self::Reload => {
                let changed = access.admin().await?.reload_policy().await?;
                let names = changed.join(", ");
                out.say(match changed.as_slice() {
                    [] => "Reloaded. No profile changed.".into(),
                    _ => format!(
                        "Reloaded. These changed, and their pending approvals are void: {names}"
                    ),
                });
                out.value(&json!({ "changed_profiles": changed }));
            }
        }
        Ok(Exit::Done)
    }
}
