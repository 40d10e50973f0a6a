//! The `Idempotency-Key` layer.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::{Extension, Router};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::ServiceExt;
use withstand_http::idempotency::{
    Callers, Claim, IdempotencyLayer, KeyStore, MemoryStore, NoEffect, Operation, Record,
    check_store,
};
use withstand_http::{BoxError, ScopeLayer};

use crate::support::*;

fn layer<K: KeyStore>(store: K) -> IdempotencyLayer<K> {
    IdempotencyLayer::new(store, Callers::by_header(http::header::AUTHORIZATION))
}

fn in_memory() -> IdempotencyLayer<MemoryStore> {
    layer(MemoryStore::new(100))
}

/// A server whose handlers count the runs that begin and those that end.
#[derive(Clone)]
struct Shop {
    app: Router,
    runs: Arc<[AtomicU32; 2]>,
}

impl Shop {
    fn new(layer: IdempotencyLayer<impl KeyStore>) -> Self {
        let runs = Arc::<[AtomicU32; 2]>::default();
        let counters = Arc::clone(&runs);
        let handler = async move |uri: http::Uri, body: Bytes| {
            let run = counters[0].fetch_add(1, Ordering::SeqCst) + 1;
            let response = match uri.path() {
                "/slow" => {
                    sleep(7 * SECOND).await;
                    StatusCode::OK.into_response()
                }
                "/fail" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
                "/panic" if run == 1 => std::panic::resume_unwind(Box::new(())),
                "/busy" if run == 1 => {
                    (StatusCode::SERVICE_UNAVAILABLE, Extension(NoEffect)).into_response()
                }
                "/echo" => Body::new(streamed(futures_util::stream::iter([body.clone(), body])))
                    .into_response(),
                _ => {
                    let headers = [("location", "/charges/1"), ("set-cookie", "session=s3cret")];
                    (StatusCode::CREATED, headers, format!("run {run}")).into_response()
                }
            };
            counters[1].fetch_add(1, Ordering::SeqCst);
            response
        };
        let app = Router::new().fallback(handler).layer(ScopeLayer).layer(layer).layer(ScopeLayer);
        Self { app, runs }
    }

    async fn send(&self, request: Request<impl Into<Body>>) -> Response<Bytes> {
        let (head, body) =
            self.app.clone().oneshot(request.map(Into::into)).await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    }

    async fn post(&self, path: &str, key: &str) -> Response<Bytes> {
        self.send(post(path, key).body("5").unwrap()).await
    }

    fn runs(&self) -> u32 {
        self.runs[0].load(Ordering::SeqCst)
    }
}

fn post(path: &str, key: &str) -> http::request::Builder {
    Request::post(path)
        .header("authorization", "Bearer ann")
        .header("idempotency-key", key.as_bytes())
}

#[track_caller]
fn assert_problem(response: Response<Bytes>, status: u16, name: &str) {
    let problem: serde_json::Value = serde_json::from_slice(response.body()).unwrap();
    assert_eq!(problem["type"], format!("urn:withstand:idempotency:{name}"));
    assert_eq!((response.status().as_u16(), &problem["status"]), (status, &status.into()));
    assert_eq!(response.headers()["content-type"], "application/problem+json");
}

/// A store that can be cut off, as it is from a process that has died.
#[derive(Clone)]
struct Unreliable {
    store: MemoryStore,
    is_down: Arc<AtomicBool>,
    is_slow: Arc<AtomicBool>,
    purges: Arc<AtomicU32>,
}

impl Unreliable {
    fn new(store: &MemoryStore) -> Self {
        let (is_down, is_slow, purges) = Default::default();
        Self { store: store.clone(), is_down, is_slow, purges }
    }

    fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }

    fn reach(&self) -> Result<&MemoryStore, BoxError> {
        if self.is_down.load(Ordering::SeqCst) { Err("down".into()) } else { Ok(&self.store) }
    }
}

impl KeyStore for Unreliable {
    async fn claim(&self, claim: &Claim) -> Result<Option<Record>, BoxError> {
        let (store, claim) = (self.reach()?.clone(), *claim);
        let delay = if self.is_slow.load(Ordering::SeqCst) { 8 * SECOND } else { Duration::ZERO };
        // As a database does, it goes on when its caller has given up.
        tokio::spawn(async move {
            sleep(delay).await;
            store.claim(&claim).await
        })
        .await?
    }

