//! Carries one connection's bytes, and ends it in a way that never makes the browser resend a write.
//!
//! Chromium takes a connection that closes before any reply for one that had gone stale, and sends
//! the request again on another. It does not do so after a protocol error. So when a site closes a
//! connection that may carry an unanswered write, the browser is given such an error instead.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::flights::{Flight, Flights};
use super::network::Stream;
use super::records::{LARGEST_RECORD, Records};
use super::socks::Destination;

const BUFFER_BYTES: usize = 32 << 10;
/// For the browser to report an answer that came just before the site closed the connection.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// For a site to close the socket after what looks like the end of TLS.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// For one side to close after the other has.
const LINGER_TIMEOUT: Duration = Duration::from_secs(30);
/// Chromium leaves an HTTP/2 connection 10 s after an unanswered ping, and resends what was on it.
const PING_SILENCE: Duration = Duration::from_secs(8);
/// Two lengths make it invalid, so that no page takes it for the site's answer.
const INVALID_RESPONSE: &[u8] = b"HTTP/1.1 502 \r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n";

pub(super) struct Tunnel<'a> {
    flights: &'a Flights,
    to: &'a Destination,
    secure: bool,
    exchange: Mutex<Exchange>,
}

#[derive(Default)]
struct Exchange {
    /// The writes that were under way when the browser sent something here.
    carried: Vec<Arc<Flight>>,
    /// Since when the site has said nothing to what the browser sent.
    silent_since: Option<Instant>,
    /// The last byte of what may be TLS's `close_notify`, without which the browser cannot read it.
    withheld: Option<u8>,
}

enum End {
    BrowserClosed,
    SiteClosed,
    Resend,
}

impl<'a> Tunnel<'a> {
    pub(super) fn new(flights: &'a Flights, to: &'a Destination, secure: bool) -> Self {
        Self {
            flights,
            to,
            secure,
            exchange: Mutex::default(),
        }
    }

    pub(super) async fn run(&self, browser: impl Stream, site: impl Stream) -> io::Result<()> {
        let (mut from_browser, mut to_browser) = tokio::io::split(browser);
        let (mut from_site, mut to_site) = tokio::io::split(site);

        // Nothing goes to the site after this, so whatever the browser sends later it may resend.
        let end = tokio::select! {
            biased;
            end = self.receive(&mut from_site, &mut to_browser) => end,
            end = self.send(&mut from_browser, &mut to_site) => end,
        };

        let must_fail = match end {
            End::BrowserClosed => {
                self.note_abandoned_writes();
                return close(from_site, to_site).await;
            }
            End::SiteClosed => self.has_lost_a_reply().await,
            End::Resend => true,
        };
        drop((from_site, to_site));

        let withheld = self.exchange.lock().withheld;
        if must_fail {
            tracing::debug!(
                port = self.to.port,
                "failed a connection, so that no write is sent again"
            );
            to_browser.write_all(&self.protocol_error(withheld)).await?;
        } else {
            to_browser.write_all(withheld.as_slice()).await?;
        }
        close(from_browser, to_browser).await
    }

    async fn send(
        &self,
        browser: &mut (impl AsyncRead + Unpin),
        site: &mut (impl AsyncWrite + Unpin),
    ) -> End {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(length @ 1..) = browser.read(&mut buffer).await {
            let Some(carried) = self.flights.depart(self.to) else {
                return End::Resend;
            };
            {
                let mut exchange = self.exchange.lock();
                exchange.carried = carried;
                exchange.silent_since.get_or_insert_with(Instant::now);
            }

            // A site may answer before it has read everything. The other half then sees the end.
            let _ = site.write_all(&buffer[..length]).await;
        }
        End::BrowserClosed
    }

    async fn receive(
        &self,
        site: &mut (impl AsyncRead + Unpin),
        browser: &mut (impl AsyncWrite + Unpin),
    ) -> End {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut records = Records::default();
        loop {
            let withholding = self.exchange.lock().withheld.is_some();
            let length = tokio::select! {
                read = site.read(&mut buffer) => match read {
                    Ok(length @ 1..) => length,
                    Ok(0) | Err(_) => return End::SiteClosed,
                },
                answered = timeout(CLOSE_TIMEOUT, self.all_answered()), if withholding => {
                    match answered {
                        Ok(()) => 0,
                        Err(_) => return End::SiteClosed,
                    }
                }
            };

            let mut bytes = &buffer[..length];
            let may_close = self.secure && records.may_close_after(bytes);
            let released = {
                let mut exchange = self.exchange.lock();
                let released = exchange.withheld.take();
                if let (true, [rest @ .., last]) = (may_close && exchange.carries_write(), bytes) {
                    (bytes, exchange.withheld) = (rest, Some(*last));
                }
                exchange.silent_since.take_if(|_| length > 0);
                released
            };

            for part in [released.as_slice(), bytes] {
                if browser.write_all(part).await.is_err() {
                    return End::BrowserClosed;
                }
            }
        }
    }

