pub mod native;
pub mod write;
pub mod xray;
