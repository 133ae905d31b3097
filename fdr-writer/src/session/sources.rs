//! The instrumented functions of this process, and which of them are on.
//!
//! Each function has a [`Setting`], from which its site word follows. Settings are changed first, and
//! [`Sources::apply`] then notes the changes in the log and has each source carry them out.

use std::any::Any;
use std::io;

use fdr_core::header::Mode;
use fdr_core::names::Glob;
use fdr_core::table::{Function, Switch};
use fdr_core::{FunctionId, Nanos};

use super::state::Session;
use super::word;
use crate::log::functions::{Command, Demangle, FunctionInfo, Functions, ObjectFile};

/// The instrumented functions of one loaded object.
pub trait Source: Any + Send {
    /// The object's file.
    fn file(&self) -> &ObjectFile;

    /// The number of functions.
    fn count(&self) -> usize;

    /// Gives `add` the functions, in order. Called only if the log lacks them.
    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>]));

    /// The time after which a call of this function is slow, if its source code says.
    fn slow(&self, _index: usize) -> Option<Nanos> {
        None
    }

    /// Whether this function cannot be patched safely, and so must never be turned on.
    fn leaves_alone(&self, _index: usize) -> bool {
        false
    }

    /// What the user should know about the object when it is bound.
    fn notice(&self) -> Option<String> {
        None
    }

    /// The index of the function at an address of this process.
    fn index_at(&self, _address: usize) -> Option<usize> {
        None
    }

    /// Makes each function hand in its word from now on, or nothing if that is zero, while other
    /// threads run it. Must be signal-safe. After an error, the functions are as they were.
    fn apply(&mut self, words: &[u32], mode: Mode) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    On,
    /// Off, by a filter, the budget or the program.
    Off,
    /// Off, but its entry looks for a command.
    Paused,
    /// Paused, and too hot to look.
    Disarmed,
    /// Never on.
    Hidden,
}

#[derive(Clone, Copy)]
pub(crate) struct State {
    pub setting: Setting,
    /// Whether the budget must leave it on.
    pub is_kept: bool,
    watch: u8,
    /// The last outside command that it has followed.
    command: u16,
}

impl State {
    fn word(self, id: u32) -> u32 {
        match self.setting {
            Setting::On => id | u32::from(self.watch) << word::WATCH_SHIFT,
            Setting::Paused => id | word::PAUSED,
            Setting::Off | Setting::Disarmed | Setting::Hidden => 0,
        }
    }

    /// Says whether there was a new command.
    fn follow(&mut self, command: u16) -> bool {
        let is_new = std::mem::replace(&mut self.command, command) != command;
        self.setting = match (Command::from_bits(command).filter(|_| is_new), self.setting) {
            (_, Setting::Hidden) => Setting::Hidden,
            (Some(Command::Pause), Setting::On) => Setting::Paused,
            (Some(Command::Enable), _)
            | (Some(Command::Resume), Setting::Paused | Setting::Disarmed) => Setting::On,
            (_, setting) => setting,
        };
        is_new
    }
}

fn is_on(word: u32) -> bool {
    word != 0 && word & word::PAUSED == 0
}

/// A source's part in the running session.
struct Binding {
    functions: Functions<'static>,
    states: Vec<State>,
    /// What the source was last given.
    words: Vec<u32>,
    is_stale: bool,
}

impl Binding {
    fn index(&self, function: FunctionId) -> Option<usize> {
        Some(function.0.wrapping_sub(self.functions.first.0) as usize)
            .filter(|&index| index < self.states.len())
    }

    /// The functions that are about to be turned on, or off.
    fn turning(&self, on: bool) -> impl Iterator<Item = u32> + Clone {
        let all = (self.functions.first.0..).zip(self.states.iter().zip(&self.words));
        all.filter(move |(_, (state, word))| {
            (state.setting == Setting::On) == on && is_on(**word) != on
        })
        .map(|(id, _)| id)
    }
}

struct Entry {
    key: u64,
    source: Box<dyn Source>,
    /// `Some(None)` if the log had no room for the source.
    binding: Option<Option<Binding>>,
}

