//! `BrowserService`: what an agent does.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::action::within;
use countersign_proto::identity::Role;
use countersign_proto::ids::{ActionId, SessionId};
use countersign_proto::limits::ID_BYTES;
use countersign_proto::time::from_wire;
use countersign_proto::v1::browser_service_server::BrowserService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use futures_util::future::join_all;
use futures_util::stream;
use prost::Message;
use tonic::{Request, Response};
use tracing::Instrument;

use super::actions::{Intent, checked_observe};
use super::caller::{Caller, Found, unattended};
use super::routing::{serve, serve_feed};
use super::{Answer, Api, Feed, page, wrong_reply};
use crate::machine::{Event, require_agent_control};
use crate::sessions::Handle;

/// How long a cancellation waits for a running action to stop.
const CANCEL_WAIT: Duration = Duration::from_secs(3);

/// Authenticates an agent and unwraps its request, which has an `owner`.
macro_rules! agent {
    ($api:expr, $request:expr) => {{
        let caller = $api.caller(&$request, &[Role::Agent])?;
        let request = $request.into_inner();
        (caller.owning(request.owner.clone())?, request)
    }};
}

#[tonic::async_trait]
impl BrowserService for Api {
    type WatchSessionStream = Feed<WatchSessionResponse>;

    async fn list_targets(
        &self,
        request: Request<ListTargetsRequest>,
    ) -> Answer<ListTargetsResponse> {
        let caller = self.caller(&request, &[Role::Agent])?;
        let actor = request.into_inner().owner.unwrap_or_default().actor_id;
        let targets = self
            .0
            .sessions
            .targets_for_agent(&caller.principal, &actor)
            .await;
        let console_url = self.0.console_url().unwrap_or_default().to_owned();
        Ok(Response::new(ListTargetsResponse {
            targets,
            console_url,
        }))
    }

