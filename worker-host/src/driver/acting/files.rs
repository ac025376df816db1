//! Upload and download.

use countersign_proto::Failure;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::execute::Run;
use super::facts::Kind;
use super::pointer::Press;
use super::settle::TimerWait;
use super::{Plan, Target};
use crate::cdp::command;
use crate::driver::browser::input::Chooser;
use crate::driver::page::{Document, Page, Stop, rejected, stale};

/// See `fileInput` in `main.js`.
#[derive(Deserialize)]
pub(super) struct FileInput {
    pub input: bool,
    /// The document has a file input somewhere.
    any: bool,
    multiple: bool,
    disabled: bool,
}

impl Plan {
    pub(super) fn paths(&self) -> Vec<String> {
        let paths = self.files.iter();
        paths.map(|path| path.to_string_lossy().into()).collect()
    }
}

impl Page {
    pub(super) async fn file_input(&self, target: &Target) -> Result<FileInput, Stop> {
        self.call(&target.document, "fileInput", &[json!(target.reference)])
            .await
    }

    /// Binds the open chooser, if that is what the upload is for.
    pub(super) async fn examine_upload(&self, plan: &mut Plan) -> Result<(), Stop> {
        if plan.files.is_empty() || !plan.files.iter().all(|file| file.is_file()) {
            return Err(Failure::invalid(
                "A file to upload is missing on the host. Upload the artifact again.",
            )
            .into());
        }
        let Some(target) = plan.targets.first() else {
            let chooser = self.read(|tab| tab.input.chooser().cloned())?;
            let chooser = chooser.ok_or_else(|| {
                rejected("No file chooser is open. Give the ref of the file input or its button.")
            })?;
            takes(chooser.multiple, plan)?;
            let document = self.document(&chooser.frame_id).await?;
            self.hand_in(&document, "adoptChooser", None, &[chooser.node])
                .await?;
            let stand_in: String = self
                .call_numbering(&document, "chooserStandIn", &[])
                .await?;
            plan.targets.push(self.bind(&stand_in, "any").await?);
            plan.chooser = Some(chooser);
            return Ok(());
        };
        let found = self.file_input(target).await?;
        if found.input {
            takes(found.multiple, plan)?;
        } else if !found.any && matches!(target.facts.kind, Kind::Submit | Kind::PlainLink) {
            let name = target.facts.describe(&self.driver.mask());
            return Err(rejected(format!(
                "The {name} would submit or leave the page, which has no file input."
            ))
            .into());
        }
        Ok(())
    }
}

impl Run<'_> {
    pub(super) async fn upload(&mut self) -> Result<(), Stop> {
        if let Some(bound) = &self.plan.chooser {
            let chooser = self
                .page
                .read(|tab| tab.input.chooser().cloned())?
                .filter(|open| open.node == bound.node);
            return self
                .answer_chooser(chooser.ok_or_else(|| stale("The file chooser has closed."))?)
                .await;
        }
        let target = self.target(0)?;
        let found = self.page.file_input(target).await?;
        if found.input {
            if found.disabled {
                return Err(rejected(format!("The {} is disabled.", self.name(target))).into());
            }
            self.compare(
                target,
                &self
                    .page
                    .call(
                        &target.document,
                        "read",
                        &[json!(target.reference), Value::Null],
                    )
                    .await?,
            )?;
            let object = self
                .page
                .element(&target.document, &target.reference)
                .await?;
            return self
                .give_files(target.document.clone(), Some(object), None)
                .await;
        }
        self.click(target, Press::default()).await?;
        let opened = self
            .page
            .driver
            .until(|state| state.tabs.get(self.page.tab)?.input.chooser().cloned());
        let chooser = timeout_at(
            self.page.budget.within(self.limits.element_wait),
            self.page.watch(opened),
        )
        .await;
        let chooser = chooser.map_err(|_| {
            rejected(format!(
                "The {} was clicked, and opened no file chooser.",
                self.name(target)
            ))
        })??;
        if chooser.frame_id != target.document.frame_id {
            return Err(rejected(
                "The click opened a file chooser in another frame. Upload without a ref to answer it.",
            )
            .into());
        }
        self.check_identity(target)?;
        self.answer_chooser(chooser).await
    }

    async fn answer_chooser(&mut self, chooser: Chooser) -> Result<(), Stop> {
        takes(chooser.multiple, self.plan)?;
        let document = self.page.document(&chooser.frame_id).await?;
        self.give_files(document, None, Some(chooser.node)).await
    }

    /// Gives the files to the input with this handle or this node id.
    async fn give_files(
        &mut self,
        document: Document,
        object_id: Option<String>,
        backend_node_id: Option<i64>,
    ) -> Result<(), Stop> {
        let input = command::SetFiles {
            files: self.plan.paths(),
            object_id,
            backend_node_id,
        };

        self.page.call::<()>(&document, "beginAction", &[]).await?;
        self.page.update(|tab| tab.input.set_chooser(None));
        self.begin_input(true);
        match self.page.ask(document.world.session.send(input)).await {
            Ok(_) | Err(Stop::Dialog(_) | Stop::Navigating) => self.confirm_input(),
            Err(stop) => return Err(stop),
        }
        self.note_reaction(document).await;
        Ok(())
    }

    pub(super) async fn download(&mut self, target: &Target) -> Result<(), Stop> {
        let page_before = self
            .page
            .read(|tab| tab.frames.main().map(|main| main.loader().to_owned()))?;
        let held_before = self.page.driver.read(|state| state.holds.ids().clone());
        self.click(target, Press::default()).await?;
        self.settle(TimerWait::None).await?;
        self.conclude()?;
        // A page may take its time to make the file, or may ask first.
        let (driver, tab) = (&self.page.driver, self.page.tab);
        let begun = driver.until(|state| {
            (state.downloads.has_new() || !state.holds.ids().is_subset(&held_before)).then_some(())
        });
        match timeout_at(
            self.page.budget.within(self.limits.element_wait),
            self.page.watch(begun),
        )
        .await
        {
            Ok(begun) => begun?,
            Err(_) => {
                let moved = driver
                    .read(|state| Some(state.tabs.get(tab)?.frames.main()?.loader().to_owned()))
                    != page_before;
                let instead = if moved {
                    " It opened a page instead."
                } else {
                    ""
                };
                return Err(rejected(format!(
                    "The {} was clicked, and gave no file.{instead}",
                    self.name(target)
                ))
                .into());
            }
        }
        self.settle(TimerWait::None).await
    }
}

fn takes(multiple: bool, plan: &Plan) -> Result<(), Failure> {
    match plan.files.len() {
        count if count > 1 && !multiple => Err(rejected(format!(
            "The field takes one file, and the upload has {count}."
        ))),
        _ => Ok(()),
    }
}
