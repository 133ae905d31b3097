//! The live log through two mappings of one file, as two processes have it.

use std::borrow::Cow;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::block::BlockKind;
use fdr_core::buffer::NewBuffer;
use fdr_core::header::Header;
use fdr_core::record::EndReason;
use fdr_core::table::Trigger;
use zerocopy::FromZeros;

use super::Log;
use super::copy::{self, Excerpt};
use super::functions::{FunctionInfo, Functions, ObjectFile};
use super::switches::{Action, Directive};
use crate::config;
use crate::sys::identity::Owner;

fn as_is(name: &str) -> Cow<'_, str> {
    name.into()
}

fn create(options: &str) -> (File, Log) {
    let file = tempfile::tempfile().unwrap();
    let config = config::parse(&format!("size=16K clock=monotonic {options}")).unwrap();
    let log = Log::create(Some(file.as_raw_fd()), &config).unwrap();
    (file, log)
}

fn two_views(options: &str) -> (Log, Log) {
    let (file, log) = create(options);
    (log, Log::attach(file.as_raw_fd()).unwrap())
}

fn object(path: &str) -> ObjectFile {
    ObjectFile { path: path.into(), ..ObjectFile::default() }
}

fn add<'a>(log: &'a Log, path: &str, names: &[&str]) -> Functions<'a> {
    let functions =
        names.iter().map(|name| FunctionInfo { name: name.as_bytes(), ..FunctionInfo::default() });
    log.functions().add(&object(path), &functions.collect::<Vec<_>>()).unwrap()
}

/// Opens and closes `count` buffers as one thread, and says how many it got.
fn write_buffers(log: &Log, count: u32) -> u32 {
    let Some(index) = log.seats().take(Owner::this_process(), 0) else { return 0 };
    let seat = log.seats().table().get(index).unwrap();
    for sequence in 0..count {
        let mut start = NewBuffer::new_zeroed();
        start.sequence.set(sequence);
        let Some(buffer) = log.ring().open_buffer(seat, start, log.ring().largest_append()) else {
            return sequence;
        };
        buffer.close(EndReason::THREAD_ENDED);
    }
    count
}

#[test]
fn another_process_sees_the_options_and_finds_the_same_ids() {
    let (one, other) = two_views("mode=stream skip=a*");
    assert_eq!(other.config().unwrap().text, one.config().unwrap().text);
    let first = add(&one, "/first", &["a", "b"]).first;
    let second = add(&other, "/second", &["c"]).first;
    assert_eq!(second.0, first.0 + 2);
    let found = other.functions().find(&object("/first"), 2).unwrap();
    assert_eq!((found.first, &*found.name(1, as_is)), (first, "b"));
    assert!(other.functions().find(&object("/first"), 3).is_none());
}

#[test]
fn counts_of_all_threads_add_up_and_start_over_at_a_clearing() {
    let (one, other) = two_views("mode=count");
    let id = add(&one, "/app", &["a"]).first;
    let count = |log: &Log, calls| {
        let counters = log.counters().for_thread(&AtomicU64::new(0), id).unwrap();
        counters.counts[id.0 as usize].fetch_add(calls, Relaxed);
    };
    count(&one, 3);
    count(&other, 4);
    assert_eq!(one.counters().current().calls(), 7);
    other.clear().unwrap();
    count(&one, 2);
    assert_eq!((one.counters().current().calls(), one.counters().counted().calls()), (2, 9));
}

#[test]
fn a_switch_also_stamps_functions_that_come_later() {
    let (one, other) = two_views("");
    let early = add(&one, "/early", &["get", "put"]);
    assert_eq!(other.switches().ask(Action::Pause, "get*", as_is).unwrap(), 1);
    let late = add(&one, "/late", &["get_all"]);
    one.switches().catch_up(late, as_is);
    let actions =
        [(early, 0), (early, 1), (late, 0)].map(|(own, index)| Directive::of(&own, index).action());
    assert_eq!(actions, [Some(Action::Pause), None, Some(Action::Pause)]);
}

#[test]
fn notices_are_kept_once_and_up_to_a_limit() {
    let (one, other) = two_views("");
    let kept = || one.tables().of_kind(BlockKind::NOTICE).count();
    one.notices().add("the same");
    other.notices().add("the same");
    assert_eq!(kept(), 1);
    for number in 0..200 {
        one.notices().add(number);
    }
    assert_eq!(kept(), 100);
}

