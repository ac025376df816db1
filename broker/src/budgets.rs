//! What a rule's budget has spent within a period that ends now.

use std::time::{Duration, SystemTime};

use countersign_proto::digest::sha256_hex;
use countersign_proto::policy::{Amount, WriteRule};
use countersign_proto::time::{system_time, timestamp};
use serde_json::json;

use crate::ledger::{DelegationRecord, Spend, millis};

/// Spends within one such part of a period are kept as one, at the time of the last. That bounds
/// the record, and can only make a spend count for a little longer.
const SLOTS: u32 = 256;

/// The account of one rule with a `sum`, in one tenant.
pub struct Account {
    record: DelegationRecord,
    period: Duration,
    restored: Option<SystemTime>,
}

impl Account {
    /// Its key follows from what the rule matches and counts. So a change of the limits, or of the
    /// rule's place, forgets nothing.
    pub fn of(
        rule: &WriteRule,
        (tenant, profile): (&str, &str),
        records: &[DelegationRecord],
    ) -> Option<Self> {
        let (budget, pattern) = (rule.budget.as_ref()?, &rule.pattern);
        let (_, period) = budget.sum?;
        let counted = json!([
            pattern.method,
            pattern.url,
            pattern.fields,
            budget.field.name
        ]);
        let digest = sha256_hex(counted.to_string().as_bytes());
        let key = format!("{}{profile}/{digest}", DelegationRecord::BUDGETS);

        let find = |key: &str| records.iter().find(|record| record.key == key);
        let restored = find(DelegationRecord::RESTORED).and_then(|it| it.restore_time);
        Some(Self {
            record: (find(&key).cloned()).unwrap_or_else(|| DelegationRecord::blank(tenant, key)),
            period,
            restored: restored.map(|time| system_time(Some(time))),
        })
    }

    pub fn spent(&self, now: SystemTime) -> Amount {
        let amounts = self.current(now).map(amount);
        amounts.fold(Amount::default(), Amount::plus)
    }

    /// Whether more may have been spent than the ledger knows.
    pub fn is_in_doubt(&self, now: SystemTime) -> bool {
        self.restored.is_some_and(|time| now < time + self.period)
    }

    /// The record to commit along with the write that spends `charge`.
    pub fn charged(&self, mut charge: Amount, now: SystemTime) -> DelegationRecord {
        let mut spends: Vec<Spend> = self.current(now).cloned().collect();

        // Another replica's clock may be ahead.
        let time = spends
            .last()
            .map_or(now, |it| now.max(system_time(it.time)));
        let width = (self.period / SLOTS).as_millis().max(1) as u64;
        let same_slot =
            |last: &mut Spend| millis(system_time(last.time)) / width == millis(time) / width;
        if let Some(last) = spends.pop_if(same_slot) {
            charge = charge.plus(amount(&last));
        }

        spends.push(Spend {
            time: Some(timestamp(time)),
            amount: charge.to_string(),
        });
        DelegationRecord {
            spends,
            expire_time: Some(timestamp(time + self.period)),
            ..self.record.next()
        }
    }

    fn current(&self, now: SystemTime) -> impl Iterator<Item = &Spend> {
        let counts = move |spend: &&Spend| now < system_time(spend.time) + self.period;
        self.record.spends.iter().filter(counts)
    }
}

/// One that cannot be read has used up the budget.
fn amount(spend: &Spend) -> Amount {
    spend.amount.parse().unwrap_or(Amount::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    #[test]
    fn a_spend_counts_for_one_period_and_the_record_stays_small() {
        let start = SystemTime::UNIX_EPOCH + DAY * 20_000;
        let mut account = Account {
            record: DelegationRecord::default(),
            period: DAY,
            restored: None,
        };

        for minute in 0..1440 {
            let now = start + Duration::from_mins(minute);
            account.record = account.charged("0.1".parse().unwrap(), now);
        }
        assert!(account.record.spends.len() <= SLOTS as usize + 1);

        let spent = |after| account.spent(start + after).to_string();
        assert_eq!(spent(DAY), "144");
        assert_eq!(spent(DAY + DAY / 2), "72");
        assert_eq!(spent(DAY * 2), "0");
    }
}
