//! The program's registers, as the machine code has saved them on its way to the slow path.

/// The address of r10, r9, r8 and rdi, and a return address. For a sled or a detour, rsi, rdx, rcx and rax follow.
///
/// Only the machine code makes one, and it is good until the slow path returns.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Registers(*const u64);

/// Where rdi, rsi, rdx, rcx, r8 and r9 are.
const ARGUMENTS: [usize; 6] = [3, 5, 6, 7, 2, 1];
/// Where rax and rdx are.
const RESULTS: [usize; 2] = [8, 6];

impl Registers {
    /// The first integer argument, which every kind of site hands in.
    pub fn first_argument(self) -> u64 {
        // SAFETY: the general path has saved it.
        unsafe { self.0.add(ARGUMENTS[0]).read() }
    }

    /// The register for the integer argument at an index.
    ///
    /// # Safety
    ///
    /// The site must be a sled or a detour.
    pub(crate) unsafe fn argument(self, index: u8) -> Option<u64> {
        // SAFETY: the caller's promise.
        Some(unsafe { self.0.add(*ARGUMENTS.get(usize::from(index))?).read() })
    }

    /// The first or the second register of an integer result.
    ///
    /// # Safety
    ///
    /// As for [`argument`](Self::argument).
    pub(crate) unsafe fn result(self, index: u8) -> Option<u64> {
        // SAFETY: the caller's promise.
        Some(unsafe { self.0.add(*RESULTS.get(usize::from(index))?).read() })
    }
}
