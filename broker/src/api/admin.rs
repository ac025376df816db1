//! `AdminService`: what an operator does.

use countersign_proto::action::within;
use countersign_proto::files::unwritable;
use countersign_proto::identity::{Principal, Role, check_name};
use countersign_proto::limits::CHUNK_BYTES;
use countersign_proto::v1::admin_service_server::AdminService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use futures_util::{StreamExt, stream};
use tokio_util::io::ReaderStream;
use tonic::{Request, Response};

use super::caller::Caller;
use super::{Answer, Api, Feed};
use crate::audit;
use crate::audit_search::start_of_tail;
use crate::fleet::{self, members, tokens};

const AUDIT_BATCH: usize = 200;
const REASON_BYTES: usize = 1000;

#[tonic::async_trait]
impl AdminService for Api {
    type ReadAuditStream = Feed<ReadAuditResponse>;
    type BackupStream = Feed<BackupResponse>;

    async fn read_audit(
        &self,
        request: Request<ReadAuditRequest>,
    ) -> Answer<Self::ReadAuditStream> {
        let caller = self.caller(&request, &[Role::Admin, Role::Approver])?;
        let ReadAuditRequest {
            after,
            tail,
            follow,
        } = request.into_inner();
        let commits = self.0.ledger.followers.subscribe(&caller.principal.tenant);
        let chain = self.0.ledger.audit_chain(&caller.principal.tenant).await?;
        let head = chain.head.sequence;
        let after = if tail == 0 {
            after
        } else if caller.principal.role == Role::Admin {
            after.max(head.saturating_sub(tail.into()))
        } else {
            // The newest entries may all be of profiles that this approver does not see.
            let (ledger, tenant) = (self.0.ledger.store.as_ref(), &caller.principal.tenant);
            let range = (after.max(chain.pruned.sequence), head);
            let visible = |entry: &AuditEntry| caller.oversees(&entry.tenant, &entry.profile);
            start_of_tail(ledger, tenant, range, tail, visible).await?
        };
        caller.clone().feed(stream::try_unfold(
            (caller, commits, after),
            move |(caller, mut commits, mut after)| async move {
                // Without `follow` it stops at the head that it found, however fast the chain
                // grows.
                while follow || after < head {
                    let (ledger, tenant) = (&caller.services.ledger, &caller.principal.tenant);
                    let mut entries = ledger.audit(tenant, after, AUDIT_BATCH).await?;
                    match entries.last() {
                        Some(last) => after = last.sequence,
                        None if follow => drop(commits.changed().await),
                        None => break,
                    }
                    entries.retain(|entry| caller.oversees(&entry.tenant, &entry.profile));
                    if !entries.is_empty() {
                        return Ok(Some((
                            ReadAuditResponse { entries },
                            (caller, commits, after),
                        )));
                    }
                }
                Ok(None)
            },
        ))
    }

    async fn verify_audit(
        &self,
        request: Request<VerifyAuditRequest>,
    ) -> Answer<VerifyAuditResponse> {
        let caller = self.caller(&request, &[Role::Admin])?;
        Ok(Response::new(
            audit::verify_stored(self.0.ledger.store.as_ref(), &caller.principal.tenant).await?,
        ))
    }

