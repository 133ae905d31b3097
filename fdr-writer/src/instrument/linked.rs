//! Links a spawned task to the call that has spawned it.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::abi::Origin;
#[cfg(recorder)]
use crate::client::task_runtime;

/// The async call or the span that the thread is in.
#[inline]
pub(super) fn origin() -> Origin {
    #[cfg(recorder)]
    if let Some(host) = task_runtime() {
        return (host.origin)();
    }
    Origin(0)
}

/// Says that the async calls inside `future` were spawned by the one that calls this, so that `fdr slowest` and `fdr tail`
/// show them with it.
///
/// ```
/// # use fdr_writer::{instrument, linked};
/// # #[instrument] async fn refresh(key: u32) {}
/// #[instrument]
/// async fn handle(key: u32) {
///     tokio::spawn(linked(async move { refresh(key).await }));
/// }
/// ```
///
/// The future of an instrumented function needs none of this: `tokio::spawn(refresh(key))` is linked as it is.
pub fn linked<F: Future>(future: F) -> Linked<F> {
    Linked { future, origin: origin() }
}

/// The future that [`linked`] gives. It has the auto traits of `F`.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct Linked<F> {
    /// Pinned whenever this is.
    future: F,
    origin: Origin,
}

/// The time for which the thread polls what was spawned at an origin.
struct Spawned(Origin);

impl Spawned {
    fn tell_host(&self, _is_entered: bool) {
        #[cfg(recorder)]
        if let (Origin(1..), Some(host)) = (self.0, task_runtime()) {
            (host.set_spawner)(self.0, _is_entered);
        }
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.tell_host(false);
    }
}

impl<F: Future> Future for Linked<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let spawned = Spawned(self.origin);
        spawned.tell_host(true);
        // SAFETY: nothing moves `future` out: the type has no `Drop` of its own, and is `Unpin` only if `F` is.
        unsafe { self.map_unchecked_mut(|linked| &mut linked.future) }.poll(context)
    }
}
