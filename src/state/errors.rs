//! The error for state that fails verification.

use crate::base::error::{Error, ErrorKind};

pub fn tampered(what: &str) -> Error {
    let next_step = "only Countersign may write state; find out who changed it, then run \
                     `countersign state restore`, which brings back the last signed write";
    Error::new(format!("the state fails verification: {what}"), next_step)
        .of_kind(ErrorKind::Tampered)
}
