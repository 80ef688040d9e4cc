//! Reads reviews and commands from the forge. The `approval` module judges them.

pub mod commands;
pub mod reader;
