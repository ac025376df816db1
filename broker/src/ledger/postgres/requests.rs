//! Looks up request ids, which each action does before anything else.

use std::sync::Arc;

use countersign_proto::Failure;

use super::batches::Batches;
use super::database::Database;
use crate::ledger::InvocationRecord;
use crate::ledger::format::Record;

/// A session's id and a request id.
type Request = (String, Vec<u8>);

pub struct Requests(Batches<Request, Option<InvocationRecord>>);

impl Requests {
    pub fn start(database: &Arc<Database>) -> Self {
        let database = Arc::clone(database);
        Self(Batches::start(move |asked| {
            find_all(Arc::clone(&database), asked)
        }))
    }

    pub async fn find(
        &self,
        session: &str,
        request: &str,
    ) -> Result<Option<InvocationRecord>, Failure> {
        // No stored id has one, and the database would refuse the whole batch.
        if session.contains('\0') {
            return Ok(None);
        }
        self.0.call((session.into(), request.into())).await
    }
}

async fn find_all(
    database: Arc<Database>,
    asked: Vec<Request>,
) -> Result<Vec<Option<InvocationRecord>>, Failure> {
    let (sessions, requests): (Vec<String>, Vec<Vec<u8>>) = asked.into_iter().unzip();
    let sql = "SELECT (SELECT record FROM invocations WHERE session_id = session AND request_id = request)
               FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS asked (session, request, place) ORDER BY place";
    let rows = database.rows(sql, &[&sessions, &requests]).await?;

    let record = |row: &tokio_postgres::Row| {
        let stored: Option<&[u8]> = row.try_get(0)?;
        Ok(stored.map(InvocationRecord::from_stored).transpose()?)
    };
    database.decoded(|| rows.iter().map(record).collect())
}
