//! Opens any bytes as a log and takes every view of it. No input may panic, hang or exhaust memory.
//!
//! Run it with `cargo +nightly fuzz run read -- -max_total_time=120`. Small logs in
//! `fuzz/corpus/read/` give it a head start.

#![no_main]

use std::io::sink;

use fdr_core::block::BlockHeader;
use fdr_core::header::{Header, MAGIC, VERSION};
use fdr_reader::{Compression, Log, Options, export};
use zerocopy::FromBytes;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A mutation nearly always breaks a checksum, and would get no further than that.
    let bytes = if bytes.len() % 2 == 0 { resealed(bytes) } else { bytes.to_vec() };
    if let Ok(log) = Log::from_bytes(bytes, &Options::default()) {
        view(&log);
    }
});

fn resealed(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let Ok((header, mut rest)) = Header::mut_from_prefix(&mut bytes) else { return bytes };
    (header.magic, header.version) = (MAGIC, VERSION.into());
    header.checksum.set(if header.layout == Header::LIVE { 0 } else { header.checksum() });
    while let Ok((block, after)) = BlockHeader::mut_from_prefix(rest) {
        let len = (block.len.get() as usize).saturating_sub(size_of::<BlockHeader>());
        let Some((body, after)) = after.split_at_mut_checked(len) else { break };
        block.seal(body);
        rest = after;
    }
    bytes
}

fn view(log: &Log) {
    log.profile().unwrap();
    let coverage = log.coverage();
    export::lcov(log, &coverage, &mut sink()).unwrap();
    export::coverage_html(log, &coverage, &mut sink()).unwrap();
    if log.has_times() {
        log.walk(|_, _| Ok(())).unwrap();
        log.neighbours().unwrap();
        export::folded(log, &mut sink()).unwrap();
        for thread in log.threads() {
            log.tail(thread, None, 3).unwrap();
        }
        for call in log.slowest(2).unwrap() {
            log.subtree(&call, 3).unwrap();
        }
    }
    let mut saved = Vec::new();
    log.save(Compression::Zstd, &mut saved).unwrap();
    assert_eq!(Log::from_bytes(saved, &Options::default()).unwrap().buffers(), log.buffers());
}
