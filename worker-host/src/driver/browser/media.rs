//! What a tab's media queries are told in place of the truth. Chromium replaces it whole each time.

use std::collections::BTreeMap;

use countersign_proto::v1::Emulate;

use crate::cdp::command::{MediaFeature, SetMedia};

#[derive(Default)]
pub struct Media(BTreeMap<&'static str, String>);

impl Media {
    pub fn change(&mut self, emulate: &Emulate) {
        for (name, _, given) in emulate.queries() {
            self.0.extend(given.map(|value| (name, value.to_owned())));
        }
    }

    pub fn is_emulated(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn command(&self) -> SetMedia {
        let mut features = self.0.clone();
        let media = features.remove("media").unwrap_or_default();
        let features = features
            .into_iter()
            .map(|(name, value)| MediaFeature { name, value });
        SetMedia {
            media,
            features: features.collect(),
        }
    }
}
