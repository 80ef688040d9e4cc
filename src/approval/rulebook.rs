//! Protects the rules, checks and access tests themselves. Until a change to them is approved, both the
//! old and the new ones are in force.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::model::claim::Claim;
use crate::model::diff::Field;
use crate::model::rules::{Check, Effect, Need, Require, Rule, Rulebook};

/// How a declared rulebook differs from the applied one.
#[derive(Default)]
pub struct Revision {
    /// The rules and claims of both, and the checks that were approved.
    pub in_force: Rulebook,
    /// What to store while the loosening is held. It has no new version of a rule that is loosened, so
    /// that reverting the commit needs nobody's approval.
    pub while_held: Rulebook,
    /// The claims that go with their principals.
    pub void_claims: BTreeSet<Claim>,
    /// What is loosened.
    pub diff: Vec<Field>,
    /// The groups of the `require`s that are loosened.
    pub needs: Vec<Need>,
    /// Whether anything is loosened that is not a rule with `require`.
    pub concerns_owners: bool,
}

/// `is_void` says whether a claim may go without approval, because its principals are gone.
pub fn revise(
    applied: &Rulebook,
    declared: &Rulebook,
    is_void: &dyn Fn(&Claim) -> bool,
) -> Revision {
    let mut revision = Revision::default();
    let loosened: Vec<&Rule> = applied
        .rules
        .iter()
        .filter(|old| !declared.rules.iter().any(|new| is_as_strict(new, old)))
        .collect();
    for old in &loosened {
        let new = declared.rules.iter().find(|new| new.name == old.name);
        revision.note(&format!("rule {}", old.name), json!(old), json!(new), old.effect.require());
        revision.concerns_owners |= old.effect.require().is_none();
    }
    revision.note_checks(&applied.checks, &declared.checks);
    if let Some(old) = applied
        .owners
        .as_ref()
        .filter(|old| declared.owners.as_ref().is_none_or(|new| new.members != old.members))
    {
        revision.note("approval.owners", json!(old), json!(declared.owners), None);
        revision.concerns_owners = true;
    }

    let mut by_topic: HashMap<_, Vec<&Claim>> = HashMap::new();
    for claim in &declared.claims {
        by_topic.entry(claim.topic()).or_default().push(claim);
    }
    let mut claims = declared.claims.clone();
    let is_kept = |old: &Claim| {
        by_topic.get(&old.topic()).is_some_and(|same| same.iter().any(|new| new.implies(old)))
    };
    for old in applied.claims.iter().filter(|old| !is_kept(old)) {
        if is_void(old) {
            revision.void_claims.insert(old.clone());
        } else {
            let same = by_topic.get(&old.topic()).into_iter().flatten();
            let new = same.filter(|new| new.test == old.test && *new != &old);
            let new = new.map(ToString::to_string).reduce(|all, next| format!("{all}; {next}"));
            let name = format!("access test {}", old.test);
            revision.diff.extend(Field::changed(name, old.to_string(), json!(new)));
            revision.concerns_owners = true;
        }
        claims.insert(old.clone());
    }

    let rules = loosened.iter().copied().chain(&declared.rules).cloned().collect();
    let owners = applied.owners.clone().or(declared.owners.clone());
    revision.in_force = Rulebook { owners, rules, checks: applied.checks.clone(), claims };
    revision.while_held = revision.in_force.clone();
    let is_new_version =
        |rule: &Rule| loosened.iter().any(|old| old.name == rule.name && *old != rule);
    revision.while_held.rules.retain(|rule| !is_new_version(rule));
    revision
}

impl Revision {
    /// Shows how the setting `name` changes. `require` is the one that it had.
    fn note(&mut self, name: &str, old: Value, new: Value, require: Option<&Require>) {
        let [old, new] = [old, new].map(|value| flat("", value));
        for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let shown = key.trim_start_matches("effect.").replace("digest", "hash of its files");
            self.diff.extend(Field::changed(
                format!("{name}: {shown}"),
                json!(old.get(key)),
                json!(new.get(key)),
            ));
        }
        let (kind, own) = name.split_once(' ').unwrap_or_default();
        self.needs.extend(require.map(|require| Need {
            require: require.clone(),
            source: format!("the {kind} `{own}`"),
            why: format!("it loosens that {kind}, or changes its group"),
        }));
    }

    /// A check is a program that the apply job runs, so a new one needs approval as an edited one does.
    fn note_checks(&mut self, applied: &[Check], declared: &[Check]) {
        let names: BTreeSet<&String> =
            applied.iter().chain(declared).map(|check| &check.name).collect();
        for name in names {
            let [old, new] =
                [applied, declared].map(|checks| checks.iter().find(|check| check.name == *name));
            if old != new {
                self.note(
                    &format!("check {name}"),
                    json!(old),
                    json!(new),
                    old.and_then(|old| old.failure.require()),
                );
                self.concerns_owners = true;
            }
        }
    }
}

/// Each value inside `value` that is no mapping, by its dotted name after `start`. Names are left out.
fn flat(start: &str, value: Value) -> BTreeMap<String, Value> {
    let Value::Object(fields) = value else {
        return [(start.trim_end_matches('.').to_owned(), value)].into();
    };
    let inner = fields.into_iter().filter(|(key, _)| key != "name");
    inner.flat_map(|(key, value)| flat(&format!("{start}{key}."), value)).collect()
}

/// Whether `new` does all that `old` does. In doubt, it does not.
fn is_as_strict(new: &Rule, old: &Rule) -> bool {
    let has_effect = match (&new.effect, &old.effect) {
        (Effect::Require(new), Effect::Require(old)) => {
            new.from.members == old.from.members && new.count >= old.count
        }
        (Effect::Deny(_), Effect::Deny(_)) | (_, Effect::Warn(_)) => true,
        // A denial is no stricter form of a `require`: the owners alone could drop it later.
        _ => false,
    };
    let excepts_less = match (&new.except, &old.except) {
        (None, _) => true,
        (Some(new), old) => old.as_ref().is_some_and(|old| old.covers(new)),
    };
    has_effect && excepts_less && new.r#match.covers(&old.r#match)
}
