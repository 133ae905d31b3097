//! Stands in front of the C library's ways to start a program, to give it the [`environment`].
//!
//! These run in signal handlers and in the children of `vfork`, whose memory is the parent's. So nothing
//! is left on the heap when the program starts.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;

use fdr_writer::__internal::sys::{self, CancellationDisabled, ProgramState};

use super::environment::{self, Target, entries, environ, split};
use super::next::Next;
use crate::elf::program::WAS;

type Text = *const c_char;
type List = *const Text;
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
static SPAWN: Next<Spawn> = Next::new(c"posix_spawn");
static SPAWNP: Next<Spawn> = Next::new(c"posix_spawnp");
static SYSTEM: Next<unsafe extern "C" fn()> = Next::new(c"system");
static POPEN: Next<unsafe extern "C" fn()> = Next::new(c"popen");

/// The most entries in an environment that we add to, and the most bytes that we add.
const MOST_ENTRIES: usize = 1000;
const MOST_BYTES: usize = 8 << 10;

/// Looks up the functions that must be safe to call from anywhere.
pub fn prepare() {
    EXECV.find();
    EXECVP.find();
    EXECVE.find();
    EXECVPE.find();
    FEXECVE.find();
    EXECVEAT.find();
}

/// Runs `start` with the environment that `target` should have: `given` itself, if that will do.
///
/// # Safety
///
/// `given` must be an environment.
unsafe fn with_environment(
    target: Option<Target<'_>>,
    given: List,
    start: impl FnOnce(List) -> Option<c_int>,
) -> c_int {
    let additions = target.and_then(|target| {
        if sys::is_foreign_libc() {
            return None;
        }
        let _guards = (CancellationDisabled::new(), ProgramState::save());
        // SAFETY: the caller's promise.
        let given = unsafe { entries(given) };
        let additions = environment::additions(target, given.clone())?;
        let fits = given.count() + additions.len() < MOST_ENTRIES
            && additions.iter().map(|entry| entry.len() + 1).sum::<usize>() <= MOST_BYTES;
        if !fits {
            environment::report(
                "a program".as_ref(),
                "is not recorded: its own environment is too large",
            );
        }
        fits.then_some(additions)
    });
    let result = match additions {
        // SAFETY: the caller's promise.
        Some(additions) => unsafe { start_with(additions, given, start) },
        None => start(given),
    };
    result.unwrap_or_else(|| {
        // SAFETY: the pointer is to the calling thread's own `errno`.
        unsafe { *libc::__errno_location() = libc::ENOSYS };
        -1
    })
}

/// Apart, so that only these calls need its stack.
///
/// # Safety
///
/// `given` must be an environment.
#[inline(never)]
unsafe fn start_with<T>(additions: Vec<Vec<u8>>, given: List, start: impl FnOnce(List) -> T) -> T {
    let (mut text, mut list) = ([0_u8; MOST_BYTES], [null(); MOST_ENTRIES]);
    let joined = additions.join(&0);
    text[..joined.len()].copy_from_slice(&joined);
    let count = additions.len();
    drop((additions, joined));

    let added = text.split_inclusive(|&byte| byte == 0).take(count);
    let added = added.filter_map(|entry| CStr::from_bytes_with_nul(entry).ok());
    let replaces =
        |new: &CStr, old: &CStr| split(new).0.strip_prefix(WAS.as_bytes()) == Some(split(old).0);
    // An old value keeps its place in the order, under its mark.
    // SAFETY: the caller's promise.
    let kept = unsafe { entries(given) }
        .map(|old| added.clone().find(|new| replaces(new, old)).unwrap_or(old));
    let new = added.clone().filter(|new| !new.to_bytes().starts_with(WAS.as_bytes()));
    for (place, entry) in list[..MOST_ENTRIES - 1].iter_mut().zip(kept.chain(new)) {
        *place = entry.as_ptr();
    }
    start(list.as_ptr())
}

