//! A source's functions as one session has them: their ids, and which of them are on.
//!
//! Each function has a [`Setting`], from which its site word follows. Settings are changed first, and
//! [`Binding::apply`] then has the source carry them out. Only what says so is signal-safe.

use std::collections::BTreeSet;
use std::io;

use fdr_core::FunctionId;
use fdr_core::header::Mode;
use fdr_core::names::{Candidate, Glob};
use fdr_core::table::{Function, Object};

use super::budget::Budget;
use super::describing;
use super::signature::Signatures;
use super::source::Source;
use super::stamping;
use super::tasks::futures::Futures;
use super::triggers::{Trigger, Triggers, Wanted};
use crate::append::site_word;
use crate::append::stamps::Stamping;
use crate::config::Config;
use crate::log::Log;
use crate::log::functions::{Demangle, Functions};
use crate::log::switches::{Action, Directive};

/// Whether a function is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    On,
    /// Off, by a filter or the program.
    Off,
    /// Off, until the budget gives it back.
    Shed,
    /// Off, but its entry looks for a switch from outside.
    Paused,
    /// Paused, and too hot to look.
    Disarmed,
    /// Never on.
    Hidden,
}

#[derive(Clone, Copy)]
pub struct FunctionState {
    pub setting: Setting,
    /// Whether the budget must leave it on.
    pub is_kept: bool,
    /// Whether an option has given it a trigger.
    is_watched: bool,
    /// Whether its calls are polls, which are joined.
    has_polls: bool,
    /// Its number among the session's triggers, or zero.
    trigger: u8,
    /// The last switch from outside that it has followed.
    followed: Directive,
}

impl FunctionState {
    pub fn word(self, id: FunctionId) -> u32 {
        match self.setting {
            Setting::On => id.0 | u32::from(self.trigger) << site_word::TRIGGER_SHIFT,
            Setting::Paused => id.0 | site_word::PAUSED,
            Setting::Off | Setting::Shed | Setting::Disarmed | Setting::Hidden => 0,
        }
    }

    /// Says whether the directive is new.
    fn follow(&mut self, directive: Directive) -> bool {
        if self.followed == directive {
            return false;
        }
        self.followed = directive;
        self.setting = match (directive.action(), self.setting) {
            (_, Setting::Hidden) => Setting::Hidden,
            (Some(Action::Pause), Setting::On) => Setting::Paused,
            (Some(Action::Pause), Setting::Shed) => Setting::Disarmed,
            (Some(Action::Enable), _) => Setting::On,
            (Some(Action::Resume), Setting::Paused | Setting::Disarmed) => Setting::On,
            (_, setting) => setting,
        };
        true
    }
}

/// What a source is bound to.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// It must outlive the binding.
    pub log: &'static Log,
    pub config: &'a Config,
    pub triggers: &'a Triggers,
    pub(super) signatures: &'a Signatures,
    pub(super) futures: &'a Futures,
    pub(super) budget: Option<&'a Budget>,
}

pub struct Binding {
    log: &'static Log,
    functions: Functions<'static>,
    states: Vec<FunctionState>,
    /// What the source was last given.
    words: Vec<u32>,
    /// Whether a setting may have changed since.
    is_stale: bool,
}

