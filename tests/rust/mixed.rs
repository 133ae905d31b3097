//! Macro functions, sleds and C in one chain of calls, for `fdr cargo`.

use std::task::{Context, Waker};

use fdr_writer::instrument;

#[link(name = "middle", kind = "static")]
unsafe extern "C" {
    safe fn in_c(callback: extern "C" fn());
}

#[instrument]
fn marked<T>(_: T) {
    unmarked();
}

fn unmarked() {
    in_c(renamed);
}

#[instrument(name = "called back")]
extern "C" fn renamed() {}

#[instrument]
async fn task() {}

fn main() {
    marked(0u8);
    marked(0u16);
    assert!(std::pin::pin!(task()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}
