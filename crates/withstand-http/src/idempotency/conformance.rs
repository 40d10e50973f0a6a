//! What every store must do. It takes no time: a lease or a record that is over has a length of zero.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::store::{Claim, KeyStore, Record};
use crate::BoxError;

const HOUR: Duration = Duration::from_secs(3600);

/// Tests a store, which must be empty and have room for 3,000 keys.
///
/// # Panics
///
/// If the store breaks a rule of [`KeyStore`], naming the rule.
pub async fn check_store(store: impl KeyStore) -> Result<(), BoxError> {
    let store = Arc::new(store);
    a_key_is_claimed_finished_and_replayed(&*store).await?;
    only_the_owner_changes_a_record(&*store).await?;
    a_lapsed_claim_is_taken_over_only_on_request(&*store).await?;
    only_expired_records_are_forgotten(&*store).await?;
    one_of_many_simultaneous_claims_wins(store).await
}

fn new_key() -> Claim {
    let mut id = [0; 32];
    id[16..].copy_from_slice(Uuid::new_v4().as_bytes());
    rival(&Claim {
        id,
        fingerprint: [1; 32],
        owner: [0; 16],
        lease: HOUR,
        keep: HOUR,
        takes_over: false,
    })
}

fn rival(claim: &Claim) -> Claim {
    Claim { owner: Uuid::new_v4().into_bytes(), lease: HOUR, keep: HOUR, ..*claim }
}

async fn bid(store: &impl KeyStore, claim: &Claim) -> Result<Record, BoxError> {
    Ok(store.claim(claim).await?.ok_or("the store is full")?)
}

async fn wins(store: &impl KeyStore, claim: &Claim) -> Result<bool, BoxError> {
    let record = bid(store, claim).await?;
    Ok(record.owner == claim.owner && record.response.is_none())
}

async fn a_key_is_claimed_finished_and_replayed(store: &impl KeyStore) -> Result<(), BoxError> {
    let (first, response) = (new_key(), (0..=255).cycle().take(1 << 20).collect::<Bytes>());
    let Claim { fingerprint, owner, .. } = first;
    let running = Record { fingerprint, owner, has_lapsed: false, response: None };
    let other = Claim { fingerprint: [2; 32], takes_over: true, ..rival(&first) };
    for claim in [first, first, rival(&first), other] {
        assert_eq!(bid(store, &claim).await?, running, "the first claim holds the key");
    }
    for _ in 0..2 {
        assert!(store.finish(&first, &response).await?, "finishing is safe to repeat");
    }
    store.release(&first).await?;
    assert!(!store.renew(&first).await?, "a finished record has no lease");
    let replayed = bid(store, &Claim { takes_over: true, ..rival(&first) }).await?;
    assert!(replayed.response == Some(response), "a finished record keeps its response");
    assert_eq!(replayed.fingerprint, fingerprint, "a finished record keeps its fingerprint");
    Ok(())
}

async fn only_the_owner_changes_a_record(store: &impl KeyStore) -> Result<(), BoxError> {
    let first = new_key();
    let (stranger, held) = (rival(&first), bid(store, &first).await?);
    assert!(!store.renew(&stranger).await?, "a stranger cannot renew");
    assert!(!store.finish(&stranger, &"forged".into()).await?, "a stranger cannot finish");
    store.release(&stranger).await?;
    assert_eq!(bid(store, &stranger).await?, held, "a stranger changes nothing");
    store.release(&first).await?;
    assert!(!store.finish(&first, &"late".into()).await?, "a released claim is over");
    assert!(wins(store, &stranger).await?, "a released key is free");
    Ok(())
}

async fn a_lapsed_claim_is_taken_over_only_on_request(
    store: &impl KeyStore,
) -> Result<(), BoxError> {
    let first = Claim { lease: Duration::ZERO, ..new_key() };
    let heir = Claim { takes_over: true, ..rival(&first) };
    bid(store, &first).await?;
    for claim in [rival(&first), Claim { fingerprint: [2; 32], ..heir }] {
        let record = bid(store, &claim).await?;
        assert!(record.has_lapsed && record.owner == first.owner, "a lapsed claim stays");
    }
    assert!(store.renew(&Claim { lease: HOUR, ..first }).await?, "a lapsed lease can be renewed");
    assert!(!wins(store, &heir).await?, "a renewed claim is not taken over");
    store.renew(&first).await?;
    assert!(wins(store, &heir).await?, "a lapsed claim is taken over on request");
    assert!(!store.renew(&first).await?, "a former owner cannot renew");
    assert!(!store.finish(&first, &"late".into()).await?, "a former owner cannot finish");
    store.release(&first).await?;
    let record = bid(store, &rival(&first)).await?;
    assert!(record.owner == heir.owner && !record.has_lapsed, "a former owner cannot release");
    Ok(())
}

async fn only_expired_records_are_forgotten(store: &impl KeyStore) -> Result<(), BoxError> {
    let brief = || Claim { keep: Duration::ZERO, ..new_key() };
    let (running, reused, finished) = (brief(), brief(), new_key());
    for claim in [&running, &reused, &finished] {
        bid(store, claim).await?;
    }
    store.finish(&finished, &"kept".into()).await?;
    store.finish(&reused, &"old".into()).await?;
    let anew = Claim { fingerprint: [2; 32], ..rival(&reused) };
    assert!(wins(store, &anew).await?, "an expired key is free");
    assert_eq!(bid(store, &anew).await?.fingerprint, [2; 32], "nothing of an expired record stays");

    let expiring: Vec<_> = (0..1100).map(|_| brief()).collect();
    for claim in &expiring {
        bid(store, claim).await?;
    }
    for claim in &expiring {
        store.renew(&Claim { lease: Duration::ZERO, ..*claim }).await?;
    }
    assert_eq!(
        (store.purge().await?, store.purge().await?),
        (1100, 0),
        "expired records are purged"
    );
    for claim in [running, finished] {
        assert!(!wins(store, &rival(&claim)).await?, "live records are not purged");
    }
    Ok(())
}

async fn one_of_many_simultaneous_claims_wins(store: Arc<impl KeyStore>) -> Result<(), BoxError> {
    for round in 0..20 {
        let key = Claim { takes_over: true, lease: Duration::ZERO, ..new_key() };
        if round % 2 == 1 {
            bid(&*store, &key).await?;
        }
        let mut bids = JoinSet::new();
        for (store, claim) in (0..8).map(|_| (Arc::clone(&store), rival(&key))) {
            bids.spawn(async move { wins(&*store, &claim).await });
        }
        let won: Vec<_> = bids.join_all().await.into_iter().collect::<Result<_, _>>()?;
        assert_eq!(won.into_iter().filter(|won| *won).count(), 1, "one claim wins");
    }
    Ok(())
}
