//! The classifier's answers, each with its class and its reason in words.

use countersign_proto::policy::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(in crate::gate) enum Why {
    SafeMethod,
    Query,
    Preview,
    Search,
    Fetch,
    SocketSetUp,

    BeforeInput,
    NothingNew,
    Heartbeat,
    Layout,
    Bookkeeping,

    Telemetry,
    Report,
    Parting,
    DeniedBefore,

    Mutation,
    Token,
    Scripted,
    NoSign,
}

impl Why {
    pub(in crate::gate) fn class(self) -> Class {
        use Why::*;
        match self {
            SafeMethod | Query | Preview | Search | Fetch | SocketSetUp => Class::Read,
            BeforeInput | NothingNew | Heartbeat | Layout | Bookkeeping => Class::Own,
            Telemetry | Report | Parting => Class::Dispensable,
            DeniedBefore => Class::Denied,
            Mutation | Token | Scripted | NoSign => Class::Write,
        }
    }

    pub(in crate::gate) fn is_write(self) -> bool {
        self.class() == Class::Write
    }

    pub(in crate::gate) fn in_words(self) -> &'static str {
        match self {
            Self::SafeMethod => "its method only reads",
            Self::Query => "it is a GraphQL query",
            Self::Preview => "it is named as a preview or a check",
            Self::Search => "it is a search",
            Self::Fetch => "it is named as a call for data, and carries nothing typed",
            Self::SocketSetUp => "it sets up a socket or a subscription",
            Self::BeforeInput => "the page sent it before any input, with no sign of a change",
            Self::NothingNew => "the page sends it by itself, and it carries nothing new",
            Self::Heartbeat => "it is a heartbeat",
            Self::Layout => "it saves the page's layout, as the page did before any input",
            Self::Bookkeeping => "it follows an approved write, and carries nothing new",
            Self::Telemetry => "it looks like telemetry, and carries nothing typed",
            Self::Report => "it is the browser's report of a policy violation",
            Self::Parting => "the page sent it while it was being left, with no sign of a change",
            Self::DeniedBefore => "the page sent again what was not approved",
            Self::Mutation => "it is a GraphQL mutation",
            Self::Token => "it carries an anti-forgery token, which sites ask for on changes",
            Self::Scripted => "the agent's own script may have sent it, and it is no plain read",
            Self::NoSign => "nothing shows that it leaves the site as it is",
        }
    }
}
