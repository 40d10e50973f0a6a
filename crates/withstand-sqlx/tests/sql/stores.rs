//! The stores of idempotency keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use sqlx::{Postgres, Sqlite};
use withstand_http::idempotency::{Callers, IdempotencyLayer, KeyStore, check_store};
use withstand_sqlx::SqlStore;

use crate::support::proxy::{Mishap, Proxy};
use crate::support::*;

/// A server whose handler answers with how often it has run.
async fn serve(store: impl KeyStore, runs: &Arc<AtomicU32>) -> String {
    let runs = Arc::clone(runs);
    let handler = async move || (runs.fetch_add(1, Ordering::SeqCst) + 1).to_string();
    let layer =
        IdempotencyLayer::new(store, Callers::by_header("authorization".try_into().unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/charges", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(handler).layer(layer)).into_future());
    url
}

async fn post(url: &str, key: &str) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.post(url).bearer_auth("s3cret").header("idempotency-key", key).body("5");
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn postgres_conforms() {
    let bank = Bank::<Postgres>::open().await;
    check_store(SqlStore::postgres(&bank.url).await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn sqlite_conforms() {
    let bank = Bank::<Sqlite>::open().await;
    check_store(SqlStore::sqlite(&bank.url).await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn servers_that_start_together_share_their_keys() {
    let (bank, runs) = (Bank::<Postgres>::open().await, Arc::default());
    let start = async || serve(SqlStore::postgres(&bank.url).await.unwrap(), &runs).await;
    let (one, two, three) = tokio::join!(start(), start(), start());
    tokio::join!(post(&one, "k1"), post(&two, "k1"), post(&three, "k1"));
    assert_eq!((post(&two, "k1").await, runs.load(Ordering::SeqCst)), ((200, "1".into()), 1));
}

#[tokio::test]
async fn sqlite_keeps_keys_over_a_restart_and_no_credential() {
    let (folder, runs) = (tempfile::tempdir().unwrap(), Arc::default());
    for _ in 0..2 {
        let store =
            SqlStore::sqlite(folder.path().join("keys.db").to_str().unwrap()).await.unwrap();
        assert_eq!(post(&serve(store, &runs).await, "k1").await, (200, "1".into()));
    }
    for file in folder.path().read_dir().unwrap() {
        assert!(!std::fs::read(file.unwrap().path()).unwrap().windows(6).any(|it| it == b"s3cret"));
    }
}

#[tokio::test]
async fn a_new_key_takes_two_statements_and_a_replay_one() {
    let bank = Bank::<Postgres>::open().await;
    let (proxy, url) = Proxy::before(&bank.url).await;
    let url = serve(SqlStore::postgres(&url).await.unwrap(), &Arc::default()).await;
    let statements = Arc::new(AtomicU32::new(0));
    let counter = Arc::clone(&statements);
    // Each execution begins with a Bind message. The purge's has no parameters, and so is short.
    proxy.follow(move |sent| {
        counter.fetch_add((sent[0] == b'B' && sent.len() > 100).into(), Ordering::SeqCst);
        None
    });
    for expected in [2, 1] {
        post(&url, "k1").await;
        assert_eq!(statements.swap(0, Ordering::SeqCst), expected);
    }
}

#[tokio::test]
async fn a_lost_reply_from_the_store_changes_nothing_and_a_store_that_is_down_runs_nothing() {
    let (bank, runs) = (Bank::<Postgres>::open().await, Arc::default());
    let (proxy, url) = Proxy::before(&bank.url).await;
    let url = serve(SqlStore::postgres(&url).await.unwrap(), &runs).await;
    for (key, statement, answer) in [("claim", 1, "1"), ("finish", 2, "2")] {
        let mut seen = 0;
        proxy.follow(move |sent| {
            let is_statement = sent[0] == b'B' && sent.len() > 100;
            seen += u32::from(is_statement);
            (is_statement && seen == statement).then_some(Mishap::ReplyLost)
        });
        for _ in 0..2 {
            assert_eq!(post(&url, key).await, (200, answer.into()));
        }
    }
    proxy.lead_to(None);
    proxy.follow(|_| Some(Mishap::Cut));
    assert_eq!((post(&url, "k3").await.0, runs.load(Ordering::SeqCst)), (503, 2));
}

/// Written out, so that it stays as users have it: the table, the digests and the response.
#[tokio::test]
async fn version_one_of_the_table_opens() {
    let version_one = |bytes: &str, hex: fn(&str) -> String| {
        let id = hex("29b99fbc92610b32a8a73194a06b0c9396259932bf9bd47ffd3074371174c5d2");
        let fingerprint = hex("8c35c6f010c360f04d24e5c8d201f71271ffa0cbb1904b0a90238c1dc629165d");
        let (owner, response) =
            (hex(&"07".repeat(16)), hex("5232303120657461673a370a0a0a73746f726564"));
        format!(
            "CREATE TABLE withstand_schema (part VARCHAR(64) NOT NULL PRIMARY KEY, version BIGINT NOT NULL);
             INSERT INTO withstand_schema VALUES ('keys', 1);
             CREATE TABLE withstand_keys (id {bytes} NOT NULL PRIMARY KEY, fingerprint {bytes} NOT NULL,
                 owner {bytes} NOT NULL, lease_ends BIGINT NOT NULL, expires BIGINT NOT NULL, response {bytes});
             CREATE INDEX withstand_keys_by_expiry ON withstand_keys (expires);
             INSERT INTO withstand_keys VALUES ({id}, {fingerprint}, {owner}, 0, 9000000000000, {response})"
        )
    };
    let (postgres, sqlite) = (Bank::<Postgres>::open().await, Bank::<Sqlite>::open().await);
    postgres.execute(&version_one("BYTEA", |hex| format!("'\\x{hex}'"))).await;
    sqlite.execute(&version_one("BLOB", |hex| format!("x'{hex}'"))).await;
    for url in [
        serve(SqlStore::postgres(&postgres.url).await.unwrap(), &Arc::default()).await,
        serve(SqlStore::sqlite(&sqlite.url).await.unwrap(), &Arc::default()).await,
    ] {
        assert_eq!(post(&url, "k1").await, (201, "stored".into()));
    }
    sqlite.execute("UPDATE withstand_schema SET version = 99").await;
    assert!(
        SqlStore::sqlite(&sqlite.url).await.unwrap_err().to_string().contains("has version 99")
    );
}
