//! The one table of the kinds of action, with all about each that does not depend on its fields.

use serde::{Deserialize, Serialize};

use crate::v1::action::Kind;

/// How an action bears on the page, which decides whose doing a later request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gesture {
    /// It causes nothing.
    Passive,
    /// It loads or scrolls a page, which then acts by itself.
    Browsing,
    /// The page may respond to it late.
    Input,
}

macro_rules! verbs {
    ($($verb:ident $name:literal $gesture:ident $has_element:literal $($twin:ident)?;)*) => {
        /// A kind of action, as a rule names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
        pub enum Verb {
            $(#[serde(rename = $name)] $verb,)*
        }

        pub(crate) const NAMES: &[&str] = &[$($name),*];

        impl Kind {
            /// The name of the action in the proto, in rules and in the audit log.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$verb(_) => $name,)* }
            }

            #[doc(hidden)]
            pub fn verb(&self) -> Verb {
                match self { $(Self::$verb(_) => Verb::$verb,)* }
            }
        }

        impl Verb {
            pub fn gesture(self) -> Gesture {
                match self { $(Self::$verb => Gesture::$gesture,)* }
            }

            /// Whether it is done to an element, whose role and name a rule can match.
            pub fn has_element(self) -> bool {
                match self { $(Self::$verb => $has_element,)* }
            }

            /// Another way to do the same. A rule that holds that back holds this back too.
            pub(crate) fn twin(self) -> Option<Self> {
                match self { $(Self::$verb => [$(Self::$twin)?].into_iter().next(),)* }
            }
        }
    };
}

verbs! {
    // verb    name          gesture   element  twin
    Navigate   "navigate"    Browsing  false;
    Back       "back"        Browsing  false;
    Forward    "forward"     Browsing  false;
    Reload     "reload"      Browsing  false;
    Click      "click"       Input     true     Check;
    Fill       "fill"        Input     true;
    Select     "select"      Input     true     Click;
    Press      "press"       Input     true     Click;
    Scroll     "scroll"      Browsing  true;
    Dialog     "dialog"      Input     false;
    Hover      "hover"       Input     true;
    Check      "check"       Input     true     Click;
    Drag       "drag"        Input     true     Click;
    FillForm   "fill_form"   Input     true;
    Wait       "wait"        Passive   false;
    OpenTab    "open_tab"    Browsing  false    Navigate;
    SelectTab  "select_tab"  Passive   false;
    CloseTab   "close_tab"   Input     false;
    Upload     "upload"      Input     true     Click;
    Download   "download"    Input     true     Click;
    Emulate    "emulate"     Browsing  false;
    Drop       "drop"        Input     true     Click;
    Evaluate   "evaluate"    Input     false;
    Type       "type"        Input     true;
}
