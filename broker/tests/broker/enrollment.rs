//! Join tokens, renewal, and the operator's own certificates.

use std::time::Duration;

use countersign_broker::Authority;
use countersign_proto::credentials::{Credentials, tls_endpoint};
use countersign_proto::identity::Role;
use countersign_proto::time::to_wire;
use countersign_proto::v1::admin_service_client::AdminServiceClient;
use countersign_proto::v1::enrollment_service_client::EnrollmentServiceClient;
use countersign_proto::v1::*;
use countersign_proto::{Failure, renewal};
use futures_util::future::join_all;
use rcgen::{CertificateParams, KeyPair, SanType};
use testkit::TestCa;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;

use crate::rig::{Rig, refusal, until};

impl Rig {
    pub async fn token(&self, request: CreateJoinTokenRequest) -> JoinToken {
        self.admin()
            .await
            .create_join_token(request)
            .await
            .unwrap()
            .into_inner()
            .token
            .parse()
            .unwrap()
    }

    /// Enrols into a new folder.
    pub async fn join(&self, token: &JoinToken, wish: &str) -> Result<Credentials, Failure> {
        token
            .enroll(
                wish,
                &tempfile::tempdir_in(self.folder.path()).unwrap().keep(),
            )
            .await
    }

    pub async fn identify(&self, credentials: &Credentials) -> Result<String, Failure> {
        identify(credentials.connect(&self.address()).await?).await
    }

    async fn stranger(&self) -> Channel {
        let (endpoint, tls) = tls_endpoint(&self.address()).unwrap();
        let trusted = self
            .credentials("default", Role::Agent, "agent")
            .tls_authority();
        endpoint
            .tls_config(tls.ca_certificate(trusted))
            .unwrap()
            .connect()
            .await
            .unwrap()
    }
}

pub fn for_role(role: &str, name: &str) -> CreateJoinTokenRequest {
    CreateJoinTokenRequest {
        role: role.into(),
        name: name.into(),
        ..Default::default()
    }
}

async fn identify(channel: Channel) -> Result<String, Failure> {
    Ok(EnrollmentServiceClient::new(channel)
        .identify(IdentifyRequest {})
        .await?
        .into_inner()
        .identity)
}

#[tokio::test]
async fn of_many_who_spend_one_token_at_once_one_joins_and_the_secret_is_stored_nowhere() {
    let mut rig = Rig::new("").await;
    let token = rig.token(for_role("approver", "ana")).await;
    let (joined, refused): (Vec<_>, Vec<_>) = join_all((0..8).map(|_| rig.join(&token, "root")))
        .await
        .into_iter()
        .partition(Result::is_ok);
    let [Ok(joined)] = &joined[..] else {
        panic!("{joined:?}")
    };
    assert_eq!(
        rig.identify(joined).await.unwrap(),
        "spiffe://countersign/default/approver/ana"
    );
    assert!(
        refused
            .into_iter()
            .all(|result| result.unwrap_err().message.contains("already used"))
    );
    assert_eq!(
        rig.audit()
            .await
            .iter()
            .filter(|entry| entry.event == "identity.enrolled")
            .count(),
        1
    );

    rig.stop().await;
    let ledger = std::fs::read(rig.state_dir().join("ledger.redb")).unwrap();
    for form in [
        token.secret.to_vec(),
        hex::encode(&token.secret).into(),
        token.to_text().into(),
    ] {
        assert!(!ledger.windows(form.len()).any(|window| window == form));
    }
    rig.start().await;
    let again = rig
        .join(
            &JoinToken {
                addresses: vec![rig.address()],
                ..token
            },
            "",
        )
        .await;
    assert!(again.unwrap_err().message.contains("already used"));
}

