//! Where a function has its arguments and its result, and what they are.

use std::sync::OnceLock;

use fdr_core::FunctionId;

/// Where a word is, at a function's entry or at its return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In one of the registers for integer arguments, counted from 0.
    Argument(u8),
    /// In one of the two for integer results.
    Result(u8),
    /// This many words above the return address.
    Stack(u16),
}

/// One value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// One of another type, or in a place that is not known.
    Unknown,
    /// A whole register, of a function whose types are not known.
    Register(Place),
    /// An integer of this many bytes.
    Unsigned(Place, u8),
    /// The same, with a sign.
    Signed(Place, u8),
    /// A truth value.
    Bool(Place),
    /// An address.
    Pointer(Place),
    /// The address of a text that ends with a zero.
    CText(Place),
    /// The address of a text, and its length.
    Text(Place, Place),
    /// The address of two such words.
    TextObject(Place),
}

impl Value {
    pub(super) fn is_text(self) -> bool {
        matches!(self, Value::CText(_) | Value::Text(..) | Value::TextObject(_))
    }
}

/// Where the function that resumes a coroutine finds the byte that says how far that has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatePlace {
    /// The register for integer arguments that has the coroutine's address, counted from 0.
    pub argument: u8,
    /// From that address.
    pub offset: u32,
}

/// A function's values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    /// The arguments' names, separated by commas.
    pub names: String,
    /// Its arguments.
    pub arguments: Vec<Value>,
    /// Its result, if it has one.
    pub result: Option<Value>,
    /// If it resumes a coroutine, where that has its state.
    pub state: Option<StatePlace>,
}

/// A session's signatures: a list that only grows, under the host's lock, by one source's at a time.
#[derive(Default)]
pub(super) struct Signatures(OnceLock<Box<Link>>);

struct Link {
    /// Sorted.
    own: Vec<(FunctionId, Signature)>,
    rest: Signatures,
}

impl Signatures {
    fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.0.get(), |link| link.rest.0.get()).map(|link| &**link)
    }

    /// Takes them in order of their ids.
    pub fn add(&self, signatures: impl Iterator<Item = (FunctionId, Signature)>) {
        // A library that is loaded again has the ids that it had.
        let own: Vec<_> = signatures.filter(|(function, _)| self.of(*function).is_none()).collect();
        if !own.is_empty() {
            let end = self.links().last().map_or(self, |link| &link.rest);
            end.0.get_or_init(|| Box::new(Link { own, rest: Signatures::default() }));
        }
    }

    /// A function's. Signal-safe.
    pub fn of(&self, function: FunctionId) -> Option<&Signature> {
        self.links().find_map(|link| {
            let index = link.own.binary_search_by_key(&function.0, |(id, _)| id.0).ok()?;
            link.own.get(index).map(|(_, signature)| signature)
        })
    }
}
