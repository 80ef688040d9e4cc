//! The signed head and the readable records, in each format version.

pub mod head;
pub mod record;
pub mod upgrade;
