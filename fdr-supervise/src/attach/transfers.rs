//! Finishes a transfer that a stop has cut short.
//!
//! A write to a pipe, a socket or a terminal that waits for room returns at a stop with what it has done so
//! far. So do a `recv` with `MSG_WAITALL` and a long read of `/dev/urandom`. The thread then does the rest from
//! libfdr's finisher, which returns the sum.

use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use fdr_core::attach::Finishing;
use libc::c_long;
use zerocopy::IntoBytes;

use super::arch::{RED_ZONE, Registers};
use crate::process::{Memory, Task};

/// An `iovec`.
type Piece = [u64; 2];
/// A `msghdr`, with the indices of its pieces, their number, and its control data with its length.
type Message = [u64; 7];
const PIECES: usize = 2;
const CONTROL: usize = 4;

/// Whether a call with these arguments does all that it is asked to, unless something is amiss.
pub fn is_finished(task: Task, call: c_long, arguments: &[u64; 6]) -> bool {
    /// That of `/dev/zero` and `/dev/urandom`.
    const MEMORY_DEVICES: u32 = 1;
    /// `/dev/kmsg` is among them, and gives a line at a time.
    const KERNEL_LOG: u32 = 11;
    let [descriptor, _, _, flags, ..] = *arguments;
    match call {
        // A file's write is short for another reason.
        libc::SYS_write | libc::SYS_sendto | libc::SYS_writev | libc::SYS_sendmsg => {
            task.file(descriptor).is_some_and(|file| !file.is_file())
        }
        libc::SYS_read => task.file(descriptor).is_some_and(|file| {
            file.file_type().is_char_device()
                && rustix::fs::major(file.rdev()) == MEMORY_DEVICES
                && KERNEL_LOG != rustix::fs::minor(file.rdev())
        }),
        libc::SYS_recvfrom => flags as i32 == libc::MSG_WAITALL && task.has_stream_at(descriptor),
        _ => false,
    }
}

/// What a transfer has left.
pub struct Rest {
    pieces: Vec<Piece>,
    message: Option<Message>,
}

fn read_pieces(memory: &Memory, address: u64, count: u64) -> Option<Vec<Piece>> {
    let mut pieces = vec![[0; 2]; count.min(libc::UIO_MAXIOV as u64) as usize];
    memory.read_into(address, pieces.as_mut_bytes()).ok()?;
    Some(pieces)
}

impl Rest {
    /// Nothing unless the thread is leaving a transfer that has done only a part.
    pub fn of(task: Task, mut registers: Registers, memory: &Memory) -> Option<Rest> {
        let call = registers.call()?;
        let mut done = u64::try_from(registers.result()).ok().filter(|&done| done > 0)?;
        let arguments @ [_, address, len, ..]: [u64; 6] =
            std::array::from_fn(|index| *registers.argument(index));
        if !is_finished(task, call, &arguments) {
            return None;
        }
        let message: Option<Message> =
            if call == libc::SYS_sendmsg { Some(memory.read(address).ok()?) } else { None };
        let mut pieces = match message {
            Some(message) => read_pieces(memory, message[PIECES], message[PIECES + 1])?,
            None if call == libc::SYS_writev => read_pieces(memory, address, len)?,
            None => vec![[address, len]],
        };
        for [start, len] in &mut pieces {
            let own = done.min(*len);
            *start = start.wrapping_add(own);
            *len -= own;
            done -= own;
        }
        pieces.retain(|&[_, len]| len > 0);
        (!pieces.is_empty()).then_some(Rest { pieces, message })
    }

    /// The registers with which the thread does it from `finisher`.
    pub fn send_to(
        &self,
        finisher: u64,
        mut registers: Registers,
        memory: &Memory,
    ) -> io::Result<Registers> {
        let mut finishing = Finishing {
            done: 0,
            arguments: [1, 2].map(|index| *registers.argument(index)),
            next_instruction: registers.next_instruction(),
            stack_pointer: registers.stack_pointer(),
        };
        if finishing.next_instruction == Registers::after_call_at(finisher) {
            finishing = memory.read(finishing.stack_pointer)?;
        }
        finishing.done = finishing.done.wrapping_add(registers.result() as u64);

        let mut stack = finishing.stack_pointer.wrapping_sub(RED_ZONE);
        let mut push = |bytes: &[u8]| {
            stack = stack.wrapping_sub(bytes.len() as u64) & !7;
            memory.write(stack, bytes).map(|()| stack)
        };
        let count = self.pieces.len() as u64;
        let arguments = match self.message {
            Some(mut message) => {
                message[PIECES..CONTROL].copy_from_slice(&[push(self.pieces.as_bytes())?, count]);
                // That has gone with the first byte.
                message[CONTROL..CONTROL + 2].fill(0);
                [push(message.as_bytes())?, *registers.argument(2)]
            }
            None if registers.call() == Some(libc::SYS_writev) => {
                [push(self.pieces.as_bytes())?, count]
            }
            None => self.pieces[0],
        };
        registers.repeat_call_at(finisher, push(finishing.as_bytes())?);
        for (index, argument) in (1..).zip(arguments) {
            *registers.argument(index) = argument;
        }
        Ok(registers)
    }
}
