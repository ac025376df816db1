//! Changes a tab's viewport, and what its media queries are told.

use countersign_proto::v1::Emulate;

use super::execute::Run;
use crate::cdp::command;
use crate::driver::page::Stop;

impl Run<'_> {
    pub(super) async fn emulate(&mut self, emulate: &Emulate) -> Result<(), Stop> {
        let page = self.page.clone();
        page.check()?;
        let document = page.main_document().await?;
        page.call::<()>(&document, "beginAction", &[]).await?;

        self.begin_input(true);
        if emulate.width > 0 {
            let viewport = command::SetDeviceMetrics::desktop((emulate.width, emulate.height));
            page.ask(page.session.send(viewport)).await?;
        }
        let changed = page.update(|tab| {
            tab.media.change(emulate);
            (tab.media.command(), tab.frames.documents())
        });
        let (media, documents) = changed.ok_or(Stop::TabClosed)?;
        // A frame in another process has its own settings, and one that has hung must not hold this up.
        for frame in documents.iter().filter(|it| it.parent_id.is_some()) {
            frame.world.session.send(media.clone()).log_refusal();
        }
        page.ask(page.session.send(media)).await?;
        self.confirm_input();

        // A page hears of either change as it next draws.
        let _ = page.call::<()>(&document, "awaitDrawing", &[]).await;
        self.note_reaction(document).await;
        Ok(())
    }
}
