//! A policy for HTTP and gRPC, and its settings.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Extensions, Method, StatusCode};
use smol_str::{SmolStr, SmolStrBuilder};
use withstand::{Endpoints, Fault, Keyed, Policy};

use crate::replay_memory::ReplayMemory;
use crate::rules::{Answer, Rules};

/// A [`Policy`] for each host, with the rules of HTTP and gRPC. It is a reqwest middleware and a
/// tower layer. Clones share their breakers and budgets.
///
/// ```
/// use std::time::Duration;
/// use http::StatusCode;
/// use withstand::Policy;
/// use withstand_http::HttpPolicy;
///
/// let plain = HttpPolicy::new("inventory");
/// let tuned = HttpPolicy::from(Policy::builder("llm").attempts(6).build()?)
///     .not_processed([StatusCode::TOO_MANY_REQUESTS])
///     .silence(Duration::from_secs(600));
/// # Ok::<(), withstand::BuildError>(())
/// ```
///
/// Two extensions on a request change how it is sent: [`Idempotent`](crate::Idempotent), and a
/// `Policy` for that request alone. If that is a [variant](Policy::variant) of this one's policy, it
/// shares the breaker and budget of the request's host.
#[derive(Clone, Debug)]
#[must_use]
pub struct HttpPolicy {
    hosts: Keyed<String>,
    /// The first scheme and authority that were seen, and their key. Most clients have no other.
    first_origin: Arc<OnceLock<[SmolStr; 3]>>,
    pub(crate) rules: Arc<Rules>,
}

impl From<Policy> for HttpPolicy {
    /// Each host gets the settings of `policy`, and follows it when it is reloaded.
    fn from(policy: Policy) -> Self {
        let hosts = keyed(policy, NonZeroUsize::new(10_000).unwrap());
        Self { hosts, first_origin: Arc::default(), rules: Arc::default() }
    }
}

fn keyed(template: Policy, max_hosts: NonZeroUsize) -> Keyed<String> {
    Keyed::new(template, max_hosts.get()).expect("only zero is refused")
}

impl HttpPolicy {
    /// The defaults of [`Policy::new`], for each host.
    pub fn new(name: impl AsRef<str>) -> Self {
        Policy::new(name).into()
    }

    /// The policy of each host, by its name in lower case and its port: `example.com:443`, say.
    pub fn hosts(&self) -> &Keyed<String> {
        &self.hosts
    }

    /// How many hosts are remembered. The default is 10,000. Idle, healthy ones are forgotten first.
    pub fn max_hosts(self, max_hosts: NonZeroUsize) -> Self {
        Self { hosts: keyed(self.hosts.template().clone(), max_hosts), ..self }
    }

    /// The statuses that are retried, in place of 408, 429, 500, 502, 503 and 504.
    pub fn transient(self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.with(|rules| rules.transient = statuses.into_iter().collect())
    }

    /// Statuses by which this service says that it did nothing, so that even a POST is retried.
    pub fn not_processed(self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.with(|rules| rules.not_processed = statuses.into_iter().collect())
    }

    /// The gRPC codes that are retried, in place of `Code::Unavailable`.
    pub fn transient_codes(self, codes: impl IntoIterator<Item: Into<i32>>) -> Self {
        self.with(|rules| rules.transient_codes = codes.into_iter().map(Into::into).collect())
    }

    /// gRPC codes by which this service says that it did nothing, so that any method is retried.
    pub fn not_processed_codes(self, codes: impl IntoIterator<Item: Into<i32>>) -> Self {
        self.with(|rules| rules.not_processed_codes = codes.into_iter().map(Into::into).collect())
    }

