use super::{METHODS, group, person, policy, resource, role};
use crate::model::capabilities::Capabilities;
use crate::model::claim::{Claim, Statement};
use crate::testing::manifests;
use crate::vault::access::estate::Estate;
use crate::vault::access::proof::Prover;
use crate::vault::access::query;

fn estate(yaml: &str) -> Estate {
    Estate::declared(&manifests(&format!("{METHODS}{yaml}")))
}

/// "proved", or else "fails" or "unknown" with the first objection. `claim` is like `a cannot read kv/*`,
/// or `a,b only any kv/*`.
fn verdict(yaml: &str, claim: &str) -> String {
    let (estate, words) = (estate(yaml), Vec::from_iter(claim.split(' ')));
    let name = |short: &str| estate.principals[estate.id(short).unwrap()].name.clone();
    let capability = words[2].to_owned();
    let says = match words[1] {
        "can" => Statement::Can { who: name(words[0]), capability },
        "cannot" => Statement::Cannot { who: name(words[0]), capability },
        _ => {
            Statement::Only { allowed: words[0].split(',').map(name).collect(), trusted: [].into() }
        }
    };
    let claim = Claim { test: "t".into(), path: words[3].into(), says };
    match Prover::new(&estate).objections(&claim).first() {
        None => "proved".into(),
        Some(own) => format!(
            "{}: {} {} {}",
            if own.is_unknown { "unknown" } else { "fails" },
            own.principal,
            own.chain.join("; "),
            own.text
        ),
    }
}

/// `expected` is the verdict's first word, and a text that it has.
#[track_caller]
fn assert_verdict(yaml: &str, claim: &str, expected: &str) {
    let (found, (word, text)) =
        (verdict(yaml, claim), expected.split_once(": ").unwrap_or((expected, "")));
    assert!(found.starts_with(word) && found.contains(text), "{claim} on {yaml}\n{found}");
}

#[test]
fn a_wildcard_is_decided_for_every_path_by_vaults_priorities() {
    let table = [
        ("kv/a/* read", "cannot any kv/b/*", "proved"),
        (
            "kv/a* read",
            "cannot any kv/ab/*",
            "fails: has read on `kv/ab/example`, by the rule `kv/a*`",
        ),
        ("kv/+/x read", "cannot any kv/b/*", "fails: `kv/b/x`"),
        ("kv/* read; kv/b/* deny", "cannot any kv/b/*", "proved"),
        ("kv/* read; kv/b/* deny; kv/b/one/two/* list", "cannot any kv/b/*", "fails: has list"),
        // The later wildcard wins, although the other pattern is longer.
        ("kv/b/* read; kv/+/secret deny", "cannot read kv/b/secret", "fails"),
        ("kv/* read; kv/+/secret deny", "cannot read kv/+/secret", "proved"),
        ("kv/* read; kv/b/* list", "cannot read kv/b/*", "proved"),
        ("kv/b list", "cannot list kv/b/*", "fails: `kv/b/`"),
        ("kv/* read", "can read kv/+/x", "proved"),
        ("kv/* read; kv/deep/er/x deny", "can read kv/*", "fails: `kv/deep/er/x`"),
        ("kv/+ read", "can read kv/*", "fails: no rule matches"),
        ("", "can update auth/token/renew-self", "proved"),
    ];
    for (rules, claim, expected) in table {
        assert_verdict(&(policy("p", rules) + &role("a", "p")), &format!("a {claim}"), expected);
    }
}

#[test]
fn a_principal_has_the_policies_of_its_entity_and_of_all_groups_above_it() {
    let yaml = policy("reads", "kv/* read")
        + &policy("denies", "kv/x deny")
        + &person("ann", "denies")
        + &person("bob", "")
        + &group("inner", "member_entity_ids: [<ann-entity:id>]")
        + &group("outer", "policies: [reads], member_group_ids: [<inner:id>]");
    assert_verdict(&yaml, "ann can read kv/y", "proved");
    assert_verdict(&yaml, "ann cannot read kv/x", "proved");
    assert_verdict(&yaml, "bob cannot any kv/*", "proved");
    assert_verdict(&yaml, "outer only any kv/*", "proved");
    assert_verdict(&yaml, "inner only any kv/*", "fails: identity/group/name/outer");

    let answer = query::who(&estate(&yaml), "kv/y", Capabilities::READ);
    let through = &answer.principals.iter().find(|own| own.kind == "user").unwrap().via[0].through;
    assert_eq!(
        through,
        &["entity/name/ann", "group/name/inner", "group/name/outer"]
            .map(|end| format!("identity/{end}"))
    );
}

