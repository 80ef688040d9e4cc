use super::{METHODS, group, person, policy, resource, role};
use crate::testing::described;

/// The names of the changes by which someone gains access to `pay/*`.
#[track_caller]
fn granting(before: &str, after: &str) -> String {
    let common = format!(
        "{METHODS}{}{}{}{}",
        policy("pay", "pay/* read"),
        policy("other", "other/* read"),
        policy("fence", "pay/* deny"),
        person("ann", "")
    );
    let [before, after] = [before, after].map(|yaml| common.clone() + yaml);
    let changes = described(&before, &after, &["pay/*".into()].into());
    assert!(!changes.is_empty(), "nothing changes in {after}");
    let granting = changes.iter().filter(|change| !change.facts.gains.is_empty());
    Vec::from_iter(granting.map(|change| change.name.rsplit('/').next().unwrap())).join(" ")
}

#[track_caller]
fn assert_all(table: &[(String, String, &str)]) {
    for (before, after, expected) in table {
        assert_eq!(granting(before, after), *expected, "from {before} to {after}");
    }
}

#[test]
fn a_policys_text_grants_when_any_path_gets_more() {
    let table = [
        ("x/* read", "x/* read; pay/db read", "p"),
        ("x/* read", "* read", "p"),
        ("x/* read", "+/db read", "p"),
        ("x/* read", "pa* read", "p"),
        ("pay/* read", "pay/* read update", "p"),
        ("* read; pay/* deny", "* read", "p"),
        ("* read; pay/* list", "* read", "p"),
        ("* read; pay/* deny", "* read; pay/* deny; pay/db read", "p"),
        ("x/* read", "{{identity.entity.name}}/* read", "p"),
        ("x/* read", "sys/policies/acl/p update", "p"),
        ("x/* read", "auth/approle/role/payer/secret-id update", "p"),
        ("x/* read", "x/* read update; payroll/* read", ""),
        ("pay/* read update", "pay/* read", ""),
        ("pay/* read", "pay/* read; x/* read", ""),
        ("* read; pay/* deny", "* read update; pay/* deny", "p"),
        ("p* read; pay/* deny", "p* read update; pay/* deny", ""),
    ];
    let estate = |rules| policy("p", rules) + &role("a", "p") + &role("payer", "pay");
    assert_all(&table.map(|(before, after, expected)| (estate(before), estate(after), expected)));
}

#[test]
fn a_role_or_group_grants_by_its_policies_and_by_whom_it_admits() {
    let jwt = |policies: &str, more: &str| {
        resource("ci", "auth/jwt/role/ci", &format!("token_policies: [{policies}], {more}"))
    };
    let tokens = |data: &str| resource("t", "auth/token/roles/t", data);
    let staff = |policies: &str, members: &str| {
        group("staff", &format!("policies: [{policies}], member_entity_ids: [{members}]"))
    };
    let above = |members: &str| {
        staff("", "<ann-entity:id>")
            + &group("top", &format!("policies: [pay], member_group_ids: [{members}]"))
    };
    let sso = |name: &str| {
        group("sso", "type: external, policies: [pay]")
            + &resource(
                "alias",
                "identity/group-alias",
                &format!("name: {name}, mount_accessor: <jwt:accessor>, canonical_id: <sso:id>"),
            )
    };
    let secret_id = resource("id", "auth/approle/role/a/secret-id", "");
    let config = |url: &str| {
        jwt("pay", "") + &resource("config", "auth/jwt/config", &format!("bound_issuer: {url}"))
    };
    assert_all(&[
        (String::new(), role("a", "pay"), "a"),
        (String::new(), role("a", "other"), ""),
        (role("a", "other"), role("a", "other, pay"), "a"),
        (role("a", "other"), role("a", "PAY"), "a"),
        (role("a", "other"), role("a", "undeclared"), "a"),
        (role("a", "other"), role("a", "root"), "a"),
        (role("a", "pay, fence"), role("a", "pay"), "a"),
        (role("a", "pay"), role("a", "pay, other"), ""),
        (role("a", "pay"), String::new(), ""),
        (role("a", "pay"), role("a", "pay") + &secret_id, "id"),
        (role("a", "other"), role("a", "other") + &secret_id, ""),
        (
            jwt("pay", "bound_claims: {ref: main}"),
            jwt("pay", "bound_claims: {ref: [main, dev]}"),
            "ci",
        ),
        (jwt("pay", "bound_claims: {ref: main}"), jwt("pay", ""), "ci"),
        (
            jwt("pay", "bound_claims: {ref: main}"),
            jwt("pay", "bound_claims: {ref: main, env: prod}"),
            "",
        ),
        (jwt("other", "bound_claims: {ref: main}"), jwt("other", ""), ""),
        (jwt("pay", "token_ttl: 1h"), jwt("pay", "token_ttl: 2h"), ""),
        (config("ours"), config("theirs"), "config"),
        (tokens("allowed_policies: [other]"), tokens("allowed_policies: [other, pay]"), "t"),
        (tokens("allowed_policies: [other]"), tokens("allowed_policies_glob: ['p*']"), "t"),
        (staff("other", ""), staff("pay", ""), "staff"),
        (staff("pay", ""), staff("pay", "<ann-entity:id>"), "staff"),
        (staff("pay", "<ann-entity:id>"), staff("pay", ""), ""),
        (staff("other", ""), staff("other", "<ann-entity:id>"), ""),
        (staff("fence", "<ann-entity:id>"), staff("fence", ""), "staff"),
        (above(""), above("<staff:id>"), "top"),
        (above("<staff:id>").replace("[<ann-entity:id>]", "[]"), above("<staff:id>"), "staff"),
        (sso("payments"), sso("everyone"), "alias"),
    ]);
}

