//! Rules, checks and access tests that cannot work are refused, with their place.

use crate::support::*;

#[test]
fn a_rule_or_check_that_cannot_work_is_refused() {
    let rule = |inside: &str| format!("rules: [{{name: r, {inside}}}]");
    let matching = |keys: &str| rule(&format!("deny: Never., match: {{{keys}}}"));
    let table = [
        (rule("match: {names: [a]}, require: {from: secruity}"), "did you mean `security`"),
        (rule("match: {names: [a]}, require: {from: security, count: 3}"), "has only 2"),
        (
            rule("match: {names: [a]}, require: {from: security, count: 0}"),
            "nobody would have to approve",
        ),
        (rule("match: {names: [a]}"), "exactly one of `require`, `deny` and `warn`"),
        (rule("match: {names: [a]}, deny: a, warn: b"), "exactly one of"),
        (rule("match: {names: [a]}, deny: false"), "takes a text"),
        (rule("match: {names: [a]}, except: {names: [a, b]}, deny: a"), "can match nothing"),
        (rule("deny: a"), "`match`"),
        (matching("path: [a]"), "did you mean `paths`"),
        (matching("alarms: [suod]"), "did you mean `sudo`"),
        (matching("actions: [destroy]"), "unknown action `destroy`"),
        (matching("paths: []"), "can match nothing"),
        (matching("paths: "), "`paths` is empty"),
        (matching("paths: ['auth/+/role']"), "no wildcard here"),
        (matching("paths: ['a[']"), "is not a glob"),
        (matching("paths: [a], workspaces: [b]"), "can match nothing"),
        (matching("grants: ['pay/**']"), "can match nothing"),
        (matching("field: ttl"), "exactly one of `above`"),
        (matching("field: ttl, above: soon"), "not a number or a duration"),
        (matching("field: ttl, above: 1h, actions: [delete]"), "can match nothing"),
        ("owners: nobody".into(), "unknown group `nobody`"),
        ("checks: [{name: c, run: []}]".into(), "names no program"),
        ("checks: [{name: c, run: [./gone.sh]}]".into(), "`./gone.sh` does not exist"),
        ("checks: [{name: c, run: [a], files: [..]}]".into(), "not a part of the repository"),
        ("checks: [{name: c, run: [a], failure: ignore}]".into(), "`failure` cannot be `ignore`"),
        ("checks: [{name: c, run: [a]}, {name: c, run: [b]}]".into(), "two of the `checks`"),
    ];
    let project = Project::new();
    project.declare(policy("p", "read"));
    for (setting, expected) in table {
        project.write(
            "countersign.yaml",
            format!("approval:\n  groups: {{security: [ann, '@Bob', bob]}}\n  {setting}\n"),
        );
        project.run(&["validate"]).exits(1).says("countersign.yaml:3:").says(expected);
    }
}

#[test]
fn an_access_test_that_cannot_be_proved_is_refused() {
    let table = [
        ("who: auth/approle/role/ap, can: {read: [a]}", "did you mean `auth/approle/role/app`"),
        ("path: a, only: [nobody]", "unknown principal `nobody`"),
        ("who: auth/approle/role/app, cannot: {write: [a]}", "unknown capability `write`"),
        ("who: auth/approle/role/app, cannot: {any: ['a/*/b']}", "can match nothing"),
        ("who: auth/approle/role/app, cannot: {any: []}", "without a path"),
        ("who: auth/approle/role/app", "a test has `who` with"),
        ("who: auth/approle/role/app, cannot: {any: [a]}", "the policy `p` cannot be parsed"),
    ];
    let project = Project::new();
    project.declare("{path: auth/approle/role/app, data: {token_policies: [p]}}\n---\n{path: sys/policies/acl/p, data: {policy: 'path {'}}");
    for (test, expected) in table {
        project.write("test.yaml", format!("apiVersion: countersign/v1\nkind: AccessTest\nmetadata: {{name: t}}\nspec: {{tests: [{{{test}}}]}}\n"));
        project.run(&["validate"]).exits(1).says("test.yaml:4:").says(expected);
    }
}

#[test]
fn a_rule_that_guards_nothing_in_the_project_gets_a_warning() {
    let project = Project::new();
    project.module("db", "").declare(mount("teams/pay", "kv") + &tofu::workspace("db", ""));
    let validate = |keys: &str| {
        project
            .write(
                "countersign.yaml",
                format!("approval: {{rules: [{{name: r, deny: Never., match: {{{keys}}}}}]}}"),
            )
            .run(&["validate"])
            .exits(0)
    };
    validate("workspaces: [dv]").says("matches no Workspace").says("did you mean `db`");
    validate("grants: ['taems/pay/*']").says("did you mean `teams`");
    validate("grants: [teams/pay]").says("write `teams/pay/*`");
    validate("workspaces: ['d*']").lacks("warning");
    validate("grants: ['teams/+/data/*', 'elsewhere/*']").lacks("warning");
}
