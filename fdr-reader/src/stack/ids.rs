//! What the function id in a record stands for, in the four bytes that the hot loops load.

use fdr_core::nesting::Rule;
use fdr_core::table::Object;

use crate::model::{Frame, FunctionIndex};

/// A [`FunctionIndex`] above five flags. The default is an id that the tables lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdInfo(u32);

impl IdInfo {
    const INEXACT: u32 = Frame::INEXACT;
    const KNOWN: u32 = 2;
    const SHOWN: u32 = 4;
    /// It goes by [`Rule::Exact`]. This is also that rule's gap, so one mask gives the gap.
    const EXACT_STACK: u32 = 8;
    const SPAN: u32 = 16;
    const FLAG_BITS: u32 = 5;

    /// An id whose records are calls of `function`, in an object of this kind.
    pub fn shown(function: FunctionIndex, kind: u32) -> Self {
        let nesting = match kind {
            Object::SLEDS | Object::DETOURS => Self::EXACT_STACK,
            Object::SPANS => Self::SPAN,
            _ => 0,
        };
        IdInfo(function.0 << Self::FLAG_BITS | Self::KNOWN | Self::SHOWN | nesting)
    }

    #[inline]
    pub fn is_span(self) -> bool {
        self.0 & Self::SPAN != 0
    }

    pub fn set_known(&mut self) {
        self.0 |= Self::KNOWN;
    }

    pub fn hide(&mut self) {
        self.0 &= !Self::SHOWN;
    }

    pub fn set_inexact(&mut self) {
        self.0 |= Self::INEXACT;
    }

    /// Whether the tables have the id, if only as that of a hidden function.
    #[inline]
    pub fn is_known(self) -> bool {
        self.0 & Self::KNOWN != 0
    }

    /// Whether its records count.
    #[inline]
    pub fn is_shown(self) -> bool {
        self.0 & Self::SHOWN != 0
    }

    /// Whether a switch may have cost it an entry or an exit.
    #[inline]
    pub fn is_inexact(self) -> bool {
        self.0 & Self::INEXACT != 0
    }

    /// Its function, which means something only if it is shown.
    #[inline]
    pub fn function(self) -> FunctionIndex {
        FunctionIndex(self.0 >> Self::FLAG_BITS)
    }

    #[inline]
    pub fn rule(self) -> Rule {
        if self.0 & Self::EXACT_STACK != 0 { Rule::Exact } else { Rule::InFrame }
    }

    /// The frame that an entry with this id begins.
    #[inline]
    pub fn frame(self, sp: u64, time: u64) -> Frame {
        let span = if self.is_span() { Frame::SPAN } else { 0 };
        Frame::new(self.function(), self.0 & Self::INEXACT | span, sp, time)
    }
}

/// An entry or an exit of a function that is shown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallEvent {
    pub time: u64,
    /// The stack pointer, or 0 in a log that has none.
    pub sp: u64,
    pub id: IdInfo,
}

impl CallEvent {
    /// Whether this, as an entry, shows that `frame` on the same stack is gone.
    pub fn ends(self, frame: &Frame) -> bool {
        self.id.rule().ends(frame.sp, self.sp)
    }
}
