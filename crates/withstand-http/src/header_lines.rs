//! Headers as flat bytes. Stored responses use this form, so it must stay readable.
//!
//! Each has a line: a mark, the name, a colon and the value. Neither can hold a line feed.

use http::{HeaderMap, HeaderName, HeaderValue};

const SENSITIVE: u8 = b'!';

#[inline(always)]
pub(crate) fn write<'a>(
    headers: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
    lines: &mut Vec<u8>,
) {
    for (name, value) in headers {
        lines.push(if value.is_sensitive() { SENSITIVE } else { b' ' });
        lines.extend_from_slice(name.as_ref());
        lines.push(b':');
        lines.extend_from_slice(value.as_bytes());
        lines.push(b'\n');
    }
}

/// Reads up to an empty line or the end, and leaves `lines` after that.
#[cold]
pub(crate) fn read(lines: &mut &[u8]) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    loop {
        let mut halves = lines.splitn(2, |byte| *byte == b'\n');
        let line = halves.next()?;
        *lines = halves.next().unwrap_or_default();
        let Some((mark, line)) = line.split_first() else { return Some(headers) };
        let mut halves = line.splitn(2, |byte| *byte == b':');
        let name = HeaderName::from_lowercase(halves.next()?).ok()?;
        let mut value = HeaderValue::from_bytes(halves.next()?).ok()?;
        value.set_sensitive(*mark == SENSITIVE);
        headers.try_append(name, value).ok()?;
    }
}
