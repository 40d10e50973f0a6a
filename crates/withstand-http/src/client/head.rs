//! The URI and headers of each attempt.

use http::uri::{Parts, Scheme};
use http::{HeaderMap, Uri};

use crate::header_lines;

/// The first attempt gets the caller's own, and the others ones rebuilt from a flat copy. A clone
/// would allocate for the map and for most of its values, and is seldom needed.
#[derive(Debug)]
pub(super) struct Head {
    original: Option<(Uri, HeaderMap)>,
    scheme: Option<Scheme>,
    /// A line for the authority, one for the path and query, and then the headers.
    lines: Vec<u8>,
}

impl Head {
    #[inline(always)]
    pub(super) fn new(uri: Uri, headers: HeaderMap) -> Self {
        let authority = uri.authority().map_or("", |it| it.as_str());
        let path = uri.path_and_query().map_or("", |it| it.as_str());
        let mut lines = Vec::with_capacity(authority.len() + path.len() + 2 + headers.len() * 96);
        for part in [authority, path] {
            lines.extend_from_slice(part.as_bytes());
            lines.push(b'\n');
        }
        header_lines::write(&headers, &mut lines);
        Self { scheme: uri.scheme().cloned(), original: Some((uri, headers)), lines }
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> (Uri, HeaderMap) {
        self.original.take().unwrap_or_else(|| self.rebuild().expect("it was a valid head"))
    }

    #[cold]
    fn rebuild(&self) -> Option<(Uri, HeaderMap)> {
        let mut lines = self.lines.splitn(3, |byte| *byte == b'\n');
        let mut part = || lines.next().filter(|line| !line.is_empty());
        let mut uri = Parts::default();
        uri.scheme = self.scheme.clone();
        uri.authority = part().map(TryInto::try_into).transpose().ok()?;
        uri.path_and_query = part().map(TryInto::try_into).transpose().ok()?;
        Some((uri.try_into().ok()?, header_lines::read(&mut lines.next()?)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_uri_is_the_same_on_a_later_attempt() {
        let starts = ["", "http://a", "HTTPS://u:p%40@A.b:8", "unix://[::1]:0", "a.b:443", "*"];
        let paths = ["", "/", "//", "/a%0A/../{b}", "/é", "/*"];
        let ends = ["", "?", "?a=/?|", "?é", "#f", "?a#f"];
        let texts = starts.map(|a| paths.map(|b| ends.map(|c| format!("{a}{b}{c}"))));
        let uris = texts.iter().flatten().flatten().filter_map(|text| text.parse::<Uri>().ok());
        let check = |uri: &Uri| {
            let mut head = Head::new(uri.clone(), HeaderMap::new());
            let [first, second] = [head.next().0, head.next().0];
            assert_eq!((&first, &second, second.to_string()), (uri, uri, uri.to_string()));
        };
        assert!(uris.inspect(check).count() > 130);
    }
}
