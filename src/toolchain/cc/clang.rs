//! Sleds and line counters for clang, which has options for them.

use std::ffi::OsString;

use super::compiler::Compiler;
use super::line::{Goal, Line};

/// The flags that make clang emit sleds. With `xray`, the user's flags choose the functions.
pub fn flags(
    compiler: &Compiler,
    line: &Line,
    xray: bool,
    min_instructions: Option<u32>,
) -> Vec<OsString> {
    let mut flags = Vec::new();
    if line.patchable_entries && !line.hooks {
        // Their NOPs take the place of the entry sled, and belong to another patcher.
        flags.push("-finstrument-functions-after-inlining".into());
    } else if !line.hooks {
        if !xray {
            flags.extend(["-fxray-instrument", "-fxray-instruction-threshold=1"].map(Into::into));
        }
        if let Some(count) = min_instructions {
            flags.push(format!("-fxray-instruction-threshold={}", count.max(1)).into());
            flags.push("-fxray-ignore-loops".into());
        }
    }
    // All that clang links into a library is the constructor that registers it, for -fxray-shared.
    let may_register = xray && line.goal == Goal::Library;
    if matches!(line.goal, Goal::Executable | Goal::Library | Goal::Partial) && !may_register {
        // Each clang knows one of the two spellings.
        let new = "-fno-xray-link-deps";
        flags.push(if compiler.accepts(new) { new } else { "-fnoxray-link-deps" }.into());
    }
    flags
}

/// The flags that make clang emit line counters, without the runtime that would write them to a file.
pub fn line_flags(line: &Line) -> Vec<OsString> {
    let mut flags = vec!["-fprofile-instr-generate", "-fcoverage-mapping"];
    // A counter that stayed in a register during a loop would be lost at a kill.
    flags.extend(["-mllvm", "-disable-licm-promotion"]);
    if matches!(line.goal, Goal::Executable | Goal::Library | Goal::Partial) {
        if line.own_gcov {
            // The user's counters need their part of the runtime, and this keeps the other from starting.
            flags.push("-Wl,--defsym=__llvm_profile_runtime=0");
        } else {
            flags.push("-noprofilelib");
        }
    }
    flags.into_iter().map(Into::into).collect()
}

/// Keeps clang from warning when it has no use for `flags`, as with assembly input.
pub fn maybe_unused(mut flags: Vec<OsString>) -> Vec<OsString> {
    flags.insert(0, "--start-no-unused-arguments".into());
    flags.push("--end-no-unused-arguments".into());
    flags
}
