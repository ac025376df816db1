//! A held write from its first request to its receipt: the card, the page's timers, and what the
//! gate learns from the decision.

use std::sync::Arc;
use std::time::SystemTime;

use countersign_proto::Reason;
use countersign_proto::ids::ActionId;
use countersign_proto::origin::{Origin, without_query};
use countersign_proto::v1::{
    Binding, Cause, Dispatch, Evidence, Outcome, Tab, Write, WriteDetails,
};
use tokio::time::{Instant, sleep_until};

use super::batch::{Added, Gathered, Part};
use super::classify::{Circumstances, Trace};
use super::request::Request;
use super::verdict::note;
use super::{Gate, Parts, State, card, judge, summary};
use crate::driver::Scene;
use crate::pending::Subject;
use crate::timing::BATCH_GAP;
use crate::writes::{HeldRequest, HeldWrite};

/// What the gate keeps of a card.
pub(super) struct Asked {
    tab_id: String,
    traces: Vec<Trace>,
    /// The pieces of the agent's text that it carries.
    typed: Vec<String>,
    /// The labels of the fields that it changes.
    changed: Vec<String>,
    notices: Vec<String>,
    /// The origin that it signs in to, and the account's name.
    sign_in: Option<(Origin, String)>,
    released: bool,
}

impl Gate {
    /// Outside `approval = "write"`, each request has a card of its own at once.
    pub(super) fn hold_alone(
        &self,
        held: HeldRequest,
        request: &Request,
        parent: Option<ActionId>,
        visit: bool,
    ) {
        let driver = &self.parts.driver;
        let tab = driver.page_of(&held.request.frame_id).unwrap_or_default();
        // The request's own fields are what is sent, so the page's are left out.
        let evidence = parent.as_ref().and_then(|parent| {
            let evidence = driver.activity().lock().action(parent)?.evidence.clone()?;
            Some(Evidence {
                fields: Vec::new(),
                ..evidence
            })
        });

        let mut shown = summary::summarise(request, &[], summary::TOTAL_BYTES, &driver.redactor());
        shown.visit = visit;
        let binding = Binding {
            request: Some(shown),
            evidence,
            ..self.bind(tab, &[request])
        };
        let write = HeldWrite {
            requests: vec![held],
            parent,
            binding,
        };
        (self.parts.pending).add(ActionId::generate(), Subject::Write(write.into()));
    }

    pub(super) fn gather(
        self: &Arc<Self>,
        state: &mut State,
        part: Part,
        tab: Tab,
        now: &Circumstances,
    ) {
        if self.already_waits(state, &part.trace, now) {
            let reason = "the page sent it again while it waited for approval or for its answer";
            return (self.parts.reporter).note(note(&part.held.request, "dropped", reason));
        }

        match state.batch.add(part, tab, now.input, Instant::now()) {
            Added::First => drop(tokio::spawn(self.clone().seal_when_due())),
            Added::Further => {}
            Added::Refused(parts, why) => {
                for part in parts {
                    self.refuse(state, &part.held.request, Some(Reason::Busy), why);
                }
            }
        }
    }

    /// Puts what has been gathered to a person.
    pub(crate) async fn seal(&self) {
        let _sealing = self.sealing.lock().await;
        let Some(gathered) = self.state.lock().batch.take() else {
            return;
        };
        let (parent, cause) = self.cause();
        let scene = self.parts.driver.scene(&gathered.tab.tab_id).await;

        let mut state = self.state.lock();
        state.batch.sealed();
        if state.batch.epoch == gathered.epoch {
            let (id, write, asked) = self.make_card(&state, gathered, scene, parent, cause);
            state.asked.insert(id.clone(), asked);
            self.parts.pending.add(id, Subject::Write(write.into()));
        }
        drop(state);
        self.pace();
    }

    /// Control or policy has changed, so what was gathered under the old is dropped.
    pub(crate) fn abandon(&self) {
        self.state.lock().batch.abandon();
    }

