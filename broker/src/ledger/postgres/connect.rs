//! The database's URL, the pool of connections to it, and its schema.

use std::path::PathBuf;
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::credentials::crypto;
use deadpool_postgres::{Manager, Pool, Runtime};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Fault;

/// Each is a released format: add one, and never change one.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
const CONNECTIONS: usize = 16;
/// A replica that freezes within a transaction holds its locks, and so all others up, for no longer
/// than this.
const SETTINGS: &str = "-c search_path=countersign -c idle_in_transaction_session_timeout=3s \
                        -c default_transaction_isolation=read\\ committed";

/// A `postgres://` URL. It may hold a password, so it is shown only by [`Self::name`].
#[derive(Clone)]
pub struct DatabaseUrl {
    config: tokio_postgres::Config,
    root_certificate: Option<PathBuf>,
}

impl DatabaseUrl {
    /// The server and database, without credentials.
    pub fn name(&self) -> String {
        let host = self
            .config
            .get_hosts()
            .first()
            .map_or(String::new(), |host| match host {
                Host::Tcp(name) => name.clone(),
                Host::Unix(folder) => folder.display().to_string(),
            });
        let port = self.config.get_ports().first().unwrap_or(&5432);
        format!(
            "postgres://{host}:{port}/{}",
            self.config.get_dbname().unwrap_or_default()
        )
    }

    pub(super) fn pool(&self) -> Result<Pool, Fault> {
        let mut roots = rustls::RootCertStore::empty();
        match &self.root_certificate {
            Some(file) => {
                let unreadable =
                    |error| format!("sslrootcert {} is unreadable: {error}", file.display());
                for certificate in CertificateDer::pem_file_iter(file).map_err(unreadable)? {
                    roots.add(certificate.map_err(unreadable)?)?;
                }
            }
            None if self.config.get_ssl_mode() == SslMode::Disable => {}
            None => drop(
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
            ),
        }
        let tls = rustls::ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut config = self.config.clone();
        config.options(format!(
            "{} {SETTINGS}",
            self.config.get_options().unwrap_or_default()
        ));
        config
            .application_name("countersign")
            .connect_timeout(Duration::from_secs(3));
        config
            .tcp_user_timeout(Duration::from_secs(10))
            .keepalives_idle(Duration::from_secs(10));
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let durable = deadpool_postgres::Hook::async_fn(|client, _| {
            // An acceptance that a crash can take back could be accepted, and run, a second time.
            let sql = "SELECT set_config('synchronous_commit', 'on', false) \
                       WHERE current_setting('synchronous_commit') IN ('off', 'local')";
            Box::pin(async move {
                client
                    .batch_execute(sql)
                    .await
                    .map_err(deadpool_postgres::HookError::Backend)
            })
        });
        let manager = Manager::new(config, MakeRustlsConnect::new(tls));
        Ok(Pool::builder(manager)
            .max_size(CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .post_create(durable)
            .build()?)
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
        let (mut mode, mut root_certificate, mut rest) = (None, None, Vec::new());
        for pair in query.split('&') {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((key, value)) if key == "sslmode" => mode = Some(value.into_owned()),
                Some((key, value)) if key == "sslrootcert" => {
                    root_certificate = Some(PathBuf::from(value.as_ref()))
                }
                Some(_) => rest.push(pair),
                None => {}
            }
        }
        let mut config: tokio_postgres::Config = format!("{base}?{}", rest.join("&"))
            .parse()
            .map_err(|error| refuse(&format!("is {}", super::causes(&error))))?;
        let local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost"
                    || name
                        .parse()
                        .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        config.ssl_mode(match mode.as_deref() {
            None if root_certificate.is_none() && config.get_hosts().iter().all(local) => {
                SslMode::Disable
            }
            Some("disable") => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(refuse("has an sslmode other than verify-full or disable")),
        });
        Ok(Self {
            config,
            root_certificate,
        })
    }
}

impl<'de> serde::Deserialize<'de> for DatabaseUrl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl std::fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name())
    }
}

/// Brings the schema up to date. Replicas that start together take turns.
pub(super) async fn migrate(client: &mut deadpool_postgres::Client) -> Result<(), Fault> {
    let transaction = client.transaction().await?;
    transaction
        .batch_execute(
            "SET LOCAL client_min_messages = warning;
             SELECT pg_advisory_xact_lock(hashtext('countersign'));
             CREATE SCHEMA IF NOT EXISTS countersign;
             CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY)",
        )
        .await?;
    let found: i32 = transaction
        .query_one("SELECT coalesce(max(version), 0) FROM migrations", &[])
        .await?
        .try_get(0)?;
    let known = MIGRATIONS.len();
    if found as usize > known {
        return Err(format!(
            "it has format {found}, and this Countersign reads format {known}. Upgrade Countersign"
        )
        .into());
    }
    for (version, sql) in (1..)
        .zip(MIGRATIONS)
        .filter(|(version, _)| *version > found)
    {
        transaction.batch_execute(sql).await?;
        transaction
            .execute("INSERT INTO migrations VALUES ($1)", &[&version])
            .await?;
    }
    Ok(transaction.commit().await?)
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
