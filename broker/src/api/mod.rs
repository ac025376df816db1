//! The gRPC services. Each call names the roles that it takes, and sees only what its caller may.

mod actions;
mod admin;
mod approval;
mod artifact;
mod auth;
mod authority;
mod browser;
mod caller;
mod delegation;
mod enrollment;
mod grants;
mod host;
mod host_events;
mod oversight;
mod owner;
mod pictures;
mod routing;
mod screens;
mod sign_ins;
mod vault;

use std::path::PathBuf;
use std::sync::Arc;

use countersign_proto::Failure;
use countersign_proto::digest::DigestKey;
use countersign_proto::identity::Principal;
use countersign_proto::limits::MESSAGE_BYTES;
use countersign_proto::v1::admin_service_server::{self, AdminServiceServer};
use countersign_proto::v1::approval_service_server::{self, ApprovalServiceServer};
use countersign_proto::v1::artifact_service_server::{self, ArtifactServiceServer};
use countersign_proto::v1::authority_service_server::{self, AuthorityServiceServer};
use countersign_proto::v1::browser_service_server::{self, BrowserServiceServer};
use countersign_proto::v1::delegation_service_server::{self, DelegationServiceServer};
use countersign_proto::v1::enrollment_service_server::{self, EnrollmentServiceServer};
use countersign_proto::v1::host_service_server::{self, HostServiceServer};
use countersign_proto::v1::oversight_service_server::{self, OversightServiceServer};
use countersign_proto::v1::owner_service_server::{self, OwnerServiceServer};
use countersign_proto::v1::sign_in_service_server::{self, SignInServiceServer};
use countersign_proto::v1::vault_service_server::{self, VaultServiceServer};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tonic::service::Routes;
use tonic::{Response, Status};

use self::screens::Screens;
use crate::artifacts::Artifacts;
use crate::commits::ObservedLedger;
use crate::fleet::Fleet;
use crate::ledger::Page;
use crate::lifecycle::Lifecycle;
use crate::receipts::ReceiptKey;
use crate::sessions::Sessions;
use crate::sign_in::SignIns;
use crate::tls::Tls;
use crate::{Config, Limits, replicas};

/// The names that the health service knows; the empty one stands for the whole broker.
pub const SERVICES: [&str; 13] = [
    "",
    admin_service_server::SERVICE_NAME,
    approval_service_server::SERVICE_NAME,
    artifact_service_server::SERVICE_NAME,
    authority_service_server::SERVICE_NAME,
    browser_service_server::SERVICE_NAME,
    delegation_service_server::SERVICE_NAME,
    enrollment_service_server::SERVICE_NAME,
    host_service_server::SERVICE_NAME,
    oversight_service_server::SERVICE_NAME,
    owner_service_server::SERVICE_NAME,
    sign_in_service_server::SERVICE_NAME,
    vault_service_server::SERVICE_NAME,
];

/// Implements all the services.
#[derive(Clone)]
pub struct Api(pub Arc<Services>);

/// The parts that the handlers call on. No part is given the whole.
pub struct Services {
    pub folder: PathBuf,
    pub limits: Limits,
    /// Locked for the whole of a reload.
    pub config: tokio::sync::Mutex<Config>,
    pub lifecycle: Lifecycle,
    pub ledger: Arc<ObservedLedger>,
    pub sessions: Arc<Sessions>,
    pub fleet: Arc<Fleet>,
    pub artifacts: Arc<Artifacts>,
    pub tls: Arc<Tls>,
    /// Set if the console is on.
    pub sign_ins: Option<Arc<SignIns>>,
    pub digest_key: DigestKey,
    pub receipt_key: ReceiptKey,
    pub screens: Screens,
}

type Answer<T> = Result<Response<T>, Status>;
type Feed<T> = BoxStream<'static, Result<T, Status>>;

