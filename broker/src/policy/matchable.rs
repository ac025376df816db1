//! Refuses a rule or request pattern that nothing can match. Its author believes it to be in force.

use countersign_proto::policy::like;
use countersign_proto::text::quoted;
use countersign_proto::verb::Verb;
use wildmatch::WildMatch;

use super::rules::Rule;

/// Every role that a host gives an element.
const ROLES: &str = "alert alertdialog application article audio banner blockquote button canvas \
    caption cell checkbox code columnheader combobox complementary contentinfo definition deletion \
    dialog document emphasis feed figure form generic grid gridcell group heading iframe img \
    insertion link list listbox listitem log main mark marquee math menu menubar menuitem \
    menuitemcheckbox menuitemradio meter navigation note option paragraph progressbar radio \
    radiogroup region row rowgroup rowheader scrollbar search searchbox separator slider spinbutton \
    status strong subscript superscript switch tab table tablist tabpanel term textbox time timer \
    toolbar tooltip tree treegrid treeitem video";

const USUAL_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const SCHEMES: [&str; 4] = ["http", "https", "ws", "wss"];

pub(super) fn check_rule(rule: &Rule) -> Result<(), String> {
    if let Some(role) = &rule.role
        && !ROLES.split(' ').any(|known| like(role, known))
    {
        let typed = role.to_lowercase();
        let nearest = ROLES
            .split(' ')
            .min_by_key(|known| strsim::osa_distance(&typed, known));
        return Err(format!(
            "no element has the role {}. The nearest is `{}`; a snapshot shows each element's.",
            quoted(role),
            nearest.unwrap_or_default()
        ));
    }

    if rule.action == Some(Verb::FillForm) {
        return Err("a form is judged field by field. Use `fill`, `select` or `check`.".into());
    }

    let names_element = rule.role.is_some() || rule.name.is_some();
    if names_element && rule.action.is_some_and(|verb| !verb.has_element()) {
        return Err("its `action` is done to no element. Remove `role` and `name`.".into());
    }
    Ok(())
}

pub(super) fn check_request(method: &str, url: &str) -> Result<(), String> {
    check_method(&method.to_uppercase())?;

    if url.contains(|c: char| !c.is_ascii_graphic() || c == '#') {
        return Err(format!(
            "a browser sends no space, fragment or letter outside ASCII, as in {}. \
             Write the URL as it is sent, such as %20 for a space.",
            quoted(url)
        ));
    }

    let starts_like_a_url = match (url.split_once("://"), url.split_once('*')) {
        (Some((scheme, _)), _) => {
            let scheme = WildMatch::new_case_insensitive(scheme);
            SCHEMES.iter().any(|known| scheme.matches(known))
        }
        _ if url.is_empty() || url.starts_with('/') => true,
        (None, Some((start, _))) => SCHEMES
            .iter()
            .any(|known| format!("{known}://").starts_with(start)),
        (None, None) => false,
    };
    if !starts_like_a_url {
        return Err(format!(
            "no URL starts like {}. Start it with https://, http://, / or *.",
            quoted(url)
        ));
    }
    Ok(())
}

/// A site may have methods of its own, so only a list and a near miss of a usual one are refused.
fn check_method(method: &str) -> Result<(), String> {
    if method.contains(|c: char| !c.is_ascii_alphanumeric() && !"*-_".contains(c)) {
        return Err(format!(
            "{} is not one method. Give each method an entry of its own.",
            quoted(method)
        ));
    }

    let deliberate = method.contains('*') || USUAL_METHODS.contains(&method);
    let meant = USUAL_METHODS
        .iter()
        .find(|usual| strsim::osa_distance(method, usual) == 1);
    match meant {
        Some(meant) if !deliberate => Err(format!(
            "{} is not a method. The nearest is `{meant}`.",
            quoted(method)
        )),
        _ => Ok(()),
    }
}
