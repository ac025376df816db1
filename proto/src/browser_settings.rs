//! The values that a profile may give its browser. The broker checks them as it reads its file,
//! and the host again, since they end up on a command line.

use crate::Failure;
use crate::text::quoted;
use crate::v1::BrowserSettings;

const PERMISSIONS: &[&str] = &[
    "clipboard-read",
    "clipboard-write",
    "geolocation",
    "notifications",
    "persistent-storage",
];
const USER_AGENT_BYTES: usize = 512;
const NAME_BYTES: usize = 64;
/// Room for a system's whole bundle, well within one message to a host.
const CERTIFICATES_BYTES: usize = 512 << 10;

pub fn check(settings: &BrowserSettings) -> Result<(), Failure> {
    let refuse = |why: String| Err(Failure::invalid(why));
    let (agent, locale, zone) = (&settings.user_agent, &settings.locale, &settings.time_zone);

    if agent.len() > USER_AGENT_BYTES || !agent.bytes().all(|it| matches!(it, b' '..=b'~')) {
        return refuse(format!(
            "`user_agent` is one line of up to {USER_AGENT_BYTES} ASCII characters."
        ));
    }
    if !locale.is_empty() && !is_language_tag(locale) {
        return refuse(format!(
            "{} is no `locale`. Write a language tag, such as \"de\" or \"de-CH\".",
            quoted(locale)
        ));
    }
    if !zone.is_empty() && !is_zone_name(zone) {
        return Err(unknown_time_zone(zone));
    }

    let certificates = &settings.ca_certificates;
    if certificates.iter().map(|it| it.len()).sum::<usize>() > CERTIFICATES_BYTES {
        return refuse("`ca_certificates` holds over 512 KiB. List only your own CAs.".into());
    }
    for certificate in certificates {
        crate::pem::check(certificate)
            .map_err(|why| Failure::invalid(format!("An entry of `ca_certificates` {why}.")))?;
    }
    check_permissions(settings)
}

pub fn unknown_time_zone(zone: &str) -> Failure {
    Failure::invalid(format!(
        "{} is no `time_zone`. Write an IANA name, such as \"Europe/Zurich\" or \"UTC\".",
        quoted(zone)
    ))
}

fn check_permissions(settings: &BrowserSettings) -> Result<(), Failure> {
    let mut names = settings.permissions.iter();
    if let Some(unknown) = names.find(|name| !PERMISSIONS.contains(&name.as_str())) {
        return Err(Failure::invalid(format!(
            "{} cannot be among `permissions`. Use any of {}.",
            quoted(unknown),
            PERMISSIONS.join(", ")
        )));
    }

    // Without a position of its own, Chromium would ask its maker for one.
    let may_locate = settings.permissions.iter().any(|it| it == "geolocation");
    let why = match (may_locate, settings.geolocation) {
        (false, None) => return Ok(()),
        (true, Some(at)) if at.latitude.abs() <= 90.0 && at.longitude.abs() <= 180.0 => {
            return Ok(());
        }
        (true, Some(_)) => "`geolocation` is [latitude, longitude], within 90 and 180 degrees.",
        (true, None) => {
            "The permission \"geolocation\" needs `geolocation = [latitude, longitude]`."
        }
        (false, Some(_)) => "`geolocation` means nothing without \"geolocation\" in `permissions`.",
    };
    Err(Failure::invalid(why))
}

fn is_language_tag(text: &str) -> bool {
    let mut parts = text.split('-');
    let is_language =
        |part: &str| matches!(part.len(), 2..=3) && part.bytes().all(|it| it.is_ascii_alphabetic());
    let is_subtag = |part: &str| {
        matches!(part.len(), 2..=8) && part.bytes().all(|it| it.is_ascii_alphanumeric())
    };
    text.len() <= NAME_BYTES && parts.next().is_some_and(is_language) && parts.all(is_subtag)
}

/// Only its form: the browser has the list.
fn is_zone_name(text: &str) -> bool {
    let is_part = |part: &str| {
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"_+-".contains(&it);
        part.starts_with(|first: char| first.is_ascii_uppercase()) && part.bytes().all(is_plain)
    };
    text.len() <= NAME_BYTES && text.split('/').all(is_part)
}
