//! What a person sees of a session and does in it. None of it waits for the agent's work.

use std::sync::Arc;

use countersign_proto::ids::ActionId;
use countersign_proto::v1::human_input::Kind;
use countersign_proto::v1::{GetSiteDataResponse, HumanInput, PointerPhase, Preview};
use countersign_proto::{Failure, Reason};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::control::Use;
use super::work::{Job, offer};
use super::{Session, Terms};
use crate::driver::Budget;
use crate::pending::Subject;

pub(super) fn enqueue(session: Result<Arc<Session>, Failure>, job: Job<Vec<HumanInput>>) {
    let busy = "The page is not keeping up with the input. Wait a moment.";
    if let Some(((_, _, responder), failure)) = offer(session, |it| &it.input, job, busy) {
        responder.answer(Err(failure));
    }
}

impl Session {
    pub(super) async fn serve_input(&self, mut queue: mpsc::Receiver<Job<Vec<HumanInput>>>) {
        while let Some((inputs, terms, responder)) = self.next(&mut queue).await {
            let sent = async {
                let permitted = self
                    .control
                    .lock()
                    .permit(terms.generation, Use::PersonActs);
                let budget = Budget::new(terms.remaining(), permitted?);
                let driver = &self.page()?.driver;
                if driver.is_scripted() {
                    let why = "A script of the agent's has run in this session. It could read what you \
                               type and send writes in your name, so use a new session.";
                    return Err(Failure::new(Reason::Denied, why));
                }
                if inputs.iter().any(is_more_than_a_move) {
                    driver.activity().lock().any_input();
                }
                driver.input(&inputs, &budget).await
            };
            responder.answer(sent.await.map(|()| None));
        }
    }

    pub(super) async fn preview(&self, id: &ActionId, terms: &Terms) -> Result<Preview, Failure> {
        let pick = |it: &ActionId, subject: &Subject| {
            (it == id).then(|| {
                (
                    subject.as_action().cloned(),
                    subject.binding().tab_id.clone(),
                )
            })
        };
        let (action, tab_id) = self.pending.select(pick).pop().ok_or_else(|| {
            Failure::new(Reason::NotFound, "The host has no picture of this action.")
        })?;

        let driver = &self.page()?.driver;
        let budget = Budget::new(terms.remaining(), self.ending.child_token());
        match action {
            Some(prepared) => driver.preview(&prepared, &budget).await,
            None => driver.preview_tab(&tab_id, &budget).await,
        }
    }

    pub(super) async fn site_data(&self, terms: &Terms) -> Result<GetSiteDataResponse, Failure> {
        let page = self.page()?;
        if page.lease.is_some() {
            let why = "What a person's own browser keeps is theirs, and is not looked at.";
            return Err(Failure::new(Reason::Denied, why));
        }

        let budget = Budget::new(terms.remaining(), self.ending.child_token());
        let sites = page.driver.site_data(&budget).await?;
        Ok(GetSiteDataResponse { sites })
    }

    /// Streams frames until nobody watches, the session ends, or another screencast takes its
    /// place.
    pub(super) fn screencast(self: Arc<Self>) -> Result<(), Failure> {
        let stop = self.ending.child_token();
        let page = self.page()?;
        let screencast = page.driver.screencast().explained_by(page.egress.clone());
        self.control.lock().screencast = Some(stop.clone().drop_guard());
        let frames = stream::unfold(screencast, |mut cast| async {
            Some((cast.next().await?, cast))
        });
        let frames = frames.take_until(stop.clone().cancelled_owned());
        tokio::spawn(async move {
            stop.run_until_cancelled(self.services.transfer.stream_frames(&self.id, frames))
                .await;
            // The connection owns the stream of frames, and would keep it going until the next one.
            stop.cancel();
        });
        Ok(())
    }
}

fn is_more_than_a_move(input: &HumanInput) -> bool {
    match &input.kind {
        Some(Kind::Pointer(pointer)) => pointer.phase() == PointerPhase::Down,
        Some(Kind::Key(key)) => key.down,
        _ => true,
    }
}
