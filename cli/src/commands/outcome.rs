//! Takes a command's action through approval, and reports what became of it.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_client::action::bare_ref;
use countersign_client::v1::Dispatch;
use countersign_client::v1::action::Kind;
use countersign_client::{
    Agent, Failure, Reason, Result, Session, Status, Step, may_have_run, report, v1,
};
use countersign_proto::files::unwritable;
use countersign_proto::json::to_value;
use countersign_proto::text::safe_file_name;
use serde_json::json;

use super::Context;
use super::read::print_pages;
use super::session::Which;
use crate::output::{BAD, COMMAND, Exit, FAINT, GOOD, Output, WARY, failure_value, plain, styled};

#[derive(clap::Args)]
pub struct ActArgs {
    #[command(flatten)]
    pub waiting: Waiting,
    /// Name the action, so that repeating the command cannot repeat the action
    #[arg(long, value_name = "ID", display_order = 91)]
    request_id: Option<String>,
    /// Make this element's text part of the evidence. May be repeated
    #[arg(long, value_name = "REF", display_order = 92)]
    pin: Vec<String>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(clap::Args, Clone, Copy)]
pub struct Waiting {
    /// If a person must approve, wait this long for the decision
    #[arg(long, default_value = "0s", value_parser = countersign_proto::duration::parse, value_name = "DURATION", display_order = 89)]
    wait_approval: Duration,
}

impl ActArgs {
    pub async fn session(&self, context: &Context<'_>) -> Result<Session> {
        let session = self.which.session(context).await;
        session.map_err(|failure| match &self.request_id {
            Some(id) => unasked(failure, &how_to_repeat(id)),
            None => failure,
        })
    }
}

/// Runs the action. A download is saved as `output`, or else under `downloads`.
pub async fn perform(
    session: &Session,
    action: v1::Action,
    args: ActArgs,
    output: Option<PathBuf>,
    context: &Context<'_>,
) -> Result<Exit> {
    let mut act = session.act(action);
    for target in &args.pin {
        act = act.pin(bare_ref(target));
    }
    if let Some(id) = args.request_id {
        act = act.request_id(id);
    }
    let step = act.await.map_err(|failure| {
        let again = failure
            .details
            .get("request_id")
            .map(|id| how_to_repeat(id));
        with_remedy(failure, &again.unwrap_or_default())
    })?;
    conclude(session.agent(), step, args.waiting, output, context).await
}

/// `countersign upload` and `drop`. A repeat stores the files under new ids, so it is recognised here, by
/// their content.
pub async fn with_files(
    files: &[PathBuf],
    make: impl Fn(&[v1::Artifact]) -> v1::Action,
    args: ActArgs,
    context: &Context<'_>,
) -> Result<Exit> {
    let session = args.session(context).await?;
    let mut stored = Vec::new();
    for file in files {
        stored.push(session.agent().upload(file).await?);
    }

    let content = |file: &v1::Artifact| (file.name.clone(), file.sha256.clone());
    let same = |earlier: &v1::Binding| {
        let files = earlier.artifacts.iter().map(content);
        earlier.action == Some(make(&earlier.artifacts)) && files.eq(stored.iter().map(content))
    };
    perform_or_recognise(&session, make(&stored), args, same, context).await
}

/// `countersign tabs select` and `close`. A repeat may find another tab at the index, or none.
pub async fn on_tab(
    index: usize,
    make: fn(String) -> v1::Action,
    args: ActArgs,
    context: &Context<'_>,
) -> Result<Exit> {
    let session = args.session(context).await?;
    let action = make(match session.tab_id(index).await {
        Err(failure) if failure.reason() == Reason::NotFound && args.request_id.is_some() => {
            index.to_string()
        }
        found => found?,
    });
    let verb = |action: &v1::Action| action.kind.as_ref().map(Kind::name);
    let same = |earlier: &v1::Binding| earlier.action.as_ref().and_then(verb) == verb(&action);
    perform_or_recognise(&session, action.clone(), args, same, context).await
}

