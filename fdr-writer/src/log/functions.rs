//! The function table, and the commands that `fdr enable` and `fdr disable` leave in it.

use std::borrow::Cow;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use fdr_core::FunctionId;
use fdr_core::block::BlockKind;
use fdr_core::names::Glob;
use fdr_core::table::{Function, Object, Span};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Log;
use super::tables::{Block, RULE, span_after};
use crate::sys::mapping;

const FUNCTION_WORDS: usize = size_of::<Function>() / 8;

/// Makes a symbol readable.
pub type Demangle = fn(&str) -> Cow<'_, str>;

/// A file that holds instrumented functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectFile {
    /// An [`Object`] kind.
    pub kind: u32,
    /// Its absolute path.
    pub path: PathBuf,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// Its size.
    pub size: u64,
    /// Its modification time, in nanoseconds since 1970.
    pub modified: u64,
}

impl ObjectFile {
    /// Describes a file by its metadata, if that could be had.
    pub fn new(
        kind: u32,
        path: PathBuf,
        build_id: Vec<u8>,
        metadata: Option<std::fs::Metadata>,
    ) -> Self {
        let nanos = |file: &std::fs::Metadata| {
            (file.mtime() as u64).wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec() as u64)
        };
        let (size, modified) = metadata.map_or((0, 0), |file| (file.len(), nanos(&file)));
        ObjectFile { kind, path, build_id, size, modified }
    }
}

/// A function to add to the table. The fields are those of [`Function`].
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "see `Function`")]
pub struct FunctionInfo<'a> {
    pub address: u64,
    pub name: &'a [u8],
    pub file: &'a [u8],
    pub arguments: &'a [u8],
    pub line: u32,
    pub flags: u32,
}

/// What an outside command asks of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Off, until the next command.
    Pause = 1,
    /// On, whatever turned it off.
    Enable = 2,
    /// On, if it is paused.
    Resume = 3,
}

impl Command {
    /// The command in the low bits of a function's [`Functions::command`].
    pub fn from_bits(bits: u16) -> Option<Command> {
        [None, Some(Command::Pause), Some(Command::Enable), Some(Command::Resume)]
            [usize::from(bits & 3)]
    }
}

/// A command as the log keeps it, for objects that are loaded later.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Rule {
    /// What [`Functions::command`] gives for the functions that it selects.
    bits: u64,
    glob: Span,
}

/// One object's part of the function table.
#[derive(Clone, Copy)]
pub struct Functions<'a> {
    block: Block<'a>,
    entries: &'a [[AtomicU64; FUNCTION_WORDS]],
    pub first: FunctionId,
}

impl<'a> Functions<'a> {
    fn of(block: Block<'a>) -> Self {
        let object: Object = block.front();
        let words =
            block.body.get(object.functions.offset.get() as usize / 8..).unwrap_or_default();
        let words = words.get(..object.functions.len.get() as usize / 8).unwrap_or_default();
        Functions {
            block,
            entries: words.as_chunks().0,
            first: FunctionId(object.first_function.get()),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    fn describes(&self, file: &ObjectFile) -> bool {
        let object: Object = self.block.front();
        (object.kind.get(), object.file_size.get(), object.modified.get())
            == (file.kind, file.size, file.modified)
            && self.block.span(object.path) == file.path.as_os_str().as_bytes()
            && self.block.span(object.build_id) == file.build_id
    }

    /// A function's readable name.
    pub fn name(&self, index: usize, demangle: Demangle) -> String {
        let function: Function = mapping::load(&self.entries[index]);
        demangle(&String::from_utf8_lossy(&self.block.span(function.name))).into_owned()
    }

    /// The word whose high half is a function's flags.
    fn flags_word(&self, index: usize) -> Option<&'a AtomicU64> {
        self.entries.get(index)?.last()
    }

    /// A function's flags. Signal-safe.
    pub fn flags(&self, index: usize) -> u32 {
        // Commands are published by the count in `Control::commands`.
        self.flags_word(index).map_or(0, |word| (word.load(Relaxed) >> 32) as u32)
    }

    /// The last command for a function, with enough of its number to tell it from the one before.
    pub fn command(&self, index: usize) -> u16 {
        (self.flags(index) >> 16) as u16
    }

    /// Says that a function's count is a lower bound. Signal-safe.
    pub fn mark_inexact(&self, index: usize) {
        if self.flags(index) & Function::INEXACT == 0 {
            // Readers only need it to be there by the time that they look.
            self.flags_word(index)
                .inspect(|word| _ = word.fetch_or(u64::from(Function::INEXACT) << 32, Relaxed));
        }
    }

    /// The functions that a glob selects.
    pub fn matching(&self, glob: &Glob, demangle: Demangle) -> impl Iterator<Item = usize> {
        let all = glob.to_string() == "*";
        (0..self.len()).filter(move |&index| {
            self.flags(index) & Function::HIDDEN == 0
                && (all || glob.matches(&self.name(index, demangle)))
        })
    }

    fn give_command(&self, rule: Block<'_>, demangle: Demangle) -> usize {
        let Rule { bits, glob } = rule.front();
        let glob = Glob::new(&String::from_utf8_lossy(&rule.span(glob)));
        let set = |word: u64| Some(word << 16 >> 16 | bits << 48);
        let words = self.matching(&glob, demangle).filter_map(|index| self.flags_word(index));
        // `Log::command` publishes these.
        words.inspect(|word| _ = word.fetch_update(Relaxed, Relaxed, set)).count()
    }
}

impl Log {
    /// Every object's functions. Signal-safe.
    pub fn objects(&self) -> impl Iterator<Item = Functions<'_>> {
        self.blocks(BlockKind::OBJECT).map(Functions::of)
    }

