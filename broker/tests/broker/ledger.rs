//! What every implementation of the ledger must do.

use std::time::{Duration, SystemTime};

use countersign_broker::ledger::*;
use countersign_proto::ids::{ActionId, ArtifactId, SessionId};
use countersign_proto::time::timestamp;
use countersign_proto::v1::{
    Artifact, AuditEntry, Invocation, InvocationState, PreparedAction, Reason, Session,
    SessionState,
};
use futures_util::future::join_all;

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

pub async fn one_of_many_racing_writers_wins(ledger: &dyn Ledger) {
    let session = session();
    ledger.commit(of_session(&session)).await.unwrap();
    let twins: Vec<_> = (0..20)
        .map(|_| invocation(&session, "r", InvocationState::Prepared))
        .collect();
    let results = join_all(
        twins
            .iter()
            .map(|twin| ledger.commit(of_invocations(&[twin]))),
    )
    .await;
    assert_eq!(results.iter().flatten().count(), 1);

    let winner = ledger
        .invocation_by_request(&session.session.session_id, "r")
        .await
        .unwrap()
        .unwrap();
    let accepted = moved(winner, InvocationState::Accepted);
    let results = join_all((0..20).map(|_| ledger.commit(of_invocations(&[&accepted])))).await;
    assert_eq!(results.iter().flatten().count(), 1);
    assert!(
        results
            .into_iter()
            .filter_map(Result::err)
            .all(|failure| failure.reason() == Reason::Conflict)
    );
}

pub async fn a_refused_change_leaves_no_trace(ledger: &dyn Ledger) {
    let session = session();
    let good = invocation(&session, "good", InvocationState::Prepared);
    let stale = moved(
        invocation(&session, "stale", InvocationState::Prepared),
        InvocationState::Accepted,
    );
    let change = Change {
        session: Some(session.clone()),
        ..of_invocations(&[&good, &stale])
    };
    assert_eq!(
        refusal(ledger.commit(audited("t", SystemTime::now(), change)).await),
        Reason::Conflict
    );
    assert_eq!(
        ledger.session(&session.session.session_id).await.unwrap(),
        None
    );
    assert_eq!(ledger.invocation(good.id()).await.unwrap(), None);
    assert_eq!(
        ledger.audit_chain("t").await.unwrap(),
        AuditChain::default()
    );
}

pub async fn an_older_link_is_fenced_off(ledger: &dyn Ledger) {
    let (older, newer) = (
        ledger.begin_link("t", "h").await.unwrap(),
        ledger.begin_link("t", "h").await.unwrap(),
    );
    let fenced = |epoch| Change {
        fence: Some(Fence {
            tenant: "t".into(),
            host: "h".into(),
            epoch,
        }),
        ..of_session(&session())
    };
    assert!(newer > older);
    assert_eq!(
        refusal(ledger.commit(fenced(older)).await),
        Reason::Conflict
    );
    ledger.commit(fenced(newer)).await.unwrap();
}

pub async fn a_persistent_profile_is_leased_to_one_session(ledger: &dyn Ledger) {
    let rivals: Vec<_> = (0..10)
        .map(|_| SessionRecord {
            persistent: true,
            ..session()
        })
        .collect();
    let results = join_all(rivals.iter().map(|rival| ledger.commit(of_session(rival)))).await;
    assert_eq!(results.iter().flatten().count(), 1);
    let holder = &rivals[results.iter().position(Result::is_ok).unwrap()];
    assert_eq!(
        ledger.lease("t", "p").await.unwrap().unwrap().session_id,
        holder.session.session_id
    );

    ledger
        .commit(of_session(&ended(holder.clone(), SystemTime::now())))
        .await
        .unwrap();
    assert_eq!(
        ledger.lease("t", "p").await.unwrap(),
        Some(Lease {
            host: "h".into(),
            session_id: String::new()
        })
    );
    ledger
        .commit(of_session(&SessionRecord {
            persistent: true,
            ..session()
        }))
        .await
        .unwrap();
}

