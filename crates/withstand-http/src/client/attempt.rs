//! One attempt, from the request to a judged response.

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use pin_project_lite::pin_project;
use withstand::{Fault, Health, scope};

use super::error::TransportError;
use super::log::Lease;
use super::response_body::{ReadAhead, Remainder};
use super::silence::Silence;
use crate::BoxError;
use crate::rules::transport::{self, Reached};
use crate::rules::{Answer, RequestKind, Rules};

/// A client's own response.
pub trait Reply {
    fn status(&self) -> StatusCode;

    fn headers(&self) -> &HeaderMap;

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>>;

    /// Whether it answers a later request than the caller's.
    fn is_redirected(&self) -> bool {
        false
    }
}

/// A client's own error.
pub struct Failed {
    pub(crate) error: BoxError,
    /// It is known that the caller's request failed, not one that a redirect led to.
    pub(crate) is_direct: bool,
}

pub struct Answered<R> {
    reply: R,
    pub(super) fault: Option<Fault>,
    remainder: Remainder,
}

impl<R> Answered<R> {
    /// Makes this the call's response.
    #[inline(always)]
    pub(crate) fn choose(mut self) -> (R, Remainder) {
        self.remainder.upload.iter_mut().for_each(Lease::choose);
        (self.reply, self.remainder)
    }
}

pin_project! {
    pub struct Attempt<F, R, P> {
        // `None` once the head has come, or the request has failed.
        #[pin]
        pub(super) sent: Option<F>,
        // A response whose body is being read ahead.
        reading: Option<Box<(R, ReadAhead)>>,
        rules: P,
        request: RequestKind,
        whole_len: usize,
        pub(super) upload: Option<Lease>,
        silence: Silence,
    }
}

impl<F, R, P: Deref<Target = Rules>> Attempt<F, R, P> {
    #[inline(always)]
    pub(super) fn new(
        sent: F,
        rules: P,
        request: RequestKind,
        whole_len: usize,
        upload: Option<Lease>,
        silence: Option<Duration>,
    ) -> Self {
        let silence = Silence::new(silence);
        Self { sent: Some(sent), reading: None, rules, request, whole_len, upload, silence }
    }
}

type Outcome<R> = Result<Answered<R>, TransportError>;

impl<F, R, P> Future for Attempt<F, R, P>
where
    F: Future<Output = Result<R, Failed>>,
    R: Reply,
    P: Deref<Target = Rules>,
{
    type Output = Outcome<R>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<R>> {
        let mut this = self.as_mut().project();
        let Some(sent) = this.sent.as_mut().as_pin_mut() else { return self.poll_body(cx) };
        let Poll::Ready(result) = sent.poll(cx) else { return self.poll_silence(cx) };
        this.sent.set(None);
        match result {
            Ok(reply) if this.rules.body_wanted(reply.status()) == 0 => self.answer(reply, None),
            Ok(reply) => {
                *this.reading = Some(Box::new((reply, ReadAhead::default())));
                this.silence.broken();
                self.poll_body(cx)
            }
            Err(failed) => self.fail(failed),
        }
    }
}

impl<F, R: Reply, P: Deref<Target = Rules>> Attempt<F, R, P> {
    #[inline(always)]
    fn poll_silence(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<R>> {
        let this = self.project();
        let cause = ready!(this.silence.poll(*this.whole_len, this.upload.as_ref(), cx));
        let health =
            if is_starved(this.upload.as_ref()) { Health::Excluded } else { Health::Failure };
        let fault = Fault::transient().counts_as(health).describe(&cause);
        Poll::Ready(Err(TransportError { fault, cause: cause.into() }))
    }

    #[cold]
    fn poll_body(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<R>> {
        let this = self.as_mut().project();
        let Some(mut reading) = this.reading.take() else { return Poll::Pending };
        let (reply, ahead) = &mut *reading;
        while !ahead.has_ended && ahead.len < this.rules.body_wanted(reply.status()) {
            match reply.poll_frame(cx) {
                Poll::Ready(Some(Ok(frame))) => {
                    ahead.len += frame.data_ref().map_or(0, Bytes::len);
                    ahead.frames.push_back(frame);
                    this.silence.broken();
                }
                Poll::Ready(Some(Err(error))) => {
                    return self.fail(Failed { error, is_direct: false });
                }
                Poll::Ready(None) => ahead.has_ended = true,
                Poll::Pending => {
                    *this.reading = Some(reading);
                    return self.poll_silence(cx);
                }
            }
        }
        self.answer(reading.0, Some(Box::new(reading.1)))
    }

    #[inline(always)]
    fn answer(self: Pin<&mut Self>, reply: R, ahead: Option<Box<ReadAhead>>) -> Poll<Outcome<R>> {
        let this = self.project();
        let status = reply.status();
        let body = ahead.as_ref().map(|ahead| ahead.first(this.rules.body_wanted(status)));
        let body = body.as_deref().unwrap_or_default();
        let answer = Answer { status, headers: reply.headers(), body };
        let mut fault = this.rules.judge(*this.request, &answer);
        if fault.is_some() {
            ready!(unless_out_of_time());
            this.upload.iter().for_each(Lease::pause);
            fault = fault.map(|it| if reply.is_redirected() { it.possible_effect() } else { it });
        }
        let remainder = Remainder { ahead, upload: this.upload.take() };
        Poll::Ready(Ok(Answered { reply, fault, remainder }))
    }

    #[cold]
    fn fail(self: Pin<&mut Self>, Failed { error, is_direct }: Failed) -> Poll<Outcome<R>> {
        ready!(unless_out_of_time());
        let (mut fault, reached) = transport::judge(&*error);
        if let Some(code) = transport::reset_code(&*error).filter(|_| self.request.is_grpc) {
            let is_transient = self.rules.transient_codes.contains(&code);
            let by_code = if is_transient { Fault::transient() } else { Fault::permanent() };
            fault = by_code.counts_as(fault.health()).describe(fault.description());
        }
        if self.upload.as_ref().is_some_and(Lease::source_has_failed) {
            fault = Fault::permanent().counts_as(Health::Excluded).describe("request body failed");
        }
        let upload = self.upload.as_ref().map(Lease::upload);
        let is_untouched = upload.map(|upload| !upload.touched);
        let was_read = upload.map(|upload| upload.last_taken.is_some());
        let unsent = match reached {
            Reached::Nothing => is_untouched.unwrap_or(is_direct),
            Reached::Queue => is_untouched.unwrap_or(false),
            Reached::Refusal => is_direct,
            // Where reading cannot be seen, a head without its body is at least not the request.
            Reached::GoAway => is_direct && was_read.unwrap_or(self.whole_len > 0),
            Reached::Unknown => false,
        };
        let fault = self.rules.amend(&*error, if unsent { fault.no_effect() } else { fault });
        Poll::Ready(Err(TransportError { fault, cause: error }))
    }
}

#[inline]
pub(super) fn is_starved(upload: Option<&Lease>) -> bool {
    upload.is_some_and(Lease::is_starved)
}

/// A server that was told our time limit fails the request when that passes, and the failure can
/// beat our own timer. It is left to that timer, so that a caller's haste is not held against the
/// service.
fn unless_out_of_time() -> Poll<()> {
    if scope::remaining() == Some(Duration::ZERO) { Poll::Pending } else { Poll::Ready(()) }
}
