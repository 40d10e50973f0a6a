//! Work as users write it, with sqlx's own queries.

use axum::extract::{Path, State};
use sqlx::{Acquire, PgConnection, Postgres};
use withstand::{Stop, scope};
use withstand_sqlx::{Transactor, WorkError};

use crate::support::*;

async fn add(connection: &mut PgConnection, id: &i64, note: &str) -> sqlx::Result<i64> {
    let add = "UPDATE accounts SET balance = balance + length($2) WHERE id = $1 RETURNING balance";
    sqlx::query_scalar(add).bind(id).bind(note).fetch_one(connection).await
}

async fn conflict_at_first(connection: &mut PgConnection) -> sqlx::Result<()> {
    let raise = "DO $$ BEGIN RAISE serialization_failure; END $$";
    match scope::attempt() {
        Some(1) => sqlx::query(raise).execute(connection).await.map(drop),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn work_that_borrows_compiles_in_a_task_and_in_a_handler() {
    async fn handler(State(bank): State<Transactor<Postgres>>, Path(note): Path<String>) -> String {
        let ids = [1, 2];
        let added = bank.run(async |mut tx| {
            add(&mut tx, &ids[0], &note).await?;
            add(&mut tx, &ids[1], &note).await
        });
        added.await.unwrap().to_string()
    }
    let bank = Bank::<Postgres>::open().await;
    let transactor = bank.transactor();
    let _app: axum::Router = axum::Router::new()
        .route("/{note}", axum::routing::post(handler))
        .with_state(transactor.clone());
    assert_eq!(handler(State(transactor.clone()), Path("abc".into())).await, "103");

    let task = tokio::spawn(async move {
        let note = String::from("ab");
        let (note, mut runs) = (note.as_str(), 0);
        let counting = transactor.once(note, |mut tx| {
            runs += 1;
            async move { add(&mut tx, &1, note).await }
        });
        (counting.await.unwrap(), runs)
    });
    assert_eq!(task.await.unwrap(), (105, 1));
}

#[tokio::test]
async fn a_conflict_is_found_in_any_type_of_error() {
    #[derive(Debug, thiserror::Error)]
    enum Transparent {
        #[error(transparent)]
        Database(#[from] sqlx::Error),
        #[error("overdrawn")]
        Overdrawn,
    }

    #[derive(Debug)]
    struct Opaque(anyhow::Error);

    impl From<sqlx::Error> for Opaque {
        fn from(error: sqlx::Error) -> Self {
            Self(error.into())
        }
    }

    impl WorkError for Opaque {
        fn as_error(&self) -> &(dyn std::error::Error + 'static) {
            self.0.as_ref()
        }
    }

    let bank = Bank::<Postgres>::open().await;
    let transactor = bank.transactor();
    let task = tokio::spawn(async move {
        use anyhow::Context;
        type Boxed = Box<dyn std::error::Error + Send + Sync>;

        transactor
            .try_run(async |mut tx| conflict_at_first(&mut tx).await.context("saving"))
            .await?;
        transactor
            .try_run(async |mut tx| conflict_at_first(&mut tx).await.map_err(Boxed::from))
            .await?;
        transactor
            .try_run(async |mut tx| conflict_at_first(&mut tx).await.map_err(Opaque::from))
            .await
            .unwrap();
        let refused = transactor.try_run(async |mut tx| {
            add(&mut tx, &1, "undone").await?;
            conflict_at_first(&mut tx).await?;
            Err::<(), _>(Transparent::Overdrawn)
        });
        anyhow::Ok(refused.await.unwrap_err())
    });
    let error = task.await.unwrap().unwrap();
    assert!(matches!((error.attempts(), error.last()), (2, Some(Transparent::Overdrawn))));
    assert_eq!(bank.balance(1).await, 100);
}

#[tokio::test]
async fn an_io_error_of_the_works_own_is_not_a_lost_connection() {
    let bank = Bank::<Postgres>::open().await;
    let reset =
        async |_| Err::<(), _>(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into());
    assert_eq!(bank.transactor().run(reset).await.unwrap_err().reason(), Stop::Permanent);
}

#[tokio::test]
async fn a_nested_transaction_is_a_savepoint() {
    let bank = Bank::<Postgres>::open().await;
    let transactor = bank.transactor();
    let failing = transactor.run(async |mut tx| {
        let mut nested = tx.begin().await?;
        add(&mut nested, &1, "undone").await?;
        nested.commit().await.and(Err::<(), _>(sqlx::Error::RowNotFound))
    });
    failing.await.unwrap_err();
    assert_eq!(bank.balance(1).await, 100);
}

#[tokio::test]
async fn work_that_keeps_its_transaction_fails_and_commits_nothing() {
    let bank = Bank::<Postgres>::open().await;
    let keeping =
        async |mut tx: withstand_sqlx::Tx<Postgres>| add(&mut tx, &1, "undone").await.map(|_| tx);
    let error = bank.transactor().run(keeping).await.unwrap_err();
    assert!(error.last().unwrap().to_string().contains("must be dropped"), "{error:?}");
    assert_eq!(bank.balance(1).await, 100);
}
