//! Who is calling, and which records they may see.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use countersign_proto::action::within;
use countersign_proto::certificate::Certified;
use countersign_proto::identity::{Principal, Role};
use countersign_proto::ids::{ActionId, SessionId};
use countersign_proto::limits::ID_BYTES;
use countersign_proto::v1::{Owner, Session};
use countersign_proto::{Failure, Reason, trace};
use tonic::Request;
use tracing::Span;

use super::routing::Forwarded;
use super::{Api, Services};
use crate::ledger::{InvocationRecord, Page};
use crate::machine::{Addendum, Event};
use crate::sessions::Handle;

#[derive(Clone)]
pub struct Caller {
    pub services: Arc<Services>,
    pub principal: Principal,
    /// Of the certificate that the caller showed.
    pub issued: SystemTime,
    pub expires: SystemTime,
    /// An agent's owner fields; empty for other roles.
    pub owner: Owner,
    pub(super) traceparent: String,
    /// Another replica has sent the call on.
    pub(super) forwarded: bool,
}

/// A session that the caller may see, with its task if it still has one.
pub struct Found {
    pub session: Session,
    pub handle: Option<Arc<Handle>>,
}

impl Api {
    /// Refuses a caller that has none of the roles.
    ///
    /// `auth` puts the peer's [`Certified`] in the request's extensions, which no peer can do. So
    /// does code within the broker that has authenticated someone by other means.
    pub(super) fn caller<T>(
        &self,
        request: &Request<T>,
        roles: &[Role],
    ) -> Result<Caller, Failure> {
        let peer = request.extensions().get::<Certified>().cloned();
        let peer =
            peer.ok_or_else(|| Failure::new(Reason::Unauthenticated, "The call names no caller."))?;
        self.admit(&peer)?;
        let Certified {
            principal,
            issued,
            expires,
            ..
        } = peer;
        if !roles.contains(&principal.role) {
            let needed = roles
                .iter()
                .map(|role| role.as_str())
                .collect::<Vec<_>>()
                .join(" or ");
            let why = format!(
                "This call needs the role {needed}, and the caller is {principal}. Use such an identity."
            );
            return Err(Failure::new(Reason::Denied, why));
        }
        // Hosts carry the running actions that a shutdown waits for.
        if principal.role != Role::Host {
            if self.0.lifecycle.stopping.is_cancelled() {
                return Err(shutting_down());
            }
            self.0.sessions.rates.admit(
                &principal,
                self.0.limits.requests_per_second,
                Instant::now(),
            )?;
        }
        let traceparent = request
            .metadata()
            .get(trace::TRACEPARENT)
            .and_then(|value| value.to_str().ok());
        let traceparent = traceparent.unwrap_or_default().to_owned();
        let (services, forwarded) = (
            Arc::clone(&self.0),
            request.extensions().get::<Forwarded>().is_some(),
        );
        Ok(Caller {
            services,
            principal,
            issued,
            expires,
            owner: Owner::default(),
            traceparent,
            forwarded,
        })
    }

    /// Refuses a certificate that verified once and no longer counts, or never named one of ours.
    pub(super) fn admit(&self, peer: &Certified) -> Result<(), Failure> {
        let refuse = |why: String| Failure::new(Reason::Unauthenticated, why);
        let principal = &peer.principal;
        // A connection can outlive the certificate that it was made with.
        if peer.expires < SystemTime::now() {
            return Err(refuse(format!(
                "The certificate of {principal} has expired. Issue a new one."
            )));
        }
        let trusted = &self.0.fleet.principal.trust_domain;
        if principal.trust_domain != *trusted {
            return Err(refuse(format!(
                "{} is not in this broker's trust domain, {trusted}.",
                principal.uri()
            )));
        }
        self.0
            .fleet
            .access
            .admission()
            .admit(principal, peer.issued)
    }
}

impl Caller {
    pub fn owning(self, owner: Option<Owner>) -> Result<Self, Failure> {
        let owner = owner.unwrap_or_default();
        let Owner {
            actor_id,
            agent_id,
            session_key,
            execution_id,
        } = &owner;
        [actor_id, agent_id, session_key, execution_id]
            .iter()
            .try_for_each(|part| within("owner field", part, ID_BYTES))?;
        Ok(Self { owner, ..self })
    }

    pub fn certified(&self) -> Certified {
        Certified {
            principal: self.principal.clone(),
            issued: self.issued,
            expires: self.expires,
            renewable: false,
        }
    }

    /// Resolves once the caller is revoked or its tenant suspended.
    pub fn barred(&self) -> impl Future<Output = Failure> + use<> {
        self.services
            .fleet
            .access
            .barred(&self.principal, self.issued)
    }

