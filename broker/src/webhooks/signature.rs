//! The symmetric signature of Standard Webhooks, for which receivers have libraries in most
//! languages.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;

const SHORTEST_KEY: usize = 24;

/// One key, or several while a secret is being replaced.
pub struct Signer(Vec<hmac::Key>);

impl Signer {
    /// Reads secrets of the form `whsec_<base64>`, separated by white space. `None` if any is
    /// malformed or short.
    pub fn parse(text: &str) -> Option<Self> {
        let key = |secret: &str| {
            let encoded = secret.strip_prefix("whsec_").unwrap_or(secret);
            let bytes = BASE64_STANDARD.decode(encoded).ok()?;
            (bytes.len() >= SHORTEST_KEY).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let secrets = text.trim_start_matches('\u{feff}').split_whitespace();
        let keys: Vec<_> = secrets.map(key).collect::<Option<_>>()?;
        (!keys.is_empty()).then_some(Self(keys))
    }

    /// The value of the `webhook-signature` header.
    pub fn sign(&self, id: &str, timestamp: u64, body: &str) -> String {
        let content = format!("{id}.{timestamp}.{body}");
        let signature = |key| {
            let tag = hmac::sign(key, content.as_bytes());
            format!("v1,{}", BASE64_STANDARD.encode(tag))
        };
        self.0.iter().map(signature).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example that the standard's reference libraries test with.
    const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    const SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";

    fn sign(secrets: &str) -> String {
        Signer::parse(secrets).unwrap().sign(
            "msg_p5jXN8AQM9LWM0D4loKWxJek",
            1_614_265_330,
            r#"{"test": 2432232314}"#,
        )
    }

    #[test]
    fn it_signs_as_the_standard_does_once_for_each_secret() {
        assert_eq!(sign(SECRET), SIGNATURE);
        let both = sign(&format!("\u{feff}{}\r\n{SECRET}\r\n", "A".repeat(32)));
        assert!(
            matches!(both.split(' ').collect::<Vec<_>>()[..], [other, SIGNATURE] if other != SIGNATURE)
        );
    }

    #[test]
    fn an_empty_short_or_malformed_secret_is_refused() {
        for text in [
            "",
            "\n",
            "whsec_",
            "whsec_c2hvcnQ=",
            "not base64 at all, though long enough to be",
        ] {
            assert!(Signer::parse(text).is_none(), "{text}");
        }
    }
}
