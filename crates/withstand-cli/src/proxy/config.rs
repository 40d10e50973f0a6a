//! The proxy's settings, checked against each other and with the files that they name read.

use std::collections::HashSet;
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use withstand::{Settings, SettingsError};

use super::tables::{File, ProxyTable, RouteTable};
use super::tls::{self, ClientTls};

pub struct Config {
    pub table: ProxyTable,
    /// With a policy for each route that names none.
    pub policies: Settings,
    pub server_tls: Option<Arc<ServerConfig>>,
    /// For each route that has an `https` upstream.
    pub client_tls: Vec<Option<ClientTls>>,
}

impl Config {
    /// `None` if the file has no table `proxy`.
    pub fn in_file(settings: &Settings, file: &Path) -> Result<Option<Self>, SettingsError> {
        let folder = file.parent().unwrap_or(Path::new(""));
        settings
            .read_as::<File>()?
            .proxy
            .map(|table| Self::new(table, settings, folder))
            .transpose()
    }

    pub fn new(
        table: ProxyTable,
        settings: &Settings,
        folder: &Path,
    ) -> Result<Self, SettingsError> {
        if table.route.is_empty() {
            return Err(settings.error_about(&["proxy", "route"], "needs at least one route"));
        }
        if let Some(Err(error)) = table.fleet.as_deref().map(withstand_redis::Fleet::check_url) {
            return Err(settings.error_about(&["proxy", "fleet"], error));
        }
        let server_tls = (table.tls.as_ref())
            .map(|it| tls::server(&folder.join(&it.certificate), &folder.join(&it.key)))
            .transpose()
            .map_err(|error| settings.error_about(&["proxy", "tls"], error))?;
        let (mut names, mut system_roots) = (HashSet::new(), None);
        let (mut policies, mut client_tls) = (settings.clone(), Vec::new());
        for (index, route) in table.route.iter().enumerate() {
            let about = |(key, message): (&str, String)| {
                settings.error_about(&["proxy", "route", &index.to_string(), key], message)
            };
            check(route, settings, &mut names).map_err(about)?;
            policies = policies.with_policy(&route.policy());
            let is_secure = route.upstreams.iter().any(|upstream| upstream.0.url.0.is_secure());
            let tls = is_secure.then(|| match &route.ca {
                Some(file) => {
                    ClientTls::trusting(&folder.join(file)).map_err(|error| ("ca", error))
                }
                None => system_roots
                    .get_or_insert_with(ClientTls::system)
                    .clone()
                    .map_err(|it| ("upstreams", it)),
            });
            client_tls.push(tls.transpose().map_err(about)?);
        }
        Ok(Self { table, policies, server_tls, client_tls })
    }

    pub fn explain(&self) -> String {
        let secure = if self.server_tls.is_some() { ", with TLS" } else { "" };
        let mut words = format!("The proxy listens on {}{secure}\n", self.table.listen.0.0);
        for route in &self.table.route {
            let upstreams: Vec<_> =
                route.upstreams.iter().map(|it| it.0.url.0.to_string()).collect();
            let (name, policy) = (route.name(), route.policy());
            _ = writeln!(
                words,
                "  {name} goes to {}, under the policy {policy:?}",
                upstreams.join(" or ")
            );
        }
        words
    }
}

/// An error is a key of the route, and what is wrong with it.
fn check(
    route: &RouteTable,
    settings: &Settings,
    names: &mut HashSet<String>,
) -> Result<(), (&'static str, String)> {
    let origins: HashSet<_> = route.upstreams.iter().map(|it| it.0.url.0.to_string()).collect();
    match &route.policy {
        Some(name) if !settings.has_policy(name) => {
            Err(("policy", format!("the file has no policy {name:?}")))
        }
        _ if !names.insert(route.name()) => {
            Err(("path", "another route has this host and path".into()))
        }
        _ if origins.is_empty() => Err(("upstreams", "needs at least one URL".into())),
        _ if origins.len() < route.upstreams.len() => {
            Err(("upstreams", "has the same host and port twice; use `weight` instead".into()))
        }
        _ => Ok(()),
    }
}
