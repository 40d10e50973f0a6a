//! Hands events to the log and to listeners.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::event::{Event, EventKind};

pub(crate) trait Listen: Send + Sync {
    fn hear(&self, event: &Event<'_>);

    /// Its policy has new settings, and no more use for it.
    fn retire(&self) {}
}

impl<F: Fn(&Event<'_>) + Send + Sync> Listen for F {
    fn hear(&self, event: &Event<'_>) {
        self(event);
    }
}

impl fmt::Debug for dyn Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

pub(crate) type Listener = Arc<dyn Listen>;

/// One listener that calls `first`, if there is one, and then `second`.
pub(crate) fn join(first: Option<Listener>, second: impl Listen + 'static) -> Listener {
    let Some(first) = first else { return Arc::new(second) };
    Arc::new(move |event: &Event<'_>| {
        shielded(|| first.hear(event));
        second.hear(event);
    })
}

#[inline]
pub(crate) fn report<'a>(
    name: &str,
    kind: EventKind<'_>,
    listeners: impl IntoIterator<Item = &'a Listener>,
) {
    let event = Event { name, kind };
    #[cfg(feature = "tracing")]
    super::log::write(&event);
    for listener in listeners {
        shielded(|| listener.hear(&event));
    }
}

/// Runs a user's callback. Its panic, which the panic hook has printed, goes no further: the call
/// that happened to cause the callback is not at fault.
pub(crate) fn shielded<R>(callback: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(callback)).ok()
}
