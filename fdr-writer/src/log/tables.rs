//! The blocks outside the ring, which are added and never moved or freed.
//!
//! A block is claimed by setting the zero length at the end of the tables, and published by setting
//! its mark. A process killed in between leaves a block that others step over.

use std::fmt::{Display, Write as _};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use fdr_core::block::{BlockHeader, BlockKind};
use fdr_core::table::{Notice, Program, Span, Switch};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Log;
use crate::sys::{mapping, sys};

/// The options' text, as a [`Notice`] holds its own.
const CONFIG: BlockKind = BlockKind::FIRST_PRIVATE;
/// An outside command's glob, for objects that are loaded later.
pub(super) const RULE: BlockKind = BlockKind(CONFIG.0 + 1);
/// The file grows by this much at a time.
const GROWTH: usize = 256 << 10;

/// Offsets from the start of the tables.
#[repr(C)]
pub(super) struct Cursors {
    /// The start of some block, or the end. Nothing before it is free.
    tail: AtomicU64,
    /// The file has its blocks up to here, so nothing before it can fault.
    allocated: AtomicU64,
    notices: AtomicU64,
    switch_bytes: AtomicU64,
}

/// A block of the tables.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// From the start of the tables.
    pub offset: usize,
    pub kind: BlockKind,
    header: &'a [AtomicU64],
    pub body: &'a [AtomicU64],
}

impl Block<'_> {
    /// Makes the block and all that was stored in its body visible.
    pub fn publish(&self) {
        let [_, marked]: [u64; 2] = zerocopy::transmute!(BlockHeader::new(self.kind, 0));
        // Pairs with the load of this word in `Log::block_at`.
        self.header.get(1).inspect(|word| word.store(marked, Release));
    }

    /// A sealed copy. It can be large, and is made at the exit of a program that may have run out of memory.
    pub fn sealed(self) -> io::Result<Vec<u64>> {
        let mut words = Vec::new();
        words.try_reserve_exact(self.header.len() + self.body.len())?;
        words.extend(self.header.iter().chain(self.body).map(|word| word.load(Relaxed)));
        let mut header = BlockHeader::new(self.kind, size_of_val(&words[..]) as u32);
        let (front, body) = words.split_at_mut(self.header.len());
        header.seal(body.as_bytes());
        front.as_mut_bytes().copy_from_slice(header.as_bytes());
        Ok(words)
    }

    /// A copy of a span of the body: empty if it is not inside.
    pub fn span(&self, span: Span) -> Vec<u8> {
        let (start, len) = (span.offset.get() as usize, span.len.get() as usize);
        let Some(words) = self.body.get(start / 8..(start + len).div_ceil(8)) else {
            return Vec::new();
        };
        words
            .iter()
            .flat_map(|word| word.load(Relaxed).to_le_bytes())
            .skip(start % 8)
            .take(len)
            .collect()
    }

    /// The fixed part of the body.
    pub fn front<T: FromBytes + IntoBytes>(&self) -> T {
        mapping::load(self.body)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.span(self.front::<Notice>().text)).into_owned()
    }
}

/// The span of `len` bytes that follow a `T`.
pub fn span_after<T>(len: usize) -> Span {
    Span { offset: (size_of::<T>() as u32).into(), len: (len as u32).into() }
}

impl Log {
    /// The words of the tables that can be touched.
    pub(super) fn table_words(&self) -> &[AtomicU64] {
        // Pairs with the update in `allocate_until`.
        let allocated = self.control().tables.allocated.load(Acquire) as usize;
        self.mapping.slice(self.geometry.tables(), allocated.min(self.geometry.tables_len) / 8)
    }

