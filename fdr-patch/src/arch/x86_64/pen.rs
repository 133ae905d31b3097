//! A pen: code in which a thread spins, with every register as it was, until a word leads it out.
//!
//! ```text
//! 0f 05          syscall          the kernel steps back to here to restart a call that was broken off
//! ff 25 rel32    jmp [way_out]    where the thread is put
//! ```

use super::bytes;

pub const LEN: usize = 8;
/// Where in a pen a thread is put.
pub const START: usize = 2;

/// The pen at `address`, which reads the word at `way_out`.
pub fn encode(address: usize, way_out: usize) -> [u8; LEN] {
    let [a, b, c, d] = bytes::displacement(address + LEN, way_out);
    [0x0f, 0x05, 0xff, 0x25, a, b, c, d]
}
