//! A TCP relay that can slow, stall and cut the connections through it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// How to pass on, and the count of what was let through.
type Gate = (watch::Receiver<Flow>, Arc<AtomicUsize>);

#[derive(Clone, Copy, Default)]
struct Flow {
    stalled: bool,
    lag: Duration,
}

pub struct Relay {
    pub address: String,
    flow: watch::Sender<Flow>,
    passed: Arc<AtomicUsize>,
    connections: Arc<Mutex<JoinSet<Option<()>>>>,
    _listener: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (flow, watching) = watch::channel(Flow::default());
        let connections = Arc::<Mutex<JoinSet<_>>>::default();
        let passed = Arc::<AtomicUsize>::default();
        let (target, accepted, gate) = (
            target.to_owned(),
            connections.clone(),
            (watching, passed.clone()),
        );
        let accepting = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                accepted
                    .lock()
                    .unwrap()
                    .spawn(join(near, target.clone(), gate.clone()));
            }
        });
        Self {
            address,
            flow,
            passed,
            connections,
            _listener: AbortOnDropHandle::new(accepting),
        }
    }

    /// While stalled it passes nothing on, and afterwards it delivers what it held back.
    pub fn stall(&self, stalled: bool) {
        self.flow.send_modify(|flow| flow.stalled = stalled);
    }

    /// Delays all that passes, in each direction.
    pub fn lag(&self, lag: Duration) {
        self.flow.send_modify(|flow| flow.lag = lag);
    }

    /// How much has passed so far, in both directions.
    pub fn bytes(&self) -> usize {
        self.passed.load(Ordering::Relaxed)
    }

    /// Closes every connection, and loses what was under way.
    pub fn cut(&self) {
        *self.connections.lock().unwrap() = JoinSet::new();
    }
}

async fn join(near: TcpStream, target: String, gate: Gate) -> Option<()> {
    let far = TcpStream::connect(target).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
    tokio::select! {
        ended = pass(from_near, to_far, gate.clone()) => ended,
        ended = pass(from_far, to_near, gate) => ended,
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    (mut flow, passed): Gate,
) -> Option<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = from
            .read(&mut buffer)
            .await
            .ok()
            .filter(|count| *count > 0)?;
        let Flow { lag, .. } = *flow.wait_for(|flow| !flow.stalled).await.ok()?;
        if !lag.is_zero() {
            tokio::time::sleep(lag).await;
        }
        to.write_all(&buffer[..count]).await.ok()?;
        passed.fetch_add(count, Ordering::Relaxed);
    }
}