    /// Takes in a stream from the caller, unless the caller is shut out first.
    pub async fn while_admitted<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            refusal = self.barred() => Err(refusal),
            result = work => result,
        }
    }

    /// A span for this call, within the caller's trace.
    pub fn span(&self, name: &'static str) -> Span {
        let span = tracing::info_span!("call", otel.name = name, otel.kind = "server", caller = %self.principal);
        trace::adopt(&span, &self.traceparent);
        span
    }

    pub fn owns(&self, tenant: &str, agent: &str, owner: Option<&Owner>) -> bool {
        self.principal.tenant == tenant
            && self.principal.name == agent
            && owner == Some(&self.owner)
    }

    /// Whether an approver or admin may see what happens under the profile. Of a removed one, only
    /// an admin may.
    pub fn oversees(&self, tenant: &str, profile: &str) -> bool {
        let policy = self.services.sessions.policy();
        let admitted = policy
            .get(profile)
            .is_some_and(|it| it.admits(&self.principal));
        self.principal.tenant == tenant && (self.principal.role == Role::Admin || admitted)
    }

    pub fn sees(&self, session: &Session) -> bool {
        match self.principal.role {
            Role::Agent => self.owns(&session.tenant, &session.agent, session.owner.as_ref()),
            Role::Approver | Role::Admin => self.oversees(&session.tenant, &session.profile),
            Role::Host => {
                self.principal.tenant == session.tenant && self.principal.name == session.host
            }
            Role::Broker => false,
        }
    }

    pub async fn session(&self, id: &SessionId) -> Result<Found, Failure> {
        let handle = self.services.sessions.get(id);
        let session = match &handle {
            Some(handle) => Some(handle.session()),
            None => (self.services.ledger.session(id.as_str()).await?).map(|it| it.session),
        };

        let session = session.filter(|it| self.sees(it));
        let session = session.ok_or_else(|| id.not_found())?;
        Ok(Found { session, handle })
    }

    pub async fn invocation(&self, id: &ActionId) -> Result<InvocationRecord, Failure> {
        let visible = |record: &InvocationRecord| {
            let prepared = record.prepared();
            match self.principal.role {
                Role::Agent => {
                    self.owns(&prepared.tenant, &prepared.agent, prepared.owner.as_ref())
                }
                Role::Approver | Role::Admin => self.oversees(&prepared.tenant, &prepared.profile),
                Role::Host | Role::Broker => false,
            }
        };
        let record = self.services.ledger.invocation(id.as_str()).await?;
        record.filter(visible).ok_or_else(|| id.not_found())
    }

    /// Applies an event to the invocation's session, and returns the record as it then is.
    pub async fn decide(&self, id: &ActionId, event: Event) -> Result<InvocationRecord, Failure> {
        self.decide_with(id, event, Addendum::None).await
    }

    pub async fn decide_with(
        &self,
        id: &ActionId,
        event: Event,
        addendum: Addendum,
    ) -> Result<InvocationRecord, Failure> {
        let record = self.invocation(id).await?;
        let applied = match self.services.sessions.get(&record.session_id()) {
            Some(handle) => handle.request_with(event, addendum, None).await?,
            None => None,
        };
        let record = self.invocation(id).await?;
        if applied.is_none() && !record.is_final() {
            Err(unattended())
        } else {
            Ok(record)
        }
    }

    /// One page of the sessions that the caller sees, and the token of the next.
    pub async fn sessions(
        &self,
        include_ended: bool,
        mut page: Page,
    ) -> Result<(Vec<Session>, String), Failure> {
        let (mut sessions, wanted) = (Vec::new(), page.limit);
        // The work of one call is bounded, so a page may be short and still have a next.
        for _ in 0..20 {
            let batch = Page {
                limit: 1000,
                ..page.clone()
            };
            let (ledger, tenant) = (&self.services.ledger, &self.principal.tenant);
            let records = ledger.sessions(tenant, include_ended, batch).await?;
            let last_batch = records.len() < 1000;
            for record in records {
                if sessions.len() == wanted {
                    return Ok((sessions, page.before.unwrap_or_default()));
                }
                page.before = Some(record.session.session_id.clone());
                if self.sees(&record.session) {
                    let live = self.services.sessions.get(&record.id());
                    sessions.push(live.map_or(record.session, |live| live.session()));
                }
            }
            if last_batch {
                return Ok((sessions, String::new()));
            }
        }
        Ok((sessions, page.before.unwrap_or_default()))
    }
}

impl Found {
    /// The task of a session that has not ended.
    pub fn live(&self) -> Result<&Arc<Handle>, Failure> {
        let ended = || {
            crate::machine::require_agent_control(&self.session)
                .err()
                .unwrap_or_else(unattended)
        };
        match &self.handle {
            _ if self.session.end_time.is_some() => Err(ended()),
            handle => handle.as_ref().ok_or_else(unattended),
        }
    }

    /// Applies an event, and returns the session as it then is.
    pub async fn apply(&self, event: Event) -> Result<Session, Failure> {
        let handle = self.live()?;
        let applied = handle.request(event, None).await?;
        let session = handle.session();
        if applied.is_none() && session.end_time.is_none() {
            Err(unattended())
        } else {
            Ok(session)
        }
    }

    /// Applies an event that ends the session, and waits for that while its host is there to
    /// confirm it.
    pub async fn end(self, event: Event) -> Result<Session, Failure> {
        if self.session.end_time.is_some() {
            return Ok(self.session);
        }
        let handle = self.live()?;
        self.apply(event).await?;
        let _ = handle
            .watch()
            .wait_for(|view| view.record.has_ended() || view.link.is_none())
            .await;
        Ok(handle.session())
    }
}

pub fn shutting_down() -> Failure {
    Failure::new(
        Reason::BrokerUnavailable,
        "The broker is shutting down. Repeat the call unchanged once it is back.",
    )
}

/// The session is not finished, and no task for it answers.
pub fn unattended() -> Failure {
    let why = "The broker that runs this session is stopping or being replaced. Repeat the call unchanged, shortly.";
    Failure::new(Reason::BrokerUnavailable, why)
}
