//! Follows the settings file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use withstand::Settings;
use withstand_http::BoxError;

use super::Proxy;
use super::config::Config;

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub fn load(file: &Path) -> Result<Config, BoxError> {
    let settings = Settings::load(file)?;
    let missing =
        || settings.error_about(&["proxy"], "is missing; add `[proxy]`, with `listen` and a route");
    Ok(Config::in_file(&settings, file)?.ok_or_else(missing)?)
}

/// What tells that a file has changed, also when a link to it is turned to another.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// `loaded` is the file's stamp from before it was first read.
pub async fn follow(file: PathBuf, mut loaded: Stamp, mut hangups: Signal, proxy: Arc<Proxy>) {
    let mut last_seen = loaded;
    loop {
        let is_asked = tokio::time::timeout(LOOK_EVERY, hangups.recv()).await.is_ok();
        let seen = stamp(&file);
        // A file that is still changing may be half written.
        let has_settled = std::mem::replace(&mut last_seen, seen) == seen;
        if !is_asked && (seen == loaded || !has_settled) {
            continue;
        }
        loaded = seen;
        let (file, proxy) = (file.clone(), Arc::clone(&proxy));
        let reloading = tokio::task::spawn_blocking(move || proxy.apply(load(&file)?));
        match reloading.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(()) => crate::say("reloaded"),
            Err(error) => crate::say(format_args!("not reloaded, so nothing has changed: {error}")),
        }
    }
}
