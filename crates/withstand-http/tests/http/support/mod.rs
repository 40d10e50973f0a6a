mod client;
pub mod rpc;
mod server;
pub mod tls;

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
pub use client::{Caller, Library, TestBody, request, text};
use futures_util::{Stream, StreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
pub use server::{Protocol, Server, Step, answer, answer_with, serve};
use withstand::{Policy, PolicyBuilder};
use withstand_http::HttpPolicy;

pub const SECOND: Duration = Duration::from_secs(1);

/// Three attempts, with no time spent between them.
pub fn quick() -> PolicyBuilder {
    Policy::builder("test").attempts(3).backoff(Duration::from_millis(1))
}

pub fn http(policy: PolicyBuilder) -> HttpPolicy {
    policy.build().unwrap().into()
}

/// Each client library over each protocol.
pub fn everywhere() -> impl Iterator<Item = (Library, Protocol)> {
    let protocols = [Protocol::Http1, Protocol::Http2, Protocol::Tls];
    let all = [Library::Reqwest, Library::Hyper].into_iter();
    // Shown if the test fails.
    all.flat_map(move |it| protocols.map(|protocol| (it, protocol)))
        .inspect(|it| println!("{it:?}"))
}

pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + Sync + 'static) -> TestBody {
    let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
    BodyExt::boxed(StreamBody::new(frames).map_err(Into::into))
}

/// A body that the test writes as it goes.
pub fn piped() -> (tokio::sync::mpsc::UnboundedSender<Bytes>, TestBody) {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    (sender, streamed(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))))
}

/// Bytes that do not repeat soon, so that a piece out of place shows.
pub fn pattern(len: usize) -> Bytes {
    (0..len).map(|at| (at % 251) as u8).collect()
}

/// Moves virtual time on, and lets real sockets work afterwards.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// reqwest, deaf to any proxy in the environment.
pub fn direct() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// Starts `server` once the policy has decided on a retry.
pub fn listening_after_a_failure(server: &Server) -> PolicyBuilder {
    let server = server.clone();
    quick().on_event(move |_| server.listen())
}
