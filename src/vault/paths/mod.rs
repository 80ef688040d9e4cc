//! What Countersign knows about Vault's paths and their fields. No I/O.

pub mod edit;
pub mod hierarchy;
pub mod kinds;
pub mod lockout;
pub mod mask;
pub mod mount;
pub mod row;
pub mod secrecy;
mod table;
pub mod values;
