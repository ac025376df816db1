//! Finds the page's own request behind one that waits for approval.
//!
//! They are two if a service worker passes the request on, and the browser may tell of either
//! first.

use super::state::State;

pub struct Hold {
    network_id: String,
    url: String,
    /// The id by which a document knows the request, if that is another.
    behind: Option<String>,
}

impl State {
    pub fn hold(&mut self, network_id: &str, url: &str) {
        for hold in &mut self.holds {
            hold.behind.take_if(|id| id == network_id);
        }
        self.held.insert(network_id.to_owned());
        self.holds.push(Hold {
            network_id: network_id.to_owned(),
            url: url.to_owned(),
            behind: None,
        });
        self.pair_holds();
    }

    /// Gives the id by which the page knows the request.
    pub fn let_go(&mut self, network_id: &str) -> String {
        self.held.remove(network_id);
        let behind = self
            .holds
            .extract_if(.., |hold| hold.network_id == network_id)
            .last()
            .and_then(|hold| hold.behind);
        let known_as = behind.unwrap_or_else(|| network_id.to_owned());
        self.held.remove(&known_as);
        known_as
    }

    pub(super) fn pair_holds(&mut self) {
        for hold in self.holds.iter_mut().filter(|hold| hold.behind.is_none()) {
            let mut all = self.tabs.iter().map(|tab| &tab.traffic);
            if !all
                .clone()
                .any(|traffic| traffic.is_a_documents(&hold.network_id))
            {
                hold.behind =
                    all.find_map(|traffic| traffic.unanswered_write_to(&hold.url, &self.held));
                self.held.extend(hold.behind.clone());
            }
        }
    }
}
