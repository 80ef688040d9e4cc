//! `countersign access` and access tests, held to a real Vault.

mod answers;
mod chains;
mod commands;
mod estate;
mod logins;
