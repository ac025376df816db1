//! Remembers the secrets typed in a browser, and takes them out of whatever a page gives back.
//!
//! A secret is never forgotten, since a page may show it again at any time. Memory is bounded by
//! refusing more.

mod mask;
mod spellings;

use std::collections::HashSet;

use countersign_proto::{Failure, Reason};

pub use self::mask::Mask;
use self::spellings::spellings;

pub const MASK: &str = "[secret]";
/// How many secrets, and how many bytes of them, may be filled. As many again may be typed.
const MAX_SECRETS: usize = 4096;
const MAX_BYTES: usize = 256 << 10;
/// Anything shorter occurs by chance all over a page. Its field is masked all the same.
const SHORTEST: usize = 4;
/// Anything shorter is masked only as a whole word.
const DISTINCTIVE: usize = 8;

#[derive(Default)]
pub struct Redactor {
    known: HashSet<String>,
    filled: Quota,
    /// Apart from `filled`, so that fills up to their limit leave room for a person to sign in.
    typed: Quota,
    /// The value of the field that is being typed into. The next key may extend it.
    draft: Option<String>,
    /// A secret was typed that there was no room for.
    overflowed: bool,
    /// Of all that is known, but for `unindexed`.
    index: Mask,
    unindexed: Vec<String>,
    /// `index` and the draft.
    current: Option<Mask>,
    in_use: bool,
    /// A script of the agent's has run. It could spell a secret in ways that no mask knows.
    scripted: bool,
}

#[derive(Default)]
struct Quota {
    secrets: usize,
    bytes: usize,
}

impl Redactor {
    /// A secret that an action is about to fill. If this fails it must not be filled.
    pub fn add_filled(&mut self, secret: &str) -> Result<(), Failure> {
        if self.scripted {
            let message = "The secret was not entered, since a script that has run in this session \
                           could read it. Open a new session.";
            return Err(Failure::new(Reason::Denied, message));
        }
        self.in_use = true;
        if !self.is_new(secret) {
            return Ok(());
        }
        if !self.filled.take(secret) {
            let kibibytes = MAX_BYTES >> 10;
            let message = format!(
                "The secret was not typed, since it could not be kept masked: a session remembers \
                 at most {MAX_SECRETS} secrets, of {kibibytes} KiB in all. Open a new session."
            );
            return Err(Failure::new(Reason::Busy, message));
        }
        self.remember(secret.to_owned());
        Ok(())
    }

    /// The value of a secret field after an edit. It replaces the value that it extends by one key.
    pub fn add_typed(&mut self, value: &str) {
        let mut before_last_key = value.chars();
        before_last_key.next_back();
        let continues = self
            .draft
            .as_ref()
            .is_some_and(|draft| draft == before_last_key.as_str() || draft == value);
        if !continues {
            self.finish_typing();
        }

        self.draft = Some(value.to_owned());
        (self.in_use, self.current) = (true, None);
    }

    /// Keeps the last typed value for good: what is typed next does not continue it.
    pub fn finish_typing(&mut self) {
        let Some(draft) = self.draft.take().filter(|draft| self.is_new(draft)) else {
            return;
        };
        if self.typed.take(&draft) {
            self.remember(draft);
        } else if !self.overflowed {
            tracing::warn!(
                "too many secrets were typed, so the session shows no more of its pages"
            );
            self.overflowed = true;
        }
    }

    /// Fails once nothing of a page may be shown. What has been typed cannot be refused afterwards.
    pub fn check(&self) -> Result<(), Failure> {
        if !self.overflowed {
            return Ok(());
        }
        let message = "More was typed into secret fields than a session can remember and keep \
                       masked, so it shows no more of its pages. Open a new session.";
        Err(Failure::new(Reason::Busy, message))
    }

    /// Whether any secret was entered, even one too short to be searched for.
    pub fn is_in_use(&self) -> bool {
        self.in_use
    }

    /// Fails if the agent's script could find a secret.
    pub fn check_script(&self) -> Result<(), Failure> {
        if !self.in_use {
            return Ok(());
        }
        let message = "No script runs once a secret has been entered in a session, since it could \
                       read the secret. Act on the page's elements instead.";
        Err(Failure::new(Reason::Denied, message))
    }

    /// From now on no secret is filled.
    pub fn begin_script(&mut self) -> Result<(), Failure> {
        self.check_script()?;
        self.scripted = true;
        Ok(())
    }

    pub fn is_scripted(&self) -> bool {
        self.scripted
    }

    pub fn mask(&mut self) -> Mask {
        if self.overflowed {
            return Mask::total();
        }
        if let Some(current) = &self.current {
            return current.clone();
        }

        let added = self.unindexed.drain(..);
        self.index
            .merge(added.flat_map(|secret| spellings(&secret)).collect());
        let mut current = self.index.clone();
        if let Some(draft) = self.draft.as_ref().filter(|draft| self.is_new(draft)) {
            current.append(spellings(draft));
        }
        self.current.insert(current).clone()
    }

