//! Whether a change may run. Everything here is a pure function of plans, reviews and settings;
//! `ci` gathers those from the forge.

pub mod command;
mod gate;
pub mod request;
pub mod review;
mod settings;

pub use gate::{Evidence, Gate};
pub use settings::Rules;