    async fn renew(&self, claim: &Claim) -> Result<bool, BoxError> {
        self.reach()?.renew(claim).await
    }

    async fn finish(&self, claim: &Claim, response: &Bytes) -> Result<bool, BoxError> {
        self.reach()?.finish(claim, response).await
    }

    async fn release(&self, claim: &Claim) -> Result<(), BoxError> {
        self.reach()?.release(claim).await
    }

    async fn purge(&self) -> Result<u64, BoxError> {
        self.purges.fetch_add(1, Ordering::SeqCst);
        self.reach()?.purge().await
    }
}

#[tokio::test]
async fn the_memory_store_conforms() {
    check_store(MemoryStore::new(3000)).await.unwrap();
}

#[tokio::test]
async fn a_repeat_gets_the_stored_response_without_its_credentials() {
    let shop = Shop::new(in_memory());
    let (first, mut again) = (shop.post("/", "k 1").await, shop.post("/", "\"k 1\"").await);
    assert_eq!((first.status(), first.body()), (again.status(), again.body()));
    assert_eq!(again.headers_mut().remove("idempotent-replayed").unwrap(), "true");
    let mut expected = first.headers().clone();
    assert!(expected.remove("set-cookie").is_some() && expected.contains_key("location"));
    assert_eq!((again.headers(), shop.runs()), (&expected, 1));

    for _ in 0..2 {
        assert_eq!(shop.post("/fail", "k2").await.status(), 500);
    }
    assert_eq!(shop.runs(), 2, "a failure is stored too");
}

#[tokio::test]
async fn trailers_are_replayed() {
    let trailers = http::HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let sent = trailers.clone();
    let handler = async move || {
        Body::new(Body::from("data").with_trailers(std::future::ready(Some(Ok(sent)))))
    };
    let app = Router::new().fallback(handler).layer(in_memory());
    for _ in 0..2 {
        let response = app.clone().oneshot(post("/", "k1").body(Body::empty()).unwrap()).await;
        let body = response.unwrap().collect().await.unwrap();
        assert_eq!(body.trailers(), Some(&trailers));
        assert_eq!(body.to_bytes(), "data");
    }
}

#[tokio::test]
async fn the_same_key_with_another_request_is_refused() {
    let shop = Shop::new(in_memory());
    shop.post("/", "k1").await;
    for other in [
        post("/", "k1").body("6"),
        post("/?x", "k1").body("5"),
        post("/", "k1").method("PUT").body("5"),
    ] {
        assert_problem(shop.send(other.unwrap()).await, 422, "key-reused");
    }
    let nested = Router::new().nest("/eu", shop.app.clone()).nest("/us", shop.app.clone());
    let shop = Shop { app: nested, ..shop };
    shop.post("/eu/charges", "k2").await;
    assert_problem(shop.post("/us/charges", "k2").await, 422, "key-reused");
    assert_eq!(shop.runs(), 2);
}

#[tokio::test]
async fn a_missing_or_malformed_key_is_refused() {
    let shop = Shop::new(in_memory());
    let keyless = |method| Request::builder().method(method).body("").unwrap();
    for method in ["POST", "PATCH"] {
        assert_problem(shop.send(keyless(method)).await, 400, "missing-key");
    }
    for key in ["", " ", "\"\"", "\"open", "\"a\" \"b\"", "\"a\\n\"", "clé", &"k".repeat(256)] {
        assert_problem(shop.post("/", key).await, 400, "malformed-key");
    }
    let twice = post("/", "k1").header("idempotency-key", "k2").body("").unwrap();
    assert_problem(shop.send(twice).await, 400, "malformed-key");
    assert_eq!(shop.runs(), 0);

    for request in
        [keyless("GET"), keyless("DELETE"), post("/", &"k".repeat(255)).body("").unwrap()]
    {
        assert_eq!(shop.send(request).await.status(), 201);
    }
    assert_eq!(Shop::new(in_memory().optional()).send(keyless("POST")).await.status(), 201);
}