    /// Whether the browser, if it learnt that the site has closed, might send a write again.
    async fn has_lost_a_reply(&self) -> bool {
        let (carries_write, site_was_silent) = {
            let exchange = self.exchange.lock();
            (exchange.carries_write(), exchange.silent_since.is_some())
        };
        match (carries_write, site_was_silent) {
            (false, _) => false,
            (true, true) => true,
            // In the clear, any bytes after a request begin its answer. Under TLS they may be a
            // session ticket or another stream's, and only the browser can tell.
            (true, false) => {
                self.secure && timeout(REPORT_TIMEOUT, self.all_answered()).await.is_err()
            }
        }
    }

    fn note_abandoned_writes(&self) {
        let exchange = self.exchange.lock();
        let silence = exchange.silent_since.map(|since| since.elapsed());
        if self.secure && silence >= Some(PING_SILENCE) {
            exchange.carried.iter().for_each(|flight| flight.abandon());
        }
    }

    async fn all_answered(&self) {
        loop {
            let mut open = self.exchange.lock().carried.clone();
            open.retain(|flight| flight.is_open());
            if open.is_empty() {
                return;
            }
            join_all(open.iter().map(|flight| flight.ended.cancelled())).await;
        }
    }

    /// Under TLS, enough wrong bytes to spoil whichever record the browser is reading.
    fn protocol_error(&self, withheld: Option<u8>) -> Vec<u8> {
        if self.secure {
            vec![withheld.map_or(0, |byte| !byte); LARGEST_RECORD]
        } else {
            INVALID_RESPONSE.to_vec()
        }
    }
}

impl Exchange {
    fn carries_write(&self) -> bool {
        self.carried.iter().any(|flight| flight.is_open())
    }
}

/// Closing a socket with unread bytes would reset it, and the peer could lose what it was just sent.
async fn close(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    writer.shutdown().await?;
    let mut sink = tokio::io::sink();
    let drained = timeout(LINGER_TIMEOUT, tokio::io::copy(&mut reader, &mut sink)).await?;
    drained.map(drop)
}

#[cfg(test)]
mod tests {
    use tokio::io::DuplexStream;

    use super::*;

    const CLOSE_NOTIFY: [u8; 24] = *b"\x17\x03\x03\x00\x13nineteen bytes long";

    fn shop() -> Destination {
        Destination {
            host: url::Host::Domain("shop.test".into()),
            port: 443,
        }
    }

    /// The browser's end and the site's.
    fn connect(flights: &Arc<Flights>, secure: bool) -> (DuplexStream, DuplexStream) {
        let (browser, near) = tokio::io::duplex(1 << 16);
        let (far, site) = tokio::io::duplex(1 << 16);
        let flights = flights.clone();
        tokio::spawn(async move { Tunnel::new(&flights, &shop(), secure).run(near, far).await });
        (browser, site)
    }

    async fn ask(browser: &mut DuplexStream, site: &mut DuplexStream) {
        browser.write_u8(b'P').await.unwrap();
        assert_eq!(site.read_u8().await.unwrap(), b'P');
    }

    async fn rest_of(mut stream: DuplexStream) -> Vec<u8> {
        let mut rest = Vec::new();
        stream.read_to_end(&mut rest).await.unwrap();
        rest
    }

    #[tokio::test]
    async fn only_a_close_that_leaves_a_write_unanswered_becomes_an_error() {
        for (writing, reply, seen) in [
            (true, &b""[..], INVALID_RESPONSE),
            (true, b"HTTP/1.0 200\r\n\r\nok", b"HTTP/1.0 200\r\n\r\nok"),
            (false, b"", b""),
        ] {
            let flights = Arc::<Flights>::default();
            let _guard = writing.then(|| flights.begin(shop()));
            let (mut browser, mut site) = connect(&flights, false);

            ask(&mut browser, &mut site).await;
            site.write_all(reply).await.unwrap();
            drop(site);

            assert_eq!(rest_of(browser).await, seen);
        }
    }

    #[tokio::test]
    async fn a_connection_that_was_idle_during_a_write_closes_as_usual() {
        let flights = Arc::<Flights>::default();
        let (mut browser, mut site) = connect(&flights, true);
        ask(&mut browser, &mut site).await;

        let guard = flights.begin(shop());
        site.write_all(&CLOSE_NOTIFY).await.unwrap();
        drop(site);

        assert_eq!(rest_of(browser).await, CLOSE_NOTIFY);
        assert!(!guard.may_have_left());
    }

    #[tokio::test]
    async fn the_end_of_tls_is_readable_only_once_the_write_is_answered() {
        for answered in [true, false] {
            let flights = Arc::<Flights>::default();
            let mut guard = Some(flights.begin(shop()));
            let (mut browser, mut site) = connect(&flights, true);

            ask(&mut browser, &mut site).await;
            site.write_all(&CLOSE_NOTIFY).await.unwrap();
            browser.read_exact(&mut [0; 23]).await.unwrap();
            guard.take_if(|_| answered);
            drop(site);

            assert_eq!(rest_of(browser).await[0] == CLOSE_NOTIFY[23], answered);
        }
    }
}
