//! Stands in front of the C library's ways to start a program, to carry the recording into it.
//!
//! These run in signal handlers and in the children of `vfork`, whose memory is the parent's and whose
//! stack may be small. So the thinking is done on a stack of our own, and nothing is left on the heap when
//! the program starts.

use std::ffi::{c_char, c_int, c_void};

use fdr_writer::interface::system::mapping::Mapping;
use fdr_writer::interface::system::{Unobserved, is_foreign_libc};

use super::next::Next;
use crate::arch::shims::{self, jump_after, pass_as_list};
use crate::environment::child::{self, Additions};
use crate::environment::inherited;
use crate::environment::list::{List, entries, environ, text};
use crate::environment::target::Target;

type Text = *const c_char;
type Pointer = *const c_void;
type Exec = unsafe extern "C" fn(Text, List) -> c_int;
type ExecWith = unsafe extern "C" fn(Text, List, List) -> c_int;
type Spawn = unsafe extern "C" fn(Pointer, Text, Pointer, Pointer, List, List) -> c_int;

static EXECV: Next<Exec> = Next::new(c"execv");
static EXECVP: Next<Exec> = Next::new(c"execvp");
static EXECVE: Next<ExecWith> = Next::new(c"execve");
static EXECVPE: Next<ExecWith> = Next::new(c"execvpe");
static FEXECVE: Next<unsafe extern "C" fn(c_int, List, List) -> c_int> = Next::new(c"fexecve");
static EXECVEAT: Next<unsafe extern "C" fn(c_int, Text, List, List, c_int) -> c_int> =
    Next::new(c"execveat");
// The older version of these two runs a shell for a file that is no program.
static SPAWN: Next<Spawn> = Next::in_version(c"posix_spawn", c"GLIBC_2.15");
static SPAWNP: Next<Spawn> = Next::in_version(c"posix_spawnp", c"GLIBC_2.15");
static SYSTEM: Next<unsafe extern "C" fn()> = Next::new(c"system");
static POPEN: Next<unsafe extern "C" fn()> = Next::new(c"popen");

const OWN_STACK: usize = 128 << 10;

pub fn prepare() {
    EXECV.find();
    EXECVP.find();
    EXECVE.find();
    EXECVPE.find();
    FEXECVE.find();
    EXECVEAT.find();
    SPAWN.find();
    SPAWNP.find();
    SYSTEM.find();
    POPEN.find();
}

/// Runs `work` where the program notices nothing of it, unless this process has nothing to pass on.
#[inline(never)]
fn aside(work: &mut dyn FnMut()) {
    if is_foreign_libc() || !inherited::is_anything() {
        return;
    }
    let _unobserved = Unobserved::begin();
    match Mapping::private(OWN_STACK) {
        // SAFETY: the pages are ours, and signals are blocked.
        Ok(stack) => unsafe { shims::on_stack(stack.addresses().end, work) },
        Err(_) => work(),
    }
}

/// Runs `start` with the environment that `target` should have: `given` itself, if that will do.
///
/// # Safety
///
/// `given` must be an environment.
unsafe fn with_environment(
    target: Option<Target<'_>>,
    given: List,
    start: &dyn Fn(List) -> Option<c_int>,
) -> c_int {
    let Some(target) = target else { return or_unsupported(start(given)) };
    let mut additions = Additions::default();
    // SAFETY: the caller's promise.
    aside(&mut || additions = child::additions(target, unsafe { entries(given) }));
    let is_lost = additions.is_lost_if_started;
    let mut result = None;
    if additions.is_empty() {
        result = start(given);
    } else {
        // SAFETY: the caller's promise.
        let given = unsafe { entries(given) };
        shims::with_stack_words(additions.words_for(given.clone()), &mut |room| {
            let mut list = std::ptr::null();
            aside(&mut || list = std::mem::take(&mut additions).write(given.clone(), room));
            result = start(list);
        });
    }
    // Only `posix_spawn` comes back from a success.
    if is_lost && result == Some(0) {
        aside(&mut || child::report_lost(target));
    }
    or_unsupported(result)
}

