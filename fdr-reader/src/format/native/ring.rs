//! The ring of a live log, and how to copy it by position while threads append to it.
//!
//! One read gives a slot's bytes in no known order, and may even tear a word. Only whole reads are
//! ordered. So a slot is read twice, with its last length in between, and only the records count that
//! both copies have and that this length covers. As in [`fdr_core::slot`], which does the same for a
//! mapping, the copy is void if the slot's generation changed.

use std::io::Write;
use std::sync::atomic::{Ordering, fence};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::buffer::{MAX_SLOT_SIZE, MIN_SLOT_SIZE};
use fdr_core::header::Header;
use fdr_core::record::MetaKind;
use fdr_core::slot::GENERATION_WORD;
use zerocopy::{FromBytes, IntoBytes};

use crate::error::Result;
use crate::format::words::{self, FIRST_RECORD, HEADER_WORDS};
use crate::io::Input;

/// A slot that was recycled during its copy holds the newest records of all, so it is tried again.
const ATTEMPTS: usize = 3;

/// The slots that the file really has, the last perhaps in part.
pub(super) struct Ring {
    offset: u64,
    pub slot_size: u64,
    pub slots: u64,
}

impl Ring {
    pub fn of(input: &Input, header: &Header) -> Self {
        let offset = header.ring_offset.get();
        let size = header.slot_size.get() as usize;
        let sound = (MIN_SLOT_SIZE..=MAX_SLOT_SIZE).contains(&size)
            && size.is_multiple_of(8)
            && offset.is_multiple_of(8);
        let held = if sound { input.len.saturating_sub(offset).div_ceil(size as u64) } else { 0 };
        Ring { offset, slot_size: size as u64, slots: held.min(header.slot_count.get().into()) }
    }

    /// Where each slot starts in the file.
    pub fn starts(&self) -> impl Iterator<Item = u64> {
        (0..self.slots).map(|index| self.offset + index * self.slot_size)
    }

