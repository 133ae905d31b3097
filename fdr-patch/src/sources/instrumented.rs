//! The seam between the recorder and the kinds of site.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;

use fdr_core::Reason;
use fdr_core::dwarf::{self, Line};
use fdr_core::table::{Function, Object};
use fdr_writer::interface::sources::{
    FunctionInfo, ObjectFile, Patching, Signature, Source, Stamping, StatePlace,
};
use object::Object as _;

use super::{debug_file, describe};
use crate::analysis::{
    self,
    rust::{self, Coroutines},
};
use crate::elf::Elf;
use crate::image::Image;
use crate::text::pause;

/// The sites of one kind in one loaded object. Functions go by their index.
pub trait Sites: Send + 'static {
    /// The kind of [`Object`](fdr_core::table::Object) that the log lists the functions under.
    const KIND: u32;

    /// Each function's address in the file.
    fn functions(&self) -> &[u64];

    /// Where the functions at these addresses go on after their entry sites, if those were compiled in.
    fn bodies(&self, functions: &[u64]) -> Vec<u64> {
        functions.to_vec()
    }

    /// Why a function cannot be patched safely, if it cannot.
    fn reason(&self, _index: usize) -> Option<Reason> {
        None
    }

    /// Whether a function has no site for its calls, and so is no part of coverage.
    fn is_hidden(&self, _index: usize) -> bool {
        false
    }

    /// A function's name, if that is not to be its symbol.
    fn name(&self, _index: usize) -> Option<&str> {
        None
    }

    /// Whether a recording with this option records the object.
    fn is_asked_for(&self, _image: &Image, _patching: &Patching) -> bool {
        true
    }

    /// Why none of the object is recorded, if that needs a word to the user.
    fn obstacle(&self) -> Option<&'static str> {
        None
    }

    /// The index of the function that the program knows by an address of this process.
    fn index_at(&self, image: &Image, address: usize) -> Option<usize> {
        let in_file = image.in_file(address);
        self.functions().iter().position(|&function| function == in_file)
    }

    /// Whether turning a function on needs the other threads stopped. Signal-safe.
    fn needs_pause(&self, _index: usize) -> bool {
        false
    }

    /// Makes the functions from the index `first` on hand in `words`, as far as those go, while other
    /// threads run them. After an error they are as they were.
    ///
    /// The first call, which the host makes when it binds the source, may allocate. Later ones must be
    /// signal-safe.
    fn patch(&mut self, first: usize, words: &[u32], stamping: Stamping) -> io::Result<()>;
}

/// An object's sites as a source.
pub struct Instrumented<S> {
    pub image: Arc<Image>,
    pub sites: S,
    file: ObjectFile,
    coroutines: OnceCell<Coroutines>,
}

impl<S: Sites> Instrumented<S> {
    pub fn new(image: &Arc<Image>, sites: S) -> Self {
        Instrumented {
            image: Arc::clone(image),
            sites,
            file: ObjectFile::of(&image.loaded, S::KIND),
            coroutines: OnceCell::new(),
        }
    }

    fn find_coroutines(&self) -> &Coroutines {
        let find =
            |elf: &Elf<'_>, named: &Elf<'_>| rust::coroutines(elf, named, self.sites.functions());
        self.coroutines.get_or_init(|| {
            let is_worth_it =
                S::KIND != Object::HOOKS && self.image.elf().is_some_and(|elf| rust::is_rust(&elf));
            is_worth_it
                .then(|| debug_file::with_symbols(&self.image, find))
                .flatten()
                .unwrap_or_default()
        })
    }

    /// Gives `read` the file that has the object's DWARF, if any does.
    fn with_dwarf<T>(&self, read: impl FnOnce(&Elf<'_>) -> T) -> Option<T> {
        let elf = self.image.elf()?;
        let has_dwarf = elf.section_by_name(".debug_info").is_some();
        let debug_file = if has_dwarf { None } else { debug_file::find(&elf, &self.file.path) };
        let debug_elf = debug_file.as_ref().and_then(|file| analysis::parse(file).ok());
        Some(read(debug_elf.as_ref().unwrap_or(&elf)))
    }
}

impl<S: Sites> Source for Instrumented<S> {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        self.sites.functions().len()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        debug_file::with_symbols(&self.image, |elf, named| {
            let (addresses, coroutines) = (self.sites.functions(), self.find_coroutines());
            let mut functions =
                describe::functions(elf, named, addresses, self.image.is_late, coroutines);
            for (index, function) in functions.iter_mut().enumerate() {
                function.name = self.sites.name(index).map_or(function.name, str::as_bytes);
                if self.sites.is_hidden(index) {
                    function.flags |= Function::HIDDEN;
                } else if let Some(reason) = self.sites.reason(index) {
                    function.flags |= reason.flags();
                }
            }
            add(&functions);
        });
    }

    fn coroutines(&self) -> Vec<(usize, StatePlace)> {
        self.find_coroutines().states.clone()
    }

    fn panic_function(&self) -> Result<Option<usize>, &'static str> {
        let Some(elf) = self.image.elf().filter(rust::is_rust) else { return Ok(None) };
        // The standard library has no sleds.
        if S::KIND != Object::DETOURS {
            return Ok(None);
        }
        let address =
            debug_file::with_symbols(&self.image, |_, named| rust::panic_function(named)).flatten();
        match address
            .and_then(|address| self.sites.functions().iter().position(|&own| own == address))
        {
            Some(index) if self.sites.reason(index).is_none() => Ok(Some(index)),
            // That has a panic hook.
            _ if describe::has_writer(&elf) => Ok(None),
            Some(_) => Err("the function through which they go cannot be patched"),
            None => Err("it has no symbol for the function through which they go; do not strip it"),
        }
    }

    fn lines(&self) -> Vec<Option<Line>> {
        self.with_dwarf(|elf| dwarf::first_lines(elf, self.sites.functions())).unwrap_or_default()
    }

    fn signatures(&self, indices: &[usize]) -> Option<Vec<Signature>> {
        if S::KIND == Object::HOOKS {
            return None;
        }
        let addresses: Vec<_> =
            indices.iter().map(|&index| self.sites.functions()[index]).collect();
        let bodies = self.sites.bodies(&addresses);
        self.with_dwarf(|elf| analysis::signatures::of(elf, &addresses, &bodies))
    }

    fn needs_pause(&self, index: usize) -> bool {
        self.sites.needs_pause(index)
    }

    fn may_pause_unasked(&self, harmless_filters: u32) -> bool {
        pause::would_go_unnoticed(harmless_filters)
    }

    fn is_asked_for(&self, patching: &Patching) -> bool {
        self.sites.is_asked_for(&self.image, patching)
    }

    fn leaves_alone(&self, index: usize) -> bool {
        self.sites.reason(index).is_some()
    }

    fn notice(&self) -> Option<String> {
        Some(format!("{} is not recorded: {}", self.file.path.display(), self.sites.obstacle()?))
    }

    fn index_at(&self, address: usize) -> Option<usize> {
        self.sites.index_at(&self.image, address)
    }

    fn apply(&mut self, words: &[u32], stamping: Stamping) -> io::Result<()> {
        self.sites.patch(0, words, stamping)
    }
}
