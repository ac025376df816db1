//! The tools that list console messages and requests.

use countersign_proto::text::printable;

use super::answer::Answer;
use super::calls::RESULT_BYTES;
use super::tools::{Console, Level, Network, Request};
use super::turn::Turn;
use crate::{Failure, Reason, Result, report, v1};

const NOT_KEPT: &str = "Headers, bodies and query values are not kept, since they hold credentials. \
    Read what the page shows.";

impl Turn<'_> {
    pub async fn console(
        &self,
        Console { level, .. }: Console,
        file: Option<&str>,
    ) -> Result<Answer> {
        let session = self.server.browser.session().await?;
        let log = session.console_messages().await?;

        let wanted = |message: &&v1::ConsoleMessage| {
            serde_json::from_value(message.level.as_str().into()).unwrap_or(Level::Info)
                >= level.unwrap_or(Level::Info)
        };
        let messages = log.messages.iter().filter(wanted);
        let lines = messages.map(report::console_message).collect();
        self.deliver("console messages", lines, log.dropped, file)
            .await
    }

    pub async fn network(&self, arguments: Network, file: Option<&str>) -> Result<Answer> {
        let session = self.server.browser.session().await?;
        let log = session.network_requests().await?;

        let filter = arguments.filter.unwrap_or_default();
        let resources = ["image", "font", "stylesheet", "script", "media"];
        let pattern = regex::Regex::new(&filter).ok();
        let wanted = |(_, request): &(u64, &v1::NetworkRequest)| {
            let matches = request.url.contains(&filter)
                || pattern.as_ref().is_some_and(|it| it.is_match(&request.url));
            let resource = resources.contains(&request.r#type.as_str());
            let loaded = resource && request.error.is_empty() && request.status < 400;
            (arguments.include_static == Some(true) || !loaded) && matches
        };
        let requests = numbered(&log).filter(wanted);
        let line = |(number, request)| format!("{number}. {}", report::network_request(request));
        let lines = requests.map(line).collect();
        self.deliver("requests", lines, log.dropped, file).await
    }

    pub async fn request(
        &self,
        Request { index, part, .. }: Request,
        file: Option<&str>,
    ) -> Result<Answer> {
        if part.is_some_and(|part| !part.is_empty()) {
            return Err(Failure::new(Reason::Denied, NOT_KEPT));
        }
        let session = self.server.browser.session().await?;
        let log = session.network_requests().await?;
        let Some((_, request)) = numbered(&log).find(|(number, _)| *number == index) else {
            let why = format!(
                "The log has no request {index}. Take a number from browser_network_requests."
            );
            return Err(Failure::new(Reason::NotFound, why));
        };

        let lines = vec![
            report::network_request(request),
            printable(&format!("Type: {}", request.r#type)),
            format!("Tab: {}", request.tab_id),
            format!("Time: {}", request.time.unwrap_or_default()),
        ];
        Ok(self
            .deliver("requests", lines, 0, file)
            .await?
            .say(NOT_KEPT))
    }

    async fn deliver(
        &self,
        what: &str,
        lines: Vec<String>,
        dropped: u64,
        file: Option<&str>,
    ) -> Result<Answer> {
        match file {
            Some(file) => self.save_text(&(lines.join("\n") + "\n"), file).await,
            None => Ok(newest(what, lines, dropped)),
        }
    }
}

/// A request keeps its number for the whole session.
fn numbered(
    log: &v1::ListNetworkRequestsResponse,
) -> impl Iterator<Item = (u64, &v1::NetworkRequest)> {
    (log.dropped.saturating_add(1)..=u64::MAX).zip(&log.requests)
}

/// The end of a log, as much as fits.
fn newest(what: &str, lines: Vec<String>, dropped: u64) -> Answer {
    let mut bytes = 0;
    let too_old = lines.iter().rposition(|line| {
        bytes += line.len() + 1;
        bytes > RESULT_BYTES
    });
    let (older, shown) = lines.split_at(too_old.map_or(0, |index| index + 1));
    let answer = match (shown.len(), dropped + older.len() as u64) {
        (0, 0) => Answer::default().say(format!("There are no such {what}.")),
        (_, 0) => Answer::default(),
        (_, left_out) => Answer::default().say(format!("{left_out} older {what} are left out.")),
    };
    answer.quote(&shown.join("\n"))
}
