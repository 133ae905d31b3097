//! Parses one recording's table blocks. A block that makes no sense is passed over and reported.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fdr_core::block::BlockKind;

use fdr_core::table::{self, Span};
use fdr_core::tasks::{self, Pending};
use fdr_core::{Nanos, Reason};
use zerocopy::FromBytes;

use super::catalog::Catalog;
use crate::clock::Clock;
use crate::error::Result;
use crate::format::{Files, RawLog};
use crate::model::{
    Caveat, CaveatKind, Function, FunctionIndex, Listed, Location, Object, ObjectKind, PendingCall,
    Switch, SwitchCause, Trigger, TriggerCause, UnwoundFrame, UnwoundStack,
};
use crate::stack::IdInfo;

/// Spans may overlap, so the text taken from a block is limited to this many times its size.
const TEXT_FACTOR: usize = 64;
/// How many of a recording's latest objects a new one is compared with.
const SEARCHED_OBJECTS: usize = 1024;

/// What the tables of one recording say, but for its counters.
#[derive(Default)]
pub(super) struct Tables {
    /// By function id.
    pub ids: Vec<IdInfo>,
    pub programs: BTreeMap<u32, Arc<Path>>,
    pub objects: Vec<Arc<Object>>,
    /// In order of time, each once, as are the triggers and the stacks.
    pub switches: Vec<Switch>,
    pub triggers: Vec<Trigger>,
    pub stacks: Vec<UnwoundStack>,
    /// Sorted, each once, as is the next.
    pub shed_calls: Vec<(FunctionIndex, FunctionIndex)>,
    pub marked_off: Vec<FunctionIndex>,
    pub pending: Vec<Listed>,
    /// When each Pending block was copied, if it was.
    pub pending_times: Vec<Option<Nanos>>,
    /// Until this time, Switch blocks may be missing.
    pub switches_forgotten_until: Option<u64>,
}

/// Takes in a block's body. Gives `None` if it is malformed.
type Parse<'a> = fn(&mut Parser<'a>, &[u8]) -> Option<()>;

