//! The requests that read, write and delete one resource on the server.

mod guarded;
pub mod mounts;
pub mod read;
pub mod request;
pub mod rights;
pub mod write;
