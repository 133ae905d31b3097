//! One span or event of `tracing`, as a source.

use std::io;
use std::sync::atomic::Ordering::Release;

use fdr_core::table::Object;

use crate::abi::{Callsite, Hooks};
use crate::append::stamps::Stamping;
use crate::log::functions::{FunctionInfo, ObjectFile};
use crate::session::source::Source;

pub struct CallsiteSource {
    file: ObjectFile,
    callsite: &'static Callsite,
}

impl CallsiteSource {
    /// `hooks` lie in the object that has it.
    pub fn new(hooks: &Hooks, callsite: &'static Callsite) -> CallsiteSource {
        let file = ObjectFile::around(&raw const *hooks as usize, Object::SPANS);
        CallsiteSource { file, callsite }
    }
}

impl Source for CallsiteSource {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        1
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        let Callsite { name, file, arguments, line, flags, .. } = *self.callsite;
        let [name, file, arguments] = [name, file, arguments].map(|bytes| bytes.get());
        add(&[FunctionInfo { address: 0, name, file, arguments, line, flags }]);
    }

    fn apply(&mut self, words: &[u32], stamping: Stamping) -> io::Result<()> {
        for &word in words {
            // These pair with the layer's loads.
            self.callsite
                .timed_word
                .store(if stamping == Stamping::Nothing { 0 } else { word }, Release);
            self.callsite.word.store(word, Release);
        }
        Ok(())
    }
}
