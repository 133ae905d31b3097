//! Live logs, dumps of one recording, and logs that are not whole.

use std::fs::File;

use fdr_core::block::{BlockHeader, BlockKind, sealed};
use fdr_core::header::{Header, Mode};
use fdr_reader::{CaveatKind, Compression, Error, Log, Options};
use zerocopy::{FromBytes, IntoBytes};

use crate::support::{Script, calls, folded, header, open};

const CALLS: &str = "+main@0 +f@32 -f@32 +f@32 -f@32 -main@0";

fn counts(log: &Log) -> Vec<(&str, u64, bool)> {
    log.functions().iter().map(|one| (one.name(), one.calls(), one.is_exact())).collect()
}

fn has(log: &Log, kind: CaveatKind) -> bool {
    log.caveats().iter().any(|caveat| caveat.kind == kind)
}

fn recording(header: Header, script: &str) -> Vec<u8> {
    let mut log = Script::with(header);
    log.run(script);
    log.bytes()
}

/// The blocks of a closed log, but for its End.
fn blocks(log: &[u8]) -> Vec<&[u8]> {
    let mut rest = &log[256..];
    let next = || rest.split_off(..BlockHeader::ref_from_prefix(rest).ok()?.0.len.get() as usize);
    let mut blocks: Vec<_> = std::iter::from_fn(next).collect();
    blocks.pop();
    blocks
}

/// A killed `stream` recording: of three buffers, two share a slot and one and a half were saved.
fn live() -> Vec<u8> {
    let mut script = Script::new();
    ["+main@0", "+f@32 -f@32", "+f@32"].iter().for_each(|part| script.run(part).flush());
    let closed = script.bytes();
    let [first, second, third, object, counters] = blocks(&closed)[..] else { panic!() };
    let mut front = header(1);
    (front.ring_offset, front.slot_size, front.slot_count) = (4096.into(), 4096.into(), 2.into());
    (front.tables_offset, front.tables_len) = (12288.into(), 4096.into());
    front.stream_offset.set(16384);
    let unfinished = [32, 0, 0, 0].map(u64::to_le);
    let mut file = vec![0; 20480];
    for (at, bytes) in [
        (0, front.as_bytes()),
        (8192, &[second, third].concat()),
        (12288, &[object, unfinished.as_bytes(), counters].concat()),
        (16384 + 64, &[first, &second[..72]].concat()),
    ] {
        file[at..][..bytes.len()].copy_from_slice(bytes);
    }
    file[8192 + 11] = BlockHeader::CONTINUED;
    file
}

#[test]
fn a_live_log_reads_the_same_killed_running_and_merged() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.fdr");
    std::fs::write(&path, live()).unwrap();
    let killed = Log::open(&path).unwrap();
    assert_eq!(killed.caveats(), []);
    let writer = File::open(&path).unwrap();
    writer.lock_shared().unwrap();
    let running = Log::open(&path).unwrap();
    assert!(running.is_running() && !killed.is_running());
    let mut merged = Vec::new();
    running.save(Compression::Zstd, &mut merged).unwrap();
    for log in [killed, running, open(merged)] {
        assert_eq!(calls(&log), ["main;f 100 returned", "main;f 0 open", "main 300 open"]);
        assert_eq!(counts(&log), [("main", 1, true), ("f", 2, true)]);
    }
}

#[test]
fn a_log_that_is_truncated_after_it_was_opened_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().lock_shared().unwrap();
    for bytes in [live(), recording(header(1), CALLS)] {
        std::fs::write(&file, bytes).unwrap();
        let log = Log::open(&file).unwrap();
        file.as_file().set_len(0).unwrap();
        assert!(matches!(log.profile(), Err(Error::Changed { .. })));
        assert!(matches!(log.tail(&log.threads()[0], None, 20), Err(Error::Changed { .. })));
    }
}

#[test]
fn the_ring_that_a_kill_leaves_beside_the_path_is_found() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.fdr");
    std::fs::write(path.with_added_extension("live"), live()).unwrap();
    let log = Log::open(&path).unwrap();
    assert!(log.events() == 4 && log.caveats()[0].message.contains("does not exist; reading"));
    std::fs::write(&path, recording(header(2), CALLS)).unwrap();
    let log = Log::open(&path).unwrap();
    assert!(log.events() == 6 && log.caveats()[0].message.contains("may be newer"));
}

