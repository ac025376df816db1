//! Finds the page's own request behind one that waits for approval.
//!
//! They are two if a service worker passes the request on, and the browser may tell of either
//! first.

use std::collections::HashSet;

use super::tabs::Tabs;

#[derive(Default)]
pub struct Holds {
    ids: HashSet<String>,
    holds: Vec<Hold>,
}

struct Hold {
    network_id: String,
    url: String,
    /// The id by which a document knows the request, if that is another.
    behind: Option<String>,
}

impl Holds {
    /// The network ids of the requests that wait for approval.
    pub fn ids(&self) -> &HashSet<String> {
        &self.ids
    }

    pub fn hold(&mut self, network_id: &str, url: &str, tabs: &Tabs) {
        for hold in &mut self.holds {
            hold.behind.take_if(|id| id == network_id);
        }
        self.ids.insert(network_id.to_owned());
        self.holds.push(Hold {
            network_id: network_id.to_owned(),
            url: url.to_owned(),
            behind: None,
        });
        self.pair(tabs);
    }

    /// Gives the id by which the page knows the request.
    pub fn let_go(&mut self, network_id: &str) -> String {
        self.ids.remove(network_id);
        let behind = self
            .holds
            .extract_if(.., |hold| hold.network_id == network_id)
            .last()
            .and_then(|hold| hold.behind);
        let known_as = behind.unwrap_or_else(|| network_id.to_owned());
        self.ids.remove(&known_as);
        known_as
    }

    pub(super) fn request_failed(&mut self, network_id: &str) {
        self.ids.remove(network_id);
    }

    pub(super) fn pair(&mut self, tabs: &Tabs) {
        for hold in self.holds.iter_mut().filter(|hold| hold.behind.is_none()) {
            let mut all = tabs.iter().map(|tab| &tab.traffic);
            if !all
                .clone()
                .any(|traffic| traffic.is_a_documents(&hold.network_id))
            {
                hold.behind =
                    all.find_map(|traffic| traffic.unanswered_write_to(&hold.url, &self.ids));
                self.ids.extend(hold.behind.clone());
            }
        }
    }
}
