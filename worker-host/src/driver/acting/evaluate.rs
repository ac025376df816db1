//! Runs the agent's own script in a page's own world.
//!
//! Nothing here limits what it does. The gate does that: from the first script on, it holds all
//! that is not plainly a read.

use countersign_proto::text::{clip, quoted};
use countersign_proto::{Failure, Reason};
use serde::Deserialize;
use tokio::time::{timeout, timeout_at};

use super::execute::Run;
use super::settle::TimerWait;
use crate::cdp::{self, command};
use crate::driver::Driver;
use crate::driver::browser::state::State;
use crate::driver::page::{Document, Stop, rejected};
use crate::driver::script::{Evaluated, Remote};
use crate::timing;

const ERROR_BYTES: usize = 300;

#[derive(Deserialize)]
struct Described {
    node: Node,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    backend_node_id: i64,
}

#[derive(Deserialize)]
struct Resolved {
    object: Remote<cdp::Ignored>,
}

/// What the wrapper round the script returns.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Returned(String),
    Threw(String),
}

/// Fails unless a script may run now.
pub(super) fn check(state: &State) -> Result<(), Failure> {
    if !state.settings.evaluates {
        let why = "This session takes no script: it began before its profile had `evaluate`, or its \
                   host allows only a dry run.";
        return Err(Failure::new(Reason::Denied, why));
    }
    state.redactor.check_script()
}

impl Run<'_> {
    pub(super) async fn evaluate(&mut self, source: &str) -> Result<(), Stop> {
        let page = self.page.clone();
        let (document, object_id) = self.receiver().await?;
        page.call::<()>(&document, "beginAction", &[]).await?;
        let held_before = page.driver.update(|state| {
            check(state)?;
            state.redactor.begin_script()?;
            state.script_result = None;
            Ok::<_, Failure>(state.holds.ids().clone())
        })?;

        self.begin_input(true);
        let reply = document.world.session.call(command::CallOnObject {
            function_declaration: wrapped(source, self.limits.snapshot_characters),
            object_id,
            return_by_value: true,
            await_promise: true,
        });
        // In a task of its own, since it may return only after a person has decided on its write.
        let limit = self.limits.snapshot_characters;
        let mut ended = tokio::spawn(keep_result(page.driver.clone(), reply, limit));
        let held =
            (page.driver).until(|it| (!it.holds.ids().is_subset(&held_before)).then_some(()));
        let waiting = page.watch(async {
            tokio::select! {
                thrown = &mut ended => thrown.ok().flatten(),
                () = held => None,
            }
        });

        let thrown = match timeout_at(page.budget.within(timing::SCRIPT_TIMEOUT), waiting).await {
            Ok(Ok(thrown)) => thrown,
            Ok(Err(Stop::Failed(failure))) => return Err(failure.into()),
            // It has opened a dialog, sent a form or closed its tab.
            Ok(Err(Stop::Dialog(_) | Stop::Navigating | Stop::Replaced | Stop::TabClosed)) => None,
            Err(_) => self.give_up_on(&document).await,
        };
        self.confirm_input();
        self.note_reaction(document).await;
        self.settle(TimerWait::Pointing).await?;

        match thrown {
            Some(why) => Err(rejected(why).into()),
            None => self.conclude(),
        }
    }

    /// The element that the action names, or else the main document, as the page's own world has it.
    async fn receiver(&self) -> Result<(Document, String), Stop> {
        let page = &self.page;
        page.check()?;
        let (document, handle) = match self.plan.targets.first() {
            Some(target) => {
                let handle = page.element(&target.document, &target.reference).await?;
                (target.document.clone(), Some(handle))
            }
            None => {
                let document = page.main_document().await?;
                let found = page.ask(document.world.object("document")).await?;
                (document, found.result.object_id)
            }
        };

        let session = &document.world.session;
        let describe = command::DescribeNode {
            object_id: handle,
            ..Default::default()
        };
        let Described { node } = page.ask(session.call(describe)).await?;
        let resolve = command::ResolveInPage {
            backend_node_id: node.backend_node_id,
        };
        let Resolved { object } = page.ask(session.call(resolve)).await?;
        Ok((document, object.object_id.ok_or(Stop::Replaced)?))
    }

    /// Ends a script that keeps its page busy, and says so. One that only waits goes on.
    async fn give_up_on(&self, document: &Document) -> Option<String> {
        let session = &document.world.session;
        let answered = timeout(timing::SLOW_AFTER, session.send(command::Evaluate::ping()));
        if answered.await.is_ok() {
            let note =
                "The script has not returned yet. A later reading of the page has its result.";
            self.page.note(note);
            return None;
        }

        let terminated = session.send(command::TerminateExecution {});
        let _ = timeout(timing::TERMINATE_TIMEOUT, terminated).await;
        Some("The script kept the page busy, and was stopped.".into())
    }
}

/// The line break lets the script end in a comment.
fn wrapped(source: &str, limit: usize) -> String {
    let source = source.trim().trim_end_matches(';');
    format!(
        "async function() {{ try {{ \
           const given = ({source}\n); \
           const value = await (typeof given == 'function' ? given(this.nodeType == 9 ? undefined : this) : given); \
           return {{ returned: (JSON.stringify(value) ?? 'undefined').slice(0, {limit} + 1).toWellFormed() }}; \
         }} catch (error) {{ return {{ threw: String(error).slice(0, {ERROR_BYTES}).toWellFormed() }}; }} }}"
    )
}

/// Leaves the result for the next observation. Gives what went wrong, if anything did.
async fn keep_result(
    driver: Driver,
    reply: cdp::Reply<Evaluated<Ending>>,
    limit: usize,
) -> Option<String> {
    // Without a reply its document is gone, as after a script that has left the page.
    let Remote {
        value, description, ..
    } = reply.await.ok()?.result;

    let error = match value {
        Some(Ending::Returned(mut json)) => {
            let end = json.char_indices().nth(limit).map(|(end, _)| end);
            json.truncate(end.unwrap_or(json.len()));
            let cut =
                end.map(|_| format!("The script's result is cut off after {limit} characters."));
            driver.update(|state| {
                state.script_result = Some(json);
                cut.into_iter().for_each(|note| state.warnings.add(note));
            });
            return None;
        }
        Some(Ending::Threw(error)) => error,
        None => description.unwrap_or_default(),
    };

    let why = format!("The script threw {}.", quoted(&clip(&error, ERROR_BYTES)));
    driver.update(|state| state.warnings.add(why.clone()));
    Some(why)
}
