//! Decides which replica answers a call, and sends it there in the caller's name.
//!
//! The name travels in a header that `auth` believes only from a certificate with the role
//! `broker`. A forwarded call is never forwarded again, so replicas that disagree for a moment
//! cannot send it round.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use axum::http::uri::PathAndQuery;
use countersign_proto::ids::{ActionId, SessionId};
use countersign_proto::v1::*;
use countersign_proto::{Failure, trace};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use prost::{Message, Name};
use prost_types::FileDescriptorSet;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::artifact::misplaced_header;
use super::caller::{Caller, unattended};
use super::{Answer, Feed};
use crate::cluster::{Cluster, name_caller};
use crate::ledger::{Holder, Presence, lease_key};

pub const CALLER_HEADER: &str = "countersign-caller";

/// In a request's extensions: another replica has sent it on.
#[derive(Clone, Copy)]
pub struct Forwarded;

/// What a call needs the replica to hold.
pub enum Destination<'a> {
    Session(&'a SessionId),
    Action(&'a ActionId),
    /// A host for a session with this profile.
    NewSession(&'a str),
    /// The link to the host of this name.
    Host(&'a str),
}

/// A request that only one replica can answer.
pub trait Routed: Name + 'static {
    /// What the request is about, parsed.
    type Key;

    fn key(&self) -> Result<Self::Key, Failure>;

    fn destination(key: &Self::Key) -> Destination<'_>;
}

macro_rules! routed {
    ($destination:ident($key:ty) = $field:ident in $($request:ty),+) => {$(
        impl Routed for $request {
            type Key = $key;

            fn key(&self) -> Result<$key, Failure> {
                self.$field.parse()
            }

            fn destination(key: &$key) -> Destination<'_> {
                Destination::$destination(key)
            }
        }
    )+};
}

routed! {
    Session(SessionId) = session_id in
    ActRequest, CloseSessionRequest, ControlSessionRequest, GetSessionRequest, GetSiteDataRequest,
    GetTimelineRequest, ListConsoleMessagesRequest, ListNetworkRequestsRequest, ObserveRequest,
    PrepareActionRequest, RequestHandoffRequest, ResumeSessionRequest, RevokeGrantRequest,
    SendInputRequest, StreamFramesRequest, TakeScreenshotRequest, WatchScreenRequest,
    WatchSessionRequest
}

routed! {
    Action(ActionId) = action_id in
    ApproveRequest, CancelActionRequest, DenyRequest, ExecuteActionRequest, PreviewApprovalRequest
}

impl Routed for OpenSessionRequest {
    type Key = String;

    fn key(&self) -> Result<String, Failure> {
        Ok(self.profile.clone())
    }

    fn destination(profile: &String) -> Destination<'_> {
        Destination::NewSession(profile)
    }
}

impl Routed for UpdateVaultRequest {
    type Key = String;

    fn key(&self) -> Result<String, Failure> {
        Ok(self.host.clone())
    }

    fn destination(host: &String) -> Destination<'_> {
        Destination::Host(host)
    }
}

impl Routed for StoreArtifactRequest {
    type Key = SessionId;

    fn key(&self) -> Result<SessionId, Failure> {
        match &self.part {
            Some(store_artifact_request::Part::Header(header)) => header.session_id.parse(),
            Some(store_artifact_request::Part::Chunk(_)) | None => Err(misplaced_header()),
        }
    }

    fn destination(id: &SessionId) -> Destination<'_> {
        Destination::Session(id)
    }
}

pub trait Reply: Message + Default + 'static {}

impl<R: Message + Default + 'static> Reply for R {}

/// Answers with `here`, unless the request is for another replica.
pub async fn serve<M: Routed, R: Reply, F: Future<Output = Answer<R>>>(
    caller: &Caller,
    request: M,
    here: impl FnOnce(M::Key, M) -> F,
) -> Answer<R> {
    let key = request.key()?;
    match caller.route(M::destination(&key)).await? {
        None => here(key, request).await,
        Some(peer) => Ok(Response::new(Box::pin(caller.ask(peer, request)).await?)),
    }
}

/// [`serve`] for a call that answers with a stream.
pub async fn serve_feed<M: Routed, R: Reply, F: Future<Output = Answer<Feed<R>>>>(
    caller: &Caller,
    request: M,
    here: impl FnOnce(M::Key) -> F,
) -> Answer<Feed<R>> {
    let key = request.key()?;
    let Some(peer) = caller.route(M::destination(&key)).await? else {
        return here(key).await;
    };

    let (mut peer, path) = connect::<M>(peer).await?;
    let answer = peer.server_streaming(caller.in_my_name(request), path, ProstCodec::default());
    let items = answer.await.map_err(passed_on)?.into_inner();
    caller.feed(items.map_err(passed_on))
}

