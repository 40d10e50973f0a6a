//! A hyper server that follows a script, and can break its own sockets.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};

use super::{TestBody, pattern, streamed, tls};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
    /// HTTP/2, by ALPN.
    Tls,
    UntrustedTls,
}

/// What the server does with one request. The last step of a script repeats.
#[derive(Clone)]
pub enum Step {
    Answer(Response<Bytes>),
    /// Answers after the first piece of the request's body, and goes on reading.
    Early(u16),
    /// Answers once it is released.
    Late,
    Reset,
    Close,
    Hang,
    /// 4 KB of a 1 MB answer, then a reset.
    HalfBody,
    /// The head and `"start "`, then `"end"` once it is released.
    LateBody,
}

pub fn answer(status: u16) -> Step {
    answer_with(status, &[], "")
}

pub fn answer_with(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Step {
    let head = Response::builder().status(status);
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
    Step::Answer(head.body(body.into()).unwrap())
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub head: Parts,
    pub body: Vec<u8>,
    pub is_complete: bool,
}

#[derive(Clone)]
pub struct Server {
    pub url: String,
    protocol: Protocol,
    socket: Arc<Mutex<Option<TcpSocket>>>,
    script: Arc<[Step]>,
    seen: watch::Sender<Vec<Seen>>,
    release: Arc<Notify>,
}

impl Server {
    pub fn start(protocol: Protocol, script: impl Into<Arc<[Step]>>) -> Self {
        let server = Self::refusing(protocol, script);
        server.listen();
        server
    }

    /// Holds its port, and refuses connections until it listens.
    pub fn refusing(protocol: Protocol, script: impl Into<Arc<[Step]>>) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let is_plain = matches!(protocol, Protocol::Http1 | Protocol::Http2);
        let scheme = if is_plain { "http" } else { "https" };
        Self {
            url: format!("{scheme}://{}", socket.local_addr().unwrap()),
            protocol,
            socket: Arc::new(Mutex::new(Some(socket))),
            script: script.into(),
            seen: watch::Sender::default(),
            release: Arc::default(),
        }
    }

    pub fn listen(&self) {
        let Some(socket) = self.socket.lock().unwrap().take() else { return };
        let (listener, server) = (socket.listen(128).unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(server.clone().converse(stream));
            }
        });
    }

    pub fn release(&self) {
        self.release.notify_one();
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.borrow().clone()
    }

    pub fn count(&self) -> usize {
        self.seen.borrow().len()
    }

    /// The value of a header in each request, or "" where it is absent.
    pub fn header(&self, name: &str) -> Vec<String> {
        let value = |seen: Seen| seen.head.headers.get(name).map(|it| it.to_str().unwrap().into());
        self.seen().into_iter().map(|seen| value(seen).unwrap_or_default()).collect()
    }

    pub async fn until(&self, holds: impl Fn(&[Seen]) -> bool) {
        self.seen.subscribe().wait_for(|seen| holds(seen)).await.unwrap();
    }

    async fn converse(self, stream: TcpStream) {
        stream.set_nodelay(true).unwrap();
        let socket = socket2::SockRef::from(&stream).try_clone().unwrap();
        let (hang_up, mut hung_up) = tokio::sync::mpsc::unbounded_channel();
        let protocol = self.protocol;
        let service = hyper::service::service_fn(move |request| {
            let responding = self.clone().respond(request, hang_up.clone());
            async move { Ok::<_, Infallible>(responding.await) }
        });
        let serving = async {
            let http = auto::Builder::new(TokioExecutor::new());
            if matches!(protocol, Protocol::Http1 | Protocol::Http2) {
                _ = http.serve_connection(TokioIo::new(stream), service).await;
            } else if let Ok(stream) = tls::acceptor(protocol == Protocol::Tls).accept(stream).await
            {
                _ = http.serve_connection(TokioIo::new(stream), service).await;
            }
        };
        tokio::select! {
            () = serving => {}
            Some(reset) = hung_up.recv() => socket.set_linger(reset.then_some(Duration::ZERO)).unwrap(),
        }
    }

    async fn respond(
        self,
        request: Request<Incoming>,
        hang_up: tokio::sync::mpsc::UnboundedSender<bool>,
    ) -> Response<TestBody> {
        let (head, body) = request.into_parts();
        let mut number = 0;
        self.seen.send_modify(|seen| {
            number = seen.len();
            seen.push(Seen { head, body: Vec::new(), is_complete: false });
        });
        let step = self.script[number.min(self.script.len() - 1)].clone();
        let reading = tokio::spawn(self.clone().read(number, body));
        let whole = |body: Bytes| Full::new(body).map_err(Into::into).boxed();
        if let Step::Early(status) = step {
            self.until(|seen| !seen[number].body.is_empty()).await;
            return Response::builder().status(status).body(whole("early".into())).unwrap();
        }
        reading.await.unwrap();
        let released = async move { self.release.notified().await };
        match step {
            Step::Answer(response) => return response.map(whole),
            Step::Late => {
                released.await;
                return Response::new(whole("late".into()));
            }
            Step::LateBody => {
                let end = stream::once(released).map(|()| "end".into());
                return Response::new(streamed(stream::iter(["start ".into()]).chain(end)));
            }
            Step::HalfBody => {
                let reset = stream::once(async move {
                    // The half must leave first: a reset discards what has not.
                    tokio::time::sleep(Duration::from_millis(30)).await;
                    _ = hang_up.send(true);
                    pending().await
                });
                let body = streamed(stream::iter([pattern(4000)]).chain(reset));
                return Response::builder().header("content-length", 1_000_000).body(body).unwrap();
            }
            Step::Reset | Step::Close => _ = hang_up.send(matches!(step, Step::Reset)),
            Step::Hang | Step::Early(_) => {}
        }
        pending().await
    }

    async fn read(self, number: usize, mut body: Incoming) {
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return };
            self.seen.send_modify(|seen| seen[number].body.extend(frame.into_data().unwrap()));
        }
        self.seen.send_modify(|seen| seen[number].is_complete = true);
    }
}

/// Serves an axum app, and returns its URL.
pub async fn serve(app: axum::Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}
