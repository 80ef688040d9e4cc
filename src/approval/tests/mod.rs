//! Tables and seeded property tests of approval, from the rules to the record.

mod ids;
mod life_cycle;
mod matching;
mod record;
mod rulebook;
mod rules;
