//! Whether a pull request's reviews approve its approval request.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::forge::{Review, Stance};
use crate::input::config::Approval;

pub struct Ballot<'a> {
    pub settings: &'a Approval,
    /// Lower case, like every user name here.
    pub author: &'a str,
    /// The request's last edit, by the forge's clock.
    pub asked_at: Timestamp,
    /// Oldest first.
    pub reviews: &'a [Review],
    pub writers: &'a BTreeSet<String>,
}

/// Each reviewer's last word.
pub fn standing(reviews: &[Review]) -> BTreeMap<&str, &Review> {
    reviews.iter().map(|review| (review.user.as_str(), review)).collect()
}

/// Why `user` may not approve, if so.
pub fn ineligible(
    user: &str,
    is_author: bool,
    can_write: bool,
    settings: &Approval,
) -> Option<String> {
    let why = if is_author {
        "is the author"
    } else if !can_write {
        "has no write access"
    } else if !settings.approvers.is_empty() && !settings.approvers.iter().any(|name| name == user)
    {
        "is not among `approvers`"
    } else {
        return None;
    };
    Some(format!("{user} {why}"))
}

impl Ballot<'_> {
    /// The reviewers whose approval counts, if they are enough; otherwise why not.
    pub fn count(&self) -> Result<Vec<String>, String> {
        let (mut approvers, mut remarks) = (Vec::new(), Vec::new());
        for (user, review) in standing(self.reviews) {
            let can_write = self.writers.contains(user);
            let remark = match review.stance {
                Stance::RequestChanges if can_write => {
                    return Err(format!("{user} requested changes"));
                }
                Stance::RequestChanges => continue,
                Stance::Dismissed => Some(format!("the review by {user} was dismissed")),
                // Forges count whole seconds, so the same second is a doubt.
                Stance::Approve => ineligible(user, user == self.author, can_write, self.settings)
                    .or_else(|| {
                        (review.time <= self.asked_at)
                            .then(|| format!("the approval by {user} is older than the plan"))
                    }),
            };
            match remark {
                Some(remark) => remarks.push(remark),
                None => approvers.push(user.to_owned()),
            }
        }
        let (count, required) = (approvers.len() as u64, self.settings.required);
        if count >= required {
            return Ok(approvers);
        }
        let headline = if count == 0 && required == 1 {
            "no approving review".into()
        } else {
            format!("{count} of {required} required approvals")
        };
        Err(if remarks.is_empty() {
            headline
        } else {
            format!("{headline} ({})", remarks.join("; "))
        })
    }
}

#[cfg(test)]
mod tests {
    use Stance::{Approve, Dismissed, RequestChanges};

    use super::*;
    use crate::input::config::Config;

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
        let settings = Approval {
            required,
            approvers: approvers.iter().map(|name| (*name).into()).collect(),
            ..Config::default().approval
        };
        let writers = ["author", "w1", "w2", "w3"].map(String::from).into();
        let reviews: Vec<Review> = reviews.iter().map(review).collect();
        Ballot {
            settings: &settings,
            author: "author",
            asked_at: at(ASKED_AT),
            reviews: &reviews,
            writers: &writers,
        }
        .count()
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
            let users = ["author", "reader", "w1", "w2", "w3"];
            let stances = [Approve, Approve, Approve, RequestChanges, Dismissed];
            let mut reviews: Vec<_> = (0..random.usize(..7))
                .map(|_| {
                    (users[random.usize(..5)], stances[random.usize(..5)], random.i64(98..106))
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
