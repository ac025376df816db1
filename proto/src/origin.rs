//! Origins, the patterns that a policy lists, and the URLs that an agent may ask for.

use std::fmt;
use std::str::FromStr;

use url::{Host, Url};

use crate::Failure;
use crate::text::quoted;

/// A scheme, host and port in their normal form. `ws` and `wss` count as `http` and `https`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub secure: bool,
    pub host: Host,
    pub port: u16,
}

/// An origin, or with `*.` before its host name, any origin below that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginPattern {
    base: Origin,
    subdomains: bool,
}

/// A URL that the browser may be sent to: http or https, without user info.
pub fn page_url(text: &str) -> Result<Url, Failure> {
    // The text is not repeated in errors: it may hold a password or a token.
    let url = Url::parse(text.trim()).map_err(|error| {
        Failure::invalid(format!(
            "That is not a URL ({error}). Give a whole one, such as https://example.com/."
        ))
    })?;
    if !matches!(url.scheme(), "http" | "https") {
        let scheme = crate::text::clip(url.scheme(), 64);
        let why = format!("{scheme}: URLs cannot be opened. Use an http:// or https:// URL.");
        return Err(Failure::invalid(why));
    }
    if !url.username().is_empty() || url.password().is_some() {
        let why = "The URL holds a user name or password. Remove it, and sign in on the page.";
        return Err(Failure::invalid(why));
    }
    Ok(url)
}

/// The form in which a URL may be stored or shown: without user info, query and fragment.
pub fn without_query(text: &str) -> String {
    let Ok(mut url) = Url::parse(text) else {
        return text.split(['?', '#']).next().unwrap_or_default().to_owned();
    };
    if matches!(url.scheme(), "data" | "javascript") {
        return format!("{}:", url.scheme());
    }
    // These fail only on URLs that can have no user info.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.set_fragment(None);
    url.into()
}

impl Origin {
    pub fn of(url: &Url) -> Option<Self> {
        let secure = match url.scheme() {
            "http" | "ws" => false,
            "https" | "wss" => true,
            _ => return None,
        };
        let host = match url.host()? {
            Host::Domain(name) => Host::Domain(name.strip_suffix('.').unwrap_or(name).to_owned()),
            address => address.to_owned(),
        };
        Some(Self {
            secure,
            host,
            port: url.port_or_known_default()?,
        })
    }
}

impl OriginPattern {
    pub fn matches(&self, origin: &Origin) -> bool {
        let host = match (&self.base.host, &origin.host) {
            (Host::Domain(base), Host::Domain(name)) if self.subdomains => name
                .strip_suffix(base)
                .is_some_and(|front| front.ends_with('.')),
            (base, host) => base == host,
        };
        host && self.base.secure == origin.secure && self.base.port == origin.port
    }

    /// Whether the host matches, whatever the scheme and port.
    pub fn matches_host(&self, host: &Host) -> bool {
        self.matches(&Origin {
            host: host.clone(),
            ..self.base
        })
    }
}

impl FromStr for Origin {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let refuse = |why: &str| {
            let example = "https://example.com, https://*.example.com or http://127.0.0.1:8080";
            Failure::invalid(format!(
                "{} is not an origin: {why}. Write it like {example}.",
                quoted(text)
            ))
        };
        let url = Url::parse(text.trim()).map_err(|error| refuse(&error.to_string()))?;
        let origin =
            Self::of(&url).ok_or_else(|| refuse("it must start with http:// or https://"))?;
        let bare = url.path() == "/" && url.query().is_none() && url.fragment().is_none();
        if !bare || !url.username().is_empty() || url.password().is_some() {
            return Err(refuse("it has more than a scheme, host and port"));
        }
        if matches!(&origin.host, Host::Domain(name) if name.contains('*') || name.split('.').any(str::is_empty))
        {
            let why = "its host name has an empty part, or a * that is not the whole first part";
            return Err(refuse(why));
        }
        Ok(origin)
    }
}

