//! A stopped thread's registers, by what they mean.

use fdr_patch::thread;
use gimli::{Register, X86_64};
use libc::c_long;

/// The bytes below the stack pointer that a function may be using.
pub const RED_ZONE: u64 = 128;

const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
const ERESTARTNOHAND: i64 = 514;
const ERESTART_RESTARTBLOCK: i64 = 516;
const SYSCALL_LEN: u64 = 2;

#[derive(Clone, Copy)]
pub struct Registers(pub libc::user_regs_struct);

impl Registers {
    pub fn next_instruction(&self) -> u64 {
        self.0.rip
    }

    pub fn go_on_at(&mut self, address: u64) {
        self.0.rip = address;
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    /// The system call that the thread is entering or leaving.
    pub fn call(&self) -> Option<c_long> {
        (self.0.orig_rax as c_long >= 0).then_some(self.0.orig_rax as c_long)
    }

    /// Has a thread that is entering a system call make another.
    pub fn make_instead(&mut self, call: c_long) {
        self.0.orig_rax = call as u64;
    }

    /// One of that call's arguments.
    pub fn argument(&mut self, index: usize) -> &mut u64 {
        let libc::user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = &mut self.0;
        [rdi, rsi, rdx, r10, r8, r9].into_iter().nth(index).expect("a call has six arguments")
    }

    /// What the call has given: below zero, an error.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Has the kernel make again a call that would fail for the stop alone.
    pub fn resume_call(&mut self) {
        let mut own = thread::Registers(self.0);
        own.resume_call();
        self.0 = own.0;
    }

    /// Whether the stop has broken off a call that was waiting.
    pub fn was_waiting(&self) -> bool {
        let broken_off = [libc::EINTR.into(), ERESTARTSYS, ERESTARTNOHAND, ERESTART_RESTARTBLOCK];
        self.call().is_some() && broken_off.contains(&-self.result())
    }

    /// The registers with which the thread makes such a call again by itself, without the kernel's help.
    pub fn rewound(mut self) -> Registers {
        let restarted = [ERESTARTSYS, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK];
        if self.call().is_some() && restarted.contains(&-self.result()) {
            self.0.rax = self.0.orig_rax;
            self.0.rip -= SYSCALL_LEN;
        }
        self
    }

    /// Where a thread stands that has made the system call at `instruction`.
    pub fn after_call_at(instruction: u64) -> u64 {
        instruction.wrapping_add(SYSCALL_LEN)
    }

    /// Has it make its system call again from `instruction`, unless a signal's handler runs first.
    pub fn repeat_call_at(&mut self, instruction: u64, stack_pointer: u64) {
        self.0.rax = -ERESTARTNOHAND as u64;
        self.0.rip = Registers::after_call_at(instruction);
        self.0.rsp = stack_pointer;
    }

    /// Those with which it runs `function` on up to six `arguments`, with a return address at `stack`.
    pub fn calling(mut self, function: u64, arguments: &[u64], stack: u64) -> Registers {
        const TRAP_AND_DIRECTION: u64 = 0x500;
        let libc::user_regs_struct { rdi, rsi, rdx, rcx, r8, r9, .. } = &mut self.0;
        for (register, &argument) in [rdi, rsi, rdx, rcx, r8, r9].into_iter().zip(arguments) {
            *register = argument;
        }
        self.0.eflags &= !TRAP_AND_DIRECTION;
        self.0.rax = 0;
        self.0.rip = function;
        self.0.rsp = stack;
        self.make_instead(-1);
        self
    }
}

/// The registers of one frame, as far as they are known, by DWARF's numbers.
#[derive(Clone, Copy, Default)]
pub struct Unwinding(pub [Option<u64>; 17]);

impl Unwinding {
    pub const STACK_POINTER: Register = X86_64::RSP;
    pub const NEXT_INSTRUCTION: Register = X86_64::RA;
    /// Where a system call leaves its result.
    pub const RESULT: Register = X86_64::RAX;

    pub fn of(Registers(all): &Registers) -> Unwinding {
        let numbered = [
            all.rax, all.rdx, all.rcx, all.rbx, all.rsi, all.rdi, all.rbp, all.rsp, all.r8, all.r9,
            all.r10, all.r11, all.r12, all.r13, all.r14, all.r15, all.rip,
        ];
        Unwinding(numbered.map(Some))
    }

    pub fn at(next_instruction: u64, stack_pointer: u64) -> Unwinding {
        let mut known = Unwinding::default();
        known.set(Self::NEXT_INSTRUCTION, Some(next_instruction));
        known.set(Self::STACK_POINTER, Some(stack_pointer));
        known
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(own) = self.0.get_mut(usize::from(register.0)) {
            *own = value;
        }
    }
}
