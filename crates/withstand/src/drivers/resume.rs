//! Long-lived work, which is opened again from a cursor when it breaks.

use super::call::Call;
use super::hook::{BlockingHook, NoHook};
use super::run::Run;
use crate::decision::terms::{OPENS_SOURCE, Terms};
use crate::decision::{Decision, Next};
use crate::parts::classify::{AskError, Classifier};
use crate::parts::error::Error;
use crate::parts::fault::Fault;
use crate::policy::{PlanRef, Policy};

impl<C, H> Call<'_, C, H> {
    /// Starts long-lived work: a watch, a consumer, a download. `advance` moves `cursor` past each
    /// item. After a fault, the source is opened again from the cursor.
    ///
    /// ```
    /// use std::io::{self, ErrorKind};
    ///
    /// // A source that breaks after every two items.
    /// let open = |from: u32| {
    ///     let item = move |n| if n < from + 2 { Ok(n) } else { Err(ErrorKind::BrokenPipe.into()) };
    ///     io::Result::Ok((from..5).map(item))
    /// };
    /// let policy = withstand::Policy::builder("log").clock(withstand::ManualClock::new()).build()?;
    /// let items = policy.resume_from(0, |next: &mut u32, item: &u32| *next = item + 1).iter(open);
    /// assert_eq!(items.collect::<Result<Vec<_>, _>>()?, [0, 1, 2, 3, 4]);
    /// # Ok::<(), io::Error>(())
    /// ```
    pub fn resume_from<K, T, A>(self, cursor: K, advance: A) -> Resume<K, A, C, H>
    where
        K: Clone,
        A: FnMut(&mut K, &T),
    {
        let Call { policy, terms, classifier, hook, .. } = self;
        let place = Place { policy: policy.clone(), cursor, advance, endless: false };
        Resume { place, terms, classifier, hook }
    }
}

/// Long-lived work that is ready to be opened. See [`Call::resume_from`].
///
/// Each opening is an attempt, which the time limits, the breaker and the other stages apply to.
/// Nothing limits a source that is open. The attempt succeeds when the source makes progress: an
/// item, or a minute of being open (`healthy_after`). After that the backoff, the count of attempts
/// and the deadline start again. When the policy stops, its error is the last item.
#[derive(Debug)]
#[must_use = "nothing runs until `stream` or `iter`"]
pub struct Resume<K, A, C = AskError, H = NoHook> {
    place: Place<K, A>,
    terms: Terms,
    classifier: C,
    hook: H,
}

/// How far the work has come.
#[derive(Debug)]
pub(super) struct Place<K, A> {
    policy: Policy,
    pub(super) cursor: K,
    advance: A,
    endless: bool,
}

/// What a source's next item means for the work.
pub(super) enum Flow<T> {
    Item(T),
    Ended,
    Broke(Next),
}

impl<K, A> Place<K, A> {
    /// `S` is the type of the source, which the classifier is for.
    pub(super) fn take<S, T, E, C, H>(
        &mut self,
        run: &mut Run<'_, E, C, H>,
        item: Option<Result<T, E>>,
    ) -> Flow<T>
    where
        A: FnMut(&mut K, &T),
        C: Classifier<S, E>,
    {
        let error = match item {
            Some(Ok(item)) => {
                (self.advance)(&mut self.cursor, &item);
                run.decision.progressed();
                return Flow::Item(item);
            }
            None if !self.endless => {
                run.decision.progressed();
                return Flow::Ended;
            }
            item => item.and_then(Result::err),
        };
        run.decision.source_stopped(&self.policy, error.is_none());
        run.forget_last();
        Flow::Broke(match error.and_then(|error| run.judge(Err::<S, E>(error)).err()) {
            Some((result, fault)) => run.fail(result, fault).next,
            None => run.decision.failed(Fault::pending().named("the source ended")),
        })
    }
}

impl<K, A, C, H> Resume<K, A, C, H> {
    /// The run owns its policy, so that the work can be returned from a function.
    pub(super) fn start<E>(mut self, flags: usize) -> (Run<'static, E, C, H>, Place<K, A>) {
        self.terms.flags |= flags | OPENS_SOURCE;
        let plan = PlanRef::owned(&self.place.policy);
        (Run::of(Decision::new(plan, self.terms), self.classifier, self.hook, None), self.place)
    }

    /// Opens the source again when it ends, too: for a watch that the server closes now and then.
    /// An end after a second or more is progress.
    pub fn endless(mut self) -> Self {
        self.place.endless = true;
        self
    }

    /// The items, from blocking sources that `open` makes.
    pub fn iter<S, T, E>(
        self,
        mut open: impl FnMut(K) -> Result<S, E>,
    ) -> impl Iterator<Item = Result<T, Error<E>>>
    where
        K: Clone,
        A: FnMut(&mut K, &T),
        S: Iterator<Item = Result<T, E>>,
        C: Classifier<S, E>,
        H: BlockingHook<E>,
    {
        let (mut run, mut place) = self.start(0);
        let (mut source, mut ended) = (None::<S>, false);
        std::iter::from_fn(move || {
            while !ended {
                let mut broke = None;
                if let Some(open_source) = &mut source {
                    broke = Some(match run.decision.cancelled_while_open() {
                        Some(stop) => stop,
                        None => match place.take(&mut run, open_source.next()) {
                            Flow::Item(item) => return Some(Ok(item)),
                            Flow::Ended => break,
                            Flow::Broke(next) => next,
                        },
                    });
                }
                source = None;
                match run.drive_after(broke, || open(place.cursor.clone())) {
                    Ok(opened) => source = Some(opened),
                    Err(error) => {
                        ended = true;
                        return Some(Err(error));
                    }
                }
            }
            (source, ended) = (None, true);
            None
        })
    }
}