/// [`serve`] for a stream of requests, which goes where its first message says.
pub async fn serve_upload<M: Routed + Default, R: Reply, F: Future<Output = Answer<R>>>(
    caller: &Caller,
    mut rest: Streaming<M>,
    here: impl FnOnce(M::Key, M, Streaming<M>) -> F,
) -> Answer<R> {
    let first = rest.message().await?.unwrap_or_default();
    let key = first.key()?;
    let Some(peer) = caller.route(M::destination(&key)).await? else {
        return here(key, first, rest).await;
    };

    let (mut peer, path) = connect::<M>(peer).await?;
    let whole = caller.in_my_name(again(first, rest));
    let answer = peer.client_streaming(whole, path, ProstCodec::default());
    Ok(Response::new(answer.await.map_err(passed_on)?.into_inner()))
}

impl Caller {
    /// Makes a unary call of another replica.
    pub(super) async fn ask<M: Name + 'static, R: Reply>(
        &self,
        peer: Channel,
        request: M,
    ) -> Result<R, Failure> {
        let (mut peer, path) = connect::<M>(peer).await?;
        let answer = peer.unary(self.in_my_name(request), path, ProstCodec::default());
        Ok(answer.await.map_err(passed_on)?.into_inner())
    }

    /// Fills in what the sessions of other replicas are doing, from their answers to `request`. A
    /// replica that does not answer soon holds up no listing.
    pub(super) async fn add_activity<M: Name + Clone + 'static, R: Reply>(
        &self,
        sessions: &mut [Session],
        request: &M,
        listed: fn(R) -> Vec<Session>,
    ) -> Result<(), Failure> {
        let ask = |peer| timeout(Duration::from_secs(2), self.ask(peer, request.clone()));
        let answers = join_all(self.other_replicas().await?.into_iter().map(ask)).await;
        let theirs = answers.into_iter().flatten().flatten().flat_map(listed);
        let mut known: HashMap<_, _> = theirs
            .filter_map(|it| Some((it.session_id, it.activity?)))
            .collect();

        for session in sessions.iter_mut().filter(|it| it.activity.is_none()) {
            session.activity = known.remove(&session.session_id);
        }
        Ok(())
    }

    /// The other replicas that hold a lease.
    pub(super) async fn other_replicas(&self) -> Result<Vec<Channel>, Failure> {
        let Some(cluster) = self.cluster() else {
            return Ok(Vec::new());
        };
        let addresses = cluster.ledger.other_holders().await?;
        addresses.iter().map(|it| self.peer(cluster, it)).collect()
    }

    /// The replica that must answer, if that is another. Any can read what has ended.
    pub(super) async fn route(
        &self,
        destination: Destination<'_>,
    ) -> Result<Option<Channel>, Failure> {
        let Some(cluster) = self.cluster() else {
            return Ok(None);
        };

        let id = match destination {
            Destination::NewSession(profile) => return self.best_placed(cluster, profile).await,
            Destination::Host(host) => return self.holder(cluster, host).await,
            Destination::Session(id) => id.clone(),
            Destination::Action(id) => match self.invocation(id).await? {
                record if record.is_final() => return Ok(None),
                record => record.session_id(),
            },
        };
        if self.runs_here(cluster, &id) {
            return Ok(None);
        }

        // An action can still be open after its session has ended.
        let session = self.session(&id).await?.session;
        if session.end_time.is_some() && matches!(destination, Destination::Session(_)) {
            return Ok(None);
        }

        self.holder(cluster, &session.host).await
    }

    /// The replica that has the host's lease, if that is another.
    async fn holder(&self, cluster: &Cluster, host: &str) -> Result<Option<Channel>, Failure> {
        match cluster.ledger.holder(&self.principal.tenant, host).await? {
            Holder::Other(address) => self.peer(cluster, &address).map(Some),
            // A read is answered from the ledger; anything else finds no task, and says to call
            // again.
            Holder::This | Holder::Nobody => Ok(None),
        }
    }

    /// The replica with the best host for a new session, if that is another. It chooses among its
    /// own hosts again.
    async fn best_placed(
        &self,
        cluster: &Cluster,
        profile: &str,
    ) -> Result<Option<Channel>, Failure> {
        let (tenant, sessions) = (&self.principal.tenant, &self.services.sessions);
        let policy = sessions.policy();
        let profile = policy.find(profile, |profile| profile.admits(&self.principal))?;
        let mut pinned = None;
        if profile.is_persistent() {
            let sign_in_id = sessions.sign_in_id(tenant, &profile, &self.owner.actor_id);
            let key = lease_key(&profile.name, &sign_in_id.await?);
            let lease = sessions.ledger.lease(tenant, &key).await?;
            pinned = lease.map(|it| it.host).filter(|host| !host.is_empty());
        }

        let rank = |presence: &Presence| {
            let (host, person) = (&presence.record.host, presence.record.attached.as_ref());
            let info = host.info.as_ref()?;
            let fits = presence.tenant == *tenant
                && policy.pools.serves(&profile.settings.target, info)
                && profile.can_be_kept_on(info)
                && pinned.as_ref().is_none_or(|pinned| *pinned == host.name)
                && (!profile.is_attached()
                    || person.is_some_and(|browser| browser.person == self.owner.actor_id));
            let share = u64::from(host.sessions) * 1_000_000 / u64::from(info.capacity.max(1));
            let draining = sessions.access.admission().is_draining(tenant, &host.name);
            fits.then(|| (draining, share, presence.replica.clone()))
        };

        let presences = cluster.ledger.presences().await?;
        let best = presences.iter().filter_map(rank).min();
        let best = best.and_then(|(.., replica)| replica);
        best.map(|address| self.peer(cluster, &address)).transpose()
    }

    fn in_my_name<T>(&self, message: T) -> Request<T> {
        let name = name_caller(&self.certified());
        let mut request = Request::new(message);
        for (key, value) in [
            (CALLER_HEADER, &name),
            (trace::TRACEPARENT, &self.traceparent),
        ] {
            if let Ok(value) = value.parse() {
                request.metadata_mut().insert(key, value);
            }
        }
        request
    }

    fn cluster(&self) -> Option<&Cluster> {
        let cluster = self.services.sessions.cluster.as_deref();
        cluster.filter(|_| !self.forwarded)
    }

    /// Whether the session has its task and its host here, under a lease that cannot have run out.
    fn runs_here(&self, cluster: &Cluster, id: &SessionId) -> bool {
        let handle = self.services.sessions.get(id);
        cluster.is_current() && handle.is_some_and(|handle| handle.link().is_ok())
    }

    fn peer(&self, cluster: &Cluster, address: &str) -> Result<Channel, Failure> {
        cluster.peers.channel(address, self.services.tls.identity())
    }
}

