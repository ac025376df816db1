//! Lists and ends grants, wherever they are kept, and reads the budgets.

use std::time::SystemTime;

use countersign_proto::ids::GrantId;
use countersign_proto::time::to_wire;
use countersign_proto::v1::{
    ApproveRequest, Budget, Grant, Invocation, RevokeGrantRequest, RevokeGrantResponse,
};
use countersign_proto::{Failure, Reason};
use tonic::Response;

use super::caller::{Caller, unattended};
use super::routing::serve;
use crate::budgets::Account;
use crate::fleet::end_lasting_grants;
use crate::ledger::{DelegationRecord, Page};
use crate::machine::{Addendum, Event, Terms};

const SESSIONS_AT_ONCE: usize = 1000;

impl Caller {
    /// All that are in force under the profiles which the caller oversees, by id.
    pub(super) async fn grants(&self) -> Result<Vec<Grant>, Failure> {
        let (services, tenant) = (&self.services, &self.principal.tenant);
        let records = services
            .ledger
            .delegations(tenant, DelegationRecord::GRANTS);
        let lasting = records.await?.into_iter().filter_map(|it| it.grant);
        let mut grants: Vec<Grant> = lasting.collect();
        grants.retain(|grant| services.sessions.is_in_force(tenant, grant));

        let mut before = None;
        loop {
            let limit = SESSIONS_AT_ONCE;
            let page = services
                .ledger
                .sessions(tenant, false, Page { before, limit });
            let records = page.await?;
            before = records
                .get(limit - 1)
                .map(|it| it.session.session_id.clone());
            grants.extend(records.into_iter().flat_map(|it| it.session.grants));
            if before.is_none() {
                break;
            }
        }

        grants.retain(|grant| self.oversees(tenant, &grant.profile));
        grants.sort_by(|a, b| a.grant_id.cmp(&b.grant_id));
        Ok(grants)
    }

    /// Ends a grant, and returns it as it last was.
    pub(super) async fn revoke_grant(
        &self,
        mut request: RevokeGrantRequest,
    ) -> Result<Grant, Failure> {
        let id: GrantId = request.grant_id.parse()?;
        let is_it = |grant: &Grant| grant.grant_id == id.as_str();
        let why = "It was revoked.";

        if request.session_id.is_empty() {
            let tenant = &self.principal.tenant;
            let wanted = |grant: &Grant| is_it(grant) && self.oversees(tenant, &grant.profile);
            let ended =
                end_lasting_grants(&self.services.ledger, &self.principal, tenant, wanted, why);
            if let Some(grant) = ended.await?.pop() {
                return Ok(grant);
            }
            let found = self.grants().await?.into_iter().find(is_it);
            request.session_id = found.ok_or_else(|| id.not_found())?.session_id;
        }

        let answer = serve(self, request, async |session, _| {
            let found = self.session(&session).await?;
            let grant = found.session.grants.iter().find(|it| is_it(it)).cloned();
            let grant = Some(grant.ok_or_else(|| id.not_found())?);

            let revoke = Addendum::Revoke {
                grant_id: id.clone(),
                by: self.principal.to_string(),
            };
            let applied = found.live()?.request_with(Event::Tick, revoke, None);
            applied.await?.ok_or_else(unattended)?;
            Ok(Response::new(RevokeGrantResponse { grant }))
        });
        Ok(answer.await?.into_inner().grant.unwrap_or_default())
    }

    /// Ends the grants that the invocation's approval made or followed from. Returns whether any
    /// was still in force.
    pub(super) async fn withdraw_grants(&self, invocation: &Invocation) -> Result<bool, Failure> {
        let approval = invocation.approval.clone().unwrap_or_default();
        let made = approval.grant.map(|grant| grant.grant_id);

        let mut any = false;
        for grant_id in approval.grant_ids.into_iter().chain(made) {
            let request = RevokeGrantRequest {
                grant_id,
                ..Default::default()
            };
            match self.revoke_grant(request).await {
                Ok(_) => any = true,
                Err(failure) if failure.reason() == Reason::NotFound => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(any)
    }

    pub(super) async fn budgets(&self) -> Result<Vec<Budget>, Failure> {
        let (sessions, tenant) = (&self.services.sessions, &self.principal.tenant);
        let (policy, now) = (sessions.policy(), SystemTime::now());

        let mut budgets = Vec::new();
        for profile in policy.profiles().filter(|it| it.admits(&self.principal)) {
            let records = sessions.budget_records(tenant, &profile.name).await?;
            for rule in profile.write_rules() {
                let Some(budget) = &rule.budget else { continue };
                let account = Account::of(&rule, (tenant, &profile.name), &records);
                let text = |amount: Option<_>| amount.as_ref().map(ToString::to_string);
                let (sum, period) = budget.sum.unzip();

                budgets.push(Budget {
                    profile: profile.name.clone(),
                    rule: rule.number as u32,
                    request: format!("{} {}", rule.pattern.method, rule.pattern.url)
                        .trim()
                        .into(),
                    field: budget.field.name.clone(),
                    currency: budget.field.currency.clone().unwrap_or_default(),
                    each: text(budget.each).unwrap_or_default(),
                    sum: text(sum).unwrap_or_default(),
                    period: period.map(to_wire),
                    spent: text(account.as_ref().map(|it| it.spent(now))).unwrap_or_default(),
                    in_doubt: account.is_some_and(|it| it.is_in_doubt(now)),
                });
            }
        }
        Ok(budgets)
    }
}

/// The grant that the request asks for.
pub(super) fn terms_of(request: &ApproveRequest) -> Result<Terms, Failure> {
    if request.always && (request.for_session || request.uses > 0) {
        let why = "`always` has no limit, so it cannot go with `for_session` or `uses`.";
        return Err(Failure::invalid(why));
    }
    if request.uses == 1 {
        let why = "`uses` counts this one too, so 1 is a plain approval. Leave it out, or give 2 or more.";
        return Err(Failure::invalid(why));
    }
    Ok(Terms {
        for_session: request.for_session,
        uses: request.uses,
        always: request.always,
        passkey: None,
    })
}

/// Refuses to report success where somebody approved first, and so no such grant was made.
pub(super) fn check_granted(invocation: &Invocation, terms: &Terms) -> Result<(), Failure> {
    let grant = invocation
        .approval
        .as_ref()
        .and_then(|it| it.grant.as_ref());
    let made = grant.zip(invocation.grant_offer.as_ref());
    if !terms.wants_grant() || made.is_some_and(|(grant, offer)| terms.describe(grant, offer)) {
        return Ok(());
    }
    let why = "It was already approved on other terms, so this grant was not made. Make it from the next such card.";
    Err(Failure::new(Reason::Conflict, why))
}