#[test]
fn each_kind_of_escalation_is_followed() {
    let table = [
        (
            "auth/approle/role/pay/secret-id update",
            "fails: make a secret id for `auth/approle/role/pay`",
        ),
        ("auth/approle/role/+/custom-secret-id update", "fails: make a secret id"),
        ("auth/approle/role/PaY/secret-id update", "fails: auth/approle/role/PaY/secret-id"),
        ("auth/userpass/users/AN* update", "fails: auth/userpass/users/ANn"),
        ("sys/policies/acl/OWN update", "fails: the rule that it has written"),
        ("auth/approle/role/a update", "fails: take the policy `pay`"),
        ("auth/approle/role/new-* create", "fails: add a login to `auth/approle`"),
        (
            "auth/userpass/users/+/password update",
            "fails: set the password of `auth/userpass/users/ann`",
        ),
        ("auth/approle/role/a/policies update", "fails: set the policies of"),
        ("sys/policies/acl/own update", "fails: rewrite the policy `own`"),
        ("sys/policy/default update", "fails: rewrite the policy `default`"),
        (
            "sys/policies/acl/* update; sys/policies/acl/own deny; sys/policies/acl/default deny",
            "fails: sys/policies/acl/Default",
        ),
        (
            "identity/group/name/staff update",
            "fails: edit `identity/group/name/staff`, and join it",
        ),
        ("auth/token/create update sudo", "fails: make a token with `sudo`"),
        ("auth/token/create/pays update", "fails: make a token through `auth/token/roles/pays`"),
        ("auth/token/roles/x update; auth/token/create/x update", "fails: write a token role"),
        ("auth/jwt/config update", "fails: trust its own issuer"),
        ("auth/aws/config/* update", "fails: auth/aws/config/client"),
        ("auth/aws/config/certificate/* update", "fails: make `auth/aws` trust its own issuer"),
        ("auth/aws/config/rotate-root update", "proved"),
        // Two steps: the role `middle` may make the secret id.
        (
            "auth/approle/role/middle/secret-id update",
            "fails: by the rule `auth/approle/role/pay/secret-id` of the policy `middle`",
        ),
        ("identity/entity update", "fails: edit its own entity"),
        // The policy `default` has a rule for a token's own entity, and that one allows only `read`.
        ("identity/entity/id/* update", "unknown: {{identity.entity.id}}"),
        ("identity/entity/id/1234 update", "unknown: edit its own entity"),
        ("identity/entity-alias update", "unknown: depends on how the principal logs in"),
        ("sys/raw/* read sudo", "unknown: storage"),
        ("auth/approle/role/elsewhere/secret-id update", "unknown: not declared"),
        ("auth/approle/role/a/secret-id update", "proved"),
        ("auth/approle/role/* read list", "proved"),
        ("auth/token/create update", "proved"),
        ("sys/policies/acl/pay update", "proved"),
    ];
    let others = policy("pay", "pay/* read")
        + &policy("middle", "auth/approle/role/pay/secret-id update")
        + &role("pay", "pay")
        + &role("middle", "middle")
        + &person("ann", "")
        + &group("staff", "policies: [pay], member_entity_ids: [<ann-entity:id>]")
        + &resource("pays", "auth/token/roles/pays", "allowed_policies: [pay]")
        + &resource("aws", "sys/auth/aws", "type: aws")
        + &resource("instance", "auth/aws/role/instance", "token_policies: [pay]")
        + &resource("ci", "auth/jwt/role/ci", "token_policies: [pay]");
    for (rules, expected) in table {
        assert_verdict(
            &(policy("own", rules) + &role("a", "own") + &others),
            "a cannot read pay/*",
            expected,
        );
    }
}

#[test]
fn a_child_token_can_leave_out_the_policy_that_denies() {
    let yaml = |rules| {
        policy("wide", rules) + &policy("fence", "kv/pay/* deny") + &role("a", "wide, fence")
    };
    assert_verdict(&yaml("kv/* read"), "a cannot any kv/pay/*", "proved");
    assert_verdict(
        &yaml("kv/* read; auth/token/create update"),
        "a cannot any kv/pay/*",
        "fails: ask for only the policy `wide`",
    );
}

