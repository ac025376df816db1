//! The commands that act on the page.

use std::path::PathBuf;
use std::time::Duration;

use countersign_client::action::{self, bare_ref, complete_url};
use countersign_client::v1::action::Kind;
use countersign_client::v1::{self, InvocationState, MouseButton, View, form_field};
use countersign_client::{Result, Session, report};
use countersign_proto::json::to_value;

use super::Context;
use super::outcome::{ActArgs, Waiting, carry_on, on_tab, perform, with_files};
use crate::keyboard;
use crate::output::Exit;

/// An element, and the options of every action.
#[derive(clap::Args)]
pub struct On {
    /// The element's ref from a snapshot, such as e7
    #[arg(value_name = "REF", value_parser = parse_ref)]
    target: String,
    #[command(flatten)]
    act: ActArgs,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load a URL in the selected tab
    #[command(visible_alias = "goto")]
    Navigate {
        url: String,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Go back to the previous page
    Back(ActArgs),
    /// Go forward to the next page
    Forward(ActArgs),
    /// Reload the page
    Reload(ActArgs),
    /// Click an element
    Click {
        #[command(flatten)]
        on: On,
        /// Click twice
        #[arg(long)]
        double: bool,
        /// The mouse button
        #[arg(long, default_value = "left", value_parser = ["left", "right", "middle"])]
        button: String,
        /// A key to hold. May be repeated
        #[arg(long, value_name = "KEY", value_parser = ["Alt", "Control", "Meta", "Shift"])]
        hold: Vec<String>,
    },
    /// Replace the content of a field or editor
    #[command(group = clap::ArgGroup::new("value").required(true))]
    #[command(override_usage = "countersign fill [OPTIONS] <REF> <TEXT|--secret <NAME>|--stdin>")]
    Fill {
        #[command(flatten)]
        on: On,
        /// What to type. Put -- before a text that starts with a dash
        #[arg(group = "value", allow_negative_numbers = true)]
        text: Option<String>,
        /// Fill in the secret that the host keeps under this name
        #[arg(long, group = "value", value_name = "NAME")]
        secret: Option<String>,
        /// Read the text from standard input, to keep it out of the shell's history
        #[arg(long, group = "value")]
        stdin: bool,
        /// Press Enter afterwards
        #[arg(long)]
        submit: bool,
        /// Send a key event for each character
        #[arg(long)]
        slowly: bool,
    },
    /// Set several fields, and submit nothing
    FillForm {
        /// REF=TEXT fills, select:REF=OPTION selects, check:REF and uncheck:REF set a box
        #[arg(required = true, value_name = "FIELD", value_parser = parse_field)]
        fields: Vec<form_field::Kind>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Choose options by label or value
    Select {
        #[command(flatten)]
        on: On,
        #[arg(required = true, value_name = "OPTION", allow_negative_numbers = true)]
        values: Vec<String>,
    },
    /// Turn a checkbox, radio button or switch on
    Check(On),
    /// Turn a checkbox or switch off
    Uncheck(On),
    /// Press a key or chord, such as Enter or Control+a
    Press {
        key: String,
        /// The element to focus first
        #[arg(long = "ref", value_name = "REF", value_parser = parse_ref)]
        target: Option<String>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Move the pointer over an element
    Hover(On),
    /// Drag one element onto another
    Drag {
        #[command(flatten)]
        on: On,
        /// Where to drop it
        #[arg(value_name = "TO_REF", value_parser = parse_ref)]
        to: String,
    },
    /// Scroll the page or an element; with a ref and no distance, bring it into view
    Scroll {
        #[arg(value_name = "REF", value_parser = parse_ref)]
        target: Option<String>,
        /// Negative is up [default: 600, if nothing else is given]
        #[arg(long, value_name = "PIXELS", allow_negative_numbers = true)]
        down: Option<i32>,
        /// Negative is left
        #[arg(long, value_name = "PIXELS", allow_negative_numbers = true)]
        right: Option<i32>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Answer the open dialog
    Dialog {
        #[arg(value_parser = ["accept", "dismiss"])]
        answer: String,
        /// The answer to a prompt
        text: Option<String>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Wait for a text to appear or disappear, or for some time
    #[command(group = clap::ArgGroup::new("until").required(true).multiple(true))]
    Wait {
        /// The text that should appear
        #[arg(group = "until")]
        text: Option<String>,
        /// The text that should disappear
        #[arg(long, group = "until", value_name = "TEXT")]
        gone: Option<String>,
        /// How long; with a text, how long at most
        #[arg(long, group = "until", value_parser = countersign_proto::duration::parse, value_name = "DURATION")]
        time: Option<Duration>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Give files to a file input, or to a button that opens a file chooser
    Upload {
        #[command(flatten)]
        on: On,
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Drop files or a text on an element, as if from another program
    #[command(group = clap::ArgGroup::new("dropped").required(true).multiple(true))]
    Drop {
        #[command(flatten)]
        on: On,
        #[arg(group = "dropped", value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Plain text to drop
        #[arg(long, group = "dropped")]
        text: Option<String>,
    },
    /// Change the tab's viewport or media features. An empty value resets a feature
    Emulate {
        #[command(flatten)]
        changes: Emulation,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Run a JavaScript function in the page, if the profile sets `evaluate`
    Evaluate {
        /// Such as '() => document.title'
        function: String,
        /// The element that it gets as its argument
        #[arg(long = "ref", value_name = "REF", value_parser = parse_ref)]
        target: Option<String>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Click an element that yields a file, and save the file
    Download {
        #[command(flatten)]
        on: On,
        /// The file or folder to save to [default: downloads/]
        #[arg(long, short, value_name = "PATH")]
        output: Option<PathBuf>,
    },
    /// List the tabs, or open, select or close one
    #[command(args_conflicts_with_subcommands = true)]
    Tabs {
        #[command(subcommand)]
        change: Option<TabChange>,
        #[command(flatten)]
        which: super::session::Which,
    },
    /// Run an action that has been approved, or get its stored result
    Continue {
        action_id: String,
        /// The file or folder to save a download to [default: downloads/]
        #[arg(long, short, value_name = "PATH")]
        output: Option<PathBuf>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Withdraw an action that waits, or stop one that runs
    Cancel { action_id: String },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Emulation {
    /// In CSS pixels
    #[arg(long, requires = "height")]
    width: Option<u32>,
    #[arg(long, requires = "width")]
    height: Option<u32>,
    /// screen or print
    #[arg(long)]
    media: Option<String>,
    /// light or dark
    #[arg(long)]
    color_scheme: Option<String>,
    /// reduce or no-preference
    #[arg(long)]
    reduced_motion: Option<String>,
    /// active or none
    #[arg(long)]
    forced_colors: Option<String>,
    /// more or no-preference
    #[arg(long)]
    contrast: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum TabChange {
    /// Open and select a tab
    New {
        url: Option<String>,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Select a tab by its index
    Select {
        index: usize,
        #[command(flatten)]
        act: ActArgs,
    },
    /// Close a tab by its index, or else the selected one
    Close {
        index: Option<usize>,
        #[command(flatten)]
        act: ActArgs,
    },
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let mut save_as = None;
        let (action, args) = match self {
            Self::Navigate { url, act } => (action::navigate(complete_url(&url)), act),
            Self::Back(act) => (action::back(), act),
            Self::Forward(act) => (action::forward(), act),
            Self::Reload(act) => (action::reload(), act),
            Self::Click {
                on,
                double,
                button,
                hold,
            } => {
                let button =
                    MouseButton::from_str_name(&format!("MOUSE_BUTTON_{}", button.to_uppercase()));
                let click = v1::Click {
                    r#ref: on.target,
                    button: button.unwrap_or_default().into(),
                    double,
                    modifiers: hold,
                };
                (action::of(Kind::Click(click)), on.act)
            }
            Self::Fill {
                on,
                text,
                secret,
                stdin,
                submit,
                slowly,
            } => {
                let text = match text {
                    _ if stdin => keyboard::confidential("Text")?,
                    text => text.unwrap_or_default(),
                };
                let fill = v1::Fill {
                    r#ref: on.target,
                    text,
                    secret: secret.unwrap_or_default(),
                    submit,
                    slowly,
                };
                (action::of(Kind::Fill(fill)), on.act)
            }
            Self::FillForm { fields, act } => (action::fill_form(fields), act),
            Self::Select { on, values } => (action::select(on.target, values), on.act),
            Self::Check(on) => (action::check(on.target, true), on.act),
            Self::Uncheck(on) => (action::check(on.target, false), on.act),
            Self::Press { key, target, act } => {
                let r#ref = target.unwrap_or_default();
                (action::of(Kind::Press(v1::Press { key, r#ref })), act)
            }
            Self::Hover(on) => (action::hover(on.target), on.act),
            Self::Drag { on, to } => (action::drag(on.target, to), on.act),
            Self::Scroll {
                target,
                down,
                right,
                act,
            } => {
                let bare = target.is_none() && right.is_none();
                let down = down.unwrap_or(if bare { 600 } else { 0 });
                let target = target.unwrap_or_default();
                (action::scroll(target, right.unwrap_or(0), down), act)
            }
            Self::Dialog { answer, text, act } if answer == "accept" => {
                (action::accept_dialog(text), act)
            }
            Self::Dialog { act, .. } => (action::dismiss_dialog(), act),
            Self::Wait {
                text,
                gone,
                time,
                act,
            } => {
                let (text, gone) = (text.unwrap_or_default(), gone.unwrap_or_default());
                (action::wait(text, gone, time), act)
            }
            Self::Download { on, output } => {
                save_as = output;
                (action::download(on.target), on.act)
            }
            Self::Upload { on, files } => {
                let upload = |files: &[v1::Artifact]| action::upload(&on.target, files);
                return with_files(&files, upload, on.act, context).await;
            }
            Self::Drop { on, files, text } => {
                let texts = text.map(|text| ("text/plain".into(), text));
                let drop =
                    |files: &[v1::Artifact]| action::drop_on(&on.target, files, texts.clone());
                return with_files(&files, drop, on.act, context).await;
            }
            Self::Emulate { changes, act } => (changes.into(), act),
            Self::Evaluate {
                function,
                target,
                act,
            } => (action::evaluate(function, target.unwrap_or_default()), act),
            Self::Tabs { change, which } => {
                return match change {
                    Some(change) => change.run(context).await,
                    None => list_tabs(&which.session(context).await?, context).await,
                };
            }
            Self::Continue {
                action_id,
                output,
                waiting,
            } => return carry_on(&action_id, waiting, output, context).await,
            Self::Cancel { action_id } => return cancel(&action_id, context).await,
        };

        let session = args.session(context).await?;
        perform(&session, action, args, save_as, context).await
    }
}

impl From<Emulation> for v1::Action {
    fn from(changes: Emulation) -> Self {
        action::of(Kind::Emulate(v1::Emulate {
            width: changes.width.unwrap_or(0),
            height: changes.height.unwrap_or(0),
            media: changes.media,
            color_scheme: changes.color_scheme,
            reduced_motion: changes.reduced_motion,
            forced_colors: changes.forced_colors,
            contrast: changes.contrast,
        }))
    }
}

impl TabChange {
    async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let (action, act) = match self {
            Self::New { url, act } => {
                let url = complete_url(&url.unwrap_or_default());
                (action::open_tab(url), act)
            }
            Self::Select { index, act } => {
                return on_tab(index, action::select_tab, act, context).await;
            }
            Self::Close { index, act } => match index {
                Some(index) => return on_tab(index, action::close_tab, act, context).await,
                None => (action::close_tab(""), act),
            },
        };
        perform(&act.session(context).await?, action, act, None, context).await
    }
}

async fn list_tabs(session: &Session, Context { out, .. }: &Context<'_>) -> Result<Exit> {
    let tabs = session.view(View::Summary).await?.tabs;
    out.text(&report::tabs(&tabs));
    out.value(&tabs.iter().map(to_value).collect::<Result<_>>()?);
    Ok(Exit::Done)
}

async fn cancel(action_id: &str, context: &Context<'_>) -> Result<Exit> {
    let record = context.access.agent().await?.cancel(action_id).await?;
    context.out.value(&to_value(&record)?);
    let (news, exit) = match record.state() {
        InvocationState::Canceled => ("Canceled", Exit::Done),
        InvocationState::Accepted => ("Asked the host to stop, but it may have run", Exit::Unknown),
        _ => ("Too late, it has ended", Exit::Failed),
    };
    context.out.say(format!("{news}: {}", record.summary));
    Ok(exit)
}

fn parse_ref(typed: &str) -> std::result::Result<String, String> {
    Some(bare_ref(typed))
        .filter(|found| !found.is_empty())
        .ok_or_else(|| "give a ref from a snapshot, such as e7".into())
}

fn parse_field(typed: &str) -> std::result::Result<form_field::Kind, String> {
    let (head, value) = match typed.split_once('=') {
        Some((head, value)) => (head, Some(value.to_owned())),
        None => (typed, None),
    };
    let (verb, target) = head.split_once(':').unwrap_or(("fill", head));
    let r#ref = parse_ref(target)?;
    match (verb, value) {
        ("fill", Some(text)) => Ok(form_field::Kind::Fill(v1::Fill {
            r#ref,
            text,
            ..Default::default()
        })),
        ("select", Some(value)) => Ok(form_field::Kind::Select(v1::Select {
            r#ref,
            values: vec![value],
        })),
        ("check" | "uncheck", None) => {
            let checked = verb == "check";
            Ok(form_field::Kind::Check(v1::Check { r#ref, checked }))
        }
        _ => Err("write REF=TEXT, select:REF=OPTION, check:REF or uncheck:REF".into()),
    }
}
