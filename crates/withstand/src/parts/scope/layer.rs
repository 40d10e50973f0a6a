//! The parts of a scope that few calls have, kept on a stack beside the cheap ones.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::marks::Link;
use crate::parts::breaker::Trial;
use crate::parts::cancel::CancelToken;
use crate::parts::clock::Clock;
use crate::parts::route::Node;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layer {
    pub(crate) cancel: Option<CancelToken>,
    /// A time limit on a replaced clock, which cannot be compared with the system's.
    pub(crate) limit: Option<(Arc<dyn Clock>, Instant)>,
    /// The attempt is a probe of this trial.
    pub(crate) trial: Option<Trial>,
    /// Where the attempt is routed.
    pub(crate) endpoint: Option<Arc<Node>>,
    pub(crate) link: Option<Arc<Link>>,
    /// It came from another task, which hears of marks only through `link`.
    pub(super) carried: bool,
}

impl Layer {
    pub(super) fn remaining(&self) -> Option<Duration> {
        let (clock, end) = self.limit.as_ref()?;
        Some(end.saturating_duration_since(clock.now()))
    }
}

thread_local! {
    static STACK: RefCell<Vec<Layer>> = const { RefCell::new(Vec::new()) };
}

/// `None` while the thread's locals are being destroyed.
pub(super) fn with_stack<R>(action: impl FnOnce(&mut Vec<Layer>) -> R) -> Option<R> {
    STACK.try_with(|stack| action(&mut stack.borrow_mut())).ok()
}

pub(crate) fn for_each(visit: impl FnMut(&Layer)) {
    // An error means that the stack is destroyed, and so has no layers.
    let _ = STACK.try_with(|stack| stack.borrow().iter().for_each(visit));
}

/// Whether an enclosing attempt is a probe of this trial.
pub(crate) fn is_probing(trial: Trial) -> bool {
    let mut probing = false;
    for_each(|layer| probing |= layer.trial == Some(trial));
    probing
}
