//! The tokens with which agents reach `countersign mcp --port`. Each is a file in the home that holds
//! its hash, so deleting the file revokes it.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::SystemTime;

use countersign_client::{Failure, Home, Reason, Result};
use countersign_proto::digest::sha256_hex;
use countersign_proto::files::{create_private, unwritable};
use countersign_proto::identity::check_name;
use countersign_proto::ids::random_token;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "cst_";

pub struct Tokens(PathBuf);

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    /// Of the whole token.
    pub sha256: String,
    pub profile: Option<String>,
    pub identity: Option<String>,
    pub actor: Option<String>,
    #[serde(with = "humantime_serde")]
    pub expire_time: Option<SystemTime>,
}

impl Tokens {
    pub fn of(home: &Home) -> Self {
        Self(home.path().join("tokens"))
    }

    /// Gives the token's text, which is kept nowhere.
    pub fn create(&self, mut token: Token) -> Result<String> {
        let secret = format!("{PREFIX}{}_{}", token.name, random_token());
        token.sha256 = sha256_hex(secret.as_bytes());
        let content = serde_json::to_vec(&token);
        let content =
            content.map_err(|error| Failure::invalid(format!("Cannot keep it: {error}.")))?;
        create_private(&self.file(&token.name)?, &content)?;

        if self.read(&token.name).as_ref() != Some(&token) {
            let name = &token.name;
            let why = format!("The token {name} exists. Revoke it first, or choose another name.");
            return Err(Failure::new(Reason::Conflict, why));
        }
        Ok(secret)
    }

    pub fn revoke(&self, name: &str) -> Result<()> {
        let file = self.file(name)?;
        // So that a crash does not bring it back.
        let removed =
            std::fs::remove_file(&file).and_then(|()| std::fs::File::open(&self.0)?.sync_all());
        removed.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                let why =
                    format!("There is no token {name}. `countersign token list` has the names.");
                Failure::new(Reason::NotFound, why)
            }
            _ => unwritable(&file, &error),
        })
    }

    pub fn list(&self) -> Result<Vec<Token>> {
        let entries = match std::fs::read_dir(&self.0) {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => {
                let why = format!("Cannot read {}: {error}.", self.0.display());
                return Err(Failure::invalid(why));
            }
        };

        let read = |entry: std::fs::DirEntry| {
            self.read(entry.file_name().to_str()?.strip_suffix(".json")?)
        };
        let mut tokens: Vec<_> = entries.flatten().filter_map(read).collect();
        tokens.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(tokens)
    }

    /// The token with this text, if it is in force. Comparing hashes tells nothing of the text.
    pub fn find(&self, secret: &str) -> Option<Token> {
        let (name, _) = secret.strip_prefix(PREFIX)?.rsplit_once('_')?;
        let token = self.read(name)?;
        (token.sha256 == sha256_hex(secret.as_bytes()) && !token.has_expired()).then_some(token)
    }

    /// Whether it is still in force.
    pub fn holds(&self, token: &Token) -> bool {
        self.read(&token.name).as_ref() == Some(token) && !token.has_expired()
    }

    fn read(&self, name: &str) -> Option<Token> {
        let token: Token =
            serde_json::from_slice(&std::fs::read(self.file(name).ok()?).ok()?).ok()?;
        (token.name == name).then_some(token)
    }

    fn file(&self, name: &str) -> Result<PathBuf> {
        check_name("token", name)?;
        Ok(self.0.join(format!("{name}.json")))
    }
}

impl Token {
    pub fn has_expired(&self) -> bool {
        self.expire_time.is_some_and(|end| end <= SystemTime::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_text_of_a_token_in_force_is_taken() {
        let folder = tempfile::tempdir().unwrap();
        let tokens = Tokens::of(&Home::at(folder.path()));
        let token = |name: &str, expire_time| Token {
            name: name.into(),
            expire_time,
            ..Token::default()
        };
        let secret = tokens.create(token("a_b", None)).unwrap();
        let expired = tokens
            .create(token("old", Some(SystemTime::UNIX_EPOCH)))
            .unwrap();
        assert!(tokens.create(token("a_b", None)).is_err());
        assert!(tokens.create(token("../a", None)).is_err());

        let found = tokens.find(&secret).unwrap();
        for wrong in [
            &expired,
            &secret[..secret.len() - 1],
            "cst_a_b_",
            "cst_../x_1",
            "",
        ] {
            assert!(tokens.find(wrong).is_none(), "{wrong}");
        }

        tokens.revoke("a_b").unwrap();
        tokens.create(token("a_b", None)).unwrap();
        assert!(tokens.find(&secret).is_none() && !tokens.holds(&found));
    }
}