/// # Safety
///
/// `text` must be null or a C string that lives for `'a`.
unsafe fn text<'a>(text: Text) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// Defines a wrapper. Its caller promises what the C library's function asks for.
macro_rules! wrapper {
    ($name:ident($($argument:ident: $type:ty),*), $target:expr, $given:expr, $start:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the caller's promise, and the next definition has the same type.
            unsafe { with_environment($target, $given, $start) }
        }
    };
}

wrapper!(execve(path: Text, words: List, given: List), text(path).map(Target::Path), given, |own| {
    Some(EXECVE.find()?(path, words, own))
});
wrapper!(execvpe(name: Text, words: List, given: List), text(name).map(Target::Name), given, |own| {
    Some(EXECVPE.find()?(name, words, own))
});
wrapper!(execv(path: Text, words: List), text(path).map(Target::Path), environ, |own| {
    Some(if own == environ { EXECV.find()?(path, words) } else { EXECVE.find()?(path, words, own) })
});
wrapper!(execvp(name: Text, words: List), text(name).map(Target::Name), environ, |own| {
    Some(if own == environ { EXECVP.find()?(name, words) } else { EXECVPE.find()?(name, words, own) })
});
wrapper!(fexecve(file: c_int, words: List, given: List), Some(Target::At(file, c"")), given, |own| {
    Some(FEXECVE.find()?(file, words, own))
});
wrapper!(
    execveat(directory: c_int, path: Text, words: List, given: List, flags: c_int),
    text(path).map(|path| Target::At(directory, path)),
    given,
    |own| Some(EXECVEAT.find()?(directory, path, words, own, flags))
);
wrapper!(
    posix_spawn(id: Pointer, path: Text, actions: Pointer, how: Pointer, words: List, given: List),
    text(path).map(Target::Path),
    given,
    |own| Some(SPAWN.find()?(id, path, actions, how, words, own))
);
wrapper!(
    posix_spawnp(id: Pointer, name: Text, actions: Pointer, how: Pointer, words: List, given: List),
    text(name).map(Target::Name),
    given,
    |own| Some(SPAWNP.find()?(id, name, actions, how, words, own))
);

/// `execle` once its arguments are a list: the environment follows their null.
unsafe extern "C" fn execle_by_list(path: Text, words: List) -> c_int {
    // SAFETY: the caller of `execle` has promised this layout.
    unsafe { execve(path, words, *words.add(entries(words).count() + 1).cast()) }
}

/// Defines a function whose variable arguments become the list that `$by_list` takes.
macro_rules! variadic {
    ($name:ident, $by_list:ident) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                // The arguments in registers go where the return address was, next to the others.
                "pop r11",
                ".cfi_def_cfa_offset 0",
                ".cfi_register rip, r11",
                ".irp register, r9, r8, rcx, rdx, rsi, r11",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                ".cfi_offset rip, -48",
                "lea rsi, [rsp + 8]",
                "call {by_list}",
                "mov r11, [rsp]",
                "mov [rsp + 40], r11",
                "add rsp, 40",
                ".cfi_def_cfa_offset 8",
                ".cfi_offset rip, -8",
                "ret",
                ".cfi_endproc",
                by_list = sym $by_list,
            )
        }
    };
}

variadic!(execl, execv);
variadic!(execlp, execvp);
variadic!(execle, execle_by_list);

/// Defines a function that runs a shell. It jumps on, since a cancellation unwinds through it.
macro_rules! shell {
    ($name:ident, $next:ident) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            extern "C" fn before() -> Option<unsafe extern "C" fn()> {
                if !sys::is_foreign_libc() {
                    let _guards = (CancellationDisabled::new(), ProgramState::save());
                    environment::before_shell();
                }
                $next.find()
            }
            std::arch::naked_asm!(
                ".cfi_startproc",
                ".irp register, rdi, rsi, rax",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "call {before}",
                ".irp register, rcx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp rax",
                ".cfi_endproc",
                before = sym before,
            )
        }
    };
}

shell!(system, SYSTEM);
shell!(popen, POPEN);
