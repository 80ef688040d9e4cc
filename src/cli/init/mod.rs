//! `countersign init`: creates the config, the CI file, the keys and the state. It overwrites
//! nothing.

pub mod command;
mod gitlab;
mod other_tools;
pub mod scaffold;
mod state;
mod steps;
mod workflow;

pub use command::run;
