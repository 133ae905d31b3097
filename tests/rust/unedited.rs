//! Async functions with no attribute, on an executor that polls each future in turn.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

#[inline(never)]
async fn pause() {
    let mut is_ready = false;
    let once = |_: &mut Context<'_>| if std::mem::replace(&mut is_ready, true) { Poll::Ready(()) } else { Poll::Pending };
    std::future::poll_fn(once).await;
}

type Boxed<T> = Pin<Box<dyn Future<Output = T>>>;

/// Keeps the optimizer from polling a future in its caller.
fn boxed<T>(future: impl Future<Output = T> + 'static) -> Boxed<T> {
    std::hint::black_box(Box::pin(future))
}

async fn fetch(pauses: u32) -> [u64; 8] {
    let large = std::hint::black_box([0_u8; 20_000]);
    for _ in 0..pauses {
        pause().await;
    }
    [std::hint::black_box(&large)[7].into(); 8]
}

async fn handle(id: u32) {
    std::hint::black_box(boxed(fetch(id)).await);
    assert_ne!(id, 4, "it fails");
}

/// Its closure starts like a coroutine, since the poll is inlined, and then frees so much that the pages go.
fn poll_once_and_free(context: &mut Context<'_>) {
    let future = std::hint::black_box(Box::pin(async {
        
        let mut kept = [0_u8; 300_000];
        std::hint::black_box(&mut kept);
        std::future::ready(()).await;
    }));
    #[inline(never)]
    fn call(once: impl FnOnce(&mut Context<'_>) -> Poll<()>, context: &mut Context<'_>) -> Poll<()> {
        std::hint::black_box(once)(context)
    }
    assert!(call(#[inline(never)] move |context| { future }.as_mut().poll(context), context).is_ready());
}

fn main() {

    std::panic::set_hook(Box::new(|_| {}));
    let mut context = Context::from_waker(Waker::noop());
        poll_once_and_free(&mut context);
    // The next futures get the addresses of one that is dropped unfinished.
    assert!(boxed(handle(9)).as_mut().poll(&mut context).is_pending());
    let mut futures = Vec::from([4, 1, 2, 5].map(|id| boxed(handle(id))));
    while !futures.is_empty() {
        futures.retain_mut(|future| {
            let poll = std::panic::AssertUnwindSafe(|| future.as_mut().poll(&mut context));
            std::panic::catch_unwind(poll).is_ok_and(|poll| poll.is_pending())
        });
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}
