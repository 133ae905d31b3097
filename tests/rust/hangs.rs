//! A request that never ends, in a program that goes on with other work and has a panic hook of its own.

use std::task::{Context, Waker};

#[fdr_writer::instrument]
async fn wait_for_peer() {
    std::future::pending().await
}

#[fdr_writer::instrument]
async fn handle() {
    wait_for_peer().await;
}

#[fdr_writer::instrument]
fn other_work() {}

fn main() {
    std::panic::set_hook(Box::new(|_| println!("its own hook")));
    let mut request = Box::pin(handle());
    assert!(request.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    for _ in 0..100_000 {
        other_work();
    }
    assert!(std::panic::catch_unwind(|| panic!()).is_err());
    std::process::abort();
}
