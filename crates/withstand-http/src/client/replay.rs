//! The body of each attempt. Its bytes are shared among the attempts, never copied.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use withstand::Resend;

use super::log::{Lease, Log, Reader};
use crate::BoxError;
use crate::rules::Rules;

pub(crate) enum Replay {
    Whole { data: Bytes, is_over_limit: bool },
    Streamed(Arc<Log>),
}

impl Replay {
    /// With `watched`, each attempt gets a lease, which tells whether its body was touched.
    #[inline(always)]
    pub(crate) fn new<B>(mut body: B, rules: &Rules, watched: bool) -> Self
    where
        B: HttpBody<Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (size, limit) = (body.size_hint(), rules.replay_limit);
        let first = if body.is_end_stream() {
            Poll::Ready(None)
        } else if size.exact().is_some() {
            poll_bytes(&mut body, &mut Context::from_waker(Waker::noop()))
        } else {
            Poll::Pending
        };
        let has_ended = body.is_end_stream();
        match first {
            Poll::Ready(None) if !watched => Self::whole(Bytes::new(), limit),
            Poll::Ready(Some(Ok(frame))) if !watched && has_ended && frame.is_data() => {
                Self::whole(frame.into_data().unwrap_or_default(), limit)
            }
            first => {
                let rest = || body.map_frame(into_bytes).map_err(Into::into).boxed_unsync();
                Self::Streamed(Log::new(first, (!has_ended).then(rest), size, rules))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn whole(data: Bytes, limit: usize) -> Self {
        Self::Whole { is_over_limit: data.len() > limit, data }
    }

    #[inline(always)]
    pub(super) fn resend(&self) -> Resend {
        match self {
            Self::Whole { is_over_limit: true, .. } => Resend::IfUnsent,
            Self::Streamed(log) if !log.is_whole() => Resend::Never,
            _ => Resend::Freely,
        }
    }

    #[inline(always)]
    pub(super) fn next(&self) -> (Body, Option<Lease>) {
        match self {
            Self::Whole { data, .. } => (Body(Content::Whole(data.clone())), None),
            Self::Streamed(log) => {
                let (reader, lease) = log.open();
                (Body(Content::Streamed(reader)), Some(lease))
            }
        }
    }
}

/// The next frame of any body. For `Bytes`, which nearly all use, nothing is copied.
#[inline(always)]
pub(crate) fn poll_bytes<B: HttpBody<Error: Into<BoxError>> + Unpin>(
    body: &mut B,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
    Pin::new(body).poll_frame(cx).map_ok(into_bytes).map_err(Into::into)
}

fn into_bytes(frame: Frame<impl Buf>) -> Frame<Bytes> {
    frame.map_data(|mut data| data.copy_to_bytes(data.remaining()))
}

/// The request body that a service under the layer is given.
///
/// It has no `Default`, so that a layer that follows redirects does not compile beneath ours, where
/// a failure of the second request would look like one of the first. Put such a layer above.
pub struct Body(Content);

impl From<Bytes> for Body {
    fn from(data: Bytes) -> Self {
        Self(Content::Whole(data))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

enum Content {
    Whole(Bytes),
    Streamed(Reader),
}

impl Body {
    /// All its bytes, unless it is streamed.
    #[inline(always)]
    pub(crate) fn into_whole(self) -> Result<Bytes, Self> {
        match self.0 {
            Content::Whole(data) => Ok(data),
            Content::Streamed(_) => Err(self),
        }
    }

    /// A way to withdraw the request, which succeeds only while no connection has touched it.
    pub(crate) fn withdrawal(&self) -> impl FnOnce() -> bool + Send + use<> {
        let withdraw = match &self.0 {
            Content::Streamed(reader) => Some(reader.withdrawal()),
            Content::Whole(_) => None,
        };
        || withdraw.is_some_and(|withdraw| withdraw())
    }

    #[inline(always)]
    pub(super) fn len_if_whole(&self) -> usize {
        if let Content::Whole(data) = &self.0 { data.len() } else { 0 }
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BoxError;

    #[inline(always)]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.0 {
            Content::Whole(data) if data.is_empty() => Poll::Ready(None),
            Content::Whole(data) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(data))))),
            Content::Streamed(reader) => reader.poll_frame(cx),
        }
    }

    #[inline(always)]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Content::Whole(data) => data.is_empty(),
            Content::Streamed(reader) => reader.is_at_end(),
        }
    }

    #[inline(always)]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(data) => SizeHint::with_exact(data.len() as u64),
            Content::Streamed(reader) => reader.size_hint(),
        }
    }
}
