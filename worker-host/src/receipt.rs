//! The three things that the host can say about an invocation.

use countersign_proto::Failure;
use countersign_proto::v1::{Dispatch, Outcome, Receipt};

pub fn succeeded() -> Receipt {
    with(Dispatch::Dispatched, None)
}

/// No input was sent.
pub fn refused(failure: Failure) -> Receipt {
    with(Dispatch::NotDispatched, Some(failure))
}

/// The host cannot tell what became of its input.
pub fn unknown(failure: Failure) -> Receipt {
    Receipt {
        unknown: true,
        ..with(Dispatch::MaybeDispatched, Some(failure))
    }
}

fn with(dispatch: Dispatch, failure: Option<Failure>) -> Receipt {
    let outcome = Outcome {
        dispatch: dispatch.into(),
        failure,
        ..Outcome::default()
    };
    Receipt {
        outcome: Some(outcome),
        ..Receipt::default()
    }
}
