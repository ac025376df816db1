//! `SignInService`: a saved sign-in for each of a gateway's users.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use countersign_proto::action::within;
use countersign_proto::identity::Role;
use countersign_proto::limits::ID_BYTES;
use countersign_proto::text::quoted;
use countersign_proto::time::from_wire;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::sign_in_service_server::SignInService;
use countersign_proto::v1::*;
use countersign_proto::{Failure, Reason};
use tonic::{Request, Response};

use super::caller::Caller;
use super::routing::Destination;
use super::{Answer, Api, cut_page, page};
use crate::cluster::name_caller;
use crate::ledger::{SignInLink, lease_key};
use crate::policy::Revised;
use crate::saved_sign_ins::{self, SavedSignIn};

const APPROVER: &[Role] = &[Role::Approver];
const OVERSEER: &[Role] = &[Role::Approver, Role::Admin];
const USUAL_LIFETIME: Duration = Duration::from_hours(1);
const LONGEST_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[tonic::async_trait]
impl SignInService for Api {
    async fn create_sign_in(
        &self,
        request: Request<CreateSignInRequest>,
    ) -> Answer<CreateSignInResponse> {
        let caller = self.caller(&request, APPROVER)?;
        let CreateSignInRequest { profile, user } = request.get_ref();
        let profile = caller.per_user_profile(profile)?;
        within("user's name", user, ID_BYTES)?;
        if user.is_empty() {
            return Err(Failure::invalid("Name the user whose sign-in this is.").into());
        }

        let whose = (&*caller.principal.tenant, &*profile.name, &**user);
        let by = caller.principal.to_string();
        let sign_in = Some(saved_sign_ins::create(&self.0.ledger, &by, whose).await?);
        Ok(Response::new(CreateSignInResponse { sign_in }))
    }

    async fn create_sign_in_link(
        &self,
        request: Request<CreateSignInLinkRequest>,
    ) -> Answer<CreateSignInLinkResponse> {
        let caller = self.caller(&request, APPROVER)?;
        let request = request.into_inner();
        let profile = caller.per_user_profile(&request.profile)?;
        within("URL", &request.url, self.0.limits.url_bytes)?;
        profile.check_url(&request.url)?;

        let lifetime = request.lifetime.map(|it| from_wire(Some(it)));
        let lifetime = lifetime.unwrap_or(USUAL_LIFETIME);
        if lifetime.is_zero() || lifetime > LONGEST_LIFETIME {
            return Err(Failure::invalid("A link lasts for some time, up to seven days.").into());
        }
        let off = "A link leads to the console, which is off. Set `console` under [broker], and restart it.";
        let console = self.0.console_url();
        let console = console.ok_or_else(|| Failure::new(Reason::NotFound, off))?;

        let whose = (&*caller.principal.tenant, &*profile.name, &*request.user);
        let mut saved = saved_sign_ins::usable(&self.0.ledger, whose).await?;
        let earlier = saved.link.take().unwrap_or_default();
        let link = SignInLink {
            url: request.url,
            maker: name_caller(&caller.certified()),
            ..Default::default()
        };
        let token = saved.set_link(link, lifetime);
        let by = caller.principal.to_string();
        saved.save(&self.0.ledger, "sign_in.linked", &by).await?;

        // Nobody can reach the last link's browser any more, and it holds the sign-in. If it cannot
        // be stopped now, it ends when it has been idle.
        let _ = caller.stop(&earlier.session_id).await;
        Ok(Response::new(CreateSignInLinkResponse {
            url: format!("{console}visit.html#{token}"),
            expire_time: saved.link.and_then(|link| link.expire_time),
        }))
    }

    async fn list_sign_ins(
        &self,
        request: Request<ListSignInsRequest>,
    ) -> Answer<ListSignInsResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let request = request.into_inner();
        let profile = caller.managed_profile(request.profile)?;
        let page = page(request.page_size, request.page_token, 1000);

