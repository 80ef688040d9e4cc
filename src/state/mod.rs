//! The state: a signed set of files that is the same in every store. `docs/state.md` describes the
//! format.

mod contents;
pub mod encoding;
pub mod errors;
pub mod format;
pub mod history;
mod keys;
pub mod others;
pub mod recovery;
mod reserve;
pub mod restore;
mod session;
pub mod store;
pub mod verified;
mod writer;

pub use contents::{Contents, Edits, Part};
pub use encoding::{Bytes, to_json};
pub use format::head::{Audit, Head};
pub use keys::{Keys, PLAN_KEY, STATE_KEY, StateKey, key_file};
pub use session::Session;
pub use verified::{State, missing};
pub use writer::{Move, Writer};