    /// Writes out, as unsealed blocks, the buffers of every slot that is not recycled all the time.
    pub fn copy(&self, input: &Input, out: &mut dyn Write) -> Result<()> {
        let mut copier = Copier::default();
        for start in self.starts() {
            let len = self.slot_size.min(input.len - start) as usize / 8;
            let mut read = |word: usize, into: &mut [u64]| {
                // Pairs with the writer's release stores of lengths, flags and generations.
                fence(Ordering::Acquire);
                input.read(start + 8 * word as u64, into.as_mut_bytes())
            };
            for _ in 0..ATTEMPTS {
                if let Some(buffers) = copier.copy(len, &mut read)? {
                    out.write_all(buffers.as_bytes())?;
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Room for the two copies of a slot.
#[derive(Default)]
struct Copier {
    first: Vec<u64>,
    second: Vec<u64>,
}

impl Copier {
    /// The buffers of a slot of `len` words, or `None` if it was recycled meanwhile.
    ///
    /// `read` fills a slice from the word of the slot at an index.
    fn copy(
        &mut self,
        len: usize,
        read: &mut impl FnMut(usize, &mut [u64]) -> Result<()>,
    ) -> Result<Option<&[u64]>> {
        let mut front = [0; GENERATION_WORD + 1];
        if len >= HEADER_WORDS {
            read(0, &mut front)?;
        }
        if committed_words(&front) == 0 {
            return Ok(Some(&[]));
        }
        self.first.resize(len, 0);
        read(0, &mut self.first)?;

        let Some((last, header)) = buffers(&self.first).last() else { return Ok(Some(&[])) };
        let mut commit = [0];
        read(last, &mut commit)?;
        let end = last + committed_words(&commit).min(header.len.get() as usize / 8);
        self.second.resize(end, 0);
        read(0, &mut self.second)?;

        let mut generation = [0];
        read(GENERATION_WORD, &mut generation)?;
        if generation[0] != front[GENERATION_WORD] {
            return Ok(None);
        }
        Ok(Some(self.settled()))
    }

    /// Cuts the second copy to what the first confirms, and gives its buffers their own headers.
    fn settled(&mut self) -> &[u64] {
        let mut end = 0;
        for (start, header) in buffers(&self.first) {
            let first = &self.first[start..][..header.len.get() as usize / 8];
            let second = &mut self.second[start..];
            let len = first.len().min(second.len()).min(committed_words(second));
            if len < HEADER_WORDS {
                break;
            }
            let same =
                HEADER_WORDS + common_words(&first[HEADER_WORDS..len], &second[HEADER_WORDS..len]);
            let is_whole = same == first.len() && first[0] == second[0];
            let header = if is_whole {
                BlockHeader { flags: 0, ..header }
            } else {
                header_of_whole_records(&second[..same])
            };
            second[..FIRST_RECORD].fill(0);
            second.as_mut_bytes()[..size_of::<BlockHeader>()].copy_from_slice(header.as_bytes());
            end = start + header.len.get() as usize / 8;
            if !is_whole {
                break;
            }
        }
        &self.second[..end]
    }
}

/// The length in the commit word that starts `words`.
fn committed_words(words: &[u64]) -> usize {
    words.first().map_or(0, |&commit| u64::from_le(commit) as u32 as usize / 8)
}

/// Where each buffer of a copied slot starts, and its header.
fn buffers(slot: &[u64]) -> impl Iterator<Item = (usize, BlockHeader)> {
    let at = |start: usize| {
        let (header, _) = BlockHeader::read_from_prefix(slot[start..].as_bytes()).ok()?;
        let fits = (HEADER_WORDS..=slot.len() - start).contains(&committed_words(&slot[start..]));
        let is_buffer = header.is_plausible() && header.kind == BlockKind::BUFFER;
        (fits && is_buffer).then_some((start, header))
    };
    std::iter::successors(at(0), move |&(start, header)| {
        let is_continued = header.flags & BlockHeader::CONTINUED != 0;
        if is_continued { at(start + header.len.get() as usize / 8) } else { None }
    })
}

/// How many words two slices of one length start with alike.
fn common_words(a: &[u64], b: &[u64]) -> usize {
    if a == b { a.len() } else { a.iter().zip(b).take_while(|(a, b)| a == b).count() }
}

/// The header of a buffer that ends with the last whole record in `buffer`.
fn header_of_whole_records(buffer: &[u64]) -> BlockHeader {
    let mut rest = &buffer[HEADER_WORDS..];
    let mut events = 0;
    while !rest.is_empty() {
        if !words::starts_with_meta(rest) {
            events += 1;
            rest = &rest[1..];
        } else if let Some((meta, after)) = words::split_meta(rest) {
            events += usize::from(meta.kind == MetaKind::EVENT);
            rest = after;
        } else {
            break;
        }
    }
    let len = buffer.len() - rest.len();
    let mut header = BlockHeader::new(BlockKind::BUFFER, 8 * len as u32);
    header.overhead.set(8 * (len - events) as u32);
    header
}

#[cfg(test)]
mod tests {
    use fdr_core::record::Word;

    use super::*;

    /// The reads of one copy, in order.
    const FIRST_COPY: usize = 1;
    const LENGTH: usize = 2;
    const SECOND_COPY: usize = 3;
    const GENERATION: usize = 4;

    /// A buffer of call records, which are any multiples of 4.
    fn buffer(flags: u8, records: &[u64]) -> Vec<u64> {
        let mut words = [&[0; HEADER_WORDS], records].concat();
        let mut header = BlockHeader::new(BlockKind::BUFFER, size_of_val(&words[..]) as u32);
        header.flags = flags;
        header.overhead.set(8 * HEADER_WORDS as u32);
        words.as_mut_bytes()[..size_of::<BlockHeader>()].copy_from_slice(header.as_bytes());
        words
    }

    /// Copies a slot that starts as `words`, and that `writer` may change before each read.
    fn copy(mut words: Vec<u64>, writer: impl Fn(usize, &mut [u64])) -> Option<Vec<u64>> {
        words.resize(64, 0);
        let mut reads = 0;
        let mut read = |start: usize, into: &mut [u64]| {
            writer(reads, &mut words);
            reads += 1;
            into.copy_from_slice(&words[start..][..into.len()]);
            Ok(())
        };
        Copier::default().copy(64, &mut read).unwrap().map(Vec::from)
    }

    #[test]
    fn a_ring_that_is_truncated_under_the_copy_is_an_error() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(3 * 4096).unwrap();
        let mut input = Input::file("run.fdr".into(), file.try_clone().unwrap()).unwrap();
        file.set_len(4096).unwrap();
        let ring = Ring { offset: 4096, slot_size: 4096, slots: 2 };
        for outcome in [ring.copy(&input, &mut Vec::new()), input.measure()] {
            assert!(outcome.unwrap_err().to_string().starts_with("run.fdr was truncated"));
        }
    }

    #[test]
    fn a_slot_that_is_recycled_between_any_two_reads_is_void() {
        for moment in FIRST_COPY..=GENERATION {
            let recycle =
                |read, slot: &mut [u64]| slot[GENERATION_WORD] += u64::from(read == moment);
            assert_eq!(copy(buffer(0, &[4, 8]), recycle), None);
        }
    }

    #[test]
    fn records_that_the_first_copy_saw_too_soon_or_that_were_taken_back_are_left_out() {
        let rewrite =
            |read, slot: &mut [u64]| slot[HEADER_WORDS + 1] += 4 * u64::from(read == LENGTH);
        assert_eq!(copy(buffer(0, &[4, 8, 12]), rewrite), Some(buffer(0, &[4])));
        // The words stay where they were, and the length comes back.
        let take_back = |read, slot: &mut [u64]| match read {
            LENGTH => slot[0] -= 16,
            SECOND_COPY => slot[0] += 16,
            _ => {}
        };
        assert_eq!(copy(buffer(0, &[4, 8, 12]), take_back), Some(buffer(0, &[4])));
    }

    #[test]
    fn a_buffer_is_never_cut_inside_a_record() {
        let event = Word::meta(MetaKind::EVENT, 16, 0).bits();
        let rewrite = |read, slot: &mut [u64]| slot[HEADER_WORDS + 3] += u64::from(read == LENGTH);
        assert_eq!(copy(buffer(0, &[4, event, 1, 2]), rewrite), Some(buffer(0, &[4])));
    }

    #[test]
    fn the_next_buffer_counts_only_after_a_length_that_was_final() {
        let shared = [buffer(BlockHeader::CONTINUED, &[4]), buffer(0, &[8])].concat();
        let both = [buffer(0, &[4]), buffer(0, &[8])].concat();
        assert_eq!(copy(shared.clone(), |_, _| {}), Some(both));
        let grow = |read, slot: &mut [u64]| slot[0] += 8 * u64::from(read == LENGTH);
        assert_eq!(copy(shared, grow), Some(buffer(0, &[4])));
    }
}
