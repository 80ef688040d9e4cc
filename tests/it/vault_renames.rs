//! Names and paths that change, where a wrong guess loses data.

use crate::support::vault::assert_before;
use crate::support::*;

const TOKEN_AND_COPY: &str = "name: token\npath: auth/token/create\ndata: {ttl: 1h}\n---\npath: secret/data/copy\ndependencies: [token]\ndata: {data: {value: <token:client_token>}}\n";

#[test]
fn a_rename_sends_nothing_even_when_a_template_names_it() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(TOKEN_AND_COPY).apply().exits(0);
    vault.writes();
    project.change("name: token", "name: ci").change("[token]", "[ci]").change("<token:", "<ci:");
    assert_eq!(project.changes(), ["rename ci"]);
    project.apply().exits(0).says("renamed ci");
    project.apply().exits(0).says("nothing to apply");
    assert_eq!(vault.writes(), [""; 0]);
}

#[test]
fn a_new_name_with_new_data_is_an_update_and_never_a_delete() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read") + "name: first\n").apply().exits(0);
    vault.writes();
    assert_eq!(
        project.declare(policy("P", "list") + "name: second\n").changes(),
        ["update second"]
    );
    project.apply().exits(0);
    assert_eq!(vault.writes(), ["POST sys/policies/acl/P"]);
    assert!(vault.text("sys/policies/acl/p", "/policy").contains("list"));
}

#[test]
fn swapped_names_and_shifted_paths_delete_nothing_that_is_declared() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let named = |name: &str, path: &str| policy(path, "read") + &format!("name: {name}\n");
    project.declare(named("a", "x") + &named("b", "y")).apply().exits(0);
    vault.writes();
    project.declare(named("b", "x") + &named("a", "y")).apply().exits(0);
    assert_eq!(vault.writes(), [""; 0]);

    // `b` takes over `y`, and `a` moves on to `z`. Only `x` is left over.
    project.declare(named("b", "y") + &named("a", "z")).apply().exits(0);
    assert_eq!(vault.writes(), ["POST sys/policies/acl/z", "DELETE sys/policies/acl/x"]);
    project.assert_settled();
}

#[test]
fn two_equal_tokens_are_two_tokens() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(TOKEN_AND_COPY).apply().exits(0);
    let first = vault.text("secret/data/copy", "/data/value");
    vault.writes();
    project.declare(format!(
        "name: another\npath: auth/token/create\ndata: {{ttl: 1h}}\n---\n{TOKEN_AND_COPY}"
    ));
    assert_eq!(project.changes(), ["create another"]);
    project.apply().exits(0);
    assert_eq!(
        (vault.writes(), vault.text("secret/data/copy", "/data/value")),
        (vec!["POST auth/token/create".to_owned()], first)
    );
}

#[test]
fn a_write_that_becomes_a_read_is_not_deleted() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("path: secret/data/x\ndata: {data: {a: b}}\n").apply().exits(0);
    project.declare("path: secret/data/x\nmethod: GET\n").apply().exits(0);
    project.declare("").apply().exits(0);
    assert!(vault.has("secret/data/x"));
}

#[test]
fn an_edit_of_dependencies_alone_reaches_the_state() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("countersign.yaml", "vault: {concurrency: 1}");
    for (first, second) in [("a", "b"), ("b", "a")] {
        project.declare(policy(first, "read") + &policy(second, "read")).apply().exits(0);
        project.declare(
            policy(first, "read")
                + &policy(second, "read")
                + &format!("dependencies: [sys/policies/acl/{first}]\n"),
        );
        project.assert_settled();
        project.apply().exits(0);
        vault.writes();
        project.declare("").apply().exits(0);
        assert_before(
            &vault.writes(),
            &format!("DELETE sys/policies/acl/{second}"),
            &format!("DELETE sys/policies/acl/{first}"),
        );
    }
}

