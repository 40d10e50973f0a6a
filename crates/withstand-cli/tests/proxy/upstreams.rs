//! Upstreams that speak HTTP in their own way.

use std::convert::Infallible;

use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

/// A proxy to an upstream that gives each connection and its number to `serve`.
async fn proxy_to<F: Future<Output: Send> + Send + 'static>(
    rest: &str,
    serve: fn(TcpStream, usize) -> F,
) -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        for number in 0.. {
            tokio::spawn(serve(listener.accept().await.unwrap().0, number));
        }
    });
    Proxy::with(&format!("[[proxy.route]]\nupstreams = ['http://{address}']\n{rest}")).await
}

async fn answer_for_ever(stream: TcpStream) {
    let endless = || StreamBody::new(stream::pending::<Result<Frame<&[u8]>, Infallible>>());
    let service = service_fn(move |_| async move { Ok::<_, Infallible>(Response::new(endless())) });
    let mut http = http2::Builder::new(TokioExecutor::new());
    _ = http.max_concurrent_streams(2).serve_connection(TokioIo::new(stream), service).await;
}

#[tokio::test]
async fn long_streams_do_not_block_other_requests() {
    let proxy = proxy_to("http2 = true", |stream, _| answer_for_ever(stream)).await;
    let mut open = Vec::new();
    for _ in 0..7 {
        open.push(proxy.get("/").await);
    }
    assert!(open.iter().all(|response| response.status() == 200));
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced() {
    let rest = "http2 = true\npolicy = 'p'\n[policy.p]\nattempt_timeout = '1s'";
    let proxy = proxy_to(rest, |stream, number| async move {
        if number == 0 {
            std::future::pending::<()>().await;
        }
        answer_for_ever(stream).await;
    });
    assert_eq!(proxy.await.get("/").await.status(), 200);
}

#[tokio::test]
async fn grpc_web_gets_through_and_grpc_does_not_eject_an_http1_upstream() {
    let rest = "policy = 'p'\n[policy.p]\nbreaker = { consecutive = 2, cool_down = '1h' }";
    let proxy = proxy_to(rest, |stream, _| {
        let service = service_fn(async |_| Ok::<_, Infallible>(reply(200, "")));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service)
    });
    let (proxy, client) = (proxy.await, builder().http2_prior_knowledge().build().unwrap());
    for _ in 0..3 {
        for (kind, status) in [("-web+proto", 200), ("", 502), ("+proto", 502)] {
            let request = client.post(proxy.url("/"));
            let request = request.header("content-type", format!("application/grpc{kind}"));
            assert_eq!(request.send().await.unwrap().status(), status, "{kind}");
        }
    }
}

#[tokio::test]
async fn a_response_in_a_coding_that_would_be_lost_is_refused() {
    let proxy = proxy_to("", |mut stream, _| async move {
        _ = stream.read(&mut [0; 1024]).await;
        stream
            .write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n")
            .await
    });
    assert_problem(proxy.await.get("/").await, 502, "http_protocol_error").await;
}
