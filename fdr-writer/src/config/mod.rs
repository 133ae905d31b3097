//! The options of a recording. Nothing here touches the system.
//!
//! `fdr record`, `FDR_OPTIONS`, the C API and the builder all arrive here as text. Each option is declared
//! once, in [`table`], and its key, flag, default and help follow from that.

#![cfg_attr(not(recorder), allow(dead_code))]

mod parse;
pub mod table;
mod values;

pub use self::parse::{parse, parse_checked};
pub use self::values::{ClockChoice, Config, Patching, SIZES};