/// Reads the tables of a recording's logs, and adds its functions to the catalog.
pub(super) fn read(
    files: &Files,
    logs: &[&RawLog],
    clock: &Clock,
    catalog: &mut Catalog,
    caveats: &mut Vec<Caveat>,
) -> Result<Tables> {
    // Objects must come before the blocks that name their functions.
    let kinds: [(BlockKind, Parse<'_>); _] = [
        (BlockKind::PROGRAM, Parser::program),
        (BlockKind::OBJECT, Parser::object),
        (BlockKind::SWITCH, Parser::switch),
        (BlockKind::NOTICE, Parser::notice),
        (BlockKind::TRIGGER, Parser::trigger),
        (BlockKind::STACK, Parser::stack),
        (BlockKind::BUDGET, Parser::budget),
        (BlockKind::PENDING, Parser::pending),
    ];
    let mut parser = Parser { tables: Tables::default(), clock, catalog, caveats };
    for (kind, parse) in kinds {
        for block in logs.iter().flat_map(|log| log.tables_of(kind)) {
            if parse(&mut parser, &files.body(block)?).is_none() {
                let message =
                    format!("{} has a malformed table", files.path(block.input).display());
                parser.caveats.push(Caveat::new(CaveatKind::Damaged, message));
            }
        }
    }
    let mut tables = parser.tables;
    // A stable sort keeps the order of switches in `count` mode, where all times are zero.
    let mut seen = BTreeSet::new();
    tables.switches.retain(|switch| seen.insert(switch.clone()));
    tables.switches.sort_by_key(|switch| switch.time);
    tables.triggers.sort();
    tables.triggers.dedup();
    tables.stacks.sort();
    tables.stacks.dedup();
    tables.shed_calls.sort_unstable();
    tables.shed_calls.dedup();
    tables.marked_off.sort_unstable();
    tables.marked_off.dedup();
    Ok(tables)
}

struct Parser<'a> {
    tables: Tables,
    clock: &'a Clock,
    catalog: &'a mut Catalog,
    caveats: &'a mut Vec<Caveat>,
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

impl Parser<'_> {
    fn program(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Program::ref_from_prefix(body).ok()?;
        self.tables.programs.insert(raw.number.get(), path(raw.path.of(body)?).into());
        Some(())
    }

    fn notice(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Notice::ref_from_prefix(body).ok()?;
        let text = String::from_utf8_lossy(raw.text.of(body)?);
        self.caveats.push(Caveat::new(CaveatKind::Notice, format!("while recording: {text}")));
        Some(())
    }

    fn object(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Object::ref_from_prefix(body).ok()?;
        let entries = <[table::Function]>::ref_from_bytes(raw.functions.of(body)?).ok()?;
        let kind = match raw.kind.get() {
            table::Object::SLEDS => ObjectKind::Sleds,
            table::Object::DETOURS => ObjectKind::Detours,
            table::Object::MACRO => ObjectKind::Macro,
            table::Object::SPANS => ObjectKind::Spans,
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
        self.catalog.grow(&mut self.tables.ids, first + entries.len())?;
        let mut room = body.len() * TEXT_FACTOR;
        let mut text = |span: Span| {
            room = room.checked_sub(span.len.get() as usize)?;
            span.of(body).map(String::from_utf8_lossy)
        };
        for (ordinal, entry) in entries.iter().enumerate() {
            let id = &mut self.tables.ids[first + ordinal];
            let has = |flag| entry.flags.get() & flag != 0;
            if !id.is_known() && !has(table::Function::HIDDEN | table::Function::EVENTS) {
                let symbol = text(entry.name)?.into();
                let mut function = Function::new(object.clone(), ordinal as u32, symbol);
                function.address = entry.address.get();
                function.arguments = text(entry.arguments)?.into();
                function.async_flags =
                    entry.flags.get() & (table::Function::ASYNC | table::Function::ASYNC_BODY);
                let file = text(entry.file)?;
                if !file.is_empty() {
                    let file = self.catalog.source_file(&file);
                    function.location = Some(Location { file, line: entry.line.get() });
                }
                *id = IdInfo::shown(self.catalog.add(number, function), raw.kind.get());
            }
            id.set_known();
            if has(table::Function::INEXACT) {
                id.set_inexact();
            }
            if self.clock.is_coarse() && !has(table::Function::PRECISE) && id.is_shown() {
                self.catalog.functions[id.function().get()].is_coarse = true;
            }
            if has(table::Function::LEFT_TO_LINES) && id.is_shown() {
                self.catalog.functions[id.function().get()].is_left_to_lines = true;
            } else if has(table::Function::OFF) && id.is_shown() {
                self.tables.marked_off.push(id.function());
            }
            if let Some(reason) = Reason::from_flags(entry.flags.get())
                && id.is_shown()
            {
                self.catalog.functions[id.function().get()].unpatched.get_or_insert(reason);
            }
        }
        let mut latest = self.tables.objects.iter().rev().take(SEARCHED_OBJECTS);
        if !latest.any(|known| Arc::ptr_eq(known, &object)) {
            self.tables.objects.push(object);
        }
        Some(())
    }

    fn function(&self, id: u32) -> Option<FunctionIndex> {
        let id = self.tables.ids.get(id as usize)?;
        id.is_shown().then_some(id.function())
    }

    fn switch(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Switch::ref_from_prefix(body).ok()?;
        let ids = raw.functions.of(body)?.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id));
        let mut functions: Vec<_> = ids.filter_map(|id| self.function(id)).collect();
        functions.sort_unstable();
        functions.dedup();
        self.tables.switches.push(Switch {
            time: Nanos(self.clock.at(raw.ticks.get())),
            pid: raw.pid.get(),
            on: raw.on != 0,
            cause: match raw.cause {
                table::Switch::BUDGET => SwitchCause::Budget,
                table::Switch::COMMAND => SwitchCause::Command,
                _ => SwitchCause::Program,
            },
            functions,
        });
        Some(())
    }

    fn budget(&mut self, body: &[u8]) -> Option<()> {
        let (raw, calls) = table::Budget::ref_from_prefix(body).ok()?;
        if raw.forgotten_until != 0 {
            let until = Some(self.clock.at(raw.forgotten_until.get()));
            self.tables.switches_forgotten_until = self.tables.switches_forgotten_until.max(until);
        }
        for call in calls.as_chunks().0.iter().map(|call| u64::from_le_bytes(*call)) {
            let call = self.function((call >> 32) as u32).zip(self.function(call as u32));
            self.tables.shed_calls.extend(call);
        }
        Some(())
    }

    fn pending(&mut self, body: &[u8]) -> Option<()> {
        let (front, calls) = Pending::ref_from_prefix(body).ok()?;
        let time = |ticks: u64| (ticks != 0).then(|| Nanos(self.clock.at(ticks)));
        let copied = time(front.ticks.get());
        self.tables.pending_times.push(copied);
        for raw in
            <[tasks::PendingCall]>::ref_from_bytes(calls).ok()?.iter().filter(|raw| raw.is_sound())
        {
            let Some(function) = self.function(raw.function.get()) else { continue };
            let start = Nanos(self.clock.at(raw.start.get() & !tasks::PendingCall::BEGAN_EARLIER));
            let call = PendingCall {
                id: raw.number.get(),
                root: raw.links.root.get(),
                parent: Some(raw.links.parent.get()).filter(|&parent| parent != 0),
                function,
                recording: 0,
                pid: raw.pid.get(),
                start,
                began_earlier: raw.start.get() & tasks::PendingCall::BEGAN_EARLIER != 0,
                waiting_since: time(raw.since.get()).map(|since| since.max(start)),
                seen: start,
                thread: raw.thread.get(),
                program: raw.program.get(),
            };
            self.tables.pending.push((call, copied));
        }
        Some(())
    }

    fn stack(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Stack::ref_from_prefix(body).ok()?;
        let mut room = body.len() * TEXT_FACTOR;
        // A recursion names one function many times.
        let mut texts = BTreeMap::<_, (Arc<str>, Arc<Path>)>::new();
        let mut frames = Vec::new();
        for frame in <[table::StackFrame]>::ref_from_bytes(raw.frames.of(body)?).ok()? {
            let (name, object) = match texts
                .entry([frame.name, frame.object].map(|span| (span.offset.get(), span.len.get())))
            {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let (name, object) = (frame.name.of(body)?, frame.object.of(body)?);
                    room = room.checked_sub(name.len() + object.len())?;
                    new.insert((String::from_utf8_lossy(name).into(), path(object).into())).clone()
                }
            };
            frames.push(UnwoundFrame { name, object, address: frame.address.get() });
        }
        self.tables.stacks.push(UnwoundStack {
            time: Nanos(self.clock.at(raw.ticks.get())),
            recording: 0,
            pid: raw.pid.get(),
            tid: raw.tid.get(),
            name: String::from_utf8_lossy(raw.name.of(body)?).into(),
            program: path(raw.program.of(body)?).into(),
            frames,
            is_whole: raw.is_whole != 0,
        });
        Some(())
    }

    fn trigger(&mut self, body: &[u8]) -> Option<()> {
        let (raw, _) = table::Trigger::ref_from_prefix(body).ok()?;
        let end = self.clock.at(raw.end.get());
        self.tables.triggers.push(Trigger {
            end: Nanos(end),
            start: Nanos(self.clock.at(raw.start.get()).min(end)),
            pid: raw.pid.get(),
            thread: raw.thread.get(),
            function: self.function(raw.function.get()),
            cause: match raw.cause.get() {
                table::Trigger::SLOW => TriggerCause::Slow,
                table::Trigger::ENTRY => TriggerCause::Entry,
                table::Trigger::HANG => TriggerCause::Hang,
                _ => TriggerCause::Panic,
            },
        });
        Some(())
    }
}
