//! `fdr info BINARY`: what is instrumented in an executable or a shared library, and what to do if
//! nothing is.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fdr_core::Reason;
use fdr_core::lines::{END_SUFFIX, GCC_COUNTERS, LLVM_COUNTERS};
use fdr_core::names::demangle;
use fdr_patch::Reach;
use fdr_reader::text::{count, printable};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol};

use crate::ui;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Whether `path` is a regular file that begins as ELF files do. A pipe is left unread.
pub fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}

/// Describes the ELF file at `path`.
pub fn run(path: &Path) -> Result<()> {
    let name = path.display().to_string();
    let name = printable(&name);
    let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let lines = describe(&bytes).with_context(|| format!("cannot inspect {name}"))?;
    ui::output::write(None, |out| Ok(writeln!(out, "{name}\n  {}", lines.join("\n  "))?))
}

fn describe(bytes: &[u8]) -> Result<Vec<String>> {
    let elf = Elf::parse(bytes).context("it is not a sound ELF file for x86-64")?;
    if !matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic) {
        bail!("it is not linked; name an executable or a shared library");
    }
    let found = fdr_patch::inspect(bytes)?;
    let has_sites = elf.sections().any(|section| {
        section.size() > 0 && section.name().is_ok_and(|name| name.contains("FDR_SITES"))
    });

    let mut lines = Vec::new();
    if found.sled_functions > 0 {
        let functions = count(found.sled_functions as u64, "function");
        lines.push(format!("{functions} with {}", count(found.call_sleds as u64, "sled")));
    }
    if found.event_sleds > 0 {
        lines.push(count(found.event_sleds as u64, "event sled"));
    }
    if found.hooked_functions > 0 {
        let functions = count(found.hooked_functions as u64, "function");
        lines.push(format!("{functions} with -finstrument-functions hooks"));
    }
    let has_lines = |name: &&str| {
        let is_linked = elf.section_by_name(&format!("{name}{END_SUFFIX}")).is_some();
        is_linked && elf.section_by_name(name).is_some_and(|counters| counters.size() > 0)
    };
    if [GCC_COUNTERS, LLVM_COUNTERS].iter().any(has_lines) {
        lines.push("line counters".into());
    }
    let needs_patcher = !lines.is_empty();
    if has_sites {
        lines.push("Rust functions with #[instrument]".into());
    }
    if lines.is_empty() {
        let mut lines = detours(bytes)?;
        lines.splice(1..1, advice(&elf));
        return Ok(lines);
    }

    lines.extend(by_reason(fdr_patch::left_alone(bytes)?));
    let has_symbols = elf.symbol_table().is_some();
    if elf.symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok("fdr_start")) {
        lines.push("libfdr is linked in".into());
    } else if needs_patcher && has_symbols && is_static(&elf) {
        lines.push("it is static and has no recorder, so it cannot be recorded".into());
        lines.push("link it with `fdr cc`, which adds libfdr.a".into());
    }
    if needs_patcher && !has_symbols {
        lines.push("it is stripped: only exported functions have their names in it".into());
    }
    if !needs_patcher {
        lines.extend(detours(bytes)?);
    }
    Ok(lines)
}

/// What `fdr record --patch` would record.
fn detours(bytes: &[u8]) -> Result<Vec<String>> {
    let (all, left_alone) = match fdr_patch::reach(bytes)? {
        Reach::Nothing(why) => {
            return Ok(vec![format!("`fdr record --patch` cannot record it: {why}")]);
        }
        Reach::Functions(all, left_alone) => (all, left_alone),
    };
    let share = ui::unpatched::share(all - left_alone.len(), all);
    Ok([
        vec![format!("`fdr record --patch` records {share}, with no rebuild")],
        by_reason(left_alone),
    ]
    .concat())
}

/// The functions that will not be patched, under a line for each reason.
fn by_reason(mut functions: Vec<(String, Reason)>) -> Vec<String> {
    functions.sort_by_key(|(_, reason)| *reason);
    let mut lines = Vec::new();
    for group in functions.chunk_by(|one, other| one.1 == other.1) {
        lines.push(format!("{} left alone: {}", count(group.len() as u64, "function"), group[0].1));
        for (symbol, _) in group {
            lines.push(format!("  {}", printable(&demangle(symbol))));
        }
    }
    lines
}

/// Whether it is an executable that runs without the dynamic linker.
fn is_static(elf: &Elf) -> bool {
    let is_interpreter =
        |header: &_| ProgramHeader::p_type(header, LittleEndian) == object::elf::PT_INTERP;
    elf.entry() != 0
        && elf.imports().is_ok_and(|imports| imports.count() == 0)
        && !elf.elf_program_headers().iter().any(is_interpreter)
}

fn advice(elf: &Elf) -> Vec<String> {
    let comment = elf.section_by_name(".comment").and_then(|section| section.data().ok());
    let mut advice = vec!["nothing is instrumented"];
    if elf.sections().next().is_none() {
        advice.push("its section headers are gone, and with them any sled table; keep them");
    } else if String::from_utf8_lossy(comment.unwrap_or_default()).contains("rustc") {
        advice.push("build it with `fdr cargo build`, or mark functions with #[instrument]");
    } else {
        advice
            .push("compile and link it with `fdr cc`, as in CC=\"fdr cc gcc\" CXX=\"fdr cc g++\"");
    }
    if elf.section_by_name(".note.gnu.gold-version").is_some() {
        advice.push("gold drops the sled table under --gc-sections; link with bfd or lld");
    }
    if !is_static(elf) {
        advice.push("the instrumented libraries that it loads can be recorded as it is");
    }
    advice.into_iter().map(Into::into).collect()
}