pub async fn the_indexes_follow_the_records(ledger: &dyn Ledger) {
    let (older, newer) = (
        SessionRecord {
            request_key: "k".into(),
            ..session()
        },
        session(),
    );
    ledger.commit(of_session(&older)).await.unwrap();
    ledger.commit(of_session(&newer)).await.unwrap();
    assert_eq!(
        refusal(
            ledger
                .commit(of_session(&SessionRecord {
                    request_key: "k".into(),
                    ..session()
                }))
                .await
        ),
        Reason::Conflict
    );
    assert_eq!(
        ledger.session_by_request("k").await.unwrap().as_ref(),
        Some(&older)
    );
    assert_eq!(ledger.session_by_request("").await.unwrap(), None);

    let id = older.session.session_id.clone();
    let mut asking = invocation(&older, "z\0", InvocationState::Prepared);
    asking.invocation.approval_required = true;
    let running = invocation(&older, "\u{10ffff}a", InvocationState::Accepted);
    ledger
        .commit(of_invocations(&[&asking, &running]))
        .await
        .unwrap();
    assert_eq!(
        ledger
            .unsettled("t", Unsettled::AwaitingApproval)
            .await
            .unwrap(),
        std::slice::from_ref(&asking)
    );
    assert_eq!(
        ledger
            .unsettled("other", Unsettled::AwaitingApproval)
            .await
            .unwrap(),
        []
    );
    assert_eq!(
        ledger.unsettled("t", Unsettled::Open(&id)).await.unwrap(),
        [asking.clone(), running.clone()]
    );
    assert_eq!(
        ledger.invocations(&id, ALL).await.unwrap(),
        [running.clone(), asking.clone()]
    );
    assert_eq!(
        ledger
            .invocations(
                &id,
                Page {
                    before: Some(running.id().into()),
                    ..ALL
                }
            )
            .await
            .unwrap(),
        std::slice::from_ref(&asking)
    );

    let older = ended(older, SystemTime::now());
    ledger.commit(of_session(&older)).await.unwrap();
    assert_eq!(
        ledger.sessions("t", true, ALL).await.unwrap(),
        [newer.clone(), older.clone()]
    );
    assert_eq!(
        ledger.sessions("t", false, ALL).await.unwrap(),
        std::slice::from_ref(&newer)
    );
    assert_eq!(
        ledger.unfinished_sessions().await.unwrap(),
        [older, newer.clone()]
    );
    let unknown = InvocationRecord {
        awaits_receipt: true,
        ..moved(running, InvocationState::Unknown)
    };
    ledger
        .commit(of_invocations(&[
            &moved(asking, InvocationState::Canceled),
            &unknown,
        ]))
        .await
        .unwrap();
    assert_eq!(ledger.unfinished_sessions().await.unwrap(), [newer]);
    assert_eq!(
        ledger
            .unsettled("t", Unsettled::AwaitingReceipt)
            .await
            .unwrap(),
        [unknown]
    );
}

pub async fn a_request_id_stays_taken_among_thousands(ledger: &dyn Ledger) {
    let (session, now) = (session(), SystemTime::now());
    let id = &session.session.session_id;
    ledger.commit(of_session(&session)).await.unwrap();
    let all: Vec<_> = (0..2100)
        .map(|n| invocation(&session, &n.to_string(), InvocationState::Succeeded))
        .collect();
    for some in all.chunks(256) {
        ledger
            .commit(of_invocations(&some.iter().collect::<Vec<_>>()))
            .await
            .unwrap();
    }
    for n in [0, 2047, 2048, 2099] {
        assert_eq!(
            ledger
                .invocation_by_request(id, &n.to_string())
                .await
                .unwrap()
                .as_ref(),
            Some(&all[n])
        );
        let twin = invocation(&session, &n.to_string(), InvocationState::Prepared);
        assert_eq!(
            refusal(ledger.commit(of_invocations(&[&twin])).await),
            Reason::Conflict
        );
    }
    assert_eq!(
        ledger
            .invocations(
                id,
                Page {
                    before: None,
                    limit: 3000
                }
            )
            .await
            .unwrap()
            .len(),
        all.len()
    );

    ledger
        .commit(of_session(&ended(
            session.clone(),
            now - Duration::from_secs(1),
        )))
        .await
        .unwrap();
    while ledger.prune(now, now).await.unwrap().more {}
    for record in [&all[0], &all[2099]] {
        assert_eq!(ledger.invocation(record.id()).await.unwrap(), None);
    }
}

