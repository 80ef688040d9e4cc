//! Alarms: the things about a change that a reviewer should look at first.

use serde::{Deserialize, Serialize};

/// The most serious alarm comes first. The serialized names are those of the JSON plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alarm {
    /// A role, group, entity or token gains the policy `root`.
    Root,
    Sudo,
    WritesToSys,
    DenyRemoved,
    /// The change removes or narrows the auth method, role or policy that the apply logs in with.
    OwnLogin,
    /// A revert does not bring back what the change ends, such as a role's secret ids.
    Irreversible,
    /// A new Workspace's module has a backend, and the manifest does not say what to do with it.
    OwnBackend,
    /// The change undoes something that was changed by hand.
    OverwritesDrift,
    /// Someone else can now log in to a role, or belong to a group, that carries policies.
    WiderLogin,
    /// A new wildcard reaches beyond the mounts and folders that the same plan creates.
    NewWildcard,
}

impl Alarm {
    pub const ALL: [Self; 10] = [
        Self::Root,
        Self::Sudo,
        Self::WritesToSys,
        Self::DenyRemoved,
        Self::OwnLogin,
        Self::Irreversible,
        Self::OwnBackend,
        Self::OverwritesDrift,
        Self::WiderLogin,
        Self::NewWildcard,
    ];

    /// Whether only a change in Vault can have the alarm.
    pub fn is_of_vault(self) -> bool {
        !matches!(self, Self::OwnBackend | Self::OverwritesDrift)
    }

    /// Whether a policy that cannot be read may hide the alarm.
    pub fn comes_from_policies(self) -> bool {
        match self {
            Self::Root | Self::Sudo | Self::WritesToSys | Self::DenyRemoved | Self::NewWildcard => {
                true
            }
            Self::OwnLogin
            | Self::Irreversible
            | Self::OwnBackend
            | Self::OverwritesDrift
            | Self::WiderLogin => false,
        }
    }

    /// Whether the alarm is a risk. Edition 2 gates a change that has one.
    pub fn is_risk(self) -> bool {
        match self {
            Self::Root | Self::Sudo | Self::WritesToSys | Self::DenyRemoved | Self::OwnBackend => {
                true
            }
            Self::OwnLogin | Self::Irreversible | Self::OverwritesDrift => true,
            Self::WiderLogin | Self::NewWildcard => false,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Sudo => "sudo",
            Self::WritesToSys => "writes to sys/",
            Self::DenyRemoved => "deny removed",
            Self::OwnLogin => "own login",
            Self::Irreversible => "irreversible",
            Self::OwnBackend => "own backend",
            Self::OverwritesDrift => "overwrites drift",
            Self::WiderLogin => "wider login",
            Self::NewWildcard => "new wildcard",
        }
    }
}
