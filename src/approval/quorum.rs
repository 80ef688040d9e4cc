//! Who may approve, and whether enough of them have. Reviews and commands are both counted here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use crate::model::ids::Fingerprint;
use crate::model::rules::{Group, Need, Needs};
use crate::state::format::record::{ApprovalSettings, Held};

/// The approvals that a gated change needs.
#[derive(Clone, PartialEq)]
pub struct Requirement<'a> {
    /// How many the plain settings ask for. It is 0 for a change that only rules gate.
    pub count: u64,
    /// The users who count towards `count`, in lower case. Empty means anyone with write access.
    pub from: &'a [String],
    /// What the rules ask for on top of that. One user's approval counts for all that they belong to.
    pub groups: Vec<Need>,
}

/// The requirement of each gated change, by fingerprint.
pub struct Requirements<'a> {
    pub known: HashMap<&'a Fingerprint, Requirement<'a>>,
    /// For a change that this run has not planned, and no earlier run has held.
    pub otherwise: Requirement<'a>,
    /// The forge's teams whose members can matter.
    pub teams: BTreeSet<&'a str>,
}

impl<'a> Requirements<'a> {
    /// The requirements of the `held` changes, as the runs that held them found.
    pub fn of_held(settings: &'a ApprovalSettings, held: &'a [Held]) -> Self {
        let of =
            |held: &'a Held| (&held.fingerprint, Requirement::with(settings, held.needs.clone()));
        let groups = held.iter().flat_map(|held| &held.needs.groups);
        Self {
            known: held.iter().map(of).collect(),
            otherwise: Requirement::of(settings),
            teams: groups.flat_map(|need| need.require.from.teams()).map(String::as_str).collect(),
        }
    }

    pub fn of(&self, fingerprint: &Fingerprint) -> &Requirement<'a> {
        self.known.get(fingerprint).unwrap_or(&self.otherwise)
    }
}

/// What the forge has said about its teams. Each is named `@ORG/TEAM`.
#[derive(Clone, Default)]
pub struct Teams {
    /// For each team, those of the users that were asked about who are in it.
    pub members: BTreeMap<String, BTreeSet<String>>,
    /// The teams that could not be read, each with the reason.
    pub unreadable: BTreeMap<String, String>,
}

impl Teams {
    pub fn has_member(&self, group: &Group, user: &str) -> bool {
        let is_in = |team| self.members.get(team).is_some_and(|members| members.contains(user));
        group.members.contains(user) || group.teams().any(is_in)
    }

    /// `members`, with only `users`.
    pub fn members_among(&self, users: &[String]) -> BTreeMap<String, BTreeSet<String>> {
        let mut members = self.members.clone();
        members.retain(|_, own| {
            own.retain(|member| users.contains(member));
            !own.is_empty()
        });
        members
    }

    fn why_unreadable(&self, group: &Group) -> Option<String> {
        let (team, why) = group.teams().find_map(|team| self.unreadable.get_key_value(team))?;
        Some(format!("the team `{team}` cannot be read: {why}"))
    }
}

/// A user who has reviewed a change, or written a command about it.
pub struct Voter<'a> {
    pub name: &'a str,
    /// The user that Countersign's own token acts as. Pull requests' jobs can use that token.
    pub countersign: &'a str,
    pub is_author: bool,
    pub can_write: bool,
}

/// A requirement that is not met.
pub struct Shortfall {
    /// How many approvals there are of those that the plain settings ask for.
    pub given: u64,
    pub required: u64,
    /// The groups that are still needed, each with the count that it lacks.
    pub groups: Vec<Need>,
    /// Why the members of one of those groups are not known.
    pub unreadable: Option<String>,
}

impl<'a> Requirement<'a> {
    pub fn of(settings: &'a ApprovalSettings) -> Self {
        Self::with(settings, Needs::default())
    }

    pub fn with(settings: &'a ApprovalSettings, needs: Needs) -> Self {
        let count = if needs.are_all { 0 } else { settings.required };
        Self { count, from: &settings.approvers, groups: needs.groups }
    }

    pub fn needs(self) -> Needs {
        Needs { are_all: self.count == 0, groups: self.groups }
    }

    fn counts_plainly(&self, user: &str) -> bool {
        self.count > 0 && (self.from.is_empty() || self.from.iter().any(|name| name == user))
    }

    /// Checks that the voter may approve. `Err` says why not.
    pub fn admit(&self, voter: &Voter<'_>, teams: &Teams) -> Result<(), String> {
        let groups = || self.groups.iter().map(|need| &need.require.from);
        let why = if voter.name == voter.countersign {
            "is the user of Countersign's own token".into()
        } else if voter.is_author {
            "is the author".into()
        } else if !voter.can_write {
            "has no write access".into()
        } else if self.counts_plainly(voter.name)
            || groups().any(|group| teams.has_member(group, voter.name))
        {
            return Ok(());
        } else if let Some(why) = groups().find_map(|group| teams.why_unreadable(group)) {
            return Err(why);
        } else {
            let names = BTreeSet::from_iter(groups().map(|group| format!("in `{}`", group.name)));
            let plain = (self.count > 0).then(|| "among `approvers`".to_owned());
            format!("is not {}", Vec::from_iter(plain.into_iter().chain(names)).join(" or "))
        };
        Err(format!("{} {why}", voter.name))
    }

    /// Whether the requirement is met. `approvers` are distinct users who were admitted.
    pub fn check(&self, approvers: &[String], teams: &Teams) -> Result<(), Shortfall> {
        let given = approvers.iter().filter(|user| self.counts_plainly(user)).count() as u64;
        let mut shortfall =
            Shortfall { given, required: self.count, groups: Vec::new(), unreadable: None };
        for mut need in self.groups.iter().cloned() {
            let group = &need.require.from;
            match teams.why_unreadable(group) {
                Some(why) => shortfall.unreadable = Some(why),
                None => {
                    let given =
                        approvers.iter().filter(|user| teams.has_member(group, user)).count();
                    need.require.count = need.require.count.saturating_sub(given as u64);
                }
            }
            shortfall.groups.extend((need.require.count > 0).then_some(need));
        }
        if given >= self.count && shortfall.groups.is_empty() { Ok(()) } else { Err(shortfall) }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = (self.given < self.required)
            .then(|| format!("{} of {} required approvals", self.given, self.required));
        let groups = self.groups.iter().map(|need| format!("still needs {need}"));
        f.write_str(
            &Vec::from_iter(plain.into_iter().chain(groups).chain(self.unreadable.clone()))
                .join("; "),
        )
    }
}
