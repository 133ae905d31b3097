//! Linux, as the recorder uses it.

pub mod clock;
pub mod identity;
pub mod loaded;
pub mod lock;
pub mod mapping;
#[path = "calls.rs"]
#[expect(clippy::module_inception)]
pub mod sys;
pub mod truncation;
pub mod worker;
