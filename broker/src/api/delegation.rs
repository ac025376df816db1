//! `DelegationService`: grants, budgets, receipts and passkeys.

use std::time::SystemTime;

use countersign_proto::identity::{Principal, Role};
use countersign_proto::ids::ActionId;
use countersign_proto::text::quoted;
use countersign_proto::time::timestamp;
use countersign_proto::v1::delegation_service_server::DelegationService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use futures_util::TryStreamExt;
use tonic::{Request, Response};

use super::caller::Caller;
use super::{Answer, Api, fitting};
use crate::ledger::{Change, DelegationRecord};
use crate::sign_in::passkeys::{self, StoredPasskey};
use crate::{artifacts, audit};

const OVERSEER: &[Role] = &[Role::Approver, Role::Admin];
/// A larger picture is in a receipt only by its hash, so that the receipt fits in one message.
const PICTURE_BYTES: u64 = 2 << 20;

#[tonic::async_trait]
impl DelegationService for Api {
    async fn list_grants(&self, request: Request<ListGrantsRequest>) -> Answer<ListGrantsResponse> {
        let mut rest = self.caller(&request, OVERSEER)?.grants().await?;
        rest.retain(|grant| grant.grant_id > request.get_ref().page_token);

        let (found, grants) = (rest.len(), fitting(rest));
        let last = grants.last().filter(|_| grants.len() < found);
        let next_page_token = last.map(|it| it.grant_id.clone()).unwrap_or_default();
        Ok(Response::new(ListGrantsResponse {
            grants,
            next_page_token,
        }))
    }

    async fn revoke_grant(
        &self,
        request: Request<RevokeGrantRequest>,
    ) -> Answer<RevokeGrantResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let grant = Some(caller.revoke_grant(request.into_inner()).await?);
        Ok(Response::new(RevokeGrantResponse { grant }))
    }

    async fn list_budgets(
        &self,
        request: Request<ListBudgetsRequest>,
    ) -> Answer<ListBudgetsResponse> {
        let budgets = self.caller(&request, OVERSEER)?.budgets().await?;
        Ok(Response::new(ListBudgetsResponse { budgets }))
    }

    async fn resume_budgets(
        &self,
        request: Request<ResumeBudgetsRequest>,
    ) -> Answer<ResumeBudgetsResponse> {
        let by = self.caller(&request, &[Role::Admin])?.principal;
        let (ledger, now) = (&self.0.ledger, SystemTime::now());

        let marks = ledger.delegations(&by.tenant, DelegationRecord::RESTORED);
        if let Some(mark) = marks.await?.iter().find(|it| it.restore_time.is_some()) {
            let entry = audit::entry(&by.tenant, "budgets.resumed", &by.to_string(), now);
            let change = Change::audited([entry]);
            ledger.commit_with(change, vec![mark.ended(now)]).await?;
        }
        Ok(Response::new(ResumeBudgetsResponse {}))
    }

    async fn get_receipt(&self, request: Request<GetReceiptRequest>) -> Answer<GetReceiptResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let content = caller
            .receipt(&request.get_ref().action_id.parse()?)
            .await?;
        let receipt = self.0.receipt_key.sign(&content)?.into();
        Ok(Response::new(GetReceiptResponse { receipt }))
    }

    async fn get_receipt_key(
        &self,
        request: Request<GetReceiptKeyRequest>,
    ) -> Answer<GetReceiptKeyResponse> {
        self.caller(&request, OVERSEER)?;
        let public_key = self.0.receipt_key.public_pem();
        Ok(Response::new(GetReceiptKeyResponse { public_key }))
    }

    async fn list_passkeys(
        &self,
        request: Request<ListPasskeysRequest>,
    ) -> Answer<ListPasskeysResponse> {
        let stored = self.caller(&request, OVERSEER)?.passkeys().await?;
        let passkeys = fitting(stored.into_iter().map(|it| it.passkey));
        Ok(Response::new(ListPasskeysResponse { passkeys }))
    }

    async fn remove_passkey(
        &self,
        request: Request<RemovePasskeyRequest>,
    ) -> Answer<RemovePasskeyResponse> {
        let (caller, id) = (
            self.caller(&request, OVERSEER)?,
            &request.get_ref().passkey_id,
        );
        let visible = caller.passkeys().await?;
        let Some(stored) = visible.iter().find(|it| it.passkey.passkey_id == *id) else {
            let why = format!("There is no passkey {} for this caller.", quoted(id));
            return Err(Failure::new(Reason::NotFound, why).into());
        };

        stored.remove(&self.0.ledger, &caller.principal).await?;
        Ok(Response::new(RemovePasskeyResponse {}))
    }
}

impl Caller {
    /// The signature with its public key, if one of the caller's passkeys made it over this hash.
    pub(super) async fn verify_passkey(
        &self,
        signed: Option<PasskeySignature>,
        action_hash: &str,
    ) -> Result<Option<PasskeySignature>, Failure> {
        let Some(signed) = signed else {
            return Ok(None);
        };
        let party = passkeys::relying_party(self.services.console_url())?;
        let ledger = &self.services.ledger;

        let stored = passkeys::find(ledger, &signed.credential_id).await?;
        let Some(stored) = stored.filter(|it| it.holder.principal == self.principal) else {
            let why = format!(
                "That is not a passkey of {}. Nothing was approved.",
                self.principal
            );
            return Err(Failure::new(Reason::Denied, why));
        };
        let admission = self.services.fleet.access.admission();
        admission.admit(&self.principal, stored.holder.issued)?;

        let signed = PasskeySignature {
            public_key: stored.passkey.public_key,
            origin: party.origin,
            ..signed
        };
        crate::webauthn::verify_approval(&signed, action_hash)?;
        Ok(Some(signed))
    }

    async fn passkeys(&self) -> Result<Vec<StoredPasskey>, Failure> {
        let me = &self.principal;
        let visible = |holder: &Principal| {
            holder == me || (me.role == Role::Admin && holder.tenant == me.tenant)
        };
        passkeys::all(&self.services.ledger, visible).await
    }

    async fn receipt(&self, id: &ActionId) -> Result<ReceiptContent, Failure> {
        let record = self.invocation(id).await?;
        if !record.is_final() {
            let why = "The action has not ended, so it has no receipt yet.";
            return Err(Failure::new(Reason::Conflict, why));
        }

        let host = self.session(&record.session_id()).await?.session.host;
        let picture = match &record.invocation.picture {
            Some(it) if it.size <= PICTURE_BYTES => self.picture(it).await,
            Some(_) | None => Ok(Vec::new()),
        };
        let picture = match picture {
            Err(failure) if failure.reason() == Reason::NotFound => Vec::new(),
            read => read?,
        };

        Ok(ReceiptContent {
            invocation: Some(record.invocation),
            picture: picture.into(),
            issuer: self.services.fleet.principal.uri(),
            issue_time: Some(timestamp(SystemTime::now())),
            host,
        })
    }

    async fn picture(&self, picture: &Artifact) -> Result<Vec<u8>, Failure> {
        let (services, id) = (&self.services, picture.artifact_id.parse()?);
        let record = artifacts::find(&*services.ledger.store, &id, |_| true).await?;
        let chunks = services.artifacts.read(&record).await?;
        chunks.map_ok(Vec::from).try_concat().await
    }
}