/// For a command whose repeat cannot send the same fields. `same` judges the action that has its
/// request id.
async fn perform_or_recognise(
    session: &Session,
    action: v1::Action,
    args: ActArgs,
    same: impl Fn(&v1::Binding) -> bool,
    context: &Context<'_>,
) -> Result<Exit> {
    let waiting = args.waiting;
    let failure = match perform(session, action, args, None, context).await {
        Err(failure) if failure.reason() == Reason::Conflict => failure,
        ended => return ended,
    };
    let Some(first) = failure.details.get("action_id") else {
        return Err(failure);
    };

    let earlier = session.agent().action(first).await?;
    let prepared = earlier.prepared.unwrap_or_default();
    if same(&prepared.binding.unwrap_or_default()) {
        carry_on(first, waiting, None, context).await
    } else {
        Err(failure)
    }
}

/// `countersign continue`.
pub async fn carry_on(
    id: &str,
    waiting: Waiting,
    output: Option<PathBuf>,
    context: &Context<'_>,
) -> Result<Exit> {
    let agent = context.access.agent().await;
    let agent = agent.map_err(|failure| unasked(failure, &how_to_ask(id, context)))?;
    let step = execute(&agent, id, Duration::ZERO, context).await?;
    conclude(&agent, step, waiting, output, context).await
}

async fn execute(agent: &Agent, id: &str, wait: Duration, context: &Context<'_>) -> Result<Step> {
    let asked = agent.execute(id).wait_for_approval(wait).await;
    asked.map_err(|failure| with_remedy(failure, &how_to_ask(id, context)))
}

fn how_to_repeat(request_id: &str) -> String {
    format!("repeat the command with --request-id {request_id}")
}

fn how_to_ask(id: &str, context: &Context<'_>) -> String {
    format!("run `{}`", context.access.continuing(id, None))
}

/// A command that names an earlier action and cannot reach the broker has not learnt that the
/// action did not run.
fn unasked(failure: Failure, how: &str) -> Failure {
    match failure.reason() {
        Reason::BrokerUnavailable | Reason::Unauthenticated => {
            with_remedy(failure.with_dispatch(Dispatch::MaybeDispatched), how)
        }
        _ => failure,
    }
}

fn with_remedy(mut failure: Failure, how: &str) -> Failure {
    if may_have_run(&failure) {
        failure.message +=
            &format!("\nThe action may have run. To learn its outcome safely, {how}.");
    }
    failure
}