    /// Declares more requests safe to repeat, by their method and path.
    pub fn idempotent_if(
        self,
        is_idempotent: impl Fn(&Method, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(|rules| rules.idempotent_if.push(Arc::new(is_idempotent)))
    }

    /// Declares gRPC methods safe to repeat: `shop.Stock/Get`, or `shop.Stock` for all of a service.
    pub fn idempotent_rpcs(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let name = |name: &str| format!("/{}", name.trim_matches('/'));
        let names: Vec<_> = names.into_iter().map(|it| name(it.as_ref())).collect();
        self.idempotent_if(move |_, path| {
            let service = path.rsplit_once('/').map_or("", |(service, _)| service);
            names.iter().any(|name| name == path || name == service)
        })
    }

    /// Gives each HTTP request that is not idempotent an `Idempotency-Key`, the same on all its
    /// attempts, and so retries it. Use this only with a server that honours keys.
    pub fn make_keys(self) -> Self {
        self.with(|rules| rules.make_keys = true)
    }

    /// Does not take an `Idempotency-Key` as a sign that a request is safe to repeat. That suits a
    /// proxy, which did not write the request and cannot know whether the server honours keys.
    pub fn ignore_keys(self) -> Self {
        self.with(|rules| rules.trusts_keys = false)
    }

    /// Sends each attempt to one of `endpoints`, under their policy and in place of the hosts'. The
    /// service or middleware beneath must address the request to [`Endpoints::current`].
    pub fn route<T>(self, endpoints: &Endpoints<T>) -> Self {
        self.with(|rules| rules.routing = Some(endpoints.as_ref().clone()))
    }

    /// Has the last word on each response. `judge` is given the fault that the rules found, if any.
    ///
    /// ```
    /// use withstand::Fault;
    ///
    /// let aws = withstand_http::HttpPolicy::new("aws")
    ///     .read_body(4096, |status| status == 400)
    ///     .on_response(|answer, fault| {
    ///         let throttled = String::from_utf8_lossy(answer.body).contains("ThrottlingException");
    ///         throttled.then(|| Fault::transient().no_effect().describe("throttled")).or(fault)
    ///     });
    /// ```
    pub fn on_response(
        self,
        judge: impl Fn(&Answer<'_>, Option<Fault>) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        self.with(|rules| rules.on_response = Some(Arc::new(judge)))
    }

    /// Reads up to `limit` bytes of the responses whose status `reads` picks, as part of the
    /// attempt, for [`on_response`](Self::on_response). The caller still gets the whole body.
    pub fn read_body(
        self,
        limit: usize,
        reads: impl Fn(StatusCode) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(|rules| rules.read_body = Some((limit, Arc::new(reads))))
    }

    /// Has the last word on each error of the client. `judge` is given the fault that the rules found.
    pub fn on_error(
        self,
        judge: impl Fn(&(dyn StdError + 'static), Fault) -> Fault + Send + Sync + 'static,
    ) -> Self {
        self.with(|rules| rules.on_error = Some(Arc::new(judge)))
    }

    /// The largest request body that is kept to be sent again. The default is 4 MiB.
    pub fn replay_limit(self, bytes: usize) -> Self {
        self.with(|rules| rules.replay_limit = bytes)
    }

    /// Counts the streamed bodies that are kept against `memory`, which other policies may share. A
    /// body that finds no room there goes once.
    pub fn replay_memory(self, memory: &ReplayMemory) -> Self {
        self.with(|rules| rules.replay_memory = Some(memory.clone()))
    }

    /// The limit on connecting, TLS included, in the clients that this policy makes or prepares.
    /// The default is 5 seconds.
    pub fn connect_timeout(self, limit: impl Into<Option<Duration>>) -> Self {
        self.with(|rules| rules.connect_timeout = limit.into())
    }

    /// How long nothing may be sent or received, before the response or within its body. The
    /// default is 5 minutes.
    pub fn silence(self, limit: impl Into<Option<Duration>>) -> Self {
        self.with(|rules| rules.silence = limit.into())
    }

    fn with(mut self, change: impl FnOnce(&mut Rules)) -> Self {
        change(Arc::make_mut(&mut self.rules));
        self
    }

    /// A request that names no host runs under the policy itself.
    #[inline]
    pub(crate) fn policy_for<'a, 'b>(
        &'a self,
        origin: (&str, &str),
        host: impl FnOnce() -> Option<(&'b str, u16)>,
        extensions: &Extensions,
    ) -> Cow<'a, Policy> {
        let own = extensions.get::<Policy>().cloned();
        if let Some(routing) = &self.rules.routing {
            return own.map_or(Cow::Borrowed(routing.policy()), Cow::Owned);
        }
        let mut spelled_out = None;
        let key = match self.first_origin.get() {
            Some([scheme, authority, key]) if (&**scheme, &**authority) == origin => key.as_str(),
            _ => {
                let Some((name, port)) = host() else {
                    return own.map_or(Cow::Borrowed(self.hosts.template()), Cow::Owned);
                };
                let key: &SmolStr = spelled_out.insert(host_key(name, port));
                if !origin.1.contains('@') {
                    self.first_origin
                        .get_or_init(|| [origin.0.into(), origin.1.into(), key.clone()]);
                }
                key.as_str()
            }
        };
        own.map_or_else(
            || self.hosts.lend(key),
            |own| Cow::Owned(self.hosts.get_variant(key, &own)),
        )
    }
}

fn host_key(name: &str, port: u16) -> SmolStr {
    let mut key = SmolStrBuilder::new();
    name.chars().for_each(|letter| key.push(letter.to_ascii_lowercase()));
    key.push(':');
    key.push_str(itoa::Buffer::new().format(port));
    key.finish()
}