pub async fn each_tenant_has_one_unbroken_chain(ledger: &dyn Ledger) {
    let append = |n: usize| {
        ledger.commit(audited(
            ["a", "b"][n % 2],
            SystemTime::now(),
            Change::default(),
        ))
    };
    assert_eq!(
        join_all((0..60).map(append)).await.iter().flatten().count(),
        60
    );
    let report = countersign_broker::verify_audit(&ledger.audit("a", 0, 100).await.unwrap());
    assert_eq!((report.intact, report.entries), (true, 30));
    assert_eq!(
        ledger.audit_chain("a").await.unwrap().head,
        AuditMark {
            sequence: 30,
            hash: report.head_hash
        }
    );
    assert_eq!(ledger.audit("a", u64::MAX, 100).await.unwrap(), []);
}

pub async fn what_was_pruned_does_not_count_towards_the_size(ledger: &dyn Ledger) {
    let (now, cap) = (SystemTime::now(), 1 << 20);
    assert!(!ledger.holds_more_than(cap).await.unwrap());

    // Random, since a database may compress.
    let noise = || {
        (0..500)
            .map(|_| countersign_proto::ids::random_token())
            .collect()
    };
    for _ in 0..80 {
        let mut change = audited("a", now, Change::default());
        change.audit[0].details.insert("noise".into(), noise());
        ledger.commit(change).await.unwrap();
    }
    assert!(ledger.holds_more_than(cap).await.unwrap());

    let later = now + Duration::from_secs(1);
    while ledger.prune(later, later).await.unwrap().more {}
    assert!(!ledger.holds_more_than(cap).await.unwrap());
}

pub async fn each_users_sign_in_has_a_lease_of_its_own(ledger: &dyn Ledger) {
    let open = async |sign_in_id: &str| {
        let mut record = session();
        (record.persistent, record.session.sign_in_id) = (true, sign_in_id.into());
        ledger.commit(of_session(&record)).await
    };

    for own in ["", "ana", "ben"] {
        open(own).await.unwrap();
    }
    assert_eq!(refusal(open("ana").await), Reason::Busy);
}

