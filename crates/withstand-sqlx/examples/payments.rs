//! A payments service that never charges twice, even if it is killed.
//!
//! `cargo run -p withstand-sqlx --all-features --example payments -- LISTEN_ADDR DATABASE_URL`
//!
//! ```text
//! curl localhost:8080/charges --json '{"amount": 5}' -H 'Authorization: Bearer ann' -H 'Idempotency-Key: k1'
//! curl localhost:8080/charges
//! ```

use std::time::Duration;

use anyhow::bail;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::sqlite::SqlitePoolOptions;
use withstand_http::idempotency::{Callers, IdempotencyLayer, KeyStore, NoEffect, Operation};
use withstand_sqlx::{SqlStore, Transactor};

#[derive(Deserialize)]
struct Order {
    amount: i64,
}

#[derive(Deserialize, Serialize)]
struct Charge {
    id: i64,
    amount: i64,
}

/// A macro only because sqlx's queries are typed by their database.
macro_rules! routes {
    ($pool:expr, $id_type:literal) => {{
        let ledger = Transactor::new($pool);
        let table = concat!(
            "CREATE TABLE IF NOT EXISTS charges (id ",
            $id_type,
            " PRIMARY KEY, amount BIGINT NOT NULL)"
        );
        sqlx::query(table).execute(ledger.pool()).await?;

        let reader = ledger.read_only();
        let list = async move || {
            let all = "SELECT id, amount FROM charges ORDER BY id";
            let rows = reader.run(async |mut tx| sqlx::query_as(all).fetch_all(&mut *tx).await);
            let charge = |(id, amount)| Charge { id, amount };
            rows.await
                .map(|rows| Json(rows.into_iter().map(charge).collect::<Vec<_>>()))
                .map_err(try_again)
        };
        let charge = async move |Extension(operation): Extension<Operation>,
                                 Json(order): Json<Order>| {
            let charged = ledger.once(operation, async |mut tx| {
                let add = "INSERT INTO charges (amount) VALUES ($1) RETURNING id";
                let id = sqlx::query_scalar(add).bind(order.amount).fetch_one(&mut *tx).await?;
                Ok(Charge { id, amount: order.amount })
            });
            charged.await.map(|charge| (StatusCode::CREATED, Json(charge))).map_err(try_again)
        };
        Router::new().route("/charges", post(charge).get(list))
    }};
}

/// Under `once` another try is safe whatever happened, so the key is freed.
fn try_again(error: withstand::Error<sqlx::Error>) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, Extension(NoEffect), error.to_string()).into_response()
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, url] = &arguments[..] else { bail!("usage: payments LISTEN_ADDR DATABASE_URL") };
    match url.split_once(':') {
        Some(("sqlite", _)) => {
            let store = SqlStore::sqlite(url).await?;
            let pool = SqlitePoolOptions::new().max_connections(1).connect(url).await?;
            serve(address, store, routes!(pool, "INTEGER")).await
        }
        Some(("postgres" | "postgresql", _)) => {
            let store = SqlStore::postgres(url).await?;
            serve(address, store, routes!(PgPool::connect(url).await?, "BIGSERIAL")).await
        }
        _ => bail!("DATABASE_URL must begin with `sqlite:` or `postgres:`"),
    }
}

async fn serve(address: &str, store: impl KeyStore, routes: Router) -> anyhow::Result<()> {
    // The handler's own work happens once, so a request that a crash interrupted can run again.
    let keys = IdempotencyLayer::new(store, Callers::by_header(header::AUTHORIZATION))
        .rerun_interrupted()
        .lease(Duration::from_secs(2));
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    let interrupted = async { tokio::signal::ctrl_c().await.unwrap_or_default() };
    axum::serve(listener, routes.layer(keys.clone())).with_graceful_shutdown(interrupted).await?;
    keys.drain().await;
    Ok(())
}
