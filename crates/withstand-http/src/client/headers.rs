//! The headers of each attempt.

use http::HeaderMap;

use crate::header_lines;

/// The first attempt gets the caller's own map, and the others one rebuilt from a flat copy. A
/// clone would allocate for the map and for most of its values, and is seldom needed.
#[derive(Debug)]
pub(super) struct Headers {
    original: Option<HeaderMap>,
    lines: Vec<u8>,
}

impl Headers {
    #[inline(always)]
    pub(super) fn new(headers: HeaderMap) -> Self {
        let mut lines = Vec::with_capacity(headers.len() * 96);
        header_lines::write(&headers, &mut lines);
        Self { original: Some(headers), lines }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> HeaderMap {
        let rebuild = || header_lines::read(&mut &self.lines[..]).expect("they were valid headers");
        self.original.take().unwrap_or_else(rebuild)
    }
}
