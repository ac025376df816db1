//! The signals by which a process is told to stop or to reload, and by which it tells that it has
//! started.

use countersign_client::{Failure, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM and SIGINT. They are caught from the moment that this is made.
pub struct Stop(Signal, Signal);

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self(
            catch(SignalKind::terminate())?,
            catch(SignalKind::interrupt())?,
        ))
    }

    pub async fn requested(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

/// SIGHUP.
pub fn reloads() -> Result<Signal> {
    catch(SignalKind::hangup())
}

/// Turns a write beyond `ulimit -f` from the end of the process into an error, which is handled
/// like a full disk.
pub fn survive_file_size_limit() -> Result<()> {
    catch(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).map(drop)
}

/// Ends the start of a unit with `Type=notify`, so that what follows `systemctl start` finds the
/// service there.
pub fn tell_systemd_ready() {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let sent = std::os::unix::net::UnixDatagram::unbound()
        .and_then(|socket| socket.send_to(b"READY=1", path));
    if let Err(error) = sent {
        tracing::warn!("Cannot tell systemd that the service is ready: {error}.");
    }
}

fn catch(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Failure::internal(format!("Cannot listen for signals: {error}.")))
}
