//! Typed ids. They sort by the time they were made, and are safe as file names.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::text::quoted;
use crate::{Failure, Reason};

macro_rules! id {
    ($name:ident, $prefix:literal, $noun:literal) => {
        #[doc = concat!("Names one ", $noun, ": `", $prefix, "` and 32 hexadecimal digits.")]
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn generate() -> Self {
                Self(format!("{}{}", $prefix, Uuid::now_v7().simple()))
            }

            /// An id that was checked before it was stored. Outside input goes through `parse`.
            #[doc(hidden)]
            pub fn from_stored(id: &str) -> Self {
                Self(id.to_owned())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// The answer for an id that names nothing, or something that the caller may not see.
            pub fn not_found(&self) -> Failure {
                not_found($noun, &self.0)
            }
        }

        impl FromStr for $name {
            type Err = Failure;

            fn from_str(text: &str) -> Result<Self, Failure> {
                if text.is_empty() {
                    return Err(Failure::invalid(concat!("The ", $noun, " id is missing.")));
                }
                match text.strip_prefix($prefix) {
                    Some(digits)
                        if digits.len() == 32 && digits.bytes().all(|b| b.is_ascii_hexdigit()) =>
                    {
                        Ok(Self(text.to_owned()))
                    }
                    _ => Err(not_found($noun, text)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    };
}

id!(SessionId, "ses_", "session");
id!(ActionId, "act_", "action");
id!(ArtifactId, "art_", "artifact");
id!(GrantId, "grt_", "grant");

/// 244 bits from the system's random source, as 64 hexadecimal digits.
pub fn random_token() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

fn not_found(noun: &str, id: &str) -> Failure {
    let message = format!(
        "There is no {noun} {} for this caller. Check the id, and the identity and owner.",
        quoted(id)
    );
    Failure::new(Reason::NotFound, message).with("missing", noun)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_of_the_right_kind_parse() {
        let id = ActionId::generate();
        assert_eq!(id.as_str().parse(), Ok(id.clone()));
        assert!(id.as_str().parse::<SessionId>().is_err());
        assert!(
            "art_../../../../../../../../etc/pass"
                .parse::<ArtifactId>()
                .is_err()
        );
        assert!(id < ActionId::generate());
    }
}
