//! A change is made whole or not at all, and one of those that race wins.

use super::*;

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
