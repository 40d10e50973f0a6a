//! A connection for the length of one transaction, or one statement.

use std::ops::{Deref, DerefMut};

use sqlx::pool::PoolConnection;
use sqlx::{Pool, SqlStr};
use sqlx_core::transaction::TransactionManager;
use tokio::sync::OwnedMutexGuard;

use crate::engine::Engine;

/// The pool gets the connection back only if it is known to be outside a transaction. Dropped at
/// any other moment, during BEGIN too, it is closed.
#[derive(Debug)]
pub(crate) struct Session<DB: Engine> {
    pub(crate) connection: PoolConnection<DB>,
    pub(crate) is_reusable: bool,
}

impl<DB: Engine> Session<DB> {
    pub(crate) async fn acquire(pool: &Pool<DB>) -> sqlx::Result<Self> {
        Ok(Self { connection: pool.acquire().await?, is_reusable: false })
    }

    pub(crate) async fn begin(pool: &Pool<DB>, statement: SqlStr) -> sqlx::Result<Self> {
        let mut session = Self::acquire(pool).await?;
        DB::TransactionManager::begin(&mut session.connection, Some(statement)).await?;
        Ok(session)
    }

    pub(crate) async fn commit(&mut self) -> sqlx::Result<()> {
        DB::commit(&mut self.connection).await?;
        self.is_reusable = true;
        Ok(())
    }

    /// Whether sqlx still counts the transaction as open. It ends it if a nested `begin` fails or is
    /// dropped, and its COMMIT then does nothing.
    pub(crate) fn is_open(&self) -> bool {
        DB::TransactionManager::get_transaction_depth(&self.connection) > 0
    }

    /// Whether the database says that the transaction has ended. Ask only once, before a rollback.
    pub(crate) async fn has_ended(&mut self) -> bool {
        let Some(check) = DB::CHECK_INTACT else { return false };
        let checked = DB::script(&mut self.connection, SqlStr::from_static(check)).await;
        matches!(checked, Err(sqlx::Error::Database(_)))
    }

    pub(crate) async fn roll_back(&mut self) {
        self.is_reusable = DB::roll_back(&mut self.connection).await.is_ok();
    }
}

impl<DB: Engine> Drop for Session<DB> {
    fn drop(&mut self) {
        match (self.is_reusable, DB::CLOSES_WHEN_DROPPED) {
            (true, _) => {}
            (false, true) => self.connection.close_on_drop(),
            (false, false) => DB::TransactionManager::start_rollback(&mut self.connection),
        }
    }
}

/// The open transaction. Give `&mut *tx` to sqlx, as with its own `Transaction`.
///
/// It is owned, not borrowed, so that work which borrows compiles inside `tokio::spawn`. It must be
/// dropped by the time the work returns.
#[derive(Debug)]
pub struct Tx<DB: Engine>(pub(crate) OwnedMutexGuard<Session<DB>>);

impl<DB: Engine> Deref for Tx<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.connection
    }
}

impl<DB: Engine> DerefMut for Tx<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.connection
    }
}