#[tokio::test]
async fn a_token_that_is_expired_withdrawn_or_altered_is_refused() {
    let rig = Rig::new("").await;
    let brief = CreateJoinTokenRequest {
        lifetime: Some(to_wire(Duration::from_nanos(1))),
        ..for_role("host", "")
    };
    assert!(
        rig.join(&rig.token(brief).await, "a")
            .await
            .unwrap_err()
            .message
            .contains("has expired")
    );

    let token = rig.token(for_role("agent", "bot")).await;
    let guessed = JoinToken {
        secret: vec![7; 32].into(),
        ..token.clone()
    };
    assert!(
        rig.join(&guessed, "")
            .await
            .unwrap_err()
            .message
            .contains("unknown")
    );
    let listed = rig
        .admin()
        .await
        .list_identities(ListIdentitiesRequest::default())
        .await
        .unwrap()
        .into_inner()
        .tokens;
    let [JoinTokenStatus { token_id, .. }] = &listed[..] else {
        panic!("{listed:?}")
    };
    let withdrawal = WithdrawJoinTokenRequest {
        token_id: token_id.clone(),
        ..Default::default()
    };
    rig.admin()
        .await
        .withdraw_join_token(withdrawal)
        .await
        .unwrap();
    assert!(
        rig.join(&token, "")
            .await
            .unwrap_err()
            .message
            .contains("withdrawn")
    );
}

