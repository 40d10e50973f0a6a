//! How long a server asks its clients to wait.

use std::time::{Duration, SystemTime};

use http::header::{DATE, HeaderMap, RETRY_AFTER};

const IN_MILLISECONDS: [&str; 3] = ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

/// The first hint that can be understood.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let until_date = || {
        // The server's own clock is the better origin, since ours may differ from it.
        let now = date(DATE.as_str()).unwrap_or_else(SystemTime::now);
        Some(date(RETRY_AFTER.as_str())?.duration_since(now).unwrap_or_default())
    };
    IN_MILLISECONDS
        .into_iter()
        .find_map(|name| Some(seconds(text(name)?)? / 1000))
        .or_else(|| seconds(text(RETRY_AFTER.as_str())?))
        .or_else(until_date)
}

/// Plain decimals only: a sign, an exponent or `inf` is no hint.
fn seconds(text: &str) -> Option<Duration> {
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds = text.parse().ok().filter(|_| is_decimal)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
