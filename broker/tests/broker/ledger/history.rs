//! The audit chain, and what pruning removes.

use super::*;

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