#[tokio::test]
async fn a_token_is_shown_only_to_the_broker_that_it_pins() {
    let (rig, other) = (Rig::new("").await, Rig::new("").await);
    let token = rig.token(for_role("host", "a")).await;
    let misled = rig
        .join(
            &JoinToken {
                addresses: vec![other.address()],
                ..token.clone()
            },
            "",
        )
        .await
        .unwrap_err();
    assert!(
        misled
            .message
            .contains("its CA is not the one in the token"),
        "{misled}"
    );
    rig.join(
        &JoinToken {
            addresses: vec![other.address(), rig.address()],
            ..token
        },
        "",
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn the_holder_of_a_token_chooses_nothing_but_its_key() {
    let rig = Rig::new("").await;
    let secret = rig.token(for_role("agent", "bot")).await.secret;
    let mut client = EnrollmentServiceClient::new(rig.stranger().await);
    let malformed = EnrollRequest {
        secret,
        certificate_request: "no".into(),
        name: "admin".into(),
    };
    assert_eq!(
        refusal(client.enroll(malformed.clone()).await),
        Reason::Invalid
    );

    let mut asked = CertificateParams::default();
    asked.subject_alt_names.push(SanType::URI(
        "spiffe://countersign/default/admin/admin"
            .try_into()
            .unwrap(),
    ));
    let certificate_request = asked
        .serialize_request(&KeyPair::generate().unwrap())
        .unwrap()
        .pem()
        .unwrap();
    let issued = client
        .enroll(EnrollRequest {
            certificate_request,
            ..malformed
        })
        .await
        .unwrap()
        .into_inner();
    let der = rustls::pki_types::pem::PemObject::from_pem_slice(issued.certificate.as_bytes());
    let der: rustls::pki_types::CertificateDer = der.unwrap();
    assert_eq!(
        countersign_proto::identity::Principal::from_certificate(&der)
            .unwrap()
            .0
            .to_string(),
        "agent/bot"
    );
}

#[tokio::test]
async fn hosts_that_name_themselves_never_share_a_name() {
    let rig = Rig::new("").await;
    let token = rig
        .token(CreateJoinTokenRequest {
            uses: 3,
            ..for_role("host", "")
        })
        .await;
    let mut names = Vec::new();
    // The rig's own host is called `host`, and was issued offline.
    for wish in ["web", "web", "host"] {
        names.push(
            rig.join(&token, wish)
                .await
                .unwrap()
                .principal()
                .name
                .clone(),
        );
    }
    assert!(
        names[0] == "web" && names[1].starts_with("web-") && names[2].starts_with("host-"),
        "{names:?}"
    );
    assert_eq!(
        refusal(rig.join(&token, "more").await),
        Reason::Unauthenticated
    );
}

#[tokio::test]
async fn only_an_admin_with_the_right_tenant_and_a_sound_request_gets_a_token() {
    let rig = Rig::new("").await;
    for request in [
        for_role("agent", ""),
        for_role("broker", "b"),
        for_role("host", "a/b"),
        CreateJoinTokenRequest {
            uses: 2,
            ..for_role("approver", "ana")
        },
        CreateJoinTokenRequest {
            address: "no port".into(),
            ..for_role("host", "")
        },
    ] {
        assert_eq!(
            refusal(rig.admin().await.create_join_token(request).await),
            Reason::Invalid
        );
    }
    let mut theirs = AdminServiceClient::new(rig.channel_of("acme", Role::Admin, "admin").await);
    let across = CreateJoinTokenRequest {
        tenant: "default".into(),
        ..for_role("admin", "mole")
    };
    assert_eq!(
        refusal(theirs.create_join_token(across).await),
        Reason::Denied
    );
}

#[tokio::test]
async fn without_a_certificate_only_enrolment_answers() {
    let rig = Rig::new("").await;
    let stranger = rig.stranger().await;
    let health = HealthClient::new(stranger.clone())
        .check(HealthCheckRequest::default())
        .await;
    let mut reflection = ServerReflectionClient::new(stranger.clone());
    let reflection = reflection
        .server_reflection_info(futures_util::stream::empty())
        .await;
    let renewal = EnrollmentServiceClient::new(stranger)
        .renew(RenewRequest::default())
        .await;
    assert_eq!(
        [refusal(health), refusal(reflection), refusal(renewal)],
        [Reason::Unauthenticated; 3]
    );

    // A certificate from another CA is not taken for the absence of one.
    let foreign = rig.folder.path().join("foreign");
    Authority::open(&foreign)
        .unwrap()
        .issue("default", Role::Admin, "admin", &foreign)
        .unwrap();
    std::fs::write(
        foreign.join("ca.pem"),
        rig.credentials("default", Role::Agent, "agent")
            .authority_pem(),
    )
    .unwrap();
    let failure = rig
        .identify(&Credentials::load(&foreign).unwrap())
        .await
        .unwrap_err();
    assert!(
        failure.reason() == Reason::Unauthenticated && failure.message.contains("TLS handshake"),
        "{failure}"
    );
}

#[tokio::test]
async fn a_renewed_certificate_overlaps_the_old_one_and_never_ends_sooner() {
    let rig = Rig::new("[broker]\ncertificate_lifetime = \"1h\"").await;
    for old in [
        rig.join(&rig.token(for_role("agent", "a")).await, "")
            .await
            .unwrap(),
        rig.credentials("t", Role::Host, "b"),
    ] {
        let new = renewal::renew(&old, old.connect(&rig.address()).await.unwrap())
            .await
            .unwrap();
        assert!(new.certified().issued > old.certified().issued && new.expires() >= old.expires());
        assert_eq!(
            rig.identify(&new).await.unwrap(),
            rig.identify(&old).await.unwrap()
        );
    }
}

#[tokio::test]
async fn the_operators_certificates_work_and_are_replaced_without_a_restart() {
    let mut rig = Rig::stopped("[broker]\nidentity = \"server\"");
    let folder = |name: &str| rig.folder.path().join(name);
    let (server, before, after) = (folder("server"), folder("before"), folder("after"));
    let (old, new) = (TestCa::new("old"), TestCa::new("new"));
    old.write_identity("spiffe://corp.example/ops/broker/main", &server);
    old.write_identity("spiffe://corp.example/ops/admin/a", &before);
    new.write_identity("spiffe://corp.example/ops/admin/a", &after);
    let [before, after] = [before, after].map(|folder| Credentials::load(&folder).unwrap());
    rig.start().await;
    let open = before.connect(&rig.address()).await.unwrap();
    assert_eq!(
        identify(open.clone()).await.unwrap(),
        "spiffe://corp.example/ops/admin/a"
    );
    assert!(!before.certified().renewable && !rig.state_dir().join("authority.pem").exists());
    let pairing = AdminServiceClient::new(open.clone())
        .create_join_token(for_role("host", ""))
        .await;
    assert_eq!(refusal(pairing), Reason::Conflict);
    assert_eq!(refusal(rig.identify(&after).await), Reason::Unauthenticated);

    new.write_identity("spiffe://corp.example/ops/broker/main", &server);
    until("the new certificates are in use", async || {
        rig.identify(&after).await.is_ok()
    })
    .await;
    assert_eq!(
        refusal(rig.identify(&before).await),
        Reason::Unauthenticated
    );
    identify(open).await.unwrap();
}
