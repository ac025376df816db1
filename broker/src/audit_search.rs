//! Finds audit entries, newest first, by reading the log backwards.

use std::time::{Duration, SystemTime};

use countersign_proto::Failure;
use countersign_proto::action::within;
use countersign_proto::limits::MESSAGE_BYTES;
use countersign_proto::time::{system_time, timestamp};
use countersign_proto::v1::{AuditEntry, SearchAuditRequest, SearchAuditResponse};
use prost::Message;

use crate::ledger::Ledger;

const BATCH: u64 = 500;
/// The most entries that one call reads.
const MOST_READ: u64 = 20_000;
const TERM_BYTES: usize = 1000;
/// Entries are in the order of their commits, and their times come from the clocks of all replicas.
const DISORDER: Duration = Duration::from_mins(10);

/// The details that name a site, and those that name a person.
const SITE_DETAILS: [&str; 4] = ["origin", "url", "requests", "writes"];
const PERSON_DETAILS: [&str; 2] = ["person", "actor_id"];

/// A search, with its terms in lower case.
pub struct Query {
    words: Vec<String>,
    site: String,
    person: String,
    session_id: String,
    start: Option<SystemTime>,
    end: Option<SystemTime>,
    /// Only entries with a number between these.
    after: u64,
    before: Option<u64>,
    limit: usize,
}

impl Query {
    pub fn parse(request: SearchAuditRequest) -> Result<Self, Failure> {
        for term in [&request.text, &request.site, &request.person] {
            within("search term", term, TERM_BYTES)?;
        }
        let token = Some(&request.page_token).filter(|token| !token.is_empty());
        let before = token.map(|token| token.parse()).transpose();
        let foreign = |_| Failure::invalid("The page token is not from a search of the audit log.");

        let text = request.text.to_lowercase();
        Ok(Self {
            words: text.split_whitespace().map(str::to_owned).collect(),
            site: request.site.trim().to_lowercase(),
            person: request.person.trim().to_lowercase(),
            session_id: request.session_id,
            start: request.start_time.map(|time| system_time(Some(time))),
            end: request.end_time.map(|time| system_time(Some(time))),
            after: request.after,
            before: before.map_err(foreign)?,
            limit: match request.page_size {
                0 => 100,
                size => size.min(1000) as usize,
            },
        })
    }

    /// One page of the matching entries that pass `visible`.
    pub async fn run(
        &self,
        ledger: &dyn Ledger,
        tenant: &str,
        visible: impl Fn(&AuditEntry) -> bool,
    ) -> Result<SearchAuditResponse, Failure> {
        let chain = ledger.audit_chain(tenant).await?;
        let (floor, head) = (chain.pruned.sequence, chain.head.sequence);
        let top = match (self.before, self.end) {
            (Some(before), _) => before.saturating_sub(1).min(head),
            (None, Some(end)) => last_before(ledger, tenant, (floor, head), end).await?,
            (None, None) => head,
        };
        let mut page = SearchAuditResponse {
            head_sequence: head,
            ..SearchAuditResponse::default()
        };

        let (mut unread, mut room) = (top, MESSAGE_BYTES / 2);
        while unread > floor {
            let after = unread.saturating_sub(BATCH).max(floor);
            let batch = ledger
                .audit(tenant, after, (unread - after) as usize)
                .await?;
            // Pruning meanwhile shifts the batch into what has been read.
            for entry in batch.into_iter().rev().filter(|it| it.sequence <= unread) {
                if self.is_past(&entry) {
                    return Ok(page);
                }
                let is_wanted = visible(&entry) && self.matches(&entry);
                let is_full = page.entries.len() == self.limit || room == 0;
                if (is_wanted && is_full) || top - entry.sequence >= MOST_READ {
                    page.next_page_token = (entry.sequence + 1).to_string();
                    return Ok(page);
                }
                if is_wanted {
                    room = room.saturating_sub(entry.encoded_len());
                    page.entries.push(entry);
                }
            }
            unread = after;
        }

        if floor > 0 {
            let oldest = ledger.audit(tenant, floor, 1).await?.pop();
            page.pruned_time = oldest.map_or(Some(timestamp(SystemTime::now())), |it| it.time);
        }
        Ok(page)
    }

    /// Whether this entry and all before it are too old.
    fn is_past(&self, entry: &AuditEntry) -> bool {
        entry.sequence <= self.after
            || (self.start).is_some_and(|start| system_time(entry.time) + DISORDER < start)
    }

    fn matches(&self, entry: &AuditEntry) -> bool {
        let time = system_time(entry.time);
        let in_range = self.start.is_none_or(|start| time >= start)
            && self.end.is_none_or(|end| time < end)
            && (self.session_id.is_empty() || self.session_id == entry.session_id);

        let details = |names: &'static [&str]| names.iter().filter_map(|it| entry.details.get(*it));
        let people = details(&PERSON_DETAILS).chain([&entry.principal]);
        let ids = [&entry.profile, &entry.session_id, &entry.action_id];
        let everything =
            (entry.details.values().chain(ids)).chain([&entry.event, &entry.principal]);

        in_range
            && any_has(details(&SITE_DETAILS), &self.site)
            && any_has(people, &self.person)
            && (self.words.iter()).all(|word| any_has(everything.clone(), word))
    }
}

fn any_has<'a>(mut texts: impl Iterator<Item = &'a String>, term: &str) -> bool {
    term.is_empty() || texts.any(|text| text.to_lowercase().contains(term))
}

/// A number above which every entry is from `end` or later.
async fn last_before(
    ledger: &dyn Ledger,
    tenant: &str,
    (mut low, mut high): (u64, u64),
    end: SystemTime,
) -> Result<u64, Failure> {
    while low < high {
        let middle = low + (high - low) / 2;
        let next = ledger.audit(tenant, middle, 1).await?.pop();
        let lead = next.and_then(|entry| system_time(entry.time).duration_since(end).ok());
        if lead.is_some_and(|lead| lead >= DISORDER) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    Ok(high)
}

/// The number after which the last `count` entries that pass `visible` begin.
pub async fn start_of_tail(
    ledger: &dyn Ledger,
    tenant: &str,
    (floor, head): (u64, u64),
    mut count: u32,
    visible: impl Fn(&AuditEntry) -> bool,
) -> Result<u64, Failure> {
    let mut unread = head;
    while unread > floor {
        let after = unread.saturating_sub(BATCH).max(floor);
        let batch = ledger
            .audit(tenant, after, (unread - after) as usize)
            .await?;
        for entry in batch.iter().rev() {
            count -= u32::from(entry.sequence <= unread && visible(entry));
            if count == 0 {
                return Ok(entry.sequence - 1);
            }
        }
        unread = after;
    }
    Ok(floor)
}
