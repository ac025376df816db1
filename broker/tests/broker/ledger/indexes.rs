//! What was stored is found again.

use super::*;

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
