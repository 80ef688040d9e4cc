//! `--only`: checks that a part of a plan can be released by itself.

use std::collections::BTreeSet;

use crate::base::error::{Error, Problem, Result, suggest};
use crate::base::text::first_few;
use crate::model::ids::{NodeName, PlanId, UnitId};

/// One change of the plan that a command names.
pub struct Member<'a> {
    pub name: &'a NodeName,
    pub unit: Option<UnitId>,
    /// The changes that it depends on, and that still wait for approval.
    pub waits_for: BTreeSet<&'a NodeName>,
}

/// Whether `only` picks the node `name` of `unit`. An empty list picks all.
pub fn picks(only: &[String], unit: Option<&UnitId>, name: &str) -> bool {
    only.is_empty()
        || only.iter().any(|own| own == name || Some(own.as_str()) == unit.map(UnitId::as_str))
}

/// Fails if one of `only` is not among `members`, or depends on a change that `only` leaves out.
pub fn check(id: &PlanId, only: &[String], members: &[Member<'_>]) -> Result<()> {
    let names = BTreeSet::from_iter(members.iter().map(|member| member.name.as_str()));
    let is_picked =
        |only: &[String], member: &Member<'_>| picks(only, member.unit.as_ref(), member.name);
    let mut problems = Vec::new();
    for name in only.chunks(1).filter(|name| !members.iter().any(|member| is_picked(name, member)))
    {
        let listed =
            format!("name some of {}", first_few(names.iter().map(|own| format!("`{own}`")), 10));
        problems.push(Problem::new(
            format!("the plan {id} has no change to `{}` that could be released", name[0]),
            suggest(&name[0], names.iter().copied(), &listed),
        ));
    }
    let picked = || members.iter().filter(|member| !only.is_empty() && is_picked(only, member));
    let released = BTreeSet::from_iter(picked().map(|member| member.name));
    for member in picked() {
        let missing =
            first_few(member.waits_for.difference(&released).map(|name| format!("`{name}`")), 10);
        if !missing.is_empty() {
            problems.push(Problem::new(
                format!("`{}` depends on {missing}, which --only leaves waiting", member.name),
                "add that to --only",
            ));
        }
    }
    Error::check(problems)
}