#[test]
fn dumps_of_one_recording_count_nothing_twice() {
    let (early, late) = (recording(header(1), "+main@0 +f@32 -f@32"), recording(header(1), CALLS));
    let log = open([&late[..], &early, &late].concat());
    assert_eq!((log.events(), counts(&log)), (6, vec![("main", 1, true), ("f", 2, true)]));

    let mut cleared = Script::with(Header { cleared_at: 1000.into(), ..header(1) });
    cleared.thread.skip(1);
    cleared.time = 1000;
    cleared.run(CALLS);
    let late = recording(Header { window_end: 900.into(), ..header(1) }, CALLS);
    let log = open([late, cleared.bytes()].concat());
    assert_eq!((log.events(), counts(&log)), (12, vec![("main", 2, true), ("f", 4, true)]));
}

#[test]
fn snapshots_show_only_their_windows() {
    let window = |start: u64, end: u64| Header {
        window_start: start.into(),
        window_end: end.into(),
        ..header(1)
    };
    let log =
        open([recording(window(200, 300), CALLS), recording(window(480, 520), CALLS)].concat());
    let expected =
        ["main;f 100 returned", "?main 100 open", "?main;f 20 returned", "?main 40 open"];
    assert_eq!(calls(&log), expected);
    assert!(has(&log, CaveatKind::Window));
}

#[test]
fn a_snapshot_of_a_hang_has_the_stack() {
    let late = Header { window_start: 9000.into(), window_end: 9900.into(), ..header(1) };
    let log = open(recording(late, "+main@0 +wait@32"));
    assert_eq!(calls(&log), ["?main;wait 0 open", "?main 0 open"]);
}

#[test]
fn runs_of_one_build_add_up_and_other_builds_stay_apart() {
    let same = [recording(header(1), CALLS), recording(header(2), CALLS)].concat();
    assert_eq!(folded(&open(same.clone())), ["main 600", "main;f 400"]);
    let mut other = Script::with(header(3));
    other.build_id = b"else";
    other.run("+main@0 -main@0");
    let expected =
        ["main (build 6275696c) 600", "main (build 6275696c);f 400", "main (build 656c7365) 100"];
    assert_eq!(folded(&open([same, other.bytes()].concat())), expected);
}

#[test]
fn a_log_cut_before_its_counters_counts_its_records_also_after_a_merge() {
    let whole = recording(header(1), CALLS);
    let end = 256 + blocks(&whole)[..2].concat().len();
    let (cut, mut merged) = (open(whole[..end + 20].to_vec()), Vec::new());
    assert!(has(&cut, CaveatKind::Cut));
    cut.save(Compression::None, &mut merged).unwrap();
    for log in [cut, open(merged)] {
        assert_eq!(counts(&log), [("main", 1, false), ("f", 2, false)]);
    }
    assert_eq!(counts(&open(whole[..end - 8].to_vec())), [("#1", 1, false), ("#2", 2, false)]);
}