impl Api {
    pub fn routes(&self) -> Result<Routes, Failure> {
        let (api, most) = (self.clone(), self.0.limits.message_bytes);
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(countersign_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let malformed =
            |error| Failure::internal(format!("The built-in descriptors are malformed: {error}."));
        Ok(
            Routes::new(BrowserServiceServer::new(api.clone()).max_decoding_message_size(most))
                .add_service(
                    ArtifactServiceServer::new(api.clone()).max_decoding_message_size(most),
                )
                .add_service(
                    ApprovalServiceServer::new(api.clone()).max_decoding_message_size(most),
                )
                .add_service(AdminServiceServer::new(api.clone()).max_decoding_message_size(most))
                .add_service(
                    EnrollmentServiceServer::new(api.clone()).max_decoding_message_size(16 << 10),
                )
                .add_service(
                    DelegationServiceServer::new(api.clone()).max_decoding_message_size(most),
                )
                .add_service(
                    OversightServiceServer::new(api.clone()).max_decoding_message_size(most),
                )
                .add_service(
                    AuthorityServiceServer::new(api.clone()).max_decoding_message_size(most),
                )
                .add_service(OwnerServiceServer::new(api.clone()).max_decoding_message_size(most))
                .add_service(SignInServiceServer::new(api.clone()).max_decoding_message_size(most))
                .add_service(
                    VaultServiceServer::new(api.clone()).max_decoding_message_size(MESSAGE_BYTES),
                )
                .add_service(HostServiceServer::new(api).max_decoding_message_size(MESSAGE_BYTES))
                .add_service(reflection().build_v1().map_err(malformed)?)
                .add_service(reflection().build_v1alpha().map_err(malformed)?),
        )
    }

    /// Lets no call but enrolment reach `routes` without a certificate that counts.
    pub fn authenticating(&self, routes: Routes) -> Routes {
        let layer = axum::middleware::from_fn_with_state(self.clone(), auth::admit);
        routes.into_axum_router().layer(layer).into()
    }
}

impl Services {
    pub fn console_url(&self) -> Option<&str> {
        self.sign_ins.as_deref().map(SignIns::url)
    }

    /// Reads the profiles again, and returns the names of those that differ once their sessions
    /// have followed.
    pub async fn reload_policy(&self, by: &Principal) -> Result<Vec<String>, Failure> {
        let config = self.config.lock().await;
        let fresh = config.reread()?;
        let policy = fresh.policy(0);

        let changed = self.sessions.policy().differences(&policy);
        let details = [("changed_profiles", &*changed.join(","))];
        self.ledger.record(by, "policy.reloaded", &details).await?;

        match &self.sessions.cluster {
            Some(cluster) => {
                cluster.ledger.publish_policy(&fresh.shared(), true).await?;
                replicas::follow_policy(&self.sessions, cluster).await?;
            }
            None => self.sessions.adopt_policy(policy).await,
        }
        Ok(changed)
    }
}

impl caller::Caller {
    /// A response stream that a shutdown or the caller's revocation ends with an error, so that no
    /// reader takes it for complete.
    fn feed<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T, Failure>> + Send + 'static,
    ) -> Answer<Feed<T>> {
        let start = (
            items.boxed(),
            self.services.lifecycle.stopping.clone(),
            Box::pin(self.barred()),
        );
        let feed = stream::try_unfold(start, |(mut items, stopping, mut barred)| async move {
            let item = tokio::select! {
                biased;
                refusal = &mut barred => Err(refusal),
                () = stopping.cancelled() => Err(caller::shutting_down()),
                item = items.try_next() => item,
            };
            Ok::<_, Status>(item?.map(|item| (item, (items, stopping, barred))))
        });
        Ok(Response::new(feed.boxed()))
    }
}

/// A page of at most `most` records, 100 unless the caller says otherwise.
fn page(size: u32, token: String, most: usize) -> Page {
    let limit = if size == 0 {
        100
    } else {
        most.min(size as usize)
    };
    Page {
        before: Some(token).filter(|token| !token.is_empty()),
        limit,
    }
}

/// Cuts sorted items down to one page, and gives the token of the next, or none after the last.
fn cut_page<T>(items: &mut Vec<T>, page: &Page, key: impl Fn(&T) -> &str) -> String {
    let has_more = items.len() > page.limit;
    items.truncate(page.limit);

    let last = items.last().filter(|_| has_more);
    last.map(|it| key(it).to_owned()).unwrap_or_default()
}

/// As many of the items as fit in one message.
fn fitting<M: prost::Message>(items: impl IntoIterator<Item = M>) -> Vec<M> {
    let mut room = MESSAGE_BYTES * 3 / 4;
    let fits = |item: &M| {
        room.checked_sub(item.encoded_len())
            .map(|left| room = left)
            .is_some()
    };
    items.into_iter().take_while(fits).collect()
}

fn wrong_reply() -> Failure {
    Failure::internal(
        "The host gave a reply of the wrong kind. Check that it has the broker's version.",
    )
}
