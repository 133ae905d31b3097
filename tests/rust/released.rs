//! A program that is written against the API of the first release.

use std::task::{Context, Waker};

use fdr_writer::{Snapshot, instrument};

#[instrument(args(number))]
fn leaf(number: u32) -> u32 {
    std::hint::black_box(number)
}

#[instrument]
async fn task() {}

#[instrument]
fn branch() {
    for number in 0..1000 {
        leaf(number);
    }
}

fn main() {
    assert!(fdr_writer::is_recording());
    branch();
    std::thread::spawn(branch).join().unwrap();
    assert!(std::pin::pin!(task()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    fdr_writer::event(b"an event");
    Snapshot::all().save("snapshot.fdr").unwrap();
    fdr_writer::disable("*leaf").unwrap();
    branch();
}
