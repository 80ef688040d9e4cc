//! When an issued credential expires, and when it is rotated. Times come from the caller. The serialized
//! types are part of the state format, and contain no secrets.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ids::NodeName;
use crate::base::duration::{after, between};

/// How long before its expiry a credential is reported.
pub const WARNING_SECONDS: u64 = 14 * 86_400;

/// What a request to Vault issues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Issued {
    Token,
    SecretId,
    Certificate,
    /// Credentials for another system, which end with their lease.
    Lease,
    /// What only ends by expiring, such as an SSH certificate or a signed identity token.
    Unrevocable,
    /// Its expiry is reported, and it is never rotated or revoked.
    Ca,
}

impl Issued {
    pub fn words(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::SecretId => "secret id",
            Self::Certificate => "certificate",
            Self::Lease => "leased credential",
            Self::Unrevocable => "credential",
            Self::Ca => "CA",
        }
    }
}

/// A manifest's `rotate`. It has `every`, `before` or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    pub every_seconds: Option<u64>,
    pub before_seconds: Option<u64>,
    pub overlap_seconds: u64,
}

/// What anyone who can read the state may know of one resource's credentials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lifetime {
    pub issued: Issued,
    /// `None` if Countersign 0.1 made the credential, and Vault does not say when.
    pub issued_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// How long the credential was to live when it was issued.
    #[serde(default)]
    pub granted_seconds: Option<u64>,
    /// Whether a rotation has begun, and has not recorded its new credential.
    pub is_unfinished: bool,
    /// For each replaced credential that is still valid: when its overlap ends, or `None` until all
    /// readers have a newer one.
    pub overlaps: Vec<Option<Timestamp>>,
}

impl Lifetime {
    /// How long it lives without a renewal. `None` if it does not expire, or that is not known.
    pub fn life_seconds(&self) -> Option<u64> {
        self.granted_seconds.or_else(|| Some(between(self.issued_at?, self.expires_at?)))
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub fn expires_soon(&self, now: Timestamp) -> bool {
        self.has_expired(after(now, WARNING_SECONDS))
    }

    /// Whether a replaced credential waits until its readers have a newer one.
    pub fn awaits_readers(&self) -> bool {
        self.overlaps.contains(&None)
    }

    /// Whether a replaced credential waits for its readers, or for its revocation.
    pub fn has_overlap_to_end(&self, now: Timestamp) -> bool {
        self.overlaps.iter().any(|end| end.is_none_or(|end| end <= now))
    }

    /// When `rotation` next makes a new credential. `None` if it never does.
    pub fn rotates_at(&self, rotation: Rotation) -> Option<Timestamp> {
        let by_age = rotation.every_seconds.map(|every| {
            // Otherwise a daily CI schedule would miss a daily rotation by seconds every other day.
            let early = if every < 3600 { 0 } else { (every / 10).min(3600) };
            self.issued_at.map_or(Timestamp::UNIX_EPOCH, |start| after(start, every - early))
        });
        let by_expiry = self.expires_at.map(|end| {
            let life = self.life_seconds().unwrap_or(0);
            let before = Duration::from_secs(rotation.before_seconds.unwrap_or(life / 3));
            let time = end.checked_sub(before).unwrap_or(Timestamp::UNIX_EPOCH);
            // An `every` that fits into the lifetime is not cut short, unless the credential has ended early.
            let fits = rotation.before_seconds.is_none() && rotation.every_seconds < Some(life);
            by_age.filter(|_| fits).map_or(time, |age| age.max(time).min(end))
        });
        // While a reader is stuck, new credentials would only pile up. The other readers need one all the
        // same when theirs is about to expire.
        by_expiry.into_iter().chain(by_age.filter(|_| !self.awaits_readers())).min()
    }

    pub fn is_due(&self, rotation: Rotation, now: Timestamp) -> bool {
        self.is_unfinished || self.rotates_at(rotation).is_some_and(|time| time <= now)
    }
}

/// One credential, as `status`, `refresh` and the drift issue report it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub name: NodeName,
    pub what: &'static str,
    pub issued_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub expired: bool,
    /// Whether it has expired, or will within 14 days.
    pub expiring: bool,
    pub rotates_at: Option<Timestamp>,
    /// When each replaced credential is revoked; null while it waits for the readers.
    pub revokes_at: Vec<Option<Timestamp>>,
    pub problem: Option<RotationProblem>,
}

/// Why the last try to rotate a credential, or to revoke the one that it replaced, did not get there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RotationProblem {
    /// If not, the rotation only waits.
    pub failed: bool,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn lifetime(expires: Option<i64>, overlaps: &[Option<Timestamp>]) -> Lifetime {
        Lifetime {
            issued: Issued::SecretId,
            issued_at: Some(at(1000)),
            expires_at: expires.map(at),
            granted_seconds: None,
            is_unfinished: false,
            overlaps: overlaps.to_vec(),
        }
    }

    #[test]
    fn a_rotation_is_due_by_age_or_by_expiry_whichever_comes_first() {
        for (every, before, expires, overlaps, due) in [
            (Some(100), None, None, &[][..], Some(1100)),
            (Some(86_400), None, None, &[], Some(1000 + 86_400 - 3600)),
            (Some(100), None, Some(1060), &[], Some(1040)),
            (Some(100), None, Some(1120), &[], Some(1100)),
            (Some(86_400), None, Some(1000 + 86_400), &[], Some(1000 + 57_600)),
            (Some(100), None, Some(1300), &[None], Some(1200)),
            (None, Some(30), Some(1050), &[], Some(1020)),
            (None, Some(30), None, &[], None),
            (Some(100), Some(30), Some(2000), &[Some(at(1010))], Some(1100)),
            (Some(100), Some(30), Some(2000), &[None], Some(1970)),
            (Some(100), None, None, &[None], None),
        ] {
            let rotation =
                Rotation { every_seconds: every, before_seconds: before, overlap_seconds: 1 };
            assert_eq!(
                lifetime(expires, overlaps).rotates_at(rotation),
                due.map(at),
                "{rotation:?}"
            );
        }
    }

    #[test]
    fn a_credential_that_is_renewed_is_rotated_by_its_age() {
        let renewed = Lifetime { granted_seconds: Some(60), ..lifetime(Some(2000), &[]) };
        let rotation =
            Rotation { every_seconds: Some(3000), before_seconds: None, overlap_seconds: 1 };
        assert_eq!(renewed.rotates_at(rotation), Some(at(1980)));
    }

    #[test]
    fn a_credential_that_has_ended_early_is_due_at_once() {
        let revoked = Lifetime { granted_seconds: Some(5000), ..lifetime(Some(1010), &[]) };
        let rotation =
            Rotation { every_seconds: Some(3000), before_seconds: None, overlap_seconds: 1 };
        assert_eq!(revoked.rotates_at(rotation), Some(at(1010)));
    }

    #[test]
    fn expiry_is_reported_from_fourteen_days_before() {
        let own = lifetime(Some(15 * 86_400), &[]);
        let seen = |now| (own.expires_soon(at(now)), own.has_expired(at(now)));
        assert_eq!(
            [86_399, 86_400, 15 * 86_400].map(seen),
            [(false, false), (true, false), (true, true)]
        );
    }
}
