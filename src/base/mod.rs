//! General helpers that the other layers build on, such as errors, files, HTTP and retries.

pub mod digest;
pub mod duration;
pub mod env;
pub mod error;
pub mod files;
pub mod http;
pub mod json;
pub mod limits;
pub mod lists;
pub mod oidc;
pub mod p521;
pub mod progress;
pub mod redact;
pub mod retry;
pub mod text;
pub mod watchdog;