    /// Says that every count is a lower bound. Signal-safe.
    pub fn mark_all_inexact(&self) {
        for object in self.objects() {
            for index in 0..object.len() {
                object.mark_inexact(index);
            }
        }
    }

    /// The functions of a file that this or another process has added.
    pub fn find_object(&self, file: &ObjectFile, count: usize) -> Option<Functions<'_>> {
        self.objects().find(|object| object.len() == count && object.describes(file))
    }

    /// Adds an object and gives its functions their ids.
    pub fn add_object(
        &self,
        file: &ObjectFile,
        functions: &[FunctionInfo<'_>],
        demangle: Demangle,
    ) -> io::Result<Functions<'_>> {
        let count = u32::try_from(functions.len()).unwrap_or(u32::MAX);
        // Ids only have to be unique.
        let taken = self.control().functions.fetch_update(Relaxed, Relaxed, |taken| {
            taken.checked_add(count).filter(|&last| last <= FunctionId::MAX.0)
        });
        let too_many = |_| {
            io::Error::other(format!("a recording holds at most {} functions", FunctionId::MAX.0))
        };
        let first = taken.map_err(too_many)? + 1;

        let entries = span_after::<Object>(functions.len() * size_of::<Function>());
        let mut body = vec![0; size_of::<Object>() + entries.len.get() as usize];
        let mut source: (&[u8], Span) = Default::default();
        for (index, info) in functions.iter().enumerate() {
            if info.file != source.0 {
                source = (info.file, Span::append(&mut body, info.file));
            }
            let function = Function {
                address: info.address.into(),
                name: Span::append(&mut body, info.name),
                file: source.1,
                arguments: Span::append(&mut body, info.arguments),
                line: info.line.into(),
                flags: info.flags.into(),
            };
            body[size_of::<Object>() + index * size_of::<Function>()..][..size_of::<Function>()]
                .copy_from_slice(function.as_bytes());
        }
        let object = Object {
            first_function: first.into(),
            kind: file.kind.into(),
            functions: entries,
            path: Span::append(&mut body, file.path.as_os_str().as_bytes()),
            build_id: Span::append(&mut body, &file.build_id),
            file_size: file.size.into(),
            modified: file.modified.into(),
        };
        let added = Functions::of(self.add_block(
            BlockKind::OBJECT,
            &object,
            &body[size_of::<Object>()..],
        )?);
        self.blocks(RULE).for_each(|rule| _ = added.give_command(rule, demangle));
        Ok(added)
    }

    /// Tells every process to carry out a command at its next call. Gives the number of functions.
    pub fn command(&self, command: Command, glob: &str, demangle: Demangle) -> io::Result<usize> {
        let number = self.control().commands.load(Relaxed).wrapping_add(1);
        let rule = Rule {
            bits: u64::from(number) << 2 | command as u64,
            glob: span_after::<Rule>(glob.len()),
        };
        let rule = self.add_block(RULE, &rule, glob.as_bytes())?;
        let matched = self.objects().map(|object| object.give_command(rule, demangle)).sum();
        // Pairs with the load in `Session::follow_commands`, and comes before the call for attention.
        self.control().commands.fetch_add(1, SeqCst);
        self.call_for_attention();
        Ok(matched)
    }

    /// Adds a notice for each glob of the options that selects no function of any process.
    pub fn notice_unmatched(&self, config: &crate::config::Config, demangle: Demangle) {
        let slow: Vec<Glob> = config.slow.iter().map(|(glob, _)| glob.clone()).collect();
        let options = [
            ("only", &config.only),
            ("skip", &config.skip),
            ("keep", &config.keep),
            ("slow", &slow),
            ("on-entry", &config.on_entry),
        ];
        for (option, glob) in options
            .into_iter()
            .flat_map(|(option, globs)| globs.iter().map(move |glob| (option, glob)))
        {
            if !self.objects().any(|object| object.matching(glob, demangle).next().is_some()) {
                self.notice(format_args!("--{option} '{glob}' matches no function; a glob matches the whole name, so try '*{glob}*'"));
            }
        }
    }
}