/// A client that is ready for a call, and the path of the one method that takes an `M`.
async fn connect<M: Name>(peer: Channel) -> Result<(Grpc<Channel>, PathAndQuery), Failure> {
    static PATHS: LazyLock<HashMap<String, PathAndQuery>> = LazyLock::new(|| {
        let protocol =
            FileDescriptorSet::decode(countersign_proto::DESCRIPTORS).unwrap_or_default();
        let mut paths = HashMap::new();
        for file in &protocol.file {
            for service in &file.service {
                paths.extend(service.method.iter().filter_map(|method| {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                    Some((method.input_type().to_owned(), path.parse().ok()?))
                }));
            }
        }
        paths
    });
    let path = PATHS.get(&format!(".{}", M::full_name())).cloned();
    let path = path.ok_or_else(|| Failure::internal(format!("No method takes {}.", M::NAME)))?;

    let mut client = Grpc::new(peer);
    let ready = client.ready().await;
    ready.map_err(|error| passed_on(Status::unknown(error.to_string())))?;
    Ok((client, path))
}

/// The holder's own refusal as it is. Any other error is of the way there, and so no fault of the
/// caller's.
fn passed_on(status: Status) -> Failure {
    if status.details().is_empty() {
        tracing::warn!(%status, "a call could not be forwarded to another replica");
        return unattended();
    }
    status.into()
}

/// A request stream whose first message has been read, whole again. It ends early where the
/// original breaks.
fn again<M: Send + 'static>(first: M, mut rest: Streaming<M>) -> ReceiverStream<M> {
    let (sink, whole) = tokio::sync::mpsc::channel(1);
    tokio::spawn(async move {
        let mut next = Some(first);
        while let Some(message) = next
            && sink.send(message).await.is_ok()
        {
            next = tokio::select! {
                message = rest.message() => message.unwrap_or_default(),
                () = sink.closed() => None,
            };
        }
    });
    whole.into()
}
