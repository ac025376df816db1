//! Time-based one-time codes (RFC 6238).

use std::time::{SystemTime, UNIX_EPOCH};

use countersign_proto::Failure;
use ring::hmac;
use url::Url;

pub(super) struct Totp {
    key: hmac::Key,
    digits: u32,
    period: u64,
}

impl Totp {
    /// Reads a seed as sites show it: in base32, in any case and grouping, or as the URL in their
    /// QR code.
    pub(super) fn parse(text: &str) -> Result<Self, Failure> {
        // The text is the secret, so the error does not repeat it.
        Self::read(text.trim()).ok_or_else(|| {
            Failure::invalid("That is no TOTP seed. Give the site's base32 set-up key, or its otpauth://totp/ URL.")
        })
    }

    pub(super) fn code(&self, now: SystemTime) -> String {
        let step = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / self.period;
        let tag = hmac::sign(&self.key, &step.to_be_bytes());
        let offset = tag.as_ref().last().map_or(0, |byte| byte & 0xf);
        let bytes = tag.as_ref().iter().skip(offset.into()).take(4);
        let number = bytes.fold(0, |number, &byte| number << 8 | u32::from(byte));

        let code = (number & 0x7fff_ffff) % 10_u32.pow(self.digits);
        format!("{code:0width$}", width = self.digits as usize)
    }

    fn read(text: &str) -> Option<Self> {
        let (mut seed, mut algorithm, mut digits, mut period) =
            (String::new(), hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, 6, 30);
        match Url::parse(text) {
            Ok(url) if url.scheme() == "otpauth" && url.host_str() == Some("totp") => {
                for (name, value) in url.query_pairs() {
                    match (name.as_ref(), value.to_ascii_uppercase().as_str()) {
                        ("secret", value) => seed = value.to_owned(),
                        ("algorithm", "SHA1") => {}
                        ("algorithm", "SHA256") => algorithm = hmac::HMAC_SHA256,
                        ("algorithm", "SHA512") => algorithm = hmac::HMAC_SHA512,
                        ("algorithm", _) => return None,
                        ("digits", value) => digits = value.parse().ok()?,
                        ("period", value) => period = value.parse().ok()?,
                        _ => {}
                    }
                }
            }
            _ => seed = text.to_ascii_uppercase(),
        }
        seed.retain(|c| !matches!(c, ' ' | '-' | '='));
        let mut base32 = data_encoding::BASE32_NOPAD.specification();
        base32.check_trailing_bits = false;
        let seed = base32.encoding().ok()?.decode(seed.as_bytes()).ok()?;
        let sound = seed.len() >= 10 && (6..=9).contains(&digits) && period > 0;
        sound.then(|| Self {
            key: hmac::Key::new(algorithm, &seed),
            digits,
            period,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn code(text: &str, seconds: u64) -> String {
        Totp::parse(text)
            .unwrap()
            .code(UNIX_EPOCH + Duration::from_secs(seconds))
    }

    #[test]
    fn codes_are_those_of_the_standard() {
        for (algorithm, length, expected) in [
            ("SHA1", 20, "07081804"),
            ("sha256", 32, "68084774"),
            ("SHA512", 64, "25091201"),
        ] {
            let seed = data_encoding::BASE32.encode(&b"1234567890".repeat(7)[..length]);
            let url =
                format!("otpauth://totp/Shop:me?secret={seed}&algorithm={algorithm}&digits=8");
            assert_eq!(code(&url, 1_111_111_109), expected);
        }
        assert_eq!(
            code(" gezd gnbv gy3t qojq gezd gnbv gy3t qojq\n", 59),
            "287082"
        );
    }

    #[test]
    fn what_is_no_seed_is_refused() {
        let url = "otpauth://totp/x?secret=GEZDGNBVGY3TQOJQ";
        for text in [
            "234567",
            &url.replace("totp", "hotp"),
            &format!("{url}&period=0"),
            &format!("{url}&digits=40"),
        ] {
            assert!(Totp::parse(text).is_err(), "{text}");
        }
    }
}
