//! Code that other cores are fetching, and the instructions that lead out of it.
//!
//! Stores to it order nothing: the caller synchronizes the cores between them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16};

pub const RET: u8 = 0xc3;
pub const JUMP: u8 = 0xe9;
pub const CALL: u8 = 0xe8;
/// `lea rsp, [rsp - 128]`
pub const BELOW_RED_ZONE: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x80];
/// `lea rsp, [rsp + 128]`
pub const ABOVE_RED_ZONE: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
/// `lea rsp, [rsp + 8]`
pub const DROP_WORD: [u8; 5] = [0x48, 0x8d, 0x64, 0x24, 0x08];
/// No signal frame overwrites the red zone, where the target now lies.
pub const JUMP_TO_DROPPED_WORD: [u8; 5] = [0x3e, 0xff, 0x64, 0x24, 0xf8];

/// # Safety
///
/// The `len` bytes at `address` must be mapped while the result lives, and writable for a store.
pub unsafe fn code<'a>(address: usize, len: usize) -> &'a [AtomicU8] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(address as *const AtomicU8, len) }
}

/// The first `N` bytes, padded with zeros.
pub fn load<const N: usize>(code: &[AtomicU8]) -> [u8; N] {
    std::array::from_fn(|index| code.get(index).map_or(0, |byte| byte.load(Relaxed)))
}

/// Stores bytes one by one, as far as both go.
pub fn store(code: &[AtomicU8], bytes: &[u8]) {
    for (to, from) in code.iter().zip(bytes) {
        to.store(*from, Relaxed);
    }
}

/// Stores the first two bytes at once.
///
/// # Safety
///
/// `code` must have them, be writable and start at an even address.
pub unsafe fn store_head(code: &[AtomicU8], head: [u8; 2]) {
    // SAFETY: the caller's promise. No other thread stores to it or loads it as data.
    let both = unsafe { AtomicU16::from_ptr(code.as_ptr().cast_mut().cast()) };
    both.store(u16::from_le_bytes(head), Relaxed);
}

/// The displacement of a jump or a call that ends at `end`.
pub fn displacement(end: usize, target: usize) -> [u8; 4] {
    (target.wrapping_sub(end) as u32).to_le_bytes()
}

/// A call of `target` that ends at `end`.
pub fn call(end: usize, target: usize) -> [u8; 5] {
    let [a, b, c, d] = displacement(end, target);
    [CALL, a, b, c, d]
}

/// A jump to `target` that ends at `end`.
pub fn jump(end: usize, target: usize) -> [u8; 5] {
    let [a, b, c, d] = displacement(end, target);
    [JUMP, a, b, c, d]
}
