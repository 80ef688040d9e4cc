//! The rotation of credentials, for `refresh` and a scheduled `ci`.

pub mod expiry;
mod readers;
pub mod run;
