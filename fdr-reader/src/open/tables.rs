//! Parses table blocks into a recording. A block that makes no sense is passed over and reported.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use fdr_core::block::BlockKind;
use fdr_core::table::{self, Span};
use fdr_core::{FunctionId, Nanos, Reason};
use rustc_hash::FxHashSet;
use zerocopy::FromBytes;

use crate::model::caveat::{Caveat, CaveatKind};
use crate::model::function::Catalog;
use crate::model::recording::{Recording, Switch, SwitchCause, Trigger, TriggerCause};
use crate::stack::IdInfo;
use crate::{Function, FunctionIndex, Location, Object, ObjectKind};

/// Spans may overlap, so the text taken from a block is limited to this many times its size.
const TEXT_FACTOR: usize = 64;

/// What all recordings of a log add to.
pub(crate) struct Tables {
    pub catalog: Catalog,
    pub caveats: Vec<Caveat>,
    /// How many more function ids the size of the files can justify.
    id_room: usize,
    files: FxHashSet<Arc<str>>,
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

impl Tables {
    pub fn new(file_bytes: u64) -> Self {
        let id_room = (FunctionId::MAX.0 as usize + 1).saturating_add(file_bytes as usize / 4);
        let (catalog, caveats, files) = Default::default();
        Tables { catalog, caveats, id_room, files }
    }

    /// Makes room in `slots` for the ids below `end`.
    fn grow(&mut self, slots: &mut Vec<IdInfo>, end: usize) -> Option<()> {
        let more = end.saturating_sub(slots.len());
        self.id_room = self.id_room.checked_sub(more).filter(|_| end >> FunctionId::BITS <= 1)?;
        slots.resize(slots.len() + more, IdInfo::default());
        Some(())
    }

    /// Takes in one block. Objects must come before the blocks that name their functions.
    pub fn add(&mut self, recording: &mut Recording, kind: BlockKind, body: &[u8]) -> Option<()> {
        match kind {
            BlockKind::OBJECT => self.object(recording, body)?,
            BlockKind::PROGRAM => {
                let (program, _) = table::Program::ref_from_prefix(body).ok()?;
                recording
                    .programs
                    .insert(program.number.get(), path(program.path.of(body)?).into());
            }
            BlockKind::NOTICE => {
                let (notice, _) = table::Notice::ref_from_prefix(body).ok()?;
                let text = String::from_utf8_lossy(notice.text.of(body)?);
                self.caveats
                    .push(Caveat::new(CaveatKind::Notice, format!("while recording: {text}")));
            }
            BlockKind::SWITCH => {
                let switch = switch(recording, body)?;
                recording.switches.push(switch);
            }
            BlockKind::TRIGGER => {
                let trigger = trigger(recording, body)?;
                recording.triggers.push(trigger);
            }
            _ => {}
        }
        Some(())
    }

    fn object(&mut self, recording: &mut Recording, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Object::ref_from_prefix(body).ok()?;
        let entries = <[table::Function]>::ref_from_bytes(raw.functions.of(body)?).ok()?;
        let kind = match raw.kind.get() {
            table::Object::SLEDS => ObjectKind::Sleds,
            table::Object::MACRO => ObjectKind::Macro,
            _ => ObjectKind::Hooks,
        };
        let (object, number) = self.catalog.object(Object {
            path: path(raw.path.of(body)?),
            build_id: raw.build_id.of(body)?.to_vec(),
            kind,
            size: raw.file_size.get(),
            modified: raw.modified.get(),
        });
        let first = raw.first_function.get() as usize;
        self.grow(&mut recording.slots, first + entries.len())?;
        let mut room = body.len() * TEXT_FACTOR;
        let mut text = |span: Span| {
            room = room.checked_sub(span.len.get() as usize)?;
            span.of(body).map(String::from_utf8_lossy)
        };
        for ((ordinal, entry), slot) in (0..).zip(entries).zip(&mut recording.slots[first..]) {
            let has = |flag| entry.flags.get() & flag != 0;
            if !slot.has(IdInfo::KNOWN) && !has(table::Function::HIDDEN) {
                let mut function = Function::new(object.clone(), ordinal, text(entry.name)?.into());
                function.address = entry.address.get();
                function.arguments = text(entry.arguments)?.into();
                function.is_async = has(table::Function::ASYNC);
                function.location = Some(text(entry.file)?)
                    .filter(|file| !file.is_empty())
                    .map(|file| Location { file: self.file(&file), line: entry.line.get() });
                let sled = if kind == ObjectKind::Sleds { IdInfo::SLED } else { 0 };
                *slot = IdInfo::new(self.catalog.add(number, function), IdInfo::SHOWN | sled);
            }
            slot.set(
                IdInfo::KNOWN | if has(table::Function::INEXACT) { IdInfo::INEXACT } else { 0 },
            );
            if let Some(reason) = Reason::from_flags(entry.flags.get())
                && slot.has(IdInfo::SHOWN)
            {
                self.catalog.functions[slot.function().get()].unpatched.get_or_insert(reason);
            }
        }
        if !recording.objects.iter().rev().take(1024).any(|known| Arc::ptr_eq(known, &object)) {
            recording.objects.push(object);
        }
        Some(())
    }

