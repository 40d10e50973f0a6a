//! Calls over [`Endpoints`], and checks of their health.

use super::call::Call;
use crate::parts::classify::Classify;
use crate::parts::error::Error;
use crate::policy::{Endpoints, Routing};

impl<C, H> Call<'_, C, H> {
    /// Sends each attempt to one of `endpoints`, which the operation finds with
    /// [`Endpoints::current`]. Their breakers take the place of the policy's.
    #[inline]
    pub fn route(mut self, endpoints: &impl AsRef<Routing>) -> Self {
        self.terms.routing = Some(endpoints.as_ref().clone());
        self
    }
}

impl<V: Clone + Send + Sync + 'static> Endpoints<V> {
    /// [`Policy::call_blocking`](crate::Policy::call_blocking), with an endpoint for each attempt.
    pub fn call_blocking<T, E: Classify>(
        &self,
        mut operation: impl FnMut(V) -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        Call::new(self.policy()).route(self).call_blocking(|| operation(self.current()))
    }
}

#[cfg(any(feature = "tokio", feature = "futures-timer"))]
mod asynchronous {
    use std::convert::Infallible;
    use std::sync::atomic::Ordering;
    use std::task::{Context, Poll};
    use std::time::Duration;

    use super::{Call, Classify, Endpoints, Error};
    use crate::decision::Wait;
    use crate::drivers::asynchronous::pause;

    impl<V: Clone + Send + Sync + 'static> Endpoints<V> {
        /// [`Policy::call`](crate::Policy::call), with an endpoint for each attempt. For the options
        /// of a call, use [`Call::route`].
        ///
        /// ```
        /// # #[tokio::main(flavor = "current_thread")]
        /// # async fn main() -> std::io::Result<()> {
        /// # let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        /// # let (eu, us) = (server.local_addr()?, server.local_addr()?);
        /// use withstand::{Endpoint, Endpoints, Policy};
        ///
        /// let regions = [Endpoint::new("eu", eu), Endpoint::new("us", us)];
        /// let stock = Endpoints::new(&Policy::new("stock"), regions)?;
        /// let stream = stock.call(tokio::net::TcpStream::connect).await?;
        /// # Ok(())
        /// # }
        /// ```
        pub fn call<T, E: Classify, F: Future<Output = Result<T, E>>>(
            &self,
            mut operation: impl FnMut(V) -> F,
        ) -> impl Future<Output = Result<T, Error<E>>> {
            Call::new(self.policy()).route(self).call(move || operation(self.current()))
        }

        /// Checks every endpoint each `interval`, until the future is dropped. A check fails if it gives
        /// false or takes longer than that. After two failures in a row, an endpoint gets calls only if
        /// no other will take them; one pass brings it back, gradually.
        pub fn check_every<F: Future<Output = bool>, C: FnMut(V) -> F>(
            &self,
            interval: Duration,
            check: C,
        ) -> impl Future<Output = Infallible> + use<V, F, C> {
            // Counted from now, so that checks that replace others inherit their findings.
            self.routing.checkers().fetch_add(1, Ordering::Relaxed);
            let checker = Checker(self.clone());
            async move {
                let checker = checker;
                checker.0.keep_checking(interval, check).await
            }
        }

        async fn keep_checking<F: Future<Output = bool>>(
            &self,
            interval: Duration,
            mut check: impl FnMut(V) -> F,
        ) -> Infallible {
            loop {
                let nodes = self.routing.table().nodes.clone();
                let mut running: Vec<_> = (nodes.iter())
                    .filter_map(|node| Some((node, Box::pin(check(Self::value_of(node)?)))))
                    .collect();
                let plan = self.policy().plan();
                // A test clock must not jump from round to round for ever.
                let round = Wait::new(plan.now(), interval.max(Duration::from_millis(1)));
                pause(plan.clock(), Some(Wait { queued: true, ..round }), |waker| {
                    running.retain_mut(|(node, check)| {
                        let polled = check.as_mut().poll(&mut Context::from_waker(waker));
                        polled.map(|passed| node.vitals.lock().checked(passed)) == Poll::Pending
                    });
                    false
                })
                .await;
                running.iter().for_each(|(node, _)| node.vitals.lock().checked(false));
            }
        }
    }

    /// Once all checks stop, nothing would bring back an endpoint that they had taken out.
    struct Checker<V>(Endpoints<V>);

    impl<V> Drop for Checker<V> {
        fn drop(&mut self) {
            let routing = &self.0.routing;
            if routing.checkers().fetch_sub(1, Ordering::Relaxed) == 1 {
                routing.table().nodes.iter().for_each(|node| node.vitals.lock().checked(true));
            }
        }
    }
}
