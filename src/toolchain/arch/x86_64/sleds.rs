//! Turns the hook calls in gcc's assembly into XRay sleds and their table.
//!
//! What the patcher relies on:
//! - A sled is 11 bytes long and 2-byte aligned. At every sled the stack pointer is the one at the
//!   function's entry, so no unwind information has to change.
//! - A function's table entries are adjacent, its entry sled first, and cover its cold part. They
//!   are tied to the function's section and group, so the linker keeps or drops them together.
//! - A function has all its sleds or none, and no hook call is left.
//!
//! Inline assembly is the user's and passes through unread. Sleds are written as bytes, which read
//! the same in AT&T and Intel syntax.

use fdr_core::sled_map::{Kind, SECTION, VERSION};

/// `jmp .+11`, then a 9-byte NOP.
const JUMP_SLED: &str = "0xeb,0x09,0x66,0x0f,0x1f,0x84,0x00,0x00,0x02,0x00,0x00";
/// `ret`, then a 10-byte NOP.
const RETURN_SLED: &str = "0xc3,0x2e,0x66,0x0f,0x1f,0x84,0x00,0x00,0x02,0x00,0x00";
/// The most instructions that gcc spends on an entry hook, which it does for large PIC code.
const LONGEST_HOOK: usize = 6;

/// What becomes of a line.
#[derive(Clone, Copy, PartialEq)]
enum Edit {
    Keep,
    Remove,
    /// Replaced by a sled, or removed if the function gets none.
    Hook(Kind),
    /// A `ret` that the sled before it includes.
    Absorbed,
}

struct Line<'a> {
    raw: &'a [u8],
    /// Without indentation and comment. Empty for inline assembly.
    code: &'a str,
    indented: bool,
    inline: bool,
    edit: Edit,
}

impl Line<'_> {
    /// The mnemonic and operands, without the `1:` that gcc puts before an entry hook.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.code.strip_prefix("1:").unwrap_or(self.code).split_ascii_whitespace()
    }

    fn mnemonic(&self) -> Option<&str> {
        let is_statement = self.indented || self.code.starts_with("1:");
        let first = self.words().next()?;
        (is_statement && !first.starts_with('.')).then_some(first)
    }

    /// Whether one of the operands has this symbol, and not just a longer name that holds it.
    fn names(&self, symbol: &str) -> bool {
        let is_in_name = |c: char| c.is_alphanumeric() || "_.$".contains(c) || !c.is_ascii();
        // AT&T syntax puts `$` before an immediate.
        self.code.split(|c| !is_in_name(c)).any(|name| name.trim_start_matches('$') == symbol)
    }

    /// Whether this is `mnemonic %r10` in either syntax.
    fn on_r10(&self, mnemonic: &str) -> bool {
        self.code.starts_with(mnemonic) && self.code.ends_with("r10")
    }
}

/// Returns `assembly` with sleds in each function of at least `min_instructions` instructions.
pub fn rewrite(assembly: &[u8], min_instructions: u32) -> Vec<u8> {
    let mut lines = lines(assembly);
    let mut out = Vec::with_capacity(assembly.len() + assembly.len() / 4);
    let mut bounds = function_labels(&lines);
    bounds.push(lines.len());
    out.extend(lines[..bounds[0]].iter().flat_map(|line| line.raw));
    for (id, pair) in bounds.windows(2).enumerate() {
        let function = &mut lines[pair[0]..pair[1]];
        let has_entry = mark_entry(function);
        mark_exits(function);
        let wanted = has_entry && deserves_sleds(function, min_instructions);
        emit(function, wanted.then_some(id), &mut out);
    }
    out
}

fn lines(assembly: &[u8]) -> Vec<Line<'_>> {
    let mut inline = false;
    let mut lines = Vec::new();
    for raw in assembly.split_inclusive(|&byte| byte == b'\n') {
        match raw.trim_ascii_end() {
            b"#APP" => inline = true,
            b"#NO_APP" => inline = false,
            _ => {}
        }
        let code = if inline { "" } else { code_of(raw) };
        lines.push(Line { raw, code, indented: raw.starts_with(b"\t"), inline, edit: Edit::Keep });
    }
    lines
}

/// A line up to its comment, or to its first byte that is not UTF-8.
fn code_of(raw: &[u8]) -> &str {
    let text = raw.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    text.split_once('#').map_or(text, |(code, _)| code).trim_ascii()
}

/// The indices of the labels at which functions begin. A cold part, `NAME.cold` or `NAME.cold.N`,
/// follows its function directly and counts as part of it.
fn function_labels(lines: &[Line]) -> Vec<usize> {
    let mut labels = Vec::new();
    let mut announced = None;
    for (at, line) in lines.iter().enumerate() {
        if let Some(operands) = line.code.strip_prefix(".type") {
            announced = operands.strip_suffix(", @function").map(str::trim_ascii);
        } else if let Some(name) = announced
            && line.code.strip_suffix(':') == Some(name)
        {
            announced = None;
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            if !stem.ends_with(".cold") {
                labels.push(at);
            }
        }
    }
    labels
}

