use std::time::Duration;

use bytes::Bytes;

use crate::BoxError;

/// One request's bid for a key. It holds no credential, and nothing of the request but digests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// A digest of the caller and the key.
    pub id: [u8; 32],
    /// A digest of the method, the path, the query and the body.
    pub fingerprint: [u8; 32],
    /// Random, and different for each request.
    pub owner: [u8; 16],
    /// How long the claim holds unless it is renewed.
    pub lease: Duration,
    /// How long the record is kept after it is finished, or after its lease ends.
    pub keep: Duration,
    /// Whether to take over an unfinished record with this fingerprint whose lease has ended.
    pub takes_over: bool,
}

/// What a store holds for a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// That of the claim that holds it.
    pub fingerprint: [u8; 32],
    /// That of the claim that holds it.
    pub owner: [u8; 16],
    /// Whether its lease has ended.
    pub has_lapsed: bool,
    /// What it was finished with.
    pub response: Option<Bytes>,
}

/// Where keys are kept. Each method is atomic, durable when it returns, and safe to repeat.
///
/// A record that has been kept for long enough counts as absent, purged or not. Test a store of
/// your own with [`check_store`](super::check_store).
pub trait KeyStore: Send + Sync + 'static {
    /// Makes a record for `claim` if its key has none, or one that it may take over. Returns the
    /// record that the key has now, or `None` if there is no room for one.
    fn claim(&self, claim: &Claim)
    -> impl Future<Output = Result<Option<Record>, BoxError>> + Send;

    /// Starts the lease again, even if it has ended. Returns whether the record is unfinished and
    /// still this claim's; if not, nothing changes.
    fn renew(&self, claim: &Claim) -> impl Future<Output = Result<bool, BoxError>> + Send;

    /// Stores the response. Returns whether the record is still this claim's; if not, nothing
    /// changes.
    fn finish(
        &self,
        claim: &Claim,
        response: &Bytes,
    ) -> impl Future<Output = Result<bool, BoxError>> + Send;

    /// Deletes the record, if it is unfinished and still this claim's.
    fn release(&self, claim: &Claim) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Deletes the records that have been kept for long enough, and returns how many.
    fn purge(&self) -> impl Future<Output = Result<u64, BoxError>> + Send;
}
