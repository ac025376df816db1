//! What every implementation of the ledger must do.

mod commits;
mod history;
mod indexes;
mod leases;
mod members;

use std::time::{Duration, SystemTime};

use countersign_broker::ledger::*;
use countersign_proto::ids::{ActionId, ArtifactId, SessionId};
use countersign_proto::time::timestamp;
use countersign_proto::v1::{
    Artifact, AuditEntry, Invocation, InvocationState, PreparedAction, Reason, Session,
    SessionState,
};
use futures_util::future::join_all;

pub use self::commits::*;
pub use self::history::*;
pub use self::indexes::*;
pub use self::leases::*;
pub use self::members::*;
use crate::rig::refusal;

/// Makes a test of each case. `$open` gives a new ledger, after whatever it needs kept alive.
macro_rules! conformance {
    ($open:ident) => {
        conformance!(
            $open,
            one_of_many_racing_writers_wins,
            a_refused_change_leaves_no_trace,
            an_older_link_is_fenced_off,
            a_refusal_among_simultaneous_changes_is_only_its_own,
            an_invocation_can_change_and_be_found_after_thousands_more,
            a_persistent_profile_is_leased_to_one_session,
            the_indexes_follow_the_records,
            a_request_id_stays_taken_among_thousands,
            each_tenant_has_one_unbroken_chain,
            what_was_pruned_does_not_count_towards_the_size,
            each_users_sign_in_has_a_lease_of_its_own,
            pruning_spares_what_is_live_and_keeps_the_chain,
            a_delegation_is_spent_with_its_change_or_not_at_all,
            members_advance_one_revision_at_a_time_and_restrictions_outlive_pruning,
        );
    };
    ($open:ident, $($case:ident,)*) => {
        mod $open {
            $(#[tokio::test]
            async fn $case() {
                let (_storage, ledger) = super::$open().await;
                crate::ledger::$case(&ledger).await;
            })*
        }
    };
}
pub(crate) use conformance;

const ALL: Page = Page {
    before: None,
    limit: 100,
};

pub fn session() -> SessionRecord {
    let session = Session {
        session_id: SessionId::generate().to_string(),
        tenant: "t".into(),
        host: "h".into(),
        profile: "p".into(),
        state: SessionState::Ready.into(),
        revision: 1,
        ..Default::default()
    };
    SessionRecord {
        session,
        ..Default::default()
    }
}

fn ended(mut record: SessionRecord, at: SystemTime) -> SessionRecord {
    record.session.set_state(SessionState::Closed);
    record.session.end_time = Some(timestamp(at));
    record.session.revision += 1;
    record
}

pub fn invocation(
    session: &SessionRecord,
    request_id: &str,
    state: InvocationState,
) -> InvocationRecord {
    let (action_id, session_id) = (
        ActionId::generate().to_string(),
        session.session.session_id.clone(),
    );
    let prepared = PreparedAction {
        tenant: "t".into(),
        session_id,
        request_id: request_id.into(),
        ..Default::default()
    };
    let invocation = Invocation {
        action_id,
        prepared: Some(prepared),
        state: state.into(),
        revision: 1,
        ..Default::default()
    };
    InvocationRecord {
        invocation,
        ..Default::default()
    }
}

fn moved(mut record: InvocationRecord, state: InvocationState) -> InvocationRecord {
    record.invocation.set_state(state);
    record.invocation.revision += 1;
    record
}

fn of_session(record: &SessionRecord) -> Change {
    Change {
        session: Some(record.clone()),
        ..Default::default()
    }
}

fn of_invocations(records: &[&InvocationRecord]) -> Change {
    Change {
        invocations: records.iter().copied().cloned().collect(),
        ..Default::default()
    }
}

fn audited(tenant: &str, at: SystemTime, change: Change) -> Change {
    let details = [("text".to_owned(), "a NUL \0 and 李".to_owned())].into();
    let entry = AuditEntry {
        tenant: tenant.into(),
        time: Some(timestamp(at)),
        details,
        ..Default::default()
    };
    Change {
        audit: vec![entry],
        ..change
    }
}
