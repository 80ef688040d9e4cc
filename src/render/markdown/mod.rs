//! Renders the comments and the drift issue as markdown. Every value that is passed to a comment
//! template is already escaped.

pub mod destination;
mod drift;
mod entries;
mod environment_results;
mod failure_issue;
pub mod fit;
mod fold;
mod history;
pub mod marker;
mod needs;
mod pause;
mod plan;
pub mod request;
mod result;
mod risks;

pub use destination::Destination;
pub use drift::{drift_issue, repairs};
pub use environment_results::environment_results;
pub use failure_issue::{Failure, failure_issue};
pub use marker::{MARKER_START, marker, reply_marker};
pub use pause::{paused, resumed};
pub use plan::plan;
pub use result::{failure, refusal, result};
