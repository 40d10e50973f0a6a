//! The proxy's own answers: RFC 9457 problem details, with RFC 9209's `Proxy-Status`.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use withstand::Stop;
use withstand::classify::chain;
use withstand_http::{ConnectError, Error};

use super::bodies::{Reply, Stalled};
use super::headers::NAME;

pub struct Problem {
    status: StatusCode,
    /// One of RFC 9209's error types.
    error: &'static str,
    detail: String,
    retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(status: StatusCode, error: &'static str, detail: impl Into<String>) -> Self {
        Self { status, error, detail: detail.into(), retry_after: None }
    }

    /// The client's own mistake.
    pub fn refusal(status: StatusCode, detail: &str) -> Self {
        Self::new(status, "http_request_error", detail)
    }

    pub fn retry_after(self, wait: Option<Duration>) -> Self {
        Self { retry_after: wait, ..self }
    }

    pub fn is_clients(&self) -> bool {
        self.status.is_client_error()
    }

    pub fn status_header(&self) -> (HeaderName, HeaderValue) {
        let value = format!("{NAME}; error={}", self.error).try_into().expect("both are tokens");
        (HeaderName::from_static("proxy-status"), value)
    }

    pub fn response(self) -> Response<Bytes> {
        metrics::counter!("withstand_proxy_errors_total", "error" => self.error).increment(1);
        let Self { status, detail, .. } = &self;
        let body = serde_json::json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "detail": detail,
            "error": self.error,
        });
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = *status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.extend([self.status_header()]);
        let whole_seconds = |wait: Duration| wait.as_secs_f64().ceil() as u64;
        headers.extend(self.retry_after.map(|wait| (RETRY_AFTER, whole_seconds(wait).into())));
        response
    }

    pub fn reply(self) -> Response<Reply> {
        self.response().map(|body| Reply::Own(body.into()))
    }
}

impl From<&Error> for Problem {
    fn from(failure: &Error) -> Self {
        let fault = failure.stopped().fault().map_or("", |fault| fault.description());
        let timed_out = failure.is_timeout() || fault == "timed out" || fault.contains("silence");
        let was_connecting = chain(failure).any(|link| link.is::<ConnectError>());
        let (status, error) = match (failure.reason(), fault) {
            (Stop::BreakerOpen | Stop::BreakerHalfOpen, _) => (503, "destination_unavailable"),
            (Stop::RateLimited | Stop::BulkheadFull, _) => (503, "connection_limit_reached"),
            (_, "request body failed") if chain(failure).any(|link| link.is::<Stalled>()) => {
                return Self::refusal(StatusCode::REQUEST_TIMEOUT, "The body stopped arriving.");
            }
            (_, "request body failed") => {
                return Self::refusal(StatusCode::BAD_REQUEST, "The body did not arrive whole.");
            }
            _ if timed_out && was_connecting && !failure.is_timeout() => {
                (504, "connection_timeout")
            }
            _ if timed_out => (504, "http_response_timeout"),
            (_, "connection refused") => (502, "connection_refused"),
            (_, "name lookup failed") => (502, "dns_error"),
            (_, "host unreachable" | "network unreachable") => (502, "destination_ip_unroutable"),
            (_, "bad certificate or TLS handshake") => (502, "tls_certificate_error"),
            (_, "malformed response" | "malformed request") => (502, "http_protocol_error"),
            _ => (502, "connection_terminated"),
        };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        Self::new(status, error, failure.to_string()).retry_after(failure.retry_after())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind};

    use http_body_util::{BodyExt, StreamBody};
    use tower::{Layer, service_fn};
    use withstand::Policy;
    use withstand_http::{Body, BoxError, HttpPolicy};

    use super::*;

    /// The words that are matched above are other crates', so each comes from the real layer.
    async fn problem_of(
        upload: Option<BoxError>,
        connecting: impl Fn() -> io::Error + Copy,
    ) -> (u16, &'static str) {
        let upstream = service_fn(move |request: http::Request<Body>| async move {
            request.collect().await?;
            Err::<Response<String>, BoxError>(ConnectError(connecting().into()).into())
        });
        let once = HttpPolicy::from(Policy::builder("route").attempts(1).build().unwrap());
        let frames = futures_util::stream::iter(upload.map(Err::<http_body::Frame<Bytes>, _>));
        let result =
            once.layer(upstream).request(http::Request::new(StreamBody::new(frames))).await;
        let problem = Problem::from(&result.unwrap_err());
        (problem.status.as_u16(), problem.error)
    }

    #[tokio::test]
    async fn each_failure_to_connect_has_its_error_type() {
        for (kind, expected) in [
            (ErrorKind::TimedOut, (504, "connection_timeout")),
            (ErrorKind::HostUnreachable, (502, "destination_ip_unroutable")),
            (ErrorKind::NetworkUnreachable, (502, "destination_ip_unroutable")),
        ] {
            assert_eq!(problem_of(None, || kind.into()).await, expected);
        }
        let lookup = || io::Error::other("failed to lookup address information: no such name");
        assert_eq!(problem_of(None, lookup).await, (502, "dns_error"));
    }

    #[tokio::test]
    async fn a_body_that_fails_is_the_clients_mistake() {
        let refused = || ErrorKind::ConnectionRefused.into();
        assert_eq!(problem_of(Some(Stalled.into()), refused).await, (408, "http_request_error"));
        assert_eq!(problem_of(Some("cut".into()), refused).await, (400, "http_request_error"));
    }
}
