//! The part of a profile's browser settings that no flag can carry.

use std::sync::Arc;

use countersign_proto::{Failure, browser_settings};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::cdp::command::{self, Brand, ClientHints, Permission};
use crate::cdp::{self, Connection, Reply, Session, SessionId};
use crate::launch::Character;

pub(super) struct Emulation {
    character: Character,
    /// The headless shell names itself in client hints, whatever its user agent.
    is_headless_shell: bool,
    /// Whether the first tab is in the time zone. Chromium passes over an unknown one in `$TZ` in silence.
    zone_check: Mutex<Option<Reply<Value>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    session_id: SessionId,
    target_info: Target,
}

#[derive(Deserialize)]
struct Target {
    r#type: String,
}

impl Emulation {
    /// Call this before the driver listens, so that a new target is set up before it is resumed.
    pub(super) async fn start(
        connection: &Connection,
        character: Character,
        is_headless_shell: bool,
    ) -> Result<Arc<Self>, cdp::Error> {
        let grant = |name: &String| {
            connection.browser().send(command::SetPermission {
                permission: Permission { name: name.clone() },
                setting: "granted",
            })
        };
        try_join_all(character.settings.permissions.iter().map(grant)).await?;

        let emulation = Arc::new(Self {
            character,
            is_headless_shell,
            zone_check: Mutex::default(),
        });
        let listener = emulation.clone();
        connection.listen(move |event| {
            if event.method == "Target.attachedToTarget"
                && let Some(attached) = event.parse::<Attachment>()
            {
                let session = event.session.connection().session(attached.session_id);
                listener.set_up(&session, &attached.target_info.r#type);
            }
        });
        Ok(emulation)
    }

    /// Call this once there is a tab.
    pub(super) async fn check(&self) -> Result<(), Failure> {
        let Some(reply) = self.zone_check.lock().take() else {
            return Ok(());
        };
        let zone = &self.character.settings.time_zone;
        match reply.await {
            Ok(answer) if answer["result"]["value"] != true => {
                Err(browser_settings::unknown_time_zone(zone))
            }
            _ => Ok(()),
        }
    }

    /// Replies are not awaited. Some workers lack these commands, and a second target in a process
    /// is refused the locale that the first has set for both.
    fn set_up(&self, target: &Session, kind: &str) {
        let settings = &self.character.settings;
        if let Some(user_agent) = self.character.user_agent()
            && (self.is_headless_shell || !settings.user_agent.is_empty())
        {
            drop(target.send(command::SetUserAgent {
                user_agent,
                accept_language: self.character.languages(),
                // Hints of Chromium would contradict a user agent of the profile's own.
                user_agent_metadata: settings.user_agent.is_empty().then(|| self.hints()),
            }));
        }
        if !settings.locale.is_empty() {
            let locale = settings.locale.clone();
            drop(target.send(command::SetLocale { locale }));
        }
        if kind != "page" {
            return;
        }

        if let Some(position) = settings.geolocation {
            drop(target.send(command::SetGeolocation {
                latitude: position.latitude,
                longitude: position.longitude,
                accuracy: 100,
            }));
        }
        if !settings.time_zone.is_empty() {
            let zone = Value::from(settings.time_zone.as_str());
            let ask = || {
                target.call(command::Evaluate {
                    expression: format!(
                        "new Set([{{}}, {{timeZone: {zone}}}].map(options => \
                         Intl.DateTimeFormat('en', options).resolvedOptions().timeZone)).size == 1"
                    ),
                    unique_context_id: None,
                })
            };
            self.zone_check.lock().get_or_insert_with(ask);
        }
    }

    /// Those of the full Chromium of the same version.
    fn hints(&self) -> ClientHints {
        let brands = |filler: &str, version: &str| {
            [("Not:A-Brand", filler), ("Chromium", version)].map(|(brand, version)| Brand {
                brand,
                version: version.to_owned(),
            })
        };
        let is_mac = cfg!(target_os = "macos");
        let is_arm = cfg!(target_arch = "aarch64");

        ClientHints {
            brands: brands("8", self.character.major_version()),
            full_version_list: brands("8.0.0.0", &self.character.version),
            platform: if is_mac { "macOS" } else { "Linux" },
            platform_version: "",
            architecture: if is_arm { "arm" } else { "x86" },
            model: "",
            mobile: false,
        }
    }
}
