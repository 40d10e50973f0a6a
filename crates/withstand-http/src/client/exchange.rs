//! A request as an operation that a policy can drive.

use std::ops::Deref;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;
use withstand::classify::AsError;
use withstand::{Classifier, Driven, Fault, Operation, Policy, Progress, Resend, scope};

use super::attempt::{Answered, Attempt, Failed, Reply, is_starved};
use super::error::TransportError;
use super::headers::Headers;
use super::replay::{Body, Replay};
use crate::rules::{Repeat, RequestKind, Rules};
use crate::wire;

/// A client, and all of a request but its headers and body.
pub trait Transport {
    type Reply: Reply;
    type Sent: Future<Output = Result<Self::Reply, Failed>>;

    fn send(&mut self, headers: HeaderMap, body: Body) -> Self::Sent;

    fn progress(_sent: &Self::Sent) -> Progress {
        Progress::Sent
    }
}

/// `P` points to the rules: by reference where the client allows that.
pub struct Exchange<T, P> {
    transport: T,
    rules: P,
    request: RequestKind,
    headers: Headers,
    body: Replay,
    /// gRPC's timeout covers the response's body too, so it is told of deadlines, but not of the
    /// attempt timeout. This is the deadline, and when the first attempt began.
    grpc_deadline: Option<(Duration, Option<Instant>)>,
}

pub(crate) type Exchanging<T, P> = Driven<Exchange<T, P>, AlreadyJudged>;

impl<T: Transport, P: Deref<Target = Rules> + Clone> Exchange<T, P> {
    #[inline(always)]
    pub(crate) fn begin(
        policy: &Policy,
        rules: P,
        transport: T,
        request: RequestKind,
        mut headers: HeaderMap,
        body: Replay,
    ) -> Exchanging<T, P> {
        let mut call = policy.classify(AlreadyJudged);
        call = match request.repeat {
            Repeat::Freely => call,
            Repeat::UnderKey => call.fresh_key(),
            Repeat::IfUnsent => call.not_idempotent(),
        };
        if let Some(routing) = &rules.routing {
            call = call.route(routing);
        }
        let mut grpc_deadline = None;
        if request.is_grpc {
            let own = wire::grpc_timeout(&headers);
            let nearest = [own, policy.deadline(), scope::remaining()].into_iter().flatten().min();
            grpc_deadline = nearest.map(|deadline| (deadline, None));
            // One that was copied from a stranger's request stays the stranger's.
            if let Some(own) = own.filter(|own| scope::remaining().is_none_or(|left| *own < left)) {
                call = call.within(own);
            }
        }
        wire::remove_forwarded(&mut headers);
        let headers = Headers::new(headers);
        call.drive(Self { transport, rules, request, headers, body, grpc_deadline })
    }

    fn write_grpc_scope(&mut self, headers: &mut HeaderMap, scope: scope::Remote) {
        let time_left = self.grpc_deadline.as_mut().map(|(deadline, began)| {
            deadline.saturating_sub(began.get_or_insert_with(Instant::now).elapsed())
        });
        let earlier_attempts = scope::attempt().map_or(0, |attempt| attempt - 1);
        let scope = scope::Remote { time_left, ..scope };
        wire::write_grpc_scope(headers, scope, earlier_attempts);
    }
}

impl<T: Transport, P: Deref<Target = Rules> + Clone> Operation for Exchange<T, P> {
    type Value = Answered<T::Reply>;
    type Error = TransportError;
    type Attempt = Attempt<T::Sent, T::Reply, P>;

    #[inline(always)]
    fn attempt(&mut self) -> Self::Attempt {
        let mut headers = self.headers.next();
        let scope = scope::to_remote();
        if self.request.is_grpc {
            self.write_grpc_scope(&mut headers, scope);
        } else {
            wire::write_scope(&mut headers, scope);
        }
        let (body, upload) = self.body.next();
        let whole_len = body.len_if_whole();
        let sent = self.transport.send(headers, body);
        // A shorter time limit spares the attempt a second timer.
        let silence = self.rules.silence.filter(|it| scope.time_left.is_none_or(|left| left > *it));
        Attempt::new(sent, self.rules.clone(), self.request, whole_len, upload, silence)
    }

    #[inline(always)]
    fn resend(&self) -> Resend {
        self.body.resend()
    }

    #[inline(always)]
    fn progress(&self, attempt: &Self::Attempt) -> Progress {
        match attempt.sent.as_ref().map_or(Progress::Sent, T::progress) {
            Progress::Sent if is_starved(attempt.upload.as_ref()) => Progress::Starved,
            progress => progress,
        }
    }
}

/// An attempt judges itself, since that can take reading from the response.
#[derive(Debug)]
pub struct AlreadyJudged;

impl<R> Classifier<Answered<R>, TransportError> for AlreadyJudged {
    #[inline(always)]
    fn classify(&mut self, result: &Result<Answered<R>, TransportError>) -> Option<Fault> {
        match result {
            Ok(answered) => answered.fault.clone(),
            Err(error) => Some(error.fault.clone()),
        }
    }

    fn as_error(&self) -> Option<AsError<TransportError>> {
        Some(|error| error)
    }
}
