//! Which reviews of a pull request count as approvals of its approval request.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::quorum::{Requirement, Shortfall, Teams, Voter};
use crate::forge::{Review, Stance};

/// A pull request's reviews, with the facts that decide whether they count. User names are lower
/// case.
pub struct Reviews {
    pub author: String,
    /// The user that Countersign's own token acts as.
    pub countersign: String,
    /// The last edit of the approval request, by the forge's clock.
    pub asked_at: Timestamp,
    /// The person who edited the approval request last, if the forge knows that it was not
    /// Countersign.
    pub request_editor: Option<String>,
    /// Whether a reviewer has to revoke an approval before they can give a new one, as on GitLab.
    pub needs_revoking: bool,
    /// Each reviewer's last review, from [`latest_by_user`].
    pub latest: Vec<Review>,
    /// The reviewers who have write access.
    pub writers: BTreeSet<String>,
    pub teams: Teams,
}

/// What the reviews give one requirement.
pub struct Tally {
    /// The reviewers whose approval counts.
    pub approvers: Vec<String>,
    /// Why the other reviews do not count.
    pub remarks: Vec<String>,
}

impl Tally {
    /// `headline`, and then why some reviews do not count.
    pub fn explain(&self, headline: &str) -> String {
        match self.remarks.is_empty() {
            true => headline.to_owned(),
            false => format!("{headline} ({})", self.remarks.join("; ")),
        }
    }

    /// Says why the reviews are not enough.
    pub fn why_not(&self, shortfall: &Shortfall) -> String {
        let is_plain =
            shortfall.groups.is_empty() && (shortfall.given, shortfall.required) == (0, 1);
        self.explain(&if is_plain { "no approving review".into() } else { shortfall.to_string() })
    }
}

/// Each reviewer's last review, sorted by user name. `reviews` come oldest first.
pub fn latest_by_user(reviews: Vec<Review>) -> Vec<Review> {
    let by_user: BTreeMap<String, Review> =
        reviews.into_iter().map(|review| (review.user.clone(), review)).collect();
    by_user.into_values().collect()
}

/// Whether to assume that a reviewer has write access, when the token may not ask the forge. In
/// doubt, a request for changes counts and an approval does not.
pub fn is_presumed_writer(review: &Review) -> bool {
    review.official || review.stance == Stance::RequestChanges
}

impl Reviews {
    /// The reviews that count towards `requirement`. `Err` says why none does, whoever has approved.
    pub fn tally(&self, requirement: &Requirement<'_>) -> Result<Tally, String> {
        if let Some(editor) = &self.request_editor {
            let editor = if editor.is_empty() { "a deleted user" } else { editor };
            return Err(format!("{editor} edited the approval request, so it proves nothing"));
        }
        let (mut approvers, mut remarks) = (Vec::new(), Vec::new());
        for Review { user, stance, time, .. } in &self.latest {
            let voter = Voter {
                name: user,
                countersign: &self.countersign,
                is_author: *user == self.author,
                can_write: self.writers.contains(user),
            };
            match (stance, requirement.admit(&voter, &self.teams)) {
                (Stance::RequestChanges, _) if voter.can_write => {
                    return Err(format!("{user} requested changes"));
                }
                (Stance::RequestChanges, _) => {}
                (Stance::Dismissed, _) => {
                    remarks.push(format!("the review by {user} was dismissed"));
                }
                (Stance::Approve, Err(why))
                    if self.teams.unreadable.values().any(|own| why.ends_with(own)) => {}
                (Stance::Approve, Err(why)) => remarks.push(why),
                // Forges count whole seconds, so a review in the same second may have come first.
                (Stance::Approve, Ok(())) if *time <= self.asked_at => {
                    let advice =
                        if self.needs_revoking { ": revoke it, then approve again" } else { "" };
                    remarks.push(format!("the approval by {user} is older than the plan{advice}"));
                }
                (Stance::Approve, Ok(())) => approvers.push(user.clone()),
            }
        }
        Ok(Tally { approvers, remarks })
    }
}

#[cfg(test)]
mod tests {
    use Stance::{Approve, Dismissed, RequestChanges};

    use super::*;

    const ASKED_AT: i64 = 100;

