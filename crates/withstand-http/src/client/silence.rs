//! The limit on how long nothing may move, in either direction.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;
use withstand::PooledTimer;

use super::log::Lease;

/// Bytes that a connection has taken leave unseen, so they are given time to do so at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 16 * 1024;

#[derive(Debug)]
pub(super) struct Silence {
    limit: Option<Duration>,
    /// Set only while there is something to wait for.
    timer: Option<PooledTimer>,
}

impl Silence {
    #[inline]
    pub(super) fn new(limit: Option<Duration>) -> Self {
        Self { limit, timer: None }
    }

    /// Something has arrived.
    #[inline]
    pub(super) fn broken(&mut self) {
        self.timer = None;
    }

    /// Ready when it has lasted too long. `sent` bytes went out as it began.
    #[inline]
    pub(super) fn poll(
        &mut self,
        sent: usize,
        upload: Option<&Lease>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Error> {
        let Some(limit) = self.limit else { return Poll::Pending };
        if self.timer.is_none() {
            self.timer = Some(PooledTimer::new(end(Instant::now(), sent, limit).into_std()));
        }
        while let Some(timer) = &mut self.timer {
            ready!(timer.poll(cx));
            let last_taken = upload.and_then(|lease| lease.upload().last_taken);
            let later = last_taken.map(|(at, sent)| end(at, sent, limit));
            let later = later.filter(|later| *later > Instant::now());
            self.timer = later.map(|later| PooledTimer::new(later.into_std()));
        }
        let words = format!("nothing was sent or received (silence = {limit:?})");
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, words))
    }
}

#[inline]
fn end(start: Instant, sent: usize, limit: Duration) -> Instant {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    start + limit.min(YEAR) + Duration::from_secs(sent as u64 / SLOWEST_BYTES_PER_SECOND)
}