    fn file(&mut self, name: &str) -> Arc<str> {
        let file = self.files.get(name).cloned().unwrap_or_else(|| name.into());
        self.files.insert(file.clone());
        file
    }

    /// Makes up a function, `#id`, for an id that has records and no entry in a table.
    pub fn invent(&mut self, recording: &mut Recording, id: u32) -> Option<()> {
        self.grow(&mut recording.slots, id as usize + 1)?;
        let size = u64::from_le_bytes(*recording.id.first_chunk()?);
        let (object, number) = self.catalog.object(Object { size, ..Object::default() });
        let function =
            Function { exact: false, ..Function::new(object, id, format!("#{id}").into()) };
        let index = self.catalog.add(number, function);
        recording.slots[id as usize] = IdInfo::new(index, IdInfo::KNOWN | IdInfo::SHOWN);
        Some(())
    }
}

fn function_of(recording: &Recording, id: u32) -> Option<FunctionIndex> {
    recording
        .slots
        .get(id as usize)
        .filter(|slot| slot.has(IdInfo::SHOWN))
        .map(|slot| slot.function())
}

fn switch(recording: &Recording, body: &[u8]) -> Option<Switch> {
    let (raw, _) = table::Switch::ref_from_prefix(body).ok()?;
    let ids = raw.functions.of(body)?.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id));
    let mut functions: Vec<_> = ids.filter_map(|id| function_of(recording, id)).collect();
    functions.sort_unstable();
    functions.dedup();
    Some(Switch {
        time: Nanos(recording.clock.at(raw.ticks.get())),
        pid: raw.pid.get(),
        on: raw.on != 0,
        cause: match raw.cause {
            table::Switch::BUDGET => SwitchCause::Budget,
            table::Switch::COMMAND => SwitchCause::Command,
            _ => SwitchCause::Program,
        },
        functions,
    })
}

fn trigger(recording: &Recording, body: &[u8]) -> Option<Trigger> {
    let (raw, _) = table::Trigger::ref_from_prefix(body).ok()?;
    let end = recording.clock.at(raw.end.get());
    Some(Trigger {
        end: Nanos(end),
        start: Nanos(recording.clock.at(raw.start.get()).min(end)),
        pid: raw.pid.get(),
        thread: raw.thread.get(),
        function: function_of(recording, raw.function.get()),
        cause: match raw.cause.get() {
            table::Trigger::SLOW => TriggerCause::Slow,
            table::Trigger::ENTRY => TriggerCause::Entry,
            _ => TriggerCause::Panic,
        },
    })
}

/// The counts in Counters blocks less those in Baseline blocks. The one at 0 is of filtered events.
#[derive(Clone, Default)]
pub(crate) struct Counts(pub Vec<u64>);

impl Counts {
    /// Combines these counts with `other`, which may be longer.
    pub fn combine(&mut self, other: &Counts, with: fn(u64, u64) -> u64) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = with(*own, *other));
    }

    pub fn parse(body: &[u8]) -> Self {
        let mut words = body.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let filtered = words.next();
        Counts(filtered.into_iter().chain(words.skip(1)).collect())
    }
}
