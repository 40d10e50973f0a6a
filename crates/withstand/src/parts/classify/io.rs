//! Which I/O errors are worth retrying.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};

use super::Classify;
use crate::parts::error::{chain, stopped_in};
use crate::parts::fault::{Fault, Health};

/// | Verdict | Kinds |
/// |---|---|
/// | rare | `Interrupted` |
/// | transient | `ConnectionRefused`, `ConnectionReset`, `ConnectionAborted`, `NotConnected`, `BrokenPipe`, `UnexpectedEof`, `TimedOut`, `WouldBlock`, `HostUnreachable`, `NetworkUnreachable`, `NetworkDown`, `AddrInUse`, `AddrNotAvailable`, `ResourceBusy`, `ExecutableFileBusy`, `StaleNetworkFileHandle`, `Deadlock`; a failed name lookup; too many open files; a file that Windows has locked |
/// | permanent | The rest |
///
/// An error of kind `Other` is judged by the I/O error that it wraps, if there is one. No I/O error
/// proves that an attempt had no effect: it cannot know what the operation did before.
impl Classify for io::Error {
    fn classify(&self) -> Fault {
        chain(self).find_map(judge_link).unwrap_or_else(|| Fault::permanent().named("I/O error"))
    }
}

/// Judges one link of a source chain, if it is an I/O error that says enough, or an inner call's.
pub(super) fn judge_link(link: &(dyn StdError + 'static)) -> Option<Fault> {
    let error = link.downcast_ref::<io::Error>();
    let wrapped = error.and_then(io::Error::get_ref);
    if let Some(stopped) = stopped_in(wrapped.map_or(link, |wrapped| wrapped)) {
        return Some(stopped.classify());
    }
    let error = error?;
    let description = match error.kind() {
        ErrorKind::Interrupted => return Some(Fault::rare().named("interrupted")),
        ErrorKind::ConnectionRefused => "connection refused",
        ErrorKind::ConnectionReset => "connection reset",
        ErrorKind::ConnectionAborted => "connection aborted",
        ErrorKind::NotConnected => "not connected",
        ErrorKind::BrokenPipe => "broken pipe",
        ErrorKind::UnexpectedEof => "unexpected end of file",
        ErrorKind::TimedOut => "timed out",
        // Not pending: Unix reports a blocking socket's timeout this way.
        ErrorKind::WouldBlock => "would block",
        ErrorKind::HostUnreachable => "host unreachable",
        ErrorKind::NetworkUnreachable => "network unreachable",
        ErrorKind::NetworkDown => "network down",
        ErrorKind::AddrInUse => "address in use",
        ErrorKind::AddrNotAvailable => "address not available",
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => "resource busy",
        ErrorKind::StaleNetworkFileHandle => "stale network file handle",
        ErrorKind::Deadlock => "deadlock",
        kind => {
            let permanent =
                || (kind != ErrorKind::Other).then(|| Fault::permanent().describe(kind));
            return without_a_kind(error).or_else(permanent);
        }
    };
    Some(Fault::transient().named(description))
}

/// The transient errors for which the standard library has no stable `ErrorKind`.
fn without_a_kind(error: &io::Error) -> Option<Fault> {
    let local = |description| Fault::transient().counts_as(Health::Excluded).named(description);
    let lookup_failed = || Fault::transient().named("name lookup failed");
    match error.raw_os_error() {
        // ENFILE, EMFILE
        Some(23 | 24) if cfg!(unix) => Some(local("too many open files")),
        // ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION
        Some(32 | 33) if cfg!(windows) => Some(local("file locked")),
        // WSAHOST_NOT_FOUND, WSATRY_AGAIN
        Some(11001 | 11002) if cfg!(windows) => Some(lookup_failed()),
        Some(_) => None,
        // On Unix only the text tells a resolver's error.
        None => {
            let text = error.get_ref()?.to_string();
            text.starts_with("failed to lookup address information").then(lookup_failed)
        }
    }
}
