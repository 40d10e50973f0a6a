//! The headers of each attempt.

use http::{HeaderMap, HeaderName, HeaderValue};

/// The first attempt gets the caller's own map, and the others one rebuilt from a flat copy. A
/// clone would allocate for the map and for most of its values, and is seldom needed.
#[derive(Debug)]
pub(super) struct Headers {
    original: Option<HeaderMap>,
    /// A line for each: a mark, the name, a colon and the value. Neither can hold a line feed.
    lines: Vec<u8>,
}

const SENSITIVE: u8 = b'!';

impl Headers {
    #[inline(always)]
    pub(super) fn new(headers: HeaderMap) -> Self {
        let mut lines = Vec::with_capacity(headers.len() * 96);
        for (name, value) in &headers {
            lines.push(if value.is_sensitive() { SENSITIVE } else { b' ' });
            lines.extend_from_slice(name.as_ref());
            lines.push(b':');
            lines.extend_from_slice(value.as_bytes());
            lines.push(b'\n');
        }
        Self { original: Some(headers), lines }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> HeaderMap {
        self.original.take().unwrap_or_else(|| self.rebuild())
    }

    #[cold]
    fn rebuild(&self) -> HeaderMap {
        let header = |line: &[u8]| {
            let (mark, line) = line.split_first()?;
            let mut halves = line.splitn(2, |byte| *byte == b':');
            let name = HeaderName::from_lowercase(halves.next()?).ok()?;
            let mut value = HeaderValue::from_bytes(halves.next()?).ok()?;
            value.set_sensitive(*mark == SENSITIVE);
            Some((name, value))
        };
        self.lines.split(|byte| *byte == b'\n').filter_map(header).collect()
    }
}
