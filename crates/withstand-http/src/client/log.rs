//! A streamed body, kept as it passes so that other attempts can send it too.
//!
//! Several readers can be at work at once: hedges, and the connection of an attempt that has failed.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::BoxError;
use crate::replay_memory::Room;
use crate::rules::Rules;

type Source = UnsyncBoxBody<Bytes, BoxError>;
type Item = Option<Result<Frame<Bytes>, BoxError>>;

/// The least that a frame counts for, so that a stream of tiny ones cannot outgrow the limit.
const FRAME_COST: usize = size_of::<Piece>();

pub(crate) struct Log {
    size: SizeHint,
    state: Mutex<State>,
    /// `None` if all of the body was there from the start, so that no reader ever waits.
    waiters: Option<Arc<Waiters>>,
    /// The body was there from the start, and stays until a response is chosen.
    is_kept: bool,
}

/// It holds a request's body, which no log may show.
impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").finish_non_exhaustive()
    }
}

struct State {
    /// `None` once it has ended.
    source: Option<Source>,
    /// The source ended in an error, which is here until a reader has had it.
    failure: Option<Option<BoxError>>,
    pieces: VecDeque<Piece>,
    /// How many pieces before those have been let go.
    forgotten: usize,
    /// `None` when each piece is let go once it has been read.
    room: Option<Room>,
    uploads: SmallVec<[Upload; 1]>,
}

#[derive(Clone)]
enum Piece {
    Data(Bytes),
    Trailers(Box<HeaderMap>),
}

/// What one attempt has done with the body.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Upload {
    mode: Mode,
    /// How many pieces it has read.
    position: usize,
    /// A connection has begun to send the request.
    pub(super) touched: bool,
    starved: bool,
    /// When it last took some bytes, and how many.
    pub(super) last_taken: Option<(Instant, usize)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    Running,
    /// It failed, but the caller may yet get its response. It must not use up the source.
    Paused,
    Revoked,
}

/// The source wakes all readers, since the one that polled it last may be gone or stalled.
#[derive(Debug, Default)]
struct Waiters(Mutex<Vec<Waker>>);

impl Waiters {
    fn add(&self, waker: &Waker) {
        let mut waiters = lock(&self.0);
        if !waiters.iter().any(|waiter| waiter.will_wake(waker)) {
            waiters.push(waker.clone());
        }
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let waiters = std::mem::take(&mut *lock(&self.0));
        waiters.into_iter().for_each(Waker::wake);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Log {
    /// `first` is what a first poll of the body gave, and `rest` the body after that.
    pub(super) fn new(
        first: Poll<Item>,
        rest: Option<Source>,
        size: SizeHint,
        rules: &Rules,
    ) -> Arc<Self> {
        let mut state = State {
            source: rest,
            failure: None,
            pieces: VecDeque::new(),
            forgotten: 0,
            room: (size.lower() <= rules.replay_limit as u64)
                .then(|| Room::new(rules.replay_limit, rules.replay_memory.clone())),
            uploads: SmallVec::new(),
        };
        if let Poll::Ready(item) = first {
            state.accept(item);
        }
        let waiters = state.source.as_ref().map(|_| Arc::default());
        let is_kept = waiters.is_none() && state.room.is_some();
        Arc::new(Self { size, state: Mutex::new(state), waiters, is_kept })
    }

    /// Whether a new reader would get all of the body.
    #[inline]
    pub(super) fn is_whole(&self) -> bool {
        self.is_kept || lock(&self.state).forgotten == 0
    }

    pub(super) fn open(self: &Arc<Self>) -> (Reader, Lease) {
        let uploads = &mut lock(&self.state).uploads;
        let upload = uploads.len();
        uploads.push(Upload::default());
        let reader = Reader { log: Arc::clone(self), upload, bytes_read: 0 };
        (reader, Lease { log: Arc::clone(self), upload, is_chosen: false })
    }

    fn wake_readers(&self) {
        self.waiters.iter().for_each(Wake::wake_by_ref);
    }
}

impl State {
    fn accept(&mut self, item: Item) {
        let goes_on = matches!(item, Some(Ok(_)));
        match item.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.room.take_if(|room| !room.take(data.len().max(FRAME_COST)));
                self.pieces.push_back(Piece::Data(data));
            }
            Some(Ok(Err(frame))) => {
                self.pieces.extend(frame.into_trailers().map(|it| Piece::Trailers(Box::new(it))));
            }
            Some(Err(error)) => self.failure = Some(Some(error)),
            None => {}
        }
        self.source.take_if(|source| !goes_on || source.is_end_stream());
    }

