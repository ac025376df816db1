//! Whether an action ran, as a failure tells it to programs and to people.
//!
//! On the wire it is a detail of the failure, since an `ErrorInfo` carries nothing but strings. Only
//! this module writes and parses that detail.

use crate::Failure;
use crate::limits::FAILURE_BYTES;
use crate::text::clip;
use crate::v1::Dispatch;

const DISPATCH: &str = "dispatch";
/// The message without its verdict. As a detail, it is masked wherever the message is.
pub(crate) const EXPLANATION: &str = "explanation";

impl Dispatch {
    /// `not_dispatched`, `dispatched` or `maybe_dispatched`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotDispatched => "not_dispatched",
            Self::Dispatched => "dispatched",
            Self::MaybeDispatched | Self::Unspecified => "maybe_dispatched",
        }
    }

    fn verdict(self) -> &'static str {
        match self {
            Self::NotDispatched => "The action did not run.",
            Self::Dispatched => "Input did reach the page, so look before you repeat it.",
            Self::MaybeDispatched | Self::Unspecified => {
                "The action may have run, so look before you repeat it."
            }
        }
    }
}

impl Failure {
    /// Records whether the action ran, and leaves the message as it is.
    #[must_use]
    pub fn with_dispatch(self, dispatch: Dispatch) -> Self {
        self.with(DISPATCH, dispatch.name())
    }

    /// Whether the action ran, if the failure says. A value that is unknown here counts as doubt.
    pub fn dispatch(&self) -> Option<Dispatch> {
        let name = self.details.get(DISPATCH)?;
        let mut certain = [Dispatch::NotDispatched, Dispatch::Dispatched].into_iter();
        let named = certain.find(|dispatch| dispatch.name() == name);
        Some(named.unwrap_or(Dispatch::MaybeDispatched))
    }

    /// Records whether the action ran, and ends the message with the sentence that says so, in
    /// place of any earlier verdict.
    #[doc(hidden)]
    #[must_use]
    pub fn with_verdict(self, dispatch: Dispatch) -> Self {
        let mut failure = self.without_verdict();
        let verdict = dispatch.verdict();
        let explanation = clip(&failure.message, FAILURE_BYTES - verdict.len() - 1);

        failure.message = format!("{explanation} {verdict}");
        failure
            .with(EXPLANATION, explanation)
            .with_dispatch(dispatch)
    }

    /// The inverse of [`Self::with_verdict`], for a reader that words the verdict itself. A message
    /// that was edited since then stays whole.
    #[doc(hidden)]
    #[must_use]
    pub fn without_verdict(mut self) -> Self {
        if let Some(explanation) = self.details.remove(EXPLANATION)
            && let Some(dispatch) = self.dispatch()
            && self.message == format!("{explanation} {}", dispatch.verdict())
        {
            self.message = explanation;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::Dispatch::{Dispatched, MaybeDispatched, NotDispatched};
    use super::*;

    #[test]
    fn a_dispatch_survives_the_wire_and_an_unknown_one_is_doubt() {
        let failure = || Failure::invalid("Covered.");
        for dispatch in [NotDispatched, Dispatched, MaybeDispatched] {
            let status = tonic::Status::from(failure().with_dispatch(dispatch));
            assert_eq!(Failure::from(status).dispatch(), Some(dispatch));
        }
        assert_eq!(failure().dispatch(), None);
        let newer = failure().with("dispatch", "partly");
        assert_eq!(newer.dispatch(), Some(MaybeDispatched));
    }

    #[test]
    fn a_message_ends_with_its_latest_verdict_alone_however_long_it_is() {
        let first = Failure::invalid("Covered.").with_verdict(Dispatched);
        let mut second = first.with_verdict(NotDispatched);
        assert_eq!(second.message, "Covered. The action did not run.");
        assert_eq!(second.clone().without_verdict().message, "Covered.");

        second.message += " Scroll first.";
        assert_eq!(second.clone().without_verdict().message, second.message);

        let long = Failure::invalid("é".repeat(100_000)).with_verdict(NotDispatched);
        assert!(long.message.len() <= FAILURE_BYTES && long.message.ends_with("did not run."));
    }
}
