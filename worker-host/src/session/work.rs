//! The agent's calls, one at a time and in order.

use std::path::PathBuf;
use std::sync::Arc;

use countersign_proto::ids::{ActionId, ArtifactId};
use countersign_proto::origin::{Origin, page_url};
use countersign_proto::text::{quoted, safe_file_name};
use countersign_proto::v1::action::Kind;
use countersign_proto::v1::{
    Artifact, Binding, ExecuteCall, Observation, ObserveOptions, PrepareCall, Screenshot,
    ScreenshotOptions, StoreHeader, form_field, reply,
};
use countersign_proto::verb::Gesture;
use countersign_proto::{Failure, Reason, files};
use tokio::sync::mpsc;
use tracing::Instrument;

use super::control::Use;
use super::page::Page;
use super::{Services, Session, Terms, answer_later, execute};
use crate::activity::Action;
use crate::driver::Budget;
use crate::outbox::{Answer, Responder};
use crate::pending::Subject;

/// A session's uploads may take this many times the size of the largest file.
const UPLOAD_ROOM: u64 = 32;

pub(super) type Job<W> = (W, Terms, Responder);

pub(super) enum Work {
    Observe(ObserveOptions),
    Screenshot(ScreenshotOptions),
    Prepare(PrepareCall),
    Execute(Box<ExecuteCall>),
}

pub(super) fn enqueue(
    services: Arc<Services>,
    session: Result<Arc<Session>, Failure>,
    job: Job<Work>,
) {
    let busy = "Too many calls wait in this session. Let them finish first.";
    let Some(((work, terms, responder), failure)) = offer(session, |it| &it.work, job, busy) else {
        return;
    };

    match work {
        // It may be the repeat of one that has run, which only the journal knows.
        Work::Execute(call) => answer_later(terms.span, responder, async move {
            let receipt = execute::refuse(&services.journal, &call, failure).await;
            Ok(Some(reply::Result::Receipt(receipt)))
        }),
        Work::Observe(_) | Work::Screenshot(_) | Work::Prepare(_) => responder.answer(Err(failure)),
    }
}

/// Puts a job in one of its session's queues, or gives it back with the cause.
pub(super) fn offer<W>(
    session: Result<Arc<Session>, Failure>,
    queue: fn(&Session) -> &mpsc::Sender<Job<W>>,
    job: Job<W>,
    busy: &str,
) -> Option<(Job<W>, Failure)> {
    let session = match session {
        Ok(session) => session,
        Err(failure) => return Some((job, failure)),
    };
    queue(&session).try_send(job).err().map(|refused| {
        let cause = session.page().err();
        (
            refused.into_inner(),
            cause.unwrap_or_else(|| Failure::new(Reason::Busy, busy)),
        )
    })
}

impl Session {
    /// Returns once the session is ending and nothing is queued.
    pub(super) async fn serve_work(&self, mut queue: mpsc::Receiver<Job<Work>>) {
        while let Some((work, terms, responder)) = self.next(&mut queue).await {
            let done = self.perform(work, &terms).instrument(terms.span.clone());
            responder.answer(done.await.map(Some));
        }
    }

    pub(super) async fn next<T>(&self, queue: &mut mpsc::Receiver<T>) -> Option<T> {
        if let Some(job) = self.ending.run_until_cancelled(queue.recv()).await {
            return job;
        }
        queue.close();
        queue.recv().await
    }

    pub(super) fn logs(&self, terms: &Terms) -> Answer {
        self.control
            .lock()
            .permit(terms.generation, Use::AgentLooks)?;
        Ok(Some(reply::Result::Logs(self.page()?.driver.logs())))
    }

    pub(super) async fn observe(
        &self,
        options: &ObserveOptions,
        terms: &Terms,
    ) -> Result<Observation, Failure> {
        self.guarded(terms, Use::AgentLooks, async |page, budget| {
            let mut observation = page.driver.observe(options, budget).await?;
            observation.warnings.extend(page.gate.take_warnings());
            observation.warnings.extend(page.writes.take_warnings());
            Ok(observation)
        })
        .await
    }

    async fn perform(&self, work: Work, terms: &Terms) -> Result<reply::Result, Failure> {
        Ok(match work {
            Work::Observe(options) => {
                reply::Result::Observation(self.observe(&options, terms).await?)
            }
            Work::Screenshot(options) => {
                reply::Result::Screenshot(self.screenshot(&options, terms).await?)
            }
            Work::Prepare(call) => reply::Result::Binding(self.prepare(&call, terms).await?),
            Work::Execute(call) => reply::Result::Receipt(self.execute(&call, terms).await),
        })
    }

    /// The right is checked afterwards too: what was read as a person took over must not reach the
    /// agent.
    async fn guarded<T>(
        &self,
        terms: &Terms,
        purpose: Use,
        work: impl AsyncFnOnce(&Page, &Budget) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let page = self.page()?;
        page.require_attached()?;
        let stop = self.control.lock().permit(terms.generation, purpose)?;
        let result = work(page, &Budget::new(terms.remaining(), stop)).await;
        self.page()?.require_attached()?;
        self.control.lock().permit(terms.generation, purpose)?;
        result
    }

