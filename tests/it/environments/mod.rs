//! One project in several environments, each with a real Vault of its own.

mod apart;
mod ci_files;
mod conversation;
mod example;
mod order;
mod with_other_features;
