//! One face for reqwest and hyper, so that each test covers both.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::{ClientWithMiddleware, Error as MiddlewareError};
use withstand_http::{BoxError, Error, HttpPolicy, HttpService, HyperClient};

use super::{Protocol, tls};

pub type TestBody = BoxBody<Bytes, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Reqwest,
    Hyper,
}

#[derive(Clone)]
pub enum Caller {
    Reqwest(ClientWithMiddleware),
    Hyper(HttpService<HyperClient<HttpsConnector<HttpConnector>>>),
}

pub fn request(method: &str, url: &str) -> Request<TestBody> {
    let body = Empty::new().map_err(Into::into).boxed();
    Request::builder().method(method).uri(url).body(body).unwrap()
}

pub async fn text(response: Response<TestBody>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

impl Caller {
    pub fn new(library: Library, protocol: Protocol, policy: HttpPolicy) -> Self {
        let is_http2 = protocol == Protocol::Http2;
        if library == Library::Reqwest {
            let trusted = reqwest::Certificate::from_der(&tls::certificate()).unwrap();
            let builder = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]);
            let builder = if is_http2 { builder.http2_prior_knowledge() } else { builder };
            return Self::Reqwest(policy.client_from(builder).unwrap());
        }
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls::client_config());
        let connector = connector.https_or_http().enable_all_versions().build();
        let mut builder = Client::builder(TokioExecutor::new());
        Self::Hyper(policy.hyper_client_from(builder.http2_only(is_http2), connector))
    }

    pub async fn get(&self, url: &str) -> Result<Response<TestBody>, Error> {
        self.send(request("GET", url)).await
    }

    pub async fn post(&self, url: &str) -> Result<Response<TestBody>, Error> {
        let body = http_body_util::Full::from("charge").map_err(Into::into).boxed();
        self.send(request("POST", url).map(|_| body)).await
    }

    pub async fn send(&self, mut request: Request<TestBody>) -> Result<Response<TestBody>, Error> {
        let client = match self {
            Self::Hyper(client) => {
                return Ok(client.request(request).await?.map(BodyExt::boxed));
            }
            Self::Reqwest(client) => client,
        };
        let mut extensions = std::mem::take(request.extensions_mut());
        let request = request.map(reqwest::Body::wrap).try_into().unwrap();
        match client.execute_with_extensions(request, &mut extensions).await {
            Ok(response) => Ok(Response::from(response).map(|it| it.map_err(Into::into).boxed())),
            Err(MiddlewareError::Middleware(error)) => Err(error.downcast().unwrap()),
            Err(error) => panic!("not wrapped: {error}"),
        }
    }
}
