//! Puts an attempt's scope in force on this thread, in a few plain stores and with no allocation.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::layer::{self, Layer};
use super::marks::{Link, Marks};
use crate::parts::clock::{after, system_now};

/// Calls beneath make one attempt.
pub(crate) const SUPPRESSED: u32 = 1;
/// An async driver is watching every limit and token in scope, and will drop what runs beneath.
pub(crate) const WATCHED: u32 = 2;
/// There is a time limit on the system's clock.
const LIMITED: u32 = 4;
/// The stack of layers is not empty.
pub(super) const LAYERED: u32 = 8;
/// The top layer is the innermost frame's.
const OWNS_LAYER: u32 = 16;
/// The innermost frame is a copy of one in another task.
pub(super) const CARRIED: u32 = 32;
pub(super) const INHERITED: u32 = SUPPRESSED | LIMITED | LAYERED;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Head {
    /// 0 outside any call.
    pub(crate) attempt: u32,
    pub(crate) flags: u32,
}

impl Head {
    /// Whether there may be a time limit or a token to obey.
    #[inline]
    pub(crate) fn is_restricted(self) -> bool {
        self.flags & (LIMITED | LAYERED) != 0
    }
}

/// A time limit, left as a sum because most attempts end before anything asks for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limit {
    pub(crate) since: Instant,
    pub(crate) span: Duration,
}

impl Limit {
    #[inline]
    pub(crate) fn end(self) -> Instant {
        after(self.since, self.span)
    }

    pub(super) fn remaining(self) -> Duration {
        self.end().saturating_duration_since(system_now())
    }
}

struct Current {
    head: Cell<Head>,
    /// Means something only under `LIMITED`.
    limit: Cell<Option<Limit>>,
    /// A running total: a frame reads it on entering and on leaving, and keeps the difference.
    marks: Cell<Marks>,
}

thread_local! {
    static CURRENT: Current = const {
        Current {
            head: Cell::new(Head { attempt: 0, flags: 0 }),
            limit: Cell::new(None),
            marks: Cell::new(Marks::NONE),
        }
    };
}

#[inline]
pub(crate) fn head() -> Head {
    CURRENT.with(|current| current.head.get())
}

pub(super) fn limit() -> Option<Limit> {
    CURRENT.with(|current| current.limit.get()).filter(|_| head().flags & LIMITED != 0)
}

/// Tells every attempt around the running code.
pub(crate) fn mark(marks: Marks) {
    CURRENT.with(|current| current.marks.set(current.marks.get() + marks));
    if head().flags & LAYERED != 0 {
        layer::for_each(|layer| {
            layer.link.iter().filter(|_| layer.carried).for_each(|link| link.mark(marks));
        });
    }
}

/// The link of the innermost frame, made on first use. A carried frame needs none of its own.
pub(super) fn link() -> Option<Arc<Link>> {
    let head = head();
    if head.attempt == 0 || head.flags & CARRIED != 0 {
        return None;
    }
    layer::with_stack(|stack| {
        if head.flags & OWNS_LAYER == 0 {
            stack.push(Layer::default());
            let flags = head.flags | OWNS_LAYER | LAYERED;
            CURRENT.with(|current| current.head.set(Head { flags, ..head }));
        }
        Some(Arc::clone(stack.last_mut()?.link.get_or_insert_default()))
    })?
}

/// What a call keeps of its scope between entries.
#[derive(Debug, Default)]
pub(crate) struct Frame {
    marks: Marks,
    pub(crate) layer: Option<Layer>,
}

impl Frame {
    /// What inner calls have left, here and in other tasks.
    pub(crate) fn marks(&self) -> Marks {
        self.marks + self.link().map_or(Marks::NONE, |link| link.marks())
    }

    pub(crate) fn forget_vain_retries(&mut self) {
        self.marks = self.marks - self.marks().only_vain_retries();
    }

    pub(crate) fn link(&self) -> Option<&Link> {
        self.layer.as_ref()?.link.as_deref()
    }

    /// Puts the scope in force until the guard is dropped.
    #[inline(always)]
    pub(crate) fn enter(&mut self, mut head: Head, limit: Option<Limit>) -> Entered<'_> {
        CURRENT.with(|current| {
            let outer = current.head.get();
            head.flags |= outer.flags & INHERITED;
            let mut outer_limit = None;
            if let Some(mut limit) = limit {
                if outer.flags & LIMITED != 0 {
                    outer_limit = current.limit.get();
                    limit = outer_limit.filter(|outer| outer.end() < limit.end()).unwrap_or(limit);
                }
                current.limit.set(Some(limit));
                head.flags |= LIMITED;
            }
            if self.layer.is_some() {
                head.flags |= self.push_layer();
            }
            current.head.set(head);
            Entered { outer, outer_limit, marks_before: current.marks.get(), frame: self }
        })
    }

    #[cold]
    fn push_layer(&mut self) -> u32 {
        layer::with_stack(|stack| stack.extend(self.layer.take()))
            .map_or(0, |()| OWNS_LAYER | LAYERED)
    }

    #[cold]
    fn pop_layer(&mut self) {
        self.layer = layer::with_stack(Vec::pop).flatten();
        if let Some(own) = self.link() {
            own.attach(link);
        }
    }
}

pub(crate) struct Entered<'a> {
    frame: &'a mut Frame,
    outer: Head,
    outer_limit: Option<Limit>,
    marks_before: Marks,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        CURRENT.with(|current| {
            let inner = current.head.replace(self.outer);
            if self.outer_limit.is_some() {
                current.limit.set(self.outer_limit);
            }
            let marks = current.marks.get();
            if marks != self.marks_before {
                self.frame.marks = self.frame.marks + (marks - self.marks_before);
            }
            if inner.flags & OWNS_LAYER != 0 {
                self.frame.pop_layer();
            }
        });
    }
}
