//! A plan or an apply that several jobs share, each with its own `--target`.

pub mod shared_comment;
pub mod shares;
