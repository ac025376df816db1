//! `VaultService`: passes sealed secrets and sign-ins on to a host, and keeps nothing of them.

use std::time::Duration;

use countersign_proto::action::within;
use countersign_proto::identity::{Role, check_name};
use countersign_proto::limits::{ID_BYTES, SEALED_BYTES};
use countersign_proto::v1::vault_change::Kind;
use countersign_proto::v1::vault_service_server::VaultService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use tonic::{Request, Response};

use super::caller::Caller;
use super::routing::serve;
use super::{Answer, Api, wrong_reply};

const TIMEOUT: Duration = Duration::from_secs(20);

#[tonic::async_trait]
impl VaultService for Api {
    async fn update_vault(
        &self,
        request: Request<UpdateVaultRequest>,
    ) -> Answer<UpdateVaultResponse> {
        let caller = self.caller(&request, &[Role::Admin])?;
        check_name("host", &request.get_ref().host)?;

        serve(&caller, request.into_inner(), async |host, request| {
            let change = request.change.unwrap_or_default();
            // Before it is made, since the host's answer may be lost.
            if let Some((what, name)) = change.kind.as_ref().map(describe).transpose()? {
                let details = [("host", &*host), ("change", what), ("name", name)];
                let (ledger, by) = (&self.0.ledger, &caller.principal);
                ledger.record(by, "vault.change_asked", &details).await?;
            }

            match caller.ask_host(&host, call::Kind::Vault(change)).await? {
                Some(reply::Result::Vault(contents)) => Ok(Response::new(UpdateVaultResponse {
                    contents: Some(contents),
                })),
                _ => Err(wrong_reply().into()),
            }
        })
        .await
    }
}

impl Caller {
    /// Makes a call that belongs to no session, of a host that is linked to this broker.
    pub(super) async fn ask_host(
        &self,
        host: &str,
        call: call::Kind,
    ) -> Result<Option<reply::Result>, Failure> {
        let mut links = self.services.sessions.roster.links().into_iter();
        let link = links.find(|link| link.tenant == self.principal.tenant && link.name == host);
        let Some(link) = link else {
            let why = format!("No host {host} is connected. `countersign hosts` lists them.");
            return Err(Failure::new(Reason::HostUnavailable, why));
        };

        match link.call(&Session::default(), TIMEOUT, call).await {
            Ok(Some(reply::Result::Failure(failure))) => Err(failure),
            Ok(result) => Ok(result),
            Err(_) => {
                let why = format!("The host {host} did not answer. It may have made the change.");
                Err(Failure::new(Reason::HostUnavailable, why))
            }
        }
    }
}

/// For the audit log: the kind of change, and the name if the broker can see it.
fn describe(change: &Kind) -> Result<(&'static str, &str), Failure> {
    match change {
        Kind::Sealed(sealed) if sealed.len() > SEALED_BYTES => Err(Failure::invalid(format!(
            "The sealed item has over {SEALED_BYTES} bytes. Import it on the host itself."
        ))),
        Kind::Sealed(_) => Ok(("store", "")),
        Kind::RemoveSecret(name) => {
            within("name", name, ID_BYTES).map(|()| ("remove secret", &**name))
        }
        Kind::RemoveProfile(name) => {
            within("name", name, ID_BYTES).map(|()| ("remove profile", &**name))
        }
    }
}
