//! The function table: the programs and objects of a recording, and the functions in them.
//!
//! An object is added once, by the first process that loads it. After that only the flags of its
//! functions change, each by one atomic step, and any process may change them.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::FunctionId;
use fdr_core::block::BlockKind;
use fdr_core::names::{Candidate, Glob, name_coroutine};
use fdr_core::table::{Function, Object, Program, Span};
use zerocopy::IntoBytes;

use super::mapped::Mapped;
use super::tables::{Block, Tables, span_after};
use crate::append::shared;
use crate::sys;
use crate::sys::loaded::{self, Loaded};

const FUNCTION_WORDS: usize = size_of::<Function>() / 8;

/// Makes a symbol readable.
pub type Demangle = fn(&str) -> Cow<'_, str>;

/// A function without a symbol goes by its object and its address, as in the reader.
pub fn readable_name(
    symbol: &[u8],
    (address, flags): (u64, u32),
    object: impl FnOnce() -> PathBuf,
    demangle: Demangle,
) -> String {
    if symbol.is_empty() {
        return format!("{}+{address:#x}", object().file_name().unwrap_or_default().display());
    }
    name_coroutine(demangle(&String::from_utf8_lossy(symbol)).into_owned(), flags)
}

/// A file that holds instrumented functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObjectFile {
    /// An [`Object`] kind.
    pub kind: u32,
    /// Its absolute path.
    pub path: PathBuf,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// Its size, or zero.
    pub size: u64,
    /// Its modification time, in nanoseconds since 1970, or zero.
    pub modified: u64,
}

impl ObjectFile {
    /// Describes the file of the loaded object that has an address, as far as that can be found.
    pub fn around(address: usize, kind: u32) -> ObjectFile {
        match loaded::containing(address) {
            Some(object) => ObjectFile::of(&object, kind),
            None => ObjectFile { kind, ..ObjectFile::default() },
        }
    }

    /// Describes the file of a loaded object.
    pub fn of(loaded: &Loaded, kind: u32) -> ObjectFile {
        let path = loaded.openable();
        let build_id = loaded.build_id.clone();
        let mut file = ObjectFile { kind, path, build_id, size: 0, modified: 0 };
        if let Ok(status) = sys::call(|| rustix::fs::stat(&file.path)) {
            file.size = status.st_size as u64;
            let seconds = (status.st_mtime as u64).wrapping_mul(1_000_000_000);
            file.modified = seconds.wrapping_add(status.st_mtime_nsec as _);
        }
        if file.path.starts_with("/proc")
            && let Ok(real) = sys::call(|| rustix::fs::readlink(&file.path, Vec::new()))
        {
            file.path = sys::identity::as_it_was_named(real.as_bytes());
        }
        file
    }
}

/// A function to add to the table. The fields are those of [`Function`].
#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionInfo<'a> {
    pub address: u64,
    pub name: &'a [u8],
    pub file: &'a [u8],
    pub arguments: &'a [u8],
    pub line: u32,
    pub flags: u32,
}

impl FunctionInfo<'_> {
    /// Whether it is never recorded.
    pub fn is_hidden(&self) -> bool {
        self.flags & Function::HIDDEN != 0
    }
}

/// One object's functions in the table.
#[derive(Clone, Copy)]
pub struct Functions<'a> {
    block: Block<'a>,
    entries: &'a [[AtomicU64; FUNCTION_WORDS]],
    pub first: FunctionId,
}