/// Marks the entry hook, and returns whether there is one.
fn mark_entry(function: &mut [Line]) -> bool {
    let names_hook = |line: &Line| line.mnemonic().is_some() && line.names("__fentry__");
    let Some(named) = function.iter().position(names_hook) else { return false };
    let is_call = |line: &Line| line.mnemonic() == Some("call");
    let Some(last) = (named..function.len()).take(LONGEST_HOOK).find(|&at| is_call(&function[at]))
    else {
        return false;
    };
    let labelled = |&at: &usize| function[at].code.starts_with("1:");
    let first = (0..=named).rev().take(LONGEST_HOOK).find(labelled).unwrap_or(named);
    for line in &mut function[first..=last] {
        line.edit = Edit::Remove;
    }
    function[first].edit = Edit::Hook(Kind::Entry);

    // A nested function saves its static chain around the hook. A sled preserves it anyway.
    let push = function[..first].iter().rposition(|line| line.on_r10("push"));
    let pop = next_instruction(function, last).filter(|&at| function[at].on_r10("pop"));
    if let (Some(push), Some(pop)) = (push, pop) {
        function[push].edit = Edit::Remove;
        function[pop].edit = Edit::Remove;
    }
    true
}

fn mark_exits(function: &mut [Line]) {
    for at in 0..function.len() {
        if !function[at].words().eq(["call", "__return__"]) {
            continue;
        }
        let is = |at: usize, words: &[&str]| {
            function.get(at).is_some_and(|line| line.words().eq(words.iter().copied()))
        };
        // -mharden-sls wants its trap directly after the `ret`.
        if (is(at + 1, &["ret"]) || is(at + 1, &["rep", "ret"])) && !is(at + 2, &["int3"]) {
            function[at].edit = Edit::Hook(Kind::Exit);
            function[at + 1].edit = Edit::Absorbed;
        } else {
            function[at].edit = Edit::Hook(Kind::Tail);
        }
    }
}

fn next_instruction(function: &[Line], after: usize) -> Option<usize> {
    (after + 1..function.len()).find(|&at| function[at].mnemonic().is_some())
}

/// Naked functions and interrupt handlers return without a hook, and would look as if they never
/// did.
fn deserves_sleds(function: &[Line], min_instructions: u32) -> bool {
    let own = || {
        let own = function.iter().filter(|line| matches!(line.edit, Edit::Keep | Edit::Absorbed));
        own.filter_map(Line::mnemonic)
    };
    let naked = function.iter().any(|line| line.inline)
        && own().any(|mnemonic| mnemonic == "ud2")
        && own().all(|mnemonic| ["endbr64", "nop", "ud2"].contains(&mnemonic));
    let interrupt = own().any(|mnemonic| ["iretq", "uiret"].contains(&mnemonic));
    !naked && !interrupt && own().count() >= min_instructions as usize
}

/// Writes a function: with sleds whose labels carry `id`, or without any.
fn emit(function: &[Line], id: Option<usize>, out: &mut Vec<u8>) {
    let mut sleds = 0;
    for (at, line) in function.iter().enumerate() {
        // -mrecord-mcount and -mrecord-return refer to this label.
        if line.edit != Edit::Keep && line.code.starts_with("1:") {
            out.extend(b"1:\n");
        }
        match (line.edit, id) {
            (Edit::Keep, _) | (Edit::Absorbed, None) => out.extend(line.raw),
            (Edit::Hook(kind), Some(id)) => {
                if kind == Kind::Entry {
                    // Here, the current section and group are the function's.
                    out.extend(table(function, id).bytes());
                }
                let bytes = if kind == Kind::Exit { RETURN_SLED } else { JUMP_SLED };
                out.extend(format!("\t.p2align 1\n.Lfdr{id}_{sleds}:\n\t.byte {bytes}\n").bytes());
                sleds += 1;
            }
            _ => {}
        }
        // The function's own symbol may be interposed, or resolve to another file's copy.
        if at == 0
            && let Some(id) = id
        {
            out.extend(format!(".Lfdr{id}:\n").bytes());
        }
    }
}

/// The function's entries in the sled map.
fn table(function: &[Line], id: usize) -> String {
    let mut table = format!("\t.pushsection {SECTION},\"ao?\",@progbits,.Lfdr{id}\n");
    let kinds = function.iter().filter_map(|line| match line.edit {
        Edit::Hook(kind) => Some(kind as u8),
        _ => None,
    });
    for (sled, kind) in kinds.enumerate() {
        table += &format!("\t.quad .Lfdr{id}_{sled}-.\n\t.quad .Lfdr{id}-.\n");
        table += &format!("\t.byte {kind},0,{VERSION}\n\t.zero 13\n");
    }
    table + "\t.popsection\n"
}
