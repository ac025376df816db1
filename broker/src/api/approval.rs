//! `ApprovalService`: what a person does.

use std::time::Duration;

use countersign_proto::action::within;
use countersign_proto::certificate::Certified;
use countersign_proto::identity::Role;
use countersign_proto::limits::ID_BYTES;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient as Peer;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use futures_util::{TryStreamExt, stream};
use tonic::{Request, Response};

use super::caller::Caller;
use super::forward::forward;
use super::{Answer, Api, Feed, fitting, page, wrong_reply};
use crate::ledger::{InvocationRecord, Unsettled};
use crate::machine::{Decider, Event};
use crate::sessions;

const APPROVER: &[Role] = &[Role::Approver];
const OVERSEER: &[Role] = &[Role::Approver, Role::Admin];
/// A person is waiting for these calls, so they give up sooner than an action.
const PATIENCE: Duration = Duration::from_secs(10);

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
        let start = (caller.clone(), self.0.inbox.subscribe(), None);
        caller.feed(stream::try_unfold(
            start,
            |(caller, mut changes, sent)| async move {
                loop {
                    let inbox = caller.inbox().await?;
                    if sent.as_ref() != Some(&inbox) {
                        return Ok(Some((inbox.clone(), (caller, changes, Some(inbox)))));
                    }
                    // The sender lives in the state that the caller holds.
                    let _ = changes.changed().await;
                }
            },
        ))
    }

    async fn get_approval(
        &self,
        request: Request<GetApprovalRequest>,
    ) -> Answer<GetApprovalResponse> {
        let (_, record) = self
            .caller(&request, OVERSEER)?
            .invocation(&request.get_ref().action_id)
            .await?;
        Ok(Response::new(GetApprovalResponse {
            invocation: Some(record.invocation),
        }))
    }

    async fn preview_approval(
        &self,
        request: Request<PreviewApprovalRequest>,
    ) -> Answer<PreviewApprovalResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        forward!(
            caller,
            caller.action_holder(&request.get_ref().action_id),
            Peer::preview_approval,
            request.into_inner()
        );
        let (id, record) = caller.invocation(&request.get_ref().action_id).await?;
        if record.state() != InvocationState::Prepared {
            return Err(too_late(&record).into());
        }
        let found = caller.session(&record.prepared().session_id).await?;
        let call = call::Kind::Preview(PreviewCall {
            action_id: id.to_string(),
        });
        match found
            .live()?
            .link()?
            .ask(&found.session, PATIENCE, call)
            .await?
        {
            Some(reply::Result::Preview(taken)) => Ok(Response::new(PreviewApprovalResponse {
                preview: Some(taken),
            })),
            _ => Err(wrong_reply().into()),
        }
    }

    async fn approve(&self, request: Request<ApproveRequest>) -> Answer<ApproveResponse> {
        let caller = self.caller(&request, APPROVER)?;
        forward!(
            caller,
            caller.action_holder(&request.get_ref().action_id),
            Peer::approve,
            request.into_inner()
        );
        let ApproveRequest {
            action_id,
            action_hash,
            person,
            for_session,
        } = request.into_inner();
        let (by, hash) = (caller.decider(person)?, action_hash.clone());
        let record = caller
            .decide(&action_id, |id| Event::Approve {
                id,
                hash,
                by,
                for_session,
            })
            .await?;
        let approved = record
            .invocation
            .approval
            .as_ref()
            .is_some_and(|approval| approval.action_hash == action_hash);
        if !approved || record.state() == InvocationState::Canceled {
            return Err(too_late(&record).into());
        }
        Ok(Response::new(ApproveResponse {
            invocation: Some(record.invocation),
        }))
    }

    async fn deny(&self, request: Request<DenyRequest>) -> Answer<DenyResponse> {
        let caller = self.caller(&request, APPROVER)?;
        forward!(
            caller,
            caller.action_holder(&request.get_ref().action_id),
            Peer::deny,
            request.into_inner()
        );
        let DenyRequest {
            action_id,
            reason,
            person,
        } = request.into_inner();
        within("reason", &reason, 1000)?;
        let by = caller.decider(person)?;
        let record = caller
            .decide(&action_id, |id| Event::Deny { id, reason, by })
            .await?;
        if record.state() != InvocationState::Canceled {
            return Err(too_late(&record).into());
        }
        Ok(Response::new(DenyResponse {
            invocation: Some(record.invocation),
        }))
    }

    async fn survey_sessions(
        &self,
        request: Request<SurveySessionsRequest>,
    ) -> Answer<SurveySessionsResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let request = request.into_inner();
        let page = page(request.page_size, request.page_token.clone(), 1000);
        let (mut sessions, next_page_token) = caller.sessions(request.include_ended, page).await?;
        let ask = |peer| {
            let request = caller.in_my_name(request.clone());
            async {
                Ok(Peer::new(peer)
                    .survey_sessions(request)
                    .await?
                    .into_inner()
                    .sessions)
            }
        };
        caller.add_activity(&mut sessions, ask).await?;
        let mut targets = sessions::targets(&self.0, &caller.principal);
        sessions::add_readiness(&self.0, &mut targets, &caller.principal, "");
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
        forward!(
            caller,
            caller.session_holder(&request.get_ref().session_id),
            Peer::get_timeline,
            request.into_inner()
        );
        let request = request.into_inner();
        let session = caller.session(&request.session_id).await?.session;
        let mut page = page(request.page_size, request.page_token, 100);
        let wanted = page.limit;
        page.limit += 1;
        let records = self.0.ledger.invocations(&session.session_id, page).await?;
        let found = records.len();
        let invocations = fitting(
            records
                .into_iter()
                .take(wanted)
                .map(|record| record.invocation),
        );
        let last = invocations.last().filter(|_| invocations.len() < found);
        let next_page_token = last.map(|last| last.action_id.clone()).unwrap_or_default();
        Ok(Response::new(GetTimelineResponse {
            session: Some(session),
            invocations,
            next_page_token,
        }))
    }

    async fn control_session(
        &self,
        request: Request<ControlSessionRequest>,
    ) -> Answer<ControlSessionResponse> {
        let control = request.get_ref().control();
        let caller = self.caller(
            &request,
            if matches!(control, Control::Pause | Control::Stop) {
                OVERSEER
            } else {
                APPROVER
            },
        )?;
        forward!(
            caller,
            caller.session_holder(&request.get_ref().session_id),
            Peer::control_session,
            request.into_inner()
        );
        let found = caller.session(&request.get_ref().session_id).await?;
        let event = Event::Control(control, caller.principal.to_string());
        let session = if control == Control::Stop {
            found.end(event).await?
        } else {
            found.apply(event).await?
        };
        Ok(Response::new(ControlSessionResponse {
            session: Some(session),
        }))
    }

    async fn watch_screen(
        &self,
        request: Request<WatchScreenRequest>,
    ) -> Answer<Self::WatchScreenStream> {
        let caller = self.caller(&request, OVERSEER)?;
        forward!(
            caller,
            caller.session_holder(&request.get_ref().session_id),
            Peer::watch_screen,
            request.into_inner(),
            feed
        );
        let found = caller.session(&request.get_ref().session_id).await?;
        let frames = self.0.screens.watch(found.live()?);
        caller.feed(frames.map_ok(|frame| WatchScreenResponse { frame: Some(frame) }))
    }

    async fn send_input(&self, request: Request<SendInputRequest>) -> Answer<SendInputResponse> {
        let caller = self.caller(&request, APPROVER)?;
        forward!(
            caller,
            caller.session_holder(&request.get_ref().session_id),
            Peer::send_input,
            request.into_inner()
        );
        let SendInputRequest { session_id, inputs } = request.into_inner();
        if inputs.len() > 256 {
            return Err(
                Failure::invalid("There are over 256 inputs. Send fewer at a time.").into(),
            );
        }
        let found = caller.session(&session_id).await?;
        let handle = found.live()?;
        let holder = found
            .session
            .handoff
            .as_ref()
            .filter(|_| found.session.controller() == Controller::Human);
        if holder.is_none_or(|handoff| handoff.holder != caller.principal.name) {
            return Err(Failure::new(
                Reason::NotInControl,
                "You do not have this browser. Take over first.",
            )
            .into());
        }
        handle
            .link()?
            .ask(
                &found.session,
                PATIENCE,
                call::Kind::Input(InputCall { inputs }),
            )
            .await?;
        Ok(Response::new(SendInputResponse {}))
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
            .console
            .get()
            .ok_or_else(|| Failure::new(Reason::NotFound, off))?;
        if !session_id.is_empty() {
            caller.session(session_id).await?;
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
        let mut records = self
            .state
            .ledger
            .unsettled(tenant, Unsettled::AwaitingApproval)
            .await?;
        records.retain(|record| self.oversees(tenant, &record.prepared().profile));
        Ok(records)
    }

    /// All that waits for this person.
    async fn inbox(&self) -> Result<WatchApprovalsResponse, Failure> {
        let records = self.awaiting_approval().await?;
        let asking = self
            .state
            .sessions
            .matching(|handle| handle.view().record.asks_for_help());
        let mut help_requests: Vec<Session> =
            asking.iter().map(|handle| handle.session()).collect();
        if let Some(cluster) = &self.state.cluster {
            let recorded = cluster
                .ledger
                .asking_for_help(&self.principal.tenant)
                .await?
                .into_iter();
            let elsewhere = recorded
                .filter(|record| asking.iter().all(|own| own.id != record.session.session_id));
            help_requests.extend(elsewhere.map(|record| record.session));
        }
        help_requests.retain(|session| self.sees(session));
        help_requests.sort_by(|a, b| a.session_id.cmp(&b.session_id));
        help_requests.truncate(100);
        let invocations = fitting(
            records
                .into_iter()
                .take(200)
                .map(|record| record.invocation),
        );
        Ok(WatchApprovalsResponse {
            invocations,
            help_requests,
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
        InvocationState::Accepted => "It is running.",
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