impl FromStr for OriginPattern {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let base: Origin = text.replacen("://*.", "://", 1).parse()?;
        let subdomains = text.contains("://*.");
        if subdomains && !matches!(base.host, Host::Domain(_)) {
            let why = format!("{} is not an origin: an address takes no *.", quoted(text));
            return Err(Failure::invalid(why));
        }
        Ok(Self { base, subdomains })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual) = if self.secure {
            ("https", 443)
        } else {
            ("http", 80)
        };
        write!(formatter, "{scheme}://{}", self.host)?;
        if self.port == usual {
            Ok(())
        } else {
            write!(formatter, ":{}", self.port)
        }
    }
}

impl fmt::Display for OriginPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = self.base.to_string();
        formatter.write_str(&if self.subdomains {
            base.replacen("://", "://*.", 1)
        } else {
            base
        })
    }
}

impl<'de> serde::Deserialize<'de> for OriginPattern {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl serde::Serialize for OriginPattern {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_origin_are_equal() {
        for text in [
            "HTTPS://Example.COM/",
            " https://example.com:443",
            "https://example.com.",
        ] {
            assert_eq!(
                text.parse::<OriginPattern>().unwrap().to_string(),
                "https://example.com"
            );
        }
    }

    #[test]
    fn a_wildcard_matches_only_whole_names_below_it() {
        let pattern: OriginPattern = "https://*.example.com".parse().unwrap();
        assert!(pattern.matches(&"https://a.b.example.com".parse().unwrap()));
        for other in [
            "https://example.com",
            "https://badexample.com",
            "http://a.example.com",
            "https://a.example.com:1",
        ] {
            assert!(!pattern.matches(&other.parse().unwrap()), "{other}");
        }
    }

    #[test]
    fn only_web_urls_without_user_info_can_be_opened() {
        for text in [
            "file:///etc/passwd",
            " JavaScript:alert(1)",
            "data:,x",
            "https://u:hunter2@example.com",
            "x",
        ] {
            assert!(
                !page_url(text).unwrap_err().message.contains("hunter2"),
                "{text}"
            );
        }
        assert_eq!(
            without_query("https://u:p@example.com/a?token=1#x"),
            "https://example.com/a"
        );
    }

    proptest::proptest! {
        #[test]
        fn whatever_parses_as_a_pattern_prints_as_the_same_pattern(
            text in r"( |HTTP://|https://|wss://|\*\.|\*|a|B|é|xn--|0x7f|1|\.|:|:443|\[::1\]|@|/|\\|%2e|\?|#){0,9}"
        ) {
            for text in [format!("https://{text}"), text] {
                if let Ok(pattern) = text.parse::<OriginPattern>() {
                    proptest::prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
                }
            }
        }

        #[test]
        fn no_url_passes_for_a_listed_origin_unless_its_host_is_below_it(
            front in r"(a|example\.com|\.|-|@|:|/|\\|%2e|%2f|#|\?|。|\t){0,6}",
            back in r"(a|\.|@|:|443|/|\\|%2e|#|\?){0,4}",
        ) {
            let pattern: OriginPattern = "https://*.example.com".parse().unwrap();
            if let Ok(url) = page_url(&format!("https://{front}example.com{back}")) {
                let host = url.host_str().unwrap();
                let below = host.strip_suffix('.').unwrap_or(host).ends_with(".example.com") && url.port().is_none();
                proptest::prop_assert_eq!(pattern.matches(&Origin::of(&url).unwrap()), below);
            }
        }

        #[test]
        fn a_stored_url_keeps_nothing_of_its_user_info_query_or_fragment(path in r"[a-c/\\%é ]{0,8}", mark in "[?#]") {
            for text in [format!("https://u:canary@a.test/{path}{mark}canary"), format!("{path}{mark}canary")] {
                proptest::prop_assert!(!without_query(&text).contains("canary"));
            }
        }
    }
}
