use std::task::Waker;

use crate::decision::Decision;
use crate::parts::cancel::{CancelToken, Watch};
use crate::parts::scope;

/// Watches the tokens that can cancel a call.
#[derive(Debug, Default)]
pub(super) struct Tokens {
    own: Option<Watch>,
    enclosing: Vec<Watch>,
}

impl Tokens {
    pub(super) fn of(decision: &Decision<'_>, with_enclosing: bool) -> Self {
        let mut enclosing = Vec::new();
        if with_enclosing {
            scope::for_each_token(|token| enclosing.push(token.watch()));
        }
        Self { own: decision.terms.cancel.as_ref().map(CancelToken::watch), enclosing }
    }

    /// Whether any is cancelled. If none is, `waker` is woken when one is.
    pub(super) fn any_cancelled(&mut self, waker: &Waker) -> bool {
        self.own.iter_mut().chain(&mut self.enclosing).any(|watch| watch.is_cancelled(waker))
    }
}