pub async fn pruning_spares_what_is_live_and_keeps_the_chain(ledger: &dyn Ledger) {
    let now = SystemTime::now();
    let (long_ago, cutoff) = (
        now - Duration::from_secs(100),
        now - Duration::from_secs(50),
    );
    let (live, old, recent, running) = (session(), session(), session(), session());
    for (record, at) in [
        (&live, long_ago),
        (&old, long_ago),
        (&recent, now),
        (&running, now),
    ] {
        ledger
            .commit(audited("t", at, of_session(record)))
            .await
            .unwrap();
    }
    let many: Vec<_> = (0..700)
        .map(|n| invocation(&old, &n.to_string(), InvocationState::Succeeded))
        .collect();
    let kept = [
        invocation(&live, "r", InvocationState::Succeeded),
        invocation(&running, "r", InvocationState::Accepted),
    ];
    ledger
        .commit(of_invocations(
            &many.iter().chain(&kept).collect::<Vec<_>>(),
        ))
        .await
        .unwrap();
    for (record, at) in [(&old, long_ago), (&recent, now), (&running, long_ago)] {
        ledger
            .commit(of_session(&ended(record.clone(), at)))
            .await
            .unwrap();
    }
    let files = [long_ago, now + Duration::from_secs(100)].map(|at| {
        let (artifact_id, expire_time) = (ArtifactId::generate().to_string(), Some(timestamp(at)));
        ArtifactRecord {
            artifact: Artifact {
                artifact_id,
                expire_time,
                ..Default::default()
            },
            ..Default::default()
        }
    });
    for file in &files {
        ledger
            .commit(Change {
                artifact: Some(file.clone()),
                ..Default::default()
            })
            .await
            .unwrap();
    }

    let first = ledger.prune(cutoff, now).await.unwrap();
    assert_eq!(
        (first.artifacts.as_slice(), first.more),
        (&files[..1], true)
    );
    assert!(!ledger.prune(cutoff, now).await.unwrap().more);
    let left: Vec<_> = ledger
        .sessions("t", true, ALL)
        .await
        .unwrap()
        .into_iter()
        .map(|r| r.session.session_id)
        .collect();
    assert_eq!(
        left,
        [running, recent, live].map(|record| record.session.session_id)
    );
    for (record, stays) in many
        .iter()
        .map(|record| (record, false))
        .chain(kept.iter().map(|record| (record, true)))
    {
        assert_eq!(
            ledger.invocation(record.id()).await.unwrap().is_some(),
            stays
        );
    }
    assert_eq!(ledger.artifacts().await.unwrap(), files[1..]);
    let (chain, entries) = (
        ledger.audit_chain("t").await.unwrap(),
        ledger.audit("t", 0, 100).await.unwrap(),
    );
    assert_eq!(
        (
            chain.pruned.sequence,
            entries.len(),
            &entries[0].previous_hash
        ),
        (2, 2, &chain.pruned.hash)
    );
}

pub async fn members_advance_one_revision_at_a_time_and_restrictions_outlive_pruning(
    ledger: &dyn Ledger,
) {
    let now = SystemTime::now();
    let (expire_time, tenant) = (
        Some(timestamp(now - Duration::from_secs(100))),
        "t".to_owned(),
    );
    let token = TokenRecord {
        hash: "h".into(),
        tenant: tenant.clone(),
        revision: 1,
        expire_time,
        ..Default::default()
    };
    let of_token = |revision| Change {
        token: Some(TokenRecord {
            revision,
            ..token.clone()
        }),
        ..Default::default()
    };
    ledger.commit(of_token(1)).await.unwrap();
    assert_eq!(
        join_all([2, 2, 2, 4].map(|revision| ledger.commit(of_token(revision))))
            .await
            .iter()
            .flatten()
            .count(),
        1
    );
    assert_eq!(
        ledger.tokens("t").await.unwrap(),
        [ledger.token("h").await.unwrap().unwrap()]
    );

    let lapsed = IdentityRecord {
        tenant,
        role: "host".into(),
        name: "a".into(),
        revision: 1,
        expire_time,
        ..Default::default()
    };
    let revoked = IdentityRecord {
        name: "b".into(),
        revoked: true,
        revoke_time: expire_time,
        ..lapsed.clone()
    };
    for identity in [&revoked, &lapsed] {
        ledger
            .commit(Change {
                identity: Some(identity.clone()),
                ..Default::default()
            })
            .await
            .unwrap();
    }
    let suspended = TenantRecord {
        name: "s".into(),
        revision: 1,
        suspended: true,
    };
    ledger
        .commit(audited(
            "t",
            now,
            Change {
                tenant: Some(suspended.clone()),
                ..Default::default()
            },
        ))
        .await
        .unwrap();
    assert_eq!(
        ledger.identities("t").await.unwrap(),
        [lapsed, revoked.clone()]
    );
    assert_eq!(
        ledger.tenants().await.unwrap(),
        [
            suspended,
            TenantRecord {
                name: "t".into(),
                ..Default::default()
            }
        ]
    );

    ledger.prune(now, now).await.unwrap();
    assert_eq!(
        (
            ledger.token("h").await.unwrap(),
            ledger.identity("t", "host", "a").await.unwrap()
        ),
        (None, None)
    );
    let restrictions = Restrictions {
        identities: vec![revoked],
        suspended_tenants: vec!["s".into()],
    };
    assert_eq!(ledger.restrictions().await.unwrap(), restrictions);
}