#[test]
fn a_full_mailbox_counts_what_it_cannot_take() {
    let (one, other) = two_views("");
    for _ in 0..1030 {
        one.mailbox().post(&Trigger::new_zeroed());
    }
    assert_eq!(other.mailbox().take().len(), 1024);
    assert_eq!(other.totals().skipped_triggers.load(Relaxed), 6);
    assert!(other.mailbox().take().is_empty());
}

#[test]
fn a_ring_recycles_slots_until_every_one_is_held() {
    let (one, other) = two_views("");
    assert_eq!(write_buffers(&one, 100), 100);
    let others = (0..10).map(|_| write_buffers(&other, 1)).sum::<u32>();
    assert_eq!(others, one.slots().count() - 1);
}

#[test]
fn a_stream_saves_every_buffer_once() {
    let (one, other) = two_views("mode=stream");
    assert_eq!(write_buffers(&one, 100), 100);
    other.stream().save_the_rest().unwrap();
    let mut sequences = Vec::new();
    let saved = other.stream().read_saved(|header, _| {
        sequences.push(header.start.sequence.get());
        Ok(())
    });
    saved.unwrap();
    sequences.sort_unstable();
    assert_eq!(sequences, Vec::from_iter(0..100));
}

#[test]
fn only_a_whole_live_log_can_be_attached() {
    let refusal = |file: &File| Log::attach(file.as_raw_fd()).err().unwrap().to_string();
    let (file, log) = create("");
    let mut closed = tempfile::tempfile().unwrap();
    assert_eq!(refusal(&closed), "it is not an fdr log");
    copy::write(&log, &Excerpt::default(), &mut closed).unwrap();
    assert_eq!(refusal(&closed), "its recording has ended");
    let ring = log.geometry.ring();
    drop(log);
    file.set_len(ring as u64).unwrap();
    assert_eq!(refusal(&file), "it is cut or damaged");
}

/// All that a recorded process, a supervisor and `fdr snapshot` do with a log. Any of it may fail.
fn exercise(log: &Log) {
    let _ = log.config();
    log.seats().register_process(Owner::this_process());
    log.seats().living_processes().count();
    for functions in log.functions().objects() {
        log.switches().catch_up(functions, as_is);
        log.counters().for_thread(&AtomicU64::new(0), functions.first);
        log.counters().count_shared(functions.first);
    }
    let _ = log.functions().add(&object("/new"), &[FunctionInfo::default()]);
    let _ = log.switches().ask(Action::Enable, "*", as_is);
    log.notices().add("a notice");
    log.mailbox().take();
    log.stream().drain();
    write_buffers(log, 6);
    copy::latest_record(log);
    let _ = copy::write(log, &Excerpt::default(), &mut std::io::sink());
    let _ = log.clear();
}

/// The bytes of a live log with something in each of its parts.
fn sample(options: &str) -> Vec<u8> {
    let (file, log) = create(options);
    add(&log, "/app", &["a", "b", "c"]);
    exercise(&log);
    let mut bytes = vec![0; log.geometry.tables() + (16 << 10)];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

/// `FDR_FUZZ_CASES=100000` runs more. Each case follows from its number.
#[test]
fn a_damaged_live_log_is_refused_or_used_without_a_panic() {
    let cases = std::env::var("FDR_FUZZ_CASES").map_or(300, |cases| cases.parse().unwrap());
    let samples = ["mode=ring", "mode=stream", "mode=count"].map(sample);
    let mut attached = 0;
    for case in 0..cases {
        let mut state: u64 = case;
        let mut below = |limit: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % limit
        };
        let mut bytes = samples[case as usize % 3].clone();
        // Zeros are most of a log, but in the cursors after the header they mean as much as any value.
        let is_target = |&at: &usize| at < size_of::<Header>() + 768 || bytes[at..at + 4] != [0; 4];
        let targets: Vec<usize> = (0..bytes.len()).step_by(4).filter(is_target).collect();
        for _ in 0..1 << below(5) {
            let values =
                [0, 1, 8, 4096, 1 << 31, u32::MAX, below(1 << 16) as u32, below(1 << 31) as u32];
            let at = targets[below(targets.len())];
            bytes[at..at + 4].copy_from_slice(&values[below(values.len())].to_le_bytes());
        }
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        if let Ok(log) = Log::attach(file.as_raw_fd()) {
            // A log that claims pages past its end is a truncated one, which only the command outlives.
            file.set_len(log.geometry.end() as u64).unwrap();
            // Reading a stream takes time in its length, however empty it is.
            log.control().stream.len.fetch_min(1 << 18, Relaxed);
            println!("case {case}");
            exercise(&log);
            attached += 1;
        }
    }
    assert!(attached > cases / 2, "only {attached} were attached");
}
