//! Which changes each key of a rule matches.

use serde_json::json;

use crate::approval::matching::fit;
use crate::base::redact::HIDDEN;
use crate::model::alarm::Alarm;
use crate::model::change::{Action, Change};
use crate::model::facts::Object;
use crate::testing::{described, edit, provisional, rulebook, workspace_change};

/// `rule` is a rule's `match`, and may go on with `, except: …`.
#[track_caller]
fn matches(rule: &str, change: &Change) -> bool {
    let rules = rulebook(&format!("rules: [{{name: r, deny: never, match: {rule}}}]")).rules;
    fit(&rules[0], change).is_some()
}

/// Each side is one resource named `it` as `PATH DATA`, or is empty.
#[track_caller]
fn change(before: &str, after: &str) -> Change {
    let yaml = |side: &str| {
        let mounts = "{path: sys/auth/approle, data: {type: approle}}\n---\n{path: sys/mounts/pki, data: {type: pki}}\n";
        let own = side
            .split_once(' ')
            .map(|(path, data)| format!("---\n{{name: it, path: {path}, data: {data}}}"));
        format!("{mounts}{}", own.unwrap_or_default())
    };
    described(&yaml(before), &yaml(after), &[].into()).remove(0)
}

#[test]
fn no_other_name_or_path_of_an_object_escapes_a_rule() {
    let admin = "{paths: [sys/policies/acl/admin]}";
    let table = [
        (admin, "", "sys/policies/acl/admin {policy: '#'}", true),
        (admin, "", "sys/policy/admin {policy: '#'}", true),
        (admin, "", "sys/policies/acl/Admin {policy: '#'}", true),
        (
            admin,
            "sys/policies/acl/admin {policy: '#'}",
            "sys/policies/acl/other {policy: '#'}",
            true,
        ),
        (admin, "sys/policies/acl/admin {policy: '#'}", "", true),
        (admin, "", "sys/policies/acl/admins {policy: '#'}", false),
        ("{paths: ['auth/*']}", "", "auth/approle/role/a {}", false),
        ("{paths: ['auth/**']}", "", "auth/approle/role/a {}", true),
        ("{paths: [auth/approle/role/a]}", "", "auth/approle/role/a/policies {policies: []}", true),
        ("{paths: ['sys/auth/**']}", "", "sys/mounts/auth/approle/tune {description: d}", true),
        ("{paths: [identity/group/name/ops]}", "", "identity/group {name: Ops}", true),
        ("{paths: [identity/group/name/ops]}", "", "identity/group/id/1234 {policies: []}", true),
        ("{paths: [identity/group/name/ops]}", "", "identity/group {id: '1234'}", true),
        ("{paths: [identity/entity/name/ann]}", "", "identity/entity {id: '1', name: bob}", true),
        ("{paths: [identity/entity/name/ann]}", "", "identity/entity {name: bob}", false),
        (
            "{paths: ['identity/**']}, except: {paths: [identity/entity/name/own]}",
            "",
            "identity/entity/name/own {id: '1234'}",
            true,
        ),
        ("{paths: ['auth/**'], actions: [delete]}", "", "auth/approle/role/a {}", false),
        (
            "{paths: ['auth/**'], actions: [delete]}",
            "auth/approle/role/a {}",
            "auth/approle/role/b {}",
            true,
        ),
        ("{workspaces: [it]}", "", "auth/approle/role/a {}", false),
        ("{names: ['i*']}", "", "auth/approle/role/a {}", true),
    ];
    for (rule, before, after, expected) in table {
        assert_eq!(matches(rule, &change(before, after)), expected, "{rule}: {before} to {after}");
    }
}

#[test]
fn an_exception_has_to_hold_for_the_old_and_the_new_name() {
    let rule = "{paths: ['auth/**']}, except: {paths: [auth/approle/role/batch]}";
    let role = |name: &str| format!("auth/approle/role/{name} {{}}");
    assert!(!matches(rule, &change("", &role("batch"))));
    assert!(matches(rule, &change(&role("web"), &role("batch"))));
    assert!(matches(rule, &change(&role("batch"), &role("web"))));

    let renamed = Change { previous_name: Some(edit("db", 0).name), ..workspace_change("scratch") };
    assert!(matches("{workspaces: [db]}", &renamed));
    assert!(matches("{workspaces: ['*']}, except: {workspaces: [scratch]}", &renamed));
}