    async fn open_session(
        &self,
        request: Request<OpenSessionRequest>,
    ) -> Answer<OpenSessionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |_, request| {
            let opening = caller.open(request).instrument(caller.span("OpenSession"));
            let session = Some(opening.await?);
            Ok(Response::new(OpenSessionResponse { session }))
        })
        .await
    }

    async fn get_session(&self, request: Request<GetSessionRequest>) -> Answer<GetSessionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, _| {
            let session = Some(caller.session(&id).await?.session);
            Ok(Response::new(GetSessionResponse { session }))
        })
        .await
    }

    async fn list_sessions(
        &self,
        request: Request<ListSessionsRequest>,
    ) -> Answer<ListSessionsResponse> {
        let (caller, request) = agent!(self, request);
        let page = page(request.page_size, request.page_token.clone(), 1000);
        let (mut sessions, next_page_token) = caller.sessions(request.include_ended, page).await?;
        let listed = |theirs: ListSessionsResponse| theirs.sessions;
        caller.add_activity(&mut sessions, &request, listed).await?;
        Ok(Response::new(ListSessionsResponse {
            sessions,
            next_page_token,
        }))
    }

    async fn watch_session(
        &self,
        request: Request<WatchSessionRequest>,
    ) -> Answer<Self::WatchSessionStream> {
        let (caller, request) = agent!(self, request);
        serve_feed(&caller, request, async |id| {
            let found = caller.session(&id).await?;
            let changes = found.handle.as_ref().map(|handle| handle.watch());
            caller.feed(stream::try_unfold(
                (found, changes, None),
                |(found, mut changes, sent): (_, _, Option<Session>)| async move {
                    loop {
                        let live = found.handle.as_ref().map(|handle| handle.session());
                        let session = live.unwrap_or_else(|| found.session.clone());
                        if sent.as_ref() != Some(&session) {
                            let response = WatchSessionResponse {
                                session: Some(session.clone()),
                            };
                            return Ok(Some((response, (found, changes, Some(session)))));
                        }
                        if session.end_time.is_some() {
                            return Ok(None);
                        }
                        let view = changes.as_mut().ok_or_else(unattended)?;
                        view.changed().await.map_err(|_| unattended())?;
                    }
                },
            ))
        })
        .await
    }

    async fn close_session(
        &self,
        request: Request<CloseSessionRequest>,
    ) -> Answer<CloseSessionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, _| {
            let session = Some(caller.session(&id).await?.end(Event::Close).await?);
            Ok(Response::new(CloseSessionResponse { session }))
        })
        .await
    }

    async fn close_all_sessions(
        &self,
        request: Request<CloseAllSessionsRequest>,
    ) -> Answer<CloseAllSessionsResponse> {
        let (caller, request) = agent!(self, request);
        let mut session_ids = caller.close_all(request.every_owner).await?;
        for peer in caller.other_replicas().await? {
            let closed: CloseAllSessionsResponse = caller.ask(peer, request.clone()).await?;
            session_ids.extend(closed.session_ids);
        }
        Ok(Response::new(CloseAllSessionsResponse { session_ids }))
    }

    async fn observe(&self, request: Request<ObserveRequest>) -> Answer<ObserveResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, request| {
            let call = call::Kind::Observe(checked_observe(request.options)?);
            let reply = caller.look(&id, call).instrument(caller.span("Observe"));
            let reply::Result::Observation(seen) = reply.await? else {
                return Err(wrong_reply().into());
            };
            let observation = Some(seen);
            Ok(Response::new(ObserveResponse { observation }))
        })
        .await
    }

    async fn take_screenshot(
        &self,
        request: Request<TakeScreenshotRequest>,
    ) -> Answer<TakeScreenshotResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, request| {
            let options = request.options.unwrap_or_default();
            within("ref", &options.r#ref, ID_BYTES)?;
            let call = call::Kind::Screenshot(options);
            let span = caller.span("TakeScreenshot");
            let reply::Result::Screenshot(taken) = caller.look(&id, call).instrument(span).await?
            else {
                return Err(wrong_reply().into());
            };
            let screenshot = Some(taken);
            Ok(Response::new(TakeScreenshotResponse { screenshot }))
        })
        .await
    }

    async fn prepare_action(
        &self,
        request: Request<PrepareActionRequest>,
    ) -> Answer<PrepareActionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, request| {
            let intent = Intent::new(id, request.request_id, request.action, request.options);
            let span = caller.span("PrepareAction");
            let prepared = caller.prepare(intent, None).instrument(span).await?;
            let invocation = prepared.invocation;
            Ok(Response::new(PrepareActionResponse { invocation }))
        })
        .await
    }

    async fn execute_action(
        &self,
        request: Request<ExecuteActionRequest>,
    ) -> Answer<ExecuteActionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, request| {
            let observe = checked_observe(request.observe)?;
            let execution = caller.execute(&id, observe, from_wire(request.approval_wait));
            let executed = execution.instrument(caller.span("ExecuteAction")).await?;

            if executed.invocation.as_ref().map(Invocation::state)
                == Some(InvocationState::Prepared)
            {
                // Agents read this, so it does not name the command that approves.
                let why = "The action awaits approval and has not run. Execute it again once a \
                           person has decided.";
                let failure = Failure::new(Reason::ApprovalRequired, why);
                return Err(failure.with("action_id", id).into());
            }
            Ok(Response::new(executed))
        })
        .await
    }

    async fn get_action(&self, request: Request<GetActionRequest>) -> Answer<GetActionResponse> {
        let (caller, request) = agent!(self, request);
        let record = caller.invocation(&request.action_id.parse()?).await?;
        let invocation = Some(record.invocation);
        Ok(Response::new(GetActionResponse { invocation }))
    }

    async fn cancel_action(
        &self,
        request: Request<CancelActionRequest>,
    ) -> Answer<CancelActionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, _| {
            let record = caller.decide(&id, Event::Cancel(id.clone())).await?;
            let mut invocation = Some(record.invocation);

            // The invocation is no longer prepared, so executing it only waits.
            let stopped = caller.execute(&id, ObserveOptions::default(), Duration::ZERO);
            if let Ok(Ok(stopped)) = tokio::time::timeout(CANCEL_WAIT, stopped).await {
                invocation = stopped.invocation;
            }
            Ok(Response::new(CancelActionResponse { invocation }))
        })
        .await
    }

    async fn act(&self, request: Request<ActRequest>) -> Answer<ActResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, request| {
            let intent = Intent::new(id, request.request_id, request.action, request.options);
            let observe = checked_observe(request.observe)?;
            let wait = from_wire(request.approval_wait);

            let acting = async {
                let first = caller.prepare(intent, Some(observe.clone())).await?;
                match &first.invocation {
                    Some(invocation) if first.replayed || invocation.outcome.is_none() => {
                        // The id tells the caller that this error does not mean "did not run".
                        let id = ActionId::from_stored(&invocation.action_id);
                        let executed = caller.execute(&id, observe, wait).await;
                        executed.map_err(|failure| failure.with("action_id", id))
                    }
                    _ => Ok(first),
                }
            };
            let acted = acting.instrument(caller.span("Act")).await?;
            Ok(Response::new(ActResponse {
                invocation: acted.invocation,
                observation: acted.observation,
                replayed: acted.replayed,
            }))
        })
        .await
    }

    async fn list_console_messages(
        &self,
        request: Request<ListConsoleMessagesRequest>,
    ) -> Answer<ListConsoleMessagesResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, _| {
            let logs = caller.logs(&id).await?;
            Ok(Response::new(ListConsoleMessagesResponse {
                messages: logs.messages,
                dropped: logs.dropped_messages,
            }))
        })
        .await
    }

    async fn list_network_requests(
        &self,
        request: Request<ListNetworkRequestsRequest>,
    ) -> Answer<ListNetworkRequestsResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, _| {
            let logs = caller.logs(&id).await?;
            Ok(Response::new(ListNetworkRequestsResponse {
                requests: logs.requests,
                dropped: logs.dropped_requests,
            }))
        })
        .await
    }

    async fn request_handoff(
        &self,
        request: Request<RequestHandoffRequest>,
    ) -> Answer<RequestHandoffResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, request| {
            within("prompt", &request.prompt, 2000)?;
            let session = Some(
                caller
                    .session(&id)
                    .await?
                    .apply(Event::AskForHelp(request.prompt))
                    .await?,
            );
            Ok(Response::new(RequestHandoffResponse { session }))
        })
        .await
    }

    async fn resume_session(
        &self,
        request: Request<ResumeSessionRequest>,
    ) -> Answer<ResumeSessionResponse> {
        let (caller, request) = agent!(self, request);
        serve(&caller, request, async |id, _| {
            let session = Some(caller.session(&id).await?.apply(Event::Resume).await?);
            Ok(Response::new(ResumeSessionResponse { session }))
        })
        .await
    }
}

