//! Finds out whether a thread's seccomp filters would kill the program for a system call of ours.

use std::collections::HashSet;
use std::io;

use anyhow::{Result, bail};
use libc::{c_long, sock_filter};

use super::arch::calls;
use super::tracee::Tracee;
use crate::process::Task;

const CURE: &str = "start it under `fdr record`, which needs fewer calls once the program runs";

/// How many filters a thread has.
pub fn filters(task: Task) -> Result<usize> {
    match task.status("Seccomp").as_deref() {
        Some("1") => bail!("it is in seccomp's strict mode, which would kill it; {CURE}"),
        Some("2") => {
            Ok(task.status("Seccomp_filters").and_then(|count| count.parse().ok()).unwrap_or(1))
        }
        _ => Ok(0),
    }
}

/// Whether some arguments would make `filter` kill or trap at a call.
fn may_kill(filter: &[sock_filter], call: c_long) -> bool {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K,
        BPF_LD, BPF_RET,
    };
    const CLASS: u32 = 7;
    let fatal =
        [libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_KILL_THREAD, libc::SECCOMP_RET_TRAP];
    // Each is the index of an instruction, and the accumulator if that is known.
    let mut paths: Vec<(usize, Option<u32>)> = vec![(0, None)];
    let mut seen = HashSet::new();
    while let Some((index, known)) = paths.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = filter.get(index) else { return true };
        if !seen.insert((index, known)) {
            continue;
        }
        let (code, next) = (u32::from(code), index + 1);
        match code & CLASS {
            BPF_RET
                if code != BPF_RET | BPF_K
                    || fatal.contains(&(k & libc::SECCOMP_RET_ACTION_FULL)) =>
            {
                return true;
            }
            BPF_RET => {}
            BPF_LD if code == BPF_LD | BPF_ABS && k == 0 => paths.push((next, Some(call as u32))),
            BPF_LD if code == BPF_LD | BPF_ABS && k == 4 => {
                paths.push((next, Some(calls::ARCHITECTURE)))
            }
            BPF_ALU if code == BPF_ALU | BPF_AND | BPF_K => {
                paths.push((next, known.map(|value| value & k)))
            }
            BPF_JMP if code == BPF_JMP | BPF_JA => paths.push((next + k as usize, known)),
            BPF_JMP => {
                let is_taken = known.and_then(|value| match code & !CLASS {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                for (way, distance) in [(true, jt), (false, jf)] {
                    if is_taken != Some(!way) {
                        paths.push((next + usize::from(distance), known));
                    }
                }
            }
            _ => paths.push((next, None)),
        }
    }
    false
}

/// Refuses a stopped thread that might be killed. Says whether it may also pause the other threads.
pub fn check(tracee: &Tracee) -> Result<bool> {
    let mut all = Vec::new();
    loop {
        match tracee.filter(all.len()) {
            Ok(filter) => all.push(filter),
            Err(error) if error.kind() == io::ErrorKind::NotFound => break,
            // No more than we have ourselves: they are the container's, and we live under them.
            Err(_) if filters(tracee.task)? <= filters(Task::own())? => {
                return Ok(true);
            }
            Err(_) => bail!(
                "it has a seccomp filter that may kill it; to read that, fdr needs CAP_SYS_ADMIN and no filter of \
                 its own; or {CURE}"
            ),
        }
    }
    let fatal = |calls: &[(c_long, &'static str)]| {
        let fatal =
            calls.iter().filter(|(call, _)| all.iter().any(|filter| may_kill(filter, *call)));
        fatal.map(|(_, name)| name.trim_start_matches("SYS_")).collect::<Vec<_>>()
    };
    let names = fatal(calls::NEEDED);
    if !names.is_empty() {
        bail!("its seccomp filter may kill it for {}; allow that, or {CURE}", names.join(", "));
    }
    Ok(fatal(calls::FOR_PAUSES).is_empty())
}