impl<'a> Functions<'a> {
    fn of(block: Block<'a>) -> Self {
        let object: Object = block.front();
        let start = object.functions.offset.get() as usize / 8;
        let len = object.functions.len.get() as usize / 8;
        let words = block.body.get(start..start + len).unwrap_or_default();
        let first = FunctionId(object.first_function.get());
        Functions { block, entries: words.as_chunks().0, first }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The id of the function at an index.
    pub fn id(&self, index: usize) -> FunctionId {
        FunctionId(self.first.0.wrapping_add(index as u32))
    }

    /// The index of a function, if it is one of these.
    pub fn index(&self, function: FunctionId) -> Option<usize> {
        let index = function.0.wrapping_sub(self.first.0) as usize;
        (index < self.count()).then_some(index)
    }

    fn describes(&self, file: &ObjectFile) -> bool {
        let object: Object = self.block.front();
        object.kind.get() == file.kind
            && object.file_size.get() == file.size
            && object.modified.get() == file.modified
            && self.block.span(object.path) == file.path.as_os_str().as_bytes()
            && self.block.span(object.build_id) == file.build_id
    }

    /// A function's [readable name](readable_name).
    pub fn name(&self, index: usize, demangle: Demangle) -> String {
        let function: Function = shared::load(&self.entries[index]);
        readable_name(
            &self.block.span(function.name),
            (function.address.get(), function.flags.get()),
            || self.path(),
            demangle,
        )
    }

    /// A function's source file, if the table has it.
    pub fn file(&self, index: usize) -> Option<String> {
        let function: Function = shared::load(&self.entries[index]);
        let file = self.block.span(function.file);
        (!file.is_empty()).then(|| String::from_utf8_lossy(&file).into_owned())
    }

    /// The kind of their object.
    pub(super) fn kind(&self) -> u32 {
        self.block.front::<Object>().kind.get()
    }

    /// The path of their object.
    pub(super) fn path(&self) -> PathBuf {
        let object: Object = self.block.front();
        OsStr::from_bytes(&self.block.span(object.path)).into()
    }

    /// The word whose high half is a function's flags.
    fn flags_word(&self, index: usize) -> Option<&'a AtomicU64> {
        self.entries.get(index)?.last()
    }

    /// A function's flags. Signal-safe.
    pub fn flags(&self, index: usize) -> u32 {
        // The count in `Control::switches` publishes the directives among them.
        self.flags_word(index).map_or(0, |word| (word.load(Relaxed) >> 32) as u32)
    }

    /// The bits of a function's flags that are the writer's own. Signal-safe.
    pub(super) fn private_flags(&self, index: usize) -> u16 {
        (self.flags(index) >> 16) as u16
    }

    /// Replaces those bits. The caller publishes them.
    pub(super) fn set_private_flags(&self, index: usize, bits: u16) {
        if let Some(word) = self.flags_word(index) {
            let replace = |word: u64| Some(word << 16 >> 16 | u64::from(bits) << 48);
            let _ = word.fetch_update(Relaxed, Relaxed, replace);
        }
    }

    /// Says that a function's count is a lower bound. Signal-safe.
    pub fn mark_inexact(&self, index: usize) {
        self.add_flags(index, Function::INEXACT);
    }

    /// Says that a function's records have their precise times too.
    pub fn mark_precise(&self, index: usize) {
        self.add_flags(index, Function::PRECISE);
    }

    /// Says that line counters are to count the calls of a function.
    pub fn leave_to_lines(&self, index: usize) {
        self.add_flags(index, Function::INEXACT | Function::LEFT_TO_LINES);
    }

    fn add_flags(&self, index: usize, flags: u32) {
        if self.flags(index) & flags != flags
            && let Some(word) = self.flags_word(index)
        {
            // Readers only need them to be there by the time that they look.
            word.fetch_or(u64::from(flags) << 32, Relaxed);
        }
    }

    /// Says whether a function is off now. One that is has a count that is a lower bound. Signal-safe.
    pub fn mark_off(&self, index: usize, is_off: bool) {
        let Some(word) = self.flags_word(index) else { return };
        // Readers only need it to be there by the time that they look.
        match (self.flags(index) & Function::OFF != 0, is_off) {
            (false, true) => {
                _ = word.fetch_or(u64::from(Function::OFF | Function::INEXACT) << 32, Relaxed)
            }
            (true, false) => _ = word.fetch_and(!(u64::from(Function::OFF) << 32), Relaxed),
            _ => {}
        }
    }

    /// Says so of every function. Signal-safe.
    pub fn mark_all_inexact(&self) {
        for index in 0..self.count() {
            self.mark_inexact(index);
        }
    }

    /// The functions that a glob selects.
    pub fn matching(self, glob: &Glob, demangle: Demangle) -> impl Iterator<Item = usize> {
        let is_all = glob.to_string() == "*";
        let object = self.path();
        let selects = move |index| {
            let (name, file) = (self.name(index, demangle), self.file(index));
            glob.selects(&Candidate { name: &name, file: file.as_deref(), object: &object })
        };
        (0..self.count()).filter(move |&index| {
            self.flags(index) & Function::HIDDEN == 0 && (is_all || selects(index))
        })
    }
}