    /// Stops the timers of each tab in which a card waits, except while an action needs them.
    pub(crate) fn pace(&self) {
        let Parts {
            driver, pending, ..
        } = &self.parts;
        let mut state = self.state.lock();
        let waiting = pending.select(|id, subject| subject.as_write().map(|_| id.clone()));
        let tabs = waiting
            .iter()
            .filter_map(|id| Some(state.asked.get(id)?.tab_id.clone()));

        let action_runs = driver.activity().lock().running().is_some();
        driver.stop_timers(&Vec::from_iter(tabs.filter(|_| !action_runs)));
        if state.asked.len() > 2 * waiting.len() + 8 {
            (state.asked).retain(|id, asked| asked.released || waiting.contains(id));
        }
    }

    /// The broker has canceled a held write: a person denied it, or nobody approved it in time.
    pub(crate) fn declined(&self, id: &ActionId) {
        let mut state = self.state.lock();
        let input = self.parts.driver.activity().lock().actions_begun();
        for trace in state.asked.remove(id).into_iter().flat_map(|it| it.traces) {
            (self.parts.earlier).record(&self.parts.profile, &trace, id, false);
            state.judge.history.deny(trace, input);
        }
    }

    /// Call this before a held write is sent.
    pub(crate) fn releasing(&self, id: &ActionId) {
        let State {
            asked,
            judge,
            batch,
            ..
        } = &mut *self.state.lock();
        let Some(asked) = asked.get_mut(id) else {
            return;
        };
        asked.released = true;
        batch.approved();

        let mut record = self.parts.driver.activity().lock();
        record.typed.forget(&asked.typed);
        for trace in &asked.traces {
            judge.history.release(trace, record.actions_begun());
        }
    }

    /// Learns from the site's answer, and adds what the page then showed.
    pub(crate) async fn released(&self, id: &ActionId, outcome: &mut Outcome) {
        let Parts {
            driver,
            earlier,
            profile,
            ..
        } = &self.parts;
        let Some(asked) = self.state.lock().asked.remove(id) else {
            return;
        };
        if outcome.dispatch() == Dispatch::NotDispatched {
            return;
        }
        (asked.traces.iter()).for_each(|trace| earlier.record(profile, trace, id, true));

        if outcome.writes.iter().all(Write::was_taken) {
            driver.fields_sent(&asked.tab_id, &asked.changed);
            self.state.lock().accounts.extend(asked.sign_in);
        }
        let notice = driver.new_notice(&asked.tab_id, &asked.notices).await;
        outcome.page_message = notice.unwrap_or_default();
    }

    /// The site has taken a request. This cannot wait for its receipt, since a page that sends its
    /// state in a loop does so again at once.
    pub(super) fn answered(&self, request_id: &str) {
        let State { asked, judge, .. } = &mut *self.state.lock();
        let input = self.parts.driver.activity().lock().actions_begun();
        for asked in asked.values().filter(|asked| asked.released) {
            let traces = asked.traces.iter().filter(|it| it.request_id == request_id);
            traces.for_each(|trace| judge.history.taken(trace, input));
        }
    }

    /// A loop sends its list of changes until it has an answer, and one approval must not send
    /// each copy. Like requests that come from one click are meant, and all go on its card.
    fn already_waits(&self, state: &State, trace: &Trace, now: &Circumstances) -> bool {
        let waiting = self.parts.pending.select(|id, _| Some(id.clone()));
        let is_open = |(id, asked): &(&ActionId, &Asked)| match trace.in_loop {
            true => asked.released || waiting.contains(id),
            false => !now.direct && waiting.contains(id),
        };

        let mut on_cards = state
            .asked
            .iter()
            .filter(is_open)
            .flat_map(|(_, it)| &it.traces);
        on_cards.any(|it| it.identity == trace.identity)
            || (trace.in_loop && state.batch.has(trace.identity))
    }