#[tokio::test]
async fn callers_do_not_see_each_others_answers() {
    let shop = Shop::new(in_memory());
    let from = |caller: &str, key| {
        Request::post("/").header("authorization", caller).header("idempotency-key", key).body("")
    };
    for (caller, key, answer) in
        [("ann", "k1", 1), ("bob", "k1", 2), ("annk", "1", 3), ("ann", "k1", 1)]
    {
        assert_eq!(*shop.send(from(caller, key).unwrap()).await.body(), format!("run {answer}"));
    }
    for anonymous in [from("", "k1"), Request::post("/").header("idempotency-key", "k1").body("")] {
        assert_problem(shop.send(anonymous.unwrap()).await, 401, "unknown-caller");
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_at_once_one_runs_and_its_lease_is_renewed() {
    let shop = Shop::new(in_memory().lease(5 * SECOND).rerun_interrupted());
    let later = async |seconds| {
        sleep(seconds * SECOND).await;
        shop.post("/slow", "k1").await
    };
    let (first, at_once, past_the_lease, after) =
        tokio::join!(biased; shop.post("/slow", "k1"), later(0), later(6), later(8));
    assert_eq!(at_once.headers()["retry-after"], "1");
    assert_problem(at_once, 409, "in-progress");
    assert_problem(past_the_lease, 409, "in-progress");
    assert_eq!((first.status(), after.status(), shop.runs()), (StatusCode::OK, StatusCode::OK, 1));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_does_not_cancel_a_claimed_request() {
    let layer = in_memory();
    let shop = Shop::new(layer.clone());
    let hasty = post("/slow", "k1").header("withstand-timeout-ms", 1000).body("5").unwrap();
    assert_eq!(shop.send(hasty).await.status(), 504);
    layer.drain().await;
    assert_eq!(shop.runs[1].load(Ordering::SeqCst), 1);
    assert_eq!((shop.post("/slow", "k1").await.status().as_u16(), shop.runs()), (200, 1));
}

#[tokio::test]
async fn nor_does_a_client_that_hangs_up_and_our_client_waits_for_the_answer() {
    let (started, release) =
        (Arc::new(tokio::sync::Notify::new()), Arc::new(tokio::sync::Notify::new()));
    let operations = Arc::new(Mutex::new(Vec::new()));
    let (has_started, released, seen) = (started.clone(), release.clone(), operations.clone());
    let handler = async move |Extension(operation): Extension<Operation>| {
        seen.lock().unwrap().push(operation);
        has_started.notify_one();
        released.notified().await;
        "charged"
    };
    let url = serve(Router::new().fallback(handler).layer(in_memory())).await;
    let charge = || post(&url, "k1").body(request("POST", "/").into_body()).unwrap();
    let impatient = Caller::new(Library::Hyper, Protocol::Http1, http(quick()));
    tokio::select! {
        _ = impatient.send(charge()) => panic!("it cannot answer yet"),
        () = started.notified() => {}
    }
    let policy = quick().unlimited_attempts().clock(withstand::ManualClock::new());
    let policy = http(policy.on_event(move |_| release.notify_one()));
    let response =
        Caller::new(Library::Reqwest, Protocol::Http1, policy).send(charge()).await.unwrap();
    assert_eq!(response.headers()["idempotent-replayed"], "true");
    let operation = operations.lock().unwrap()[0];
    assert!(
        operation.step("debit") != operation.step("credit") && operation.to_string().len() == 64
    );
    assert_eq!((text(response).await.as_str(), operations.lock().unwrap().len()), ("charged", 1));
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_process_died_is_run_again_only_if_that_is_asked_for() {
    for reruns in [false, true] {
        let store = MemoryStore::new(100);
        let lost = Unreliable::new(&store);
        let dying = Shop::new(layer(lost.clone()));
        let next = Shop::new(if reruns { layer(store).rerun_interrupted() } else { layer(store) });
        tokio::select! {
            _ = dying.post("/slow", "k1") => panic!("it cannot answer yet"),
            () = sleep(SECOND) => lost.set_down(true),
        }
        assert_problem(next.post("/slow", "k1").await, 409, "in-progress");
        sleep(30 * SECOND).await;
        let response = next.post("/slow", "k1").await;
        assert_eq!(next.runs(), u32::from(reruns));
        if !reruns {
            assert_eq!(response.headers()["x-should-retry"], "false");
            assert_problem(response, 500, "outcome-unknown");
        }
    }
}

#[tokio::test]
async fn so_is_one_whose_handler_panicked() {
    let (shop, rerunning) = (Shop::new(in_memory()), Shop::new(in_memory().rerun_interrupted()));
    for shop in [&shop, &shop, &rerunning] {
        assert_problem(shop.post("/panic", "k1").await, 500, "outcome-unknown");
    }
    assert_eq!((shop.runs(), rerunning.post("/panic", "k1").await.status().as_u16()), (1, 201));
}

#[tokio::test]
async fn a_handler_that_did_nothing_frees_the_key() {
    let shop = Shop::new(in_memory());
    for status in [503, 201, 201] {
        assert_eq!(shop.post("/busy", "k1").await.status(), status);
    }
    assert_eq!(shop.runs(), 2);
}

#[tokio::test(start_paused = true)]
async fn without_its_store_a_request_is_refused_and_its_key_stays_usable() {
    let store = Unreliable::new(&MemoryStore::new(100));
    let layer = layer(store.clone());
    let shop = Shop::new(layer.clone());
    for fault in [&store.is_down, &store.is_slow] {
        fault.store(true, Ordering::SeqCst);
        assert_problem(shop.post("/", "k1").await, 503, "store-unavailable");
        assert!(
            tokio::time::timeout(SECOND, layer.drain()).await.is_ok(),
            "nothing is held for it"
        );
        fault.store(false, Ordering::SeqCst);
        sleep(120 * SECOND).await;
    }
    assert_eq!(shop.post("/", "k1").await.body(), "run 1");
}

#[tokio::test(start_paused = true)]
async fn a_response_is_stored_once_the_store_is_back() {
    let store = Unreliable::new(&MemoryStore::new(100));
    let shop = Shop::new(layer(store.clone()));
    let (first, ()) = tokio::join!(shop.post("/slow", "k1"), async {
        sleep(SECOND).await;
        store.set_down(true);
    });
    sleep(120 * SECOND).await;
    store.set_down(false);
    sleep(10 * SECOND).await;
    let again = shop.post("/slow", "k1").await;
    assert_eq!((first.status(), again.status(), shop.runs()), (StatusCode::OK, StatusCode::OK, 1));
}

#[tokio::test]
async fn a_request_that_is_too_large_or_cut_short_does_not_run() {
    let shop = Shop::new(in_memory());
    let endless = Body::new(streamed(futures_util::stream::repeat(pattern(1000))));
    for body in [Body::from(pattern((2 << 20) + 1)), endless] {
        assert_problem(shop.send(post("/", "k1").body(body).unwrap()).await, 413, "body-too-large");
    }
    let broken = Body::from_stream(futures_util::stream::iter([Ok("5"), Err("reset")]));
    assert_problem(shop.send(post("/", "k1").body(broken).unwrap()).await, 400, "body-unread");
    assert_eq!(shop.post("/", "k1").await.body(), "run 1");
}

#[tokio::test]
async fn a_response_too_large_to_store_is_sent_whole_and_never_made_again() {
    let shop = Shop::new(in_memory().max_response(2000));
    let echo = async |key, len| shop.send(post("/echo", key).body(pattern(len)).unwrap()).await;
    for (key, len) in [("fits", 1000), ("fits", 1000), ("over", 1001), ("far over", 5000)] {
        assert_eq!(*echo(key, len).await.body(), [pattern(len), pattern(len)].concat());
    }
    assert_problem(echo("over", 1001).await, 500, "response-not-stored");
    assert_eq!(shop.runs(), 3);
}

#[tokio::test(start_paused = true)]
async fn records_expire_and_are_purged_but_never_evicted() {
    let store = Unreliable::new(&MemoryStore::new(1));
    let shop = Shop::new(layer(store.clone()));
    shop.post("/", "k1").await;
    assert_problem(shop.post("/", "k2").await, 503, "store-unavailable");
    sleep(23 * 3600 * SECOND).await;
    assert_eq!(shop.post("/", "k1").await.body(), "run 1");
    sleep(3600 * SECOND).await;
    assert_eq!(shop.post("/", "k2").await.body(), "run 2");
    sleep(SECOND).await;
    assert_eq!(store.purges.load(Ordering::SeqCst), 3);
}
