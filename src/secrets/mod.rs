//! Where secrets come from, and where Workspace outputs go.

mod env;
mod kv;
mod sources;
pub mod store;

pub use env::{EnvSecrets, variable_for};
pub use kv::KvSecrets;
pub use sources::{Lookup, Output, Outputs, Sources};
pub use store::Secrets;
