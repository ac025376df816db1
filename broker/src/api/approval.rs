//! `ApprovalService`: what a person does.

use std::time::Duration;

use countersign_proto::action::within;
use countersign_proto::certificate::Certified;
use countersign_proto::identity::Role;
use countersign_proto::limits::ID_BYTES;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use futures_util::{TryStreamExt, stream};
use tonic::{Request, Response};

use super::caller::Caller;
use super::grants::{check_granted, terms_of};
use super::routing::{serve, serve_feed};
use super::{Answer, Api, Feed, fitting, page, wrong_reply};
use crate::action_hash::ActionHash;
use crate::ledger::{InvocationRecord, Unsettled};
use crate::machine::{Addendum, Decider, Event};

const APPROVER: &[Role] = &[Role::Approver];
const OVERSEER: &[Role] = &[Role::Approver, Role::Admin];
/// A person is waiting for these calls, so they give up sooner than an action.
const TIMEOUT: Duration = Duration::from_secs(10);

#[tonic::async_trait]
impl ApprovalService for Api {
    type WatchApprovalsStream = Feed<WatchApprovalsResponse>;
    type WatchScreenStream = Feed<WatchScreenResponse>;

    async fn list_approvals(
        &self,
        request: Request<ListApprovalsRequest>,
    ) -> Answer<ListApprovalsResponse> {
        let invocations = self.caller(&request, OVERSEER)?.inbox().await?.invocations;
        Ok(Response::new(ListApprovalsResponse { invocations }))
    }

    async fn watch_approvals(
        &self,
        request: Request<WatchApprovalsRequest>,
    ) -> Answer<Self::WatchApprovalsStream> {
        let caller = self.caller(&request, OVERSEER)?;
        let start = (
            caller.clone(),
            self.0.sessions.inboxes.subscribe(&caller.principal.tenant),
            None,
        );
        caller.feed(stream::try_unfold(
            start,
            |(caller, mut changes, sent)| async move {
                loop {
                    let inbox = caller.inbox().await?;
                    if sent.as_ref() != Some(&inbox) {
                        return Ok(Some((inbox.clone(), (caller, changes, Some(inbox)))));
                    }
                    // The sender lives as long as anyone listens.
                    let _ = changes.changed().await;
                }
            },
        ))
    }

