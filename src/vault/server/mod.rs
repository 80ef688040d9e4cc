//! The requests that read, write and delete one resource on the server.

pub mod read;
pub mod request;
pub mod rights;
