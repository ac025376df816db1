//! Applies the events of our own script: its worlds come and go, and its guard reports.

use serde::Deserialize;

use super::frames::Frames;
use crate::cdp::Event;
use crate::driver::acting::GuardMessage;
use crate::driver::cuts;
use crate::driver::redact::Redactor;
use crate::driver::script::{self, World};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    id: i64,
    name: String,
    unique_id: String,
    aux_data: ContextFrame,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContextFrame {
    frame_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScriptEvent {
    context: Option<Context>,
    execution_context_unique_id: String,
    name: String,
    payload: String,
}

pub fn world_created(frames: &mut Frames, human: bool, event: &Event<'_>) -> Option<()> {
    let context = event.parse::<ScriptEvent>()?.context;
    let context = context.filter(|context| context.name == script::WORLD_NAME)?;
    let world = World {
        session: event.session.clone(),
        unique_id: context.unique_id,
        context_id: context.id,
        notes: Default::default(),
    };

    if human {
        world.yield_to_person(true);
    }
    frames.world_created(&context.aux_data.frame_id, world);
    Some(())
}

pub fn worlds_destroyed(frames: &mut Frames, event: &Event<'_>) -> Option<()> {
    let unique_id = event.parse::<ScriptEvent>()?.execution_context_unique_id;
    frames.forget_worlds(event.session.id(), &unique_id);
    Some(())
}

/// What the guard has said, unless that is a secret, which only the redactor gets.
pub fn guard_message(redactor: &mut Redactor, event: &Event<'_>) -> Option<GuardMessage> {
    let call = event
        .parse::<ScriptEvent>()
        .filter(|call| call.name == script::BINDING_NAME)?;
    // The parser's error is left out of the log, since it could quote typed text.
    let dropped =
        |_: &serde_json::Error| tracing::debug!("dropped a malformed report of the guard");
    let payload = crate::cdp::repair(call.payload.as_bytes());
    let mut message = serde_json::from_str(&payload).inspect_err(dropped).ok()?;

    // A report of typing has no cuts, and the mask would be built anew for each key.
    if call.payload.contains(cuts::MARK.as_str()) {
        cuts::finish_all(&mut message, &redactor.mask());
    }
    if message["newSecret"] == true {
        redactor.finish_typing();
    }

    let message: GuardMessage = serde_json::from_value(message).inspect_err(dropped).ok()?;
    let Some(secret) = &message.secret else {
        return Some(message);
    };
    redactor.add_typed(secret);
    None
}
