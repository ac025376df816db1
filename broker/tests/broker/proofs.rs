//! Escalations, passkeys and signed receipts.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_broker::verify_receipt;
use countersign_proto::identity::Role;
use countersign_proto::v1::approval_service_client::ApprovalServiceClient;
use countersign_proto::v1::*;
use countersign_proto::{Failure, json};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::rig::{Agent, RAN, Rig, approval_of, canceled, fate, refusal};
use crate::writes::*;

const ABOVE_20: &str = r#"
[[profiles.default.escalations]]
request = { url = "/order" }
field = "total"
above = 20
"#;
const PRESENT_AND_VERIFIED: u8 = 0x05;

/// A console at `localhost`, and an authenticator with one passkey for it.
struct Device {
    origin: String,
    key: KeyPair,
}

impl Device {
    async fn start(more: &str) -> (Rig, Agent, Self) {
        let free = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let origin = format!("http://localhost:{}", free.port());
        let console = format!("[broker]\nconsole = \"{free}\"\nconsole_url = \"{origin}\"");
        let mut rig = Rig::stopped(&format!("{WRITE}{more}\n{console}"));
        let agent = rig.start_writing().await;

        let device = Self {
            origin,
            key: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
        };
        let link = rig
            .approver()
            .await
            .create_console_link(CreateConsoleLinkRequest::default())
            .await;
        let link = link.unwrap().into_inner().url;
        let link = json!({ "link": link.rsplit('/').next() });
        let token = device.post("sign-in", "", link).await["token"].clone();

        let token = token.as_str().unwrap();
        let challenge = device.post("passkey/offer", token, json!({})).await["challenge"].clone();
        let made = device.sign(
            "webauthn.create",
            challenge.as_str().unwrap(),
            &device.origin,
            PRESENT_AND_VERIFIED,
        );
        let body = json!({ "challenge": challenge, "passkey": json::to_value(&made).unwrap() });
        assert_eq!(
            device.post("passkey/add", "", body.clone()).await["failure"]["reason"],
            "REASON_UNAUTHENTICATED"
        );
        assert_eq!(device.post("passkey/add", token, body).await, json!({}));
        (rig, agent, device)
    }

    fn sign(&self, kind: &str, challenge: &str, origin: &str, flags: u8) -> PasskeySignature {
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(challenge);
        let client = json!({ "type": kind, "challenge": challenge, "origin": origin }).to_string();
        let party = digest(&SHA256, b"localhost");
        let data = [party.as_ref(), &[flags], &[0; 20], &[0, 2], b"id"].concat();

        let message = [&data, digest(&SHA256, client.as_bytes()).as_ref()].concat();
        PasskeySignature {
            credential_id: "id".into(),
            authenticator_data: data.into(),
            client_data_json: client.into(),
            signature: self.key.sign(&message).unwrap().into(),
            public_key: self.key.subject_public_key_info().into(),
            origin: origin.into(),
        }
    }

    fn approving(&self, card: &Invocation, origin: &str, flags: u8) -> PasskeySignature {
        let challenge = format!("countersign.approve.v1:{}", card.action_hash);
        self.sign("webauthn.get", &challenge, origin, flags)
    }

    async fn answer_to_a_challenge(&self) -> Value {
        let challenge = self.post("passkey/challenge", "", json!({})).await["challenge"].clone();
        let signed = self.sign(
            "webauthn.get",
            challenge.as_str().unwrap(),
            &self.origin,
            PRESENT_AND_VERIFIED,
        );
        json!({ "challenge": challenge, "passkey": json::to_value(&signed).unwrap() })
    }

    async fn post(&self, path: &str, token: &str, body: Value) -> Value {
        countersign_proto::credentials::install_crypto();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let address = self.origin.replace("localhost", "127.0.0.1");
        let request = client
            .post(format!("{address}/api/{path}"))
            .bearer_auth(token);
        let answer = request
            .header("origin", &self.origin)
            .body(body.to_string())
            .send()
            .await;
        serde_json::from_str(&answer.unwrap().text().await.unwrap()).unwrap()
    }
}

async fn approve_as(
    rig: &Rig,
    name: &str,
    card: &Invocation,
    passkey: Option<PasskeySignature>,
) -> Result<Invocation, Failure> {
    let mut client =
        ApprovalServiceClient::new(rig.channel_of("default", Role::Approver, name).await);
    let request = ApproveRequest {
        passkey,
        ..approval_of(card)
    };
    Ok(client
        .approve(request)
        .await?
        .into_inner()
        .invocation
        .unwrap())
}

async fn receipt(rig: &Rig, record: &Invocation) -> Result<(Vec<u8>, String), Failure> {
    let (mut client, action_id) = (rig.delegation(Role::Admin).await, record.action_id.clone());
    let file = client.get_receipt(GetReceiptRequest { action_id }).await?;
    let key = client.get_receipt_key(GetReceiptKeyRequest {}).await?;
    Ok((
        file.into_inner().receipt.into(),
        key.into_inner().public_key,
    ))
}

