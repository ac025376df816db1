//! A saved sign-in for each user, under a profile with `storage = "per_user"`.

use std::time::Duration;

use countersign_proto::time::to_wire;

use crate::connection::{required, rpc};
use crate::v1::sign_in_service_client::SignInServiceClient as SignInRpc;
use crate::{Approver, Result, v1};

impl Approver {
    /// Gives the user a browser of their own, unless they have one.
    pub async fn create_sign_in(&self, profile: &str, user: &str) -> Result<v1::SignIn> {
        let [profile, user] = [profile, user].map(str::to_owned);
        let request = v1::CreateSignInRequest { profile, user };
        required(rpc!(self.repeating, SignInRpc::create_sign_in, request)?.sign_in)
    }

    /// A link at which the user signs that browser in at `url`. It works once, for whoever has it,
    /// and replaces the user's last link.
    pub async fn sign_in_link(
        &self,
        profile: &str,
        user: &str,
        url: &str,
        lifetime: Duration,
    ) -> Result<v1::CreateSignInLinkResponse> {
        let request = v1::CreateSignInLinkRequest {
            profile: profile.into(),
            user: user.into(),
            url: url.into(),
            lifetime: Some(to_wire(lifetime)),
        };
        rpc!(self.repeating, SignInRpc::create_sign_in_link, request)
    }

    /// All of the profile's sign-ins.
    pub async fn sign_ins(&self, profile: &str) -> Result<Vec<v1::SignIn>> {
        let mut sign_ins = Vec::new();
        let mut request = v1::ListSignInsRequest {
            profile: profile.into(),
            page_size: 1000,
            ..Default::default()
        };
        loop {
            let page = rpc!(self.repeating, SignInRpc::list_sign_ins, request.clone())?;
            sign_ins.extend(page.sign_ins);
            if page.next_page_token.is_empty() {
                return Ok(sign_ins);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Stops the session that uses the user's sign-in, and erases it.
    pub async fn delete_sign_in(&self, profile: &str, user: &str) -> Result<()> {
        let [profile, user] = [profile, user].map(str::to_owned);
        let request = v1::DeleteSignInRequest { profile, user };
        rpc!(self.once, SignInRpc::delete_sign_in, request).map(drop)
    }
}
