//! A snapshot copies a slot while its thread recycles it and appends again.

use std::sync::atomic::Ordering::{Relaxed, Release};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::BufferHeader;
use fdr_core::slot;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;
use loom::thread;

use crate::model;

const HEADER_WORDS: usize = size_of::<BufferHeader>() / 8;
/// The word of the header that stands for whose buffer it is.
const OWNER_WORD: usize = HEADER_WORDS - 1;

/// Begins a buffer and commits two records one by one, as the writer does. Each word is `owner`.
fn write(words: &[AtomicU64], owner: u64) {
    let [_, kind]: [u64; 2] = zerocopy::transmute!(BlockHeader::new(BlockKind::BUFFER, 0));
    words[1].store(kind, Relaxed);
    for index in OWNER_WORD..words.len() {
        words[index].store(owner, Relaxed);
        words[0].store(8 * (index as u64 + 1), Release);
    }
}

#[test]
fn a_copy_is_of_one_generation_or_fails() {
    use std::sync::atomic::AtomicU8;
    /// A bit for each outcome that some execution has had.
    static SEEN: AtomicU8 = AtomicU8::new(0);
    model(2, || {
        let words = Arc::new([(); HEADER_WORDS + 2].map(|()| AtomicU64::new(0)));
        write(&*words, 1);
        let copier = thread::spawn({
            let words = words.clone();
            move || {
                let mut copied = Vec::new();
                let is_intact = slot::copy(&*words, false, &mut copied);
                (is_intact, copied)
            }
        });
        slot::recycle(&*words);
        write(&*words, 2);
        let (is_intact, copied) = copier.join().unwrap();
        let outcome = match (is_intact, copied.get(OWNER_WORD..).unwrap_or_default()) {
            (false, []) => 1,
            (true, [1, 1, 1]) => 2,
            (true, [] | [2] | [2, 2] | [2, 2, 2]) => 4,
            torn => panic!("{torn:?}"),
        };
        SEEN.fetch_or(outcome, Relaxed);
    });
    assert_eq!(SEEN.load(Relaxed), 7);
}
