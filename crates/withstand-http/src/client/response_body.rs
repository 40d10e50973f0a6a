use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::log::Lease;
use super::replay::poll_bytes;
use super::silence::Silence;
use crate::BoxError;

/// The start of a response's body, which was read to judge the response.
#[derive(Debug, Default)]
pub(super) struct ReadAhead {
    pub(super) frames: VecDeque<Frame<Bytes>>,
    pub(super) len: usize,
    pub(super) has_ended: bool,
}

impl ReadAhead {
    pub(super) fn first(&self, limit: usize) -> Vec<u8> {
        self.frames.iter().filter_map(Frame::data_ref).flatten().take(limit).copied().collect()
    }
}

/// What the caller's response needs beside the client's own body.
#[derive(Debug)]
pub(crate) struct Remainder {
    pub(super) ahead: Option<Box<ReadAhead>>,
    pub(super) upload: Option<Lease>,
}

impl Remainder {
    /// Whether the client's own body is all of the response's.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ahead.is_none()
    }

    #[inline]
    pub(crate) fn around<B>(self, rest: B, silence: Option<Duration>) -> ResponseBody<B> {
        ResponseBody { remainder: self, rest, silence: Silence::new(silence) }
    }
}

/// The body of a response that came through the layer. It is never restarted: if the connection
/// breaks or falls silent, reading it fails.
#[derive(Debug)]
pub struct ResponseBody<B> {
    remainder: Remainder,
    rest: B,
    silence: Silence,
}

impl<B> ResponseBody<B> {
    /// Lifts the limit on silence, for a stream of events that may be quiet for long.
    pub fn allow_silence(&mut self) {
        self.silence = Silence::new(None);
    }
}

impl<B: Body<Error: Into<BoxError>> + Unpin> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { remainder: Remainder { ahead, upload }, rest, silence } = self.get_mut();
        if let Some(ahead) = ahead.as_mut().filter(|it| it.has_ended || !it.frames.is_empty()) {
            let frame = ahead.frames.pop_front();
            ahead.len -= frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
            return Poll::Ready(frame.map(Ok));
        }
        let polled = poll_bytes(rest, cx);
        if polled.is_pending() {
            return silence.poll(0, upload.as_ref(), cx).map(|error| Some(Err(error.into())));
        }
        silence.broken();
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.remainder.ahead {
            Some(ahead) => {
                ahead.frames.is_empty() && (ahead.has_ended || self.rest.is_end_stream())
            }
            None => self.rest.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let Some(ahead) = &self.remainder.ahead else { return self.rest.size_hint() };
        self.rest.size_hint() + SizeHint::with_exact(ahead.len as u64)
    }
}
