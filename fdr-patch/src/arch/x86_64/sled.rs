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
use std::sync::atomic::{AtomicU8, AtomicU64};

use fdr_core::sled_map::Kind;
use fdr_writer::interface::sources::site_word;

use super::bytes::{self, JUMP, RET, call, jump, store_head};
use super::plan::Redirect;
use super::target::SLED_LEN as LEN;

pub type Bytes = [u8; LEN];

/// The steps of a change. Every core must be synchronized between two of them.
pub const STEPS: usize = 4;

const JUMP_OVER: [u8; 2] = [0xeb, 0x09];
const NOP: [u8; 6] = [0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84];
const TEST: u8 = 0xa9;

// A thread that is in a trampoline while its sled becomes the NOP reads these as its site word.
const _: () =
    assert!(u32::from_le_bytes([NOP[2], NOP[3], NOP[4], NOP[5]]) & site_word::INVALID != 0);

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
    // The caller synchronizes the cores. It fails if the change has been made before.
    let _ = word.fetch_update(Relaxed, Relaxed, change);
}

/// Whether an entry sled has never been patched.
pub fn is_as_compiled(now: &Bytes) -> bool {
    matches!(now, [0xeb, 0x09, _, _, _, _, 0, ..])
}

/// Whether the sled is one that XRay's own runtime has patched.
pub fn is_xrays(now: &Bytes) -> bool {
    now.starts_with(&[0x41, 0xba])
}

/// Whether `now` is a sled of this kind as a compiler or we leave it.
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
    /// For a sled at `address` that itself calls `trampoline` with `word`, unless that is zero.
    pub fn in_place(
        kind: Kind,
        address: usize,
        now: Bytes,
        word: u32,
        trampoline: usize,
    ) -> Change {
        let mut wanted = now;
        if kind != Kind::Exit {
            let [a, b, c, d] = word.to_le_bytes();
            wanted[..6].copy_from_slice(&if word == 0 { NOP } else { [0x40, TEST, a, b, c, d] });
            wanted[6..].copy_from_slice(&call(address + LEN, trampoline));
        } else if word == 0 {
            wanted[0] = RET;
        } else {
            wanted[0] = TEST;
            wanted[1..5].copy_from_slice(&word.to_le_bytes());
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

    /// Carries out one of the [`STEPS`].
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
            bytes::store(sled.get(indices.clone()).unwrap_or_default(), &wanted[indices]);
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

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

    use super::*;

    const ENTRY: Bytes = [0xeb, 0x09, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0];
    const EXIT: Bytes = [0xc3, 0x2e, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0];
    const AT: usize = 0x40_1000;
    const TRAMPOLINE: usize = 0x3f_f040;

    fn decoded(sled: &Bytes) -> Vec<Instruction> {
        Decoder::with_ip(64, sled, AT as u64, DecoderOptions::NONE).into_iter().collect()
    }

    fn mnemonics(sled: &Bytes) -> Vec<Mnemonic> {
        decoded(sled).iter().map(Instruction::mnemonic).collect()
    }

    /// The sled after each step to `word`.
    fn steps(kind: Kind, now: Bytes, word: u32) -> [Bytes; STEPS] {
        #[repr(align(2))]
        struct Aligned([AtomicU8; LEN]);
        let sled = Aligned(now.map(AtomicU8::new));
        std::array::from_fn(|step| {
            let change = Change::in_place(kind, AT, bytes::load(&sled.0), word, TRAMPOLINE);
            // SAFETY: the sled is writable and aligned.
            unsafe { change.step(step, &sled.0) };
            bytes::load(&sled.0)
        })
    }

    #[test]
    fn a_sled_that_is_on_hands_its_word_to_the_trampoline() {
        for (kind, compiled, rest) in
            [(Kind::Entry, ENTRY, None), (Kind::Exit, EXIT, Some(Mnemonic::Ret))]
        {
            let [.., on] = steps(kind, compiled, 0x0123_4567);
            let expected: Vec<_> =
                [Mnemonic::Test, Mnemonic::Call].into_iter().chain(rest).collect();
            assert_eq!(mnemonics(&on), expected);
            let call = decoded(&on)[1];
            assert_eq!(call.near_branch64(), TRAMPOLINE as u64);
            let word_at = call.next_ip() as usize - AT - 9;
            assert_eq!(on[word_at..][..4], 0x0123_4567_u32.to_le_bytes());
            assert!(is_known(kind, &on) && !is_as_compiled(&on) && !is_xrays(&on));
        }
    }

    #[test]
    fn an_entry_that_is_off_is_one_nop_and_keeps_its_call() {
        let [.., on] = steps(Kind::Entry, ENTRY, 7);
        let [.., off] = steps(Kind::Entry, on, 0);
        assert_eq!(mnemonics(&off), [Mnemonic::Nop]);
        assert_eq!(off[6..], on[6..]);
    }

    #[test]
    fn between_the_steps_a_sled_skips_itself_and_shows_no_other_function() {
        let [.., on] = steps(Kind::Entry, ENTRY, 7);
        let [.., off] = steps(Kind::Entry, on, 0);
        for (from, word) in [(on, 0), (off, 7), (on, 7 | site_word::PAUSED), (on, 7 | 3 << 24)] {
            for sled in &steps(Kind::Entry, from, word)[..STEPS - 1] {
                assert_eq!(decoded(sled)[0].near_branch64(), (AT + LEN) as u64);
                let seen = u32::from_le_bytes(sled[2..6].try_into().unwrap());
                assert!(seen & site_word::INVALID != 0 || seen & site_word::ID == 7, "{seen:#x}");
            }
        }
    }

    #[test]
    fn a_breakpoint_is_not_known() {
        for (kind, mut sled) in [(Kind::Entry, ENTRY), (Kind::Exit, EXIT)] {
            assert!(is_known(kind, &sled));
            sled[0] = 0xcc;
            assert!(!is_known(kind, &sled));
        }
    }
}
