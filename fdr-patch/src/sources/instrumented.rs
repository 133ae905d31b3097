//! The seam between the recorder and the kinds of site.

use std::io;
use std::sync::Arc;

use fdr_core::Reason;
use fdr_core::header::Mode;
use fdr_core::table::Function;
use fdr_writer::interface::sources::{FunctionInfo, ObjectFile, Patching, Source};

use super::{debug_file, describe};
use crate::analysis;
use crate::image::Image;

/// The sites of one kind in one loaded object. Functions go by their index.
pub trait Sites: Send + 'static {
    /// The kind of [`Object`](fdr_core::table::Object) that the log lists the functions under.
    const KIND: u32;

    /// Each function's address in the file.
    fn functions(&self) -> &[u64];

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
    fn is_asked_for(_image: &Image, _patching: &Patching) -> bool {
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

    /// Makes the functions from the index `first` on hand in `words`, as far as those go, while other
    /// threads run them. After an error they are as they were.
    ///
    /// The first call, which the host makes when it binds the source, may allocate. Later ones must be
    /// signal-safe.
    fn patch(&mut self, first: usize, words: &[u32], mode: Mode) -> io::Result<()>;
}

/// An object's sites as a source.
pub struct Instrumented<S> {
    pub image: Arc<Image>,
    pub sites: S,
    file: ObjectFile,
}

impl<S: Sites> Instrumented<S> {
    pub fn new(image: &Arc<Image>, sites: S) -> Self {
        Instrumented {
            image: Arc::clone(image),
            sites,
            file: ObjectFile::of(&image.loaded, S::KIND),
        }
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
        let Some(elf) = self.image.elf() else { return };
        let debug_file = debug_file::find(&elf, &self.file.path);
        let debug_elf = debug_file.as_ref().and_then(|file| analysis::parse(file).ok());
        let named = debug_elf.as_ref().unwrap_or(&elf);
        let mut functions =
            describe::functions(&elf, named, self.sites.functions(), self.image.is_late);
        for (index, function) in functions.iter_mut().enumerate() {
            function.name = self.sites.name(index).map_or(function.name, str::as_bytes);
            if self.sites.is_hidden(index) {
                function.flags |= Function::HIDDEN;
            } else if let Some(reason) = self.sites.reason(index) {
                function.flags |= reason.flags();
            }
        }
        add(&functions);
    }

    fn is_asked_for(&self, patching: &Patching) -> bool {
        S::is_asked_for(&self.image, patching)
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

    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()> {
        self.sites.patch(0, words, mode)
    }
}
