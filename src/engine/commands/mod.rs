//! The commands other than `plan` and `apply`.

pub mod access;
pub mod ci_files;
pub mod doctor;
pub mod import;
pub mod projects;
pub mod refresh;
pub mod state;
pub mod status;
