//! The HTTP middleware and layer over a stub, so that only they are timed.

use std::pin::Pin;

use bytes::Bytes;
use http::{Extensions, Method, Request, Response};
use http_body_util::Full;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;
use withstand::Policy;
use withstand_http::HttpPolicy;

use crate::harness::{Case, Contender, Field, consume, spawning};
use crate::work::{ATTEMPT_TIMEOUT, Busy, Service};

const URL: &str = "http://inventory.example/v1/items/1234?fields=name,price";
pub const ANSWER: Bytes = Bytes::from_static(b"{\"stock\": 7}");

pub fn cases() -> Vec<Case> {
    let sizes = [("empty", 0), ("1 MiB", 1 << 20)];
    let mut cases = Vec::new();
    for (name, size) in sizes {
        let title = |what| &*format!("HTTP: {what}, {name}").leak();
        let field = move || middlewares(HttpPolicy::new("bench"), size);
        cases.push(Case::new(title("reqwest middleware"), field).aiming_at(2.0, 2.0));
        let field = move || middlewares(HttpPolicy::new("bench").silence(None), size);
        cases.push(Case::new(title("reqwest middleware, no silence limit"), field));
        let field = move || layers(Method::PUT, size);
        cases.push(Case::new(title("tower layer"), field).aiming_at(2.0, 2.0));
    }
    // The layer watches the body of a request that is not idempotent, to know whether it was sent.
    cases.push(Case::new("HTTP: tower layer, a POST of 1 KiB", || layers(Method::POST, 1 << 10)));
    cases
}

/// What an API client sends, built anew for each call as a program would.
pub fn headers() -> http::HeaderMap {
    let mut headers = http::HeaderMap::new();
    for (name, value) in [
        (http::header::ACCEPT, "application/json"),
        (http::header::CONTENT_TYPE, "application/json"),
        (http::header::AUTHORIZATION, "Bearer 0123456789abcdef0123456789abcdef"),
    ] {
        headers.insert(name, value.parse().unwrap());
    }
    headers
}

/// Stands in for the network: it is pending once, and then answers.
struct Stub;

impl Middleware for Stub {
    fn handle<'a, 'b, 'c, 'all>(
        &'a self,
        mut request: reqwest::Request,
        _: &'b mut Extensions,
        _: Next<'c>,
    ) -> Pin<Box<dyn Future<Output = reqwest_middleware::Result<reqwest::Response>> + Send + 'all>>
    where
        'a: 'all,
        'b: 'all,
        'c: 'all,
    {
        use reqwest::ResponseBuilderExt;
        Box::pin(async move {
            consume(request.body_mut().take());
            consume(Service::PENDING_ONCE.call(0).await);
            Ok(Response::builder().url(request.url().clone()).body(ANSWER).unwrap().into())
        })
    }
}

pub fn reqwest_retry() -> impl Middleware {
    RetryTransientMiddleware::new_with_policy(
        ExponentialBackoff::builder().build_with_max_retries(3),
    )
}

fn middlewares(policy: HttpPolicy, size: usize) -> Field {
    let contender = |name, client: ClientBuilder| {
        let shared = (client.with(Stub).build(), URL.parse::<reqwest::Url>().unwrap());
        spawning(name, shared, move |shared, calls| async move {
            let ((client, url), body) = (&*shared, Bytes::from(vec![7; size]));
            for _ in 0..calls {
                let mut request = reqwest::Request::new(Method::PUT, url.clone());
                (*request.headers_mut(), *request.body_mut()) =
                    (headers(), Some(body.clone().into()));
                consume(client.execute(request).await.unwrap().chunk().await);
            }
        })
    };
    let client = || ClientBuilder::new(reqwest::Client::new());
    Field {
        bare: Some(contender("the bare stub", client())),
        withstand: contender("withstand", client().with(policy)),
        peers: vec![contender("reqwest-retry", client().with(reqwest_retry()))],
    }
}

type Sent = Request<Full<Bytes>>;
type Answered = Result<Response<Full<Bytes>>, Busy>;

async fn stub<B>(request: Request<B>) -> Answered {
    consume(request);
    Service::PENDING_ONCE.call(0).await.map(|_| Response::new(ANSWER.into()))
}

fn layers(method: Method, size: usize) -> Field {
    let policy = Policy::builder("bench").attempt_timeout(ATTEMPT_TIMEOUT).build().unwrap();
    let tower_resilience = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::builder().build().unwrap())
        .layer(RetryLayer::builder().max_attempts(4).build())
        .layer(TimeLimiterLayer::builder().timeout_duration(ATTEMPT_TIMEOUT).build())
        .service_fn(stub);
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let recovery = |answer: &Answered| match answer {
        Ok(response) if !response.status().is_server_error() => RecoveryInfo::never(),
        _ => RecoveryInfo::retry(),
    };
    let breaker = seatbelt::breaker::Breaker::layer("breaker", &context)
        .recovery_with(move |answer: &Answered, _| recovery(answer))
        .rejected_input_error(|_: Sent, _| Busy);
    let retry = seatbelt::retry::Retry::layer("retry", &context)
        .clone_input()
        .recovery_with(move |answer: &Answered, _| recovery(answer));
    let timeout = seatbelt::timeout::Timeout::layer("attempt", &context)
        .timeout_error(|_| Busy)
        .timeout(ATTEMPT_TIMEOUT);
    let seatbelt =
        ServiceBuilder::new().layer(breaker).layer(retry).layer(timeout).service_fn(stub);
    Field {
        bare: Some(tower("the bare stub", service_fn(stub), &method, size)),
        withstand: tower(
            "withstand",
            HttpPolicy::from(policy).layer(service_fn(stub)),
            &method,
            size,
        ),
        peers: vec![
            tower("tower-resilience", tower_resilience, &method, size),
            tower("seatbelt", seatbelt, &method, size),
        ],
    }
}

fn tower<S>(name: &'static str, stack: S, method: &Method, size: usize) -> Contender
where
    S: tower::Service<Sent, Future: Send> + Clone + Send + Sync + 'static,
{
    spawning(name, (stack, method.clone()), move |shared, calls| {
        let (mut stack, method) = (*shared).clone();
        async move {
            let (uri, body) = (URL.parse::<http::Uri>().unwrap(), Bytes::from(vec![7; size]));
            for _ in 0..calls {
                let request = Request::builder().method(&method).uri(uri.clone());
                let mut request = request.body(body.clone().into()).unwrap();
                *request.headers_mut() = headers();
                consume((&mut stack).oneshot(request).await.is_ok());
            }
        }
    })
}