impl Entry {
    /// Gives the source the words of the present settings.
    fn carry_out(&mut self, session: &Session) -> io::Result<()> {
        let Some(Some(binding)) = &mut self.binding else { return Ok(()) };
        binding.is_stale = false;
        for (index, (state, word)) in binding.states.iter().zip(&mut binding.words).enumerate() {
            *word = state.word(binding.functions.first.0 + index as u32);
            if !matches!(state.setting, Setting::On | Setting::Hidden) {
                binding.functions.mark_inexact(index);
            }
        }
        self.source.apply(&binding.words, session.log.mode).inspect_err(|error| {
            (0..binding.states.len()).for_each(|index| binding.functions.mark_inexact(index));
            let path = self.source.file().path.display();
            session.log.notice(format_args!("cannot patch the code of {path} ({}), which must be made writable, so its functions are not recorded as asked", error.kind()));
        })
    }
}

/// Every source in the process.
pub struct Sources {
    entries: Vec<Entry>,
    pub(crate) demangle: Demangle,
}

impl Sources {
    pub(crate) const fn new() -> Self {
        Sources { entries: Vec::new(), demangle: |name| name.into() }
    }

    /// Adds a source under a key of the caller's choosing.
    pub fn add(&mut self, key: u64, source: Box<dyn Source>) {
        self.entries.push(Entry { key, source, binding: None });
    }

    /// Forgets a source without touching it: its code may be gone.
    pub fn remove(&mut self, key: u64) {
        self.entries.retain(|entry| entry.key != key);
    }

    /// The sources of one type.
    pub fn of_type<T: Source>(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries
            .iter_mut()
            .filter_map(|entry| (&mut *entry.source as &mut dyn Any).downcast_mut())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn bindings(&mut self) -> impl Iterator<Item = &mut Binding> {
        self.entries.iter_mut().filter_map(|entry| entry.binding.as_mut()?.as_mut())
    }

    /// Puts the sources that are new to `session` into its log, and turns them on.
    pub(crate) fn bind(&mut self, session: &'static Session) {
        for entry in self.entries.iter_mut().filter(|entry| entry.binding.is_none()) {
            let binding = bind(&*entry.source, session, self.demangle).inspect_err(|error| {
                session.log.notice(format_args!(
                    "the functions of {} are not recorded: {error}",
                    entry.source.file().path.display()
                ));
            });
            entry.binding = Some(binding.ok());
            // A failure is in the log's notices.
            let _ = entry.carry_out(session);
        }
    }

    /// Turns every function off and forgets the session.
    pub(crate) fn unbind(&mut self) {
        for entry in &mut self.entries {
            if let Some(Some(mut binding)) = entry.binding.take() {
                binding.words.fill(0);
                // Code that stays patched finds no session, which is only slower.
                let _ = entry.source.apply(&binding.words, Mode::Ring);
            }
        }
    }

    /// A function's state. Signal-safe.
    pub(crate) fn state(&self, function: FunctionId) -> Option<State> {
        let mut bindings = self.entries.iter().filter_map(|entry| entry.binding.as_ref()?.as_ref());
        bindings.find_map(|binding| binding.states.get(binding.index(function)?).copied())
    }

    /// The word that a function should have. Signal-safe.
    pub(crate) fn word(&self, function: FunctionId) -> u32 {
        self.state(function).map_or(0, |state| state.word(function.0))
    }

    /// Changes a function's setting. Signal-safe.
    pub(crate) fn set(&mut self, function: FunctionId, setting: Setting) {
        for binding in self.bindings() {
            if let Some(state) =
                binding.index(function).and_then(|index| binding.states.get_mut(index))
            {
                state.setting = setting;
                binding.is_stale = true;
            }
        }
    }

    /// Changes the setting of the functions that match, and gives their number.
    pub(crate) fn set_matching(&mut self, glob: &Glob, setting: Setting) -> usize {
        let demangle = self.demangle;
        let set = |binding: &mut Binding| {
            binding.is_stale = true;
            binding
                .functions
                .matching(glob, demangle)
                .inspect(|&index| binding.states[index].setting = setting)
                .count()
        };
        self.bindings().map(set).sum()
    }

    /// Changes the setting of the function at an address, and gives 1 if there is one.
    pub(crate) fn set_at(&mut self, address: usize, setting: Setting) -> usize {
        let at = |entry: &Entry| {
            Some(FunctionId(
                entry.binding.as_ref()?.as_ref()?.functions.first.0
                    + entry.source.index_at(address)? as u32,
            ))
        };
        let function = self.entries.iter().find_map(at).filter(|&function| {
            self.state(function).is_some_and(|state| state.setting != Setting::Hidden)
        });
        function.into_iter().inspect(|&function| self.set(function, setting)).count()
    }

    /// Turns every function of the source with this key off for good, and says why in the log.
    pub(crate) fn give_up(&mut self, key: u64, session: &Session, why: &str) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.key == key) else { return };
        let Some(Some(binding)) = &mut entry.binding else { return };
        for (index, state) in binding.states.iter_mut().enumerate() {
            binding.functions.mark_inexact(index);
            state.setting = Setting::Hidden;
        }
        binding.is_stale = true;
        let path = entry.source.file().path.display();
        session.log.notice(format_args!("the later calls in {path} are not recorded: {why}"));
        // A failure is in the log's notices.
        let _ = self.apply(session, Switch::PROGRAM);
    }

    /// Takes up the commands that `fdr enable` and `fdr disable` have left in the log. Signal-safe.
    pub(crate) fn follow_commands(&mut self) {
        for Binding { functions, states, is_stale, .. } in self.bindings() {
            states
                .iter_mut()
                .enumerate()
                .for_each(|(index, state)| *is_stale |= state.follow(functions.command(index)));
        }
    }

    /// Carries out the changes of settings, for a cause of a Switch block. Signal-safe.
    pub(crate) fn apply(&mut self, session: &Session, cause: u8) -> io::Result<()> {
        let mut result = Ok(());
        for entry in &mut self.entries {
            if let Some(Some(binding @ Binding { is_stale: true, .. })) = &entry.binding {
                [true, false]
                    .into_iter()
                    .for_each(|on| session.log.add_switch(on, cause, binding.turning(on)));
                result = entry.carry_out(session).and(result);
            }
        }
        result
    }
}