pub async fn a_delegation_is_spent_with_its_change_or_not_at_all(ledger: &dyn Ledger) {
    use countersign_broker::ledger::DelegationRecord;

    let stored = [("t", "a/1"), ("t", "a/2"), ("t", "ab/1"), ("u", "a/1")];
    let stored = stored.map(|(tenant, key)| DelegationRecord::blank(tenant, key).next());
    ledger
        .commit_with(Change::default(), stored.to_vec())
        .await
        .unwrap();
    assert_eq!(ledger.delegations("t", "a/").await.unwrap(), stored[..2]);

    let spending =
        (0..8).map(|_| ledger.commit_with(of_session(&session()), vec![stored[0].next()]));
    assert_eq!(join_all(spending).await.iter().flatten().count(), 1);
    let mut sessions = ledger.sessions("t", true, ALL).await.unwrap();
    assert_eq!(sessions.len(), 1);
    let stale = ledger.commit_with(of_session(&sessions.remove(0)), vec![stored[1].next()]);
    assert_eq!(stale.await.unwrap_err().reason(), Reason::Conflict);

    let now = SystemTime::now();
    let ended = stored[1].ended(now - Duration::from_secs(5));
    ledger
        .commit_with(Change::default(), vec![ended])
        .await
        .unwrap();
    ledger.prune(now, now).await.unwrap();
    assert_eq!(
        ledger.delegations("t", "a/").await.unwrap(),
        [stored[0].next()]
    );
}

pub async fn a_refusal_among_simultaneous_changes_is_only_its_own(ledger: &dyn Ledger) {
    let sessions: Vec<_> = (0..40).map(|_| session()).collect();
    let now = SystemTime::now();
    let commit = |(index, record): (usize, &SessionRecord)| {
        let mut change = audited("t", now, of_session(record));
        change.fence = (index % 10 == 3).then(|| Fence {
            tenant: "t".into(),
            host: "h".into(),
            epoch: 1,
        });
        ledger.commit(change)
    };
    let results = join_all(sessions.iter().enumerate().map(commit)).await;

    for (index, (result, record)) in results.into_iter().zip(&sessions).enumerate() {
        let stored = ledger.session(&record.session.session_id).await.unwrap();
        assert_eq!(
            (result.is_ok(), stored.is_some()),
            (index % 10 != 3, index % 10 != 3)
        );
    }
    assert_eq!(ledger.audit_chain("t").await.unwrap().head.sequence, 36);
}

pub async fn an_invocation_can_change_and_be_found_after_thousands_more(ledger: &dyn Ledger) {
    let record = session();
    ledger.commit(of_session(&record)).await.unwrap();
    let old = invocation(&record, "old", InvocationState::Accepted);
    ledger.commit(of_invocations(&[&old])).await.unwrap();
    let more: Vec<_> = (0..2500)
        .map(|number| invocation(&record, &number.to_string(), InvocationState::Succeeded))
        .collect();
    ledger
        .commit(of_invocations(&more.iter().collect::<Vec<_>>()))
        .await
        .unwrap();

    let ended = moved(old, InvocationState::Succeeded);
    ledger.commit(of_invocations(&[&ended])).await.unwrap();
    assert_eq!(
        refusal(ledger.commit(of_invocations(&[&ended])).await),
        Reason::Conflict
    );

    let id = &record.session.session_id;
    let found = join_all(["7", "none", "old"].map(|it| ledger.invocation_by_request(id, it))).await;
    let found: Vec<_> = found.into_iter().map(Result::unwrap).collect();
    assert_eq!(found, [Some(more[7].clone()), None, Some(ended)]);
}
