//! A notice as a message for ntfy or Slack, which people read with no bridge in between.

use serde_json::{Value, json};
use url::Url;

pub(super) struct Message {
    pub headline: String,
    /// It may quote a page, so no service is let to read it as markup.
    pub text: String,
    pub link: Option<String>,
}

impl Message {
    pub fn for_ntfy(&self, topic: &str) -> Value {
        let mut body =
            json!({ "topic": topic, "title": self.headline, "message": self.text, "priority": 4 });
        if let Some(link) = &self.link {
            body["click"] = json!(link);
        }
        body
    }

    pub fn for_slack(&self) -> Value {
        let section = |text| json!({ "type": "section", "text": text });
        let whole = format!("{}\n{}", self.headline, self.text);
        let mut blocks = vec![section(
            json!({ "type": "plain_text", "text": whole, "emoji": false }),
        )];
        if let Some(link) = &self.link {
            let link = format!("<{}|Open in Countersign>", escaped(link));
            blocks.push(section(json!({ "type": "mrkdwn", "text": link })));
        }

        // `text` is what a phone's notification shows.
        json!({ "text": escaped(&self.headline), "blocks": blocks, "unfurl_links": false })
    }
}

/// A topic's address as the server's, where ntfy takes JSON, and the topic.
pub(super) fn split_topic(url: &Url) -> Option<(Url, String)> {
    let (folder, topic) = url.path().trim_end_matches('/').rsplit_once('/')?;
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if !(1..=64).contains(&topic.len()) || !topic.chars().all(is_name) {
        return None;
    }

    let mut server = url.clone();
    server.set_path(&format!("{folder}/"));
    Some((server, topic.to_owned()))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
