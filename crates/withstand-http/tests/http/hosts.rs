//! Each host has its own breaker and budget.

use withstand::{Breaker, Policy, Stop};
use withstand_http::HttpPolicy;

use crate::support::*;

fn touchy() -> Policy {
    let breaker = Breaker::builder().consecutive(2).cool_down(3600 * SECOND).build().unwrap();
    quick().breaker(breaker).build().unwrap()
}

#[tokio::test]
async fn one_host_going_down_leaves_the_others_alone() {
    for (library, protocol) in everywhere() {
        let (down, up) =
            (Server::start(protocol, [answer(503)]), Server::start(protocol, [answer(200)]));
        let policy = HttpPolicy::from(touchy());
        let caller = Caller::new(library, protocol, policy.clone());
        for _ in 0..2 {
            caller.get(&down.url).await.unwrap();
        }
        let error = caller.get(&format!("{}/other", down.url)).await.unwrap_err();
        assert_eq!((error.reason(), down.count()), (Stop::BreakerOpen, 6));
        assert_eq!(caller.get(&up.url).await.unwrap().status(), 200);
        let tokens = |server: &Server| {
            let host = server.url.split_once("//").unwrap().1;
            policy.hosts().get(host).budget().unwrap().available()
        };
        assert!(tokens(&down) < tokens(&up));
    }
}

#[tokio::test]
async fn hosts_are_bounded_and_named_without_credentials() {
    use tower::{Layer, ServiceExt};

    let policy = http(quick()).max_hosts(100.try_into().unwrap());
    let service = policy.layer(axum::Router::new());
    for host in 0..1000 {
        let url = format!("http://user:secret@host{host}.example");
        service.clone().oneshot(request("GET", &url)).await.unwrap();
    }
    let hosts = policy.hosts().entries();
    assert!((1..=100).contains(&hosts.len()));
    assert!(hosts.iter().all(|(host, _)| host.starts_with("host")));
}

#[tokio::test]
async fn a_host_is_its_name_and_port_however_they_are_written() {
    let policy = http(quick());
    let service = tower::Layer::layer(&policy, axum::Router::new());
    for url in ["https://a.example", "https://A.example:443/b", "http://a.example"] {
        service.request(request("GET", url)).await.unwrap();
    }
    let mut hosts: Vec<_> = policy.hosts().entries().into_iter().map(|(host, _)| host).collect();
    hosts.sort();
    assert_eq!(hosts, ["a.example:443", "a.example:80"]);
}

#[tokio::test]
async fn a_request_can_have_its_own_policy() {
    for library in [Library::Reqwest, Library::Hyper] {
        let server = Server::start(Protocol::Http1, [answer(503)]);
        let template = touchy();
        let caller = Caller::new(library, Protocol::Http1, template.clone().into());
        let send = async |policy: Policy| {
            let mut request = request("GET", &server.url);
            request.extensions_mut().insert(policy);
            caller.send(request).await.map(drop).map_err(|error| error.reason())
        };
        let once = template.variant().attempts(1).build().unwrap();
        assert_eq!([send(once.clone()).await, send(once).await], [Ok(()), Ok(())]);
        assert_eq!(server.count(), 2);
        let error = caller.get(&server.url).await.unwrap_err();
        assert_eq!(error.reason(), Stop::BreakerOpen, "a variant shares its host's breaker");
        assert_eq!((send(touchy()).await, server.count()), (Ok(()), 5), "another policy does not");
    }
}

#[tokio::test]
async fn hosts_follow_a_reload() {
    let (server, policy) =
        (Server::start(Protocol::Http1, [answer(503)]), quick().build().unwrap());
    let caller = Caller::new(Library::Reqwest, Protocol::Http1, policy.clone().into());
    caller.get(&server.url).await.unwrap();
    policy.reconfigure(&quick().attempts(1).build().unwrap());
    caller.get(&server.url).await.unwrap();
    assert_eq!(server.count(), 3 + 1);
}
