//! Fetches reviews and approval commands from the forge. The `approval` module decides what they
//! approve.

pub mod commands;
pub mod reader;
