//! Upload and download.

use countersign_proto::Failure;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout_at;

use super::execute::Run;
use super::facts::Kind;
use super::pointer::Press;
use super::settle::Patience;
use super::{Plan, Target};
use crate::driver::browser::state::Chooser;
use crate::driver::page::{Document, Page, Stop, rejected, stale};

/// See `fileInput` in `main.js`.
#[derive(Deserialize)]
struct FileInput {
    input: bool,
    /// The document has a file input somewhere.
    any: bool,
    multiple: bool,
    disabled: bool,
}

impl Page {
    pub(super) async fn is_file_input(&self, target: &Target) -> Result<bool, Stop> {
        Ok(self
            .call::<FileInput>(&target.document, "fileInput", &[json!(target.reference)])
            .await?
            .input)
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
            let chooser = self.read(|tab| tab.chooser.clone())?;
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
        let found: FileInput = self
            .call(&target.document, "fileInput", &[json!(target.reference)])
            .await?;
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
                .read(|tab| tab.chooser.clone())?
                .filter(|open| open.node == bound.node);
            return self
                .answer_chooser(chooser.ok_or_else(|| stale("The file chooser has closed."))?)
                .await;
        }
        let target = self.target(0)?;
        let found: FileInput = self
            .page
            .call(&target.document, "fileInput", &[json!(target.reference)])
            .await?;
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
                .give_files(target.document.clone(), json!({ "objectId": object }))
                .await;
        }
        self.click(target, Press::default()).await?;
        let opened = self
            .page
            .driver
            .until(|state| state.tab(self.page.tab)?.chooser.clone());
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
        self.give_files(document, json!({"backendNodeId": chooser.node}))
            .await
    }

    async fn give_files(&mut self, document: Document, mut input: Value) -> Result<(), Stop> {
        input["files"] = self
            .plan
            .files
            .iter()
            .map(|file| file.to_string_lossy())
            .collect();
        self.page.call::<()>(&document, "beginAction", &[]).await?;
        self.page.update(|tab| tab.chooser = None);
        self.begin_input(true);
        match self
            .page
            .ask(
                document
                    .world
                    .session
                    .send_raw("DOM.setFileInputFiles", input),
            )
            .await
        {
            Ok(_) | Err(Stop::Dialog(_) | Stop::Navigating) => self.confirm_input(),
            Err(stop) => return Err(stop),
        }
        let stir = self
            .page
            .call(&document, "digest", &[])
            .await
            .unwrap_or_default();
        self.stirred = Some((document, stir));
        Ok(())
    }

    pub(super) async fn download(&mut self, target: &Target) -> Result<(), Stop> {
        let page_before = self
            .page
            .read(|tab| tab.main().map(|main| main.loader.clone()))?;
        let held_before = self.page.driver.read(|state| state.held.clone());
        self.click(target, Press::default()).await?;
        self.settle(Patience::None).await?;
        self.conclude()?;
        // A page may take its time to make the file, or may ask first.
        let (driver, tab) = (&self.page.driver, self.page.tab);
        let begun = driver.until(|state| {
            (state.downloads.has_new() || !state.held.is_subset(&held_before)).then_some(())
        });
        match timeout_at(
            self.page.budget.within(self.limits.element_wait),
            self.page.watch(begun),
        )
        .await
        {
            Ok(begun) => begun?,
            Err(_) => {
                let moved = driver.read(|state| Some(state.tab(tab)?.main()?.loader.clone()))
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
        self.settle(Patience::None).await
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
