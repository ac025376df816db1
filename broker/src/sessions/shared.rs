//! The budgets and lasting grants that sessions share: which of them a step needs, and whose turn
//! it is to spend.

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::subject::Subject;
use countersign_proto::time::system_time;
use countersign_proto::v1::{Grant, Session};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::Sessions;
use crate::ledger::DelegationRecord;
use crate::machine::{Addendum, Event};

type Turn = Arc<tokio::sync::Mutex<()>>;

/// One lock for each tenant and profile. The ledger alone keeps a budget from being overspent;
/// this only keeps one broker's sessions from failing one another's commits.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<(String, String), Turn>>);

impl Turns {
    pub async fn take(&self, session: &Session) -> OwnedMutexGuard<()> {
        let key = (session.tenant.clone(), session.profile.clone());
        let turn = Arc::clone(self.0.lock().entry(key).or_default());
        turn.lock_owned().await
    }
}

impl Sessions {
    /// Whether nothing has voided a lasting grant since it was made.
    pub fn is_in_force(&self, tenant: &str, grant: &Grant) -> bool {
        let (admission, policy) = (self.access.admission(), self.policy());
        let since = system_time(grant.create_time);
        let is_revoked = |role, name| admission.has_revoked(tenant, role, name, since);

        let profile = policy.get(&grant.profile);
        profile.is_some_and(|it| it.admits_name(tenant, Role::Approver, &grant.approver))
            && !is_revoked(Role::Approver, &grant.approver)
            && !is_revoked(Role::Agent, &grant.agent)
    }

    /// The shared records as they now are, if the event could turn on them.
    pub(super) async fn shared_records(
        &self,
        session: &Session,
        event: &Event,
        addendum: &Addendum,
    ) -> Result<Option<Vec<DelegationRecord>>, Failure> {
        let policy = self.policy();
        let profile = policy.get(&session.profile);
        let is_needed = match (event, addendum) {
            (Event::Propose(proposal), _) => match proposal.binding.subject() {
                Some(Subject::Action(kind)) => {
                    kind.url().is_some() && profile.is_some_and(|it| it.asks_about_origins())
                }
                Some(Subject::Write(_)) | None => true,
            },
            (_, Addendum::Terms(terms)) => terms.wants_grant(),
            (_, Addendum::None | Addendum::Revoke { .. }) => false,
        };
        if !is_needed {
            return Ok(None);
        }

        let tenant = &session.tenant;
        let grants = DelegationRecord::grants_of(&session.profile, &session.agent);
        let (mut records, budgets) = tokio::try_join!(
            self.ledger.delegations(tenant, &grants),
            self.budget_records(tenant, &session.profile),
        )?;
        records.retain(|it| {
            it.grant
                .as_ref()
                .is_some_and(|it| self.is_in_force(tenant, it))
        });
        records.extend(budgets);
        Ok(Some(records))
    }

    /// All that the accounts of the profile's budgets are made from.
    pub async fn budget_records(
        &self,
        tenant: &str,
        profile: &str,
    ) -> Result<Vec<DelegationRecord>, Failure> {
        let accounts = format!("{}{profile}/", DelegationRecord::BUDGETS);
        let (accounts, restored) = tokio::try_join!(
            self.ledger.delegations(tenant, &accounts),
            self.ledger.delegations(tenant, DelegationRecord::RESTORED),
        )?;
        Ok([accounts, restored].concat())
    }
}
