//! What differs between the databases.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::pin::Pin;
use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::{Database, SqlStr};
use sqlx_core::transaction::TransactionManager;

use crate::Isolation;

/// A database that a [`Transactor`](crate::Transactor) works on: `Postgres`, `MySql` or `Sqlite`.
pub trait Engine: Dialect + Statements {}

impl<DB: Dialect + Statements> Engine for DB {}

/// Boxed, because the compiler cannot tell that sqlx's futures are `Send` in generic code.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = sqlx::Result<T>> + Send + 'a>>;

/// What a database's error means for the transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// It lost to another, and can be rerun.
    Contention,
    /// This connection or this server will not serve it.
    Unavailable,
    /// It may not write. Unless it asked for that, its server has become a standby.
    ReadOnly,
    /// The database was asked for something that it will not do.
    Refused,
}

/// What is known, just before COMMIT, for finding out later how it went.
#[derive(Clone, Debug, PartialEq)]
pub enum Receipt {
    /// Rerunning the transaction does no harm.
    NotNeeded,
    Unobtainable,
    Postgres {
        xid: i64,
        server_started: f64,
        taken_at: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    RolledBack,
    InProgress,
    Unknown,
}

pub trait Dialect: Database {
    /// Whether a connection must be closed if its transaction was dropped.
    const CLOSES_WHEN_DROPPED: bool = true;
    /// Whether [`outcome`](Self::outcome) can tell anything.
    const GIVES_RECEIPTS: bool = false;
    /// Keeps other processes from changing the schema until the transaction ends.
    const LOCK_SCHEMA: Option<&str> = None;
    /// Fails if the transaction is no longer the one that began.
    const CHECK_INTACT: Option<&str> = None;
    /// Limits how long this transaction waits for a lock, where the default is for ever.
    const LIMIT_LOCK_WAITS: Option<&str> = None;
    /// The column type for any bytes.
    const BYTES: &str;
    /// The database's time, in milliseconds since 1970.
    const NOW: &str;

    fn begin_statement(isolation: Option<Isolation>, read_only: bool) -> String;

    /// The code by which users know the error, and its meaning.
    fn judge(error: &dyn DatabaseError) -> (String, Meaning);

    /// Turns a statement with `$1`, `$2`... in order, and `ON CONFLICT DO NOTHING`, into this dialect.
    fn translate(statement: String) -> String {
        statement
    }

    /// Fails if the transaction can no longer commit.
    fn receipt(_: &mut Self::Connection) -> Pending<'_, Receipt> {
        Box::pin(async { Ok(Receipt::Unobtainable) })
    }

    fn outcome(_: &mut Self::Connection, _: Receipt) -> Pending<'_, Outcome> {
        Box::pin(async { Ok(Outcome::Unknown) })
    }

    fn commit(connection: &mut Self::Connection) -> Pending<'_, ()> {
        Box::pin(Self::TransactionManager::commit(connection))
    }

    fn roll_back(connection: &mut Self::Connection) -> Pending<'_, ()> {
        Box::pin(Self::TransactionManager::rollback(connection))
    }
}

/// Ends a transaction with statements of our own.
fn end<'a, DB: Statements>(
    connection: &'a mut DB::Connection,
    sql: &'static str,
) -> Pending<'a, ()> {
    Box::pin(async move {
        DB::script(connection, SqlStr::from_static(sql)).await?;
        // This tells sqlx that the transaction is over, without another round trip.
        DB::TransactionManager::start_rollback(connection);
        Ok(())
    })
}

/// A parameter of one of our own statements.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Bytes(&'a [u8]),
    Number(i64),
    Text(&'a str),
}

impl Value<'_> {
    /// At most a thousand years, so that sums cannot overflow.
    pub(crate) fn millis(duration: Duration) -> Self {
        Self::Number(duration.as_millis().min(1 << 45) as i64)
    }
}

/// Runs our own statements. sqlx's bounds for that cannot be written once for all databases.
pub trait Statements: Database {
    /// Returns how many rows it changed.
    fn change<'a>(
        on: &'a mut Self::Connection,
        sql: SqlStr,
        values: &'a [Value<'a>],
    ) -> Pending<'a, u64>;

    /// Runs statements that have no parameters, without preparing them.
    fn script(on: &mut Self::Connection, sql: SqlStr) -> Pending<'_, ()>;

    fn row<'a>(
        on: &'a mut Self::Connection,
        sql: SqlStr,
        values: &'a [Value<'a>],
    ) -> Pending<'a, Option<Self::Row>>;

    fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Option<Vec<u8>>>;

    fn number(row: &Self::Row, column: usize) -> sqlx::Result<i64>;
}

macro_rules! statements {
    ($db:ty) => {
        const _: () = {
            use sqlx::query::Query;
            use sqlx::{Database, Row, SqlStr};
            use $crate::engine::{Pending, Statements, Value};

            fn query(
                sql: SqlStr,
                values: &[Value<'_>],
            ) -> Query<'static, $db, <$db as Database>::Arguments> {
                values.iter().fold(sqlx::query(sql), |query, value| match *value {
                    Value::Bytes(bytes) => query.bind(bytes),
                    Value::Number(number) => query.bind(number),
                    Value::Text(text) => query.bind(text),
                })
            }

            impl Statements for $db {
                fn change<'a>(
                    on: &'a mut Self::Connection,
                    sql: SqlStr,
                    values: &'a [Value<'a>],
                ) -> Pending<'a, u64> {
                    Box::pin(
                        async move { Ok(query(sql, values).execute(on).await?.rows_affected()) },
                    )
                }

                fn script(on: &mut Self::Connection, sql: SqlStr) -> Pending<'_, ()> {
                    Box::pin(async move { sqlx::Executor::execute(on, sql).await.map(drop) })
                }

                fn row<'a>(
                    on: &'a mut Self::Connection,
                    sql: SqlStr,
                    values: &'a [Value<'a>],
                ) -> Pending<'a, Option<Self::Row>> {
                    // To the end, since only then has a statement that writes committed.
                    Box::pin(async move { Ok(query(sql, values).fetch_all(on).await?.pop()) })
                }

                fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Option<Vec<u8>>> {
                    row.try_get(column)
                }

                fn number(row: &Self::Row, column: usize) -> sqlx::Result<i64> {
                    row.try_get(column)
                }
            }
        };
    };
}
use statements;