        let all = saved_sign_ins::all(&self.0.ledger, &caller.principal.tenant, &profile);
        let mut rest = all.await?;
        rest.retain(|it| page.before.as_deref().is_none_or(|last| it.key() > last));

        Ok(Response::new(ListSignInsResponse {
            next_page_token: cut_page(&mut rest, &page, SavedSignIn::key),
            sign_ins: rest.into_iter().map(|it| it.sign_in).collect(),
        }))
    }

    async fn delete_sign_in(
        &self,
        request: Request<DeleteSignInRequest>,
    ) -> Answer<DeleteSignInResponse> {
        let caller = self.caller(&request, OVERSEER)?;
        let (request, ledger) = (request.into_inner(), &self.0.ledger);
        let (tenant, by) = (&caller.principal.tenant, caller.principal.to_string());
        let profile = caller.managed_profile(request.profile.clone())?;
        let mut saved = saved_sign_ins::find(ledger, (tenant, &profile, &request.user)).await?;

        // First, so that no further session opens it, whatever becomes of the rest.
        if !saved.sign_in.deleting {
            (saved.sign_in.deleting, saved.link) = (true, None);
            saved.save(ledger, "sign_in.withdrawn", &by).await?;
        }

        let key = lease_key(&profile, &saved.sign_in.sign_in_id);
        let lease = ledger.lease(tenant, &key).await?.unwrap_or_default();
        caller.stop(&lease.session_id).await?;

        // That session may have been the first, which chose the host.
        let host = ledger.lease(tenant, &key).await?.unwrap_or_default().host;
        if let Some(peer) = caller.route(Destination::Host(&host)).await? {
            return Ok(Response::new(caller.ask(peer, request).await?));
        }
        caller.erase(&saved, &host).await?;
        saved.remove(ledger, &by).await?;
        Ok(Response::new(DeleteSignInResponse {}))
    }
}

impl Caller {
    fn per_user_profile(&self, name: &str) -> Result<Arc<Revised>, Failure> {
        let policy = self.services.sessions.policy();
        let profile = policy.find(name, |profile| profile.admits(&self.principal))?;
        if profile.is_per_user() {
            return Ok(profile);
        }
        Err(Failure::invalid(format!(
            "The profile {} keeps no sign-ins for users. Give it `storage = \"per_user\"`.",
            profile.name
        )))
    }

    /// An admin can still clear up after a profile that was changed or removed.
    fn managed_profile(&self, name: String) -> Result<String, Failure> {
        if self.principal.role == Role::Admin {
            countersign_proto::identity::check_name("profile", &name)?;
            return Ok(name);
        }
        Ok(self.per_user_profile(&name)?.name.clone())
    }

    /// Ends the session, wherever it runs. An empty id names none.
    async fn stop(&self, session_id: &str) -> Result<(), Failure> {
        if session_id.is_empty() {
            return Ok(());
        }
        let mut request = Request::new(ControlSessionRequest {
            session_id: session_id.to_owned(),
            control: Control::Stop.into(),
        });
        request.extensions_mut().insert(self.certified());

        let api = Api(Arc::clone(&self.services));
        api.control_session(request).await?;
        Ok(())
    }

    /// A sign-in that was never opened has no host, and a revoked host will not be back.
    async fn erase(&self, saved: &SavedSignIn, host: &str) -> Result<(), Failure> {
        let (tenant, now) = (&self.principal.tenant, SystemTime::now());
        let admission = self.services.fleet.access.admission();
        if host.is_empty() || admission.has_revoked(tenant, Role::Host, host, now) {
            return Ok(());
        }

        let call = call::Kind::EraseSignIn(EraseSignInCall {
            profile: saved.sign_in.profile.clone(),
            sign_in_id: saved.sign_in.sign_in_id.clone(),
        });
        let Err(failure) = self.ask_host(host, call).await else {
            return Ok(());
        };
        let why = format!(
            "The sign-in of {} can no longer be used, but it is not erased yet, so delete it again later. {}",
            quoted(&saved.sign_in.user),
            failure.message
        );
        Err(Failure::new(Reason::HostUnavailable, why))
    }
}
