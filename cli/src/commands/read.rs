//! The commands that read the page.

use std::path::PathBuf;

use countersign_client::action::bare_ref;
use countersign_client::v1::{self, Observation, ObserveOptions, View};
use countersign_client::{Result, report};
use countersign_proto::json::to_value;
use serde_json::json;

use super::Context;
use super::session::Which;
use crate::output::{COMMAND, Exit, FAINT, Output, WARY, plain, styled};

#[derive(clap::Args)]
pub struct Paging {
    /// Read on from where an earlier answer was cut off
    #[arg(long)]
    cursor: Option<String>,
    /// Return no more than this many characters
    #[arg(long, value_name = "N")]
    max_characters: Option<u32>,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a snapshot of the page, with a ref for everything that can be acted on
    #[command(visible_alias = "snapshot")]
    Observe {
        /// Only this element and what it contains
        #[arg(value_name = "REF")]
        target: Option<String>,
        /// Only the elements that can be acted on
        #[arg(long, short)]
        interactive: bool,
        /// Only what has changed since the last snapshot
        #[arg(long, conflicts_with = "interactive")]
        changes: bool,
        #[command(flatten)]
        paging: Paging,
    },
    /// Print the snapshot lines that hold a text, from anywhere on the page
    Find {
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        text: String,
        #[command(flatten)]
        paging: Paging,
    },
    /// Print the page as readable text
    Text {
        /// Only the text of this element
        #[arg(value_name = "REF")]
        target: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Save a picture of the page
    Screenshot(ScreenshotArgs),
    /// Print the page's recent console messages or the browser's recent requests
    Logs {
        log: Log,
        #[command(flatten)]
        which: Which,
    },
}

#[derive(clap::Args)]
pub struct ScreenshotArgs {
    /// A name that ends in .jpg gives a JPEG, and one in .pdf the page as it prints [default:
    /// screenshot.png, numbered if that exists]
    file: Option<PathBuf>,
    /// Only this element
    #[arg(long = "ref", value_name = "REF")]
    target: Option<String>,
    /// The whole page, not only what is in view
    #[arg(long, conflicts_with = "target")]
    full_page: bool,
    /// Draw each control's ref on the picture
    #[arg(long)]
    refs: bool,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::ValueEnum, Clone)]
pub enum Log {
    Console,
    Network,
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let out = context.out;
        let (view, target, find, paging) = match self {
            Self::Observe {
                target,
                interactive,
                changes,
                paging,
            } => match (interactive, changes) {
                (true, _) => (View::Interactive, target, None, paging),
                (false, true) => (View::Changes, target, None, paging),
                (false, false) => (View::Full, target, None, paging),
            },
            Self::Find { text, paging } => (View::Full, None, Some(text), paging),
            Self::Text { target, paging } => (View::Text, target, None, paging),
            Self::Screenshot(args) => return screenshot(args, context).await,
            Self::Logs { log, which } => return logs(log, which, context).await,
        };
        let options = ObserveOptions {
            view: view.into(),
            r#ref: bare_ref(&target.unwrap_or_default()),
            find: find.clone().unwrap_or_default(),
            cursor: paging.cursor.unwrap_or_default(),
            max_characters: paging.max_characters.unwrap_or(0),
            ..Default::default()
        };
        let session = paging.which.session(context).await?;
        let page = session.observe(options).await?;

        show_page(&page, out)?;
        if find.is_some() && page.snapshot.trim().is_empty() {
            out.line(styled(FAINT, "Nothing on the page holds that text."));
        }
        Ok(Exit::Done)
    }
}

pub fn show_page(page: &Observation, out: &Output) -> Result<()> {
    out.value(&to_value(page)?);
    print_pages(std::slice::from_ref(page), out);
    Ok(())
}

pub fn print_pages(observations: &[Observation], out: &Output) {
    let Some(newest) = observations.last() else {
        return;
    };
    out.text(&report::pages(observations));
    for warning in &newest.warnings {
        out.line(styled(WARY, "warning: ").plain(warning));
    }
    if newest.dialog.is_some() {
        let answer = "countersign dialog accept|dismiss";
        out.line(plain("A dialog blocks the page: ").styled(COMMAND, answer));
    }
    if !newest.next_cursor.is_empty() {
        let option = format!("--cursor {}", newest.next_cursor);
        out.line(styled(FAINT, "There is more. Read on with ").styled(COMMAND, option));
    } else if newest.truncated {
        let more = styled(FAINT, "There is more. Read it with ");
        out.line(more.styled(COMMAND, "countersign observe"));
    }
}

async fn screenshot(args: ScreenshotArgs, context: &Context<'_>) -> Result<Exit> {
    let (session, file) = (args.which.session(context).await?, args.file);
    let ending = file.as_ref().and_then(|file| file.extension());
    let ending = ending.map(|ending| ending.to_ascii_lowercase());
    let pdf = ending.as_ref().is_some_and(|ending| ending == "pdf");
    let jpeg = ending.is_some_and(|ending| ending == "jpg" || ending == "jpeg");
    let options = v1::ScreenshotOptions {
        r#ref: bare_ref(&args.target.unwrap_or_default()),
        full_page: args.full_page,
        jpeg,
        refs: args.refs,
        pdf,
    };
    let shot = session.screenshot(options).await?;
    let picture = shot.artifact.unwrap_or_default();

    let (agent, id) = (session.agent(), &picture.artifact_id);
    let path = match file {
        Some(path) => agent.download(id, &path).await.map(|_| path)?,
        None => agent.download_new(id, "screenshot.png".as_ref()).await?,
    };

    let (out, path) = (context.out, path.display().to_string());
    let artifact = to_value(&picture);
    out.say(format!("Saved {path}"));
    out.value(&json!({ "file": path, "snapshot_id": shot.snapshot_id, "artifact": artifact? }));
    Ok(Exit::Done)
}

async fn logs(log: Log, which: Which, context: &Context<'_>) -> Result<Exit> {
    let session = which.session(context).await?;
    let (value, dropped, lines): (_, _, Vec<_>) = match log {
        Log::Console => {
            let log = session.console_messages().await?;
            let lines = log.messages.iter().map(report::console_message);
            (to_value(&log)?, log.dropped, lines.collect())
        }
        Log::Network => {
            let log = session.network_requests().await?;
            let lines = log.requests.iter().map(report::network_request);
            (to_value(&log)?, log.dropped, lines.collect())
        }
    };

    let out = context.out;
    out.value(&value);
    if dropped > 0 {
        out.line(styled(FAINT, format!("Older entries dropped: {dropped}")));
    }
    out.text(&lines.join("\n"));
    Ok(Exit::Done)
}
