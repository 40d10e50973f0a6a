//! Takes a scope along to another task or thread.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::frame::{self, CARRIED, Frame, Head, LAYERED, Limit};
use super::layer::{self, Layer};

/// Runs `future` in the scope that is in force here, wherever it is polled.
///
/// Policies inside it keep to the attempt's time limit and do not multiply its retries, and one
/// that is not idempotent keeps the attempt from being repeated. They are cancelled if the attempt
/// fails, or the call is cancelled or dropped. Do not carry work that is meant to outlive the call.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// use withstand::{Policy, scope};
///
/// let seen = Policy::new("fan-out")
///     .call(|| async {
///         let task = tokio::spawn(scope::carry(async { scope::attempt() }));
///         task.await.map_err(std::io::Error::from)
///     })
///     .await?;
/// assert_eq!(seen, Some(1));
/// # Ok(())
/// # }
/// ```
pub fn carry<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    Carried { scope: Captured::here(), future: future.into_future() }
}

/// [`carry`] for a closure, to be run by a thread or by `spawn_blocking`.
pub fn carry_blocking<R>(work: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let scope = Captured::here();
    move || scope.run(work)
}

struct Captured {
    head: Head,
    limit: Option<Limit>,
    layers: Vec<Layer>,
}

impl Captured {
    fn here() -> Self {
        let mut layers = Vec::new();
        layer::for_each(|layer| {
            let link = layer.link.clone().filter(|_| layer.carried);
            layers.push(Layer { link, ..layer.clone() });
        });
        if let Some(link) = frame::link() {
            let cancel = Some(link.abandoned.clone());
            layers.push(Layer { cancel, link: Some(link), carried: true, ..Layer::default() });
        }
        let here = frame::head();
        let head = Head::of(here.attempt()).with(here.inherited() | CARRIED | LAYERED);
        Self { head, limit: frame::limit(), layers }
    }

    fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Unstack(usize);

        impl Drop for Unstack {
            fn drop(&mut self) {
                layer::with_stack(|stack| stack.truncate(stack.len().saturating_sub(self.0)));
            }
        }

        if self.layers.is_empty() {
            return work();
        }
        layer::with_stack(|stack| stack.extend_from_slice(&self.layers));
        let _unstack = Unstack(self.layers.len());
        Frame::copy_of(self.head, self.limit).run(0, None, work)
    }
}

pin_project! {
    struct Carried<F> {
        scope: Captured,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Carried<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.scope.run(|| this.future.poll(cx))
    }
}
