//! The Vault unit as the state stores it. Every type here is part of the state format.

pub mod index;
pub mod issuance;
pub mod replies;
