//! Renders the comments and the drift issue as markdown. Every value that is passed to a comment
//! template is already escaped.

pub mod destination;
mod drift;
mod entries;
mod environment_results;
pub mod fit;
mod fold;
mod history;
pub mod marker;
mod needs;
mod plan;
pub mod request;
mod result;
mod risks;

pub use destination::Destination;
pub use drift::drift_issue;
pub use environment_results::environment_results;
pub use marker::{marker, reply_marker};
pub use plan::plan;
pub use result::{failure, refusal, result};
