//! Why the recorder left a function's code alone.

use std::fmt;

/// Why a function was not patched. A log may hold reasons that only a later release knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reason(pub u8);

impl Reason {
    /// It has exit sleds only, as under clang's `patchable_function_entry`.
    pub const NO_ENTRY_SLED: Self = Self(1);
    /// The instructions around one of its sleds are of no form that is known to be safe.
    pub const UNKNOWN_CODE: Self = Self(2);
    /// A loop may jump to its entry sled, and that jump cannot be sent past the sled.
    pub const LOOP_AT_ENTRY: Self = Self(3);
    /// Its object was built with `-fsplit-stack`, so its stack has no room for the recorder.
    pub const SPLIT_STACK: Self = Self(4);
    /// The program patches its sleds itself, through XRay's own runtime.
    pub const XRAY_RUNTIME: Self = Self(5);
    /// No unwind table says where it ends and what its stack holds.
    pub const NO_UNWIND_TABLE: Self = Self(6);
    /// Some of its bytes are no instructions, or are read as data.
    pub const DATA_IN_CODE: Self = Self(7);
    /// It uses the stack, the flags or jumps as no compiler does.
    pub const HAND_WRITTEN: Self = Self(8);
    /// It can be entered in its middle, or jumps into the middle of another.
    pub const SHARED_CODE: Self = Self(9);
    /// One of its indirect jumps may or may not leave it.
    pub const UNKNOWN_JUMP: Self = Self(10);
    /// The instructions at its entry are too few for a detour, or cannot be moved.
    pub const NO_ROOM_AT_ENTRY: Self = Self(11);
    /// The same at one of its exits.
    pub const NO_ROOM_AT_EXIT: Self = Self(12);
    /// The same at a jump back to its first instruction.
    pub const NO_ROOM_AT_LOOP: Self = Self(13);
    /// Its code in memory is not that of its file, as with a debugger's breakpoint.
    pub const CHANGED_CODE: Self = Self(14);

    const SHIFT: u32 = 8;

    /// The reason in a [`Function`](crate::table::Function)'s flags, if it was left alone.
    pub fn from_flags(flags: u32) -> Option<Reason> {
        let code = (flags >> Self::SHIFT) as u8;
        (code != 0).then_some(Reason(code))
    }

    /// The flags of a function that is left alone for this reason.
    pub fn flags(self) -> u32 {
        u32::from(self.0) << Self::SHIFT | crate::table::Function::INEXACT
    }
}

/// A phrase that follows the function's name.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::NO_ENTRY_SLED => "no entry sled, as with patchable_function_entry",
            Self::UNKNOWN_CODE => "unknown instructions at a sled",
            Self::LOOP_AT_ENTRY => "a loop may jump to its entry sled",
            Self::SPLIT_STACK => "built with -fsplit-stack",
            Self::XRAY_RUNTIME => "XRay's own runtime patches it; link with `fdr cc --xray`",
            Self::NO_UNWIND_TABLE => "no unwind table",
            Self::DATA_IN_CODE => "data among its instructions",
            Self::HAND_WRITTEN => "hand-written use of the stack, the flags or jumps",
            Self::SHARED_CODE => "shares code with another function",
            Self::UNKNOWN_JUMP => "an indirect jump that may or may not leave it",
            Self::NO_ROOM_AT_ENTRY => "no room for a jump at its entry",
            Self::NO_ROOM_AT_EXIT => "no room for a jump at an exit",
            Self::NO_ROOM_AT_LOOP => "no room for a jump where it loops to its entry",
            Self::CHANGED_CODE => "its code differs from its file, as with a breakpoint",
            Reason(code) => return write!(f, "reason {code} of a later release"),
        })
    }
}
