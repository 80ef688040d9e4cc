//! The values that the layers pass to each other: ids, plans, drift and reports. No I/O.

pub mod access;
pub mod address;
pub mod alarm;
pub mod capabilities;
pub mod change;
pub mod claim;
pub mod diff;
pub mod drift;
pub mod facts;
pub mod finding;
pub mod globs;
pub mod graph;
pub mod ids;
pub mod json;
pub mod landing;
pub mod parts;
pub mod pin;
pub mod plan;
pub mod reach;
pub mod rehearsal;
pub mod report;
pub mod rules;
pub mod settings;
pub mod sources;
pub mod template;
