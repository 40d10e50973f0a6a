//! Where requests go, and what is changed in them.

use http::Version;

use crate::support::*;

#[tokio::test]
async fn a_third_partys_api_gets_its_own_host_name_and_base_path() {
    let api = Upstream::start(true, async |_, _| Some(reply(200, "hello"))).await;
    let proxy = Proxy::to(&[&format!("{}/v1/", api.url)], &[]).await;
    let response = proxy.get("/models?limit=1").await;
    assert_eq!(response.headers()["via"], "2 withstand");
    assert_eq!(response.text().await.unwrap(), "hello");
    let seen = api.last();
    assert_eq!(
        (seen.uri.to_string(), seen.version),
        (format!("{}/v1/models?limit=1", api.url), Version::HTTP_2)
    );
    assert_eq!(seen.extensions.get(), Some(&Some(String::from("localhost"))));
    assert_eq!(seen.headers.keys().collect::<Vec<_>>(), ["accept", "via"]);
}

#[tokio::test]
async fn hop_by_hop_fields_stay_on_their_hop() {
    let upstream = Upstream::start(false, async |_, _| {
        let mut response = reply(200, "");
        for (name, value) in [
            ("connection", "x-private"),
            ("x-private", "1"),
            ("keep-alive", "timeout=5"),
            ("proxy-authenticate", "Basic"),
            ("x-kept", "1"),
        ] {
            response.headers_mut().insert(name, value.try_into().unwrap());
        }
        Some(response)
    })
    .await;
    let proxy = Proxy::to(&[&upstream.url], &[]).await;
    let head = "GET / HTTP/1.1\nhost: front\nconnection: X-Secret, upgrade\nx-secret: 1\nkeep-alive: 5\n\
        proxy-authorization: s3cret\nproxy-connection: x\nte: gzip, trailers\nupgrade: h2c\nvia: 1.0 edge\n\
        x-forwarded-for: 10.0.0.1\nforwarded: for=10.0.0.1\nauthorization: kept";
    let reply = proxy.raw(head, "").await;
    let mut names: Vec<_> = upstream.last().headers.keys().map(ToString::to_string).collect();
    names.sort();
    assert_eq!(names, ["authorization", "connection", "host", "te", "via"]);
    assert_eq!([upstream.header("te"), upstream.header("connection")], [["trailers"], ["te"]]);
    assert_eq!(upstream.header("via"), ["1.0 edge", "1.1 withstand"]);
    assert_eq!(upstream.header("host"), [upstream.url.replace("http://", "")]);
    assert!(reply.contains("x-kept: 1") && reply.contains("via: 1.1 withstand"), "{reply}");
    assert!(
        !["x-private", "keep-alive", "authenticate"].iter().any(|it| reply.contains(it)),
        "{reply}"
    );
}

#[tokio::test]
async fn a_route_can_ask_for_the_clients_address_and_host() {
    let upstream = Upstream::answering(200, "").await;
    let proxy = Proxy::with(&route(&upstream, "forwarded = true\nkeep_host = true")).await;
    proxy.raw("GET / HTTP/1.1\nhost: shop.example\nx-forwarded-for: 10.0.0.1\nx-forwarded-proto: https", "").await;
    let values = ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "host"]
        .map(|it| upstream.header(it));
    assert_eq!(values, [["10.0.0.1, 127.0.0.1"], ["http"], ["shop.example"], ["shop.example"]]);
}

#[tokio::test]
async fn the_route_with_the_host_and_the_longest_path_wins() {
    let [root, api, shop] = [
        Upstream::answering(200, "root").await,
        Upstream::answering(200, "api").await,
        Upstream::answering(200, "shop").await,
    ];
    let routes = [
        route(&root, ""),
        route(&api, "path = '/api/'\nstrip_path = true"),
        route(&shop, "host = 'Shop.Example'\npath = '/api'"),
    ];
    let proxy = Proxy::with(&routes.concat()).await;
    for (host, path, name) in [
        ("a", "/", "root"),
        ("a", "/apiary", "root"),
        ("a", "/api", "api"),
        ("SHOP.example.:80", "/api/x", "shop"),
        ("shop.example", "/x", "root"),
    ] {
        assert!(
            proxy.raw(&format!("GET {path} HTTP/1.1\nhost: {host}"), "").await.ends_with(name),
            "{host}{path}"
        );
    }
    for (path, arrives) in [
        ("/api/items?a=b", "/items?a=b"),
        ("/api?a", "/?a"),
        ("/api//other.example/x", "//other.example/x"),
    ] {
        proxy.get(path).await;
        assert_eq!(api.last().uri.path_and_query().unwrap(), arrives);
    }
    let narrow = Proxy::with(&routes[1]).await;
    assert_problem(narrow.get("/elsewhere").await, 502, "destination_not_found").await;
}

