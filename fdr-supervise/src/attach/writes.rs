//! Finishes a write that a stop has cut short.
//!
//! A write to a pipe, a socket or a terminal that waits for room returns at a stop with what it has done so
//! far. The thread then writes the rest from libfdr's finisher, which returns the sum.

use std::io;

use fdr_core::attach::Finishing;
use libc::c_long;
use zerocopy::IntoBytes;

use super::arch::{RED_ZONE, Registers};
use super::process::{Memory, Task};

/// An `iovec`.
type Piece = [u64; 2];
/// A `msghdr`, with the indices of its pieces, their number, and its control data with its length.
type Message = [u64; 7];
const PIECES: usize = 2;
const CONTROL: usize = 4;

pub const FINISHED: [c_long; 4] =
    [libc::SYS_write, libc::SYS_sendto, libc::SYS_writev, libc::SYS_sendmsg];

/// What a write has left.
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
    /// Nothing unless the thread is leaving a write that has done only a part.
    pub fn of(task: Task, mut registers: Registers, memory: &Memory) -> Option<Rest> {
        let call = registers.call().filter(|call| FINISHED.contains(call))?;
        let mut done = u64::try_from(registers.result()).ok().filter(|&done| done > 0)?;
        let [descriptor, address, len] = [0, 1, 2].map(|index| *registers.argument(index));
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
        // A file's write is short for another reason.
        let is_file = task.file_type(descriptor).is_none_or(|kind| kind.is_file());
        (!pieces.is_empty() && !is_file).then_some(Rest { pieces, message })
    }

    /// The registers with which the thread writes it from `finisher`.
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
