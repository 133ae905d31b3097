//! The few things that libfdr cannot say in Rust: functions with a convention of their own, weak symbols,
//! and other stacks.

use std::arch::{asm, naked_asm};

use fdr_writer::interface::machine_code;

/// Tells the recorder where its TLS is, by an initial-exec reference, which makes the loader keep it static.
pub fn use_static_tls() {
    let offset;
    // SAFETY: reads a constant that the loader has filled in, which is what the call asks for.
    unsafe {
        asm!("mov {}, [rip + fdr_thread@GOTTPOFF]", out(reg) offset, options(nostack, nomem));
        machine_code::use_static_tls(offset);
    }
}

/// The address of a symbol that the program may define, or zero.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: reads a constant that the linker or the loader has filled in.
        unsafe {
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, nomem, pure, preserves_flags),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

/// The body of a naked function that gives its first argument to `$site_word`, and then records with the
/// recorder's `$hook`. It jumps on, so that the record has the instrumented function's own stack pointer.
macro_rules! look_up_and_record {
    ($site_word:path, $hook:ident) => {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "push rax",
            ".cfi_adjust_cfa_offset 8",
            "call {site_word}",
            "pop rcx",
            ".cfi_adjust_cfa_offset -8",
            "mov esi, eax",
            "test eax, eax",
            "jnz {hook}",
            "ret",
            ".cfi_endproc",
            site_word = sym $site_word,
            hook = sym fdr_writer::interface::machine_code::$hook,
        )
    };
}
pub(crate) use look_up_and_record;

/// The body of a naked function that calls `$by_list` with its first argument and a list of the others.
macro_rules! pass_as_list {
    ($by_list:path) => {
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
    };
}
pub(crate) use pass_as_list;

/// The body of a naked function that calls `$before`, and jumps with its own first two arguments to the
/// function that this gives.
macro_rules! jump_after {
    ($before:path) => {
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
            before = sym $before,
        )
    };
}
pub(crate) use jump_after;

type Work<'a> = &'a mut dyn FnMut(*mut u8);

extern "C" fn run(work: &mut Work<'_>, stack: *mut u8) {
    work(stack);
}

/// Calls `work` with the stack pointer at `stack`, or if that is null `len` bytes below its own, which
/// it touches on the way down so as not to step over a guard page. `work` is given that pointer.
#[unsafe(naked)]
unsafe extern "C" fn call_lower(work: &mut Work<'_>, stack: *mut u8, len: usize) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "test rsi, rsi",
        "cmovnz rsp, rsi",
        "2: sub rdx, 16",
        "jb 3f",
        "push 0",
        "push 0",
        "jmp 2b",
        "3: mov rsi, rsp",
        "call {run}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        run = sym run,
    )
}

/// Runs `work` on the stack that ends at `top`.
///
/// # Safety
///
/// That must be aligned to 16 bytes, be the caller's, and have room. No signal may arrive meanwhile.
pub unsafe fn on_stack(top: usize, work: &mut dyn FnMut()) {
    let mut work: Work<'_> = &mut |_| work();
    // SAFETY: the caller's promise.
    unsafe { call_lower(&mut work, top as *mut u8, 0) };
}

/// Runs `work` with `count` words of zeros from the stack.
pub fn with_stack_words(count: usize, work: &mut dyn FnMut(&mut [usize])) {
    // SAFETY: `call_lower` has zeroed these words above the stack pointer, for the length of the call.
    let mut work =
        |words: *mut u8| work(unsafe { std::slice::from_raw_parts_mut(words.cast(), count) });
    let mut work: Work<'_> = &mut work;
    // SAFETY: it stays on the caller's stack, and an overflow hits the guard page.
    unsafe { call_lower(&mut work, std::ptr::null_mut(), (8 * count).next_multiple_of(16)) };
}

/// The calling thread's stack pointer and thread pointer.
#[inline(always)]
pub fn own_pointers() -> (usize, usize) {
    let (stack, thread);
    // SAFETY: the first word at the thread pointer is that pointer.
    unsafe {
        asm!("mov {}, rsp", "mov {}, fs:[0]", out(reg) stack, out(reg) thread, options(nostack, readonly))
    };
    (stack, thread)
}

/// Makes the system call `clone` with `flags`, for a task that runs `run(argument)` on the stack that ends
/// at `top`, and then exits. Gives what the kernel does.
///
/// # Safety
///
/// The stack must be aligned to 16 bytes and be the task's alone. The task has the caller's TLS.
#[unsafe(naked)]
pub unsafe extern "C" fn start_task(
    flags: usize,
    top: usize,
    run: unsafe extern "C" fn(usize),
    argument: usize,
) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "mov r8, rdx",
        "mov r9, rcx",
        "mov eax, {CLONE}",
        "syscall",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2: .cfi_undefined rip",
        "mov rdi, r9",
        "call r8",
        "xor edi, edi",
        "mov eax, {EXIT}",
        "syscall",
        ".cfi_endproc",
        CLONE = const libc::SYS_clone,
        EXIT = const libc::SYS_exit,
    )
}
