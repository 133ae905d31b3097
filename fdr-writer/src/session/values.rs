//! Makes the record of a call's arguments, or of its result. Everything here is signal-safe.
//!
//! The program's memory is read by the kernel, so a bad address is an error and not a fault. Nothing here calls a
//! library, since the program's vector registers may be only half saved.

use std::mem::MaybeUninit;

use fdr_core::record::{MetaKind, Word};
use fdr_core::values::{MAX_TEXT, MAX_VALUES, TAG_BITS, Tag};

use super::signature::{Place, Value};
use crate::arch::Registers;
use crate::sys::memory;

/// A text is read with one byte more, which shows whether it goes on.
const WORDS: usize = 1 + MAX_VALUES + (MAX_VALUES * MAX_TEXT) / 8 + 1;

/// Room for a record.
pub struct Room(MaybeUninit<[u64; WORDS]>);

/// The moment of an entry or of a return.
#[derive(Clone, Copy)]
pub struct Moment {
    pub registers: Registers,
    /// The address of the return address.
    pub stack: u64,
    pub tid: u32,
}

impl Moment {
    /// # Safety
    ///
    /// The registers must be those of a sled or a detour.
    unsafe fn word(self, place: Place) -> Option<u64> {
        match place {
            // SAFETY: the caller's promise.
            Place::Argument(index) => unsafe { self.registers.argument(index) },
            // SAFETY: likewise.
            Place::Result(index) => unsafe { self.registers.result(index) },
            Place::Stack(words) => self.load(self.stack.wrapping_add(8 * u64::from(words))),
        }
    }

    fn load(self, address: u64) -> Option<u64> {
        let mut word = 0_u64;
        // SAFETY: `word` has room for as many bytes.
        (unsafe { memory::read(self.tid, address, (&raw mut word).cast(), 8) } == 8).then_some(word)
    }
}

/// What a value's registers say.
enum Found {
    Plain(Tag, u64),
    /// An address, and the length unless a zero ends the text.
    Text(u64, Option<u64>),
}

/// # Safety
///
/// As for [`Moment::word`].
unsafe fn find(value: Value, moment: Moment) -> Option<Found> {
    // SAFETY: the caller's promise.
    let word = |place| unsafe { moment.word(place) };
    let unused_bits = |bytes: u8| 64 - 8 * u32::from(bytes.clamp(1, 8));
    Some(match value {
        Value::Unknown => return None,
        Value::Register(place) => Found::Plain(Tag::REGISTER, word(place)?),
        Value::Unsigned(place, bytes) => {
            Found::Plain(Tag::UNSIGNED, word(place)? << unused_bits(bytes) >> unused_bits(bytes))
        }
        Value::Signed(place, bytes) => {
            let raised = (word(place)? << unused_bits(bytes)).cast_signed();
            Found::Plain(Tag::SIGNED, (raised >> unused_bits(bytes)).cast_unsigned())
        }
        Value::Bool(place) => Found::Plain(Tag::BOOL, word(place)? & 1),
        Value::Pointer(place) => Found::Plain(Tag::POINTER, word(place)?),
        Value::CText(place) => Found::Text(word(place)?, None),
        Value::Text(address, len) => Found::Text(word(address)?, Some(word(len)?)),
        Value::TextObject(place) => {
            let object = word(place)?;
            match (moment.load(object), moment.load(object.wrapping_add(8))) {
                (Some(address), Some(len)) => Found::Text(address, Some(len)),
                _ => Found::Plain(Tag::POINTER, object),
            }
        }
    })
}

/// Copies a text to `to`, and pads it to a word with zeros. Gives its tag and its word.
///
/// # Safety
///
/// `to` must have room for [`MAX_TEXT`] bytes and one more.
unsafe fn copy_text(tid: u32, address: u64, len: Option<u64>, to: *mut u8) -> (Tag, u64) {
    let wanted = len.map_or(MAX_TEXT + 1, |len| len.min(MAX_TEXT as u64) as usize);
    // SAFETY: the caller's promise, and only bytes that the kernel has written are read. The accesses are
    // volatile so that they become no calls of the C library.
    unsafe {
        let read = if address == 0 { 0 } else { memory::read(tid, address, to, wanted) };
        if read == 0 && wanted > 0 {
            return (Tag::POINTER, address);
        }
        let end = len
            .or_else(|| (0..read).find(|&at| to.add(at).read_volatile() == 0).map(|at| at as u64));
        let kept = end.unwrap_or(u64::MAX).min(read.min(MAX_TEXT) as u64) as usize;
        for at in kept..kept.next_multiple_of(8) {
            to.add(at).write_volatile(0);
        }
        (if end == Some(kept as u64) { Tag::TEXT } else { Tag::CUT_TEXT }, kept as u64)
    }
}

impl Room {
    #[inline(always)]
    pub fn new() -> Room {
        Room(MaybeUninit::uninit())
    }

    /// The whole record, or nothing if there are no values.
    ///
    /// # Safety
    ///
    /// The moment's registers must be those of a sled or a detour.
    pub unsafe fn fill(&mut self, values: &[Value], moment: Moment) -> &[u8] {
        let values = values.get(..MAX_VALUES).unwrap_or(values);
        if values.is_empty() {
            return &[];
        }
        let words = self.0.as_mut_ptr().cast::<u64>();
        let (mut len, mut tags) = (1 + values.len(), 0);
        // SAFETY: the caller's promise. There is room for the head, a word and a text for each value, and the
        // last text's extra byte. All of the first `len` words get written.
        unsafe {
            for (index, &value) in values.iter().enumerate() {
                let (tag, word) = match find(value, moment) {
                    None => (Tag::UNKNOWN, 0),
                    Some(Found::Plain(tag, word)) => (tag, word),
                    Some(Found::Text(address, text_len)) => {
                        copy_text(moment.tid, address, text_len, words.add(len).cast())
                    }
                };
                if tag == Tag::TEXT || tag == Tag::CUT_TEXT {
                    len += word.div_ceil(8) as usize;
                }
                words.add(1 + index).write(word);
                tags |= u64::from(tag.0) << (index * TAG_BITS);
            }
            words.write(Word::meta(MetaKind::VALUES, 8 * (len - 1), tags).bits());
            std::slice::from_raw_parts(words.cast(), 8 * len)
        }
    }
}
