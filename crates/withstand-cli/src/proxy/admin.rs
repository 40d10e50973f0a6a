//! The admin listener: health, metrics and state.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use withstand::State;
use withstand_http::BoxError;

use super::Proxy;

const MOST_CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn start(listener: TcpListener, proxy: Arc<Proxy>) -> Result<(), BoxError> {
    let seconds =
        [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];
    let metrics = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    let mut upkeep = tokio::time::interval(Duration::from_secs(1));
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                // Samples pile up until this is done, whether or not anyone reads them.
                _ = upkeep.tick() => metrics.run_upkeep(),
                Some(_) = connections.join_next() => {}
                Ok((stream, _)) = listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                    let (proxy, metrics) = (Arc::clone(&proxy), metrics.clone());
                    let service = hyper::service::service_fn(move |request| {
                        std::future::ready(Ok::<_, Infallible>(page(request.uri().path(), &proxy, &metrics)))
                    });
                    let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
                    connections.spawn(tokio::time::timeout(TIMEOUT, serving));
                }
            }
        }
    });
    Ok(())
}

fn page(path: &str, proxy: &Proxy, metrics: &PrometheusHandle) -> Response<Full<Bytes>> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let (status, content_type, body) = match path {
        "/health" if proxy.is_draining() => {
            (StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n".into())
        }
        "/health" => (StatusCode::OK, TEXT, "ok\n".into()),
        "/metrics" => {
            (StatusCode::OK, "text/plain; version=0.0.4", metrics.render() + &gauges(proxy))
        }
        "/state" => (StatusCode::OK, "application/json", format!("{:#}\n", state(proxy))),
        _ => (StatusCode::NOT_FOUND, TEXT, "There are /health, /metrics and /state.\n".into()),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// From a recorder of their own, so that an upstream that a reload removes leaves no series behind.
fn gauges(proxy: &Proxy) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        metrics::gauge!("withstand_proxy_connections").set(proxy.connections() as f64);
        for route in &proxy.routes.load().all {
            for upstream in route.upstreams.snapshot() {
                let is_closed =
                    upstream.breaker.is_none_or(|breaker| breaker.state == State::Closed);
                let labels = [("route", route.table.name()), ("upstream", upstream.name)];
                metrics::gauge!("withstand_proxy_upstream_up", &labels)
                    .set(u8::from(is_closed && !upstream.is_down));
                metrics::gauge!("withstand_proxy_upstream_in_flight", &labels)
                    .set(upstream.in_flight);
            }
        }
    });
    recorder.handle().render()
}

fn state(proxy: &Proxy) -> serde_json::Value {
    let routes = proxy.routes.load();
    let routes = routes.all.iter().map(|route| {
        // The upstreams' breakers take the place of the policy's.
        let mut policy = route.upstreams.policy().snapshot();
        policy.breaker = None;
        json!({ "route": route.table.name(), "policy": policy, "upstreams": route.upstreams.snapshot() })
    });
    json!({
        "draining": proxy.is_draining(),
        "connections": proxy.connections(),
        "replay_memory_available": proxy.replay_memory.available(),
        "fleet_connected": proxy.fleet.as_ref().map(|fleet| fleet.is_connected()),
        "routes": routes.collect::<Vec<_>>(),
    })
}