    async fn seal_when_due(self: Arc<Self>) {
        loop {
            let action_runs = self.parts.driver.activity().lock().running().is_some();
            let Some(due) = self.state.lock().batch.due(action_runs) else {
                return;
            };
            if due <= Instant::now() {
                return self.seal().await;
            }
            sleep_until(due.min(Instant::now() + BATCH_GAP)).await;
        }
    }

    /// The invocation during or after which a write came, and what the agent last did.
    fn cause(&self) -> (Option<ActionId>, Option<Cause>) {
        let record = self.parts.driver.activity().lock();
        let running = record.running().map(|action| action.id.clone());
        let Some(latest) = record.latest() else {
            return (running, None);
        };

        let binding = latest.binding.clone();
        let cause = Cause {
            action: binding.action,
            elements: binding.elements,
            dialog: binding.dialog,
            artifacts: binding.artifacts,
            late: running.as_ref() != Some(&latest.id),
        };
        (running.or_else(|| Some(latest.id.clone())), Some(cause))
    }

    fn make_card(
        &self,
        state: &State,
        Gathered { mut parts, tab, .. }: Gathered,
        scene: Scene,
        parent: Option<ActionId>,
        cause: Option<Cause>,
    ) -> (ActionId, HeldWrite, Asked) {
        let Parts {
            driver,
            earlier,
            profile,
            ..
        } = &self.parts;
        let redact = driver.redactor();
        let requests: Vec<&Request> = parts.iter().map(|part| &part.request).collect();
        let card = card::draw(&parts, &scene.fields, &redact, SystemTime::now());

        let site = parts.first().and_then(|part| part.held.request.to.clone());
        let control = cause.iter().flat_map(|cause| &cause.elements).next();
        let account = card::signs_in_as(&card, control.map_or("", |it| &it.name));
        let mut shown = card.requests.into_iter();
        let binding = Binding {
            request: shown.next(),
            write: Some(WriteDetails {
                cause,
                further_requests: shown.collect(),
                account: state.accounts.on(site.as_ref()),
                repeats: parts
                    .iter()
                    .find_map(|part| earlier.find(profile, &part.trace)),
                changes: card.changes,
                may_escape: self.parts.attached,
            }),
            artifacts: card::files_in(&requests, &state.files),
            evidence: driver.evidence_of(&scene),
            ..self.bind(tab.clone(), &requests)
        };

        let mut typed = Vec::new();
        let record = driver.activity().lock();
        for request in requests {
            judge::texts_of(request, |text| {
                typed.extend(record.typed.distinctive_in(text).cloned())
            });
        }
        drop(record);

        for part in &mut parts {
            part.trace.request_id.clone_from(&part.held.request.id);
        }
        let (requests, traces) = parts.into_iter().map(|it| (it.held, it.trace)).unzip();
        let asked = Asked {
            tab_id: tab.tab_id,
            traces,
            typed,
            changed: card.changed_labels,
            notices: scene.notices,
            sign_in: site.zip(account),
            released: false,
        };
        (
            ActionId::generate(),
            HeldWrite {
                requests,
                parent,
                binding,
            },
            asked,
        )
    }

    fn bind(&self, tab: Tab, requests: &[&Request]) -> Binding {
        // A worker has no tab, and then the request's own origin is all there is to show.
        let page_origin = tab.url.parse().ok().as_ref().and_then(Origin::of);
        let origin = page_origin.or_else(|| Origin::of(&requests.first()?.url));

        let methods: Vec<String> = requests.iter().map(|request| request.method()).collect();
        let content = requests.iter().zip(&methods).flat_map(|(request, method)| {
            [
                method.as_bytes(),
                request.url.as_str().as_bytes(),
                &request.body,
            ]
        });
        Binding {
            action_digest: self.parts.key.digest(&Vec::from_iter(content)),
            tab_id: tab.tab_id,
            origin: origin.map(|origin| origin.to_string()).unwrap_or_default(),
            url: without_query(&tab.url),
            title: tab.title,
            driver_revision: crate::driver::REVISION.into(),
            ..Binding::default()
        }
    }
}
