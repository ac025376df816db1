//! The one error type, and its form on the wire: a gRPC status with a `google.rpc.ErrorInfo`.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::dispatch::EXPLANATION;
use crate::limits::FAILURE_BYTES;
use crate::text::clip;
use crate::{Failure, Reason};

const DOMAIN: &str = "countersign";

impl Failure {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self {
            reason: reason.into(),
            message: clip(message.as_ref(), FAILURE_BYTES),
            details: Default::default(),
        }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(Reason::Invalid, message)
    }

    pub fn internal(message: impl AsRef<str>) -> Self {
        Self::new(Reason::Internal, message)
    }

    /// Adds a value for programs.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.details.insert(key.to_owned(), value.to_string());
        self
    }
}

impl Reason {
    /// The name in an `ErrorInfo`, such as `NOT_FOUND`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches("REASON_")
    }

    pub fn code(self) -> Code {
        match self {
            Self::Busy | Self::StoreFull => Code::ResourceExhausted,
            Self::Conflict => Code::Aborted,
            Self::Denied => Code::PermissionDenied,
            Self::NotFound => Code::NotFound,
            Self::Invalid => Code::InvalidArgument,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::Canceled => Code::Cancelled,
            Self::HostUnavailable | Self::BrokerUnavailable => Code::Unavailable,
            Self::Timeout | Self::PageHung => Code::DeadlineExceeded,
            Self::Unspecified | Self::Internal => Code::Internal,
            Self::Stale
            | Self::ApprovalRequired
            | Self::DriverIncompatible
            | Self::DriverRejected
            | Self::HostLost
            | Self::Expired
            | Self::DryRun
            | Self::NotInControl
            | Self::SessionEnded
            | Self::TabCrashed
            | Self::BrowserCrashed
            | Self::DialogOpen => Code::FailedPrecondition,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl Error for Failure {}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let reason = failure.reason();
        let mut metadata: HashMap<String, String> = failure.details.into_iter().collect();
        // The trailers have no room for one more copy of the message.
        metadata.remove(EXPLANATION);
        let details = ErrorDetails::with_error_info(reason.name(), DOMAIN, metadata);
        let message = clip(&failure.message, FAILURE_BYTES);
        Self::with_error_details(reason.code(), message, details)
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info();
        if let Some(info) = info.filter(|info| info.domain == DOMAIN) {
            let reason = Reason::from_str_name(&format!("REASON_{}", info.reason))
                .unwrap_or(Reason::Internal);
            return Self {
                details: info.metadata.into_iter().collect(),
                ..Self::new(reason, status.message())
            };
        }
        match status.code() {
            Code::OutOfRange => {
                Self::invalid(format!("The message is too large: {}", status.message()))
            }
            Code::Unimplemented => Self::new(
                Reason::DriverIncompatible,
                "The server does not know this call. Check the address, or upgrade the broker.",
            ),
            _ => from_transport(&status),
        }
    }
}

/// Explains an error that came from the connection rather than from the broker's own code.
pub(crate) fn from_transport(error: &(dyn Error + 'static)) -> Failure {
    let mut cause = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    let said = cause
        .downcast_ref::<Status>()
        .map_or_else(|| cause.to_string(), |status| status.message().to_owned());
    // h2 keeps only the text of an I/O error, so a TLS alert cannot be told by its type.
    if said.contains("fatal alert") || said.contains("peer certificate") {
        let why = format!(
            "The TLS handshake with the broker failed ({said}). Use an unexpired identity from \
             this broker's CA (`countersign identity issue` makes one), and an address that the \
             broker's certificate names."
        );
        return Failure::new(Reason::Unauthenticated, why);
    }

    let remedy = "Check that it runs at this address; `countersign up` starts one.";
    let why = format!("The broker did not answer ({said}). {remedy}");
    Failure::new(Reason::BrokerUnavailable, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reason_survives_the_wire_with_its_details() {
        for reason in (1..).map_while(|number| Reason::try_from(number).ok()) {
            let failure = Failure::new(reason, "Total: 12,50 €").with("action_id", "act_1");
            assert_eq!(Failure::from(Status::from(failure.clone())), failure);
        }
    }

    #[test]
    fn a_long_message_is_cut_to_fit_the_trailers() {
        assert!(Failure::invalid("é".repeat(100_000)).message.len() <= FAILURE_BYTES);
    }
}
