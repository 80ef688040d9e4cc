//! The HTTP client for Vault, OpenBao and Stronghold.

pub mod client;
mod error;
mod connection;
pub mod route;
mod schema;
pub mod settings;

pub use client::{Client, Cluster};
pub use error::ApiError;
pub use connection::Connection;
pub use route::{FieldSchema, Route};
pub use settings::PREFIXES;
