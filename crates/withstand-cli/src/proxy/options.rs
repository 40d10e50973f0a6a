//! The command line of `withstand proxy`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use withstand::{Settings, parse_duration};
use withstand_http::BoxError;

use super::config::Config;
use super::reload;
use super::tables::{Address, Entry, Limits, Parsed, ProxyTable, RouteTable};
use super::target::Target;

pub const AFTER_HELP: &str = "\
Examples:
  withstand proxy --listen 127.0.0.1:8080 --upstream https://api.example.com/v1
  withstand proxy --listen 8080 --upstream http://eu.internal --upstream http://us.internal
  withstand proxy --config withstand.toml

It reloads the file when that changes or on SIGHUP, and drains on SIGTERM.";

#[derive(clap::Args)]
pub struct Options {
    /// Where to listen. A port alone is on loopback
    #[arg(long, value_name = "ADDR", required_unless_present = "config")]
    listen: Option<Address>,
    /// Where to forward to. Repeat it for several places that serve the same
    #[arg(long, value_name = "URL", required_unless_present = "config")]
    upstream: Vec<String>,
    /// How long each attempt may wait for the response's head
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) attempt_timeout: Option<Duration>,
    /// How long all the attempts of a request may take
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) deadline: Option<Duration>,
    /// Where to serve /health, /metrics and /state. A port alone is on loopback
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
    /// A TOML file with a `[proxy]` table, in place of the other options
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["listen", "upstream", "attempt_timeout", "deadline", "admin"])]
    pub(super) config: Option<PathBuf>,
}

impl Options {
    pub(super) fn read(&self) -> Result<Config, BoxError> {
        let Some(listen) = self.listen.map(Parsed) else {
            return reload::load(self.config.as_deref().ok_or("needs --listen or --config")?);
        };
        // Not left to clap, whose error would repeat any password in the URL.
        let upstreams = self.upstream.iter().map(|url| url.parse::<Target>().map(Entry::from));
        let route = vec![RouteTable {
            upstreams: upstreams.collect::<Result<_, _>>()?,
            ..RouteTable::default()
        }];
        let (admin, limits) = (self.admin.map(Parsed), Limits::default());
        let table = ProxyTable { listen, admin, fleet: None, tls: None, limits, route };
        Ok(Config::new(table, &Settings::from_toml("")?, Path::new(""))?)
    }
}
