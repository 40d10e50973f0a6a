//! Puts an attempt's scope in force on this thread, in a few plain stores and with no allocation.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::layer::{self, Layer};
use super::marks::{Link, Marks};
use crate::parts::cancel::CancelToken;
use crate::parts::clock::{Clock, Span, Stamp, after, system_now};

/// Calls beneath make one attempt.
pub(crate) const SUPPRESSED: u64 = 1;
/// An async driver is watching every limit and token in scope, and will drop what runs beneath.
#[cfg(any(feature = "tokio", feature = "futures-timer"))]
pub(crate) const WATCHED: u64 = 2;
/// There is a time limit on the system's clock.
const LIMITED: u64 = 4;
/// The stack of layers is not empty.
pub(super) const LAYERED: u64 = 8;
/// The top layer is the innermost frame's.
const OWNS_LAYER: u64 = 16;
/// The innermost frame is a copy of one in another task.
pub(super) const CARRIED: u64 = 32;
/// This is a hedge, in which a call that is not idempotent must not run.
pub(crate) const NO_EFFECTS: u64 = 64;
/// The innermost attempt repeats one that may have reached the service.
pub(crate) const RESENT: u64 = 128;
/// A caller in another process has set a limit, or suppressed retries.
pub(crate) const REMOTE: u64 = 256;
/// The innermost frame is a request being served, not an attempt.
pub(super) const SERVING: u64 = 512;
pub(super) const INHERITED: u64 = SUPPRESSED | NO_EFFECTS | REMOTE | LIMITED | LAYERED;

/// An attempt's number, which is 0 outside any call, and the flags above, in one word.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Head(u64);

impl Head {
    #[inline]
    pub(crate) const fn of(attempt: u32) -> Self {
        Self((attempt as u64) << 32)
    }

    #[inline]
    pub(crate) fn attempt(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub(crate) fn has(self, any_of: u64) -> bool {
        self.0 & any_of != 0
    }

    #[inline]
    pub(crate) fn with(self, flags: u64) -> Self {
        Self(self.0 | flags)
    }

    #[inline]
    pub(super) fn inherited(self) -> u64 {
        self.0 & INHERITED
    }

    /// Whether there may be a time limit or a token to obey.
    #[inline]
    pub(crate) fn is_restricted(self) -> bool {
        self.has(LIMITED | LAYERED)
    }
}

/// A time limit, left as a sum because most attempts end before anything asks for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    since: Instant,
    span: Span,
}

impl Limit {
    #[inline]
    pub(crate) fn end(self) -> Instant {
        after(self.since, self.span.get())
    }

    pub(super) fn remaining(self) -> Duration {
        self.end().saturating_duration_since(system_now())
    }
}

thread_local! {
    static HEAD: Cell<Head> = const { Cell::new(Head::of(0)) };
    /// Means something only under `LIMITED`.
    static LIMIT: Cell<Option<Limit>> = const { Cell::new(None) };
    /// A running total: a frame reads it on entering and on leaving, and keeps the difference.
    static MARKS: Cell<Marks> = const { Cell::new(Marks::NONE) };
}

#[inline(always)]
pub(crate) fn head() -> Head {
    HEAD.get()
}

pub(super) fn limit() -> Option<Limit> {
    LIMIT.get().filter(|_| head().has(LIMITED))
}

/// Tells every attempt around the running code.
pub(crate) fn mark(marks: Marks) {
    MARKS.set(MARKS.get() + marks);
    if head().has(LAYERED) {
        layer::for_each(|layer| {
            layer.link.iter().filter(|_| layer.carried).for_each(|link| link.mark(marks));
        });
    }
}

/// The link of the innermost frame, made on first use. A carried frame needs none of its own.
pub(super) fn link() -> Option<Arc<Link>> {
    let head = head();
    if (head.attempt() == 0 && !head.has(SERVING)) || head.has(CARRIED) {
        return None;
    }
    layer::with_stack(|stack| {
        if !head.has(OWNS_LAYER) {
            stack.push(Layer::default());
            HEAD.set(head.with(OWNS_LAYER | LAYERED));
        }
        Some(Arc::clone(stack.last_mut()?.link.get_or_insert_default()))
    })?
}

/// The scope of a call's latest attempt.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    pub(crate) head: Head,
    /// When the attempt began, if any setting needs to know.
    pub(crate) started: Stamp,
    /// How long it may run. A limit on a replaced clock is in the layer instead.
    pub(crate) span: Option<Span>,
    /// Without its token, which would otherwise cost a healthy call this allocation.
    pub(crate) layer: Option<Box<Layer>>,
    marks: Marks,
}

