//! The macro functions of one executable or library, as a source.

use std::io;
use std::sync::atomic::Ordering::Release;

use fdr_core::Nanos;
use fdr_core::header::Mode;
use fdr_core::table::Object;

use crate::abi::{Hooks, Site};
use crate::log::functions::{FunctionInfo, ObjectFile};
use crate::session::sources::Source;
use crate::sys::loaded;

pub struct Sites {
    file: ObjectFile,
    hooks: &'static Hooks,
    sites: &'static [Site],
}

impl Sites {
    pub fn new(hooks: &'static Hooks, sites: &'static [Site]) -> Sites {
        let holder = loaded::containing(sites.as_ptr() as usize);
        let file = holder.map(|object| object.file(Object::MACRO)).unwrap_or_default();
        Sites { file: ObjectFile { kind: Object::MACRO, ..file }, hooks, sites }
    }
}

impl Source for Sites {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        self.sites.len()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        let describe = |site: &Site| FunctionInfo {
            address: 0,
            name: (site.name)().get(),
            file: site.file.get(),
            arguments: site.arguments.get(),
            line: site.line,
            flags: site.flags,
        };
        add(&self.sites.iter().map(describe).collect::<Vec<_>>());
    }

    fn slow(&self, index: usize) -> Option<Nanos> {
        Some(Nanos(self.sites.get(index)?.slow_nanos)).filter(|limit| limit.0 != 0)
    }

    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()> {
        let [entry, exit] = crate::arch::hooks(mode == Mode::Count);
        // All of these pair with a site's load of a word, which comes before its load of a hook.
        self.hooks.entry.store(entry, Release);
        self.hooks.exit.store(exit, Release);
        for (site, &word) in self.sites.iter().zip(words) {
            let has_exits = mode != Mode::Count && word & crate::session::word::PAUSED == 0;
            site.exit_word.store(if has_exits { word } else { 0 }, Release);
            site.word.store(word, Release);
        }
        Ok(())
    }
}
