//! The stored formats of the signed head and the unencrypted records, and the upgrade from older
//! format versions.

pub mod check_files;
pub mod head;
pub mod journal;
pub mod places;
pub mod record;
pub mod upgrade;