/// The body of an Object block.
fn object_body(file: &ObjectFile, functions: &[FunctionInfo<'_>], first: u32) -> Vec<u8> {
    let entries = span_after::<Object>(functions.len() * size_of::<Function>());
    let front_len = size_of::<Object>() + entries.len.get() as usize;
    let names_len: usize = functions.iter().map(|function| function.name.len()).sum();
    let mut body = Vec::with_capacity(
        front_len + names_len + file.path.as_os_str().len() + file.build_id.len(),
    );
    body.resize(front_len, 0);
    let (mut last_file, mut last_file_span) = (&[][..], Span::default());
    for (index, info) in functions.iter().enumerate() {
        if info.file != last_file {
            last_file = info.file;
            last_file_span = Span::append(&mut body, info.file);
        }
        let function = Function {
            address: info.address.into(),
            name: Span::append(&mut body, info.name),
            file: last_file_span,
            arguments: Span::append(&mut body, info.arguments),
            line: info.line.into(),
            flags: info.flags.into(),
        };
        let offset = size_of::<Object>() + index * size_of::<Function>();
        body[offset..][..size_of::<Function>()].copy_from_slice(function.as_bytes());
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
    body[..size_of::<Object>()].copy_from_slice(object.as_bytes());
    body
}

/// A log's function table.
#[derive(Clone, Copy)]
pub struct FunctionTable<'a>(pub(super) &'a Mapped);

impl<'a> FunctionTable<'a> {
    /// Every object's functions. Signal-safe.
    pub fn objects(self) -> impl Iterator<Item = Functions<'a>> {
        Tables(self.0).of_kind(BlockKind::OBJECT).map(Functions::of)
    }

    /// Says that a function's count is a lower bound. Signal-safe.
    pub fn mark_inexact(self, function: FunctionId) {
        for object in self.objects() {
            if let Some(index) = object.index(function) {
                return object.mark_inexact(index);
            }
        }
    }

    /// A function's flags.
    pub(super) fn flags(self, function: FunctionId) -> u32 {
        self.objects().find_map(|object| Some(object.flags(object.index(function)?))).unwrap_or(0)
    }

    /// The kind of a function's object.
    pub(super) fn kind(self, function: FunctionId) -> Option<u32> {
        self.objects().find(|object| object.index(function).is_some()).map(|own| own.kind())
    }

    /// Whether a function's entries have the stack pointer of its call.
    pub(super) fn has_exact_stack(self, function: FunctionId) -> bool {
        matches!(self.kind(function), Some(Object::SLEDS | Object::DETOURS))
    }

    /// The same function of a file that has an object for each, if this or another process has added it.
    pub fn find_one(self, file: &ObjectFile, wanted: &FunctionInfo<'_>) -> Option<Functions<'a>> {
        self.objects().find(|object| {
            let [only] = object.entries else { return false };
            let function: Function = shared::load(only);
            function.line == wanted.line
                && object.block.span(function.name) == wanted.name
                && object.block.span(function.file) == wanted.file
                && object.block.span(function.arguments) == wanted.arguments
                && object.describes(file)
        })
    }

    /// The functions of a file that this or another process has added.
    pub fn find(self, file: &ObjectFile, count: usize) -> Option<Functions<'a>> {
        self.objects().find(|object| object.count() == count && object.describes(file))
    }

    /// Adds an object and gives its functions their ids.
    pub fn add(
        self,
        file: &ObjectFile,
        functions: &[FunctionInfo<'_>],
    ) -> io::Result<Functions<'a>> {
        const MOST: u32 = FunctionId::MAX.0;
        let count = u32::try_from(functions.len()).unwrap_or(u32::MAX);
        let take = |taken: u32| taken.checked_add(count).filter(|&last| last <= MOST);
        // Ids only have to be unique.
        let Ok(taken) = self.0.control().functions.fetch_update(Relaxed, Relaxed, take) else {
            return Err(io::Error::other(format!("a recording holds at most {MOST} functions")));
        };
        let body = object_body(file, functions, taken + 1);
        Tables(self.0).add(BlockKind::OBJECT, &(), &body).map(Functions::of)
    }

    /// The number of the program at `path`, which is added if it is new. Zero if there is no room.
    pub fn program(self, path: &Path) -> u32 {
        let path = path.as_os_str().as_bytes();
        for block in Tables(self.0).of_kind(BlockKind::PROGRAM) {
            let program: Program = block.front();
            if block.span(program.path) == path {
                return program.number.get();
            }
        }
        // Only has to be unique.
        let number = self.0.control().programs.fetch_add(1, Relaxed).wrapping_add(1);
        let program = Program {
            number: number.into(),
            pid: sys::pid().into(),
            path: span_after::<Program>(path.len()),
        };
        Tables(self.0).add(BlockKind::PROGRAM, &program, path).map_or(0, |_| number)
    }
}
