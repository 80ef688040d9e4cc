//! The two questions of `countersign access`: who reaches a path, and what a principal reaches.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::acl::{Acl, Line};
use super::estate::{Estate, Id};
use super::proof::Prover;
use super::region::Region;
use super::stance::Reach;
use super::token::{Cited, Decision, Token};
use crate::base::text::first_few;
use crate::model::capabilities::Capabilities;
use crate::model::reach::{Answer, Escalation, Reacher, Unknown, Via};

/// The principals that have one of `wanted` on some path that `pattern` matches.
pub fn who(estate: &Estate, pattern: &str, wanted: Capabilities) -> Answer {
    let (prover, region, mut answer) =
        (Prover::new(estate), Region::of(pattern), Answer::default());
    let mut ids = Vec::from_iter(prover.candidates(&region));
    ids.sort_by_key(|id| &estate.principals[*id].name);
    for id in ids {
        let (principal, token) = (&estate.principals[id], estate.token(id));
        let mut unknown =
            |reason: String| answer.unknown.push(Unknown { name: principal.name.clone(), reason });
        let Some(reacher) = reacher(estate, id, &token, &region, wanted) else {
            match prover.way_in(id, &region, wanted) {
                Some(way) if way.is_unknown => {
                    unknown([way.chain, vec![way.text]].concat().join("; "));
                }
                Some(way) => answer.escalations.push(Escalation {
                    name: way.principal,
                    chain: [way.chain, vec![format!("it then {}", way.text)]].concat(),
                }),
                None => {}
            }
            continue;
        };
        let decisions = token.across(&region).unwrap_or_default();
        let open = decisions
            .iter()
            .find_map(|own| own.doubt((own.maybe() - reacher.capabilities) & wanted));
        let others =
            principal.has_other_members.then(|| "it has members that are not declared".to_owned());
        token.unknowns().cloned().chain(open).chain(others).for_each(&mut unknown);
        answer.principals.push(reacher);
    }
    let allows = |policy: &Rc<Acl>| {
        let token = Token::of([policy.clone()]);
        token.across(&region).is_none_or(|all| all.iter().any(|own| own.maybe().has_any(wanted)))
    };
    let unattached = prover
        .policies_near(&region)
        .filter(|(policy, holders)| holders.is_empty() && allows(policy));
    answer.unattached_policies = unattached.map(|(policy, _)| policy.name()).collect();
    answer
}

/// The principal with the rules that give it one of `wanted` in `region` for certain, if any do.
fn reacher(
    estate: &Estate,
    id: Id,
    token: &Token,
    region: &Region,
    wanted: Capabilities,
) -> Option<Reacher> {
    let mut decisions = token.across(region)?;
    decisions.retain(|decision| decision.surely().has_any(wanted));
    let (mut seen, mut rules) = (BTreeSet::new(), Vec::new());
    for decision in &decisions {
        let giving = decision.deciding.iter().filter(|(_, line)| line.capabilities.has_any(wanted));
        rules.extend(giving.filter(|(policy, line)| seen.insert((&policy.id, &line.pattern))));
    }
    let capabilities = decisions.iter().map(Decision::surely).collect();
    (!decisions.is_empty()).then(|| described(estate, id, capabilities, rules))
}

fn described(
    estate: &Estate,
    id: Id,
    capabilities: Capabilities,
    rules: Vec<Cited<'_>>,
) -> Reacher {
    let (principal, lineage) = (&estate.principals[id], estate.lineage(id));
    let via = |(policy, line): (&Acl, &Line)| {
        let lists_it = |(own, _): &(Id, usize)| {
            let own = &estate.principals[*own];
            own.namespace == policy.id.0 && own.own.names.contains(&policy.id.1)
        };
        let carrier = lineage.iter().position(lists_it);
        let upwards =
            std::iter::successors(carrier, |at| Some(lineage[*at].1)).take_while(|at| *at > 0);
        let mut through: Vec<String> =
            upwards.map(|at| estate.principals[lineage[at].0].name.clone()).collect();
        through.reverse();
        Via {
            policy: policy.name(),
            rule: line.pattern.clone(),
            capabilities: line.capabilities,
            denies: line.denies,
            has_conditions: !line.conditions.is_empty(),
            through,
            granted: None,
        }
    };
    let via = rules.into_iter().map(via).collect();
    Reacher { name: principal.name.clone(), kind: principal.sort.word(), capabilities, via }
}

/// Every rule that the principal has, and what it can get beyond those.
pub fn what(estate: &Estate, id: Id) -> Answer {
    let (prover, name) = (Prover::new(estate), &estate.principals[id].name);
    let Reach { stances, choices, unknown } = prover.reach(id);
    let token = estate.token(id);
    let denied: BTreeSet<&String> =
        token.lines().filter(|(_, line)| line.denies).map(|(_, line)| &line.pattern).collect();
    // Vault adds up the rules that have one pattern, and a `deny` among them cancels the others.
    let mut rules: Vec<Cited<'_>> =
        token.lines().filter(|(_, line)| line.denies || !denied.contains(&line.pattern)).collect();
    rules.sort_by_key(|(_, line)| &line.pattern);
    let capabilities = rules.iter().map(|(_, line)| line.capabilities).collect();
    let mut answer = Answer {
        principals: vec![described(estate, id, capabilities, rules)],
        ..Answer::default()
    };

    let chosen = choices
        .iter()
        .map(|choice| choice.chain.then("it then has any policy that it chooses".into()));
    let unclear = unknown.iter().map(|chain| {
        chain.clone().doubting(Some("the manifests do not say what that gives it".into()))
    });
    let mut reasons: Vec<String> = token.unknowns().cloned().collect();
    let aliased = Vec::from_iter(
        estate.aliased_through(id).map(|other| format!("`{}`", estate.principals[other].name)),
    );
    if !aliased.is_empty() {
        reasons.push(format!(
            "a login through it may also have the alias of {}",
            first_few(aliased, 3)
        ));
    }
    for chain in
        stances.iter().skip(1).map(|stance| stance.chain.clone()).chain(chosen).chain(unclear)
    {
        match chain.doubt {
            None => answer.escalations.push(Escalation { name: name.clone(), chain: chain.steps }),
            Some(doubt) => reasons.push([chain.steps, vec![doubt]].concat().join("; ")),
        }
    }
    answer.unknown =
        reasons.into_iter().map(|reason| Unknown { name: name.clone(), reason }).collect();
    answer
}
