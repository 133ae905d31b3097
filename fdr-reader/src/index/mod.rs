pub mod first_pass;
pub mod pipeline;
pub mod replay;
