//! Every RPC with every role, with no certificate, and from another tenant.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_proto::credentials::{Credentials, tls_endpoint};
use countersign_proto::identity::Role::{self, Admin, Agent, Approver, Broker, Host};
use countersign_proto::v1::{Control, Reason};
use countersign_proto::{DESCRIPTORS, Failure};
use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Channel;

use self::Stranger::*;
use crate::rig::{Rig, refusal};

const ALL: &[Role] = &[Agent, Approver, Host, Admin, Broker];
const MEMBERS: &[Role] = &[Agent, Approver, Host, Admin];
const OVERSEERS: &[Role] = &[Approver, Admin];
const SESSION: &str = r#"{"sessionId": "SESSION"}"#;
const ACTION: &str = r#"{"actionId": "ACTION"}"#;
const CLICK: &str =
    r#"{"sessionId": "SESSION", "requestId": "new", "action": {"click": {"ref": "more"}}}"#;
const TENANT: &str = r#"{"tenant": "default"}"#;
const MEMBER: &str = r#"{"tenant": "default", "role": "agent", "name": "agent"}"#;

/// What a caller with the right role and the same name gets in another tenant.
#[derive(Clone, Copy, Debug)]
enum Stranger {
    Refused(Reason),
    /// An answer about its own tenant, with nothing of ours in it.
    OwnView,
}
const HIDDEN: Stranger = Refused(Reason::NotFound);
const DENIED: Stranger = Refused(Reason::Denied);

