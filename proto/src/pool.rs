//! What a host announces and a target asks for: labels and kinds of action.

use std::collections::BTreeMap;

use crate::Failure;
use crate::identity::check_name;

const MOST_LABELS: usize = 32;

/// Every kind of action in this version of the protocol.
pub const ACTIONS: &[&str] = crate::verb::NAMES;

/// Among a host's `features`: it enforces `approval = "write"` and `websockets = "refuse"`.
#[doc(hidden)]
pub const WRITE_FEATURE: &str = "write";

/// Among a host's `features`: it starts browsers with a profile's `BrowserSettings`.
#[doc(hidden)]
pub const BROWSER_SETTINGS_FEATURE: &str = "browser-settings";

/// Among a host's `features`: it keeps a saved browser for each user of a profile.
#[doc(hidden)]
pub const SIGN_INS_FEATURE: &str = "sign-ins";

/// A `labels` table of the configuration.
#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Labels(pub BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, String>> for Labels {
    type Error = Failure;

    fn try_from(labels: BTreeMap<String, String>) -> Result<Self, Failure> {
        if labels.len() > MOST_LABELS {
            let why = format!("There are over {MOST_LABELS} labels. Use fewer.");
            return Err(Failure::invalid(why));
        }
        for part in labels.iter().flat_map(|(key, value)| [key, value]) {
            check_name("label", part)?;
        }

        Ok(Self(labels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_actions_is_that_of_the_proto() {
        let pool = prost_reflect::DescriptorPool::decode(crate::DESCRIPTORS).unwrap();
        let action = pool.get_message_by_name("countersign.v1.Action").unwrap();
        assert_eq!(
            action
                .fields()
                .map(|field| field.name().to_owned())
                .collect::<Vec<_>>(),
            ACTIONS
        );
    }
}