    fn forget_before(&mut self, position: usize) {
        self.pieces.drain(..position.saturating_sub(self.forgotten));
        self.forgotten = self.forgotten.max(position);
    }

    fn end(&self) -> usize {
        self.forgotten + self.pieces.len()
    }
}

/// One attempt's way through the body.
#[derive(Debug)]
pub(super) struct Reader {
    log: Arc<Log>,
    upload: usize,
    bytes_read: u64,
}

impl Reader {
    pub(super) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        // An error, never an end: half a body must not pass for a whole one.
        let abort = |why: &str| Poll::Ready(Some(Err(why.into())));
        let state = &mut *lock(&self.log.state);
        state.uploads[self.upload].touched = true;
        let Upload { mode, position, .. } = state.uploads[self.upload];
        if mode == Mode::Revoked || position < state.forgotten {
            return abort("another attempt has the request's body");
        }
        while position == state.end() {
            let Some((source, waiters)) = state.source.as_mut().zip(self.log.waiters.as_ref())
            else {
                state.uploads[self.upload].starved = false;
                return match state.failure.as_mut().map(Option::take) {
                    Some(Some(error)) => Poll::Ready(Some(Err(error))),
                    Some(None) => abort("the request's body failed"),
                    None => Poll::Ready(None),
                };
            };
            waiters.add(cx.waker());
            if mode == Mode::Paused {
                return Poll::Pending;
            }
            state.uploads[self.upload].starved = true;
            let everyone = Waker::from(Arc::clone(waiters));
            let item = ready!(Pin::new(source).poll_frame(&mut Context::from_waker(&everyone)));
            state.accept(item);
        }
        let (len, frame) = match state.pieces[position - state.forgotten].clone() {
            Piece::Data(data) => (data.len(), Frame::data(data)),
            Piece::Trailers(trailers) => (0, Frame::trailers(*trailers)),
        };
        self.bytes_read += len as u64;
        let upload = &mut state.uploads[self.upload];
        (upload.starved, upload.last_taken) = (false, Some((Instant::now(), len)));
        upload.position += 1;
        if state.room.is_none() {
            state.forget_before(position + 1);
        }
        Poll::Ready(Some(Ok(frame)))
    }

    pub(super) fn is_at_end(&self) -> bool {
        let state = &mut *lock(&self.log.state);
        // hyper asks this as it writes the request's head, and never reads an empty body.
        state.uploads[self.upload].touched = true;
        state.source.is_none()
            && state.failure.is_none()
            && state.uploads[self.upload].position == state.end()
    }

    pub(super) fn withdrawal(&self) -> impl FnOnce() -> bool + Send + use<> {
        let (log, upload) = (Arc::clone(&self.log), self.upload);
        move || {
            let upload = &mut lock(&log.state).uploads[upload];
            (!upload.touched).then(|| upload.mode = Mode::Revoked).is_some()
        }
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let mut left = SizeHint::new();
        left.set_lower(self.log.size.lower().saturating_sub(self.bytes_read));
        if let Some(upper) = self.log.size.upper() {
            left.set_upper(upper.saturating_sub(self.bytes_read));
        }
        left
    }
}

/// An attempt's right to read the body. Dropping it ends the upload, unless that was chosen.
#[derive(Debug)]
pub(crate) struct Lease {
    log: Arc<Log>,
    upload: usize,
    is_chosen: bool,
}

impl Lease {
    pub(super) fn upload(&self) -> Upload {
        lock(&self.log.state).uploads[self.upload]
    }

    /// Whether it is waiting for the caller's stream, not for the server.
    #[inline]
    pub(super) fn is_starved(&self) -> bool {
        self.log.waiters.is_some() && self.upload().starved
    }

    pub(super) fn source_has_failed(&self) -> bool {
        lock(&self.log.state).failure.is_some()
    }

    pub(super) fn pause(&self) {
        self.change(Mode::Paused);
    }

    /// The caller gets this attempt's response, so the upload goes on and nothing more is kept.
    pub(super) fn choose(&mut self) {
        self.is_chosen = true;
        {
            let state = &mut *lock(&self.log.state);
            state.uploads[self.upload].mode = Mode::Running;
            state.room = None;
            state.forget_before(state.uploads[self.upload].position);
        }
        self.log.wake_readers();
    }

    fn change(&self, mode: Mode) {
        lock(&self.log.state).uploads[self.upload].mode = mode;
        self.log.wake_readers();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_chosen {
            self.change(Mode::Revoked);
        }
    }
}