#[test]
fn seeded_edits_leave_vault_as_the_last_manifests_say() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..25 {
        let (mut names, mut paths) = (["a", "b", "c", "d", "e"], ["p", "q", "r", "s", "t"]);
        random.shuffle(&mut names);
        random.shuffle(&mut paths);
        let declared: Vec<_> = names
            .iter()
            .zip(paths)
            .take(random.usize(..5))
            .map(|(name, path)| (name, path, ["read", "list"][random.usize(..2)]))
            .collect();
        project
            .declare(
                declared
                    .iter()
                    .map(|(name, path, capability)| {
                        policy(path, capability) + &format!("name: {name}\n")
                    })
                    .collect::<String>(),
            )
            .apply()
            .exits(0);
        for path in paths {
            let found = vault.get(&format!("sys/policies/acl/{path}"));
            let found = found["policy"]
                .as_str()
                .map(|text| if text.contains("read") { "read" } else { "list" });
            assert_eq!(
                found,
                declared.iter().find(|one| one.1 == path).map(|one| one.2),
                "round {round}, {path}"
            );
        }
        project.assert_settled();
    }
}

#[test]
fn the_approval_of_a_move_that_failed_does_not_cover_a_plain_deletion() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("name: s\npath: secret/data/a\ndata: {data: {a: b}}").apply().exits(0);
    project.change("secret/", "typo/").approve().exits(1);
    project.declare("").apply().exits(3);
    assert!(vault.has("secret/data/a"));
}

#[test]
fn an_alias_survives_being_renamed_with_its_mount_or_respelled() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = "name: old-mount\npath: sys/auth/people\ndata: {type: userpass}\n---\nname: e\npath: identity/entity/name/e\ndata: {}\n---\n\
        name: old-alias\npath: identity/alias\ndependencies: [old-mount, e]\ndata: {name: a, canonical_id: <e:id>, mount_accessor: <old-mount:accessor>}\n";
    project.declare(manifests).apply().exits(0);
    assert_eq!(project.change("old-", "new-").changes(), ["rename new-alias", "rename new-mount"]);
    project.apply().exits(0);
    project.change("identity/alias", "identity/entity-alias").apply().exits(0);
    assert_eq!(vault.count("identity/entity-alias/id"), 1);
}

#[test]
fn a_change_of_letter_case_deletes_nothing() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("Team/dev", "read") + "---\npath: sys/auth/ldap\ndata: {type: ldap}\n---\npath: auth/ldap/groups/Team\ndata: {policies: a}\n").apply().exits(0);
    project.change("Team", "team").apply().exits(0);
    assert!(vault.has("sys/policies/acl/team/dev") && vault.has("auth/ldap/groups/team"));
    project.change("groups/team", "groups/TEAM").apply().exits(0);
    project.declare("path: sys/auth/ldap\ndata: {type: ldap}").apply().exits(0);
    assert!(!vault.has("auth/ldap/groups/team"));
}

#[test]
fn a_write_whose_answer_was_lost_is_undone_by_a_revert() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read")).apply().exits(0);
    let first = std::sync::atomic::AtomicBool::new(true);
    vault.proxy.intercept(move |request, pass| match request.method.as_str() {
        "POST" if first.swap(false, std::sync::atomic::Ordering::SeqCst) => {
            server::Response { status: 502, ..pass() }
        }
        "POST" => server::Response::json(403, json!({"errors": []})),
        _ => pass(),
    });
    project.change("read", "sudo").apply().exits(1);
    vault.proxy.pass_all();
    project.change("sudo", "read").apply().exits(0);
    assert!(vault.text("sys/policies/acl/p", "/policy").contains("read"));
}

#[test]
fn a_mount_that_moves_while_another_takes_its_path_is_refused() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(mount("one", "kv") + "name: m\n").apply().exits(0);
    project
        .declare(mount("two", "kv") + "name: m\n" + &mount("one", "kv"))
        .run(&["plan"])
        .exits(1)
        .says("takes its old one");
    project.declare(mount("two", "kv")).run(&["plan"]).exits(0).says("first give it a `name`");
}
