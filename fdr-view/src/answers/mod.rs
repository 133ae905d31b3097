//! The JSON that the page is drawn from. `page/types.d.ts` has its types.

mod call;
pub mod figures;
mod list;
pub mod names;
mod opened;
mod overview;
pub mod timeline;

pub use call::{Explain, call, place, source, why};
pub use figures::{flame, function, profile};
pub use list::list_row;
pub use opened::Opened;
pub use overview::{opening_call, overview};
pub use timeline::timeline;
