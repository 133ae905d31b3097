//! Decides what to add to the environment of a program that this process starts.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fdr_writer::interface::system::Descriptor;
use zerocopy::IntoBytes;

use super::inherited::{self, PRELOAD, RECORDING};
use super::list::{self, List, entries, environ, split};
use super::notice;
use super::target::{Examined, Target};
use crate::analysis::program::{ADDED, ASAN_OPTION, WAS};

const ASAN: &str = "ASAN_OPTIONS";
/// The most stack that a new environment may take, without the entries that it shares with the old one.
const MOST_BYTES: usize = 16 << 10;

const ON_ITS_OWN: &str = "was started with an environment of its own, so no library that it loads and \
                          no program that it runs is recorded";

/// Whether the option `patch` is set, so that any program may have something to record. It orders nothing.
static IS_PATCHING: AtomicBool = AtomicBool::new(false);

pub fn set_patching(is_patching: bool) {
    IS_PATCHING.store(is_patching, Relaxed);
}

/// What an environment lacks for a program to be recorded as this process is.
#[derive(Default)]
struct Lacks {
    is_meant_to_record: bool,
    variable: Option<(&'static str, &'static OsStr)>,
    library: Option<&'static OsStr>,
}

impl Lacks {
    fn of<'a>(environment: impl Iterator<Item = &'a CStr> + Clone) -> Lacks {
        let Some(inherited) = inherited::get() else { return Lacks::default() };
        let Some((name, value)) = &inherited.variable else { return Lacks::default() };
        let given = RECORDING.map(|name| list::value(environment.clone(), name));
        let has_none = given == [None; 2];
        // An empty variable is how a parent keeps a child out of the recording.
        if !has_none && given.iter().flatten().all(|value| value.is_empty()) {
            return Lacks::default();
        }
        Lacks {
            is_meant_to_record: true,
            variable: has_none.then_some((name, value)),
            library: if preloads_libfdr(environment) { None } else { inherited.library.as_deref() },
        }
    }

    fn anything(&self) -> bool {
        self.variable.is_some() || self.library.is_some()
    }

    /// Why the program is not going to be recorded, if that is worth a notice.
    fn obstacle(&self, Examined { program, is_privileged, .. }: &Examined) -> Option<&'static str> {
        let is_patched = IS_PATCHING.load(Relaxed) && program.is_executable;
        // Only libfdr takes our variables out again, so no program gets them that cannot have it.
        if !self.is_meant_to_record {
            None
        } else if !program.needs_libfdr && !program.has_macro_functions && !is_patched {
            self.anything().then_some(ON_ITS_OWN)
        } else if *is_privileged {
            Some("is not recorded: it is setuid or setgid, or has capabilities")
        } else if program.has_foreign_libc && program.needs_libfdr {
            Some("does not use glibc, which libfdr needs, so its sleds are not recorded")
        } else if program.has_foreign_libc && self.anything() {
            Some("is not recorded: it has an environment of its own, and does not use glibc")
        } else if program.is_static && !program.has_libfdr && self.anything() {
            Some("is not recorded: it has an environment of its own, and is static without libfdr")
        } else if is_patched
            && (program.has_foreign_libc || program.is_static)
            && !program.has_macro_functions
            && !program.has_libfdr
        {
            Some("is not patched: it is static or does not use glibc, so it cannot load libfdr")
        } else if self.library.is_some_and(|library| Descriptor::open_to_read(library).is_err()) {
            Some("is not recorded: it has an environment of its own, and cannot read libfdr.so")
        } else {
            None
        }
    }
}

fn preloads_libfdr<'a>(environment: impl Iterator<Item = &'a CStr>) -> bool {
    list::value(environment, PRELOAD).and_then(inherited::libfdr_in).is_some()
}

/// For a shell that gets this process's own environment, which cannot be changed under other threads.
pub fn before_shell() {
    // SAFETY: the C library keeps a list there, which it is about to pass on.
    if Lacks::of(unsafe { entries(environ) }).anything() {
        notice::about_child("/bin/sh".as_ref(), ON_ITS_OWN);
    }
}

