//! Sets of Vault's capabilities.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(u16);

impl Capabilities {
    pub const NAMES: [&str; 10] = [
        "create",
        "read",
        "update",
        "patch",
        "delete",
        "list",
        "sudo",
        "subscribe",
        "recover",
        "scan",
    ];
    /// The word for all capabilities in an access test.
    pub const ANY: &str = "any";

    pub const NONE: Self = Self(0);
    pub const CREATE: Self = Self(1);
    pub const READ: Self = Self(1 << 1);
    pub const UPDATE: Self = Self(1 << 2);
    /// `list`, and `scan`, with which OpenBao lists a whole tree.
    pub const LISTING: Self = Self(1 << 5 | 1 << 9);
    pub const SUDO: Self = Self(1 << 6);
    pub const ALL: Self = Self((1 << Self::NAMES.len()) - 1);

    /// The capability `name`, or all of them for `any`.
    pub fn named(name: &str) -> Option<Self> {
        let position = Self::NAMES.iter().position(|known| *known == name);
        position.map(|at| Self(1 << at)).or((name == Self::ANY).then_some(Self::ALL))
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    /// Whether the set has at least one of `others`.
    pub fn has_any(self, others: Self) -> bool {
        !(self & others).is_empty()
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let is_set = move |(at, name)| (self.0 >> at & 1 == 1).then_some(name);
        Self::NAMES.into_iter().enumerate().filter_map(is_set)
    }
}

impl BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Capabilities {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Capabilities {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Self> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, BitOr::bitor)
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ALL => f.write_str("every capability"),
            _ => f.write_str(&Vec::from_iter(self.names()).join(", ")),
        }
    }
}

impl Serialize for Capabilities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.names())
    }
}
