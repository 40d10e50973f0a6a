//! `Retry-After` and its relatives.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use withstand::{ManualClock, Recorder};

use crate::support::*;

const BACKOFF: Duration = Duration::from_millis(1);

/// The wait after a 503 with these headers, if there is a retry.
async fn wait_after(headers: &[(&str, &str)]) -> Option<Duration> {
    let recorder = Recorder::new();
    let server = Server::start(Protocol::Http1, [answer_with(503, headers, ""), answer(200)]);
    let policy = http(quick().clock(ManualClock::new()).record(&recorder));
    let response = Caller::new(Library::Hyper, Protocol::Http1, policy).get(&server.url).await;
    assert_eq!(response.unwrap().status() == 200, !recorder.waits().is_empty());
    recorder.waits().pop()
}

#[tokio::test]
async fn every_form_is_understood() {
    let now = ("date", "Sat, 02 Jan 2027 06:59:30 GMT");
    for (headers, millis) in [
        (&[("retry-after", "7")][..], 7000),
        (&[("retry-after", "0.503")], 503),
        (&[("retry-after", "Sat, 02 Jan 2027 07:00:00 GMT"), now], 30_000),
        (&[("retry-after", "Saturday, 02-Jan-27 07:00:00 GMT"), now], 30_000),
        (&[("retry-after", "Sat Jan  2 07:00:00 2027"), now], 30_000),
        (&[("retry-after-ms", "250.5"), ("retry-after", "7")], 250),
        (&[("x-ms-retry-after-ms", "300")], 300),
        (&[("x-amz-retry-after", "400")], 400),
        (&[("retry-after-ms", "soon"), ("retry-after", "7")], 7000),
    ] {
        let wait = wait_after(headers).await.unwrap().as_millis();
        assert!((millis..=millis * 111 / 100).contains(&wait), "{headers:?}: {wait} ms");
    }
}

#[tokio::test]
async fn a_date_is_counted_from_our_clock_if_the_server_gives_none() {
    let in_a_day = httpdate::fmt_http_date(SystemTime::now() + 86_400 * SECOND);
    assert_eq!(wait_after(&[("retry-after", &in_a_day), ("date", "unknown")]).await, None);
}

#[tokio::test]
async fn what_is_not_understood_or_has_passed_leaves_the_backoff() {
    for value in ["1m0s", "-1", "", "NaN", "inf", "1e3", "1.2.3", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        assert_eq!(wait_after(&[("retry-after", value)]).await, Some(BACKOFF), "{value}");
    }
}

#[tokio::test]
async fn a_hint_that_is_too_long_gives_the_caller_the_response_at_once() {
    for value in ["9999999999", &"9".repeat(400)] {
        assert_eq!(wait_after(&[("retry-after", value)]).await, None);
    }
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(4), ..Config::default() })]

    #[test]
    fn no_hint_is_an_error_or_too_long_a_wait(value in "[0-9.]{1,24}|[!-~]{0,30}") {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for name in ["retry-after", "retry-after-ms"] {
            prop_assert!(runtime.block_on(wait_after(&[(name, &value)])) <= Some(66 * SECOND));
        }
    }
}
