//! Opens any bytes as a log, and runs every query and export on it. No input may panic, hang or
//! exhaust memory.
//!
//! The fuzz target and `tests/fuzz.rs` share this file.

use std::io::{Write, sink};

use fdr_core::block::BlockHeader;
use fdr_core::header::{Header, MAGIC, VERSION};
use fdr_reader::{Caveat, Compression, Error, Log, Options, Result, export};
use zerocopy::FromBytes;

/// Makes the bytes start as an fdr log, and repairs the checksums of a closed one. A mutation nearly
/// always breaks a checksum, and would get no further than that.
pub fn reseal(bytes: &mut [u8]) {
    let Ok((header, mut rest)) = Header::mut_from_prefix(bytes) else { return };
    header.magic = MAGIC;
    header.version.set(VERSION);
    if header.layout == Header::LIVE {
        header.checksum.set(0);
        return;
    }
    header.checksum.set(header.checksum());
    while let Ok((block, after)) = BlockHeader::mut_from_prefix(rest) {
        let len = (block.len.get() as usize).saturating_sub(size_of::<BlockHeader>());
        let Some((body, after)) = after.split_at_mut_checked(len) else { break };
        block.seal(body);
        rest = after;
    }
}

/// Gives whether the bytes opened.
pub fn exercise(bytes: Vec<u8>, options: &Options) -> bool {
    let Ok(log) = Log::from_bytes(bytes, options) else { return false };
    fdr_reader::diff(&log, &log).unwrap();
    let _ = log.profraw_files();
    let coverage = log.coverage();
    export::lcov(&log, &coverage, &mut sink()).unwrap();
    export::coverage_html(&log, &coverage, &mut sink()).unwrap();
    if log.has_times() {
        query_times(&log);
        export_times(&log);
    }
    let mut saved = Vec::new();
    log.save(Compression::Zstd, &mut saved).unwrap();
    assert_eq!(Log::from_bytes(saved, &Options::default()).unwrap().buffers(), log.buffers());
    true
}

fn query_times(log: &Log) {
    log.neighbours().unwrap();
    for thread in log.threads() {
        log.tail(thread, None, 3).unwrap();
    }
    for call in log.slowest(2).unwrap() {
        log.subtree(&call, 3).unwrap();
    }
}

type Export = fn(&Log, &mut dyn Write) -> Result<Vec<Caveat>>;

fn export_times(log: &Log) {
    let exports: [Export; _] = [
        export::chrome,
        export::firefox,
        export::flamegraph,
        export::folded,
        export::parquet,
        export::perfetto,
        export::pprof,
        export::xray,
    ];
    for export in exports {
        match export(log, &mut sink()) {
            // A format may have no way to show no calls, or centuries of them.
            Ok(_) | Err(Error::NoCalls | Error::Write(_)) => {}
            Err(error) => panic!("{error}"),
        }
    }
    export::xray_map(log, &mut sink()).unwrap();
}
