//! The log's functions and the files that hold them, each once however many recordings have it.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use fdr_core::names::{demangle, name_coroutine};
use fdr_core::{Reason, table};

/// A function's place in [`Log::functions`](crate::Log::functions).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionIndex(pub(crate) u32);

impl FunctionIndex {
    /// The place, from 0.
    #[inline]
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

/// How an object's functions were instrumented.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    /// XRay sleds.
    Sleds,
    /// `#[instrument]` and its kin.
    Macro,
    /// `-finstrument-functions`, and anything else.
    #[default]
    Hooks,
    /// Detours, in an object that was not instrumented.
    Detours,
    /// The spans of `tracing`.
    Spans,
}

impl ObjectKind {
    /// The name that the command prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sleds => "sleds",
            Self::Detours => "detours",
            Self::Macro => "macro",
            Self::Spans => "spans",
            Self::Hooks => "hooks",
        }
    }
}

/// An executable or a library, or the macro functions in one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Object {
    /// Where it was when it was recorded.
    pub path: PathBuf,
    /// Its GNU build id, or nothing.
    pub build_id: Vec<u8>,
    /// How it was instrumented.
    pub kind: ObjectKind,
    pub(crate) size: u64,
    pub(crate) modified: u64,
}

impl Object {
    /// The last part of its path.
    pub fn file_name(&self) -> std::borrow::Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    fn identity(&self) -> impl Eq + Hash {
        let file = self.build_id.is_empty().then_some((&*self.path, self.size, self.modified));
        (self.kind, &self.build_id, file)
    }
}

/// Objects are equal if they are one build, wherever it lay.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Object {}

impl Hash for Object {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The file, as the compiler named it.
    pub file: Arc<str>,
    /// The line, from 1, or 0 if unknown.
    pub line: u32,
}

/// An instrumented function, called or not.
#[derive(Debug)]
pub struct Function {
    pub(crate) index: FunctionIndex,
    pub(crate) object: Arc<Object>,
    /// Its place among its object's functions.
    pub(crate) ordinal: u32,
    pub(crate) address: u64,
    pub(crate) symbol: Box<str>,
    pub(crate) name: OnceLock<Box<str>>,
    pub(crate) location: Option<Location>,
    pub(crate) arguments: Box<str>,
    pub(crate) calls: u64,
    pub(crate) exact: bool,
    pub(crate) unpatched: Option<Reason>,
    /// Those of its flags in the log that say whether and how it is async.
    pub(crate) async_flags: u32,
    pub(crate) selected: bool,
    /// Whether its calls are to come from line counters.
    pub(crate) is_left_to_lines: bool,
    /// Whether some recording has only a coarse clock's times for its calls.
    pub(crate) is_coarse: bool,
}

impl Function {
    pub(crate) fn new(object: Arc<Object>, ordinal: u32, symbol: Box<str>) -> Self {
        Function {
            index: FunctionIndex(0),
            object,
            ordinal,
            address: 0,
            symbol,
            name: OnceLock::new(),
            location: None,
            arguments: Box::default(),
            calls: 0,
            exact: true,
            unpatched: None,
            async_flags: 0,
            selected: true,
            is_left_to_lines: false,
            is_coarse: false,
        }
    }

    /// Its place in the log's functions.
    pub fn index(&self) -> FunctionIndex {
        self.index
    }

    /// Its demangled name, or `file+0xADDRESS` if it has none. Other functions may have the same;
    /// [`Log::label`](crate::Log::label) tells them apart.
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| match &*self.symbol {
            "" => format!("{}+{:#x}", self.object.file_name(), self.address).into(),
            symbol => name_coroutine(demangle(symbol).into(), self.async_flags).into(),
        })
    }

    /// Its symbol, still mangled, or nothing.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The file that holds it.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its place among its object's functions, from 0. For sleds, XRay's id is one more.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// Its address in that file, or 0 for a macro function.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The names of its recorded arguments, where the log has them.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.arguments.split(',').map(str::trim).filter(|name| !name.is_empty())
    }

    /// Its calls over the whole run, whether or not their records are in the log.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Whether its calls were timed by a [coarse clock](crate::CoarseClock) alone. One with a trigger never is.
    pub fn is_coarse(&self) -> bool {
        self.is_coarse
    }

    /// False if [`Function::calls`] is a lower bound.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// Why the recorder left its code alone, if any process did. Its calls there have no records and
    /// no count, so [`Function::is_exact`] is false.
    pub fn unpatched(&self) -> Option<Reason> {
        self.unpatched
    }

    /// Whether its frames are polls, and its calls end as [`Task`](crate::Task)s. A span is such a function.
    pub fn is_async(&self) -> bool {
        self.async_flags & table::Function::ASYNC != 0
    }

    /// Whether [`Options::functions`](crate::Options::functions) keeps it.
    pub fn is_selected(&self) -> bool {
        self.selected
    }
}
