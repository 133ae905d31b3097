//! Every source in the process, each with its binding to the running session.
//!
//! The host owns them, and its lock guards them. They outlive sessions.

use std::any::Any;
use std::io;

use fdr_core::FunctionId;
use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::table::{Object, Switch};

use super::binding::{Binding, FunctionState, Setting, Target};
use super::lines::LineCounters;
use super::source::Source;
use crate::log::functions::Demangle;

struct Entry {
    key: u64,
    source: Box<dyn Source>,
    binding: Option<Binding>,
    /// Whether it has been offered to the session, whose log may have had no room for it.
    was_offered: bool,
}

/// Whether a source's sleds would only count the calls that line counters count anyway, for this many functions.
fn is_left_to_lines(
    source: &dyn Source,
    counted: usize,
    Target { log, config, .. }: Target<'_>,
) -> bool {
    let chooses_functions = !config.globs().is_empty() || config.own_code || config.paused;
    // The others are copies and helpers that the compiler has made, or come from code without line counters.
    let covers_most = 4 * counted >= 3 * source.count();
    log.mode == Mode::Count
        && !chooses_functions
        && source.file().kind == Object::SLEDS
        && covers_most
}

/// Every source in the process.
pub struct Sources {
    entries: Vec<Entry>,
    /// With their keys.
    lines: Vec<(u64, LineCounters)>,
    pub(crate) demangle: Demangle,
}

impl Sources {
    pub(crate) const fn new() -> Self {
        Sources { entries: Vec::new(), lines: Vec::new(), demangle: |name| name.into() }
    }

    /// Adds a source under a key of the caller's choosing, which several may share.
    pub fn add(&mut self, key: u64, source: Box<dyn Source>) {
        self.entries.push(Entry { key, source, binding: None, was_offered: false });
    }

    /// Adds an object's line counters under such a key.
    pub fn add_lines(&mut self, key: u64, counters: LineCounters) {
        self.lines.push((key, counters));
    }

    /// Forgets the sources with this key without touching them: their code may be gone.
    pub fn remove(&mut self, key: u64) {
        self.entries.retain(|entry| entry.key != key);
        for (_, mut counters) in self.lines.extract_if(.., |(own, _)| *own == key) {
            counters.finish();
        }
    }

    /// Whether the object with this key, which is loaded, has been loaded anew. Nothing unless it has line counters.
    pub fn has_new_lines(&self, key: u64) -> Option<bool> {
        self.lines.iter().find(|(own, _)| *own == key).map(|(_, counters)| !counters.is_loaded())
    }

    /// The sources of one type.
    pub fn of_type<T: Source>(&mut self) -> impl Iterator<Item = &mut T> {
        let all = self.entries.iter_mut().map(|entry| &mut *entry.source as &mut dyn Any);
        all.filter_map(<dyn Any>::downcast_mut)
    }

    /// Those of them that have yet to be bound to a session.
    pub fn unoffered_of_type<T: Source>(&mut self) -> impl Iterator<Item = &mut T> {
        let new = self.entries.iter_mut().filter(|entry| !entry.was_offered);
        new.filter_map(|entry| (&mut *entry.source as &mut dyn Any).downcast_mut())
    }

