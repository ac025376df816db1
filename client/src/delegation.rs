//! Grants, budgets, receipts and passkeys, for an approver or an admin.

use crate::connection::{required, rpc};
use crate::v1::approval_service_client::ApprovalServiceClient as ApprovalRpc;
use crate::v1::delegation_service_client::DelegationServiceClient as DelegationRpc;
use crate::v1::{self, Invocation};
use crate::{Approver, Result};

/// How long a grant lasts. A number of uses includes that of its own card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Until the session ends.
    Session,
    /// For this many uses, in any session.
    Uses(u32),
    /// For this many uses, or until the session ends.
    UsesInSession(u32),
    /// Until it is revoked.
    Always,
}

impl Approver {
    /// Approves the action if it has this hash, and makes the grant that its `grant_offer`
    /// describes. If that cannot be made, it fails and approves nothing.
    #[tracing::instrument(name = "client.grant", skip(self, hash))]
    pub async fn grant(&self, action_id: &str, hash: &str, reach: Reach) -> Result<Invocation> {
        let uses = match reach {
            // On the wire, 0 would mean that there is no limit.
            Reach::Uses(uses) | Reach::UsesInSession(uses) => uses.max(1),
            Reach::Session | Reach::Always => 0,
        };
        let request = v1::ApproveRequest {
            action_id: action_id.into(),
            action_hash: hash.into(),
            person: self.person.clone(),
            for_session: matches!(reach, Reach::Session | Reach::UsesInSession(_)),
            always: reach == Reach::Always,
            uses,
            passkey: None,
        };

        // An older broker would ignore the limits. It lacks this service, so the call fails first.
        if reach != Reach::Session {
            let request = v1::GetReceiptKeyRequest {};
            rpc!(self.repeating, DelegationRpc::get_receipt_key, request)?;
        }
        required(rpc!(self.repeating, ApprovalRpc::approve, request)?.invocation)
    }

    /// The grants that are in force, oldest first.
    pub async fn grants(&self) -> Result<Vec<v1::Grant>> {
        let (mut grants, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = v1::ListGrantsRequest { page_token };
            let page = rpc!(self.repeating, DelegationRpc::list_grants, request)?;
            grants.extend(page.grants);
            if page.next_page_token.is_empty() {
                return Ok(grants);
            }
            page_token = page.next_page_token;
        }
    }

    /// Ends a grant, and returns it as it last was.
    pub async fn revoke_grant(&self, grant_id: &str) -> Result<v1::Grant> {
        let request = v1::RevokeGrantRequest {
            grant_id: grant_id.into(),
            ..Default::default()
        };
        required(rpc!(self.once, DelegationRpc::revoke_grant, request)?.grant)
    }

    /// Each rule's budget, and how much of it is spent.
    pub async fn budgets(&self) -> Result<Vec<v1::Budget>> {
        let request = v1::ListBudgetsRequest {};
        Ok(rpc!(self.repeating, DelegationRpc::list_budgets, request)?.budgets)
    }

    /// After a restore, lets budgets go on from what the backup knows. It needs an admin.
    pub async fn resume_budgets(&self) -> Result<()> {
        let request = v1::ResumeBudgetsRequest {};
        rpc!(self.repeating, DelegationRpc::resume_budgets, request).map(drop)
    }

    /// The signed file for an action that has ended.
    pub async fn receipt(&self, action_id: &str) -> Result<Vec<u8>> {
        let action_id = action_id.into();
        let request = v1::GetReceiptRequest { action_id };
        Ok(rpc!(self.repeating, DelegationRpc::get_receipt, request)?
            .receipt
            .into())
    }

    /// The public key that verifies receipts, in PEM.
    pub async fn receipt_key(&self) -> Result<String> {
        let request = v1::GetReceiptKeyRequest {};
        Ok(rpc!(self.repeating, DelegationRpc::get_receipt_key, request)?.public_key)
    }

    /// This identity's passkeys, or for an admin all of the tenant's.
    pub async fn passkeys(&self) -> Result<Vec<v1::Passkey>> {
        let request = v1::ListPasskeysRequest {};
        Ok(rpc!(self.repeating, DelegationRpc::list_passkeys, request)?.passkeys)
    }

    /// Removes one of those.
    pub async fn remove_passkey(&self, passkey_id: &str) -> Result<()> {
        let passkey_id = passkey_id.into();
        let request = v1::RemovePasskeyRequest { passkey_id };
        rpc!(self.once, DelegationRpc::remove_passkey, request).map(drop)
    }
}
