//! Reloading, draining and the admin listener.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn a_reload_under_load_drops_no_request() {
    let upstreams = [Upstream::answering(200, "old").await, Upstream::answering(200, "new").await];
    let proxy = Proxy::with(&route(&upstreams[0], "")).await;
    let (done, mut load) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for _ in 0..4 {
        let (done, client, url) = (Arc::clone(&done), client(), proxy.url("/"));
        load.spawn(async move {
            while !done.load(Ordering::SeqCst) {
                assert_eq!(client.post(&url).send().await.unwrap().status(), 200);
            }
        });
    }
    proxy.rewrite(&route(&upstreams[1], ""));
    until(async || proxy.text("/").await == "new").await;
    for (bad, words) in [
        ("[[proxy.route]]\nupstreams = ['nowhere']", "proxy.toml:5"),
        (&format!("admin = 0\n{}", route(&upstreams[0], "")), "needs a restart"),
    ] {
        proxy.rewrite(bad);
        proxy.says(words).await;
        assert_eq!(proxy.text("/").await, "new");
    }
    done.store(true, Ordering::SeqCst);
    load.join_all().await;
}

#[tokio::test]
async fn a_hangup_reloads_and_an_open_breaker_stays_open() {
    let upstream = Upstream::answering(503, "").await;
    let policy = "policy = 'p'\n[policy.p]\nbreaker = { consecutive = 1, cool_down = '10 min' }";
    let proxy = Proxy::with(&route(&upstream, policy)).await;
    proxy.get("/").await;
    proxy.signal(Signal::HUP);
    proxy.says("reloaded").await;
    assert_problem(proxy.get("/").await, 503, "destination_unavailable").await;
}

#[tokio::test]
async fn a_drain_finishes_what_has_begun_and_takes_nothing_new() {
    let release = Arc::new(Notify::new());
    let released = Arc::clone(&release);
    let upstream = Upstream::start(false, move |request, _| {
        let released = Arc::clone(&released);
        async move {
            if request.uri().path() == "/slow" {
                released.notified().await;
            }
            Some(reply(200, "done"))
        }
    })
    .await;
    let mut proxy = Proxy::to(&[&upstream.url], &["--admin", "0"]).await;
    let idle = client();
    idle.get(proxy.url("/")).send().await.unwrap().bytes().await.unwrap();
    let clients = [client(), builder().http2_prior_knowledge().build().unwrap()];
    let running = clients.map(|client| tokio::spawn(client.post(proxy.url("/slow")).send()));
    until(async || upstream.count() == 3).await;

    proxy.signal(Signal::TERM);
    proxy.says("draining").await;
    assert_eq!(proxy.admin("/health").await.status(), 503);
    release.notify_waiters();
    for response in running {
        let response = response.await.unwrap().unwrap();
        assert_eq!(
            response.headers().contains_key("connection"),
            response.version() == http::Version::HTTP_11
        );
        assert_eq!(response.text().await.unwrap(), "done");
    }
    assert!(proxy.process.wait().await.unwrap().success() && !proxy.log().contains("still busy"));
}

#[tokio::test]
async fn a_drain_has_a_limit() {
    let upstream = Upstream::start(false, |_, _| std::future::pending()).await;
    let mut proxy = Proxy::with(&format!("limits.drain = '100ms'\n{}", route(&upstream, ""))).await;
    let running = tokio::spawn(client().get(proxy.url("/")).send());
    until(async || upstream.count() == 1).await;
    proxy.signal(Signal::TERM);
    proxy.says("closed 1 connections that were still busy").await;
    assert!(proxy.process.wait().await.unwrap().success() && running.await.unwrap().is_err());
}

#[tokio::test]
async fn the_admin_listener_is_on_loopback_and_shows_health_metrics_and_state() {
    let upstream = Upstream::answering(200, "").await;
    let proxy = Proxy::to(&[&format!("{}/s3cret", upstream.url)], &["--admin", "0"]).await;
    assert!(proxy.says("admin on ").await.starts_with("127.0.0.1:"));
    proxy.get("/").await;
    assert_eq!(proxy.admin("/health").await.status(), 200);
    let metrics = proxy.admin("/metrics").await.text().await.unwrap();
    let up = format!("withstand_proxy_upstream_up{{route=\"/\",upstream=\"{}\"}} 1", upstream.url);
    assert!(
        metrics.contains("withstand_calls_total{policy=\"/\",outcome=\"success\"} 1")
            && metrics.contains(&up),
        "{metrics}"
    );
    let state: serde_json::Value = proxy.admin("/state").await.json().await.unwrap();
    assert_eq!(state["routes"][0]["upstreams"][0]["breaker"]["counts"]["successes"], 1);
    assert!(!state.to_string().contains("s3cret") && !metrics.contains("s3cret"));
}
