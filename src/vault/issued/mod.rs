//! Tokens, secret ids, certificates and other credentials that a request issues: their expiry, their rotation
//! and their revocation.

pub mod reply;
pub mod server;