    async fn reload_policy(
        &self,
        request: Request<ReloadPolicyRequest>,
    ) -> Answer<ReloadPolicyResponse> {
        let operator = self.operator(&request)?.principal;
        let changed_profiles = self.0.reload_policy(&operator).await?;
        Ok(Response::new(ReloadPolicyResponse { changed_profiles }))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Answer<Self::BackupStream> {
        let caller = self.operator(&request)?;
        self.0
            .ledger
            .record(&caller.principal, "ledger.backed_up", &[])
            .await?;
        let folder = self.0.folder.clone();
        let copy = tempfile::Builder::new()
            .prefix(crate::state_folder::DRAFT_PREFIX)
            .tempfile_in(&folder);
        let copy = copy.map_err(|error| unwritable(&folder, &error))?;
        self.0.ledger.backup(copy.path()).await?;
        // This removes its name, so the copy goes when the stream does.
        let file = tokio::fs::File::from_std(copy.into_file());
        let chunks = ReaderStream::with_capacity(file, CHUNK_BYTES);
        caller.feed(chunks.map(move |chunk| {
            Ok(BackupResponse {
                chunk: chunk.map_err(|e| unwritable(&folder, &e))?,
            })
        }))
    }

    async fn create_join_token(
        &self,
        request: Request<CreateJoinTokenRequest>,
    ) -> Answer<CreateJoinTokenResponse> {
        let (admin, tenant) = self.admin_over(&request, &request.get_ref().tenant)?;
        let request = CreateJoinTokenRequest {
            tenant,
            ..request.into_inner()
        };
        Ok(Response::new(
            tokens::create(&self.0.fleet, &admin, request).await?,
        ))
    }

    async fn withdraw_join_token(
        &self,
        request: Request<WithdrawJoinTokenRequest>,
    ) -> Answer<WithdrawJoinTokenResponse> {
        let (admin, tenant) = self.admin_over(&request, &request.get_ref().tenant)?;
        tokens::withdraw(&self.0.fleet, &admin, &tenant, &request.get_ref().token_id).await?;
        Ok(Response::new(WithdrawJoinTokenResponse {}))
    }

    async fn list_identities(
        &self,
        request: Request<ListIdentitiesRequest>,
    ) -> Answer<ListIdentitiesResponse> {
        let (_, tenant) = self.admin_over(&request, &request.get_ref().tenant)?;
        let identities = members::identities(&self.0.fleet, &tenant).await?;
        Ok(Response::new(ListIdentitiesResponse {
            identities,
            tokens: tokens::usable(&self.0.fleet, &tenant).await?,
        }))
    }

    async fn revoke_identity(
        &self,
        request: Request<RevokeIdentityRequest>,
    ) -> Answer<RevokeIdentityResponse> {
        let RevokeIdentityRequest {
            tenant,
            role,
            name,
            reason,
            force,
        } = request.get_ref();
        let (admin, who) = self.admin_and_member(&request, tenant, role, name)?;
        within("reason", reason, REASON_BYTES)?;
        let (identity, ended_sessions) =
            members::revoke(&self.0.fleet, &admin, &who, reason, *force).await?;
        Ok(Response::new(RevokeIdentityResponse {
            identity: Some(identity),
            ended_sessions,
        }))
    }

    async fn reinstate_identity(
        &self,
        request: Request<ReinstateIdentityRequest>,
    ) -> Answer<ReinstateIdentityResponse> {
        let ReinstateIdentityRequest { tenant, role, name } = request.get_ref();
        let (admin, who) = self.admin_and_member(&request, tenant, role, name)?;
        let identity = Some(members::reinstate(&self.0.fleet, &admin, &who).await?);
        Ok(Response::new(ReinstateIdentityResponse { identity }))
    }

    async fn list_tenants(
        &self,
        request: Request<ListTenantsRequest>,
    ) -> Answer<ListTenantsResponse> {
        self.operator(&request)?;
        Ok(Response::new(ListTenantsResponse {
            tenants: members::tenants(&self.0.fleet).await?,
        }))
    }

    async fn suspend_tenant(
        &self,
        request: Request<SuspendTenantRequest>,
    ) -> Answer<SuspendTenantResponse> {
        let operator = self.operator(&request)?.principal;
        let SuspendTenantRequest {
            tenant,
            lift,
            reason,
            force,
        } = request.get_ref();
        check_name("tenant", tenant)?;
        within("reason", reason, REASON_BYTES)?;
        let ended_sessions =
            members::suspend(&self.0.fleet, &operator, (tenant, !lift), reason, *force).await?;
        Ok(Response::new(SuspendTenantResponse { ended_sessions }))
    }

    async fn list_hosts(&self, request: Request<ListHostsRequest>) -> Answer<ListHostsResponse> {
        let (_, tenant) = self.admin_over(&request, &request.get_ref().tenant)?;
        Ok(Response::new(ListHostsResponse {
            hosts: members::hosts(&self.0.fleet, &tenant).await?,
        }))
    }

    async fn drain_host(&self, request: Request<DrainHostRequest>) -> Answer<DrainHostResponse> {
        let DrainHostRequest { tenant, name, lift } = request.get_ref();
        let (admin, host) = self.admin_and_member(&request, tenant, Role::Host.as_str(), name)?;
        let host = Some(members::drain(&self.0.fleet, &admin, &host, !lift).await?);
        Ok(Response::new(DrainHostResponse { host }))
    }

    async fn close_sessions(
        &self,
        request: Request<CloseSessionsRequest>,
    ) -> Answer<CloseSessionsResponse> {
        let (admin, tenant) = self.admin_over(&request, &request.get_ref().tenant)?;
        let CloseSessionsRequest {
            agent,
            owner,
            reason,
            ..
        } = request.get_ref().clone();
        let owner = owner.unwrap_or_default();
        within("reason", &reason, REASON_BYTES)?;
        if agent.is_empty() && owner == Owner::default() {
            return Err(
                Failure::invalid("Name an agent or an owner field. Nothing was closed.").into(),
            );
        }
        let mut session_ids =
            fleet::close_sessions(&self.0.fleet, &admin, (&tenant, &agent, &owner), &reason)
                .await?;
        let caller = self.caller(&request, &[Role::Admin])?;
        for peer in caller.other_replicas().await? {
            let closed: CloseSessionsResponse = caller.ask(peer, request.get_ref().clone()).await?;
            session_ids.extend(closed.session_ids);
        }
        Ok(Response::new(CloseSessionsResponse { session_ids }))
    }
}

impl Api {
    /// The calling admin, and the tenant that they mean and may act on.
    fn admin_over<T>(
        &self,
        request: &Request<T>,
        tenant: &str,
    ) -> Result<(Principal, String), Failure> {
        let (admin, operators) = (
            self.caller(request, &[Role::Admin])?.principal,
            &self.0.fleet.principal.tenant,
        );
        let tenant = if tenant.is_empty() {
            admin.tenant.clone()
        } else {
            tenant.to_owned()
        };
        check_name("tenant", &tenant)?;
        if tenant != admin.tenant && admin.tenant != *operators {
            let why = format!("Only an admin of the tenant {operators} may act on another tenant.");
            return Err(Failure::new(Reason::Denied, why));
        }
        Ok((admin, tenant))
    }

    fn admin_and_member<T>(
        &self,
        request: &Request<T>,
        tenant: &str,
        role: &str,
        name: &str,
    ) -> Result<(Principal, Principal), Failure> {
        let (admin, tenant) = self.admin_over(request, tenant)?;
        let member = Principal::new(
            &admin.trust_domain,
            &tenant,
            members::member_role(role)?,
            name,
        )?;
        Ok((admin, member))
    }

    /// An admin of the broker's own tenant, for the calls that reach across tenants.
    pub(super) fn operator<T>(&self, request: &Request<T>) -> Result<Caller, Failure> {
        let (caller, tenant) = (
            self.caller(request, &[Role::Admin])?,
            &self.0.fleet.principal.tenant,
        );
        if caller.principal.tenant != *tenant {
            let why = format!(
                "This call concerns all tenants, so it needs an admin of the tenant {tenant}."
            );
            return Err(Failure::new(Reason::Denied, why));
        }
        Ok(caller)
    }
}
