//! An admin's calls about a tenant's identities and hosts, and about tenants.

use crate::connection::{required, rpc};
use crate::v1::admin_service_client::AdminServiceClient as AdminRpc;
use crate::v1::authority_service_client::AuthorityServiceClient as AuthorityRpc;
use crate::v1::enrollment_service_client::EnrollmentServiceClient as EnrollmentRpc;
use crate::{Admin, Connection, Result, v1};

/// The identities and hosts of one tenant.
#[derive(Clone, Debug)]
pub struct Fleet {
    connection: Connection,
    tenant: String,
}

impl Admin {
    /// The fleet of this tenant; empty for the admin's own. Only an admin of the broker's own
    /// tenant may name another.
    pub fn fleet(&self, tenant: &str) -> Fleet {
        Fleet {
            connection: self.connection.clone(),
            tenant: tenant.to_owned(),
        }
    }

    /// Takes a step in replacing the broker's CA, or none, and says who has yet to move to the new one.
    pub async fn rotate_authority(
        &self,
        step: v1::RotationStep,
        force: bool,
    ) -> Result<v1::RotateAuthorityResponse> {
        let step = step.into();
        let request = v1::RotateAuthorityRequest { step, force };
        rpc!(self.once, AuthorityRpc::rotate_authority, request)
    }

    /// The tenants that the broker has seen.
    pub async fn tenants(&self) -> Result<Vec<v1::TenantStatus>> {
        let request = v1::ListTenantsRequest {};
        Ok(rpc!(self.repeating, AdminRpc::list_tenants, request)?.tenants)
    }
}

impl Fleet {
    /// Makes a join token, which [`v1::JoinToken::enroll`] spends. The request's tenant is this
    /// fleet's.
    pub async fn pair(
        &self,
        request: v1::CreateJoinTokenRequest,
    ) -> Result<v1::CreateJoinTokenResponse> {
        let request = v1::CreateJoinTokenRequest {
            tenant: self.tenant.clone(),
            ..request
        };
        rpc!(self.once, AdminRpc::create_join_token, request)
    }

    /// Makes a join token useless before it expires.
    pub async fn withdraw(&self, token_id: &str) -> Result<()> {
        let [tenant, token_id] = [&self.tenant, token_id].map(str::to_owned);
        let request = v1::WithdrawJoinTokenRequest { tenant, token_id };
        rpc!(self.repeating, AdminRpc::withdraw_join_token, request).map(drop)
    }

    /// The identities that the broker knows, and the join tokens that can still be used.
    pub async fn identities(&self) -> Result<v1::ListIdentitiesResponse> {
        let tenant = self.tenant.clone();
        let request = v1::ListIdentitiesRequest { tenant };
        rpc!(self.repeating, AdminRpc::list_identities, request)
    }

    /// Shuts an identity out at once. `force` does so even if the broker has never seen it.
    pub async fn revoke(
        &self,
        role: &str,
        name: &str,
        reason: &str,
        force: bool,
    ) -> Result<v1::RevokeIdentityResponse> {
        let [tenant, role, name, reason] = [&self.tenant, role, name, reason].map(str::to_owned);
        let request = v1::RevokeIdentityRequest {
            tenant,
            role,
            name,
            reason,
            force,
        };
        rpc!(self.repeating, AdminRpc::revoke_identity, request)
    }

    /// Admits the certificates of a revoked identity that are issued after its revocation.
    pub async fn reinstate(&self, role: &str, name: &str) -> Result<v1::IdentityStatus> {
        let [tenant, role, name] = [&self.tenant, role, name].map(str::to_owned);
        let request = v1::ReinstateIdentityRequest { tenant, role, name };
        let answer = rpc!(self.once, AdminRpc::reinstate_identity, request)?;
        required(answer.identity)
    }

    /// Shuts the whole tenant out at once, and returns how many sessions that ended. `force` does
    /// so even if the broker has never seen it.
    pub async fn suspend(&self, reason: &str, force: bool) -> Result<u32> {
        let request = v1::SuspendTenantRequest {
            tenant: self.tenant.clone(),
            lift: false,
            reason: reason.into(),
            force,
        };
        let answer = rpc!(self.repeating, AdminRpc::suspend_tenant, request)?;
        Ok(answer.ended_sessions)
    }

    /// Lifts the tenant's suspension.
    pub async fn resume(&self) -> Result<()> {
        let request = v1::SuspendTenantRequest {
            tenant: self.tenant.clone(),
            lift: true,
            ..Default::default()
        };
        rpc!(self.once, AdminRpc::suspend_tenant, request).map(drop)
    }

    /// The hosts that are connected or known.
    pub async fn hosts(&self) -> Result<Vec<v1::Host>> {
        let tenant = self.tenant.clone();
        let request = v1::ListHostsRequest { tenant };
        Ok(rpc!(self.repeating, AdminRpc::list_hosts, request)?.hosts)
    }

    /// Sets whether a host is passed over for new sessions. Those that it has go on.
    pub async fn set_draining(&self, host: &str, draining: bool) -> Result<v1::Host> {
        let request = v1::DrainHostRequest {
            tenant: self.tenant.clone(),
            name: host.into(),
            lift: !draining,
        };
        let answer = rpc!(self.repeating, AdminRpc::drain_host, request)?;
        required(answer.host)
    }

    /// Closes every session with this agent and these owner fields, as far as they are not empty,
    /// and returns the ids.
    pub async fn close_sessions(
        &self,
        agent: &str,
        owner: v1::Owner,
        reason: &str,
    ) -> Result<Vec<String>> {
        let [tenant, agent, reason] = [&self.tenant, agent, reason].map(str::to_owned);
        let request = v1::CloseSessionsRequest {
            tenant,
            agent,
            owner: Some(owner),
            reason,
        };
        let answer = rpc!(self.repeating, AdminRpc::close_sessions, request)?;
        Ok(answer.session_ids)
    }
}

impl Connection {
    /// Whom the broker takes this connection for. Fails if the identity is revoked or its tenant
    /// suspended.
    pub async fn identify(&self) -> Result<v1::IdentifyResponse> {
        rpc!(on self, once, EnrollmentRpc::identify, v1::IdentifyRequest {})
    }
}
