//! Talks to the store: with time limits and retries, and keeping it purged.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use withstand::{Backoff, Policy, PolicyBuilder};

use super::problem::Problem;
use super::store::{Claim, KeyStore, Record};
use crate::BoxError;

const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const PURGE_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Keeper<K> {
    store: K,
    /// While a client waits. Its breaker makes refusals quick when the store is down.
    brief: Policy,
    /// For a claim that must be settled, with no one waiting.
    patient: Policy,
    last_purge: Mutex<Option<Instant>>,
}

impl<K: KeyStore> Keeper<K> {
    pub(super) fn new(store: K) -> Self {
        let backoff = |first| Backoff::exponential(first).max(STORE_TIMEOUT);
        let brief = Policy::builder("idempotency store")
            .attempts(3)
            .backoff(backoff(Duration::from_millis(10)))
            .deadline(STORE_TIMEOUT);
        let patient = PolicyBuilder::retry("idempotency store")
            .unlimited_attempts()
            .backoff(backoff(Duration::from_millis(100)))
            .attempt_timeout(STORE_TIMEOUT)
            .retry_for(Duration::from_secs(600));
        let [brief, patient] = [brief, patient].map(|it| it.build().expect("they are constants"));
        Self { store, brief, patient, last_purge: Mutex::default() }
    }

    pub(super) async fn claim(self: &Arc<Self>, claim: &Claim) -> Result<Record, Problem> {
        self.purge_if_due();
        let claimed = ask(&self.brief, || self.store.claim(claim)).await;
        if claimed.as_ref().is_err_and(|attempts| *attempts > 0) {
            tokio::spawn(Arc::clone(self).withdraw(*claim));
        }
        claimed.ok().flatten().ok_or(Problem::StoreUnavailable)
    }

    /// A claim that seemed to fail may have been made, or may yet be. Left there, it would pass for a
    /// request that was interrupted.
    async fn withdraw(self: Arc<Self>, claim: Claim) {
        for pause in [Duration::ZERO, STORE_TIMEOUT, claim.lease / 2, claim.lease] {
            sleep(pause).await;
            _ = ask(&self.patient, || self.store.release(&claim)).await;
        }
    }

    pub(super) async fn keep_renewing(&self, claim: &Claim) -> Infallible {
        loop {
            sleep(claim.lease / 3).await;
            if ask(&self.patient, || self.store.renew(claim)).await == Ok(false) {
                return std::future::pending().await;
            }
        }
    }

    /// Finishes the claim or, without a response, frees its key. `tried` is called once that is
    /// done, or once it is clear that it will take a while.
    pub(super) async fn settle(
        &self,
        claim: &Claim,
        response: Option<&Bytes>,
        tried: impl FnOnce(),
    ) {
        let settle = || async {
            match response {
                Some(response) => self.store.finish(claim, response).await,
                None => self.store.release(claim).await.map(|()| true),
            }
        };
        let mut was_owner = ask(&self.brief, settle).await;
        tried();
        if was_owner.is_err() {
            was_owner = ask(&self.patient, settle).await;
        }
        if was_owner == Ok(false) {
            tracing::warn!(target: "withstand", "an idempotency key was taken over while its request ran");
        }
    }

    fn purge_if_due(self: &Arc<Self>) {
        let Ok(mut last) = self.last_purge.try_lock() else { return };
        if last.is_none_or(|last| last.elapsed() >= PURGE_EVERY) {
            *last = Some(Instant::now());
            let keeper = Arc::clone(self);
            tokio::spawn(async move {
                // What is left then goes in the next purge.
                if let Ok(Err(error)) =
                    tokio::time::timeout(PURGE_EVERY, keeper.store.purge()).await
                {
                    tracing::warn!(target: "withstand", %error, "idempotency keys were not purged");
                }
            });
        }
    }
}

/// The policy has logged a failure, so only the number of its attempts is returned.
async fn ask<T, F>(policy: &Policy, operation: impl FnMut() -> F) -> Result<T, u32>
where
    F: Future<Output = Result<T, BoxError>>,
{
    policy.retry_all().log_error_text().call(operation).await.map_err(|error| error.attempts())
}
