//! The sockets are real. Time is paused once they have nothing more to do.

use std::time::Duration;

use http_body_util::BodyExt;
use tokio::time::{Instant, pause, resume};
use withstand::Stop;

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

/// The result of `work`, and the whole seconds that it takes once `ready` has come.
async fn timed<T>(work: impl Future<Output = T>, ready: impl Future) -> (T, u64) {
    let started = async {
        ready.await;
        pause();
        Instant::now()
    };
    let (result, started) = tokio::join!(work, started);
    let seconds = started.elapsed().as_secs_f64().round() as u64;
    resume();
    (result, seconds)
}

fn arrival(server: &Server) -> impl Future {
    server.until(|seen| seen.last().is_some_and(|seen| seen.is_complete))
}

#[tokio::test]
async fn connecting_times_out_after_five_seconds_and_nothing_was_sent() {
    for library in [Library::Reqwest, Library::Hyper] {
        // It accepts, and never answers the TLS handshake.
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let caller = Caller::new(library, Protocol::Tls, http(quick().attempts(1)));
        let mut held = None;
        let accepted = async { held = Some(listener.accept().await) };
        let (result, seconds) = timed(caller.post(&url), accepted).await;
        let error = result.unwrap_err();
        assert_eq!((error.reason(), error.may_have_run()), (Stop::Attempts, false));
        assert!((4..=5).contains(&seconds), "{seconds}");
    }
}

#[tokio::test]
async fn a_hang_ends_after_five_minutes() {
    for (library, protocol) in everywhere() {
        let server = Server::start(protocol, [Step::Hang]);
        let caller = Caller::new(library, protocol, http(quick()));
        let (result, seconds) = timed(caller.post(&server.url), arrival(&server)).await;
        let error = result.unwrap_err();
        assert!(error.may_have_run() && error.to_string().contains("silence = 300s"), "{error}");
        assert!((295..=300).contains(&seconds), "{seconds}");
    }
}

#[tokio::test]
async fn so_does_a_hang_in_the_body() {
    for (library, protocol) in everywhere() {
        let server = Server::start(protocol, [Step::LateBody]);
        let response = Caller::new(library, protocol, http(quick())).get(&server.url).await;
        let mut body = response.unwrap().into_body();
        body.frame().await.unwrap().unwrap();
        let (result, seconds) = timed(body.collect(), async {}).await;
        assert!(format!("{:?}", result.unwrap_err()).contains("silence = 300s"));
        assert_eq!(seconds, 300);
    }
}

#[tokio::test]
async fn a_slow_answer_survives() {
    for (library, protocol) in everywhere() {
        let server = Server::start(protocol, [Step::Late]);
        let caller = Caller::new(library, protocol, http(quick()));
        let (response, ()) = tokio::join!(caller.post(&server.url), async {
            arrival(&server).await;
            skip(4 * MINUTE).await;
            server.release();
        });
        assert_eq!(text(response.unwrap()).await, "late");
    }
}

#[tokio::test]
async fn an_upload_that_keeps_moving_survives_for_an_hour() {
    for (library, protocol) in everywhere() {
        let server = Server::start(protocol, [answer(201)]);
        let caller = Caller::new(library, protocol, http(quick()));
        let (writer, body) = piped();
        let upload = caller.send(request("POST", &server.url).map(|_| body));
        let (response, ()) = tokio::join!(upload, async {
            for sent in 1..=15 {
                writer.send("x".into()).unwrap();
                server.until(|seen| seen.first().is_some_and(|it| it.body.len() == sent)).await;
                skip(4 * MINUTE).await;
            }
            drop(writer);
        });
        assert_eq!(response.unwrap().status(), 201);
    }
}

#[tokio::test]
async fn a_post_that_outlasts_the_attempt_timeout_is_not_repeated() {
    for (library, protocol) in everywhere() {
        let server = Server::start(protocol, [Step::Late]);
        let caller = Caller::new(library, protocol, http(quick().attempt_timeout(10 * SECOND)));
        let error = timed(caller.post(&server.url), arrival(&server)).await.0.unwrap_err();
        assert_eq!((error.reason(), server.count()), (Stop::NotIdempotent, 1));
        assert!(error.is_timeout() && error.to_string().ends_with("it may have run"), "{error}");
    }
}

#[tokio::test]
async fn an_attempt_timeout_retries_a_hang_and_never_cuts_a_body() {
    for (library, protocol) in everywhere() {
        let server = Server::start(protocol, [Step::Hang, Step::LateBody]);
        let policy = quick().attempt_timeout(10 * SECOND).deadline(MINUTE);
        let caller = Caller::new(library, protocol, http(policy));
        let (response, ()) = tokio::join!(caller.get(&server.url), async {
            arrival(&server).await;
            skip(10 * SECOND).await;
        });
        let (body, ()) = tokio::join!(text(response.unwrap()), async {
            skip(2 * MINUTE).await;
            server.release();
        });
        assert_eq!((body.as_str(), server.count()), ("start end", 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_that_times_out_waiting_for_the_inner_service_was_not_sent() {
    use tower::{Layer, ServiceExt};

    let app = axum::Router::new().fallback(|| tokio::time::sleep(15 * SECOND));
    let one_at_a_time = tower::limit::ConcurrencyLimit::new(app, 1).boxed_clone();
    let busy = one_at_a_time.clone().ready_oneshot().await;
    let service = http(quick().attempt_timeout(20 * SECOND)).layer(one_at_a_time);
    let post = tokio::spawn(service.oneshot(request("POST", "/")));
    tokio::time::sleep(21 * SECOND).await;
    drop(busy);
    assert_eq!(post.await.unwrap().unwrap().status(), 200);
}
