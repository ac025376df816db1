//! Follows the record framing of a TLS stream, which is in the clear, to see its end coming.

/// A header and the longest content that any version allows (RFC 5246, section 6.2.3).
pub(super) const LARGEST_RECORD: usize = 5 + (1 << 14) + 2048;

const ALERT: u8 = 21;
const APPLICATION_DATA: u8 = 23;
/// TLS 1.3 hides an alert as application data: its two bytes, its real type and a 16-byte tag.
const HIDDEN_ALERT_BYTES: u16 = 19;

#[derive(Default)]
pub(super) struct Records {
    header: Vec<u8>,
    /// Of the current record's content.
    missing: usize,
    may_be_alert: bool,
}

impl Records {
    /// Reads the stream's next bytes, and tells whether they end with what may be `close_notify`.
    pub(super) fn may_close_after(&mut self, mut bytes: &[u8]) -> bool {
        let mut ends_with_alert = false;
        while let Some((&first, rest)) = bytes.split_first() {
            if self.missing > 0 {
                let taken = self.missing.min(bytes.len());
                (self.missing, bytes) = (self.missing - taken, &bytes[taken..]);
                ends_with_alert = self.missing == 0 && self.may_be_alert;
                continue;
            }

            self.header.push(first);
            (bytes, ends_with_alert) = (rest, false);
            if let [kind, _, _, high, low] = self.header[..] {
                let length = u16::from_be_bytes([high, low]);
                self.may_be_alert =
                    kind == ALERT || (kind, length) == (APPLICATION_DATA, HIDDEN_ALERT_BYTES);
                self.missing = length.into();
                self.header.clear();
            }
        }
        ends_with_alert
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_is_seen_at_its_last_byte_however_the_stream_is_cut() {
        let record = |kind, length| [vec![kind, 3, 3, 0, length], vec![ALERT; length.into()]];
        for (kind, length) in [(ALERT, 26), (APPLICATION_DATA, 19)] {
            let stream = [record(APPLICATION_DATA, 40), record(kind, length)];
            let stream = stream.concat().concat();

            for cut in 1..stream.len() {
                let mut records = Records::default();
                assert!(!records.may_close_after(&stream[..cut]), "{cut}");
                assert!(records.may_close_after(&stream[cut..]), "{cut}");
            }
        }
    }
}
