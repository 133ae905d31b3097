//! Takes libgcov out of gcc's assembly, and gathers the line counters in one section.
//!
//! An object file then needs nothing of libgcov, so the program writes no file of its own. All of this is the same
//! on any CPU.

use fdr_core::lines::{GCC_COUNTERS, GCC_UNITS};

/// The start of the symbol of a function's counters.
const COUNTERS: &str = "__gcov0.";
/// What gcc calls in place of these functions of libc, with `__gcov_` in front.
const WRAPPED: [&str; 7] = ["fork", "execl", "execlp", "execle", "execv", "execvp", "execve"];

/// Returns the changed assembly.
pub fn rewrite(assembly: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(assembly.len());
    let mut is_in_counters = false;
    for raw in assembly.split_inclusive(|&byte| byte == b'\n') {
        // Under a sanitizer, counters are a label and zeros in whatever section is open.
        let is_label = raw.starts_with(COUNTERS.as_bytes()) && raw.trim_ascii_end().ends_with(b":");
        if is_in_counters && !raw.trim_ascii_start().starts_with(b".zero") {
            out.extend(b"\t.popsection\n");
            is_in_counters = false;
        }
        if is_label {
            out.extend(format!("\t.pushsection {}\n\t.balign 32\n", section()).bytes());
            is_in_counters = true;
        }
        match str::from_utf8(raw).ok().and_then(replacement) {
            Some(text) => out.extend(text.bytes().chain([b'\n'])),
            None => out.extend(raw),
        }
    }
    out
}

fn section() -> String {
    format!("{GCC_COUNTERS},\"aw\",@progbits")
}

/// What a line becomes, unless it stays.
fn replacement(line: &str) -> Option<String> {
    if !line.contains("gcov") {
        return None;
    }
    let section = section();
    let (mnemonic, operands) = line.trim().split_once(['\t', ' '])?;
    let mut operands = operands.trim().split(',');
    let first = operands.next()?;
    match mnemonic {
        ".comm" | ".largecomm" if first.starts_with(COUNTERS) => {
            let (len, alignment) = (operands.next()?, operands.next()?.trim_end());
            Some(format!(
                "\t.pushsection {section}\n\t.balign {alignment}\n{first}:\n\t.zero {len}\n\t.popsection"
            ))
        }
        // Under -fdata-sections, which the spec file turns on for the link-time optimizer.
        ".section" if first.contains(&format!("bss.{COUNTERS}")) => {
            Some(format!("\t.section {section}"))
        }
        // Nothing refers to the list of units, so it needs the flag that keeps a section.
        ".section" if first == GCC_UNITS => Some(format!("\t.section {GCC_UNITS},\"awR\"")),
        ".quad" if first.starts_with("__gcov_merge_add") => Some("\t.quad 0".into()),
        ".string" | ".ascii" | ".file" => None,
        _ => unwrapped(line.trim_end()),
    }
}

/// The line with libc's function in place of libgcov's, if it names one of those.
fn unwrapped(line: &str) -> Option<String> {
    let (before, after) = line.split_once("__gcov_")?;
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
    let name = after.split(|c| !is_in_name(c)).next()?;
    (WRAPPED.contains(&name) && !before.ends_with(is_in_name)).then(|| format!("{before}{after}"))
}
