//! The macro functions of one executable or library, as a source.

use std::io;
use std::sync::atomic::Ordering::Release;

use fdr_core::Nanos;

use fdr_core::table::Object;

use crate::abi::{Hooks, MacroFunction};
use crate::append::site_word;
use crate::append::stamps::Stamping;
use crate::arch;
use crate::log::functions::{FunctionInfo, ObjectFile};
use crate::session::source::Source;

pub struct MacroFunctions {
    file: ObjectFile,
    hooks: &'static Hooks,
    functions: &'static [MacroFunction],
}

impl MacroFunctions {
    pub fn new(hooks: &'static Hooks, functions: &'static [MacroFunction]) -> MacroFunctions {
        let file = ObjectFile::around(functions.as_ptr() as usize, Object::MACRO);
        MacroFunctions { file, hooks, functions }
    }
}

impl Source for MacroFunctions {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        self.functions.len()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        let describe = |function: &MacroFunction| FunctionInfo {
            address: 0,
            name: (function.name)().get(),
            file: function.file.get(),
            arguments: function.arguments.get(),
            line: function.line,
            flags: function.flags,
        };
        add(&self.functions.iter().map(describe).collect::<Vec<_>>());
    }

    fn slow(&self, index: usize) -> Option<Nanos> {
        let nanos = self.functions.get(index)?.slow_nanos;
        (nanos != 0).then_some(Nanos(nanos))
    }

    fn apply(&mut self, words: &[u32], stamping: Stamping) -> io::Result<()> {
        let [entry, exit] = arch::hooks(stamping);
        // All of these pair with a function's load of a word, which comes before its load of a hook.
        self.hooks.entry.store(entry, Release);
        self.hooks.exit.store(exit, Release);
        for (function, &word) in self.functions.iter().zip(words) {
            let has_exits = stamping != Stamping::Nothing && site_word::is_on(word);
            function.exit_word.store(if has_exits { word } else { 0 }, Release);
            function.word.store(word, Release);
        }
        Ok(())
    }
}
