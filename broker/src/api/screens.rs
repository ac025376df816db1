//! The live view. Each viewer gets the newest frame, so a slow one skips frames and holds up
//! nobody.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use countersign_proto::Failure;
use countersign_proto::ids::SessionId;
use countersign_proto::v1::{Frame, ScreencastCall, call};
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::sessions::Handle;

pub type Screen = watch::Sender<Option<Frame>>;

/// The screens that somebody watches, by session.
#[derive(Default)]
pub struct Screens(Mutex<HashMap<SessionId, Weak<Screen>>>);

impl Screens {
    /// The session's frames until it ends. The host makes them only while such a stream is held.
    pub fn watch(
        &self,
        handle: &Arc<Handle>,
    ) -> impl Stream<Item = Result<Frame, Failure>> + use<> {
        let mut screens = self.0.lock();
        screens.retain(|_, screen| screen.strong_count() > 0);
        let watched = screens
            .get(&handle.id)
            .and_then(Weak::upgrade)
            .filter(|screen| !screen.is_closed());
        let mut frames = watched.map(|screen| screen.subscribe()).unwrap_or_else(|| {
            let (screen, frames) = watch::channel(None);
            let screen = Arc::new(screen);
            screens.insert(handle.id.clone(), Arc::downgrade(&screen));
            tokio::spawn(keep_casting(Arc::clone(handle), screen));
            frames
        });
        frames.mark_changed();
        stream::unfold(frames, |mut frames| async {
            loop {
                frames.changed().await.ok()?;
                let frame = frames.borrow_and_update().clone();
                if let Some(frame) = frame {
                    return Some((Ok(frame), frames));
                }
            }
        })
    }

    /// Where the host's frames go, if anybody watches.
    pub fn get(&self, session_id: &SessionId) -> Option<Arc<Screen>> {
        self.0.lock().get(session_id).and_then(Weak::upgrade)
    }
}

/// Asks the host for frames whenever it is not sending any, until the viewers or the session are
/// gone.
async fn keep_casting(handle: Arc<Handle>, screen: Arc<Screen>) {
    let asking = async {
        loop {
            // The host's stream holds the only other reference.
            if let (1, Ok(link)) = (Arc::strong_count(&screen), handle.link()) {
                let call = call::Kind::Screencast(ScreencastCall {});
                let _ = link
                    .ask(&handle.session(), Duration::from_secs(10), call)
                    .await;
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    let mut changes = handle.watch();
    tokio::select! {
        () = asking => {}
        () = screen.closed() => {}
        _ = changes.wait_for(|view| view.record.has_ended()) => {}
    }
}
