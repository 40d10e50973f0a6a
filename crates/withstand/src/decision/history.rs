use std::time::{Duration, Instant};

use crate::parts::backoff::Cursor;
use crate::parts::breaker::Outcome;
use crate::parts::bulkhead::Turn;
use crate::parts::fault::Fault;
use crate::parts::route::Visit;
use crate::parts::scope::frame::{self, Frame, REMOTE};
use crate::policy::Plan;

/// What a call remembers once something has gone wrong. A healthy call has none.
#[derive(Debug)]
pub(super) struct History {
    /// When the call began, if any setting needs to know.
    pub(super) began: Option<Instant>,
    /// When the last wait ends.
    pub(super) wake: Option<Instant>,
    pub(super) backoff: Cursor,
    pub(super) fault: Option<Fault>,
    /// What the breaker will be told, unless a later attempt says otherwise.
    pub(super) evidence: Outcome,
    pub(super) token: Token,
    /// The call's turn in the bulkhead's queue, and when it gives up.
    pub(super) queued: Option<(Turn, Option<Instant>)>,
    /// The extra copies of the latest attempt.
    pub(super) hedges: u32,
    /// The longest hint that one of them was given.
    pub(super) hedge_hint: Option<Duration>,
    /// For a routed call, the latest attempt on each endpoint that it has tried.
    pub(super) visits: Vec<Visit>,
    /// The coming attempt goes to an endpoint that the call has not tried.
    pub(super) is_moving: bool,
    /// The one move that needs no token has been used.
    pub(super) moved_freely: bool,
    pub(super) in_hook: bool,
    pub(super) may_have_run: bool,
    pub(super) timed_out: bool,
    /// The one immediate retry after a rare fault has been used.
    pub(super) retried_at_once: bool,
    /// The enclosing attempts have been told that this call retried.
    pub(super) marked_retry: bool,
    /// A caller in another process has set limits on the call.
    pub(super) for_remote_caller: bool,
}

/// How the latest retry stands with the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// It needs none.
    Free,
    /// It must get one before it starts.
    Owed,
    Paid,
}

impl History {
    pub(super) fn new(first_attempt: &Frame, plan: &Plan) -> Box<Self> {
        Box::new(Self {
            began: first_attempt.started.get(),
            wake: None,
            backoff: Cursor::new(plan.rng()),
            fault: None,
            evidence: Outcome::Excluded,
            token: Token::Free,
            queued: None,
            hedges: 0,
            hedge_hint: None,
            visits: Vec::new(),
            is_moving: false,
            moved_freely: false,
            in_hook: false,
            may_have_run: false,
            timed_out: false,
            retried_at_once: false,
            marked_retry: false,
            for_remote_caller: frame::head().has(REMOTE),
        })
    }
}