/// The state that the options give the function at `index`, for which the source has `wanted` some things.
fn first_state(
    source: &dyn Source,
    (index, function): (usize, &Candidate<'_>),
    wanted: Wanted,
    target: Target<'_>,
) -> FunctionState {
    let Target { log, config, triggers, .. } = target;
    let selects = |globs: &[Glob]| globs.iter().any(|glob| glob.selects(function));
    let selecting = config.slow.iter().filter(|(glob, _)| glob.selects(function));
    let mut limit = selecting.map(|&(_, limit)| limit).min();
    if config.snapshots.is_some() && log.mode != Mode::Count {
        limit = limit.into_iter().chain(source.slow(index)).min();
    }
    let limit = limit.map(|limit| log.clock.rate.to_ticks(limit));
    let trigger = Trigger::new(Wanted { limit, on_entry: selects(&config.on_entry), ..wanted });
    let is_watched = trigger.is_watched();
    let trigger = triggers.number(trigger).unwrap_or_else(|| {
        log.notices().add("a process can have 127 different triggers; further ones are ignored");
        0
    });
    let is_skipped = selects(&config.skip) || config.own_code && function.is_foreign();
    let is_selected = (config.only.is_empty() || selects(&config.only)) && !is_skipped;
    let setting = if !is_selected && !is_watched {
        Setting::Off
    } else if config.paused {
        Setting::Paused
    } else {
        Setting::On
    };
    let is_kept = is_watched || selects(&config.keep);
    let has_polls = wanted.has_polls;
    FunctionState {
        setting,
        is_kept,
        is_watched,
        has_polls,
        trigger,
        followed: Directive::default(),
    }
}

/// The index of the function whose entry is to fire `on-panic`.
fn panic_function(source: &dyn Source, Target { log, config, .. }: Target<'_>) -> Option<usize> {
    if !config.on_panic {
        return None;
    }
    source.panic_function().unwrap_or_else(|why| {
        let path = source.file().path.display();
        log.notices().add(format_args!("--on-panic cannot see the panics of {path}: {why}"));
        None
    })
}

impl Binding {
    /// Puts the source's functions into the log, and gives them their first settings.
    pub fn new(source: &dyn Source, target: Target<'_>, demangle: Demangle) -> io::Result<Binding> {
        let log = target.log;
        let (functions, mut signatures) =
            describing::find_or_add(source, log, target.config, demangle)?;
        if let Some(notice) = source.notice() {
            log.notices().add(notice);
        }
        log.counters().shared(functions.id(functions.count().saturating_sub(1)));

        let has_values: BTreeSet<usize> = signatures.keys().copied().collect();
        for (index, place) in source.coroutines() {
            target.futures.prepare();
            signatures.entry(index).or_default().state = Some(place);
        }
        let panic_function = panic_function(source, target);
        let needs_names = !target.config.globs().is_empty() || target.config.own_code;
        let mut states = Vec::with_capacity(functions.count());
        for index in 0..functions.count() {
            let (name, file) = if needs_names {
                (functions.name(index, demangle), functions.file(index))
            } else {
                Default::default()
            };
            let function =
                Candidate { name: &name, file: file.as_deref(), object: &source.file().path };
            let wanted = Wanted {
                has_values: has_values.contains(&index),
                has_polls: signatures.get(&index).is_some_and(|own| own.state.is_some()),
                panics: panic_function == Some(index),
                ..Wanted::default()
            };
            let mut state = first_state(source, (index, &function), wanted, target);
            if log.coarse_clock().is_some() && target.triggers.numbered(state.trigger).is_timed() {
                functions.mark_precise(index);
            }
            if let Some(budget) = target.budget {
                if state.is_watched {
                    budget.watch(functions.id(index));
                }
                if source.file().kind == Object::SPANS {
                    budget.note_span(functions.id(index));
                }
            }
            if functions.flags(index) & Function::HIDDEN != 0 {
                state.setting = Setting::Hidden;
            } else if source.leaves_alone(index) {
                // Another process, which could patch it, may have described it.
                functions.mark_inexact(index);
                state.setting = Setting::Hidden;
            }
            state.follow(Directive::of(&functions, index));
            states.push(state);
        }
        target
            .signatures
            .add(signatures.into_iter().map(|(index, one)| (functions.id(index), one)));
        Ok(Binding { log, functions, words: vec![0; states.len()], states, is_stale: true })
    }

    /// Keeps every function off, for line counters to count its calls.
    pub fn leave_to_lines(&mut self) {
        for (index, state) in self.states.iter_mut().enumerate() {
            if state.setting == Setting::On {
                state.setting = Setting::Off;
                self.functions.leave_to_lines(index);
            }
        }
    }

    /// The id of the function at an index.
    pub fn id(&self, index: usize) -> FunctionId {
        self.functions.id(index)
    }

    /// A function's state, if it is one of these. Signal-safe.
    pub fn state(&self, function: FunctionId) -> Option<FunctionState> {
        self.states.get(self.functions.index(function)?).copied()
    }

    /// Changes a function's setting, if it is one of these and can be on. Says whether so. Signal-safe.
    pub fn set(&mut self, function: FunctionId, setting: Setting) -> bool {
        let state = self.functions.index(function).and_then(|index| self.states.get_mut(index));
        let Some(state) = state.filter(|state| state.setting != Setting::Hidden) else {
            return false;
        };
        state.setting = setting;
        self.is_stale = true;
        true
    }

    /// Changes the setting of the functions that match, and gives their number.
    pub fn set_matching(&mut self, glob: &Glob, setting: Setting, demangle: Demangle) -> usize {
        let mut count = 0;
        for index in self.functions.matching(glob, demangle) {
            count += usize::from(self.set(self.id(index), setting));
        }
        count
    }

    /// Turns every function off for good, and says why in the log.
    pub fn give_up(&mut self, source: &dyn Source, why: &str) {
        self.functions.mark_all_inexact();
        for state in &mut self.states {
            state.setting = Setting::Hidden;
        }
        self.is_stale = true;
        let path = source.file().path.display();
        self.log.notices().add(format_args!("the later calls in {path} are not recorded: {why}"));
    }

    /// Takes up the switches that `fdr enable` and `fdr disable` have left in the log. Signal-safe.
    pub fn follow_outside(&mut self) {
        for (index, state) in self.states.iter_mut().enumerate() {
            self.is_stale |= state.follow(Directive::of(&self.functions, index));
        }
    }

    /// Notes in the log which functions are about to be turned on and off, and why. Signal-safe.
    pub fn note_switches(&self, cause: u8) {
        if !self.is_stale {
            return;
        }
        for on in [true, false] {
            let is_turning = |&(_, (state, &word)): &(u32, (&FunctionState, &u32))| {
                (state.setting == Setting::On) == on && site_word::is_on(word) != on
            };
            let all = (self.functions.first.0..).zip(self.states.iter().zip(&self.words));
            self.log.switches().note(on, cause, all.filter(is_turning).map(|(id, _)| id));
        }
    }

    /// Gives the source the words of the present settings. A failure is also in the log's notices.
    /// Signal-safe, but for the first call.
    pub fn apply(&mut self, source: &mut dyn Source) -> io::Result<()> {
        self.give_words(source).inspect_err(|error| self.notice_failure(source, error.kind()))
    }

    fn give_words(&mut self, source: &mut dyn Source) -> io::Result<()> {
        if !std::mem::take(&mut self.is_stale) {
            return Ok(());
        }
        for (index, (state, word)) in self.states.iter().zip(&mut self.words).enumerate() {
            let earlier = std::mem::replace(word, state.word(self.functions.id(index)));
            if state.has_polls && site_word::is_on(earlier) && !site_word::is_on(*word) {
                Futures::forget_all();
            }
            self.functions.mark_off(index, !matches!(state.setting, Setting::On | Setting::Hidden));
        }
        source.apply(&self.words, stamping::of(self.log))
    }

    /// Like [`apply`](Self::apply), but functions that stay off for want of a pause are shed again, and given to
    /// `stays_off`. Signal-safe.
    pub fn apply_gently(
        &mut self,
        source: &mut dyn Source,
        cause: u8,
        stays_off: &mut dyn FnMut(FunctionId),
    ) {
        self.note_switches(cause);
        match self.give_words(source) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                for (index, state) in self.states.iter_mut().enumerate() {
                    if state.setting == Setting::On && source.needs_pause(index) {
                        state.setting = Setting::Shed;
                        stays_off(self.functions.id(index));
                    }
                }
                self.is_stale = true;
                self.note_switches(cause);
                // A failure is in the log's notices.
                let _ = self.apply(source);
            }
            Err(error) => self.notice_failure(source, error.kind()),
        }
    }

    /// Whether it is one of these functions, and turning it on takes a pause. Signal-safe.
    pub fn needs_pause(&self, source: &dyn Source, function: FunctionId) -> bool {
        self.functions.index(function).is_some_and(|index| source.needs_pause(index))
    }

    fn notice_failure(&self, source: &dyn Source, why: io::ErrorKind) {
        self.functions.mark_all_inexact();
        let (path, notices) = (source.file().path.display(), self.log.notices());
        if why == io::ErrorKind::ResourceBusy {
            notices.add(format_args!(
                "some functions of {path} stay off: turning them on takes a pause of the other threads by \
                 ptrace, which was refused or found no safe moment; turn them on from the start"
            ));
        } else {
            notices.add(format_args!(
                "cannot patch the code of {path} ({why}), which must be made writable, so its functions are \
                 not recorded as asked"
            ));
        }
    }

    /// Turns every function off, without touching the log.
    pub fn end(mut self, source: &mut dyn Source) {
        self.words.fill(0);
        // Code that stays patched finds no session, which is only slower.
        let _ = source.apply(&self.words, Stamping::Tsc);
    }
}