#[test]
fn what_the_manifests_do_not_decide_is_unknown() {
    let undeclared = role("a", "elsewhere") + &role("b", "");
    for claim in ["a cannot any kv/*", "a can read kv/x", "b only any kv/*"] {
        assert_verdict(&undeclared, claim, "unknown: the policy `elsewhere` is not declared");
    }
    let broken = resource("p", "sys/policies/acl/p", "policy: 'path \"kv/x\" {'") + &role("a", "p");
    assert_verdict(&broken, "a cannot any other/*", "unknown: cannot be parsed");
    assert_verdict(&role("a", "root"), "a cannot any kv/*", "fails");

    let templated = policy("p", "kv/people/{{identity.entity.name}}/* read") + &role("a", "p");
    assert_verdict(&templated, "a cannot read kv/people/ann/*", "unknown: a template");
    assert_verdict(&templated, "a can read kv/people/ann/x", "unknown: a template");
    assert_verdict(&templated, "a cannot any kv/teams/*", "proved");
    assert_verdict(&templated, "a cannot update kv/people/*", "proved");
}

#[test]
fn a_declared_default_takes_the_place_of_the_stock_one() {
    let wide = policy("default", "kv/* read");
    assert_verdict(
        &(wide.clone() + &role("a", "")),
        "a cannot any kv/*",
        "fails: the policy `default`",
    );
    assert_verdict(&(wide.clone() + &role("a", "")), "a cannot any cubbyhole/*", "proved");
    let without = resource("a", "auth/approle/role/a", "token_no_default_policy: true");
    assert_verdict(&(wide + &without), "a cannot any kv/*", "proved");
}

#[test]
fn a_field_that_vault_ignores_takes_no_access_away() {
    let policies = policy("pay", "pay/* read") + &policy("fence", "pay/* deny");
    let table = [
        ("auth/approle/role/a", "token_policies: [pay], disallowed_policies: [pay]", "fails"),
        ("auth/approle/role/a", "token_policies: [pay], allowed_policies: [fence]", "fails"),
        ("auth/approle/role/a", "token_policies: [pay], disabled: true", "fails"),
        ("auth/approle/role/a", "token_policies: [pay], policies: [fence]", "unknown"),
        ("auth/ldap/groups/a", "policies: [pay], token_policies: [fence]", "fails"),
        (
            "identity/group/name/a",
            "policies: [pay], token_policies: [fence], disabled: true",
            "fails",
        ),
        ("identity/entity/name/a", "policies: [pay], disabled: true", "proved"),
        ("auth/token/roles/a", "allowed_policies: [pay], disallowed_policies: [pay]", "proved"),
        (
            "auth/token/roles/a",
            "disallowed_policies: [root]",
            "fails: ask for only the policy `pay`",
        ),
        ("auth/token/roles/a", "disallowed_policies_glob: ['admin*']", "fails"),
        ("identity/group/id/1234", "member_entity_ids: []", "unknown: written by its id"),
        ("identity/entity", "id: '1234', name: a", "unknown: written by its id"),
    ];
    for (path, data, expected) in table {
        assert_verdict(&(resource("a", path, data) + &policies), "a cannot read pay/*", expected);
    }
}

#[test]
fn a_login_that_can_have_an_alias_is_not_proved_to_lack_what_the_alias_has() {
    let yaml = |claims: &str| {
        policy("pay", "pay/* read")
            + &group("staff", "type: external, policies: [pay]")
            + &resource(
                "alias",
                "identity/group-alias",
                "name: pay, mount_accessor: <jwt:accessor>, canonical_id: <staff:id>",
            )
            + &resource("sso", "auth/jwt/role/sso", claims)
    };
    assert_verdict(&yaml("user_claim: sub"), "sso cannot any pay/*", "proved");
    assert_verdict(
        &yaml("groups_claim: groups"),
        "sso cannot any pay/*",
        "unknown: identity/group/name/staff",
    );
    // Whoever has that alias is a member of the group.
    assert_verdict(&yaml("groups_claim: groups"), "staff only any pay/*", "proved");
}