    fn count(
        reviews: &[(&str, Stance, i64)],
        required: u64,
        approvers: &[&str],
    ) -> Result<Vec<String>, String> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let review = |(user, stance, second): &(&str, Stance, i64)| Review {
            user: (*user).into(),
            stance: *stance,
            time: at(*second),
            official: false,
        };
        let approvers: Vec<String> = approvers.iter().map(|name| (*name).into()).collect();
        let reviews = Reviews {
            author: "author".into(),
            countersign: "bot".into(),
            asked_at: at(ASKED_AT),
            request_editor: None,
            needs_revoking: false,
            latest: latest_by_user(reviews.iter().map(review).collect()),
            writers: ["author", "bot", "w1", "w2", "w3"].map(String::from).into(),
            teams: Teams::default(),
        };
        let requirement = Requirement { count: required, from: &approvers, groups: Vec::new() };
        let tally = reviews.tally(&requirement)?;
        let met = requirement.check(&tally.approvers, &reviews.teams);
        met.map_err(|shortfall| tally.why_not(&shortfall)).map(|()| tally.approvers)
    }

    #[test]
    fn these_approve() {
        assert_eq!(count(&[("w1", Approve, 101)], 1, &[]), Ok(vec!["w1".into()]));
        assert_eq!(
            count(&[("w1", RequestChanges, 101), ("w1", Approve, 102)], 1, &["w1"]),
            Ok(vec!["w1".into()])
        );
        assert_eq!(
            count(&[("reader", RequestChanges, 101), ("w1", Approve, 102)], 1, &[]),
            Ok(vec!["w1".into()])
        );
        assert_eq!(
            count(&[("w1", Approve, 101), ("w2", Approve, 102)], 2, &[]),
            Ok(vec!["w1".into(), "w2".into()])
        );
    }

    #[test]
    fn these_hold_and_say_why() {
        let cases = [
            (count(&[], 1, &[]), "no approving review"),
            (count(&[("author", Approve, 101)], 1, &[]), "author is the author"),
            (
                count(&[("bot", Approve, 101)], 1, &["bot"]),
                "bot is the user of Countersign's own token",
            ),
            (count(&[("reader", Approve, 101)], 1, &[]), "reader has no write access"),
            (count(&[("w1", Approve, 101)], 1, &["w2"]), "w1 is not among `approvers`"),
            (
                count(&[("w1", Approve, 101), ("w1", Approve, 102)], 2, &[]),
                "1 of 2 required approvals",
            ),
            (count(&[("w1", Approve, 101), ("w1", Dismissed, 102)], 1, &[]), "dismissed"),
            (
                count(&[("w2", RequestChanges, 50), ("w1", Approve, 101)], 1, &["w1"]),
                "w2 requested changes",
            ),
            (count(&[("w1", Approve, 99)], 1, &[]), "older than the plan"),
            (count(&[("w1", Approve, ASKED_AT)], 1, &[]), "older than the plan"),
        ];
        for (result, reason) in cases {
            assert!(
                result.as_ref().is_err_and(|said| said.contains(reason)),
                "{result:?} should say {reason}"
            );
        }
    }

    #[test]
    fn approval_always_rests_on_fresh_eligible_reviews_and_stricter_settings_never_add_one() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut approved = 0;
        for _ in 0..5000 {
            let users = ["author", "bot", "reader", "w1", "w2", "w3"];
            let stances = [Approve, Approve, Approve, RequestChanges, Dismissed];
            let mut reviews: Vec<_> = (0..random.usize(..7))
                .map(|_| {
                    (users[random.usize(..6)], stances[random.usize(..5)], random.i64(98..106))
                })
                .collect();
            reviews.sort_by_key(|review| review.2);
            let required = random.u64(1..3);
            let Ok(approvers) = count(&reviews, required, &[]) else {
                assert!(
                    count(&reviews, required + 1, &[]).is_err()
                        && count(&reviews, required, &["w1", "w2"]).is_err(),
                    "{reviews:?}"
                );
                continue;
            };
            approved += 1;
            let last = |user: &str| reviews.iter().rfind(|review| review.0 == user).copied();
            assert!(approvers.len() as u64 >= required);
            assert!(
                approvers.iter().all(|user| user.starts_with('w')
                    && last(user)
                        .is_some_and(|(_, stance, time)| stance == Approve && time > ASKED_AT)),
                "{reviews:?}"
            );
            assert!(
                ["w1", "w2", "w3"]
                    .into_iter()
                    .filter_map(last)
                    .all(|review| review.1 != RequestChanges),
                "{reviews:?}"
            );
        }
        assert!(approved > 500, "the generator must reach approvals");
    }
}
