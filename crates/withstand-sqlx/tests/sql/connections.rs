//! Connections that are stuck, stale or behind a pooler.

use std::time::Duration;

use sqlx::pool::PoolOptions;
use sqlx::{MySql, Pool, Postgres};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use withstand::Stop;
use withstand_sqlx::{Transactor, Tx};

use crate::support::*;

#[tokio::test]
async fn calls_dropped_behind_a_lock_take_at_most_twice_the_pool() {
    let bank = Bank::<Postgres>::open().await;
    let mut rival = bank.pool.begin().await.unwrap();
    execute::<Postgres>(&mut rival, DEBIT).await.unwrap();
    let pool = PoolOptions::<Postgres>::new().max_connections(2).connect(&bank.url).await.unwrap();
    let transactor = Transactor::new(pool);
    let debit = async |mut tx: Tx<_>| execute::<Postgres>(&mut tx, DEBIT).await;
    let blocked = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND wait_event_type = 'Lock'";
    for count in 1..=4 {
        let is_blocked = async { while bank.number(blocked).await < count {} };
        tokio::select! {
            result = transactor.run(debit) => panic!("{result:?}"),
            () = is_blocked => {}
        }
    }
    for _ in 0..4 {
        tokio::time::timeout(Duration::from_millis(50), transactor.run(debit)).await.unwrap_err();
    }
    assert_eq!(bank.number(blocked).await, 4);

    rival.rollback().await.unwrap();
    transactor.run(debit).await.unwrap();
    assert_eq!(bank.balance(1).await, 90);
}

#[tokio::test]
async fn a_missing_parameter_on_mysql_fails_the_call_and_frees_its_locks() {
    let bank = Bank::<MySql>::open().await;
    let work = async |mut tx: Tx<_>| {
        execute::<MySql>(&mut tx, DEBIT).await?;
        sqlx::query("SELECT ?, ?").bind(1).execute(&mut *tx).await
    };
    let (transactor, failed) = (bank.transactor(), tokio::sync::Notify::new());
    let call = transactor.run(async |tx| work(tx).await.inspect_err(|_| failed.notify_one()));
    let time_passes = async {
        failed.notified().await;
        for _ in 0..4 {
            skip(10).await;
        }
    };
    let error = tokio::join!(call, time_passes).0.unwrap_err();
    assert_eq!((error.reason(), error.may_have_run()), (Stop::Permanent, false));
    bank.execute(DEBIT).await;
    assert_eq!(bank.balance(1).await, 90);
}

#[tokio::test]
async fn a_prepared_statement_that_a_migration_outdates_is_run_again() {
    let bank = Bank::<Postgres>::open().await;
    let transactor = Transactor::new(bank.proxied().await.1);
    let read = async |mut tx: Tx<Postgres>| {
        let row = sqlx::query("SELECT * FROM accounts").fetch_one(&mut *tx).await?;
        Ok(sqlx::Row::len(&row))
    };
    assert_eq!(transactor.run(read).await.unwrap(), 2);
    bank.execute("ALTER TABLE accounts ADD note TEXT").await;
    assert_eq!(transactor.run(read).await.unwrap(), 3);
}

/// Why a call stops at a pooler that answers each connection with this error.
async fn stop_at_a_pooler_that_says(message: &str) -> Stop {
    let pooler = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://{}/bank?sslmode=disable", pooler.local_addr().unwrap());
    let fields = format!("SFATAL\0C08P01\0M{message}\0\0");
    tokio::spawn(async move {
        while let Ok((mut client, _)) = pooler.accept().await {
            let length = (fields.len() as u32 + 4).to_be_bytes();
            _ = client.read(&mut [0; 1024]).await;
            _ = client.write_all(&[b"E", &length[..], fields.as_bytes()].concat()).await;
        }
    });
    let twice = policy().attempts(2).build().unwrap();
    let transactor = Transactor::with_policy(Pool::<Postgres>::connect_lazy(&url).unwrap(), twice);
    transactor.run(async |_| Ok(())).await.unwrap_err().reason()
}

#[tokio::test]
async fn a_login_that_a_pooler_refuses_is_not_retried() {
    for message in ["SASL authentication failed", "no such database: bank"] {
        assert_eq!(stop_at_a_pooler_that_says(message).await, Stop::Permanent);
    }
}

#[tokio::test]
async fn a_poolers_own_error_is_an_outage_and_the_servers_is_not() {
    assert_eq!(stop_at_a_pooler_that_says("server conn crashed?").await, Stop::Attempts);

    let bank = Bank::<Postgres>::open().await;
    let work = async |mut tx: Tx<Postgres>| sqlx::query("SELECT $1::int").execute(&mut *tx).await;
    let error = bank.transactor().run(work).await.unwrap_err();
    assert_eq!(error.stopped().fault().unwrap().description(), "PostgreSQL error 08P01");
    assert_eq!(error.reason(), Stop::Permanent);
}

#[tokio::test]
async fn only_a_server_that_is_read_only_is_given_up_on_mysql() {
    let bank = Bank::<MySql>::open().await;
    let twice = policy().attempts(2).build().unwrap();
    let transactor = Transactor::with_policy(bank.pool.clone(), twice);
    for (number, option, reason) in [
        (1290, "--read-only", Stop::Attempts),
        (1792, "", Stop::Attempts),
        (1290, "--secure-file-priv", Stop::Permanent),
    ] {
        let signal = format!(
            "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {number}, MESSAGE_TEXT = 'with {option}'"
        );
        let error = transactor.run(async |mut tx| execute::<MySql>(&mut tx, &signal).await).await;
        assert_eq!(error.unwrap_err().reason(), reason, "{number} {option}");
    }
}

#[tokio::test]
async fn a_commit_in_doubt_is_looked_up_though_dropped_connections_have_every_spare_place() {
    let bank = Bank::<Postgres>::open().await;
    let (proxy, pool) = bank.proxied().await;
    let hasty = policy().attempts(2).attempt_timeout(Duration::from_secs(10));
    let transactor = Transactor::with_policy(pool, hasty.build().unwrap());
    proxy.strike(Postgres::BEGIN, proxy::Mishap::ReplyHeld);
    tokio::select! {
        result = transactor.run(async |_| Ok(())) => panic!("{result:?}"),
        () = proxy.struck() => {}
    }
    proxy.strike(Postgres::COMMIT, proxy::Mishap::ReplyHeld);
    let debit = transactor.run(async |mut tx| execute::<Postgres>(&mut tx, DEBIT).await);
    let (result, ()) = tokio::join!(debit, async {
        proxy.struck().await;
        skip(11).await;
    });
    result.unwrap();
    assert_eq!(bank.balance(1).await, 90);
}
