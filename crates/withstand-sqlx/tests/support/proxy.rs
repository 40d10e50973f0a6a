use std::future::pending;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// What happens to a message and its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// The message is lost, and both ends see the connection close.
    Cut,
    /// The message is lost. Only the client sees the connection close.
    CutUnnoticed,
    /// The server answers, and then the connection closes.
    ReplyLost,
    /// The server answers, and the client hears nothing more.
    ReplyHeld,
    /// The server answers, and the client hears that once the proxy is released.
    ReplyLate,
}

type Rule = Box<dyn FnMut(&[u8]) -> Option<Mishap> + Send>;

#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    upstream: Mutex<Option<String>>,
    rule: Mutex<Rule>,
    struck: Notify,
    released: Notify,
}

impl Proxy {
    /// Returns it with its address. It refuses connections until it is told where to lead.
    pub async fn start() -> (Self, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (upstream, struck, released) = Default::default();
        let rule = Mutex::new(Box::new(|_: &[u8]| None) as Rule);
        let proxy = Self(Arc::new(Shared { upstream, rule, struck, released }));
        let (address, accepting) = (listener.local_addr().unwrap().to_string(), proxy.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().relay(client));
            }
        });
        (proxy, address)
    }

    /// A proxy to a database, and the URL that goes through it.
    pub async fn before(url: &str) -> (Self, String) {
        let server = url.split(['@', '/']).nth(3).unwrap();
        let (proxy, address) = Self::start().await;
        proxy.lead_to(Some(server));
        (proxy, url.replace(server, &address))
    }

    pub fn lead_to(&self, upstream: Option<&str>) {
        *self.0.upstream.lock().unwrap() = upstream.map(Into::into);
    }

    /// `rule` sees each piece that a client sends.
    pub fn follow(&self, rule: impl FnMut(&[u8]) -> Option<Mishap> + Send + 'static) {
        *self.0.rule.lock().unwrap() = Box::new(rule);
    }

    /// Strikes the next message that holds `marker`.
    pub fn strike(&self, marker: &'static [u8], mishap: Mishap) {
        let mut mishap = Some(mishap);
        self.follow(move |sent| {
            mishap.take_if(|_| sent.windows(marker.len()).any(|it| it == marker))
        });
    }

    /// Waits until a reply is being kept back.
    pub async fn struck(&self) {
        self.0.struck.notified().await;
    }

    pub fn release(&self) {
        self.0.released.notify_one();
    }

    async fn relay(self, mut client: TcpStream) -> std::io::Result<()> {
        let Some(upstream) = self.0.upstream.lock().unwrap().clone() else { return Ok(()) };
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut sent, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let sent = tokio::select! {
                len = client.read(&mut sent) => match len? {
                    0 => return Ok(()),
                    len => &sent[..len],
                },
                len = server.read(&mut reply) => match len? {
                    0 => return Ok(()),
                    len => {
                        client.write_all(&reply[..len]).await?;
                        continue;
                    }
                },
            };
            let mishap = self.0.rule.lock().unwrap()(sent);
            match mishap {
                Some(Mishap::Cut) => return Ok(()),
                Some(Mishap::CutUnnoticed) => {
                    drop(client);
                    return pending().await;
                }
                _ => server.write_all(sent).await?,
            }
            let Some(mishap) = mishap else { continue };
            server.peek(&mut [0]).await?;
            // MySQL answers each statement of a message on its own, and the first is not COMMIT.
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            self.0.struck.notify_one();
            match mishap {
                Mishap::ReplyLate => self.0.released.notified().await,
                Mishap::ReplyHeld => pending().await,
                _ => return Ok(()),
            }
        }
    }
}
