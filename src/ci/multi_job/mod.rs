//! Support for a plan or an apply that is split over several jobs, each with its own `--target` or
//! `--env`. A job's part of the result is called a share.

pub mod environments;
pub mod shared_comment;
pub mod shares;
