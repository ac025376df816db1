//! Sends a call on to the replica that holds its session, in the caller's name.
//!
//! The name travels in a header that the door believes only from a certificate with the role
//! `broker`. A forwarded call is never forwarded again, so replicas that disagree for a moment
//! cannot pass it round.

use std::collections::HashMap;
use std::time::Duration;

use countersign_proto::v1::Session;
use countersign_proto::{Failure, trace};
use futures_util::future::join_all;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::caller::{Caller, unattended};
use crate::ledger::{Holder, Presence};
use crate::replicas::{Cluster, name_caller};

pub const CALLER_HEADER: &str = "countersign-caller";

/// In a request's extensions: another replica has sent it on.
#[derive(Clone, Copy)]
pub struct Forwarded;

/// Answers the call from `$peer`, if that is `Some`. With `feed`, the answer is a stream.
macro_rules! forward {
    ($caller:expr, $peer:expr, $client:ident::$method:ident, $message:expr) => {
        if let Some(peer) = $peer.await? {
            let answer = Box::pin($client::new(peer).$method($caller.in_my_name($message))).await;
            return Ok(tonic::Response::new(
                answer
                    .map_err($crate::api::forward::passed_on)?
                    .into_inner(),
            ));
        }
    };
    ($caller:expr, $peer:expr, $client:ident::$method:ident, $message:expr, feed) => {
        if let Some(peer) = $peer.await? {
            let answer = Box::pin($client::new(peer).$method($caller.in_my_name($message))).await;
            let items = answer
                .map_err($crate::api::forward::passed_on)?
                .into_inner();
            return $caller.feed(futures_util::TryStreamExt::map_err(
                items,
                $crate::api::forward::passed_on,
            ));
        }
    };
}
pub(super) use forward;

impl Caller {
    /// The replica that runs the session, if that is another.
    pub(super) async fn session_holder(&self, id: &str) -> Result<Option<Channel>, Failure> {
        let Some(cluster) = self
            .cluster()
            .filter(|cluster| !self.runs_here(cluster, id))
        else {
            return Ok(None);
        };
        let session = self.session(id).await?.session;
        if session.end_time.is_some() {
            Ok(None)
        } else {
            self.holder(cluster, &session).await
        }
    }

    /// The replica that runs the action, if that is another.
    pub(super) async fn action_holder(&self, id: &str) -> Result<Option<Channel>, Failure> {
        let Some(cluster) = self.cluster() else {
            return Ok(None);
        };
        let (_, record) = self.invocation(id).await?;
        // Any replica can read one that has ended.
        if record.is_final() || self.runs_here(cluster, &record.prepared().session_id) {
            return Ok(None);
        }
        self.holder(
            cluster,
            &self.session(&record.prepared().session_id).await?.session,
        )
        .await
    }

    /// Fills in what the sessions of other replicas are doing, from each one's answer to `ask`. A
    /// replica that does not answer soon holds up no listing.
    pub(super) async fn add_activity<F: Future<Output = Result<Vec<Session>, Status>>>(
        &self,
        sessions: &mut [Session],
        ask: impl Fn(Channel) -> F,
    ) -> Result<(), Failure> {
        let asking = self
            .other_replicas()
            .await?
            .into_iter()
            .map(|peer| timeout(Duration::from_secs(2), ask(peer)));
        let theirs = join_all(asking)
            .await
            .into_iter()
            .flatten()
            .flatten()
            .flatten();
        let mut known: HashMap<_, _> = theirs
            .filter_map(|it| Some((it.session_id, it.activity?)))
            .collect();
        for session in sessions
            .iter_mut()
            .filter(|session| session.activity.is_none())
        {
            session.activity = known.remove(&session.session_id);
        }
        Ok(())
    }

    /// The replica with the best host for a new session, if that is another. It chooses among its
    /// own hosts again.
    pub(super) async fn best_placed(&self, profile: &str) -> Result<Option<Channel>, Failure> {
        let Some(cluster) = self.cluster() else {
            return Ok(None);
        };
        let profile = self
            .state
            .policy()
            .find(profile, |profile| profile.admits(&self.principal))?;
        let (tenant, fleet) = (&self.principal.tenant, &self.state.fleet);
        let lease = if profile.is_persistent() {
            self.state.ledger.lease(tenant, &profile.name).await?
        } else {
            None
        };
        let pinned = lease
            .map(|lease| lease.host)
            .filter(|host| !host.is_empty());
        let rank = |presence: &Presence| {
            let (host, person) = (&presence.record.host, presence.record.attached.as_ref());
            let info = host
                .info
                .as_ref()
                .filter(|info| fleet.pools().serves(&profile.settings.target, info))?;
            let fits = presence.tenant == *tenant
                && pinned.as_ref().is_none_or(|pinned| *pinned == host.name)
                && (!profile.is_attached()
                    || person.is_some_and(|browser| browser.person == self.owner.actor_id));
            let share = u64::from(host.sessions) * 1_000_000 / u64::from(info.capacity.max(1));
            fits.then(|| {
                (
                    fleet.admission().is_draining(tenant, &host.name),
                    share,
                    presence.replica.clone(),
                )
            })
        };
        let best = cluster
            .ledger
            .presences()
            .await?
            .iter()
            .filter_map(rank)
            .min()
            .and_then(|(.., replica)| replica);
        best.map(|address| self.peer(cluster, &address)).transpose()
    }

    /// The other replicas that hold a lease.
    pub(super) async fn other_replicas(&self) -> Result<Vec<Channel>, Failure> {
        let Some(cluster) = self.cluster() else {
            return Ok(Vec::new());
        };
        cluster
            .ledger
            .other_holders()
            .await?
            .iter()
            .map(|address| self.peer(cluster, address))
            .collect()
    }

    pub(super) fn in_my_name<T>(&self, message: T) -> Request<T> {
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
        self.state.cluster.as_ref().filter(|_| !self.forwarded)
    }

    /// Whether the session has its task and its host here, under a lease that cannot have run out.
    fn runs_here(&self, cluster: &Cluster, id: &str) -> bool {
        cluster.is_current()
            && self
                .state
                .sessions
                .get(id)
                .is_some_and(|handle| handle.link().is_ok())
    }

    async fn holder(
        &self,
        cluster: &Cluster,
        session: &Session,
    ) -> Result<Option<Channel>, Failure> {
        match cluster
            .ledger
            .holder(&session.tenant, &session.host)
            .await?
        {
            Holder::Other(address) => self.peer(cluster, &address).map(Some),
            // A read is answered from the ledger; anything else finds no task, and says to call
            // again.
            Holder::This | Holder::Nobody => Ok(None),
        }
    }

    fn peer(&self, cluster: &Cluster, address: &str) -> Result<Channel, Failure> {
        cluster.peers.channel(address, self.state.tls.identity())
    }
}

/// The holder's own refusal as it is. Any other error is of the way there, and so no fault of the
/// caller's.
pub fn passed_on(status: Status) -> Failure {
    if status.details().is_empty() {
        tracing::warn!(%status, "a call could not be forwarded to another replica");
        return unattended();
    }
    status.into()
}
