//! Adding a passkey, and signing in with one.
//!
//! A challenge is the time at which it was made, under the broker's keyed digest. So handing one to
//! a stranger stores nothing, and any replica can check it.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use countersign_proto::action::within;
use countersign_proto::certificate::Certified;
use countersign_proto::digest::sha256_hex;
use countersign_proto::time::system_time;
use countersign_proto::v1::PasskeySignature;
use countersign_proto::{Failure, Reason, json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Console;
use super::calls::{Answer, Token, parse};
use crate::ledger::millis;
use crate::sign_in::passkeys;
use crate::webauthn::RelyingParty;

const CHALLENGE_LIFETIME: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
struct Ceremony {
    challenge: String,
    passkey: Value,
    #[serde(default)]
    label: String,
}

/// What a browser needs to use or make a passkey. It needs no sign-in.
pub async fn challenge(State(console): State<Console>) -> Answer {
    let party = console.relying_party()?;
    let challenge = console.challenge_at(millis(SystemTime::now()));
    Ok(Json(
        json!({ "challenge": challenge, "id": party.id, "origin": party.origin }),
    ))
}

/// The start of adding one: the same, and the account that it will be for.
pub async fn offer(State(console): State<Console>, Token(token): Token) -> Answer {
    let who = console.freshly_signed_in(&token).await?.principal;
    let Json(mut offer) = challenge(State(console)).await?;
    offer["user"] = json!(sha256_hex(who.uri().as_bytes())[..32]);
    Ok(Json(offer))
}

pub async fn add(State(console): State<Console>, Token(token): Token, body: Bytes) -> Answer {
    let holder = console.freshly_signed_in(&token).await?;
    let Ceremony {
        challenge,
        passkey,
        label,
    } = parse(&body)?;
    within("passkey's name", &label, 200)?;
    console.time_of(&challenge)?;

    let made: PasskeySignature = json::from_value(passkey)?;
    console
        .relying_party()?
        .verify_creation(&made, &challenge)?;
    passkeys::add(&console.api.0.ledger, &holder, made, label).await?;
    Ok(Json(json!({})))
}

pub async fn sign_in(State(console): State<Console>, Token(earlier): Token, body: Bytes) -> Answer {
    let (services, party) = (&console.api.0, console.relying_party()?);
    let Ceremony {
        challenge, passkey, ..
    } = parse(&body)?;
    let made_at = console.time_of(&challenge)?;

    let mut signed: PasskeySignature = json::from_value(passkey)?;
    let Some(stored) = passkeys::find(&services.ledger, &signed.credential_id).await? else {
        let why = "The broker does not know this passkey. Sign in with a link, and add one.";
        return Err(Failure::new(Reason::Denied, why).into());
    };
    signed.public_key = stored.passkey.public_key.clone();
    party.verify(&signed, &challenge)?;

    // It lasts for as long as the identity renews its certificate.
    let mut holder = stored.holder.clone();
    let who = &holder.principal;
    let identity = services
        .ledger
        .identity(&who.tenant, who.role.as_str(), &who.name);
    let renewed_until = system_time(identity.await?.and_then(|it| it.expire_time));
    holder.expires = holder.expires.max(renewed_until);
    console.api.admit_overseer(&holder)?;

    stored.sign_in(&services.ledger, made_at).await?;
    let (token, _) = console
        .sign_ins
        .begin(holder, services.limits.console_sign_in)
        .await?;
    console.sign_ins.sign_out(&earlier).await?;
    Ok(Json(json!({ "token": token })))
}

impl Console {
    fn relying_party(&self) -> Result<RelyingParty, Failure> {
        passkeys::relying_party(Some(self.sign_ins.url()))
    }

    /// A sign-in that was left open, or stolen, must not be able to make itself last.
    async fn freshly_signed_in(&self, token: &str) -> Result<Certified, Failure> {
        let holder = self.admit(token).await?.holder;
        if self.sign_ins.is_fresh(token).await? {
            return Ok(holder);
        }
        let why =
            "A passkey can be added only in the first ten minutes of a sign-in. Sign in again.";
        Err(Failure::new(Reason::Denied, why))
    }

    fn challenge_at(&self, time: u64) -> String {
        let parts: [&[u8]; 3] = [b"passkey", b"challenge", &time.to_be_bytes()];
        format!("{time}.{}", self.api.0.digest_key.digest(&parts))
    }

    /// When this broker made the challenge, if it did so lately.
    fn time_of(&self, challenge: &str) -> Result<u64, Failure> {
        let time = challenge.split('.').next().and_then(|it| it.parse().ok());
        let oldest = millis(SystemTime::now() - CHALLENGE_LIFETIME);

        // Digests are compared, so the time that it takes tells nothing about the right answer.
        let digest = |text: &str| sha256_hex(text.as_bytes());
        let is_ours = |time: &u64| digest(&self.challenge_at(*time)) == digest(challenge);
        let expired = || Failure::new(Reason::Expired, "That took too long. Try again.");
        time.filter(|time| *time >= oldest)
            .filter(is_ours)
            .ok_or_else(expired)
    }
}
