//! The bytes of an x86-64 sled, and the steps that change them under running threads.
//!
//! ```text
//!                 0  1  2  3  4  5  6  7  8  9  10
//! entry, tail     eb 09 66 0f 1f 84 00 00 02 00 00   as compiled: a jump over a NOP
//!   on            40 a9 -site word- e8 ---rel32---   test eax, word; call trampoline
//!   off           66 66 2e 0f 1f 84 e8 ---rel32---   one NOP
//! exit            c3 2e 66 0f 1f 84 00 00 02 00 00   as compiled: ret
//!   on            a9 -site word- e8 ---rel32--- c3   test eax, word; call trampoline; ret
//! any, on         e9 ---rel32---                     jmp stub, where that is not safe in place
//! ```
//!
//! A patched sled changes no register and not the stack pointer, so unwinders and debuggers stay
//! right in it. A thread can be stopped just before the call or inside it, so the call's bytes never
//! change once they are written: in the NOP they serve as its address operand.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU64};

use fdr_writer::__internal::word;

use crate::arch::SLED_LEN as LEN;
use crate::arch::plan::Redirect;
use crate::elf::map::Kind;

pub type Bytes = [u8; LEN];

const JUMP_OVER: [u8; 2] = [0xeb, 0x09];
const NOP: [u8; 6] = [0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84];
const RET: u8 = 0xc3;
const JUMP: u8 = 0xe9;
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

/// A jump to `target` that ends at `end`.
pub fn jump(end: usize, target: usize) -> [u8; 5] {
    let [_, a, b, c, d] = call(end, target);
    [JUMP, a, b, c, d]
}

/// Sends a loop's jump past the entry sled, unless someone has changed that jump.
///
/// # Safety
///
/// `address` must be that of the redirect's word in this process, and writable.
pub unsafe fn redirect(address: usize, redirect: &Redirect) {
    // SAFETY: the caller's promise. The word is aligned.
    let word = unsafe { AtomicU64::from_ptr(address as *mut u64) };
    let change = |now: u64| {
        (now & redirect.mask == redirect.before).then_some(now ^ redirect.before ^ redirect.after)
    };
    // Ordered by `synchronize_cores`. It fails if the change has been made before.
    let _ = word.fetch_update(Relaxed, Relaxed, change);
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

/// Whether the sled is one that XRay's own runtime has patched.
pub fn is_xrays(now: &Bytes) -> bool {
    now.starts_with(&[0x41, 0xba])
}

/// Whether `now` is a sled of this kind as a compiler or we leave it. A debugger's breakpoint is
/// neither, and would put back a stale byte when it is removed.
pub fn is_known(kind: Kind, now: &Bytes) -> bool {
    match now {
        [JUMP, ..] => true,
        [RET | TEST, ..] => kind == Kind::Exit,
        [0xeb, 0x09, ..] | [0x40, TEST, ..] | [0x66, 0x66, ..] => kind != Kind::Exit,
        _ => false,
    }
}

/// Makes a sled skip itself, as it does when compiled.
///
/// # Safety
///
/// `sled` must be a sled of this kind, writable and at an even address.
pub unsafe fn make_idle(kind: Kind, sled: &[AtomicU8]) {
    match (kind, sled.first()) {
        (Kind::Exit, Some(first)) => first.store(RET, Relaxed),
        // SAFETY: the caller's promise.
        _ => unsafe { store_head(sled, JUMP_OVER) },
    }
}

/// One sled, and what should become of it.
pub struct Change {
    kind: Kind,
    wanted: Bytes,
}

impl Change {
    /// For a sled at `address` that itself calls `trampoline` with the word `site`, unless that is zero.
    pub fn in_place(
        kind: Kind,
        address: usize,
        now: Bytes,
        site: u32,
        trampoline: usize,
    ) -> Change {
        let mut wanted = now;
        if kind != Kind::Exit {
            let [a, b, c, d] = site.to_le_bytes();
            wanted[..6].copy_from_slice(&if site == 0 { NOP } else { [0x40, TEST, a, b, c, d] });
            wanted[6..].copy_from_slice(&call(address + LEN, trampoline));
        } else if site == 0 {
            wanted[0] = RET;
        } else {
            wanted[0] = TEST;
            wanted[1..5].copy_from_slice(&site.to_le_bytes());
            wanted[5..10].copy_from_slice(&call(address + LEN - 1, trampoline));
            wanted[10] = RET;
        }
        Change { kind, wanted }
    }

    /// For a sled at `address` that jumps to `stub` while it is on. No thread is ever inside it.
    pub fn by_stub(kind: Kind, address: usize, now: Bytes, stub: Option<usize>) -> Change {
        let mut wanted = now;
        match stub {
            Some(stub) => wanted[..5].copy_from_slice(&jump(address + 5, stub)),
            None if kind == Kind::Exit => wanted[0] = RET,
            None => wanted[..6].copy_from_slice(&NOP),
        }
        Change { kind, wanted }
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
        let store = |indices: std::ops::Range<usize>| {
            for (to, from) in sled.iter().zip(wanted).take(indices.end).skip(indices.start) {
                to.store(*from, Relaxed);
            }
        };
        let top_first = wanted[5] == NOP[5];
        match step {
            // SAFETY: the caller's promise.
            0 => unsafe { make_idle(self.kind, sled) },
            1 if self.kind == Kind::Exit => store(1..LEN),
            3 if self.kind == Kind::Exit => store(0..1),
            _ if self.kind == Kind::Exit => {}
            // SAFETY: the caller's promise.
            3 => unsafe { store_head(sled, [wanted[0], wanted[1]]) },
            _ if (step == 1) == top_first => store(5..6),
            _ => {
                store(2..5);
                store(6..LEN);
            }
        }
    }
}