#[tokio::test]
async fn whatever_a_request_names_it_goes_only_to_the_upstream() {
    let (upstream, other) =
        (Upstream::answering(200, "ours").await, Upstream::answering(200, "other").await);
    let proxy = Proxy::to(&[&format!("{}/public", upstream.url)], &[]).await;
    let authority = other.url.replace("http://", "");
    for target in [
        format!("{}/x", other.url),
        format!("//{authority}/x"),
        format!("/@{authority}"),
        other.url.clone(),
    ] {
        assert!(
            proxy
                .raw(&format!("GET {target} HTTP/1.1\nhost: {authority}"), "")
                .await
                .ends_with("ours")
        );
        assert!(upstream.last().uri.path().starts_with("/public/"));
    }
    let refused = ["/../private", "/a/%2e%2E/b", "/..%2fprivate", "/a/..;/b", "/..\\b"]
        .map(|it| format!("GET {it}"));
    for line in refused.into_iter().chain([format!("CONNECT {authority}"), "OPTIONS *".into()]) {
        assert!(
            proxy.raw(&format!("{line} HTTP/1.1\nhost: a"), "").await.starts_with("HTTP/1.1 400"),
            "{line}"
        );
    }
    assert_eq!((upstream.count(), other.count()), (4, 0));
    assert_eq!(proxy.text("/a..b/%20").await, "ours");
}

#[tokio::test]
async fn both_versions_work_on_both_sides() {
    for (tls, http2) in [(false, false), (false, true), (true, false), (true, true)] {
        let upstream = Upstream::answering(200, "echo ").await;
        let secure = if tls { "tls = { certificate = 'cert.pem', key = 'key.pem' }\n" } else { "" };
        let proxy =
            Proxy::with(&format!("{secure}{}", route(&upstream, &format!("http2 = {http2}"))))
                .await;
        let url = if tls {
            proxy.url("/").replace("http://127.0.0.1", "https://localhost")
        } else {
            proxy.url("/")
        };
        for (client, version) in [
            (builder().http1_only(), Version::HTTP_11),
            (builder().http2_prior_knowledge(), Version::HTTP_2),
        ] {
            let request =
                client.build().unwrap().post(&url).header("cookie", "a=1").header("cookie", "b=2");
            let response = request.body("body").send().await.unwrap();
            assert_eq!(
                (response.version(), response.text().await.unwrap()),
                (version, "echo body".into())
            );
            assert_eq!(upstream.last().version == Version::HTTP_2, http2);
            assert_eq!(
                upstream.header("cookie").len(),
                if version == Version::HTTP_2 && !http2 { 1 } else { 2 }
            );
        }
    }
}

#[tokio::test]
async fn a_body_keeps_its_framing() {
    let upstream = Upstream::answering(200, "got ").await;
    let proxy = Proxy::to(&[&upstream.url], &[]).await;
    let chunks = "3\r\nabc\r\n0\r\n\r\n";
    for method in ["GET", "POST"] {
        let head = format!("{method} / HTTP/1.1\nhost: a\ntransfer-encoding: chunked");
        assert!(proxy.raw(&head, chunks).await.ends_with("got abc"));
    }
    let expecting =
        proxy.raw("PUT / HTTP/1.1\nhost: a\nexpect: 100-continue\ncontent-length: 1", "x").await;
    assert!(expecting.ends_with("got x") && upstream.header("expect").is_empty());
    assert!(proxy.raw("HEAD / HTTP/1.1\nhost: a", "").await.contains("content-length: 4"));
    assert!(proxy.raw("GET / HTTP/1.0", "").await.ends_with("got "));
    let zipped =
        proxy.raw("POST / HTTP/1.1\nhost: a\ntransfer-encoding: gzip, chunked", chunks).await;
    assert!(zipped.starts_with("HTTP/1.1 400"));
}

#[tokio::test]
async fn loops_and_max_forwards_end_here() {
    let upstream = Upstream::answering(200, "").await;
    let proxy = Proxy::to(&[&upstream.url], &[]).await;
    let circling = client().get(proxy.url("/")).header("via", ["1.1 withstand"; 10].join(", "));
    assert_problem(circling.send().await.unwrap(), 502, "proxy_loop_detected").await;
    for hops in [2, 0] {
        proxy.raw(&format!("OPTIONS / HTTP/1.1\nhost: a\nmax-forwards: {hops}"), "").await;
        assert_eq!((upstream.count(), upstream.header("max-forwards")), (1, vec!["1".into()]));
    }
}
