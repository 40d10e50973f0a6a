//! Streams in both directions, gRPC and WebSocket.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc::unbounded_channel;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::support::*;

async fn echoing() -> Upstream {
    Upstream::start(false, async |request, _| {
        Some(http::Response::new(request.into_body().map_err(Into::into).boxed_unsync()))
    })
    .await
}

#[tokio::test]
async fn each_piece_passes_as_it_comes_and_outlasts_the_time_limits() {
    let proxy =
        Proxy::to(&[&echoing().await.url], &["--attempt-timeout", "1s", "--deadline", "1s"]).await;
    let (writer, mut pieces) = unbounded_channel::<Result<&str, Infallible>>();
    let body = reqwest::Body::wrap_stream(stream::poll_fn(move |cx| pieces.poll_recv(cx)));
    let mut events = client().post(proxy.url("/")).body(body).send().await.unwrap();
    for event in ["data: one\n\n", "data: two\n\n"] {
        writer.send(Ok(event)).unwrap();
        assert_eq!(events.chunk().await.unwrap().unwrap(), event);
        tokio::time::sleep(std::time::Duration::from_millis(600)).await;
    }
    drop(writer);
    assert_eq!(events.chunk().await.unwrap(), None);
}

#[tokio::test]
async fn a_streamed_body_is_resent_whole_and_a_large_one_goes_once() {
    let upstream = Upstream::start(false, async |request, number| {
        let body = request.into_body().collect().await.ok()?.to_bytes();
        Some(reply(if number == 1 { 200 } else { 503 }, body))
    })
    .await;
    let proxy = Proxy::with(&route(&upstream, "")).await;
    for (len, status, requests) in [(1 << 20, 200, 2), (5 << 20, 503, 3)] {
        let data: Bytes = (0..len).map(|at| (at % 251) as u8).collect();
        let pieces: Vec<_> =
            data.chunks(9999).map(|it| Ok::<_, Infallible>(data.slice_ref(it))).collect();
        let request =
            client().put(proxy.url("/")).body(reqwest::Body::wrap_stream(stream::iter(pieces)));
        let response = request.send().await.unwrap();
        assert_eq!((response.status().as_u16(), upstream.count()), (status, requests));
        assert!(response.bytes().await.unwrap() == data);
    }
}

#[tokio::test]
async fn a_response_that_breaks_off_is_not_passed_as_whole() {
    let (breaker, broken) = tokio::sync::watch::channel(());
    let upstream = Upstream::start(false, move |_, _| {
        let mut broken = broken.clone();
        let failure = stream::once(async move {
            broken.changed().await.ok().map_or(Err("".into()), |()| Err("reset".into()))
        });
        let frames = stream::iter([Ok(Frame::data(Bytes::from("half")))]).chain(failure);
        async { Some(http::Response::new(StreamBody::new(frames).boxed_unsync())) }
    })
    .await;
    let proxy = Proxy::to(&[&upstream.url], &[]).await;
    let response = proxy.get("/").await;
    breaker.send(()).unwrap();
    assert!(response.bytes().await.is_err());
    assert_eq!(upstream.count(), 1);
}

#[tokio::test]
async fn grpc_passes_with_its_trailers_and_is_retried_where_declared() {
    let upstream = Upstream::start(false, async |request, number| {
        let method = tower::service_fn(
            move |request: tonic::Request<tonic::Streaming<String>>| async move {
                let echoes = request
                    .into_inner()
                    .chain(stream::iter([Err(Status::data_loss("in trailers"))]));
                if number < 2 {
                    Err(Status::unavailable("busy"))
                } else {
                    Ok(tonic::Response::new(echoes))
                }
            },
        );
        let response = tonic::server::Grpc::new(ProstCodec::<String, String>::default())
            .streaming(method, request)
            .await;
        Some(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    })
    .await;
    let proxy = Proxy::with(&route(&upstream, "idempotent_rpcs = ['shop.Stock']")).await;
    let mut grpc = tonic::client::Grpc::new(
        tonic::transport::Endpoint::new(proxy.url("")).unwrap().connect_lazy(),
    );
    let mut call = async |path: &str| {
        grpc.ready().await.unwrap();
        let request = tonic::Request::new(stream::iter(["one", "two"].map(String::from)));
        grpc.streaming(request, path.parse().unwrap(), ProstCodec::<String, String>::default())
            .await
    };
    assert_eq!(call("/shop.Till/Charge").await.unwrap_err().code(), Code::Unavailable);
    let replies: Vec<_> =
        call("/shop.Stock/Watch").await.unwrap().into_inner().take(3).collect().await;
    let replies: Vec<_> =
        replies.into_iter().map(|it| it.unwrap_or_else(|it| it.message().into())).collect();
    assert_eq!(replies, ["one", "two", "in trailers"]);
    assert_eq!(
        (upstream.count(), upstream.header("grpc-previous-rpc-attempts")),
        (3, vec!["1".into()])
    );
}

#[tokio::test]
async fn a_websocket_passes_also_to_an_upstream_that_offers_http2_and_through_a_drain() {
    for tls in [false, true] {
        let closed = Arc::new(Mutex::new(false));
        let noted = Arc::clone(&closed);
        let upstream = Upstream::start(tls, move |mut request, _| {
            let mut response = reply(101, "");
            let accept = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
            for (name, value) in [
                ("connection", "upgrade"),
                ("upgrade", "websocket"),
                ("sec-websocket-accept", &accept),
            ] {
                response.headers_mut().insert(name, value.try_into().unwrap());
            }
            let (upgrade, noted) = (hyper::upgrade::on(&mut request), Arc::clone(&noted));
            tokio::spawn(async move {
                let socket = WebSocketStream::from_raw_socket(
                    TokioIo::new(upgrade.await.unwrap()),
                    Role::Server,
                    None,
                );
                let (sink, messages) = socket.await.split();
                _ = messages.forward(sink).await;
                *noted.lock().unwrap() = true;
            });
            async { Some(response) }
        })
        .await;
        let mut proxy = Proxy::to(&[&upstream.url], &[]).await;
        let (mut socket, _) =
            tokio_tungstenite::connect_async(proxy.url("/").replace("http", "ws")).await.unwrap();
        proxy.signal(rustix::process::Signal::TERM);
        proxy.says("draining").await;
        socket.send("ping".into()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), "ping".into());
        drop(socket);
        until(async || *closed.lock().unwrap()).await;
        assert!(
            proxy.process.wait().await.unwrap().success() && !proxy.log().contains("still busy")
        );
    }
}
