//! A session with a source that only remembers its site words.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use fdr_core::names::Glob;
use fdr_core::table::{Function, Switch};

use super::Session;
use super::binding::Setting;
use super::source::Source;
use super::sources::Sources;
use crate::append::site_word;
use crate::append::stamps::Stamping;
use crate::config;
use crate::log::Log;
use crate::log::functions::{FunctionInfo, ObjectFile};
use crate::log::switches::Action;

const NAMES: [&str; 4] = ["get", "get_all", "put", "left_alone"];

#[derive(Default)]
struct Remembering {
    file: ObjectFile,
    words: Vec<u32>,
    is_read_only: bool,
}

impl Source for Remembering {
    fn file(&self) -> &ObjectFile {
        &self.file
    }

    fn count(&self) -> usize {
        NAMES.len()
    }

    fn describe(&self, add: &mut dyn FnMut(&[FunctionInfo<'_>])) {
        add(&NAMES.map(|name| FunctionInfo { name: name.as_bytes(), ..FunctionInfo::default() }));
    }

    fn leaves_alone(&self, index: usize) -> bool {
        NAMES[index] == "left_alone"
    }

    fn apply(&mut self, words: &[u32], _: Stamping) -> io::Result<()> {
        if self.is_read_only {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.words = words.to_vec();
        Ok(())
    }
}

fn session(options: &str) -> &'static Session {
    let config = config::parse(&format!("size=16K clock=monotonic {options}")).unwrap();
    Session::new(Log::create(None, &config).unwrap(), config, 1, |_, _| {}).unwrap()
}

fn bound(session: &'static Session, source: Remembering) -> Sources {
    let mut sources = Sources::new();
    sources.add(1, Box::new(source));
    sources.bind(session.target());
    sources
}

fn words(sources: &mut Sources) -> Vec<u32> {
    sources.of_type::<Remembering>().next().unwrap().words.clone()
}

fn are_on(sources: &mut Sources) -> Vec<bool> {
    words(sources).into_iter().map(site_word::is_on).collect()
}

fn are_exact(session: &Session) -> [bool; 4] {
    let functions = session.log.functions().objects().next().unwrap();
    std::array::from_fn(|index| functions.flags(index) & Function::INEXACT == 0)
}

#[test]
fn what_a_filter_leaves_off_is_marked() {
    let session = session("only=get* only=left* skip=get_all");
    assert_eq!(are_on(&mut bound(session, Remembering::default())), [true, false, false, false]);
    assert_eq!(are_exact(session), [true, false, false, false]);
}

#[test]
fn a_trigger_overrides_a_filter_and_leaves_the_fast_path() {
    let words = words(&mut bound(session("skip=put slow=put>1s"), Remembering::default()));
    assert!(words[0] <= site_word::ID && words[2] > site_word::ID, "{words:?}");
    assert_eq!(words[2] & site_word::ID, words[0] + 2);
}

#[test]
fn a_resumption_from_outside_leaves_skipped_functions_off() {
    let session = session("paused skip=put");
    let mut sources = bound(session, Remembering::default());
    assert_eq!(are_on(&mut sources), [false; 4]);
    for (action, expected) in [
        (Action::Resume, [true, true, false, false]),
        (Action::Enable, [true, true, true, false]),
        (Action::Pause, [false; 4]),
    ] {
        session.log.switches().ask(action, "*", sources.demangle).unwrap();
        sources.follow_outside();
        sources.apply(Switch::COMMAND).unwrap();
        assert_eq!(are_on(&mut sources), expected, "{action:?}");
    }
}

#[test]
fn a_function_that_was_off_stays_inexact() {
    let session = session("");
    let mut sources = bound(session, Remembering::default());
    for setting in [Setting::Off, Setting::On] {
        assert_eq!(sources.set_matching(&Glob::new("get*"), setting), 2);
        sources.apply(Switch::PROGRAM).unwrap();
    }
    assert_eq!(are_on(&mut sources), [true, true, true, false]);
    assert_eq!(are_exact(session), [false, false, true, false]);
}

#[test]
fn code_that_cannot_be_patched_has_no_exact_count() {
    let session = session("");
    bound(session, Remembering { is_read_only: true, ..Remembering::default() });
    assert_eq!(are_exact(session), [false; 4]);
}

#[test]
fn sources_are_off_between_two_sessions() {
    let mut sources = bound(session(""), Remembering::default());
    sources.unbind();
    assert_eq!(words(&mut sources), [0; 4]);
    sources.bind(session("only=put").target());
    assert_eq!(are_on(&mut sources), [false, false, true, false]);
}

#[test]
fn finalizing_refuses_changes_and_retiring_fails_a_copy() {
    let session = session("");
    assert!(session.begin_change().is_some());
    session.finalize();
    assert!(session.begin_change().is_none());
    assert!(session.copying(|log| Ok(log.control().threads.load(Relaxed))).is_ok());
    let retire = |_: &Log| {
        session.retire();
        Ok(())
    };
    assert!(session.copying(retire).is_err());
}