    async fn get_approval(
        &self,
        request: Request<GetApprovalRequest>,
    ) -> Answer<GetApprovalResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let id = request.get_ref().action_id.parse()?;
        let record = caller.invocation(&id).await?;
        let invocation = Some(record.invocation);
        Ok(Response::new(GetApprovalResponse { invocation }))
    }

    async fn preview_approval(
        &self,
        request: Request<PreviewApprovalRequest>,
    ) -> Answer<PreviewApprovalResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        if request.get_ref().kept {
            let id = request.get_ref().action_id.parse()?;
            let preview = Some(caller.kept_picture(&id).await?);
            return Ok(Response::new(PreviewApprovalResponse { preview }));
        }

        serve(&caller, request.into_inner(), async |id, _| {
            let record = caller.invocation(&id).await?;
            if record.state() != InvocationState::Prepared {
                return Err(too_late(&record).into());
            }
            let found = caller.session(&record.session_id()).await?;
            let call = call::Kind::Preview(PreviewCall {
                action_id: id.to_string(),
            });
            let link = found.live()?.link()?;
            match link.ask(&found.session, TIMEOUT, call).await? {
                Some(reply::Result::Preview(taken)) => {
                    caller.keep_preview(&found, &record, &taken).await;
                    let preview = Some(taken);
                    Ok(Response::new(PreviewApprovalResponse { preview }))
                }
                _ => Err(wrong_reply().into()),
            }
        })
        .await
    }

    async fn approve(&self, request: Request<ApproveRequest>) -> Answer<ApproveResponse> {
        let caller = self.caller(&request, APPROVER)?;
        serve(&caller, request.into_inner(), async |id, request| {
            let mut terms = terms_of(&request)?;
            let by = caller.decider(request.person)?;
            let hash: ActionHash = match request.action_hash.parse() {
                Ok(hash) => hash,
                // Whoever may not see the action hears only that there is none.
                Err(refusal) => {
                    return Err(caller.invocation(&id).await.err().unwrap_or(refusal).into());
                }
            };

            terms.passkey = caller
                .verify_passkey(request.passkey, &hash.to_string())
                .await?;

            let event = Event::Approve {
                id: id.clone(),
                hash: hash.to_string(),
                by,
                for_session: request.for_session,
            };
            let addendum = Addendum::Terms(Box::new(terms.clone()));
            let record = caller.decide_with(&id, event, addendum).await?;

            let approved = record.approvals().any(|it| hash.is(&it.action_hash));
            if !approved || record.state() == InvocationState::Canceled {
                return Err(too_late(&record).into());
            }
            check_granted(&record.invocation, &terms)?;
            let invocation = Some(record.invocation);
            Ok(Response::new(ApproveResponse { invocation }))
        })
        .await
    }

    async fn deny(&self, request: Request<DenyRequest>) -> Answer<DenyResponse> {
        let caller = self.caller(&request, APPROVER)?;
        serve(&caller, request.into_inner(), async |id, request| {
            let DenyRequest { reason, person, .. } = request;
            within("reason", &reason, 1000)?;
            let by = caller.decider(person)?;
            let record = caller
                .decide(
                    &id,
                    Event::Deny {
                        id: id.clone(),
                        reason,
                        by,
                    },
                )
                .await;
            let record = match record {
                Err(running) if running.reason() == Reason::Conflict => {
                    caller.invocation(&id).await?
                }
                decided => decided?,
            };

            // An approved write is gone at once, and its grant is all that is left to take back.
            let ended_grant = caller.withdraw_grants(&record.invocation).await?;
            if record.state() != InvocationState::Canceled {
                let mut refusal = too_late(&record);
                if ended_grant {
                    refusal.message += " Its grant is revoked, so the next one asks.";
                }
                return Err(refusal.into());
            }
            let invocation = Some(record.invocation);
            Ok(Response::new(DenyResponse { invocation }))
        })
        .await
    }

    async fn survey_sessions(
        &self,
        request: Request<SurveySessionsRequest>,
    ) -> Answer<SurveySessionsResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let request = request.into_inner();
        let page = page(request.page_size, request.page_token.clone(), 1000);
        let (mut sessions, next_page_token) = caller.sessions(request.include_ended, page).await?;
        let listed = |theirs: SurveySessionsResponse| theirs.sessions;
        caller.add_activity(&mut sessions, &request, listed).await?;
        let targets = self.0.sessions.targets(&caller.principal, "");
        Ok(Response::new(SurveySessionsResponse {
            sessions,
            next_page_token,
            targets,
        }))
    }

    async fn get_timeline(
        &self,
        request: Request<GetTimelineRequest>,
    ) -> Answer<GetTimelineResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        serve(&caller, request.into_inner(), async |id, request| {
            let session = caller.session(&id).await?.session;
            let mut page = page(request.page_size, request.page_token, 100);
            let wanted = page.limit;
            page.limit += 1;
            let records = self.0.ledger.invocations(&session.session_id, page).await?;
            let found = records.len();
            let invocations = fitting(records.into_iter().take(wanted).map(|it| it.invocation));
            let last = invocations.last().filter(|_| invocations.len() < found);
            let next_page_token = last.map(|last| last.action_id.clone()).unwrap_or_default();
            Ok(Response::new(GetTimelineResponse {
                session: Some(session),
                invocations,
                next_page_token,
            }))
        })
        .await
    }

    async fn control_session(
        &self,
        request: Request<ControlSessionRequest>,
    ) -> Answer<ControlSessionResponse> {
        let control = request.get_ref().control();
        let halts = matches!(control, Control::Pause | Control::Stop);
        let caller = self.caller(&request, if halts { OVERSEER } else { APPROVER })?;
        serve(&caller, request.into_inner(), async |id, _| {
            let found = caller.session(&id).await?;
            let event = Event::Control(control, caller.principal.to_string());
            let session = if control == Control::Stop {
                found.end(event).await?
            } else {
                found.apply(event).await?
            };
            let session = Some(session);
            Ok(Response::new(ControlSessionResponse { session }))
        })
        .await
    }

    async fn watch_screen(
        &self,
        request: Request<WatchScreenRequest>,
    ) -> Answer<Self::WatchScreenStream> {
        let caller = self.caller(&request, OVERSEER)?;
        serve_feed(&caller, request.into_inner(), async |id| {
            let found = caller.session(&id).await?;
            let frames = self.0.screens.watch(found.live()?);
            caller.feed(frames.map_ok(|frame| WatchScreenResponse { frame: Some(frame) }))
        })
        .await
    }

    async fn send_input(&self, request: Request<SendInputRequest>) -> Answer<SendInputResponse> {
        let caller = self.caller(&request, APPROVER)?;
        serve(&caller, request.into_inner(), async |id, request| {
            let inputs = request.inputs;
            if inputs.len() > 256 {
                return Err(
                    Failure::invalid("There are over 256 inputs. Send fewer at a time.").into(),
                );
            }
            let found = caller.session(&id).await?;
            let handle = found.live()?;
            let holder = found
                .session
                .handoff
                .as_ref()
                .filter(|_| found.session.controller() == Controller::Human);
            if holder.is_none_or(|handoff| handoff.holder != caller.principal.name) {
                let why = "You do not have this browser. Take over first.";
                return Err(Failure::new(Reason::NotInControl, why).into());
            }
            let call = call::Kind::Input(InputCall { inputs });
            handle.link()?.ask(&found.session, TIMEOUT, call).await?;
            Ok(Response::new(SendInputResponse {}))
        })
        .await
    }

    async fn create_console_link(
        &self,
        request: Request<CreateConsoleLinkRequest>,
    ) -> Answer<CreateConsoleLinkResponse> {
        let (caller, session_id) = (
            self.caller(&request, OVERSEER)?,
            &request.get_ref().session_id,
        );
        let off = "This broker serves no console. Set `console` under [broker], and restart it.";
        let console = self
            .0
            .sign_ins
            .as_ref()
            .ok_or_else(|| Failure::new(Reason::NotFound, off))?;
        if !session_id.is_empty() {
            caller.session(&session_id.parse()?).await?;
        }
        Ok(Response::new(
            console
                .link(caller.certified(), self.0.limits.console_link, session_id)
                .await?,
        ))
    }
}