/// For a C library that lacks the function.
fn or_unsupported(result: Option<c_int>) -> c_int {
    result.unwrap_or_else(|| {
        // SAFETY: the pointer is to the calling thread's own `errno`.
        unsafe { *libc::__errno_location() = libc::ENOSYS };
        -1
    })
}

/// Defines a function whose caller promises what the C library's function asks for.
macro_rules! starter {
    ($(#[$attribute:meta])? $name:ident($($argument:ident: $type:ty),*), $target:expr, $given:expr, $start:expr) => {
        $(#[$attribute])?
        pub unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the caller's promise, and the next definition has the same type.
            unsafe { with_environment($target, $given, &$start) }
        }
    };
}

// The C library's variadic functions do not go through the exported ones, which a program may replace.
starter!(own_execve(path: Text, words: List, given: List), text(path).map(Target::Path), given, |own| {
    Some(EXECVE.find()?(path, words, own))
});
starter!(own_execv(path: Text, words: List), text(path).map(Target::Path), environ, |own| {
    Some(if own == environ { EXECV.find()?(path, words) } else { EXECVE.find()?(path, words, own) })
});
starter!(own_execvp(name: Text, words: List), text(name).map(Target::Name), environ, |own| {
    Some(if own == environ { EXECVP.find()?(name, words) } else { EXECVPE.find()?(name, words, own) })
});

/// `execle` once its arguments are a list: the environment follows their null.
unsafe extern "C" fn own_execle(path: Text, words: List) -> c_int {
    // SAFETY: the caller of `execle` has promised this layout.
    unsafe { own_execve(path, words, *words.add(entries(words).count() + 1).cast()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execve(path: Text, words: List, given: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { own_execve(path, words, given) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execv(path: Text, words: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { own_execv(path, words) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvp(name: Text, words: List) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { own_execvp(name, words) }
}

starter!(
    #[unsafe(no_mangle)]
    execvpe(name: Text, words: List, given: List),
    text(name).map(Target::Name),
    given,
    |own| Some(EXECVPE.find()?(name, words, own))
);
starter!(
    #[unsafe(no_mangle)]
    fexecve(file: c_int, words: List, given: List),
    Some(Target::At(file, c"")),
    given,
    |own| Some(FEXECVE.find()?(file, words, own))
);
starter!(
    #[unsafe(no_mangle)]
    execveat(directory: c_int, path: Text, words: List, given: List, flags: c_int),
    text(path).map(|path| Target::At(directory, path)),
    given,
    |own| Some(EXECVEAT.find()?(directory, path, words, own, flags))
);
starter!(
    #[unsafe(no_mangle)]
    posix_spawn(id: Pointer, path: Text, actions: Pointer, how: Pointer, words: List, given: List),
    text(path).map(Target::Path),
    given,
    |own| Some(SPAWN.find()?(id, path, actions, how, words, own))
);
starter!(
    #[unsafe(no_mangle)]
    posix_spawnp(id: Pointer, name: Text, actions: Pointer, how: Pointer, words: List, given: List),
    text(name).map(Target::Name),
    given,
    |own| Some(SPAWNP.find()?(id, name, actions, how, words, own))
);

#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn execl() {
    pass_as_list!(own_execv)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn execlp() {
    pass_as_list!(own_execvp)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn execle() {
    pass_as_list!(own_execle)
}

// These two jump on, since a cancellation unwinds through them.

#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn system() {
    extern "C" fn before() -> Option<unsafe extern "C" fn()> {
        aside(&mut child::before_shell);
        SYSTEM.find()
    }
    jump_after!(before)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn popen() {
    extern "C" fn before() -> Option<unsafe extern "C" fn()> {
        aside(&mut child::before_shell);
        POPEN.find()
    }
    jump_after!(before)
}
