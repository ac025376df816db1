//! A channel to the broker, and the one place that decides whether a call is sent again.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use countersign_proto::{renewal, trace};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

use crate::{Credentials, Failure, Reason, Result};

const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_millis(500))
    .without_max_times();

/// A mutual-TLS connection to a broker. It reconnects and renews its certificate by itself, and
/// clones share it.
#[derive(Clone, Debug)]
pub struct Connection {
    channel: watch::Receiver<Channel>,
    retry_timeout: Duration,
    _renewing: Arc<AbortOnDropHandle<()>>,
}

impl Connection {
    /// Connects to the broker at `address`, which is `HOST:PORT`.
    pub async fn open(address: &str, credentials: &Credentials) -> Result<Self> {
        let (mut held, mut channel) = (credentials.clone(), credentials.connect(address).await?);
        // Here and now, since a short-lived program would be gone before the task below first
        // looks.
        if renewal::is_due(&held, channel.clone()).await {
            match renewal::renew(&held, channel.clone()).await {
                Ok(next) if next.principal() == held.principal() => {
                    (channel, held) = (next.connect(address).await?, next);
                    // A broker that rotates its CA waits to hear of the new certificate.
                    renewal::is_due(&held, channel.clone()).await;
                }
                Ok(_) => {}
                // The caller's own call is about to say so.
                Err(failure) if failure.reason() == Reason::Denied => {}
                Err(failure) => tracing::warn!("The certificate is not renewed yet. {failure}"),
            }
        }
        let ((replace, channel), address) = (watch::channel(channel), address.to_owned());
        let renewing = async move {
            renewal::keep_fresh(held, &address, |next| drop(replace.send(next))).await
        };
        Ok(Self {
            channel,
            retry_timeout: RETRY_TIMEOUT,
            _renewing: Arc::new(AbortOnDropHandle::new(tokio::spawn(renewing))),
        })
    }

    /// Sets how long a call keeps trying while the broker cannot be reached. The default is ten
    /// seconds.
    #[must_use]
    pub fn with_retry_timeout(mut self, timeout: Duration) -> Self {
        self.retry_timeout = timeout;
        self
    }

    #[deprecated(note = "use `with_retry_timeout`")]
    #[must_use]
    pub fn with_patience(self, timeout: Duration) -> Self {
        self.with_retry_timeout(timeout)
    }

    /// The channel, for use with the generated clients in [`crate::v1`]. Ask again for each call: a
    /// renewed certificate brings a new channel.
    pub fn channel(&self) -> Channel {
        self.channel.borrow().clone()
    }

    /// Sends a call that must not be repeated.
    pub(crate) async fn once<M, T, F>(
        &self,
        message: M,
        send: impl FnOnce(Channel, tonic::Request<M>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<tonic::Response<T>, tonic::Status>>,
    {
        let mut request = tonic::Request::new(message);
        let parent = trace::current();
        if let Some(parent) = parent.parse().ok().filter(|_| !parent.is_empty()) {
            request.metadata_mut().insert(trace::TRACEPARENT, parent);
        }
        // Boxed, because tonic's futures are large and would add up in every caller.
        Ok(Box::pin(send(self.channel(), request)).await?.into_inner())
    }

    /// Sends a call whose repetition changes nothing, again and unaltered while the broker is out
    /// of reach. A failure that follows a lost attempt has the detail [`REPEATED`].
    pub(crate) async fn repeating<M: Clone, T, F>(
        &self,
        message: M,
        send: impl Fn(Channel, tonic::Request<M>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<tonic::Response<T>, tonic::Status>>,
    {
        let mut pauses = BACKOFF.build();
        let mut first_loss: Option<Instant> = None;
        loop {
            let mut failure = match self.once(message.clone(), &send).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            if first_loss.is_some() {
                failure.details.insert(REPEATED.into(), "true".into());
            }
            let waited = first_loss.get_or_insert_with(Instant::now).elapsed();
            if failure.reason() != Reason::BrokerUnavailable || waited >= self.retry_timeout {
                return Err(failure);
            }
            tokio::time::sleep(pauses.next().ok_or(failure)?).await;
        }
    }
}

pub(crate) const REPEATED: &str = "repeated";

/// Makes a call over a client's connection: `rpc!(agent.repeating, Service::method, request)`. With
/// a bare connection, write `rpc!(on connection, repeating, ...)`.
macro_rules! rpc {
    ($client:ident.$how:ident, $($call:tt)+) => {
        rpc!(on $client.connection, $how, $($call)+)
    };
    (on $connection:expr, $how:ident, $service:ident::$method:ident, $message:expr) => {
        $connection.$how($message, |channel, request| async move {
            $service::new(channel).max_decoding_message_size(64 << 20).$method(request).await
        })
        .await
    };
}
pub(crate) use rpc;

/// A part of an answer that the protocol requires.
pub(crate) fn required<T>(part: Option<T>) -> Result<T> {
    let why = "The broker's answer is incomplete. Check that its version matches this client's.";
    part.ok_or_else(|| Failure::internal(why))
}