impl Api {
    /// Refuses one whom the console has signed in, if a call of theirs would now be refused.
    pub(crate) fn admit_overseer(&self, who: &Certified) -> Result<(), Failure> {
        let mut request = Request::new(());
        request.extensions_mut().insert(who.clone());
        self.caller(&request, OVERSEER).map(drop)
    }
}

impl Caller {
    pub(super) async fn awaiting_approval(&self) -> Result<Vec<InvocationRecord>, Failure> {
        let tenant = &self.principal.tenant;
        let ledger = &self.services.ledger;
        let mut records = ledger
            .unsettled(tenant, Unsettled::AwaitingApproval)
            .await?;
        records.retain(|record| self.oversees(tenant, &record.prepared().profile));
        Ok(records)
    }

    /// All that waits for this person.
    async fn inbox(&self) -> Result<WatchApprovalsResponse, Failure> {
        let records = self.awaiting_approval().await?;
        let mut help_requests = self.services.sessions.asking_for_help();
        if let Some(cluster) = &self.services.sessions.cluster {
            let mut recorded = cluster
                .ledger
                .asking_for_help(&self.principal.tenant)
                .await?;
            let is_here = |id: &str| help_requests.iter().any(|own| own.session_id == id);
            recorded.retain(|record| !is_here(&record.session.session_id));
            help_requests.extend(recorded.into_iter().map(|record| record.session));
        }
        help_requests.retain(|session| self.sees(session));
        help_requests.sort_by(|a, b| a.session_id.cmp(&b.session_id));
        let (mut help_requests, mut stalled_help_requests): (Vec<_>, Vec<_>) = help_requests
            .into_iter()
            .partition(|session| session.controller() == Controller::HumanPending);
        help_requests.truncate(100);
        stalled_help_requests.truncate(100);
        let invocations = fitting(records.into_iter().take(200).map(|it| it.invocation));
        Ok(WatchApprovalsResponse {
            invocations,
            help_requests,
            stalled_help_requests,
        })
    }

    fn decider(&self, person: String) -> Result<Decider, Failure> {
        within("person's name", &person, ID_BYTES)?;
        Ok(Decider {
            approver: self.principal.name.clone(),
            person,
        })
    }
}

/// Why there is nothing to decide.
fn too_late(record: &InvocationRecord) -> Failure {
    let failure = record
        .invocation
        .outcome
        .as_ref()
        .and_then(|outcome| outcome.failure.as_ref());
    let why = match record.state() {
        InvocationState::Prepared | InvocationState::Unspecified => "It needs no approval.",
        InvocationState::Accepted => "It is already running. Stop the session to interrupt it.",
        InvocationState::Succeeded => "It has run.",
        InvocationState::Failed | InvocationState::Unknown | InvocationState::Canceled => {
            failure.map_or("It has ended.", |failure| &failure.message)
        }
    };
    Failure::new(
        Reason::Conflict,
        format!("This action does not await that decision. {why}"),
    )
}
