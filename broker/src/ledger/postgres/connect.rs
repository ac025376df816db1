//! The database's URL, and the pool of connections to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::credentials::crypto;
use deadpool_postgres::{Manager, Pool, Runtime};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Fault;

const CONNECTIONS: usize = 16;

/// A `postgres://` URL. It may hold a password, so it is shown only by [`Self::name`].
#[derive(Clone)]
pub struct DatabaseUrl {
    config: tokio_postgres::Config,
    /// `None`: the system's.
    root_certificate: Option<PathBuf>,
    /// The files of the certificate and key that the broker shows the server.
    client_identity: Option<(PathBuf, PathBuf)>,
}

impl DatabaseUrl {
    /// The server and database, without credentials.
    pub fn name(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::new(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let database = self.config.get_dbname().unwrap_or_default();
        format!("postgres://{host}:{port}/{database}")
    }

    pub(super) fn pool(&self) -> Result<Pool, Fault> {
        let mut config = self.config.clone();
        config
            .application_name("countersign")
            .connect_timeout(Duration::from_secs(3))
            .tcp_user_timeout(Duration::from_secs(10))
            .keepalives_idle(Duration::from_secs(10));
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }

        let manager = Manager::new(config, MakeRustlsConnect::new(self.tls()?));
        let pool = Pool::builder(manager).max_size(CONNECTIONS);
        Ok(pool.runtime(Runtime::Tokio1).build()?)
    }

    fn tls(&self) -> Result<rustls::ClientConfig, Fault> {
        let mut roots = rustls::RootCertStore::empty();
        match &self.root_certificate {
            Some(file) => {
                for certificate in certificates("sslrootcert", file)? {
                    roots.add(certificate)?;
                }
            }
            None if self.config.get_ssl_mode() == SslMode::Disable => {}
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
        let builder = rustls::ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);

        let Some((certificate_file, key_file)) = &self.client_identity else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = certificates("sslcert", certificate_file)?;
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| {
            let file = key_file.display();
            format!("sslkey {file} holds no unencrypted PEM key: {error}")
        })?;
        builder
            .with_client_auth_cert(chain, key)
            .map_err(|error| format!("sslcert and sslkey cannot be used: {error}").into())
    }
}

impl std::str::FromStr for DatabaseUrl {
    type Err = Failure;

    /// TLS is on, with the server's certificate verified, unless the server is on this machine or
    /// the URL says `sslmode=disable`. There is no mode that encrypts without verifying.
    fn from_str(text: &str) -> Result<Self, Failure> {
        let refuse = |why: &str| {
            Failure::invalid(format!(
                "The ledger's URL {why}. Write it like postgres://user@host:5432/database."
            ))
        };
        let (base, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err(refuse("does not start with postgres://"));
        }

        // The driver knows none of these but `sslmode`, and reads that in its own way.
        let (mut mode, mut roots, mut certificate, mut key) = (None, None, None, None);
        let mut rest = Vec::new();
        for pair in query.split('&') {
            let Some((name, value)) = url::form_urlencoded::parse(pair.as_bytes()).next() else {
                continue;
            };
            match name.as_ref() {
                "sslmode" => mode = Some(value),
                "sslrootcert" => roots = Some(value),
                "sslcert" => certificate = Some(PathBuf::from(value.as_ref())),
                "sslkey" => key = Some(PathBuf::from(value.as_ref())),
                _ => rest.push(pair),
            }
        }
        let client_identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(refuse("needs both sslcert and sslkey, or neither")),
        };
        let asks_for_tls = roots.is_some() || client_identity.is_some();
        let root_certificate = roots
            .filter(|roots| roots != "system")
            .map(|file| PathBuf::from(file.as_ref()));

        let mut config: tokio_postgres::Config = format!("{base}?{}", rest.join("&"))
            .parse()
            .map_err(|error| refuse(&format!("is {}", super::causes(&error))))?;
        let is_loopback = |ip: std::net::IpAddr| ip.is_loopback();
        let local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(is_loopback),
            Host::Unix(_) => true,
        };
        config.ssl_mode(match mode.as_deref() {
            None if !asks_for_tls && config.get_hosts().iter().all(local) => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(refuse("has an sslmode other than verify-full or disable")),
        });
        Ok(Self {
            config,
            root_certificate,
            client_identity,
        })
    }
}

impl<'de> serde::Deserialize<'de> for DatabaseUrl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl std::fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name())
    }
}

fn certificates(key: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    match read {
        Ok(found) if found.is_empty() => {
            Err(format!("{key} {} holds no PEM certificate", file.display()).into())
        }
        Ok(found) => Ok(found),
        Err(error) => Err(format!("{key} {} is unreadable: {error}", file.display()).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_server_needs_tls_unless_the_url_says_otherwise() {
        for (text, mode) in [
            ("postgres://u@db.example/d", SslMode::Require),
            (
                "postgres://u@db.example/d?sslmode=disable",
                SslMode::Disable,
            ),
            (
                "postgresql://u@127.0.0.1/d?connect_timeout=2",
                SslMode::Disable,
            ),
            (
                "postgres://u@localhost/d?sslmode=verify-full&sslrootcert=ca.pem",
                SslMode::Require,
            ),
        ] {
            assert_eq!(
                text.parse::<DatabaseUrl>().unwrap().config.get_ssl_mode(),
                mode,
                "{text}"
            );
        }
    }

    #[test]
    fn the_password_is_never_shown() {
        let url: DatabaseUrl = "postgres://u:hunter2@db.example/d".parse().unwrap();
        assert_eq!(format!("{url:?}"), "postgres://db.example:5432/d");
        for text in [
            "mysql://u:hunter2@h/d",
            "postgres://u:hunter2@h/d?sslmode=prefer",
            "postgres://u:hunter2@h:x/d",
        ] {
            assert!(
                !text
                    .parse::<DatabaseUrl>()
                    .unwrap_err()
                    .message
                    .contains("hunter2")
            );
        }
    }
}
