//! The table of Vault's paths, with one file for each family of engines. Within a group, the first row
//! that matches a path wins.

pub mod auth;
pub mod cloud;
pub mod cloud_auth;
pub mod directories;
pub mod identity;
pub mod keys;
pub mod kv;
pub mod pki;
pub mod plugins;
pub mod services;
pub mod system;