impl Frame {
    #[inline(always)]
    pub(crate) fn copy_of(head: Head, limit: Option<Limit>) -> Self {
        let (started, span) = limit.map(|limit| (limit.since, limit.span)).unzip();
        Self { head, started: started.into(), span, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn limit(&self) -> Option<Limit> {
        Some(Limit { span: self.span?, since: self.started.get()? })
    }

    /// What inner calls have left, here and in other tasks.
    pub(crate) fn marks(&self) -> Marks {
        self.marks + self.link().map_or(Marks::NONE, |link| link.marks())
    }

    pub(crate) fn forget_vain_retries(&mut self) {
        self.marks = self.marks - self.marks().only_vain_retries();
    }

    /// Limits the attempt to `span` from when it started.
    pub(crate) fn set_limit(&mut self, clock: Option<&Arc<dyn Clock>>, span: Option<Duration>) {
        let Some(clock) = clock else { return self.span = span.map(Span::new) };
        if let Some((started, span)) = self.started.get().zip(span) {
            self.layer.get_or_insert_default().limit =
                Some((Arc::clone(clock), after(started, span)));
        }
    }

    pub(crate) fn mark_here_and_above(&mut self, marks: Marks) {
        self.marks = self.marks + marks;
        mark(marks);
    }

    /// Cancels what the attempt carried into other tasks, and keeps the marks that those have made.
    pub(crate) fn end_carried_work(&mut self) {
        self.link().inspect(|link| link.abandoned.cancel());
        self.release_carried_work();
    }

    /// Lets that work go on, and keeps the marks that it has made so far.
    pub(super) fn release_carried_work(&mut self) {
        if let Some(link) = self.layer.as_mut().and_then(|layer| layer.link.take()) {
            self.marks = self.marks + link.marks();
        }
    }

    fn link(&self) -> Option<&Link> {
        self.layer.as_ref()?.link.as_deref()
    }

    /// Runs `work` with the scope in force.
    #[inline(always)]
    pub(crate) fn run<R>(
        &mut self,
        flags: u64,
        cancel: Option<&CancelToken>,
        work: impl FnOnce() -> R,
    ) -> R {
        let outer = head();
        let mut head = self.head.with(flags | outer.inherited());
        let mut outer_limit = None;
        if let Some(limit) = self.limit() {
            head = head.with(LIMITED);
            if outer.has(LIMITED) {
                narrow(limit, &mut outer_limit);
            } else {
                LIMIT.with(|current| current.set(Some(limit)));
            }
        }
        if self.layer.is_some() || cancel.is_some() {
            head = head.with(self.push_layer(cancel));
        }
        HEAD.with(|current| current.set(head));
        let _leave = Leave { frame: self, outer, outer_limit: &outer_limit, marks: MARKS.get() };
        work()
    }

    #[cold]
    fn push_layer(&mut self, cancel: Option<&CancelToken>) -> u64 {
        let mut layer = self.layer.as_deref_mut().map(std::mem::take).unwrap_or_default();
        layer.cancel = cancel.cloned();
        let pushed = layer::with_stack(|stack| stack.push(layer));
        pushed.map_or(0, |()| OWNS_LAYER | LAYERED)
    }

    #[cold]
    fn pop_layer(&mut self) {
        let Some(layer) = layer::with_stack(Vec::pop).flatten() else { return };
        if self.layer.is_some() || layer.link.is_some() {
            **self.layer.get_or_insert_default() = layer;
        }
        if let Some(own) = self.link() {
            own.attach(link);
        }
    }
}

/// Puts `limit` in force if it is nearer than the present one, which it then leaves in `replaced`.
#[inline(never)]
fn narrow(limit: Limit, replaced: &mut Option<Limit>) {
    if LIMIT.get().is_none_or(|outer| limit.end() < outer.end()) {
        *replaced = LIMIT.replace(Some(limit));
    }
}

/// Restores the enclosing scope, also after a panic.
struct Leave<'a> {
    frame: &'a mut Frame,
    outer: Head,
    outer_limit: &'a Option<Limit>,
    marks: Marks,
}

impl Drop for Leave<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let inner = HEAD.replace(self.outer);
        if self.outer_limit.is_some() {
            LIMIT.with(|current| current.set(*self.outer_limit));
        }
        let marks = MARKS.get();
        if marks != self.marks {
            self.frame.marks = self.frame.marks + (marks - self.marks);
        }
        if inner.has(OWNS_LAYER) {
            self.frame.pop_layer();
        }
    }
}
