pub mod counters;
pub mod tables;
