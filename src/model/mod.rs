//! The values that the layers pass to each other: ids, plans, drift and reports. No I/O.

pub mod access;
pub mod address;
pub mod alarm;
pub mod change;
pub mod diff;
pub mod drift;
pub mod graph;
pub mod ids;
pub mod landing;
pub mod plan;
pub mod report;
pub mod settings;
pub mod sources;
pub mod template;