/// The method, who may call it, a request about the tenant `default`, and what another tenant gets.
#[rustfmt::skip]
const TABLE: &[(&str, &[Role], &str, Stranger)] = &[
    ("ListTargets", &[Agent], "{}", OwnView),
    ("OpenSession", &[Agent], "{}", Refused(Reason::HostUnavailable)),
    ("GetSession", &[Agent], SESSION, HIDDEN),
    ("ListSessions", &[Agent], "{}", OwnView),
    ("WatchSession", &[Agent], SESSION, HIDDEN),
    ("CloseSession", &[Agent], SESSION, HIDDEN),
    ("CloseAllSessions", &[Agent], r#"{"everyOwner": true}"#, OwnView),
    ("Observe", &[Agent], SESSION, HIDDEN),
    ("TakeScreenshot", &[Agent], SESSION, HIDDEN),
    ("PrepareAction", &[Agent], CLICK, HIDDEN),
    ("ExecuteAction", &[Agent], ACTION, HIDDEN),
    ("GetAction", &[Agent], ACTION, HIDDEN),
    ("CancelAction", &[Agent], ACTION, HIDDEN),
    ("Act", &[Agent], CLICK, HIDDEN),
    ("ListConsoleMessages", &[Agent], SESSION, HIDDEN),
    ("ListNetworkRequests", &[Agent], SESSION, HIDDEN),
    ("RequestHandoff", &[Agent], SESSION, HIDDEN),
    ("ResumeSession", &[Agent], SESSION, HIDDEN),
    ("UploadArtifact", &[Agent], r#"{"header": {}}"#, OwnView),
    ("DownloadArtifact", &[Agent, Approver], r#"{"artifactId": "FILE"}"#, HIDDEN),
    ("ListArtifacts", &[Agent], "{}", OwnView),
    ("ListApprovals", OVERSEERS, "{}", OwnView),
    ("WatchApprovals", OVERSEERS, "{}", OwnView),
    ("GetApproval", OVERSEERS, ACTION, HIDDEN),
    ("PreviewApproval", OVERSEERS, ACTION, HIDDEN),
    ("Approve", &[Approver], r#"{"actionId": "ACTION", "actionHash": "HASH"}"#, HIDDEN),
    ("Deny", &[Approver], ACTION, HIDDEN),
    ("SurveySessions", OVERSEERS, "{}", OwnView),
    ("GetTimeline", OVERSEERS, SESSION, HIDDEN),
    ("ControlSession", OVERSEERS, r#"{"sessionId": "SESSION", "control": "CONTROL_STOP"}"#, HIDDEN),
    ("ControlSession", &[Approver], r#"{"sessionId": "SESSION", "control": "CONTROL_TAKE_OVER"}"#, HIDDEN),
    ("WatchScreen", OVERSEERS, SESSION, HIDDEN),
    ("SendInput", &[Approver], SESSION, HIDDEN),
    ("CreateConsoleLink", OVERSEERS, SESSION, HIDDEN),
    ("SearchAudit", OVERSEERS, "{}", OwnView),
    ("GetSiteData", OVERSEERS, SESSION, HIDDEN),
    ("ListGrants", OVERSEERS, "{}", OwnView),
    ("RevokeGrant", OVERSEERS, r#"{"grantId": "grt_00000000000000000000000000000000", "sessionId": "SESSION"}"#, HIDDEN),
    ("ListBudgets", OVERSEERS, "{}", OwnView),
    ("ResumeBudgets", &[Admin], "{}", OwnView),
    ("GetReceipt", OVERSEERS, ACTION, HIDDEN),
    ("GetReceiptKey", OVERSEERS, "{}", OwnView),
    ("ListPasskeys", OVERSEERS, "{}", OwnView),
    ("RemovePasskey", OVERSEERS, "{}", HIDDEN),
    ("CreateSignIn", &[Approver], "{}", Refused(Reason::Invalid)),
    ("CreateSignInLink", &[Approver], "{}", Refused(Reason::Invalid)),
    ("ListSignIns", OVERSEERS, "{}", Refused(Reason::Invalid)),
    ("DeleteSignIn", OVERSEERS, "{}", Refused(Reason::Invalid)),
    ("UpdateVault", &[Admin], r#"{"host": "host"}"#, Refused(Reason::HostUnavailable)),
    ("Link", &[Host], r#"{"hello": {"protocolRevision": 1, "journalId": "j"}}"#, OwnView),
    ("FetchArtifact", &[Host], r#"{"sessionId": "SESSION", "artifactId": "FILE"}"#, HIDDEN),
    ("StoreArtifact", &[Host], r#"{"header": {"sessionId": "SESSION"}}"#, HIDDEN),
    ("StreamFrames", &[Host], SESSION, HIDDEN),
    ("Enroll", ALL, "{}", Refused(Reason::Unauthenticated)),
    ("Renew", MEMBERS, "{}", Refused(Reason::Invalid)),
    ("Identify", MEMBERS, "{}", OwnView),
    ("ReadAudit", OVERSEERS, "{}", OwnView),
    ("VerifyAudit", &[Admin], "{}", OwnView),
    ("ReloadPolicy", &[Admin], "{}", DENIED),
    ("RotateAuthority", &[Admin], "{}", DENIED),
    ("CheckAuthority", MEMBERS, "{}", OwnView),
    ("Backup", &[Admin], "{}", DENIED),
    ("CreateJoinToken", &[Admin], MEMBER, DENIED),
    ("WithdrawJoinToken", &[Admin], TENANT, DENIED),
    ("ListIdentities", &[Admin], TENANT, DENIED),
    ("RevokeIdentity", &[Admin], MEMBER, DENIED),
    ("ReinstateIdentity", &[Admin], MEMBER, DENIED),
    ("ListTenants", &[Admin], "{}", DENIED),
    ("SuspendTenant", &[Admin], r#"{"tenant": "third", "force": true}"#, DENIED),
    ("ListHosts", &[Admin], TENANT, DENIED),
    ("DrainHost", &[Admin], r#"{"tenant": "default", "name": "host"}"#, DENIED),
    ("CloseSessions", &[Admin], r#"{"tenant": "default", "agent": "agent"}"#, DENIED),
];

fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(DESCRIPTORS).unwrap();
    pool.services()
        .flat_map(|service| service.methods().collect::<Vec<_>>())
        .collect()
}

#[test]
fn the_table_has_every_rpc() {
    let methods = methods();
    let real: BTreeSet<_> = methods.iter().map(MethodDescriptor::name).collect();
    assert_eq!(
        (real.len(), real),
        (methods.len(), TABLE.iter().map(|row| row.0).collect())
    );
}

#[tokio::test]
async fn each_rpc_takes_only_its_roles_and_shows_another_tenant_nothing() {
    let methods = methods();
    for (name, roles, template, stranger) in TABLE {
        let method = methods.iter().find(|it| it.name() == *name).unwrap();
        let rig = Rig::new("").await;
        let agent = rig.open("").await.unwrap();
        let pending = agent.click("r", "pay").await.unwrap();
        let file = crate::rig::upload(rig.channel(Agent).await, 1, "1")
            .await
            .unwrap()
            .artifact_id;
        let ours = [
            ("SESSION", &agent.session_id),
            ("ACTION", &pending.action_id),
            ("FILE", &file),
        ];
        let request = ours.iter().fold(
            template.replace("HASH", &pending.action_hash),
            |text, (a, b)| text.replace(a, b),
        );
        let before = rig.audit().await;

        let (endpoint, tls) = tls_endpoint(&rig.address()).unwrap();
        let tls = tls.ca_certificate(rig.credentials("default", Agent, "agent").tls_authority());
        let anonymous = endpoint.tls_config(tls).unwrap().connect().await.unwrap();
        assert_eq!(
            refusal(call(anonymous, method, &request).await),
            Reason::Unauthenticated,
            "{name}"
        );
        for role in ALL.iter().filter(|role| !roles.contains(role)) {
            let answer = call(channel(&rig, "default", *role).await, method, &request).await;
            assert_eq!(refusal(answer), Reason::Denied, "{name} as {role}");
        }
        for role in *roles {
            match (
                stranger,
                call(channel(&rig, "other", *role).await, method, &request).await,
            ) {
                (Refused(reason), Err(failure)) if failure.reason() == *reason => {}
                (OwnView, Ok(text)) if ours.iter().all(|(_, id)| !text.contains(*id)) => {}
                (_, answer) => panic!("{name} as {role} of another tenant: {answer:?}"),
            }
        }
        assert_eq!(
            rig.audit().await,
            before,
            "a refused {name} changed something"
        );

        if *name == "SendInput" {
            rig.control(&agent, Control::TakeOver).await.unwrap();
        }
        for role in roles.iter().filter(|_| *name != "Enroll") {
            let answer = call(channel(&rig, "default", *role).await, method, &request).await;
            let shut_out = |failure: &Failure| {
                matches!(failure.reason(), Reason::Denied | Reason::Unauthenticated)
            };
            assert!(
                !answer.as_ref().is_err_and(shut_out),
                "{name} as {role}: {answer:?}"
            );
        }
    }
}

async fn channel(rig: &Rig, tenant: &str, role: Role) -> Channel {
    if role != Broker {
        return rig.channel_of(tenant, role, role.as_str()).await;
    }
    // The broker issues this role to nobody, so it is signed here with the CA's own key.
    let pem = std::fs::read_to_string(rig.state_dir().join("authority.pem")).unwrap();
    let (key, authority) = pem.split_at(pem.find("-----BEGIN CERTIFICATE").unwrap());
    let issuer =
        rcgen::Issuer::from_ca_cert_pem(authority, rcgen::KeyPair::from_pem(key).unwrap()).unwrap();
    let (mut params, key) = (
        rcgen::CertificateParams::default(),
        rcgen::KeyPair::generate().unwrap(),
    );
    let uri = format!("spiffe://countersign/{tenant}/broker/b");
    params
        .subject_alt_names
        .push(rcgen::SanType::URI(uri.try_into().unwrap()));
    let certificate = params.signed_by(&key, &issuer).unwrap().pem();
    for (file, pem) in [
        ("cert.pem", certificate),
        ("key.pem", key.serialize_pem()),
        ("ca.pem", authority.into()),
    ] {
        std::fs::write(rig.folder.path().join(file), pem).unwrap();
    }
    Credentials::load(rig.folder.path())
        .unwrap()
        .connect(&rig.address())
        .await
        .unwrap()
}

/// The first message of the answer, with its bytes read as text.
async fn call(channel: Channel, method: &MethodDescriptor, json: &str) -> Result<String, Failure> {
    let request = DynamicMessage::deserialize(
        method.input(),
        &mut serde_json::Deserializer::from_str(json),
    )
    .unwrap();
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name())
        .parse()
        .unwrap();
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await.unwrap();
    let request = tonic::Request::new(futures_util::stream::iter([request.encode_to_vec()]));
    let mut answer = client.streaming(request, path, Raw).await?.into_inner();
    // The simulated host sends no frames.
    let patience = if method.name() == "WatchScreen" {
        Duration::ZERO
    } else {
        Duration::from_secs(60)
    };
    let first = tokio::time::timeout(patience, answer.message())
        .await
        .unwrap_or(Ok(None))?;
    Ok(String::from_utf8_lossy(&first.unwrap_or_default()).into_owned())
}

struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = tonic::Status;

    fn encode(&mut self, item: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), tonic::Status> {
        buffer.put_slice(&item);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = tonic::Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, tonic::Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
