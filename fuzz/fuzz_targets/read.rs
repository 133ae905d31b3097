//! Fuzzes the reader with libFuzzer.
//!
//! Run it with `cargo +nightly fuzz run read -- -max_total_time=120`. Small logs in
//! `fuzz/corpus/read/` give it a head start.

#![no_main]

#[path = "../exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    if bytes.len().is_multiple_of(2) {
        exercise::reseal(&mut bytes);
    }
    exercise::exercise(bytes, &fdr_reader::Options::default());
});
