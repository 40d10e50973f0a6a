use sqlx::error::DatabaseError;
use sqlx::{PgConnection, Postgres};

use super::{Dialect, Meaning, Outcome, Pending, Receipt, statements};
use crate::Isolation;

statements!(Postgres);

/// In a transaction that has failed this fails too, where COMMIT would quietly roll back. It takes an id
/// even if nothing was written here, since NOTIFY and foreign tables have effects without one.
const RECEIPT: &str = "SELECT CASE current_setting('transaction_read_only') WHEN 'off' THEN txid_current() END, \
    date_part('epoch', pg_postmaster_start_time()), date_part('epoch', clock_timestamp())";

/// After a crash or a failover, an id that never reached the log is given to another transaction.
/// So "committed" and "in progress" count only on the same server, if it has not crashed since. A
/// crash need not end the postmaster, but it always resets the statistics.
const STATUS: &str = "SELECT txid_status($1), date_part('epoch', pg_postmaster_start_time()) = $2 \
    AND coalesce(date_part('epoch', pg_stat_get_bgwriter_stat_reset_time()), 0) <= $3";

/// If COMMIT never arrived, the server may not notice for hours that the client has gone.
const END_IF_IDLE: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE backend_xid::text = ($1 % 4294967296)::text AND state = 'idle in transaction'";

impl Dialect for Postgres {
    const GIVES_RECEIPTS: bool = true;
    const LOCK_SCHEMA: Option<&str> = Some("SELECT pg_advisory_xact_lock(hashtext('withstand'))");
    const LIMIT_LOCK_WAITS: Option<&str> = Some("SET LOCAL lock_timeout = '10s'");
    const BYTES: &str = "BYTEA";
    const NOW: &str = "floor(date_part('epoch', statement_timestamp()) * 1000)::bigint";

    fn begin_statement(isolation: Option<Isolation>, read_only: bool) -> String {
        let level =
            isolation.map(|it| format!(" ISOLATION LEVEL {}", it.sql())).unwrap_or_default();
        format!("BEGIN{level}{}", if read_only { " READ ONLY" } else { "" })
    }

    fn judge(error: &dyn DatabaseError) -> (String, Meaning) {
        let code = error.code().unwrap_or_default();
        let meaning = match &*code {
            "40001" | "40P01" => Meaning::Contention,
            "08000" | "08001" | "08003" | "08004" | "08006" | "53300" => Meaning::Unavailable,
            "57P01" | "57P02" | "57P03" | "57P05" | "25P03" => Meaning::Unavailable,
            "25006" => Meaning::ReadOnly,
            _ => Meaning::Refused,
        };
        (code.into(), meaning)
    }

    fn receipt(connection: &mut PgConnection) -> Pending<'_, Receipt> {
        Box::pin(async {
            let (xid, server_started, taken_at): (Option<i64>, _, _) =
                sqlx::query_as(RECEIPT).fetch_one(connection).await?;
            Ok(xid.map_or(Receipt::NotNeeded, |xid| Receipt::Postgres {
                xid,
                server_started,
                taken_at,
            }))
        })
    }

    fn outcome(connection: &mut PgConnection, receipt: Receipt) -> Pending<'_, Outcome> {
        Box::pin(async move {
            let Receipt::Postgres { xid, server_started, taken_at } = receipt else {
                return Ok(Outcome::Unknown);
            };
            let status = sqlx::query_as(STATUS).bind(xid).bind(server_started).bind(taken_at);
            let (status, is_same_run): (Option<String>, bool) =
                status.fetch_one(&mut *connection).await?;
            Ok(match status.as_deref() {
                Some("aborted") => Outcome::RolledBack,
                Some("committed") if is_same_run => Outcome::Committed,
                Some("in progress") if is_same_run => {
                    sqlx::query(END_IF_IDLE).bind(xid).execute(connection).await?;
                    Outcome::InProgress
                }
                _ => Outcome::Unknown,
            })
        })
    }
}
