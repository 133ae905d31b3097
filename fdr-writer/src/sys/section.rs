//! The two ways in which a thread of the program comes to run the recorder's own code.

use super::c_library::{CancellationDisabled, ProgramState};
use super::signals::SignalsBlocked;
use crate::append::state::{AppendState, Inside};
use crate::arch;

/// Runs `change` with signals blocked and every register saved, for a caller that may use its thread's
/// state. Only here may the recording path call a library, be it just `memcpy`.
pub fn critical_section<T>(change: impl FnOnce() -> T) -> T {
    arch::with_vectors_saved(|| {
        arch::probe_stack();
        let _blocked = SignalsBlocked::all();
        let _inside = arch::append_state().enter_recorder();
        change()
    })
}

/// The same for work off the recording path, until it is dropped. The program sees nothing of that work:
/// it takes no signal and no cancellation, leaves no trace in `errno`, and adds to no function's count.
pub struct Unobserved {
    _inside: Option<Inside<'static>>,
    _state: ProgramState,
    _cancellation: CancellationDisabled,
    _signals: SignalsBlocked,
}

impl Unobserved {
    /// Begins it.
    pub fn begin() -> Unobserved {
        let _signals = SignalsBlocked::all();
        let _cancellation = CancellationDisabled::new();
        let _state = ProgramState::save();
        let is_own = arch::seal() == AppendState::SEALED;
        let _inside = is_own.then(|| arch::append_state().enter_recorder());
        Unobserved { _inside, _state, _cancellation, _signals }
    }
}
