//! The table `proxy` of the file, as it is written. Each value is checked as it is read.

use std::fmt::{self, Display};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use http::uri::PathAndQuery;
use http::{HeaderValue, StatusCode};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::target::Target;

#[derive(Deserialize)]
pub struct File {
    pub proxy: Option<ProxyTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProxyTable {
    pub listen: Parsed<Address>,
    pub admin: Option<Parsed<Address>>,
    pub fleet: Option<String>,
    pub tls: Option<TlsTable>,
    #[serde(default)]
    pub limits: Limits,
    pub route: Vec<RouteTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsTable {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub connections: NonZeroU32,
    pub client_timeout: Parsed<Time>,
    pub drain: Parsed<Time>,
    pub replay_memory: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        let half_a_minute = Parsed(Time(Duration::from_secs(30)));
        Self {
            connections: const { NonZeroU32::new(10_000).unwrap() },
            client_timeout: half_a_minute,
            drain: half_a_minute,
            replay_memory: ByteSize::mib(64),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RouteTable {
    pub host: Option<Parsed<HostName>>,
    pub path: Option<Parsed<Prefix>>,
    pub policy: Option<String>,
    pub upstreams: Vec<Entry>,
    pub health: Option<HealthTable>,
    pub fallback: Option<FallbackTable>,
    pub idempotency_keys: bool,
    pub not_processed: Vec<Parsed<Status>>,
    pub idempotent_rpcs: Vec<String>,
    pub forwarded: bool,
    pub keep_host: bool,
    pub strip_path: bool,
    pub http2: bool,
    pub ca: Option<PathBuf>,
}

impl RouteTable {
    /// With no slash at its end, so the root is empty.
    pub fn prefix(&self) -> &str {
        self.path.as_ref().map_or("", |path| &path.0.0)
    }

    /// Its host and path, which no other route has.
    pub fn name(&self) -> String {
        let path = Some(self.prefix()).filter(|path| !path.is_empty()).unwrap_or("/");
        format!("{}{path}", self.host.as_ref().map_or("", |host| &host.0.0))
    }

    /// A route that names no policy has one of its own.
    pub fn policy(&self) -> String {
        self.policy.clone().unwrap_or_else(|| self.name())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamTable {
    pub url: Parsed<Target>,
    pub region: Option<String>,
    pub priority: Option<u32>,
    pub weight: Option<NonZeroU32>,
}

/// An upstream: a URL, or a table with one.
pub struct Entry(pub UpstreamTable);

impl From<Target> for Entry {
    fn from(url: Target) -> Self {
        Self(UpstreamTable { url: Parsed(url), region: None, priority: None, weight: None })
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Entry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a URL, or a table like `{ url = \"http://127.0.0.1:9001\" }`")
            }

            fn visit_str<E: Error>(self, url: &str) -> Result<Entry, E> {
                url.parse::<Target>().map(Entry::from).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Entry, A::Error> {
                UpstreamTable::deserialize(MapAccessDeserializer::new(table)).map(Entry)
            }
        }
        deserializer.deserialize_any(Either)
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthTable {
    pub path: Parsed<Path>,
    pub interval: Option<Parsed<Time>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FallbackTable {
    pub status: Option<Parsed<Status>>,
    pub content_type: Option<Parsed<HeaderValue>>,
    #[serde(default)]
    pub body: String,
}

/// A value that is written as text, or as a number that reads the same.
#[derive(Clone, Copy, PartialEq)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected text in quotes, or a whole number")]
        enum Written {
            Text(String),
            Number(i64),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
        };
        text.trim().parse().map(Self).map_err(D::Error::custom)
    }
}

macro_rules! values {
    ($($(#[$attribute:meta])* $name:ident($type:ty) = |$text:ident| $parse:expr;)*) => {$(
        #[derive(Clone, PartialEq)]
        $(#[$attribute])*
        pub struct $name(pub $type);

        impl FromStr for $name {
            type Err = String;

            fn from_str($text: &str) -> Result<Self, String> {
                $parse.map(Self)
            }
        }
    )*};
}

values! {
    /// A port alone is on loopback.
    #[derive(Copy)]
    Address(SocketAddr) = |text| (text.parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()))
        .or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| format!("{text:?} is not an address; write one like \"127.0.0.1:8080\""));
    #[derive(Copy)]
    Time(Duration) = |text| match withstand::parse_duration(text) {
        Ok(time) if time.is_zero() || time.as_secs() > 86_400 => Err("must be over zero, and at most a day".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    };
    #[derive(Copy)]
    Status(StatusCode) = |text| (text.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16())))
        .ok_or_else(|| format!("{text:?} is not a status from 200 to 599"));
    Path(PathAndQuery) = |text| (text.parse().ok().filter(|_| text.starts_with('/')))
        .ok_or_else(|| format!("{text:?} is not a path; write one like \"/health\""));
    Prefix(String) = |text| text.parse::<Path>().and_then(|_| match text.contains(['*', '?', '#']) {
        true => Err("a route's path is a plain prefix, with no `*` and no query".into()),
        false => Ok(text.trim_end_matches('/').to_owned()),
    });
    HostName(String) = |text| (text.parse::<http::uri::Authority>().ok())
        .filter(|authority| authority.host() == text && !text.contains('*'))
        .map(|_| text.trim_end_matches('.').to_ascii_lowercase())
        .ok_or_else(|| format!("{text:?} is not a host; write one like \"api.example.com\", with no port or `*`"));
}