    async fn screenshot(
        &self,
        options: &ScreenshotOptions,
        terms: &Terms,
    ) -> Result<Screenshot, Failure> {
        let shoot =
            async |page: &Page, budget: &Budget| page.driver.screenshot(options, budget).await;
        let picture = self.guarded(terms, Use::AgentLooks, shoot).await?;

        let name = match (options.pdf, options.jpeg) {
            (true, _) => "page.pdf",
            (false, true) => "screenshot.jpg",
            (false, false) => "screenshot.png",
        };
        let header = StoreHeader {
            session_id: self.id.to_string(),
            name: name.into(),
            media_type: picture.media_type.into(),
            ..StoreHeader::default()
        };
        let storing = self.services.transfer.store_bytes(header, picture.bytes);
        let artifact = self.transferring(terms.deadline, storing).await?;
        Ok(Screenshot {
            artifact: Some(artifact),
            snapshot_id: picture.snapshot_id,
        })
    }

    async fn prepare(&self, call: &PrepareCall, terms: &Terms) -> Result<Binding, Failure> {
        let id: ActionId = call.action_id.parse()?;
        let kind = call.action.as_ref().and_then(|action| action.kind.as_ref());
        if let Some(url) = kind.and_then(Kind::url).filter(|url| !url.is_empty())
            && let Some(origin) = Origin::of(&page_url(url)?)
        {
            self.page()?.egress.admit(&origin)?;
        }
        if let Some((lease, kind)) = self.page()?.lease.as_ref().zip(kind) {
            super::attached::check_action(kind, lease.is_remote())?;
        }
        let mut paths = Vec::new();
        for artifact in &call.artifacts {
            paths.push(self.fetch(artifact, terms).await?);
        }
        let gesture = kind.map_or(Gesture::Input, |kind| kind.verb().gesture());
        let prepare = async |page: &Page, budget: &Budget| {
            // A field that is made to lose the focus may save itself.
            let activity = page.driver.activity();
            if gesture == Gesture::Input {
                activity
                    .lock()
                    .begin(Action::new(id.clone(), gesture, false));
            }
            let prepared = page.driver.prepare(call, paths, budget).await;
            activity.lock().end(tokio::time::Instant::now());
            prepared
        };
        let prepared = self.guarded(terms, Use::AgentActs, prepare).await?;
        let binding = prepared.binding().clone();
        let control = self.control.lock();
        control.permit(terms.generation, Use::AgentActs)?;
        if !self.pending.has_room_for_action() {
            return Err(Failure::new(
                Reason::Busy,
                "Too many actions are prepared in this session. Execute or cancel some.",
            ));
        }
        let typed = kind.map(typed_by).unwrap_or_default();
        self.pending.add(
            id,
            Subject::Action {
                prepared,
                gesture,
                typed,
            },
        );
        Ok(binding)
    }

    /// A checked copy of the artifact, under its own name.
    async fn fetch(&self, artifact: &Artifact, terms: &Terms) -> Result<PathBuf, Failure> {
        let uploads = &self.page()?.uploads;
        let id: ArtifactId = artifact.artifact_id.parse()?;
        let folder = uploads
            .folder
            .join(safe_file_name(&artifact.sha256))
            .join(id.as_str());
        let path = folder.join(safe_file_name(&artifact.name));
        if uploads.fetched.lock().contains_key(&path) {
            return Ok(path);
        }
        let limit = self.control.lock().limits().file_bytes;
        if artifact.size > limit {
            return Err(Failure::invalid(format!(
                "The file {} is larger than the limit of {limit} bytes.",
                quoted(&artifact.name)
            )));
        }
        if uploads.fetched.lock().values().sum::<u64>() + artifact.size
            > limit.saturating_mul(UPLOAD_ROOM)
        {
            return Err(Failure::new(
                Reason::Busy,
                "This session has no room for more uploads. Open a new one.",
            ));
        }
        files::private_folder(&folder)?;
        let fetching = self.services.transfer.fetch(&self.id, artifact, &path);
        let fetched = self.transferring(terms.deadline, fetching).await;
        fetched.inspect_err(|_| drop(std::fs::remove_dir_all(&folder)))?;
        uploads.fetched.lock().insert(path.clone(), artifact.size);
        Ok(path)
    }

    pub(super) async fn transferring<T>(
        &self,
        deadline: tokio::time::Instant,
        transfer: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let timed = tokio::time::timeout_at(deadline, transfer);
        let late = "The file did not pass between host and broker in time.";
        match self.ending.run_until_cancelled(timed).await {
            Some(Ok(result)) => result,
            Some(Err(_)) => Err(Failure::new(Reason::Timeout, late)),
            None => Err(self.page().err().unwrap_or_else(super::life::closed)),
        }
    }
}

fn typed_by(kind: &Kind) -> Vec<String> {
    match kind {
        Kind::Fill(fill) => vec![fill.text.clone()],
        Kind::Type(typed) => vec![typed.text.clone()],
        Kind::Dialog(answer) => answer.prompt_text.iter().cloned().collect(),
        Kind::Drop(drop) => drop.items.iter().map(|item| item.text.clone()).collect(),
        Kind::FillForm(form) => {
            let texts = form.fields.iter().filter_map(|field| match &field.kind {
                Some(form_field::Kind::Fill(fill)) => Some(fill.text.clone()),
                _ => None,
            });
            texts.collect()
        }
        _ => Vec::new(),
    }
}
