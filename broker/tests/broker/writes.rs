//! Writes as a host holds them under `approval = "write"`, for the tests of delegation.

use countersign_proto::Failure;
use countersign_proto::identity::Role;
use countersign_proto::ids::ActionId;
use countersign_proto::v1::delegation_service_client::DelegationServiceClient;
use countersign_proto::v1::*;
use futures_util::future::join_all;
use tonic::transport::Channel;

use crate::fake_host::FakeLink;
use crate::rig::{Agent, Rig, approval_of, until};

pub const WRITE: &str = "[profiles.default]\napproval = \"write\"\n";
pub const BUDGET: &str = r#"
[[profiles.default.rules]]
decision = "allow"
request = { method = "POST", url = "https://shop.example/order" }
budget = { field = "total", currency = "USD", each = 50, sum = 100, per = "1d" }
"#;

pub fn request(method: &str, path: &str, fields: &[(&str, &str)]) -> RequestSummary {
    let field = |(label, value): &(&str, &str)| EvidenceField {
        label: (*label).into(),
        value: (*value).into(),
        ..Default::default()
    };
    let address = format!(
        "https://shop.example{}",
        path.replace(char::is_numeric, "{id}")
    );
    let names: Vec<String> = fields.iter().map(|(name, _)| (*name).into()).collect();

    RequestSummary {
        method: method.into(),
        url: format!("https://shop.example{path}"),
        fields: fields.iter().map(field).collect(),
        shape: Some(RequestShape {
            digest: format!("{method} {address} {names:?}"),
            method: method.into(),
            address,
            fields: names,
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn order(total: &str) -> RequestSummary {
    request("POST", "/order", &[("total", total)])
}

pub fn delete(row: u32) -> RequestSummary {
    request("DELETE", &format!("/rows/{row}"), &[])
}

pub fn asks(record: &Invocation) -> bool {
    record.state() == InvocationState::Prepared && record.approval.is_none()
}

pub fn went_unasked(record: &Invocation) -> bool {
    record.state() == InvocationState::Succeeded && record.approval.as_ref().unwrap().standing
}

/// The write's record, once it waits for a person or has ended.
pub async fn hold(link: &FakeLink, agent: &Agent, requests: &[RequestSummary]) -> Invocation {
    let action_id = ActionId::generate().to_string();
    let binding = Binding {
        request: Some(requests[0].clone()),
        write: Some(WriteDetails {
            further_requests: requests[1..].to_vec(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let held = RequestHeld {
        action_id: action_id.clone(),
        binding: Some(binding),
        ..Default::default()
    };
    link.report(&agent.session_id, session_event::Kind::RequestHeld(held));
    settled(agent, &action_id).await
}

pub async fn settled(agent: &Agent, id: &str) -> Invocation {
    let is_settled = |record: Invocation| asks(&record) || record.outcome.is_some();
    until("the write waits or has ended", async || {
        agent.get(id).await.is_ok_and(is_settled)
    })
    .await;
    agent.get(id).await.unwrap()
}

/// Has each session order for 7 at once, under [`BUDGET`]. Exactly 14 such orders fit.
pub async fn race_for_the_budget(rig: &Rig, sessions: &[(&FakeLink, Agent)]) {
    let ordering = sessions
        .iter()
        .map(async |(link, agent)| hold(link, agent, &[order("7")]).await);
    let records = join_all(ordering).await;

    let sent = records.iter().filter(|it| went_unasked(it)).count();
    let asking = records.iter().filter(|it| asks(it)).count();
    assert_eq!((sent, asking), (14, sessions.len() - 14));
    assert_eq!(rig.budget().await.spent, "98");
}

pub fn host_info() -> HostInfo {
    HostInfo {
        capacity: 100,
        features: vec![countersign_proto::pool::WRITE_FEATURE.into()],
        ..Default::default()
    }
}

impl Rig {
    /// A broker whose profile has `approval = "write"` and `more`, and a session on it.
    pub async fn writing(more: &str) -> (Self, Agent) {
        let mut rig = Self::stopped(&format!("{WRITE}{more}"));
        let agent = rig.start_writing().await;
        (rig, agent)
    }

    pub async fn start_writing(&mut self) -> Agent {
        self.start().await;
        let link = self
            .host
            .connect_as(self.channel(Role::Host).await, host_info());
        self.link = Some(link.await.unwrap());
        self.open("").await.unwrap()
    }

    pub async fn write(&self, agent: &Agent, request: RequestSummary) -> Invocation {
        hold(self.link(), agent, &[request]).await
    }

    /// Approves with a grant, on the terms that `change` sets.
    pub async fn grant(
        &self,
        card: &Invocation,
        change: impl FnOnce(&mut ApproveRequest),
    ) -> Result<Grant, Failure> {
        let mut request = approval_of(card);
        change(&mut request);
        let record = self.approver().await.approve(request).await?.into_inner();
        Ok(record.invocation.unwrap().approval.unwrap().grant.unwrap())
    }

    pub async fn delegation(&self, role: Role) -> DelegationServiceClient<Channel> {
        DelegationServiceClient::new(self.channel(role).await)
    }

    pub async fn grants(&self) -> Vec<Grant> {
        let mut client = self.delegation(Role::Admin).await;
        let listed = client.list_grants(ListGrantsRequest::default()).await;
        listed.unwrap().into_inner().grants
    }

    pub async fn budget(&self) -> Budget {
        let mut client = self.delegation(Role::Approver).await;
        let listed = client.list_budgets(ListBudgetsRequest {}).await;
        listed.unwrap().into_inner().budgets.remove(0)
    }
}

pub fn revocation_of(grant: &Grant) -> RevokeGrantRequest {
    RevokeGrantRequest {
        grant_id: grant.grant_id.clone(),
        ..Default::default()
    }
}
