//! Why a process cannot be attached to, each with the cure.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use anyhow::{Error, Result, anyhow, bail, ensure};
use fdr_patch::program::Program;
use rustix::thread::{CapabilitySet, capabilities};

use crate::process::{Process, Task};

const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";
const AS_ROOT: &str =
    "run fdr as root, or give it CAP_SYS_PTRACE; in Docker, add --cap-add SYS_PTRACE";

/// What decides whether one process may trace another.
struct Rights {
    has_capability: bool,
    is_same_user: bool,
    is_dumpable: bool,
    yama: u8,
}

impl Rights {
    fn over(task: Task) -> Rights {
        let (user, group) =
            (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let are_all = |name, own: u32| {
            let ids = task.status(name).unwrap_or_default();
            ids.split_whitespace().all(|id| id.parse() == Ok(own))
        };
        Rights {
            has_capability: capabilities(None)
                .is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_PTRACE)),
            is_same_user: are_all("Uid", user) && are_all("Gid", group),
            is_dumpable: fs::metadata(task.path("mem")).is_ok_and(|file| file.uid() == user),
            yama: fs::read_to_string(YAMA)
                .ok()
                .and_then(|scope| scope.trim().parse().ok())
                .unwrap_or(0),
        }
    }

    fn lack(&self) -> String {
        match *self {
            Rights { yama: 3.., .. } => format!(
                "Yama forbids all attaching until the next boot, since {YAMA} is 3; start the program under \
                 `fdr record`"
            ),
            Rights { has_capability: true, .. } => {
                "a security module or fdr's own seccomp filter forbids \
                 ptrace; run fdr outside its sandbox, or start the program under `fdr record`"
                    .into()
            }
            Rights { is_same_user: false, .. } => {
                format!("it belongs to another user or group; {AS_ROOT}")
            }
            Rights { is_dumpable: false, .. } => {
                format!("it has made itself not dumpable; {AS_ROOT}")
            }
            Rights { yama: scope @ 1.., .. } => {
                format!("Yama forbids it, since {YAMA} is {scope}; set that to 0, or {AS_ROOT}")
            }
            _ => format!(
                "it has a capability that fdr lacks, or a sandbox forbids ptrace; {AS_ROOT}"
            ),
        }
    }
}

/// Explains why a thread could not be traced, or its memory not be opened.
pub fn explain(task: Task, error: io::Error) -> Error {
    if error.kind() != io::ErrorKind::PermissionDenied {
        return error.into();
    }
    match task.tracer() {
        Some(tracer) => traced_by(tracer),
        None => anyhow!(Rights::over(task).lack()),
    }
}

pub fn traced_by(tracer: Task) -> Error {
    let pid = Process::of(tracer.0).map_or(tracer.0, |process| process.pid);
    anyhow!(
        "process {pid} ({:?}) is tracing it, and it can have only one tracer; detach that first",
        tracer.name()
    )
}

/// Refuses a process whose limits might end it for want of memory in the analysis.
pub fn check_headroom(process: Process, log_len: u64) -> Result<()> {
    /// For libfdr and the agent's stack.
    const FIXED: u64 = 16 << 20;
    const PER_BYTE_OF_CODE: u64 = 12;
    /// glibc reserves that for the agent's `malloc`.
    const ARENA: u64 = 64 << 20;
    let Some(task) = process.living_thread() else { return Ok(()) };
    let maps = task.maps()?;
    let code = maps.iter().filter(|one| one.is_code && one.file.1 != 0);
    let data = FIXED
        + PER_BYTE_OF_CODE * code.map(|one| one.addresses.end - one.addresses.start).sum::<u64>();
    for (limit, option, usage, needed) in [
        ("Max data size", "data", "VmData", data),
        ("Max address space", "as", "VmSize", data + ARENA + log_len),
    ] {
        let used =
            task.status(usage).and_then(|used| used.strip_suffix(" kB")?.parse::<u64>().ok());
        let wanted = needed + 1024 * used.unwrap_or(0);
        ensure!(
            task.limit(limit).is_none_or(|limit| limit >= wanted),
            "its limit on memory leaves too little room; `prlimit --pid {} --{option}={wanted}` raises it",
            process.pid
        );
    }
    Ok(())
}

/// Looks at what kind of program a thread runs. `has_libc` says whether glibc is loaded.
pub fn check_program(task: Task, has_libc: bool) -> Result<()> {
    const CLASS: usize = 4;
    let features = task.status("x86_Thread_features").unwrap_or_default();
    ensure!(
        !features.contains("shstk"),
        "it has a shadow stack, on which no call can be made for it; start it under `fdr record --patch`"
    );
    if has_libc {
        return Ok(());
    }
    let file = fs::read(task.path("exe")).map_err(|error| explain(task, error))?;
    let program = Program::of(&file);
    if file.get(CLASS) == Some(&object::elf::ELFCLASS32.0) {
        bail!("it is a 32-bit program, and fdr records only 64-bit ones; build it for 64 bits");
    } else if program.is_static {
        bail!(
            "it is static, so libfdr cannot be loaded beside it; link it dynamically, or build it with `fdr cc` and start it under `fdr record`"
        );
    } else if program.has_foreign_libc {
        bail!("it runs on musl or another C library, and libfdr needs glibc; build it for glibc");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_that_no_other_cure_would_lift_is_named() {
        let plain =
            Rights { has_capability: false, is_same_user: true, is_dumpable: true, yama: 0 };
        for (rights, cause) in [
            (Rights { yama: 1, ..plain }, "ptrace_scope is 1; set that to 0"),
            (Rights { yama: 2, ..plain }, "ptrace_scope is 2; set that to 0"),
            (Rights { yama: 3, has_capability: true, ..plain }, "until the next boot"),
            (Rights { yama: 1, is_same_user: false, ..plain }, "another user"),
            (Rights { yama: 1, is_dumpable: false, ..plain }, "not dumpable"),
            (Rights { yama: 1, has_capability: true, ..plain }, "security module"),
            (plain, "CAP_SYS_PTRACE"),
        ] {
            assert!(rights.lack().contains(cause), "{}", rights.lack());
        }
    }
}
