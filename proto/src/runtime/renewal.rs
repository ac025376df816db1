//! Keeps an identity on disk valid.
//!
//! A renewal keeps the key, and replaces `cert.pem` in one rename. So a crash, or another process
//! that shares the identity, never finds a certificate beside the wrong key. While the broker's CA
//! is rotated, `ca.pem` is replaced too.

use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair};
use tonic::transport::Channel;

use super::credentials::Credentials;
use super::files::{check_writable, write_private};
use super::trust;
use crate::v1::authority_service_client::AuthorityServiceClient;
use crate::v1::enrollment_service_client::EnrollmentServiceClient;
use crate::v1::{CheckAuthorityRequest, RenewRequest, RenewResponse};
use crate::{Failure, Reason};

const RENEW_TIMEOUT: Duration = Duration::from_secs(10);
/// One look at the certificate in so many also asks the broker about its CA.
const LOOKS_PER_CHECK: u64 = 6;
/// Beside an identity whose CA was rotated: the CA that its join token names.
#[doc(hidden)]
pub const FIRST_AUTHORITY_FILE: &str = "first-ca.pem";

/// Has the broker on `channel` issue the next certificate, and saves it.
pub async fn renew(held: &Credentials, channel: Channel) -> Result<Credentials, Failure> {
    check_writable(held.folder())?;
    let key = KeyPair::from_pem(&String::from_utf8_lossy(held.key_pem())).map_err(unusable_key)?;
    let request = RenewRequest {
        certificate_request: certificate_request(&key)?,
    };

    let mut client = EnrollmentServiceClient::new(channel);
    let Ok(answer) = tokio::time::timeout(RENEW_TIMEOUT, client.renew(request)).await else {
        let why = "The broker did not answer in time.";
        return Err(Failure::new(Reason::BrokerUnavailable, why));
    };
    let RenewResponse {
        certificate,
        authority,
    } = answer?.into_inner();

    // Somebody may have put another identity in the folder meanwhile.
    if std::fs::read(held.folder().join("key.pem")).is_ok_and(|key| key == held.key_pem()) {
        save_authority(held, &authority)?;
        write_private(&held.folder().join("cert.pem"), certificate.as_bytes())?;
    }
    Credentials::load(held.folder())
}

/// Whether half of the certificate's life is over, or the broker on `channel` has other CAs now. The
/// question also tells a broker that is rotating its CA how far this identity has come.
#[doc(hidden)]
pub async fn is_due(held: &Credentials, channel: Channel) -> bool {
    if !held.certified().renewable || held.certified().is_due(SystemTime::now()) {
        return held.certified().renewable;
    }

    let request = CheckAuthorityRequest {
        issuer_sha256: trust::issuer(held).unwrap_or_default(),
    };
    let mut client = AuthorityServiceClient::new(channel);
    match tokio::time::timeout(RENEW_TIMEOUT, client.check_authority(request)).await {
        Ok(Ok(answer)) => {
            let trusted = answer.into_inner().authority;
            !trusted.is_empty() && !trust::is_current(held, &trusted)
        }
        Ok(Err(_)) | Err(_) => false,
    }
}

/// An older broker sends none.
fn save_authority(held: &Credentials, authority: &str) -> Result<(), Failure> {
    let trusted = trust::fingerprints(authority.as_bytes());
    if trusted.is_empty() || trusted == trust::fingerprints(held.authority_pem()) {
        return Ok(());
    }

    let first = held.folder().join(FIRST_AUTHORITY_FILE);
    if !first.exists() {
        write_private(&first, held.authority_pem())?;
    }
    write_private(&held.folder().join("ca.pem"), authority.as_bytes())
}

/// Renews the certificate whenever it is due, and notices when somebody else replaces it. Each
/// time, `changed` gets a channel for the calls to come: the broker judges a call by the
/// certificate that its connection was made with. Calls under way stay on the old connection. This
/// never returns.
pub async fn keep_fresh(mut held: Credentials, address: &str, changed: impl Fn(Channel)) {
    let (mut complaint, mut looks) = (None, 0);
    loop {
        // Short intervals, because a timer stands still while the machine is suspended.
        let interval = (held.certified().lifetime() / 16)
            .clamp(Duration::from_millis(100), Duration::from_secs(10));
        tokio::time::sleep(interval).await;
        looks += 1;
        let step = async {
            let Some(next) = successor(&held, address, looks % LOOKS_PER_CHECK == 0).await? else {
                return Ok(None);
            };
            Ok::<_, Failure>(Some((next.endpoint(address)?.connect_lazy(), next)))
        };
        match step.await {
            Ok(None) => {}
            Ok(Some((channel, next))) => {
                let until = crate::time::timestamp(next.expires());
                tracing::info!(identity = %next.principal(), %until, "has a new certificate");
                // So that the next look tells the broker.
                (held, complaint, looks) = (next, None, LOOKS_PER_CHECK - 1);
                changed(channel);
            }
            Err(failure) if complaint.as_ref() == Some(&failure) => {}
            Err(failure) => {
                tracing::warn!(identity = %held.principal(), "The certificate is not renewed yet. {failure}");
                complaint = Some(failure);
            }
        }
    }
}

async fn successor(
    held: &Credentials,
    address: &str,
    asks_broker: bool,
) -> Result<Option<Credentials>, Failure> {
    // A connection never becomes somebody else's, whatever is put in its folder.
    let stored = Credentials::load(held.folder()).ok();
    match stored.filter(|stored| stored.principal() == held.principal()) {
        Some(stored) if stored != *held => Ok(Some(stored)),
        Some(_) if asks_broker || held.certified().is_due(SystemTime::now()) => {
            let channel = held.endpoint(address)?.connect_lazy();
            if !is_due(held, channel.clone()).await {
                return Ok(None);
            }
            let renewed = renew(held, channel).await?;
            Ok(Some(renewed).filter(|renewed| renewed.principal() == held.principal()))
        }
        Some(_) | None => Ok(None),
    }
}

/// PKCS #10 in PEM. It asks for nothing: the broker decides what the certificate says.
pub(crate) fn certificate_request(key: &KeyPair) -> Result<String, Failure> {
    let request = CertificateParams::default().serialize_request(key);
    request.and_then(|it| it.pem()).map_err(unusable_key)
}

pub(crate) fn unusable_key(error: rcgen::Error) -> Failure {
    let why = format!("Cannot ask for a certificate with this key: {error}.");
    Failure::internal(why)
}
