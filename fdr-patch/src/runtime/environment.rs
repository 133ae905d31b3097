//! Carries the recording into a program that is started with an environment of its own.
//!
//! Only an instrumented program gets our variables, and libfdr takes them out again before it can
//! look. Any other sees exactly what its parent gave it, and the log says that the trail ends there.

use std::ffi::{CStr, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use fdr_writer::__internal::{self as writer, VARIABLE, trusted_variable};

use crate::elf::program::{ADDED, ASAN_OPTION, Program, WAS};

const PRELOAD: &str = "LD_PRELOAD";
const ASAN: &str = "ASAN_OPTIONS";
const RECORDING: [&str; 2] = [VARIABLE, "FDR_OPTIONS"];

unsafe extern "C" {
    pub static mut environ: *mut *const c_char;
}

/// How this process came to be recorded.
struct Inherited {
    /// One of [`RECORDING`], with its value.
    variable: Option<(&'static str, OsString)>,
    /// libfdr as `LD_PRELOAD` named it.
    library: Option<OsString>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

fn preloaded_libfdr(preload: &[u8]) -> Option<&[u8]> {
    preload.split(|byte| b": ".contains(byte)).find(|path| path.ends_with(b"libfdr.so"))
}

/// The entries of an environment.
///
/// # Safety
///
/// `list` must be null, or a list of C strings that ends in null and lives for `'a`.
pub unsafe fn entries<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a CStr> + Clone {
    (0..).map_while(move |index| {
        // SAFETY: the caller's promise. This stops at the first null.
        unsafe {
            let entry = if list.is_null() { list.cast() } else { *list.add(index) };
            (!entry.is_null()).then(|| CStr::from_ptr(entry))
        }
    })
}

/// The name and the value in an entry.
pub fn split(entry: &CStr) -> (&[u8], &[u8]) {
    let mut parts = entry.to_bytes().splitn(2, |&byte| byte == b'=');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Notes how this process is recorded, and undoes what its parent has added to its environment.
///
/// # Safety
///
/// No other thread may be using the environment, if it has such additions.
pub unsafe fn take_over(is_host: bool) {
    let set = |name| trusted_variable(name).filter(|value| !value.is_empty());
    INHERITED.get_or_init(|| Inherited {
        variable: RECORDING.into_iter().find_map(|name| Some((name, set(name)?))),
        library: set(PRELOAD)
            .and_then(|all| Some(OsStr::from_bytes(preloaded_libfdr(all.as_bytes())?).into())),
    });
    // SAFETY: the C library keeps a list there, which the caller says is ours for now.
    let all: Vec<&CStr> = unsafe { entries(environ) }.collect();
    let marked = |entry| {
        let (name, _) = split(entry);
        name.strip_prefix(ADDED.as_bytes()).or(name.strip_prefix(WAS.as_bytes()))
    };
    let changed: Vec<&[u8]> = all.iter().copied().filter_map(marked).collect();
    // A copy of libfdr in the executable needs them first.
    if changed.is_empty() || !is_host {
        return;
    }
    if RECORDING.iter().any(|name| changed.contains(&name.as_bytes())) {
        writer::start_from_environment();
    }
    let original = all.iter().filter_map(|&entry| match split(entry).0 {
        name if name.starts_with(WAS.as_bytes()) => Some(entry[WAS.len()..].as_ptr()),
        name if name.starts_with(ADDED.as_bytes()) || changed.contains(&name) => None,
        _ => Some(entry.as_ptr()),
    });
    for (index, entry) in original.chain([std::ptr::null()]).enumerate() {
        // SAFETY: as above. The list only gets shorter, as it does by `unsetenv`.
        unsafe { environ.add(index).write(entry) };
    }
}

/// The program that a child is about to run.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Path(&'a CStr),
    /// To be looked up in `PATH`, unless it has a slash.
    Name(&'a CStr),
    /// A path from an open directory, or with an empty path the open file itself.
    At(i32, &'a CStr),
}

impl Target<'_> {
    fn path(self) -> Option<PathBuf> {
        let plain = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
        match self {
            Target::Name(name) if !name.to_bytes().contains(&b'/') => {
                // SAFETY: the C library keeps a list there, which `execvp` is about to read too.
                let search =
                    unsafe { entries(environ) }.map(split).find(|(name, _)| name == b"PATH");
                let directories = search.map_or(&b"/bin:/usr/bin"[..], |(_, value)| value);
                std::env::split_paths(OsStr::from_bytes(directories))
                    .map(|directory| directory.join(plain(name)))
                    .find(|path| path.metadata().is_ok_and(|file| is_runnable(&file)))
            }
            Target::At(descriptor, path) if descriptor != libc::AT_FDCWD => {
                let open = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
                Some(if path.is_empty() { open } else { open.join(plain(path)) })
            }
            Target::Path(path) | Target::Name(path) | Target::At(_, path) => Some(plain(path)),
        }
    }
}

fn is_runnable(file: &std::fs::Metadata) -> bool {
    file.is_file() && file.mode() & 0o111 != 0
}

/// What the file at `path` is, and whether it is privileged. Nothing if `exec` is going to fail.
fn examine(path: &Path) -> Option<(Program, bool)> {
    let metadata = path.metadata().ok().filter(is_runnable)?;
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    // SAFETY: a program that changes while it is started is wrecked in any case.
    let bytes = file.and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    let program = bytes.map(|bytes| Program::of(&bytes)).unwrap_or_default();
    Some((program, metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0))
}

/// Says in the log that a program or a library is not recorded.
pub fn report(path: &Path, what: &str) {
    let variable = INHERITED.get().and_then(|own| own.variable.as_ref());
    let ticket = variable.filter(|(name, _)| *name == VARIABLE).map(|(_, ticket)| &**ticket);
    writer::notice_in_tree(ticket, format_args!("{} {what}", path.display()));
}

/// What an environment lacks for a program to be recorded as this process is.
struct Lacks<'a> {
    is_meant_to_record: bool,
    variable: Option<(&'static str, &'static OsStr)>,
    library: Option<&'static OsStr>,
    preload: Option<&'a [u8]>,
    asan: Option<&'a [u8]>,
}

impl<'a> Lacks<'a> {
    fn of(environment: impl Iterator<Item = &'a CStr> + Clone) -> Option<Lacks<'a>> {
        let inherited = INHERITED.get()?;
        let value = |name: &str| {
            let mut pairs = environment.clone().map(split);
            pairs.find(|(own, _)| *own == name.as_bytes()).map(|(_, value)| value)
        };
        let mut lacks = Lacks {
            is_meant_to_record: false,
            variable: None,
            library: None,
            preload: value(PRELOAD),
            asan: value(ASAN),
        };
        let given = RECORDING.map(value);
        // An empty variable is how a parent keeps a child out of the recording.
        let is_kept_out =
            given != [None; 2] && given.iter().flatten().all(|value| value.is_empty());
        if !is_kept_out && let Some((name, value)) = &inherited.variable {
            lacks.is_meant_to_record = true;
            lacks.variable = (given == [None; 2]).then_some((name, value));
            if !lacks.has_library() {
                lacks.library = inherited.library.as_deref();
            }
        }
        Some(lacks)
    }

    fn has_library(&self) -> bool {
        self.preload.and_then(preloaded_libfdr).is_some()
    }

    fn anything(&self) -> bool {
        self.variable.is_some() || self.library.is_some()
    }
}

const ON_ITS_OWN: &str = "was started with an environment of its own, so no library that it loads and \
                          no program that it runs is recorded";

/// For a shell that gets this process's own environment, which cannot be changed under other threads.
pub fn before_shell() {
    // SAFETY: the C library keeps a list there, which it is about to pass on.
    if Lacks::of(unsafe { entries(environ) }).is_some_and(|lacks| lacks.anything()) {
        report("/bin/sh".as_ref(), ON_ITS_OWN);
    }
}

/// The entries to set in `environment` for `target`. Each replaces the one of its name.
pub fn additions<'a>(
    target: Target<'_>,
    environment: impl Iterator<Item = &'a CStr> + Clone,
) -> Option<Vec<Vec<u8>>> {
    let (mut lacks, path) = (Lacks::of(environment)?, target.path()?);
    let (program, is_privileged) = examine(&path)?;
    let is_unreadable = |library| std::fs::File::open::<&OsStr>(library).is_err();
    let obstacle = match program.is_instrumented {
        false => lacks.anything().then_some(ON_ITS_OWN),
        true if is_privileged => Some("is not recorded: it is setuid or setgid"),
        true if program.has_foreign_libc => {
            Some("does not use glibc, which libfdr needs, so its sleds are not recorded")
        }
        true if lacks.library.is_some_and(is_unreadable) => {
            Some("is not recorded: it has an environment of its own, and cannot read libfdr.so")
        }
        true => None,
    };
    if let Some(obstacle) = obstacle
        && lacks.is_meant_to_record
    {
        report(&path, obstacle);
        (lacks.variable, lacks.library) = (None, None);
    }

    let mut additions = Vec::new();
    let mut set = |name: &str, old: Option<&[u8]>, parts: [&[u8]; 2]| {
        let value: Vec<&[u8]> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        let entry =
            |prefix: &str, value: &[u8]| [prefix.as_bytes(), name.as_bytes(), b"=", value].concat();
        additions.push(entry("", &value.join(&b':')));
        additions.push(old.map_or_else(|| entry(ADDED, b""), |old| entry(WAS, old)));
    };
    if let Some((name, value)) = lacks.variable {
        set(name, None, [value.as_bytes(), b""]);
    }
    if let Some(library) = lacks.library {
        set(PRELOAD, lacks.preload, [lacks.preload.unwrap_or_default(), library.as_bytes()]);
    }
    let gets_library = lacks.library.is_some() || lacks.has_library();
    if program.has_shared_asan && gets_library && !is_privileged {
        set(ASAN, lacks.asan, [ASAN_OPTION.as_bytes(), lacks.asan.unwrap_or_default()]);
    }
    (!additions.is_empty()).then_some(additions)
}
