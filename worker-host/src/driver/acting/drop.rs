//! Drops files or texts on an element. See `drop.js`.

use countersign_proto::v1;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use super::evidence::Reading;
use super::execute::Run;
use crate::cdp::command;
use crate::driver::page::{Document, Stop, rejected};

#[derive(Deserialize)]
struct Dropped {
    /// Set if the page had changed, so that no event was sent.
    changed: Option<Reading>,
    taken: bool,
}

impl Run<'_> {
    pub(super) async fn drop_on(&mut self, target: &Target, drop: &v1::DropOn) -> Result<(), Stop> {
        let (page, document) = (self.page.clone(), &target.document);
        self.aim(target, &mut page.approach("hover")).await?;
        self.load_files(document).await?;
        let reference = json!(target.reference);
        let now = page.call(document, "read", &[reference.clone(), Value::Null]);
        self.compare(target, &now.await?)?;

        let evidence = target.evidence.as_ref().filter(|_| self.approved);
        let scope = evidence.map(|it| it.scope(&self.plan.scope, document, true));
        let items = drop.items.iter().map(|it| [&it.media_type, &it.text]);
        let arguments = [reference, json!(scope), json!(Vec::from_iter(items))];

        self.begin_input(true);
        let dropped = match page.call::<Dropped>(document, "dropOn", &arguments).await {
            Ok(dropped) => dropped,
            // Only one of the page's listeners can have opened it.
            Err(Stop::Dialog(_)) => {
                self.confirm_input();
                return Ok(());
            }
            Err(stop) => return Err(stop),
        };
        if let Some(now) = dropped.changed {
            self.doubt = None;
            self.compare(target, &now)?;
            return Err(Stop::Replaced);
        }
        self.confirm_input();

        self.note_reaction(document.clone()).await;
        if dropped.taken {
            return Ok(());
        }
        let name = self.name(target);
        Err(rejected(format!(
            "The {name} takes no drop. Upload to it, or fill it."
        ))
        .into())
    }

    async fn load_files(&self, document: &Document) -> Result<(), Stop> {
        let made = document.world.object("countersign.newFileCarrier()");
        let object_id = self.page.ask(made).await?.result.object_id;
        if self.plan.files.is_empty() {
            return Ok(());
        }

        let files = command::SetFiles {
            files: self.plan.paths(),
            object_id,
            backend_node_id: None,
        };
        self.page.ask(document.world.session.send(files)).await?;
        Ok(())
    }
}
