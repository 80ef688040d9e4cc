//! Fetches reviews and commands from the forge. The `approval` module says what they come to.

pub mod commands;
pub mod reader;
