//! A program with no set-up code, no prelude and no `unsafe`.

#![no_implicit_prelude]
#![forbid(unsafe_code)]
#![deny(warnings, clippy::pedantic)]

#[::fdr_writer::instrument]
mod work {
    pub fn outer() {
        inner(1);
        ::fdr_writer::scope!("part");
        inner(2);
    }

    #[::fdr_writer::instrument(args(number), slow = "1h")]
    fn inner(number: u8) {
        ::std::hint::black_box(number);
    }

    pub async fn never_polled(number: u8) -> u8 {
        ::std::future::ready(number).await
    }
}

fn main() {
    work::outer();
    ::std::mem::drop(work::never_polled(0));
    ::std::println!("recording: {}", ::fdr_writer::is_recording());
}
