//! A tonic service and client, written out as the code generator would.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, StreamExt, TryStreamExt};
use tonic::metadata::MetadataMap;
use tonic::transport::Endpoint;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;
use withstand_http::{GrpcChannel, HttpPolicy, ScopeLayer};

pub type Words = Pin<Box<dyn Stream<Item = Result<String, Status>> + Send>>;

/// The metadata and the messages of each call.
pub type Calls = Arc<Mutex<Vec<(MetadataMap, Vec<String>)>>>;

pub fn words(items: impl IntoIterator<Item = Result<&'static str, Status>>) -> Words {
    let items: Vec<_> = items.into_iter().map(|item| item.map(String::from)).collect();
    futures_util::stream::iter(items).boxed()
}

/// Serves every method with `handler`, which is given the call's number once its request is read.
pub fn serve<F>(handler: impl Fn(usize) -> F + Clone + Send + Sync + 'static) -> (String, Calls)
where
    F: Future<Output = Result<Words, Status>> + Send,
{
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (url, calls) = (format!("http://{}", incoming.local_addr().unwrap()), Calls::default());
    let seen = calls.clone();
    let method = service_fn(move |request: Request<Streaming<String>>| {
        let (seen, handler) = (seen.clone(), handler.clone());
        async move {
            let (metadata, _, messages) = request.into_parts();
            let call = (metadata, messages.try_collect().await?);
            let number = {
                let mut seen = seen.lock().unwrap();
                seen.push(call);
                seen.len() - 1
            };
            handler(number).await.map(Response::new)
        }
    });
    let service = service_fn(move |request: http::Request<tonic::body::Body>| {
        let method = method.clone();
        async move {
            let mut grpc = tonic::server::Grpc::new(ProstCodec::<String, String>::default());
            Ok::<_, Infallible>(grpc.streaming(method, request).await)
        }
    });
    let server = tonic::transport::Server::builder().layer(ScopeLayer);
    tokio::spawn(server.serve_with_incoming(service, incoming.with_nodelay(Some(true))));
    (url, calls)
}

#[derive(Clone)]
pub struct Stub(tonic::client::Grpc<GrpcChannel>);

impl Stub {
    pub fn new(policy: &HttpPolicy, url: &str) -> Self {
        Self(tonic::client::Grpc::new(policy.channel(Endpoint::new(url.to_owned()).unwrap())))
    }

    pub async fn unary(&mut self, path: &str, request: Request<String>) -> Result<String, Status> {
        self.0.ready().await?;
        let response = self.0.unary(request, path.parse().unwrap(), ProstCodec::default()).await;
        response.map(Response::into_inner)
    }

    pub async fn call(&mut self, path: &str) -> Result<String, Status> {
        self.unary(path, Request::new("hello".into())).await
    }

    pub async fn stream(
        &mut self,
        path: &str,
        messages: impl Stream<Item = String> + Send + 'static,
    ) -> Result<Streaming<String>, Status> {
        self.0.ready().await?;
        let (request, path) = (Request::new(messages), path.parse().unwrap());
        self.0.streaming(request, path, ProstCodec::default()).await.map(Response::into_inner)
    }
}