#[tokio::test]
async fn above_the_amount_it_takes_two_approvers_whatever_budgets_allow() {
    let (rig, agent) = Rig::writing(&format!("{BUDGET}{ABOVE_20}approvers = 2")).await;
    assert!(went_unasked(&rig.write(&agent, order("20")).await));
    let split = hold(rig.link(), &agent, &[order("15"), order("15")]).await;
    let unclear = rig.write(&agent, order("1,5")).await;
    assert_eq!(
        [&split, &unclear].map(|it| it.escalation.unwrap().approvers),
        [2, 2]
    );
    assert_eq!(
        refusal(rig.grant(&split, |it| it.uses = 2).await),
        Reason::Invalid
    );

    for _ in 0..2 {
        assert!(asks(
            &approve_as(&rig, "first", &split, None).await.unwrap()
        ));
    }
    approve_as(&rig, "second", &split, None).await.unwrap();
    assert_eq!(fate(&settled(&agent, &split.action_id).await), RAN);

    approve_as(&rig, "first", &unclear, None).await.unwrap();
    rig.revoke("approver", "first").await.unwrap();
    assert_eq!(
        refusal(approve_as(&rig, "second", &unclear, None).await),
        Reason::Conflict
    );
    assert_eq!(
        fate(&agent.get(&unclear.action_id).await.unwrap()),
        canceled(Reason::Canceled)
    );
}

#[tokio::test]
async fn only_the_approvers_own_passkey_over_this_hash_releases_the_write() {
    let (rig, agent, device) = Device::start(&format!("{ABOVE_20}passkey = true")).await;
    let (card, other) = (
        rig.write(&agent, order("21")).await,
        rig.write(&agent, order("22")).await,
    );
    let good = device.approving(&card, &device.origin, PRESENT_AND_VERIFIED);
    let another = Device {
        origin: device.origin.clone(),
        key: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    };

    for (name, signed) in [
        ("approver", None),
        ("colleague", Some(good.clone())),
        (
            "approver",
            Some(device.approving(&other, &device.origin, PRESENT_AND_VERIFIED)),
        ),
        (
            "approver",
            Some(device.approving(&card, "http://localhost:1", PRESENT_AND_VERIFIED)),
        ),
        (
            "approver",
            Some(device.approving(&card, &device.origin, 0x01)),
        ),
        (
            "approver",
            Some(another.approving(&card, &device.origin, PRESENT_AND_VERIFIED)),
        ),
    ] {
        assert_eq!(
            refusal(approve_as(&rig, name, &card, signed).await),
            Reason::Denied
        );
    }
    assert_eq!(rig.host.ran(), [""; 0]);

    approve_as(&rig, "approver", &card, Some(good.clone()))
        .await
        .unwrap();
    let (file, key) = receipt(&rig, &settled(&agent, &card.action_id).await)
        .await
        .unwrap();
    let signed = verify_receipt(&file, key.as_bytes())
        .unwrap()
        .invocation
        .unwrap();
    assert_eq!(signed.approval.unwrap().passkey, Some(good));
}

#[tokio::test]
async fn a_passkey_signs_in_once_for_each_challenge_until_its_identity_is_revoked() {
    let (mut rig, _, device) = Device::start("").await;
    rig.stop().await;
    rig.start().await;
    let sign_in = async |answer: Value| device.post("passkey/sign-in", "", answer).await;

    let answer = device.answer_to_a_challenge().await;
    let token = sign_in(answer.clone()).await["token"].clone();
    let identity = device
        .post("identity", token.as_str().unwrap(), json!({}))
        .await;
    assert_eq!(identity["name"], "approver");
    assert_eq!(sign_in(answer).await["failure"]["reason"], "REASON_DENIED");

    let own = "99999999999999.0";
    let signed = device.sign("webauthn.get", own, &device.origin, PRESENT_AND_VERIFIED);
    let invented = json!({ "challenge": own, "passkey": json::to_value(&signed).unwrap() });
    assert_eq!(
        sign_in(invented).await["failure"]["reason"],
        "REASON_EXPIRED"
    );

    rig.approver()
        .await
        .list_approvals(ListApprovalsRequest {})
        .await
        .unwrap();
    rig.revoke("approver", "approver").await.unwrap();
    let late = sign_in(device.answer_to_a_challenge().await).await;
    assert_eq!(late["failure"]["reason"], "REASON_DENIED");
}

#[tokio::test]
async fn a_receipt_verifies_with_the_key_alone_and_not_with_any_byte_changed() {
    let (mut rig, agent) = Rig::writing("").await;
    let card = rig.write(&agent, order("5")).await;
    assert_eq!(refusal(receipt(&rig, &card).await), Reason::Conflict);
    rig.approve(&card).await.unwrap();
    let record = settled(&agent, &card.action_id).await;
    let (file, key) = receipt(&rig, &record).await.unwrap();

    rig.stop().await;
    let verify = |file: &[u8]| verify_receipt(file, key.as_bytes());
    assert_eq!(verify(&file).unwrap().invocation, Some(record.clone()));
    let saved_on_windows = format!("\u{feff}{}", key.replace('\n', "\r\n"));
    verify_receipt(&file, saved_on_windows.as_bytes()).unwrap();

    for at in 0..file.len() {
        // This bit also turns a hexadecimal digit into its capital, which has the same value.
        let mut changed = file.clone();
        changed[at] ^= 0x20;
        assert!(verify(&changed).is_err(), "byte {at}");
    }
    assert!(verify(&file[..file.len() - 1]).is_err());
    assert!(verify(&[&file[..], b" "].concat()).is_err());
    let resaved = String::from_utf8(file.clone())
        .unwrap()
        .replace('\n', "\r\n");
    assert!(
        verify(resaved.as_bytes())
            .unwrap_err()
            .message
            .contains("Windows line ends")
    );

    let other = KeyPair::generate_for(&rcgen::PKCS_ED25519)
        .unwrap()
        .public_key_pem();
    assert!(
        verify_receipt(&file, other.as_bytes())
            .unwrap_err()
            .message
            .contains("another key")
    );
    rig.start().await;
    assert_eq!(receipt(&rig, &record).await.unwrap().1, key);
}