/// For a program that has started though it could not be examined, as after a change of directory.
pub fn report_lost(target: Target<'_>) {
    notice::about_child(
        target.name(),
        "is not recorded: it has an environment and a directory of its own",
    );
}

/// Entries for an environment.
#[derive(Default)]
pub struct Additions {
    /// C strings, one after another.
    text: Vec<u8>,
    count: usize,
    /// Whether the program could not be found, and needs additions if it is there all the same.
    pub is_lost_if_started: bool,
}

impl Additions {
    fn push(&mut self, prefix: &str, name: &str, value: &[u8]) {
        self.text.extend([prefix.as_bytes(), name.as_bytes(), b"=", value, b"\0"].concat());
        self.count += 1;
    }

    /// Sets a variable that had the value `old` to a list of `parts`, and marks it to be put back.
    fn set(&mut self, name: &str, old: Option<&[u8]>, parts: [&[u8]; 2]) {
        let parts: Vec<&[u8]> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        self.push("", name, &parts.join(&b':'));
        self.push(ADDED, name, b"");
        if let Some(old) = old {
            self.push(WAS, name, old);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn text_words(&self) -> usize {
        self.text.len().div_ceil(size_of::<usize>())
    }

    /// The room that [`write`](Self::write) needs.
    pub fn words_for<'a>(&self, given: impl Iterator<Item = &'a CStr>) -> usize {
        self.text_words() + given.count() + self.count + 1
    }

    /// Makes the new environment in `room`, which is zeros, and so frees the heap.
    pub fn write<'a>(self, given: impl Iterator<Item = &'a CStr>, room: &mut [usize]) -> List {
        let (text, list) = room.split_at_mut(self.text_words());
        let text = &mut text.as_mut_bytes()[..self.text.len()];
        text.copy_from_slice(&self.text);
        let added = text.split_inclusive(|&byte| byte == 0);
        let added = added.filter_map(|entry| CStr::from_bytes_with_nul(entry).ok());
        let saved = |entry| split(entry).0.strip_prefix(WAS.as_bytes());

        let mut entries = Vec::new();
        for old in given {
            // An old value keeps its place in the order, under its mark.
            let marked = added.clone().find(|new| saved(new) == Some(split(old).0));
            entries.push(marked.map_or(old.as_ptr(), CStr::as_ptr));
        }
        entries.extend(added.filter(|new| saved(new).is_none()).map(CStr::as_ptr));
        let before_null = list.len() - 1;
        for (word, entry) in list[..before_null].iter_mut().zip(entries) {
            *word = entry.expose_provenance();
        }
        list.as_ptr().cast()
    }
}

/// What `target` needs in `environment`. What cannot be helped gets a notice.
pub fn additions<'a>(
    target: Target<'_>,
    environment: impl Iterator<Item = &'a CStr> + Clone,
) -> Additions {
    let mut lacks = Lacks::of(environment.clone());
    let Some(examined) = target.examine() else {
        return Additions { is_lost_if_started: lacks.anything(), ..Additions::default() };
    };
    if let Some(obstacle) = lacks.obstacle(&examined) {
        notice::about_child(&examined.path, obstacle);
        lacks = Lacks::default();
    }

    let mut additions = Additions::default();
    if let Some((name, value)) = lacks.variable {
        additions.set(name, None, [value.as_bytes(), b""]);
    }
    if let Some(library) = lacks.library {
        let old = list::value(environment.clone(), PRELOAD);
        additions.set(PRELOAD, old, [old.unwrap_or_default(), library.as_bytes()]);
    }
    let gets_library = lacks.library.is_some() || preloads_libfdr(environment.clone());
    if examined.program.has_shared_asan && gets_library && !examined.is_privileged {
        let old = list::value(environment.clone(), ASAN);
        additions.set(ASAN, old, [ASAN_OPTION.as_bytes(), old.unwrap_or_default()]);
    }
    if !additions.is_empty() && additions.words_for(environment) * size_of::<usize>() > MOST_BYTES {
        notice::about_child(&examined.path, "is not recorded: its own environment is too large");
        return Additions::default();
    }
    additions
}