#[test]
fn a_field_is_read_as_vault_reads_it() {
    let (long, role) = ("{field: token_ttl, above: 24h}", "auth/approle/role/a");
    let table = [
        (long, role, "{token_ttl: 1h}", false),
        (long, role, "{token_ttl: 86400}", false),
        (long, role, "{token_ttl: 86401}", true),
        (long, role, "{token_ttl: 2d}", true),
        (long, role, "{token_ttl: 0}", true),
        (long, role, "{}", true),
        (long, role, "{token_ttl: <secret:ttl.value>}", true),
        (long, "auth/token/create", "{ttl: 48h}", true),
        (long, "sys/policies/acl/p", "{policy: '#'}", false),
        ("{field: token_ttl, above: 800h}", role, "{}", false),
        ("{field: secret_id_ttl, above: 800h}", role, "{}", true),
        ("{field: max_ttl, above: 24h}", "pki/roles/web", "{}", true),
        (
            "{field: config.max_lease_ttl, above: 1000h}",
            "sys/mounts/a",
            "{type: kv, config: {max_lease_ttl: 2000h}}",
            true,
        ),
        ("{field: token_policies, contains: admin}", role, "{policies: 'web, Admin'}", true),
        (
            "{field: token_policies, contains: admin}",
            role,
            "{token_policies: [administrators]}",
            false,
        ),
        (
            "{field: allow_any_name, equals: true}",
            "pki/roles/web",
            "{allow_any_name: 'true'}",
            true,
        ),
        ("{field: allow_any_name, equals: true}", "pki/roles/web", "{allow_any_name: '1'}", true),
        ("{field: allow_any_name, equals: true}", "pki/roles/web", "{}", false),
        ("{field: policy, contains: sudo}", "sys/policies/acl/p", "{policy: IyBzdWRv}", true),
    ];
    for (rule, path, data, expected) in table {
        assert_eq!(
            matches(rule, &change("", &format!("{path} {data}"))),
            expected,
            "{rule}: {path} {data}"
        );
    }
}

#[test]
fn the_keys_for_resources_have_to_hold_for_one_resource_of_a_workspace() {
    let object = |action, kind: &str, fields| Object {
        action,
        resource: Some((kind.into(), format!("{kind}.a"))),
        fields,
    };
    let mut change = workspace_change("db");
    change.facts.objects = vec![
        object("update", "aws_db_instance", json!({"size": 20, "tags": HIDDEN})),
        object("delete", "aws_s3_bucket", json!(null)),
    ];
    let table = [
        ("{workspaces: [db], actions: [delete, replace]}", true),
        ("{workspaces: [web], actions: [delete]}", false),
        ("{resource_types: ['aws_db_*']}", true),
        ("{resource_types: ['aws_db_*'], actions: [delete]}", false),
        ("{actions: [delete]}, except: {resource_types: [aws_s3_bucket]}", false),
        ("{actions: [delete, update]}, except: {resource_types: [aws_s3_bucket]}", true),
        ("{field: size, above: 10}", true),
        ("{field: size, above: 20}", false),
        ("{field: tags.public, equals: true}", true),
        ("{workspaces: [db]}, except: {field: tags.public, equals: false}", true),
        ("{paths: ['**']}", false),
        ("{grants: ['pay/*']}", false),
    ];
    for (rule, expected) in table {
        assert_eq!(matches(rule, &change), expected, "{rule}");
    }
    change.facts.objects.push(object("create", "vault_policy", json!({})));
    assert!(matches("{grants: ['pay/*']}", &change));
    assert!(matches("{resource_types: [anything], actions: [replace]}", &provisional("db")));
    assert!(matches(
        "{actions: [delete]}",
        &Change { action: Action::Delete, ..workspace_change("db") }
    ));
}

#[test]
fn any_one_of_the_alarms_matches() {
    let change = Change { alarms: [Alarm::Sudo].into(), ..edit("p", 0) };
    assert!(matches("{alarms: [root, sudo]}", &change));
    assert!(!matches("{alarms: [root]}", &change));
}

#[test]
fn a_rename_or_a_move_out_of_a_rules_reach_matches_whatever_its_other_keys_say() {
    let renamed = Change { previous_name: Some(edit("db", 0).name), ..workspace_change("db2") };
    let moved = change("sys/mounts/pay {type: kv}", "sys/mounts/old {type: kv}");
    let table = [
        ("{workspaces: [db], actions: [delete]}", &renamed, true),
        ("{names: [db], actions: [delete]}", &renamed, true),
        ("{actions: [delete]}, except: {workspaces: [db2]}", &renamed, true),
        ("{workspaces: [db, db2], actions: [delete]}", &renamed, false),
        ("{workspaces: [web], actions: [delete]}, except: {names: [db2]}", &renamed, false),
        ("{paths: [sys/mounts/pay], actions: [delete]}", &moved, true),
        ("{paths: ['pay/data/**'], actions: [delete]}", &moved, true),
        ("{paths: ['**'], actions: [delete]}, except: {paths: ['old/**']}", &moved, true),
        ("{paths: ['sys/mounts/*'], actions: [delete]}", &moved, false),
        ("{paths: ['p*/prod/**'], actions: [delete]}", &moved, true),
        ("{paths: ['{pay,web}/prod/db'], actions: [delete]}", &moved, true),
        ("{paths: ['{pay/a,web/b}'], actions: [delete]}", &moved, true),
        ("{paths: ['pay/**', 'old/prod/**'], actions: [delete]}", &moved, true),
        ("{paths: ['pay/prod/**', 'old/**'], actions: [delete]}", &moved, false),
        ("{paths: ['*/prod/**'], actions: [delete]}", &moved, false),
        ("{paths: ['**/prod/*'], actions: [delete]}", &moved, false),
        ("{paths: ['**'], actions: [delete]}, except: {paths: ['o*/tmp/*']}", &moved, true),
        ("{actions: [delete]}, except: {workspaces: [db, db2]}", &renamed, false),
    ];
    for (rule, change, expected) in table {
        assert_eq!(matches(rule, change), expected, "{rule}");
    }
}
