//! `--lines`: the compilers' counters in the log, held against the compilers' own tools.

mod compilers;
mod lifetime;
mod own_code;
mod reports;

use std::collections::BTreeMap;

use super::*;

const COMPILERS: [&str; 2] = ["gcc", "clang-19"];

/// The count of each line, and the sum of its branches, by file name and line.
type Counts = BTreeMap<(String, u32), (u64, u64)>;

fn parse_lcov(text: &str) -> Counts {
    let mut counts = Counts::new();
    let mut file = "";
    for (tag, rest) in text.lines().filter_map(|line| line.split_once(':')) {
        let fields: Vec<_> = rest.split(',').collect();
        if tag == "SF" {
            file = rest.rsplit('/').next().unwrap();
        } else if tag == "DA" || tag == "BRDA" {
            let sums = counts.entry((file.into(), fields[0].parse().unwrap())).or_default();
            match fields[..] {
                [_, count] => sums.0 += count.parse::<u64>().unwrap(),
                [.., "-"] => {}
                [.., taken] => sums.1 += taken.parse::<u64>().unwrap(),
                [] => unreachable!(),
            }
        }
    }
    counts
}

/// What `fdr coverage` says, given its arguments.
#[track_caller]
fn counts(dir: &Dir, arguments: &str) -> Counts {
    parse_lcov(&dir.sh(&format!("fdr coverage {arguments} --format lcov")).ok().stdout)
}

/// The count of the line of `file` that has `text`.
#[track_caller]
fn count_of(dir: &Dir, logs: &str, file: &str, text: &str) -> u64 {
    let line = dir.read(file).lines().position(|line| line.contains(text)).unwrap() as u32 + 1;
    counts(dir, logs)[&(file.rsplit('/').next().unwrap().into(), line)].0
}

/// A directory with `app`, built from `source` with `--lines`.
fn lined(compiler: &str, source: &str) -> Dir {
    let dir = Dir::new();
    dir.compile(&format!("--lines {compiler} -pthread"), "app.c", &format!("{PRELUDE}{source}"));
    dir
}
