//! Why TLS with a site failed, and what mends it, whether the browser or the proxy spoke it.

use std::io;

use countersign_proto::origin::Origin;
use rustls::{AlertDescription, CertificateError, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum TlsTrouble {
    UnknownIssuer,
    WrongName,
    OutOfDate,
    /// In the words of whoever found it.
    BadCertificate(String),
    WantsCertificate,
    RefusedCertificate,
    Outdated,
    Garbled,
}

impl TlsTrouble {
    /// From one of Chromium's errors, such as `net::ERR_CERT_DATE_INVALID`.
    pub(super) fn of_browser(error: &str) -> Option<Self> {
        Some(match error.strip_prefix("net::ERR_")? {
            "CERT_AUTHORITY_INVALID" => Self::UnknownIssuer,
            "CERT_COMMON_NAME_INVALID" => Self::WrongName,
            "CERT_DATE_INVALID" => Self::OutOfDate,
            "SSL_CLIENT_AUTH_CERT_NEEDED" | "BAD_SSL_CLIENT_AUTH_CERT" => Self::WantsCertificate,
            "SSL_VERSION_OR_CIPHER_MISMATCH" => Self::Outdated,
            "SSL_PROTOCOL_ERROR" => Self::Garbled,
            other if other.starts_with("CERT_") => Self::BadCertificate(error.to_owned()),
            _ => return None,
        })
    }

    /// From the proxy's own TLS. `None` if the connection merely broke.
    pub(super) fn of_proxy(error: &io::Error) -> Option<Self> {
        use CertificateError::*;

        Some(match error.get_ref()?.downcast_ref()? {
            Error::InvalidCertificate(fault) => match fault {
                UnknownIssuer | BadSignature => Self::UnknownIssuer,
                NotValidForName | NotValidForNameContext { .. } => Self::WrongName,
                Expired | ExpiredContext { .. } => Self::OutOfDate,
                NotValidYet | NotValidYetContext { .. } => Self::OutOfDate,
                Other(cause) => Self::BadCertificate(cause.to_string()),
                other => Self::BadCertificate(other.to_string()),
            },
            Error::PeerIncompatible(_)
            | Error::AlertReceived(AlertDescription::ProtocolVersion) => Self::Outdated,
            Error::AlertReceived(_) => Self::RefusedCertificate,
            _ => Self::Garbled,
        })
    }

    pub(super) fn explain(&self, origin: &Origin, profile: &str) -> String {
        let no_way_round = "No setting turns this check off.";
        let store = format!(
            "with `countersign secret set NAME --origin {origin} --client-certificate FILE` on the host"
        );

        match self {
            Self::UnknownIssuer => format!(
                "its certificate is not from a CA that the browser trusts. If the CA is your own, add its file, \
                 with any intermediate that the site leaves out, to `ca_certificates` under [profiles.{profile}]."
            ),
            Self::WrongName => format!(
                "its certificate is for another name. Open the site by a name among the certificate's subject \
                 alternative names. {no_way_round}"
            ),
            Self::OutOfDate => format!(
                "its certificate, or its CA's, has expired or is not valid yet. Have it renewed, or check the \
                 host's clock. {no_way_round}"
            ),
            Self::BadCertificate(why) => {
                format!("its certificate is not valid ({why}). Have it replaced. {no_way_round}")
            }
            Self::WantsCertificate => format!(
                "it asks for a client certificate. Store one {store}, see that `secrets` under \
                 [profiles.{profile}] allows it, and open a new session."
            ),
            Self::RefusedCertificate => format!(
                "it ended the handshake, most likely because it refuses the client certificate. Store one that \
                 it accepts, with its intermediates, {store}."
            ),
            Self::Outdated => {
                "it offers only outdated TLS versions or ciphers. It needs TLS 1.2 or later.".into()
            }
            Self::Garbled => format!(
                "its TLS broke off, or it does not speak TLS on that port. If it never loads, try http://; if it \
                 needs a client certificate, store one {store}."
            ),
        }
    }
}