#[test]
fn what_is_no_log_is_refused_with_its_cause() {
    let mut newer = recording(header(1), CALLS);
    newer[8] = 2;
    let refusal =
        |bytes: &[u8]| Log::from_bytes(bytes.to_vec(), &Options::default()).err().unwrap();
    assert!(matches!(refusal(&newer), Error::Version { version: 2, .. }));
    for (bytes, cause) in
        [(&b""[..], "empty"), (b"\x7fELF\x02", "a program"), (&newer[..99], "header")]
    {
        assert!(refusal(bytes).to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_directory_includes_live_logs_and_counts_each_recording_once() {
    let directory = tempfile::tempdir().unwrap();
    let add = |name: &str, bytes: &[u8]| {
        std::fs::write(directory.path().join(name), bytes).unwrap();
        Log::open(directory.path()).unwrap()
    };
    let says = |log: &Log, text| log.caveats().iter().any(|one| one.message.contains(text));
    let log = add("run.fdr.live", &live());
    assert!(log.events() == 4 && says(&log, "includes 1 running or killed recording"));
    add("other.live", b"no log");
    let log = add("run.fdr", &recording(header(1), "+main@0"));
    assert_eq!(counts(&log), [("main", 1, true), ("f", 2, true)]);
    assert!(!says(&log, "different runs"));
    assert!(says(&add("run.fdr", &recording(header(2), CALLS)), "different runs"));
    let log = add("starting.fdr.live", b"");
    assert_eq!(counts(&log), [("main", 2, true), ("f", 4, true)]);
    assert!(says(&log, "starting.fdr.live"));
}

#[test]
fn counters_add_up_only_where_their_times_do_not_overlap() {
    const OPEN: u64 = u64::MAX;
    // Each part is its clearing, its window and its count.
    let total = |mode: Mode, parts: &[(u64, u64, u64, u64)]| {
        let part = |&(cleared, start, end, calls): &(u64, u64, u64, u64)| {
            let mut front = Header { mode: mode as u8, cleared_at: cleared.into(), ..header(1) };
            (front.window_start, front.window_end) = (start.into(), end.into());
            let mut script = Script::with(front);
            script.id("f");
            script.log.counters(&[calls]).unwrap();
            script.bytes()
        };
        let log = open(parts.iter().flat_map(part).collect());
        (log.functions()[0].calls(), log.functions()[0].is_exact())
    };
    let (first, second, third) = ((0, 0, 100, 10), (100, 100, 200, 20), (200, 200, 300, 40));
    let whole = (0, 0, OPEN, 75);
    for mode in [Mode::Ring, Mode::Count] {
        assert_eq!(total(mode, &[third, first, second, first]), (70, true));
        assert_eq!(total(mode, &[first, second, third, whole]), (75, true));
        assert_eq!(total(mode, &[third, whole]), (75, true));
        assert_eq!(total(mode, &[first, (0, 0, 200, 30), second, third]), (70, true));
        assert_eq!(total(mode, &[first, third]), (50, true));
        assert_eq!(total(mode, &[(0, 0, 150, 25), second]), (25, false));
    }
    let saved_late = (0, 50, 90, 15);
    assert_eq!(total(Mode::Ring, &[first, saved_late, second]), (30, true));
    assert_eq!(total(Mode::Ring, &[saved_late, second]), (20, false));
    assert_eq!(total(Mode::Count, &[(0, 0, OPEN, 10), (100, 0, OPEN, 20)]), (30, true));
    assert_eq!(total(Mode::Count, &[whole, (100, 0, OPEN, 20)]), (75, false));
}

#[test]
fn a_log_cut_after_its_counters_uses_them_and_says_so() {
    let mut script = Script::new();
    script.run(CALLS).log.counters(&[0, 98]).unwrap();
    let whole = script.bytes();
    let cut = open(whole[..whole.len() - 8].to_vec());
    assert_eq!(counts(&cut), [("main", 1, false), ("f", 100, false)]);
    assert!(cut.caveats().iter().any(|one| one.message.contains("any counter that is left")));
}

#[test]
fn the_first_block_lies_after_a_header_of_any_length() {
    let (short, len) = (recording(header(1), CALLS), 1 << 20);
    let mut front = Header { len: len.into(), ..header(1) };
    front.close();
    let mut long = [front.as_bytes(), &live()[256..]].concat();
    long.resize(len as usize, 0);
    long.extend(&short[256..]);
    let (log, mut merged) = (open(long), Vec::new());
    log.save(Compression::None, &mut merged).unwrap();
    for log in [log, open(merged)] {
        assert_eq!(log.caveats(), []);
        assert_eq!((log.events(), counts(&log)), (6, vec![("main", 1, true), ("f", 2, true)]));
    }
}

#[test]
fn a_copy_keeps_blocks_of_unknown_public_kinds() {
    let unknown = [100, 127].map(|kind| sealed(BlockKind(kind), &[b"from a later release"]));
    let private = sealed(BlockKind::FIRST_PRIVATE, &[b"the writer's own"]);
    let extra = [&unknown[0][..], &private, &unknown[1]].concat();

    let mut closed = recording(header(1), "+main@0 -main@0");
    closed.splice(256..256, extra.clone());
    let mut live = live();
    // Its tables have room to spare at their end.
    live.splice(12288..12288, extra.clone());
    live.drain(16384..16384 + extra.len());

    for original in [closed, live] {
        let log = open(original);
        assert_eq!(log.caveats(), []);
        for compression in [Compression::None, Compression::Zstd] {
            let mut copy = Vec::new();
            log.save(compression, &mut copy).unwrap();
            let mut kept = blocks(&copy);
            kept.retain(|block| block[10] > BlockKind::END.0);
            assert_eq!(kept, unknown);
        }
    }
}
