//! Transactions and stores of keys, on the servers that `scripts/with-servers` starts.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, MySqlPool, PgPool, SqlitePool};
use tower::{Layer, ServiceExt, service_fn};
use withstand_http::idempotency::{Callers, IdempotencyLayer, KeyStore};
use withstand_sqlx::{SqlStore, Transactor};

use crate::harness::{Case, Contender, Field, asynchronous};

/// Two updates of rows that no other transaction is using. A macro, since sqlx's queries are typed by
/// their database.
macro_rules! transfers {
    ($pool:expr, $add:literal) => {
        wait_for(async {
            let pool = $pool.await.unwrap();
            let rows: Vec<_> = (0..1000).map(|id| format!("({id}, 0)")).collect();
            let table = "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)";
            let fill = format!("{table}; INSERT INTO accounts VALUES {}", rows.join(","));
            sqlx::raw_sql(AssertSqlSafe(fill)).execute(&pool).await.unwrap();
            Field {
                bare: None,
                withstand: asynchronous!(
                    "withstand",
                    Transactor::new(pool.clone()),
                    |bank, _| async {
                        let transfer = bank.run(async |mut tx| {
                            sqlx::query($add).bind(next() % 1000).execute(&mut *tx).await?;
                            sqlx::query($add).bind(next() % 1000).execute(&mut *tx).await
                        });
                        transfer.await.unwrap()
                    }
                ),
                peers: vec![asynchronous!("bare sqlx", pool, |pool, _| async {
                    let mut tx = pool.begin().await.unwrap();
                    sqlx::query($add).bind(next() % 1000).execute(&mut *tx).await.unwrap();
                    sqlx::query($add).bind(next() % 1000).execute(&mut *tx).await.unwrap();
                    tx.commit().await.unwrap()
                })],
            }
        })
    };
}

pub fn cases() -> Vec<Case> {
    if std::env::var_os("WITHSTAND_POSTGRES").is_none() {
        eprintln!("The SQL cases are left out. For them, run this under scripts/with-servers.");
        return Vec::new();
    }
    let transactions = [
        Case::new("SQL: transaction, PostgreSQL", || {
            let pool = async { PgPool::connect(&postgres().await).await };
            transfers!(pool, "UPDATE accounts SET balance = balance + 1 WHERE id = $1")
        }),
        Case::new("SQL: transaction, MariaDB", || {
            let pool = async { MySqlPool::connect(&mysql().await).await };
            transfers!(pool, "UPDATE accounts SET balance = balance + 1 WHERE id = ?")
        }),
        Case::new("SQL: transaction, SQLite", || {
            let file = sqlite().parse::<SqliteConnectOptions>().unwrap();
            let one = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1);
            let pool = one.connect_with(file.journal_mode(SqliteJournalMode::Wal));
            transfers!(pool, "UPDATE accounts SET balance = balance + 1 WHERE id = $1")
        }),
    ];
    let keys = [
        Case::new("SQL: new key, PostgreSQL", || sizes(|size| postgres_keys(size, false))),
        Case::new("SQL: replay, PostgreSQL", || sizes(|size| postgres_keys(size, true))),
        Case::new("SQL: new key, SQLite", || sizes(|size| sqlite_keys(size, false))),
        Case::new("SQL: replay, SQLite", || sizes(|size| sqlite_keys(size, true))),
    ];
    let transactions = transactions.into_iter().map(|case| case.aiming_at(0.95, 0.95));
    transactions.chain(keys.map(|case| case.aiming_at(0.67, 0.67))).collect()
}

fn wait_for<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}

fn next() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

async fn postgres() -> String {
    let (server, name) = (std::env::var("WITHSTAND_POSTGRES").unwrap(), format!("bench{}", next()));
    let admin = PgPool::connect(&format!("{server}/postgres")).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&admin).await.unwrap();
    format!("{server}/{name}")
}

async fn mysql() -> String {
    let (server, name) = (std::env::var("WITHSTAND_MYSQL").unwrap(), format!("bench{}", next()));
    let admin = MySqlPool::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&admin).await.unwrap();
    format!("{server}/{name}")
}

fn sqlite() -> String {
    format!("sqlite:{}/bench{}.db?mode=rwc", std::env::var("WITHSTAND_SCRATCH").unwrap(), next())
}

fn sizes<F: Future<Output = Contender>>(contender: impl Fn(i64) -> F) -> Field {
    let [million, thousand] = [1_000_000, 1000].map(|size| wait_for(contender(size)));
    Field { bare: None, withstand: million, peers: vec![thousand] }
}

/// Records like the layer's own, which expire in the year 2255.
fn filler(size: i64, random_id: &str, [digest, response]: [&str; 2]) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "WITH RECURSIVE numbers(n) AS (VALUES (0) UNION ALL SELECT n + 1 FROM numbers WHERE n < {size})
         INSERT INTO withstand_keys SELECT {random_id}, {digest}, substr({digest}, 17), 0,
             9000000000000 + n, {response} FROM numbers WHERE n > 1000"
    ))
}

async fn postgres_keys(size: i64, replays: bool) -> Contender {
    let url = postgres().await;
    let (store, pool) =
        (SqlStore::postgres(&url).await.unwrap(), PgPool::connect(&url).await.unwrap());
    let fill = filler(size, "sha256(int8send(n))", ["sha256('')", "sha512('')"]);
    sqlx::raw_sql(fill).execute(&pool).await.unwrap();
    for upkeep in ["VACUUM ANALYZE", "CHECKPOINT"] {
        sqlx::raw_sql(upkeep).execute(&pool).await.unwrap();
    }
    requests(store, size, replays).await
}

async fn sqlite_keys(size: i64, replays: bool) -> Contender {
    let url = sqlite();
    let (store, pool) =
        (SqlStore::sqlite(&url).await.unwrap(), SqlitePool::connect(&url).await.unwrap());
    let fill = filler(size, "randomblob(32)", ["zeroblob(32)", "zeroblob(64)"]);
    sqlx::raw_sql(fill).execute(&pool).await.unwrap();
    sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&pool).await.unwrap();
    requests(store, size, replays).await
}

/// Requests through the whole layer: with new keys, or with one of a thousand that it has stored.
async fn requests(store: impl KeyStore, size: i64, replays: bool) -> Contender {
    let handler =
        service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::<Bytes>::from("charged"))));
    let server = IdempotencyLayer::new(store, Callers::all_alike()).layer(handler);
    let send = Arc::new(move |key: i64| {
        let request = Request::post("/charges").header("idempotency-key", key);
        server.clone().oneshot(request.body(Full::<Bytes>::from("5")).unwrap())
    });
    for key in 0..1000 {
        send(key).await.unwrap();
    }
    let name = if size > 1000 { "a million keys" } else { "a thousand keys" };
    asynchronous!(name, send, |send, _| async {
        let key = if replays { next() % 1000 } else { 1000 + next() };
        assert_eq!(send(key).await.unwrap().status(), 200);
    })
}
