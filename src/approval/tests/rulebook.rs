//! Which changes to rules, checks and access tests need approval, and whose.

use crate::approval::rulebook::{Revision, revise};
use crate::model::claim::{Claim, Statement};
use crate::model::rules::Rulebook;
use crate::testing::rulebook;

const APPLIED: &str = "owners: security, groups: {security: [sam], pay: [pat, pia]}, rules: [
  {name: pay, match: {grants: ['pay/*']}, require: {from: pay, count: 1}},
  {name: short, match: {field: ttl, above: 24h}, except: {paths: [a, b]}, deny: Too long.},
  {name: note, match: {actions: [delete]}, warn: Careful.},
  ], checks: [{name: cost, run: [cost], failure: warn}]";

/// The groups that a revision needs.
fn needed(revision: &Revision) -> String {
    let groups = revision.needs.iter().map(|need| &need.require.from);
    let members = groups.flat_map(|group| &group.members).map(String::as_str);
    assert_eq!(revision.diff.is_empty(), revision.needs.is_empty() && !revision.concerns_owners);
    Vec::from_iter(members.chain(revision.concerns_owners.then_some("owners"))).join(" ")
}

#[test]
fn tightening_is_free_and_loosening_needs_the_group_that_it_weakens() {
    let table = [
        ("count: 1", "count: 2", ""),
        ("['pay/*']", "['pay/*', 'cards/*']", ""),
        ("['pay/*']", "['p*']", ""),
        ("name: pay,", "name: payments,", ""),
        ("above: 24h", "above: 1h", ""),
        ("paths: [a, b]", "paths: [a]", ""),
        ("Too long.", "Far too long.", ""),
        ("warn: Careful.", "deny: Never.", ""),
        ("rules: [", "rules: [{name: new, match: {names: [x]}, deny: Never.},", ""),
        ("['pay/*']", "['pay/db']", "pat pia"),
        ("['pay/*']}", "['pay/*'], actions: [create]}", "pat pia"),
        ("['pay/*']}", "['pay/*']}, except: {names: [mine]}", "pat pia"),
        ("[pat, pia]", "[pat, pia, author]", "pat pia"),
        ("[pat, pia]", "[pat]", "pat pia"),
        ("from: pay", "from: security", "pat pia"),
        ("require: {from: pay, count: 1}", "deny: Never.", "pat pia"),
        ("require: {from: pay, count: 1}", "warn: Careful.", "pat pia"),
        ("above: 24h", "above: 2d", "owners"),
        ("paths: [a, b]", "paths: [a, b, c]", "owners"),
        ("deny: Too long.", "require: {from: security}", "owners"),
        ("[delete]", "[forget]", "owners"),
        ("[sam]", "[sam, author]", "owners"),
        ("owners: security,", "", "owners"),
        ("run: [cost]", "run: ['true']", "owners"),
        ("failure: warn", "failure: deny", "owners"),
    ];
    let applied = rulebook(APPLIED);
    for (from, to, expected) in table {
        assert!(APPLIED.contains(from), "{from}");
        let revision = revise(&applied, &rulebook(&APPLIED.replace(from, to)), &|_| false);
        assert_eq!(needed(&revision), expected, "{from} to {to}");
    }
    assert_eq!(needed(&revise(&applied, &Rulebook::default(), &|_| false)), "pat pia owners");
}

#[test]
fn while_a_loosening_is_held_both_rules_are_in_force_and_a_revert_is_free() {
    let (applied, declared) =
        (rulebook(APPLIED), rulebook(&APPLIED.replace("[pat, pia]", "[author]")));
    let revision = revise(&applied, &declared, &|_| false);
    assert!(
        [&applied, &declared].iter().all(|book| revision.in_force.rules.contains(&book.rules[0]))
    );
    assert_eq!(needed(&revise(&revision.while_held, &declared, &|_| false)), "pat pia");
    assert_eq!(needed(&revise(&revision.while_held, &applied, &|_| false)), "");
}

#[test]
fn a_claim_may_only_get_stronger_unless_its_principal_is_gone() {
    let book = |says: Statement| Rulebook {
        claims: [Claim { test: "t".into(), path: "pay/*".into(), says }].into(),
        ..Rulebook::default()
    };
    let cannot = |capability: &str| {
        book(Statement::Cannot { who: "a".into(), capability: capability.into() })
    };
    let names = |text: &str| text.split_whitespace().map(str::to_owned).collect();
    let only = |allowed, trusted| {
        book(Statement::Only { allowed: names(allowed), trusted: names(trusted) })
    };
    let table = [
        (cannot("read"), cannot("any"), ""),
        (cannot("any"), cannot("read"), "owners"),
        (cannot("any"), Rulebook::default(), "owners"),
        (only("a b", ""), only("a", ""), ""),
        (only("a", ""), only("a b", ""), "owners"),
        (only("a", ""), only("a", "b"), "owners"),
    ];
    for (applied, declared, expected) in table {
        let revision = revise(&applied, &declared, &|_| false);
        assert_eq!(needed(&revision), expected, "{applied:?} to {declared:?}");
        assert!(expected.is_empty() || revision.in_force.claims.is_superset(&applied.claims));
    }
    assert_eq!(needed(&revise(&cannot("any"), &Rulebook::default(), &|_| true)), "");
}