    fn allocate_until(&self, end: usize) -> io::Result<()> {
        let allocated = size_of_val(self.table_words());
        if end > self.geometry.tables_len {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        } else if end <= allocated {
            return Ok(());
        }
        let allocate = |end: usize| {
            if self.backing.id().is_some() {
                let (offset, len) = (self.geometry.tables() + allocated, end - allocated);
                let mapped = self.mapping.addresses().start;
                self.backing.open()?.allocate(offset as u64, len as u64, mapped)?;
            }
            io::Result::Ok(end)
        };
        let ample = end.next_multiple_of(GROWTH).min(self.geometry.tables_len);
        let end = allocate(ample).or_else(|_| allocate(end.next_multiple_of(4096)))?;
        // Pairs with the load in `table_words`.
        self.control().tables.allocated.fetch_max(end as u64, Release);
        Ok(())
    }

    /// Claims a block with a body of zeros, for the caller to fill and publish. Signal-safe.
    pub fn claim_block(&self, kind: BlockKind, body_len: usize) -> io::Result<Block<'_>> {
        let len = size_of::<BlockHeader>() + body_len.min(u32::MAX as usize).next_multiple_of(8);
        // Only a hint: the exchange below decides.
        let mut offset = self.control().tables.tail.load(Relaxed) as u32 as usize;
        loop {
            self.allocate_until(offset + len)?;
            let words = self.table_words().get(offset / 8..(offset + len) / 8);
            let Some((header @ [length, _], body)) =
                words.and_then(|words| words.split_first_chunk())
            else {
                return Err(io::Error::from_raw_os_error(libc::EFBIG));
            };
            // Pairs with the same exchange of other claimers, and the load in `block_at`.
            match length.compare_exchange(0, len as u64, AcqRel, Acquire) {
                Ok(_) => {
                    self.control().tables.tail.fetch_max((offset + len) as u64, Relaxed);
                    return Ok(Block { offset, kind, header, body });
                }
                Err(taken) => offset += (taken as u32 as usize).max(8),
            }
        }
    }

    /// Adds a block made of a fixed part, whose size is a multiple of 8, and bytes. Signal-safe.
    pub(super) fn add_block<T: IntoBytes + Immutable>(
        &self,
        kind: BlockKind,
        front: &T,
        rest: &[u8],
    ) -> io::Result<Block<'_>> {
        let block = self.claim_block(kind, size_of::<T>() + rest.len())?;
        mapping::store_bytes(block.body, front.as_bytes());
        mapping::store_bytes(block.body.get(size_of::<T>() / 8..).unwrap_or_default(), rest);
        block.publish();
        Ok(block)
    }

    /// The block at an offset. An unfinished one has kind 0. Signal-safe.
    pub(super) fn block_at(&self, offset: usize) -> Option<Block<'_>> {
        let (header @ [length, marked], rest) =
            self.table_words().get(offset / 8..)?.split_first_chunk()?;
        // These pair with the exchange in `claim_block` and the store in `Block::publish`.
        let prefix: BlockHeader =
            zerocopy::transmute!([length.load(Acquire), marked.load(Acquire)]);
        let body = rest.get(..(prefix.len.get() as usize / 8).checked_sub(2)?)?;
        Some(Block { offset, kind: prefix.kind, header, body })
    }

    /// Every block. Signal-safe.
    pub(super) fn all_blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let next = |block: &Block<'_>| {
            self.block_at(block.offset + size_of::<BlockHeader>() + size_of_val(block.body))
        };
        std::iter::successors(self.block_at(0), next)
    }

    /// The blocks of one kind. Signal-safe.
    pub(super) fn blocks(&self, kind: BlockKind) -> impl Iterator<Item = Block<'_>> {
        self.all_blocks().filter(move |block| block.kind == kind)
    }

    pub(super) fn add_config(&self, text: &str) -> io::Result<()> {
        self.add_block(CONFIG, &span_after::<Span>(text.len()), text.as_bytes()).map(drop)
    }

    pub(super) fn config_text(&self) -> String {
        self.blocks(CONFIG).next().map(|block| block.text()).unwrap_or_default()
    }

    /// The number of the program at `path`, which is added if it is new. Zero if there is no room.
    pub fn program(&self, path: &Path) -> u32 {
        let path = path.as_os_str().as_bytes();
        let known = self
            .blocks(BlockKind::PROGRAM)
            .find(|block| block.span(block.front::<Program>().path) == path);
        let add = || {
            // Only has to be unique.
            let number = self.control().programs.fetch_add(1, Relaxed) + 1;
            let program = Program {
                number: number.into(),
                pid: sys::pid().into(),
                path: span_after::<Program>(path.len()),
            };
            self.add_block(BlockKind::PROGRAM, &program, path).ok()
        };
        known.or_else(add).map_or(0, |block| block.front::<Program>().number.get())
    }

    /// Says that functions were turned on or off. Signal-safe.
    ///
    /// A server that forks for ever must not fill the tables with these, so past a share of them only
    /// the functions' flags tell.
    pub fn add_switch(&self, on: bool, cause: u8, mut ids: impl Iterator<Item = u32> + Clone) {
        let bytes = 4 * ids.clone().count();
        let len = size_of::<Switch>() + bytes;
        if bytes == 0 {
            return;
        }
        // Only a budget.
        let used = self.control().tables.switch_bytes.fetch_add(len as u64 + 16, Relaxed);
        if used > self.geometry.tables_len as u64 / 32 {
            return self.notice(
                "the log has no more room to say when functions are turned on or off, so a later call \
                 of such a function may be shown as open or unwound",
            );
        }
        let Ok(block) = self.claim_block(BlockKind::SWITCH, len) else { return };
        let ticks = if self.mode == fdr_core::header::Mode::Count { 0 } else { self.clock.now().0 };
        let switch = Switch {
            ticks: ticks.into(),
            pid: sys::pid().into(),
            on: on.into(),
            cause,
            reserved: [0; 2],
            functions: span_after::<Switch>(bytes),
        };
        mapping::store_bytes(block.body, switch.as_bytes());
        for word in block.body.iter().skip(size_of::<Switch>() / 8) {
            let [low, high] = [ids.next(), ids.next()].map(|id| u64::from(id.unwrap_or(0)));
            word.store(high << 32 | low, Relaxed);
        }
        block.publish();
    }

    /// Keeps a message for the user, unless the log has it already or has 100 of them.
    ///
    /// Signal-safe if formatting `message` is.
    pub fn notice(&self, message: impl Display) {
        let mut text = ShortText { bytes: [0; 504], len: 0 };
        // A message that does not fit is cut.
        let _ = write!(text, "{message}");
        let text = text.bytes.get(..text.len).unwrap_or_default();
        let words = || text.chunks(8).map(|chunk| u64::from_le_bytes(fdr_core::nul_padded(chunk)));
        let same =
            |block: Block<'_>| block.body.iter().skip(1).map(|word| word.load(Relaxed)).eq(words());
        // The count only bounds the notices.
        if !self.blocks(BlockKind::NOTICE).any(same)
            && self.control().tables.notices.fetch_add(1, Relaxed) < 100
        {
            // With no room for a notice, the totals still say what was lost.
            let _ = self.add_block(BlockKind::NOTICE, &span_after::<Notice>(text.len()), text);
        }
    }

    /// Prints the notices that no process has printed yet.
    pub fn print_notices(&self) {
        // Both counts order nothing: they only keep a notice from being looked for or printed twice.
        if self.control().tables.notices.load(Relaxed)
            > u64::from(self.control().notices_printed.load(Relaxed))
        {
            for (number, block) in (1..).zip(self.blocks(BlockKind::NOTICE)) {
                if self.control().notices_printed.fetch_max(number, Relaxed) < number {
                    sys::warn(block.text().replace(char::is_control, "?"));
                }
            }
        }
    }
}

/// A message built without allocating.
struct ShortText {
    bytes: [u8; 504],
    len: usize,
}

impl std::fmt::Write for ShortText {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        let room = self.bytes.get_mut(self.len..).unwrap_or_default();
        let fits = text.floor_char_boundary(room.len());
        room.iter_mut().zip(text.bytes().take(fits)).for_each(|(to, from)| *to = from);
        self.len += fits;
        Ok(())
    }
}
