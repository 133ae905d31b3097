//! The bytes of an x86-64 sled, and the steps that change them under running threads.
//!
//! ```text
//!                 0  1  2  3  4  5  6  7  8  9  10
//! entry, tail     eb 09 66 0f 1f 84 00 00 02 00 00   as compiled: a jump over a NOP
//!   on            40 a9 -site word- e8 ---rel32---   test eax, word; call trampoline
//!   on            eb 04 -site word- e8 ---rel32---   the same where the flags are live
//!   off           66 66 2e 0f 1f 84 e8 ---rel32---   one NOP
//! exit            c3 2e 66 0f 1f 84 00 00 02 00 00   as compiled: ret
//!   on            a9 -site word- e8 ---rel32--- c3   test eax, word; call trampoline; ret
//! ```
//!
//! A patched sled changes no register and not the stack pointer, so unwinders and debuggers stay
//! right in it. A thread can be stopped just before the call or inside it, so the call's bytes never
//! change once they are written: in the NOP they serve as its address operand.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16};

use fdr_writer::__internal::{Trampolines, word};

use crate::elf::map::Kind;

pub const LEN: usize = 11;
pub type Bytes = [u8; LEN];

const JUMP_OVER: [u8; 2] = [0xeb, 0x09];
const NOP: [u8; 6] = [0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84];
const RET: u8 = 0xc3;
const CALL: u8 = 0xe8;
const TEST: u8 = 0xa9;

// A thread that is in a trampoline while its sled becomes the NOP reads these as its site word.
const _: () = assert!(u32::from_le_bytes([NOP[2], NOP[3], NOP[4], NOP[5]]) & word::INVALID != 0);

/// Code that other cores are fetching. Stores to it are ordered by `synchronize_cores`.
///
/// # Safety
///
/// The `len` bytes at `address` must be mapped while the result lives, and writable for a store.
pub unsafe fn code<'a>(address: usize, len: usize) -> &'a [AtomicU8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(address as *const AtomicU8, len) }
}

/// Stores the first two bytes of a sled at once.
///
/// # Safety
///
/// `sled` must be writable and start at an even address.
pub unsafe fn store_head(sled: &[AtomicU8], head: [u8; 2]) {
    // SAFETY: the caller's promise. No other thread stores to it or loads it as data.
    unsafe { AtomicU16::from_ptr(sled.as_ptr().cast_mut().cast()) }
        .store(u16::from_le_bytes(head), Relaxed);
}

pub fn load<const N: usize>(code: &[AtomicU8]) -> [u8; N] {
    std::array::from_fn(|index| code.get(index).map_or(0, |byte| byte.load(Relaxed)))
}

/// A call of `target` that ends at `end`.
pub fn call(end: usize, target: usize) -> [u8; 5] {
    let [a, b, c, d] = (target.wrapping_sub(end) as u32).to_le_bytes();
    [CALL, a, b, c, d]
}

/// Whether the entry sled at `address` has never been patched.
///
/// # Safety
///
/// It must be mapped.
pub unsafe fn is_as_compiled(address: usize) -> bool {
    // SAFETY: the caller's promise.
    matches!(load(unsafe { code(address, LEN) }), [0xeb, 0x09, _, _, _, _, 0])
}

/// Whether `now` is a sled of this kind as a compiler, XRay's runtime or we leave it. A debugger's
/// breakpoint is none of these, and would put back a stale byte when it is removed.
pub fn is_known(kind: Kind, now: &Bytes) -> bool {
    match now {
        [0x41, 0xba, ..] => true,
        [RET | TEST, ..] => kind == Kind::Exit,
        [0xeb, 0x09 | 0x04, ..] | [0x40, TEST, ..] | [0x66, 0x66, ..] => kind != Kind::Exit,
        _ => false,
    }
}

/// One sled, and what should become of it.
pub struct Change {
    kind: Kind,
    wanted: Bytes,
}

impl Change {
    /// For the sled at `address`, with the site word `site` or zero. `code` runs on past the sled.
    pub fn new(
        kind: Kind,
        address: usize,
        code: &[AtomicU8],
        site: u32,
        trampolines: &Trampolines,
    ) -> Change {
        let now: Bytes = load(code);
        let site =
            if kind == Kind::EntryWithArgument && site != 0 { site | word::ARGUMENT } else { site };
        let [a, b, c, d] = site.to_le_bytes();
        if kind == Kind::Exit {
            let [e, f, g, h, i] = call(address + LEN - 1, trampolines.exit);
            let mut wanted = if site == 0 { now } else { [TEST, a, b, c, d, e, f, g, h, i, RET] };
            wanted[0] = if site == 0 { RET } else { TEST };
            return Change { kind, wanted };
        }
        let (target, keeps_flags) = match load(code.get(LEN..).unwrap_or_default()) {
            _ if kind.is_entry() => (trampolines.entry, false),
            [RET, _, _] | [0xf3, RET, _] => (trampolines.exit, false),
            [0xe9 | 0xeb, _, _]
            | [0xff, _, _]
            | [0x3e | 0x40..=0x4f, 0xff, _]
            | [0x3e, 0x40..=0x4f, 0xff] => (trampolines.tail, false),
            // clang 14 puts the sled before a jump that may not be taken.
            [jump @ 0x70..=0x7f, _, _] | [0x0f, jump @ 0x80..=0x8f, _] => {
                (trampolines.tail_if(jump), true)
            }
            _ => (trampolines.tail_keeping_flags, true),
        };
        let front = match (site, keeps_flags) {
            (0, _) => NOP,
            (_, true) => [0xeb, 0x04, a, b, c, d],
            (_, false) => [0x40, TEST, a, b, c, d],
        };
        let ([a, b, c, d, e, f], [g, h, i, j, k]) = (front, call(address + LEN, target));
        Change { kind, wanted: [a, b, c, d, e, f, g, h, i, j, k] }
    }

    /// Carries out one of the four steps. Every core must be synchronized between two of them.
    ///
    /// The first makes the sled skip itself. The last makes it what is wanted. The two between write
    /// the bytes that are skipped, in an order that shows a trampoline no half-written site word.
    ///
    /// # Safety
    ///
    /// `sled` must be this sled, writable and at an even address.
    pub unsafe fn step(&self, step: usize, sled: &[AtomicU8]) {
        let wanted = &self.wanted;
        let store = |index: usize| {
            sled.get(index)
                .zip(wanted.get(index))
                .into_iter()
                .for_each(|(to, from)| to.store(*from, Relaxed))
        };
        if self.kind == Kind::Exit {
            match step {
                0 => sled.iter().take(1).for_each(|first| first.store(RET, Relaxed)),
                1 => (1..LEN).for_each(store),
                3 => store(0),
                _ => {}
            }
            return;
        }
        let top_first = wanted[5] == NOP[5];
        match step {
            // SAFETY: the caller's promise.
            0 => unsafe { store_head(sled, JUMP_OVER) },
            // SAFETY: the caller's promise.
            3 => unsafe { store_head(sled, [wanted[0], wanted[1]]) },
            _ if (step == 1) == top_first => store(5),
            _ => (2..LEN).filter(|&index| index != 5).for_each(store),
        }
    }
}
