//! Who holds a persistent profile.

use super::*;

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