#[test]
fn two_changes_that_grant_only_together_both_match() {
    let before = policy("p", "x/* read") + &role("a", "other");
    let after = policy("p", "pay/* read") + &role("a", "p");
    assert_eq!(granting(&before, &after), "a p");
}

#[test]
fn deleting_the_policy_that_denies_grants() {
    let kept = policy("all", "* read") + &role("a", "all, limit");
    assert_eq!(granting(&(policy("limit", "pay/* deny") + &kept), &kept), "limit");
}

#[test]
fn any_field_of_a_login_may_admit_someone_unless_it_is_known_to_be_harmless() {
    let pods = |more: &str| {
        resource("pods", "auth/kubernetes/role/pods", &format!("token_policies: [pay], {more}"))
    };
    let tokens = |more: &str| {
        resource("t", "auth/token/roles/t", &format!("allowed_policies: [pay], {more}"))
    };
    let sso = |claims: &str| {
        group("staff", "type: external, policies: [pay]")
            + &resource(
                "alias",
                "identity/group-alias",
                "name: pay, mount_accessor: <jwt:accessor>, canonical_id: <staff:id>",
            )
            + &resource("sso", "auth/jwt/role/sso", claims)
    };
    let eve = |rule: &str, team: &str| {
        policy("p", rule)
            + &resource(
                "eve",
                "identity/entity/name/eve",
                &format!("policies: [p], metadata: {{team: {team}}}"),
            )
    };
    let by_team = "{{identity.entity.metadata.team}}/* read";
    assert_all(&[
        (pods(""), pods("bound_service_account_namespace_selector: any"), "pods"),
        (pods(""), pods("bound_service_account_namespaces: [a]"), "pods"),
        (pods(""), pods("a_new_field: 1"), "pods"),
        (pods(""), pods("token_num_uses: 1, token_type: batch"), ""),
        (tokens(""), tokens("allowed_entity_aliases: ['*']"), "t"),
        (sso("groups_claim: groups"), sso("groups_claim: wishes"), "sso"),
        (
            sso("groups_claim: g, bound_claims: {org: a}"),
            sso("groups_claim: g, bound_claims: {org: [a, b]}"),
            "sso",
        ),
        (sso("bound_claims: {org: a}"), sso("bound_claims: {org: [a, b]}"), ""),
        (eve(by_team, "search"), eve(by_team, "pay"), "eve"),
        (eve("pay/* read", "search"), eve("pay/* read", "pay"), ""),
    ]);
}

#[test]
fn a_copy_a_move_and_a_write_by_id_grant() {
    let read = |path: &str| format!("---\n{{name: peek, path: {path}, method: GET}}\n");
    let copy = |template: &str| resource("copy", "other/copy", &format!("value: '{template}'"));
    let secret_id =
        |policy: &str| role("a", policy) + &resource("id", "auth/approle/role/a/secret-id", "");
    let mount = |path: &str| resource("m", &format!("sys/mounts/{path}"), "type: kv");
    assert_all(&[
        (String::new(), read("pay/db") + &copy("<peek:password>"), "copy"),
        (String::new(), read("other/db") + &copy("<peek:password>"), ""),
        (secret_id("pay"), secret_id("pay") + &copy("<id:secret_id>"), "copy"),
        (secret_id("other"), secret_id("other") + &copy("<id:secret_id>"), ""),
        (mount("pay"), mount("archive"), "m"),
        (mount("a"), mount("b"), ""),
        (String::new(), resource("move", "sys/remount", "from: pay/, to: archive"), "move"),
        (
            String::new(),
            resource("join", "identity/group/id/1234", "member_entity_ids: [<ann-entity:id>]"),
            "join",
        ),
        (
            group("staff", ""),
            group("staff", "") + &resource("join", "identity/group", "id: <staff:id>"),
            "join",
        ),
    ]);
}

