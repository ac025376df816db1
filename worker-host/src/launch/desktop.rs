//! The X display on which a headed browser opens its windows. Wayland desktops have one too.

use std::path::PathBuf;
use std::process::Command;

use countersign_proto::text::quoted;
use countersign_proto::{Failure, Reason};

#[derive(Clone, Debug)]
pub(crate) struct Display {
    name: String,
    pub(super) socket: PathBuf,
    /// The file with the cookie that the X server asks for.
    pub(super) authority: Option<PathBuf>,
}

impl Display {
    /// The one that is configured, else the host's own. `None` on a system that does not use X.
    pub(crate) fn find(configured: Option<&str>) -> Result<Option<Self>, Failure> {
        if !cfg!(target_os = "linux") {
            return Ok(None);
        }
        let refuse = |why: String| {
            let message = format!(
                "`headed = true` under [host] needs a desktop, and {why}. Start the host from one, or set \
                 `display = \":0\"` there."
            );
            Failure::new(Reason::DriverIncompatible, message)
        };

        let inherited = || std::env::var("DISPLAY").ok();
        let name = configured.map(str::to_owned).or_else(inherited);
        let name = name.ok_or_else(|| refuse("$DISPLAY is not set".into()))?;
        let number = name.strip_prefix(':').and_then(|it| it.split('.').next());
        let socket = (number.and_then(|number| number.parse::<u32>().ok()))
            .map(|number| PathBuf::from(format!("/tmp/.X11-unix/X{number}")))
            .filter(|socket| socket.exists())
            .ok_or_else(|| refuse(format!("{} is no display of this machine", quoted(&name))))?;

        let usual = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".Xauthority"));
        let named = std::env::var_os("XAUTHORITY").map(PathBuf::from);
        let authority = named.or_else(usual).and_then(|it| it.canonicalize().ok());
        Ok(Some(Self {
            name,
            socket,
            authority,
        }))
    }

    pub(super) fn announce(&self, command: &mut Command) {
        command.env("DISPLAY", &self.name);
        if let Some(authority) = &self.authority {
            command.env("XAUTHORITY", authority);
        }
    }
}
