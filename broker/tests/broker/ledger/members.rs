//! Identities, tenants and tokens.

use super::*;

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
