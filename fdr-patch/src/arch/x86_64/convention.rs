//! Where the System V convention for x86-64 puts a call's values.

use fdr_writer::interface::sources::Place;

/// The DWARF numbers of rdi, rsi, rdx, rcx, r8 and r9.
const INTEGER_REGISTERS: [u16; 6] = [5, 4, 1, 2, 8, 9];
const VECTOR_REGISTERS: usize = 8;

/// The largest aggregate that goes in registers.
pub const LARGEST_IN_REGISTERS: u64 = 16;

/// The places of all the integer arguments that go in registers.
pub fn argument_registers() -> impl Iterator<Item = Place> {
    (0..INTEGER_REGISTERS.len() as u8).map(Place::Argument)
}

/// The place that is the register with this DWARF number, if arguments go there.
pub fn argument_register(number: u16) -> Option<Place> {
    let index = INTEGER_REGISTERS.iter().position(|&own| own == number)?;
    Some(Place::Argument(index as u8))
}

/// The places that a call's arguments have taken so far.
#[derive(Default)]
pub struct Taken {
    integers: usize,
    vectors: usize,
    stack_words: u16,
}

impl Taken {
    /// Places an argument of one or two integer words, which are not split. Gives the place of each.
    pub fn integers(&mut self, words: usize) -> [Place; 2] {
        if self.integers + words <= INTEGER_REGISTERS.len() {
            self.integers += words;
            return [0, 1].map(|word| Place::Argument((self.integers - words + word) as u8));
        }
        let first = self.stack_words.saturating_add(1);
        self.memory(words as u16);
        [first, first.saturating_add(1)].map(Place::Stack)
    }

    /// Places a floating-point number.
    pub fn float(&mut self) {
        self.vectors += 1;
        if self.vectors > VECTOR_REGISTERS {
            self.memory(1);
        }
    }

    /// Places an argument that goes on the stack, and is aligned to no more than a word.
    pub fn memory(&mut self, words: u16) {
        self.stack_words = self.stack_words.saturating_add(words);
    }
}
