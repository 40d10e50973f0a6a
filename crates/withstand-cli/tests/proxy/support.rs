use std::convert::Infallible;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use withstand_http::BoxError;

pub const BINARY: &str = env!("CARGO_BIN_EXE_withstand");

pub type Body = UnsyncBoxBody<Bytes, BoxError>;

pub static IDENTITY: LazyLock<rcgen::CertifiedKey<rcgen::KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());

pub struct Proxy {
    pub address: String,
    pub process: Child,
    pub folder: tempfile::TempDir,
    said: watch::Receiver<String>,
}

impl Proxy {
    pub async fn to(upstreams: &[&str], more: &[&str]) -> Self {
        let upstreams = upstreams.iter().flat_map(|url| ["--upstream", url]);
        Self::start(upstreams.chain(["--listen", "0"]).chain(more.iter().copied()), "").await
    }

    /// `rest` goes on in the table `proxy`. Retries are quick.
    pub async fn with(rest: &str) -> Self {
        Self::start(["--config", "proxy.toml"].into_iter(), rest).await
    }

    async fn start(arguments: impl Iterator<Item = &str>, rest: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("proxy.toml"), file(rest)).unwrap();
        std::fs::write(folder.path().join("cert.pem"), IDENTITY.cert.pem()).unwrap();
        std::fs::write(folder.path().join("key.pem"), IDENTITY.signing_key.serialize_pem())
            .unwrap();
        let mut command = Command::new(BINARY);
        command.arg("proxy").args(arguments).current_dir(&folder).kill_on_drop(true);
        // These are the system's roots, as far as it can tell.
        command.env("SSL_CERT_FILE", "cert.pem").env_remove("SSL_CERT_DIR");
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let (sender, said) = watch::channel(String::new());
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                println!("{line}");
                sender.send_modify(|said| *said += &format!("{line}\n"));
            }
        });
        let mut proxy = Self { address: String::new(), process, folder, said };
        proxy.address = proxy.says("listening on ").await;
        proxy
    }

    /// Waits for these words, and returns the rest of their line.
    pub async fn says(&self, words: &str) -> String {
        let mut said = self.said.clone();
        let said = said.wait_for(|said| said.contains(words)).await.expect("it has exited");
        said.split_once(words).unwrap().1.lines().next().unwrap().to_owned()
    }

    pub fn log(&self) -> String {
        self.said.borrow().clone()
    }

    pub fn rewrite(&self, rest: &str) {
        std::fs::write(self.folder.path().join("proxy.toml"), file(rest)).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        client().get(self.url(path)).send().await.unwrap()
    }

    pub async fn text(&self, path: &str) -> String {
        self.get(path).await.text().await.unwrap()
    }

    pub async fn admin(&self, path: &str) -> reqwest::Response {
        client().get(format!("http://{}{path}", self.says("admin on ").await)).send().await.unwrap()
    }

    /// Sends a request line and headers as they are, and returns all that comes back.
    pub async fn raw(&self, head: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        let request = format!("{}\r\nconnection: close\r\n\r\n{body}", head.replace('\n', "\r\n"));
        _ = stream.write_all(request.as_bytes()).await;
        let mut reply = Vec::new();
        _ = stream.read_to_end(&mut reply).await;
        String::from_utf8(reply).unwrap()
    }
}

fn file(rest: &str) -> String {
    format!("defaults.backoff = '1ms'\n[proxy]\nlisten = 0\n{rest}")
}

pub fn route(upstream: &Upstream, rest: &str) -> String {
    format!("[[proxy.route]]\nupstreams = ['{}']\n{rest}\n", upstream.url)
}

pub fn builder() -> reqwest::ClientBuilder {
    let trusted = reqwest::Certificate::from_der(IDENTITY.cert.der()).unwrap();
    reqwest::Client::builder().no_proxy().retry(reqwest::retry::never()).tls_certs_only([trusted])
}

pub fn client() -> reqwest::Client {
    builder().build().unwrap()
}

#[derive(Clone)]
pub struct Upstream {
    pub url: String,
    /// With the name that TLS was asked for as an extension.
    seen: Arc<Mutex<Vec<Parts>>>,
}

impl Upstream {
    /// It answers with `status`, and with `name` before the request's body.
    pub async fn answering(status: u16, name: &'static str) -> Self {
        Self::start(false, move |request, _| async move {
            let body = request.into_body().collect().await.ok()?.to_bytes();
            Some(reply(status, [name.as_bytes(), &body].concat()))
        })
        .await
    }

    /// The handler is given each request's number, and gives `None` to hang up.
    pub async fn start<F>(
        tls: bool,
        handler: impl Fn(Request<Incoming>, usize) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Response<Body>>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = if tls { "https://localhost" } else { "http://127.0.0.1" };
        let url = format!("{origin}:{}", listener.local_addr().unwrap().port());
        let this = Self { url, seen: Arc::default() };
        let seen = Arc::clone(&this.seen);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (seen, handler) = (Arc::clone(&seen), handler.clone());
                let service = move |name: Option<String>| {
                    hyper::service::service_fn(move |request: Request<Incoming>| {
                        let (mut head, body) = request.into_parts();
                        head.extensions.insert(name.clone());
                        let mut seen = seen.lock().unwrap();
                        seen.push(head.clone());
                        let handling = handler(Request::from_parts(head, body), seen.len() - 1);
                        async move { handling.await.ok_or("hung up") }
                    })
                };
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let http = auto::Builder::new(TokioExecutor::new());
                    if !tls {
                        return http
                            .serve_connection_with_upgrades(TokioIo::new(stream), service(None))
                            .await;
                    }
                    let stream = acceptor().accept(stream).await?;
                    let name = stream.get_ref().1.server_name().map(String::from);
                    http.serve_connection_with_upgrades(TokioIo::new(stream), service(name)).await
                });
            }
        });
        this
    }

    /// It holds its port for as long as the socket lives, and refuses connections.
    pub fn refusing() -> (Self, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        (
            Self { url: format!("http://{}", socket.local_addr().unwrap()), seen: Arc::default() },
            socket,
        )
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn last(&self) -> Parts {
        self.seen.lock().unwrap().last().unwrap().clone()
    }

    /// The values of a header in the last request.
    pub fn header(&self, name: &str) -> Vec<String> {
        self.last().headers.get_all(name).iter().map(|it| it.to_str().unwrap().into()).collect()
    }
}

fn acceptor() -> tokio_rustls::TlsAcceptor {
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(IDENTITY.signing_key.serialize_der());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth();
    let mut config =
        config.with_single_cert(vec![IDENTITY.cert.der().clone()], key.into()).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

pub fn reply(status: u16, body: impl Into<Bytes>) -> Response<Body> {
    let body = Full::new(body.into()).map_err(|never: Infallible| never.into()).boxed_unsync();
    Response::builder().status(status).body(body).unwrap()
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never came about");
}

/// Checks one of the proxy's own errors, and returns its detail.
pub async fn assert_problem(response: reqwest::Response, status: u16, error: &str) -> String {
    assert_eq!(response.headers()["proxy-status"], format!("withstand; error={error}"));
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    assert_eq!(response.status(), status);
    let problem: serde_json::Value = response.json().await.unwrap();
    assert_eq!(problem["status"], status);
    problem["detail"].as_str().unwrap().into()
}
