//! Compresses the records that pile up: ended invocations and audit entries.
//!
//! A packed record is a zero byte, with which no protobuf message starts, and then the message as
//! raw DEFLATE.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Read;

use flate2::bufread::ZlibDecoder;
use flate2::{Compress, Compression, Decompress, FlushCompress, Status};

use crate::ledger::Fault;
use crate::ledger::format::Record;

const PACKED: u8 = 0;
/// A window of 4 KiB holds the dictionary and a usual record, and is quick to set up.
const WINDOW_BITS: u8 = 12;
/// What most records contain, which one record is too short to teach the compressor. It is part of
/// the format: never change it.
const DICTIONARY: &[u8] = b"session.openedsession.closedapprover/action.approval_requested\
action.approvedaction.acceptedaction.canceledaction.failednot_dispatchedapplication/json\
POST Go to Type \" into textbox \"Click button \"navigatefillwrites\
\x0a\x07summary\x12\x0a\x06origin\x12\x0a\x04name\x12\x0a\x04role\x12\x06button\x04link\
\x0a\x06action\x12\x05click\x0a\x0baction_hash\x12\x40\x0a\x08dispatch\x12\x0adispatched\
action.succeededagent/agentClick link \"https://www..com/\x07default\x24ses_01\x24act_01";

thread_local! {
    /// Kept, since its large tables would fragment the heap if each record had its own.
    static COMPRESS: RefCell<Compress> =
        Compress::new_with_window_bits(Compression::new(4), false, WINDOW_BITS).into();
}

pub fn pack(record: &impl Record) -> Result<Vec<u8>, Fault> {
    let message = record.to_stored();
    // Room for a message that does not compress at all.
    let mut packed = Vec::with_capacity(message.len() + message.len() / 4 + 64);
    packed.push(PACKED);

    let status = COMPRESS.with_borrow_mut(|compress| {
        compress.reset();
        compress.set_dictionary(DICTIONARY)?;
        compress.compress_vec(&message, &mut packed, FlushCompress::Finish)
    })?;
    if status != Status::StreamEnd {
        return Err("a record grew as it was compressed".into());
    }
    Ok(packed)
}

/// Reads a record, packed or not.
pub fn unpack<M: Record>(stored: &[u8]) -> Result<M, Fault> {
    let message = match stored.strip_prefix(&[PACKED]) {
        Some(deflated) => Cow::Owned(inflate(deflated)?),
        None => Cow::Borrowed(stored),
    };
    Ok(M::from_stored(&message)?)
}

fn inflate(deflated: &[u8]) -> Result<Vec<u8>, Fault> {
    let mut decompress = Decompress::new_with_window_bits(false, WINDOW_BITS);
    decompress.set_dictionary(DICTIONARY)?;

    let mut message = Vec::new();
    ZlibDecoder::new_with_decompress(deflated, decompress).read_to_end(&mut message)?;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use countersign_proto::v1::AuditEntry;

    use super::*;

    fn entry() -> AuditEntry {
        AuditEntry {
            event: "action.succeeded".into(),
            details: [("summary".into(), "Click link \"李\"".repeat(1000))].into(),
            ..Default::default()
        }
    }

    #[test]
    fn a_record_reads_the_same_packed_or_plain_and_a_cut_one_is_refused() {
        let packed = pack(&entry()).unwrap();
        assert!(packed.len() < 200, "{}", packed.len());
        for stored in [&packed, &entry().to_stored()] {
            assert_eq!(unpack::<AuditEntry>(stored).unwrap(), entry());
        }
        assert!(unpack::<AuditEntry>(&packed[..packed.len() / 2]).is_err());
    }

    #[test]
    fn noise_of_any_length_is_packed_whole() {
        for length in [0, 1, 100, 5000, 1 << 18] {
            let noise = AuditEntry {
                event: (0..length).map(|_| fastrand::char(..)).collect(),
                ..Default::default()
            };
            assert_eq!(unpack::<AuditEntry>(&pack(&noise).unwrap()).unwrap(), noise);
        }
    }

    #[test]
    fn the_dictionary_is_the_one_that_files_were_written_with() {
        assert_eq!(
            countersign_proto::digest::sha256_hex(DICTIONARY),
            "09d8dccffee5fd79adecee0c9cf042a467dbe2284f42b144be8f82d1c3cd597c"
        );
    }
}
