//! The page that patched code calls into.

use fdr_writer::interface::machine_code::Trampolines;
use fdr_writer::interface::sources::Stamping;
use fdr_writer::interface::system::PAGE;

use super::event;
use super::plan::Form;

/// Where in such a page each kind of site calls.
#[derive(Clone, Copy)]
pub struct Targets {
    trampolines: Trampolines,
    event: usize,
}

impl Targets {
    /// The bytes of such a page, which may be more than one of the CPU's.
    pub const PAGE_LEN: usize = Trampolines::MOST_BYTES.next_multiple_of(PAGE);

    /// Writes the page, to run where it is. Gives the targets for each [`Stamping`], and the length of the part that has
    /// an [`original`].
    pub fn write(page: &mut [u8]) -> ([Targets; Stamping::CLOCKS + 1], usize) {
        let (all, len) = Trampolines::write(page);
        let jump = event::far_jump();
        page[len..len + jump.len()].copy_from_slice(&jump);
        let event = page.as_ptr() as usize + len;
        (all.map(|trampolines| Targets { trampolines, event }), len)
    }

    /// What a sled of this form calls, from its stub or in place.
    pub(super) fn of(&self, form: Form) -> usize {
        match form {
            Form::Entry => self.trampolines.entry,
            Form::EntryOverRedZone => self.trampolines.entry_over_red_zone,
            Form::EntryKeepingFlags => self.trampolines.entry_keeping_flags,
            Form::TailKeepingFlags => self.trampolines.tail_keeping_flags,
            Form::Exit | Form::BeforeReturn => self.trampolines.exit,
            Form::Tail | Form::TailIf { .. } => self.trampolines.tail,
            Form::TailFromMemory { .. } => self.trampolines.tail_after_push,
            Form::Event => self.event,
        }
    }

    /// Targets for code that never runs, each 64 bytes after the one before.
    #[cfg(test)]
    pub(super) fn made_up(start: usize) -> Targets {
        let addresses: [usize; 7] = std::array::from_fn(|index| start + 64 * index);
        Targets { trampolines: zerocopy::transmute!(addresses), event: start + 64 * 8 }
    }
}

/// The address in libfdr's own code, which has unwind tables, for `address` in the page at `start`.
pub fn original(start: usize, address: usize) -> Option<usize> {
    Some(Trampolines::original() + (address - start))
}