impl Caller {
    async fn open(&self, request: OpenSessionRequest) -> Result<Session, Failure> {
        within("request id", &request.request_id, ID_BYTES)?;
        let policy = self.services.sessions.policy();
        let profile = policy.find(&request.profile, |profile| profile.admits(&self.principal))?;
        let mut key = String::new();
        if !request.request_id.is_empty() {
            let (caller, owner) = (self.principal.uri(), self.owner.encode_to_vec());
            key = self.services.digest_key.digest(&[
                caller.as_bytes(),
                &owner,
                request.request_id.as_bytes(),
            ]);
        }
        let earlier = async || {
            let record = self.services.ledger.session_by_request(&key).await?;
            Ok::<_, Failure>(record.map(|record| record.id()))
        };
        let open = || {
            self.services
                .sessions
                .open(&self.principal, self.owner.clone(), &profile, key.clone())
        };
        let id = match earlier().await? {
            Some(id) => id,
            None => match open().await {
                Ok(handle) => handle.id.clone(),
                // A twin of this call may have won the race.
                Err(failure) => earlier().await?.ok_or(failure)?,
            },
        };

        let mut found = self.session(&id).await?;
        if found.session.profile != profile.name {
            let why =
                "That request id has opened a session with another profile. Use a new request id.";
            return Err(Failure::new(Reason::Conflict, why));
        }
        if let Some(handle) = &found.handle {
            let _ = handle
                .watch()
                .wait_for(|view| view.record.session.state() != SessionState::Opening)
                .await;
            found.session = handle.session();
        }
        match (found.session.state(), found.session.end_cause.take()) {
            (SessionState::Ready, _) => Ok(found.session),
            (SessionState::Lost, Some(cause)) => Err(cause.with("session_id", id)),
            (SessionState::Opening, _) => Err(unattended()),
            (_, end_cause) => require_agent_control(&Session {
                end_cause,
                ..found.session
            })
            .map(|()| Session::default()),
        }
    }

    /// Closes the caller's sessions that run in this broker, each even if another fails.
    async fn close_all(&self, every_owner: bool) -> Result<Vec<String>, Failure> {
        let is_own = |handle: &Handle| {
            let session = &handle.view().record.session;
            let owner = session.owner.as_ref().filter(|_| !every_owner);
            let owner = owner.or(Some(&self.owner));
            session.end_time.is_none() && self.owns(&session.tenant, &session.agent, owner)
        };
        let close = |handle: Arc<Handle>| {
            let (session, handle) = (handle.session(), Some(handle));
            Found { session, handle }.end(Event::Close)
        };

        let own = self.services.sessions.matching(is_own);
        let closed = join_all(own.into_iter().map(close)).await;
        closed.into_iter().map(|it| Ok(it?.session_id)).collect()
    }

    /// Reads from the browser, and withholds the answer if control changed hands meanwhile.
    async fn look(
        &self,
        session_id: &SessionId,
        call: call::Kind,
    ) -> Result<reply::Result, Failure> {
        let found = self.session(session_id).await?;
        let handle = found.live()?;
        let (before, link) = handle.agent_access()?;
        let reply = link
            .ask(&before.session, self.services.limits.action, call)
            .await;
        let after = handle.view().record.session.clone();
        require_agent_control(&after)?;
        if after.controller_generation != before.session.controller_generation {
            return Err(Failure::new(
                Reason::Stale,
                "A person had the browser meanwhile. Call again.",
            ));
        }
        let reply = reply?.ok_or_else(wrong_reply)?;
        if let reply::Result::Observation(observation) = &reply {
            handle.observed(observation, after.controller_generation);
        }
        Ok(reply)
    }

    async fn logs(&self, session_id: &SessionId) -> Result<Logs, Failure> {
        match self.look(session_id, call::Kind::Logs(LogsCall {})).await? {
            reply::Result::Logs(logs) => Ok(logs),
            _ => Err(wrong_reply()),
        }
    }
}