async fn conclude(
    agent: &Agent,
    mut step: Step,
    waiting: Waiting,
    output: Option<PathBuf>,
    context: &Context<'_>,
) -> Result<Exit> {
    let Context { out, access } = context;
    if step.status() == Status::AwaitingApproval && !waiting.wait_approval.is_zero() {
        out.remark(styled(WARY, "Waiting for a decision: ").styled(COMMAND, how_to_decide(&step)));
        let id = &step.invocation.action_id;
        let later = execute(agent, id, waiting.wait_approval, context).await?;
        step.continued(later);
    }

    let continuing = access.continuing(step.action_id(), output.as_deref());
    headline(&step, &continuing, out);
    out.lines(report::side_effects(&step).into_iter().map(plain));

    let mut saved = Vec::new();
    let saving = save_downloads(agent, &step, output, &mut saved).await;
    out.lines(saved.iter().map(|path| plain(format!("Saved {path}"))));
    print_pages(&step.observations, out);
    if report::unchanged(&step.observations) {
        out.line(styled(FAINT, "The page did not change."));
    }
    // The action has run, so a file that cannot be saved must not read as a failure of the action.
    let unsaved = saving.err().map(|failure| {
        let again = access.continuing(&step.invocation.action_id, Some(Path::new("FILE")));
        let why = format!("The download was not saved. {failure} Fetch it with `{again}`.");
        Failure::new(failure.reason(), why)
    });
    if let Some(failure) = &unsaved {
        out.line(styled(BAD, "error: ").plain(failure));
    }

    if out.is_json() {
        out.value(&json!({
            "status": step.status().as_str(),
            "action_id": step.action_id(),
            "session_id": step.session_id(),
            "dispatch": step.dispatch().name(),
            "replayed": step.replayed,
            "error": step.failure().or(unsaved.as_ref()).map(failure_value),
            "files": saved,
            "writes": step.writes().map(to_value).collect::<Result<Vec<_>>>()?,
            "page_message": step.outcomes().map(|it| &it.page_message).filter(|it| !it.is_empty()).last(),
            "script_result": step.script_result(),
            "withheld": step.outcomes().flat_map(|it| &it.withheld).map(to_value).collect::<Result<Vec<_>>>()?,
            "observation": step.observation().map(to_value).transpose()?,
            "invocation": to_value(&step.invocation)?,
            "requests": step.requests.iter().map(to_value).collect::<Result<Vec<_>>>()?,
        }));
    }
    Ok(match step.status() {
        // A script that cannot read `dispatch` must not take the action for one that did not run.
        _ if out.is_lost() && step.dispatch() != Dispatch::NotDispatched => Exit::Unknown,
        Status::Failed | Status::Canceled if step.dispatch() == Dispatch::MaybeDispatched => {
            Exit::Unknown
        }
        Status::Succeeded if unsaved.is_none() => Exit::Done,
        Status::Succeeded | Status::Failed | Status::Canceled => Exit::Failed,
        Status::AwaitingApproval => Exit::AwaitingApproval,
        Status::Unknown => Exit::Unknown,
    })
}

/// Output that is captured may be an agent's, and an agent with a shell could run the command.
fn how_to_decide(step: &Step) -> String {
    if std::io::stdout().is_terminal() {
        format!("countersign approve {}", step.action_id())
    } else {
        step.action_id().to_owned()
    }
}

fn headline(step: &Step, continuing: &str, out: &Output) {
    let setback = report::setback(step).map(|setback| format!("Ran, but {setback}: "));
    let (style, word) = match step.status() {
        Status::Succeeded if let Some(setback) = &setback => (WARY, setback.as_str()),
        Status::Succeeded if step.replayed => (GOOD, "Done earlier: "),
        Status::Succeeded => (GOOD, "Done: "),
        Status::AwaitingApproval => (WARY, "Needs approval: "),
        Status::Failed => (BAD, "Failed: "),
        Status::Canceled => (BAD, "Canceled: "),
        Status::Unknown => (BAD, "Unknown: "),
    };
    out.line(styled(style, word).plain(&step.decisive().summary));
    if step.status() == Status::AwaitingApproval {
        let approve = how_to_decide(step);
        let is_held = step.decisive().action_id != step.invocation.action_id;
        let then = if is_held {
            "Get the answer by"
        } else {
            "Then run it with "
        };
        for (label, command) in [("A person decides ", approve.as_str()), (then, continuing)] {
            out.line(styled(FAINT, format!("  {label} ")).styled(COMMAND, command));
        }
    } else if step.status() != Status::Succeeded {
        out.lines(report::cause(step).into_iter().map(plain));
        out.say(report::fate(step));
    }
}

async fn save_downloads(
    agent: &Agent,
    step: &Step,
    mut output: Option<PathBuf>,
    paths: &mut Vec<String>,
) -> Result<()> {
    for file in step.downloads() {
        let path = match output.take_if(|path| !path.is_dir()) {
            Some(path) => {
                agent.download(&file.artifact_id, &path).await?;
                path
            }
            None => {
                // A site chooses the name, and a tool could take a `Makefile` in the working folder
                // for its own.
                let folder = output.clone().unwrap_or_else(|| "downloads".into());
                std::fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, &error))?;
                let wanted = folder.join(safe_file_name(&file.name));
                agent.download_new(&file.artifact_id, &wanted).await?
            }
        };
        paths.push(path.display().to_string());
    }
    Ok(())
}