fn bind(source: &dyn Source, session: &'static Session, demangle: Demangle) -> io::Result<Binding> {
    let (log, config) = (&session.log, &session.config);
    let mut functions = log
        .find_object(source.file(), source.count())
        .ok_or_else(|| io::ErrorKind::NotFound.into());
    if functions.is_err() {
        source.describe(&mut |described| {
            functions = log.add_object(source.file(), described, demangle)
        });
    }
    let functions = functions?;
    if let Some(notice) = source.notice() {
        log.notice(notice);
    }
    log.shared_lane(FunctionId(functions.first.0 + functions.len().saturating_sub(1) as u32));

    let has_globs = [&config.only, &config.skip, &config.keep, &config.on_entry]
        .iter()
        .any(|globs| !globs.is_empty())
        || !config.slow.is_empty();
    let state = |index| {
        let name = if has_globs { functions.name(index, demangle) } else { String::new() };
        let selects = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(&name));
        let limits =
            config.slow.iter().filter(|(glob, _)| glob.matches(&name)).map(|(_, limit)| *limit);
        let own_limit =
            source.slow(index).filter(|_| config.snapshots.is_some() && log.mode != Mode::Count);
        let limit = limits.chain(own_limit).min().map(|limit| log.clock.rate.to_ticks(limit));
        let watch = session.watches.number(limit, selects(&config.on_entry)).unwrap_or_else(|| {
            log.notice("a process can have 127 different triggers; further ones are ignored");
            0
        });
        let is_wanted = watch != 0
            || (config.only.is_empty() || selects(&config.only)) && !selects(&config.skip);
        let setting = match () {
            () if functions.flags(index) & Function::HIDDEN != 0 => Setting::Hidden,
            () if source.leaves_alone(index) => {
                // Another process, which could patch it, may have described it.
                functions.mark_inexact(index);
                Setting::Hidden
            }
            () if !is_wanted => Setting::Off,
            () if config.paused => Setting::Paused,
            () => Setting::On,
        };
        let mut state =
            State { setting, is_kept: watch != 0 || selects(&config.keep), watch, command: 0 };
        state.follow(functions.command(index));
        state
    };
    let states = (0..functions.len()).map(state).collect();
    Ok(Binding { functions, states, words: vec![0; functions.len()], is_stale: true })
}