    pub(crate) fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.lines.is_empty()
    }

    /// The sources that are bound, with their bindings.
    fn bound(&mut self) -> impl Iterator<Item = (&mut dyn Source, &mut Binding)> {
        self.entries
            .iter_mut()
            .filter_map(|entry| Some((&mut *entry.source, entry.binding.as_mut()?)))
    }

    /// Puts the sources that are new to a session into its log, and turns them on.
    pub(crate) fn bind(&mut self, target: Target<'static>) {
        for (_, counters) in &mut self.lines {
            counters.bind(target.log);
        }
        for entry in &mut self.entries {
            if std::mem::replace(&mut entry.was_offered, true)
                || !entry.source.is_asked_for(&target.config.patch)
            {
                continue;
            }
            match Binding::new(&*entry.source, target, self.demangle) {
                Ok(mut binding) => {
                    let own = self.lines.iter().filter(|(key, _)| *key == entry.key);
                    if is_left_to_lines(
                        &*entry.source,
                        own.map(|(_, lines)| lines.counted_functions()).sum(),
                        target,
                    ) {
                        binding.leave_to_lines();
                    }
                    // A failure is in the log's notices.
                    let _ = entry.binding.insert(binding).apply(&mut *entry.source);
                }
                Err(error) => {
                    let path = entry.source.file().path.display();
                    let notices = target.log.notices();
                    notices.add(format_args!("the functions of {path} are not recorded: {error}"));
                }
            }
        }
    }

    /// Turns every function off and forgets the session.
    pub(crate) fn unbind(&mut self) {
        self.unbind_lines();
        for entry in &mut self.entries {
            entry.was_offered = false;
            if let Some(binding) = entry.binding.take() {
                binding.end(&mut *entry.source);
            }
        }
    }

    /// Takes the line counters out of the log.
    pub(crate) fn unbind_lines(&mut self) {
        for (_, counters) in &mut self.lines {
            counters.unbind();
        }
    }

    /// Says that the process is exiting.
    pub(crate) fn finish_lines(&mut self) {
        for (_, counters) in &mut self.lines {
            counters.finish();
        }
    }

    /// Says that the process is about to fork.
    pub(crate) fn before_fork(&mut self) {
        for (_, counters) in &mut self.lines {
            counters.before_fork();
        }
    }

    /// Gives a forked child line counters of its own.
    pub(crate) fn fork_lines(&mut self) {
        for (_, counters) in &mut self.lines {
            counters.leave_the_parents_block();
        }
    }

    /// A function's state. Signal-safe.
    pub(super) fn state(&self, function: FunctionId) -> Option<FunctionState> {
        self.entries.iter().find_map(|entry| entry.binding.as_ref()?.state(function))
    }

    /// A function's source, if turning the function on takes a pause. Signal-safe.
    pub(super) fn needing_pause(&self, function: FunctionId) -> Option<&dyn Source> {
        let needs_pause = |entry: &&Entry| {
            entry
                .binding
                .as_ref()
                .is_some_and(|binding| binding.needs_pause(&*entry.source, function))
        };
        self.entries.iter().find(needs_pause).map(|entry| &*entry.source)
    }

    /// Changes a function's setting. Signal-safe.
    pub(super) fn set(&mut self, function: FunctionId, setting: Setting) {
        for (_, binding) in self.bound() {
            binding.set(function, setting);
        }
    }

    /// Changes the setting of the functions that match, and gives their number.
    pub(crate) fn set_matching(&mut self, glob: &Glob, setting: Setting) -> usize {
        let demangle = self.demangle;
        let mut count = 0;
        for (_, binding) in self.bound() {
            count += binding.set_matching(glob, setting, demangle);
        }
        count
    }

    /// Changes the setting of the function at an address, and gives 1 if there is one.
    pub(crate) fn set_at(&mut self, address: usize, setting: Setting) -> usize {
        for (source, binding) in self.bound() {
            if let Some(index) = source.index_at(address) {
                return binding.set(binding.id(index), setting).into();
            }
        }
        0
    }

    /// Turns every function of the sources that `is_chosen` off for good, and says why in the log.
    pub(crate) fn give_up(&mut self, is_chosen: impl Fn(&dyn Source) -> bool, why: &str) {
        for (source, binding) in self.bound() {
            if is_chosen(source) {
                binding.give_up(source, why);
            }
        }
        // A failure is in the log's notices.
        let _ = self.apply(Switch::PROGRAM);
    }

    /// Takes up the switches that `fdr enable` and `fdr disable` have left in the log. Signal-safe.
    pub(super) fn follow_outside(&mut self) {
        for (_, binding) in self.bound() {
            binding.follow_outside();
        }
    }

    /// See [`Binding::apply_gently`]. Signal-safe.
    pub(super) fn apply_gently(&mut self, cause: u8, stays_off: &mut dyn FnMut(FunctionId)) {
        for (source, binding) in self.bound() {
            binding.apply_gently(source, cause, stays_off);
        }
    }

    /// Carries out the changes of settings, for a cause of a Switch block. A failure is also in the
    /// log's notices. Signal-safe.
    pub(crate) fn apply(&mut self, cause: u8) -> io::Result<()> {
        let mut result = Ok(());
        for (source, binding) in self.bound() {
            binding.note_switches(cause);
            if let Err(error) = binding.apply(source) {
                result = Err(error);
            }
        }
        result
    }
}