    fn is_new(&self, secret: &str) -> bool {
        secret.chars().count() >= SHORTEST && !self.known.contains(secret)
    }

    fn remember(&mut self, secret: String) {
        self.known.insert(secret.clone());
        self.unindexed.push(secret);
        self.current = None;
    }
}

impl Quota {
    fn take(&mut self, secret: &str) -> bool {
        let fits = self.secrets < MAX_SECRETS && self.bytes + secret.len() <= MAX_BYTES;
        if fits {
            self.secrets += 1;
            self.bytes += secret.len();
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD_NO_PAD;

    use super::*;

    #[test]
    fn a_secret_is_masked_in_its_usual_encodings() {
        let mut redactor = Redactor::default();
        redactor.add_filled("tulip 93&\"xq").unwrap();
        redactor.add_filled("4111111111111111").unwrap();
        let mask = redactor.mask();
        for echo in [
            "tulip 93&\"xq",
            "tulip%2093%26%22xq",
            "tulip+93%26%22xq",
            "tulip 93&\\\"xq",
            "4111 1111 1111 1111",
        ] {
            assert_eq!(mask.apply(&format!("a={echo};")), "a=[secret];");
        }
        assert!(
            mask.apply(&STANDARD_NO_PAD.encode("user:tulip 93&\"xq"))
                .contains(MASK)
        );
    }

    #[test]
    fn a_secret_is_masked_in_each_part_of_a_url() {
        let (mut redactor, secret) = (Redactor::default(), "tulip &'`{é");
        redactor.add_filled(secret).unwrap();
        let url =
            url::Url::parse(&format!("https://shop.example/{secret}?{secret}#{secret}")).unwrap();
        assert_eq!(
            redactor.mask().apply(url.as_str()),
            "https://shop.example/[secret]?[secret]#[secret]"
        );
    }

    #[test]
    fn every_secret_up_to_the_limit_stays_masked_and_the_next_is_refused() {
        let mut redactor = Redactor::default();
        let secrets: Vec<_> = (0..MAX_SECRETS).map(|n| format!("tulip-{n:04}")).collect();
        for (number, secret) in secrets.iter().enumerate() {
            redactor.add_filled(secret).unwrap();
            if number % 500 < 20 {
                assert_eq!(redactor.mask().apply(secret), MASK);
            }
        }

        let refusal = redactor.add_filled("one more").unwrap_err();
        assert!(refusal.message.contains("at most 4096"), "{refusal}");
        redactor.add_filled(&secrets[0]).unwrap();
        redactor.check().unwrap();
        assert_eq!(
            redactor.mask().apply(&secrets.join(" ")),
            vec![MASK; MAX_SECRETS].join(" ")
        );
    }

    #[test]
    fn a_page_that_floods_its_own_field_takes_bounded_room_and_unmasks_nothing() {
        let mut redactor = Redactor::default();
        (0..300).for_each(|round| redactor.add_typed(&format!("{round}{}", "x".repeat(16_000))));
        redactor.add_typed("tulip-93");
        redactor.finish_typing();

        assert!(redactor.known.iter().map(String::len).sum::<usize>() <= MAX_BYTES);
        assert!(redactor.check().is_err());
        assert_eq!(redactor.mask().apply("It is 299xxx"), MASK);
    }

    #[test]
    fn secrets_that_overlap_are_masked_together() {
        let mut redactor = Redactor::default();
        for secret in ["orchid-71-zk", "71-zk-fern-28", "chid-71-"] {
            redactor.add_filled(secret).unwrap();
            redactor.mask();
        }
        assert_eq!(
            redactor
                .mask()
                .apply("é orchid-71-zk-fern-28 orchid-71-zkorchid-71-zk"),
            "é [secret] [secret][secret]"
        );
    }

    #[test]
    fn a_longer_secret_in_another_field_does_not_replace_the_first() {
        let mut redactor = Redactor::default();
        redactor.add_typed("hunter2");
        redactor.finish_typing();
        redactor.add_typed("hunter22");
        assert_eq!(
            redactor.mask().apply("hunter2, hunter22"),
            "[secret], [secret]"
        );
    }

    #[test]
    fn a_code_is_masked_when_its_characters_are_listed() {
        let mut redactor = Redactor::default();
        redactor.add_typed("481516");
        let mask = redactor.mask();
        assert_eq!(mask.apply("4 8 1 5 1 6"), MASK);
        assert_eq!(
            mask.apply(r#"["4","8","1","5","1","6"]"#),
            r#"["[secret]"]"#
        );
    }

    #[test]
    fn typing_a_secret_does_not_mask_its_beginnings_or_words_that_contain_it() {
        let mut redactor = Redactor::default();
        ["a", "ad", "adm", "admi", "admin"]
            .iter()
            .for_each(|value| redactor.add_typed(value));
        assert_eq!(
            redactor.mask().apply("admi admin administration"),
            "admi [secret] administration"
        );
    }
}
