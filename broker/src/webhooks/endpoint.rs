//! One configured endpoint, and one attempt to reach it.

use std::error::Error;
use std::fmt;
use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use reqwest::{Certificate, Client, StatusCode, header, redirect};

use super::chat::split_topic;
use super::notice::Notice;
use super::signature::Signer;
use crate::config::{Webhook, WebhookFormat, is_loopback};

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Endpoint {
    config: Webhook,
    tenant: String,
    receiver: Receiver,
    client: Client,
    pub(super) gets_cards: bool,
}

enum Receiver {
    Own(Signer),
    Ntfy { topic: String },
    Slack,
}

/// Why an attempt failed.
pub(super) struct DeliveryError {
    pub why: String,
    pub permanent: bool,
    /// How long the endpoint asks to be left alone.
    pub retry_after: Duration,
}

impl Endpoint {
    /// Reads its secret, so that a mistake stops the start instead of losing the first notice.
    pub fn load(
        config: &Webhook,
        format: WebhookFormat,
        own_tenant: &str,
    ) -> Result<Self, Failure> {
        let origin = config.url.origin().ascii_serialization();
        let refuse =
            |why: String| Failure::invalid(format!("The webhook to {origin} is unusable: {why}"));

        let mut url = config.url.clone();
        let receiver = match format {
            WebhookFormat::Json => {
                let weak = "its secret is not 24 or more bytes in base64. `openssl rand -base64 32` makes one.";
                let signer = Signer::parse(&secret(config).map_err(refuse)?);
                Receiver::Own(signer.ok_or_else(|| refuse(weak.into()))?)
            }
            WebhookFormat::Ntfy => {
                let nameless =
                    "its `url` must end with a topic of up to 64 letters, digits, - and _.";
                let (server, topic) = split_topic(&url).ok_or_else(|| refuse(nameless.into()))?;
                url = server;
                Receiver::Ntfy { topic }
            }
            WebhookFormat::Slack => Receiver::Slack,
        };

        let client = client(config).map_err(|error| {
            let why = root_cause(error.as_ref());
            let advice = "Check `ca_file`, or install the system's CA certificates.";
            refuse(format!("{why}. {advice}"))
        })?;
        let tenant = config.tenant.as_deref().unwrap_or(own_tenant).to_owned();
        Ok(Self {
            config: Webhook {
                url,
                ..config.clone()
            },
            tenant,
            receiver,
            client,
            gets_cards: false,
        })
    }

    pub(super) fn tenant(&self) -> &str {
        &self.tenant
    }

    pub(super) fn wants(&self, notice: &Notice) -> bool {
        let (events, profiles) = (self.config.events.as_ref(), self.config.profiles.as_ref());
        notice.about.tenant == self.tenant
            && events.is_none_or(|events| events.contains(&notice.event))
            && profiles.is_none_or(|profiles| profiles.contains(&notice.about.profile))
    }

    pub(super) fn body(&self, notice: &Notice, console_url: Option<&str>) -> String {
        let message = || notice.message(console_url, self.gets_cards);
        match &self.receiver {
            Receiver::Own(_) => notice.body(console_url, self.gets_cards),
            Receiver::Ntfy { topic } => message().for_ntfy(topic).to_string(),
            Receiver::Slack => message().for_slack().to_string(),
        }
    }

    /// Each attempt has its own timestamp and signature, since receivers refuse old ones as
    /// replays.
    pub(super) async fn post(&self, id: &str, body: &str) -> Result<(), DeliveryError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let timestamp = now.as_secs();
        let request = self.client.post(self.config.url.clone());
        let mut request = request.header(header::CONTENT_TYPE, "application/json");
        if let Receiver::Own(signer) = &self.receiver {
            request = request
                .header("webhook-id", id)
                .header("webhook-timestamp", timestamp)
                .header("webhook-signature", signer.sign(id, timestamp, body));
        }

        let sent = request.body(body.to_owned()).send().await;
        let response = sent.map_err(|error| DeliveryError {
            why: root_cause(&error.without_url()),
            permanent: false,
            retry_after: Duration::ZERO,
        })?;
        if response.status().is_success() {
            return Ok(());
        }

        let asked = response.headers().get(header::RETRY_AFTER);
        let asked = asked.and_then(|value| value.to_str().ok()?.parse().ok());
        Err(DeliveryError {
            why: format!("it answered {}", response.status()),
            permanent: response.status() == StatusCode::GONE,
            retry_after: Duration::from_secs(asked.unwrap_or_default()),
        })
    }
}

/// Only the origin, because chat services put a credential in the path.
impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.config.url.origin().ascii_serialization())
    }
}

fn secret(config: &Webhook) -> Result<String, String> {
    if let Some(path) = &config.secret_file {
        return std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read {}: {error}.", path.display()));
    }
    let name = config.secret_env.as_deref().unwrap_or_default();
    std::env::var(name).map_err(|_| format!("the environment variable {name} is not set."))
}

fn client(config: &Webhook) -> Result<Client, Box<dyn Error>> {
    countersign_proto::credentials::install_crypto();
    let mut builder = Client::builder()
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .timeout(TIMEOUT);
    if is_loopback(&config.url) {
        builder = builder.no_proxy();
    }
    if let Some(path) = &config.ca_file {
        let pem = std::fs::read(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let authorities = Certificate::from_pem_bundle(&pem)?;
        if authorities.is_empty() {
            return Err(format!("{} holds no PEM certificate", path.display()).into());
        }
        builder = builder.tls_certs_only(authorities);
    } else if config.url.scheme() == "http" {
        // So that it also works on a system without CA certificates.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder.build()?)
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
