//! What a plan of `tofu` shows.

pub mod masked_plan;