#[test]
fn a_source_grants_when_the_links_to_it_lead_to_another_object() {
    let lead = |name: &str, policies: &str| {
        format!("---\n{{name: lead, path: identity/entity/name/{name}, method: GET}}\n")
            + &group("staff", &format!("policies: [{policies}], member_entity_ids: [<lead:id>]"))
    };
    let own = |name: &str, data: &str| {
        resource("lead", &format!("identity/entity/name/{name}"), data)
            + &group("staff", "policies: [pay], member_entity_ids: [<lead:id>]")
    };
    let app = |name: &str| {
        let alias =
            "name: <id:role_id>, mount_accessor: <approle:accessor>, canonical_id: <app:id>";
        format!("---\n{{name: id, path: auth/approle/role/{name}/role-id, method: GET}}\n")
            + &role("a", "other")
            + &role("b", "other")
            + &resource("app", "identity/entity/name/app", "policies: [pay]")
            + &resource("alias", "identity/entity-alias", alias)
    };
    let named = |name: &str, ttl: &str| {
        let text = format!("policy: 'path \"{name}/*\" {{ capabilities = [\"read\"] }}'");
        resource("p", &format!("sys/policies/acl/own-{name}"), &text)
            + &resource(
                "a",
                "auth/approle/role/a",
                &format!("token_policies: [<p:name>], token_ttl: {ttl}"),
            )
    };
    assert_all(&[
        (lead("bob", "pay"), lead("eve", "pay"), "lead"),
        (lead("bob", "other"), lead("eve", "other"), ""),
        (lead("bob", "pay"), lead("bob", "pay").replace("lead", "boss"), ""),
        (own("bob", ""), own("eve", ""), "lead"),
        (own("bob", ""), own("bob", "policies: [other]"), ""),
        (app("a"), app("b"), "id"),
        (named("other", "1h"), named("pay", "1h"), "p"),
        (named("pay", "1h"), named("pay", "2h"), ""),
    ]);
}

#[test]
fn an_edit_of_another_field_does_not_hide_a_templates_new_value() {
    let copy = |from: &str, note: &str| {
        format!("---\n{{name: peek, path: {from}/db, method: GET}}\n")
            + &resource("copy", "other/copy", &format!("value: <peek:password>, note: {note}"))
    };
    let found = |name: &str, note: &str| {
        let staff =
            format!("policies: [pay], member_entity_ids: [<found:id>], metadata: {{a: {note}}}");
        resource("found", "identity/lookup/entity", &format!("name: {name}"))
            + &group("staff", &staff)
    };
    assert_all(&[
        (copy("other", "a"), copy("pay", "b"), "copy"),
        (copy("other", "a"), copy("web", "b"), ""),
        (found("bob", "a"), found("eve", "b"), "staff"),
    ]);
}

#[test]
fn an_identity_grants_through_the_templates_of_a_logins_policy() {
    let estate = |rule: &str, team: &str, name: &str| {
        let alias = format!("name: {name}, mount_accessor: <jwt:accessor>, canonical_id: <eve:id>");
        policy("p", rule)
            + &resource("sso", "auth/jwt/role/sso", "token_policies: [p]")
            + &resource("eve", "identity/entity/name/eve", &format!("metadata: {{team: {team}}}"))
            + &resource("alias", "identity/entity-alias", &alias)
    };
    let staff = |members: &str| {
        policy("p", "{{identity.groups.names.staff.metadata.team}}/* read")
            + &group("staff", &format!("metadata: {{team: pay}}, member_entity_ids: [{members}]"))
    };
    let (anywhere, fenced) =
        ("{{identity.entity.metadata.team}}/* read", "web/{{identity.entity.metadata.team}} read");
    assert_all(&[
        (estate(anywhere, "web", "eve"), estate(anywhere, "pay", "eve"), "eve"),
        (estate(anywhere, "pay", "eve"), estate(anywhere, "pay", "bob"), "alias"),
        (estate(fenced, "web", "eve"), estate(fenced, "pay", "bob"), ""),
        (staff(""), staff("<ann-entity:id>"), "staff"),
    ]);
}

#[test]
fn lifting_a_ban_or_picking_one_of_two_lists_grants() {
    let bans = |globs: &str| {
        resource("t", "auth/token/roles/t", &format!("disallowed_policies_glob: [{globs}]"))
    };
    let app = |lists: &str| resource("a", "auth/approle/role/a", lists);
    let both = "policies: [pay], token_policies: [other]";
    assert_all(&[
        (bans("'pay*'"), bans("'admin*'"), "t"),
        (bans("'pay*'"), bans("'pay*', 'admin*'"), ""),
        (app(both), app("policies: [pay]"), "a"),
        (app(both), app("policies: [other], token_policies: [pay]"), "a"),
        (app("policies: [pay], token_policies: [pay]"), app("token_policies: [pay]"), ""),
    ]);
}
