//! A short fuzz run of the reader, on mutations of the fixtures. Each case follows from its number.
//!
//! `FDR_FUZZ_CASES=100000 cargo test --test fuzz` runs more cases of each fixture.

#[path = "../fuzz/exercise.rs"]
mod exercise;

use std::path::{Path, PathBuf};

use fdr_reader::{Glob, Nanos, Options};

const CASES: u64 = 24;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = self.0;
        mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// The offsets of the words of a log that are worth changing.
struct Targets {
    /// All but zeros, which are most of a live log.
    used: Vec<usize>,
    /// Those in the header or at the start of a block, which are few and decide most.
    framing: Vec<usize>,
}

impl Targets {
    fn of(log: &[u8]) -> Targets {
        let words = log.as_chunks::<8>().0;
        let mut used = Vec::new();
        let mut framing = Vec::new();
        let mut last_start = 0;
        for (index, word) in words.iter().enumerate() {
            if words.get(index + 1).is_some_and(|next| next.starts_with(&[0xfd, 0xb1])) {
                last_start = index;
            }
            if *word != [0; 8] {
                used.push(8 * index);
            }
            if index < last_start + 20 {
                framing.push(8 * index);
            }
        }
        Targets { used, framing }
    }

    fn pick(&self, random: &mut Random) -> usize {
        let offsets = random.pick(&[&self.used, &self.framing]);
        random.pick(offsets)
    }
}

fn mutate(log: &mut Vec<u8>, targets: &Targets, random: &mut Random) {
    for _ in 0..random.pick(&[1, 2, 4, 16]) {
        let at = targets.pick(random);
        match random.below(4) {
            0 => log[at + random.below(8)] ^= 1 << random.below(8),
            1 => log[at + random.below(8)] = random.next() as u8,
            2 => {
                let edge = random.pick(&[0, 1, 8, 1 << 20, 1 << 31, u32::MAX]);
                log[at + random.pick(&[0, 4])..][..4].copy_from_slice(&edge.to_le_bytes());
            }
            _ => log.copy_within(at..at + 8, targets.pick(random)),
        }
    }
    if random.below(8) == 0 {
        log.truncate(targets.pick(random) + random.below(8));
    }
}

fn options(fixture: &Path, random: &mut Random) -> Options {
    let mut options = Options::default();
    let map = fixture.with_extension("instrmap.yaml");
    match random.below(6) {
        0 => options.functions = vec![Glob::new("*a*")],
        1 => options.from = Some(Nanos(random.below(2_000_000) as u64)),
        2 => options.until = Some(Nanos(random.below(2_000_000) as u64)),
        3 if map.exists() => options.instr_map = Some(map),
        _ => {}
    }
    options
}

fn fuzz(folder: &str, names: &[&str]) {
    let cases = std::env::var("FDR_FUZZ_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    for name in names {
        let fixture =
            PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests/fixtures", folder, name]);
        let original = std::fs::read(&fixture).unwrap();
        let targets = Targets::of(&original);
        let mut opened = 0;
        for case in 0..cases {
            // Shown if the case fails.
            println!("{name}, case {case}");
            let mut random = Random(case << 32 | original.len() as u64);
            let mut log = original.clone();
            mutate(&mut log, &targets, &mut random);
            if name.ends_with(".fdr") && random.below(4) > 0 {
                exercise::reseal(&mut log);
            }
            opened += u64::from(exercise::exercise(log, &options(&fixture, &mut random)));
        }
        assert!(opened >= cases / 3, "only {opened} mutations of {name} reached the queries");
    }
}

#[test]
fn closed_logs() {
    fuzz("v1", &["coarse.fdr", "count.fdr", "ring.fdr", "rust.fdr", "watched.fdr"]);
}

#[test]
fn compressed_logs() {
    fuzz("v1", &["compressed.fdr"]);
}

#[test]
fn live_logs() {
    fuzz("v1", &["count-killed.fdr", "ring-killed.fdr", "stream-killed.fdr"]);
}

#[test]
fn xray_logs() {
    let names = [
        "clang19-basic.xray",
        "clang19-fdr-custom.xray",
        "clang19-fdr-threads.xray",
        "clang19-fdr-typed.xray",
        "clang19-fdr-wrap.xray",
    ];
    fuzz("xray", &names);
}
