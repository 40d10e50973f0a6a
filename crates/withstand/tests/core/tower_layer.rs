use std::future::ready;
use std::sync::Arc;

use tower::limit::ConcurrencyLimitLayer;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use withstand::{Fault, Hedge, Stop};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_attempt_waits_for_a_service_that_takes_one_at_a_time() {
    let tries = Arc::new(Tries::default());
    let counted = Arc::clone(&tries);
    let service = ServiceBuilder::new()
        .layer(plain(3).build().unwrap().layer())
        .layer(ConcurrencyLimitLayer::new(1))
        .service_fn(move |()| {
            after(secs(1), if counted.next() <= 2 { transient() } else { Ok(()) })
        });
    let calls = [(); 3].map(|()| tokio::spawn(service.clone().oneshot(())));
    let ((), took) = timed(async {
        for call in calls {
            call.await.unwrap().unwrap();
        }
    })
    .await;
    assert_eq!((tries.count(), took), (5, secs(5)));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_does_not_wait_for_the_service_and_a_deadline_covers_that_wait() {
    let policy =
        plain(3).deadline(secs(5)).breaker(consecutive(9).build().unwrap()).build().unwrap();
    let mut busy = ConcurrencyLimitLayer::new(1).layer(service_fn(|()| hang()));
    let _occupant = busy.ready().await.unwrap().call(());
    let service = policy.layer().layer(busy);
    let (result, took) = timed(service.clone().oneshot(())).await;
    assert_eq!((ending(result), took), ((Stop::Deadline, 1), secs(5)));
    policy.breaker().unwrap().open();
    let (result, took) = timed(service.oneshot(())).await;
    assert_eq!((ending(result), took), ((Stop::BreakerOpen, 0), secs(0)));
}

#[tokio::test(start_paused = true)]
async fn it_takes_a_classifier_and_a_rule_for_what_may_be_repeated() {
    let (policy, tries) = (plain(3).build().unwrap(), Tries::default());
    let layer =
        policy.retry_all().on_value(|status: &u32| (*status > 500).then(Fault::transient)).layer();
    let service = service_fn(|_| ready(Ok::<_, String>(500 + tries.next())));
    let service = layer.idempotent_if(|method: &&str| *method == "GET").layer(service);
    assert_eq!(service.clone().oneshot("POST").await.unwrap(), 501);
    assert_eq!(service.oneshot("GET").await.unwrap(), 504);
}

#[tokio::test(start_paused = true)]
async fn it_hedges_and_follows_new_settings() {
    let (policy, tries) = (plain(2).build().unwrap(), Tries::default());
    let service = policy
        .layer()
        .layer(service_fn(|()| after(ms(if tries.next() == 1 { 99 } else { 1 }), Ok(()))));
    policy.reconfigure(&plain(2).hedge(Hedge::after(ms(10))).build().unwrap());
    assert_eq!(timed(service.oneshot(())).await.1, ms(11));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_the_service_was_never_ready_for_had_no_effect_and_is_no_failure() {
    let policy =
        plain(2).attempt_timeout(secs(1)).breaker(consecutive(1).build().unwrap()).build().unwrap();
    let mut busy = ConcurrencyLimitLayer::new(1).layer(service_fn(|()| hang()));
    let _occupant = busy.ready().await.unwrap().call(());
    let error = policy.not_idempotent().layer().layer(busy).oneshot(()).await.unwrap_err();
    assert_eq!(
        (error.reason(), error.attempts(), error.may_have_run()),
        (Stop::Attempts, 2, false)
    );
    assert_eq!(policy.breaker().unwrap().state(), withstand::State::Closed);
}

#[tokio::test]
async fn boxed_errors_are_judged_inside_spawn() {
    let service = service_fn(|n: u32| ready(Ok::<_, tower::BoxError>(n)));
    let mut service = plain(2).build().unwrap().by_source().layer().layer(service);
    assert_eq!(tokio::spawn(async move { service.call(7).await.unwrap() }).await.unwrap(), 7);
}
