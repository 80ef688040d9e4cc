//! What all comments share: their marker, their templates, and fitting a size limit. Templates get
//! markdown that is escaped already.

pub mod destination;
mod drift;
pub mod fit;
pub mod marker;
mod plan;
pub mod request;
mod result;

pub use destination::Destination;
pub use drift::drift_issue;
pub use marker::{marker, reply_marker};
pub use plan::plan;
pub use result::{failure, refusal, result};
