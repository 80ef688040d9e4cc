//! Several projects in one repository, on one state branch.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{workspace, workspace_of};
use crate::support::*;

pub const GIT: &str = "state: {store: git}\n";
pub const TOKEN: &str = "---\nname: token\npath: auth/token/create\ndata: {}\n";

/// Runs `command`, split at spaces, for the project in `folder`.
pub fn run(repository: &Project, folder: &str, command: &str) -> Run {
    repository.run(&["-C", folder].into_iter().chain(command.split(' ')).collect::<Vec<_>>())
}

pub fn repository(vault: &Vault) -> Project {
    let repository = Project::on(vault);
    repository.git(&["init", "--quiet", "--initial-branch=main"]);
    repository.git(&["remote", "add", "origin", &bare_repository(repository.home.path()).1]);
    repository.new_key();
    repository
}

/// Adds the project `name` in the folder of that name, with state and nothing applied.
pub fn add(repository: &Project, name: &str, manifests: &str) {
    repository
        .write(&format!("{name}/countersign.yaml"), format!("name: {name}\n{GIT}"))
        .write(&format!("{name}/main.yaml"), manifests)
        .commit();
    run(repository, name, "state init").exits(0);
}

#[test]
fn a_second_folder_with_the_same_name_is_refused_and_a_folder_can_move() {
    let vault = Vault::start();
    let repository = repository(&vault);
    repository
        .write("first/countersign.yaml", GIT)
        .write("first/main.yaml", policy("a", "read"))
        .commit();
    run(&repository, "first", "state init").exits(0);
    run(&repository, "first", "apply").exits(0);
    std::fs::create_dir(repository.dir.join("second")).unwrap();
    run(&repository, "second", "init").exits(1).says("the folder `first`").says("--name");
    assert_eq!(repository.read("second/countersign.yaml"), "");

    repository
        .write("second/countersign.yaml", GIT)
        .write("second/main.yaml", policy("b", "read"))
        .commit();
    vault.writes();
    for command in [
        "validate",
        "plan",
        "apply",
        "refresh --all",
        "state init",
        "state forget sys/policies/acl/a",
        "doctor",
    ] {
        run(&repository, "second", command)
            .exits(1)
            .says("the project in the folder `first` has the name `default` too");
    }
    assert_eq!(vault.writes(), [""; 0]);
    run(&repository, "first", "apply").exits(0);

    repository.remove("second").git(&["mv", "first", "moved"]);
    repository.commit();
    run(&repository, "moved", "apply").exits(0).says("nothing to apply");
    repository.write("first/countersign.yaml", GIT).write("first/main.yaml", policy("b", "read"));
    run(&repository, "first", "apply").exits(1).says("the folder `moved`");
    assert!(vault.has("sys/policies/acl/a") && !vault.has("sys/policies/acl/b"));
}

#[test]
fn a_project_that_is_excluded_or_hidden_keeps_its_state_from_one_with_the_same_name() {
    for (folder, config) in [("team", "exclude: [team]\n"), (".infra", "")] {
        let vault = Vault::start();
        let repository = repository(&vault);
        repository
            .write(&format!("{folder}/countersign.yaml"), GIT)
            .write(&format!("{folder}/main.yaml"), policy("a", "read"))
            .commit();
        run(&repository, folder, "state init").exits(0);
        run(&repository, folder, "apply").exits(0);
        repository
            .write("countersign.yaml", format!("{GIT}{config}"))
            .declare(policy("a", "list"))
            .commit();
        repository
            .apply()
            .exits(1)
            .says(&format!("the project in the folder `{folder}` has the name `default` too"));
        assert!(vault.text("sys/policies/acl/a", "/policy").contains("read"));
        run(&repository, folder, "apply").exits(0).says("nothing to apply");
    }
}

#[test]
fn an_object_has_one_owner_in_a_cluster() {
    let (vault, elsewhere) = (Vault::start(), Vault::start());
    let repository = repository(&vault);
    add(&repository, "a", &(policy("shared", "read") + &mount("kv", "kv")));
    run(&repository, "a", "apply").exits(0);
    let conflict = "which the project `a` manages";
    // Another spelling, and another key, make no difference.
    let key_of_a = repository.var("COUNTERSIGN_STATE_KEY");
    repository.new_key();
    add(&repository, "b", &policy("Shared", "list").replace("policies/acl", "policy"));
    run(&repository, "b", "apply")
        .exits(1)
        .says(&format!("would overwrite sys/policies/acl/shared, {conflict}"))
        .says("main.yaml:2");
    assert!(vault.text("sys/policies/acl/shared", "/policy").contains("read"));

    // Before its first apply, a job without Vault cannot tell which cluster the project is for.
    let offline =
        Project::cloned(&repository.git(&["remote", "get-url", "origin"]), "countersign-state");
    offline
        .write("countersign.yaml", repository.read("b/countersign.yaml"))
        .declare(policy("shared", "list"));
    offline.run(&["plan"]).exits(0).says("if both projects use the same Vault");
    repository.write("b/main.yaml", "path: kv/mine\ndata: {a: b}\n");
    run(&repository, "b", "apply").exits(0);
    offline.run(&["plan", "--target", "sys/policies/acl/shared"]).exits(1).says(conflict);

    repository
        .set("COUNTERSIGN_STATE_KEY", &key_of_a)
        .write("a/main.yaml", policy("shared", "read"));
    run(&repository, "a", "apply")
        .exits(1)
        .says("would be deleted with kv/mine, which the project `b` manages");

    repository.set("VAULT_ADDR", &elsewhere.address).set("VAULT_TOKEN", &elsewhere.token);
    add(&repository, "c", &policy("shared", "list"));
    run(&repository, "c", "apply").exits(0);
    repository.write("c/main.yaml", policy("other", "list")).commit();
    run(&repository, "c", "apply").exits(0);
    assert!(
        vault.has("kv/mine")
            && vault.has("sys/policies/acl/shared")
            && !elsewhere.has("sys/policies/acl/shared")
    );
}

#[test]
fn of_two_projects_that_create_one_object_at_once_the_later_fails() {
    let vault = Vault::start();
    let repository = repository(&vault);
    add(&repository, "a", &policy("shared", "read"));
    add(&repository, "b", &policy("shared", "list"));
    // Project `a` applies after `b` has read the state branch, and before `b` takes its lock.
    let mut first = repository.command(&["-C", "a", "apply"]);
    first.env("VAULT_ADDR", &vault.address);
    let first = std::sync::Mutex::new(Some(first));
    vault.proxy.intercept(move |request, pass| {
        let first = first.lock().unwrap().take_if(|_| request.path().ends_with("seal-status"));
        if let Some(mut first) = first {
            Run::of(&mut first).exits(0);
        }
        pass()
    });
    run(&repository, "b", "apply").exits(1).says("which the project `a` manages");
    assert!(vault.text("sys/policies/acl/shared", "/policy").contains("read"));
    run(&repository, "a", "plan --detailed-exitcode").exits(0);
}

#[test]
fn a_renamed_project_keeps_its_state_and_its_history() {
    for store in ["git", "local"] {
        let vault = Vault::start();
        let project = repository(&vault);
        let name = |name: &str| {
            project.write("countersign.yaml", format!("name: {name}\nstate: {{store: {store}}}\n"))
        };
        name("old")
            .module("app", project.file_module("app"))
            .declare(workspace("app", "") + TOKEN)
            .commit();
        project.run(&["state", "init"]).exits(0);
        project.apply().exits(0);
        let writes = project.log().len();

        name("new");
        for command in [&["plan"][..], &["apply"], &["state", "init"], &["doctor"]] {
            project.run(command).exits(1).says("state rename --from old");
        }
        project
            .run(&["state", "rename", "--from", "older"])
            .exits(1)
            .says("it has the state of `old`");
        project.run(&["state", "rename", "--from", "old"]).exits(0);
        project.forbid_tofu().apply().exits(0).says("nothing to apply");
        assert_eq!((vault.count("auth/token/accessors"), project.log().len()), (2, writes + 1));
        project.run(&["state", "verify"]).exits(0);
        name("old").apply().exits(1).says("was renamed to `new`");
        project.run(&["state", "rename", "--from", "new"]).exits(0);
        project.run(&["state", "verify"]).exits(0);
        name("another").run(&["state", "init", "--new"]).exits(0);
    }
}

#[test]
fn missing_state_names_the_projects_that_the_branch_has() {
    let vault = Vault::start();
    let repository = repository(&vault);
    add(&repository, "a", TOKEN);
    repository.write("b/countersign.yaml", format!("name: b\n{GIT}")).write("b/main.yaml", TOKEN);
    run(&repository, "b", "apply")
        .exits(1)
        .says("it has the state of `a`")
        .says("state rename --from OLD_NAME");
    run(&repository, "b", "state rename --from a")
        .exits(1)
        .says("`a` is the project in the folder `a`");
}

#[test]
fn a_project_that_is_renamed_and_moved_at_once_does_not_start_anew() {
    let vault = Vault::start();
    let repository = repository(&vault);
    add(&repository, "a", TOKEN);
    run(&repository, "a", "apply").exits(0);
    repository.git(&["mv", "a", "b"]);
    repository.edit("b/countersign.yaml", "name: a", "name: b").commit();
    for command in ["plan", "state init", "apply"] {
        run(&repository, "b", command).exits(1).says("state rename --from a");
    }
    // A project with other manifests has nothing to do with it.
    add(&repository, "c", &policy("c", "read"));
    run(&repository, "b", "state rename --from a").exits(0);
    run(&repository, "b", "apply").exits(0);
    assert_eq!(vault.count("auth/token/accessors"), 2);
}

#[test]
fn a_moved_and_renamed_project_is_recognised_by_a_workspace_that_is_renamed_too() {
    let vault = Vault::start();
    let repository = repository(&vault);
    repository.module("a/app", repository.file_module("app"));
    add(&repository, "a", &workspace("app", ""));
    run(&repository, "a", "apply").exits(0);
    repository.git(&["mv", "a", "b"]);
    repository
        .edit("b/countersign.yaml", "name: a", "name: b")
        .write("b/main.yaml", workspace_of("shop", "source: ./app", "renamedFrom: app"))
        .commit();
    for command in ["plan", "state init", "apply"] {
        run(&repository, "b", command).exits(1).says("its manifests were last applied as");
    }
    run(&repository, "b", "state rename --from a").exits(0);
    run(&repository, "b", "apply").exits(0).lacks("created");
    run(&repository, "b", "plan --detailed-exitcode").exits(0);
    assert!(repository.in_cloud("app").is_some());
}

#[test]
fn state_that_a_project_left_behind_under_an_old_name_owns_nothing() {
    let vault = Vault::start();
    let repository = repository(&vault);
    let both = policy("edited", "read") + &policy("removed", "read");
    add(&repository, "a", &both);
    run(&repository, "a", "apply").exits(0);
    // Countersign 0.1 compared no projects, so its users may have applied the same objects under a new
    // name. Hiding the old state for that apply gives the same branch.
    let branch =
        Project::cloned(&repository.git(&["remote", "get-url", "origin"]), "countersign-state");
    let rewrite = |command: &[&str]| {
        branch.git(&["pull", "--quiet", "origin", "countersign-state"]);
        branch.git(command);
        branch.commit();
        branch.git(&["push", "--quiet", "origin", "HEAD:countersign-state"]);
    };
    let applied = branch.git(&["rev-parse", "HEAD"]);
    rewrite(&["rm", "-r", "a"]);
    repository.edit("a/countersign.yaml", "name: a", "name: b").commit();
    run(&repository, "a", "state init").exits(0);
    run(&repository, "a", "apply").exits(0);
    rewrite(&["checkout", &applied, "a"]);

    repository.write("a/main.yaml", policy("edited", "list")).commit();
    run(&repository, "a", "apply").exits(0);
    assert!(vault.text("sys/policies/acl/edited", "/policy").contains("list"));
    assert!(!vault.has("sys/policies/acl/removed"));
}

#[test]
fn a_mount_is_not_deleted_with_the_ca_of_another_project() {
    let vault = Vault::start();
    let repository = repository(&vault);
    add(&repository, "a", &(policy("a", "read") + &mount("pki", "pki")));
    add(
        &repository,
        "b",
        "path: pki/root/generate/internal\ndata: {common_name: Root, key_type: ec}",
    );
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0);
    }
    repository.write("a/main.yaml", policy("a", "read"));
    run(&repository, "a", "apply")
        .exits(1)
        .says("would be deleted with pki/root/generate/internal, which the project `b` manages");
    assert_eq!(vault.count("pki/issuers"), 1);
}

#[test]
fn a_role_is_not_deleted_with_the_secret_id_of_another_project() {
    let vault = Vault::start();
    let repository = repository(&vault);
    let methods = "---\npath: sys/auth/ar\ndata: {type: approle}\n---\npath: sys/auth/ldap\ndata: {type: ldap}\n";
    let role = |name: &str| format!("---\npath: auth/ar/role/{name}\ndata: {{token_ttl: 1h}}\n");
    let group =
        |name: &str| format!("---\npath: auth/ldap/groups/{name}\ndata: {{policies: [p]}}\n");
    add(&repository, "a", &(methods.to_owned() + &role("web") + &role("we") + &group("x")));
    add(&repository, "b", &(group("x/y") + "---\npath: auth/ar/role/Web/secret-id\ndata: {}\n"));
    for name in ["a", "b"] {
        run(&repository, name, "apply").exits(0);
    }
    // The role `we` and the group `x` only start like the other project's paths.
    repository.write("a/main.yaml", methods.to_owned() + &role("web"));
    run(&repository, "a", "apply").exits(0).says("2 applied");
    repository.write("a/main.yaml", methods);
    run(&repository, "a", "apply")
        .exits(1)
        .says("would be deleted with auth/ar/role/Web/secret-id, which the project `b` manages");
    assert_eq!(vault.count("auth/ar/role/web/secret-id"), 1);
    assert!(vault.has("auth/ldap/groups/x/y"));
}

#[test]
fn the_secret_with_a_workspaces_outputs_belongs_to_its_project() {
    let vault = Vault::start();
    let repository = repository(&vault);
    add(&repository, "b", &(mount("kv", "kv-v2") + &policy("b", "read")));
    run(&repository, "b", "apply").exits(0);
    repository.module("a/net", "output \"id\" { value = \"n-1\" }\n");
    add(&repository, "a", &workspace("net", "outputs: {secretName: net}"));
    repository.write(
        "a/countersign.yaml",
        format!("name: a\n{GIT}secrets: {{store: vault, mount: kv, prefix: ci}}\n"),
    );
    run(&repository, "a", "apply").exits(0);

    let owned = "kv/data/ci/net, which the project `a` manages";
    repository.write("b/secret.yaml", "path: kv/data/ci/net\ndata: {data: {id: other}}\n");
    run(&repository, "b", "apply").exits(1).says(&format!("would overwrite {owned}"));
    repository.remove("b/secret.yaml").write("b/main.yaml", policy("b", "read"));
    run(&repository, "b", "apply").exits(1).says(&format!("would be deleted with {owned}"));
    assert_eq!(vault.text("kv/data/ci/net", "/data/id"), "n-1");
}

#[test]
fn on_gitea_each_project_has_its_own_address_and_the_result_names_the_server() {
    let team = Team::new(Flavor::Gitea, "vault: {address: 'https://vault.example.test'}");
    team.laptop
        .run(&["-C", "prod", "init", "--forge", "gitea", "--name", "prod"])
        .exits(0)
        .says("the variable VAULT_ADDR_PROD");
    let workflow = team.laptop.read(".gitea/workflows/countersign-prod.yml");
    assert!(
        workflow.contains("vars.VAULT_ADDR_PROD }}")
            && workflow.contains("secrets.VAULT_TOKEN_PROD }}")
    );
    team.laptop.remove(".gitea");

    let pull = team.propose(|files| _ = files.write("prod/main.yaml", policy("p", "read")));
    team.assert_comment(
        pull,
        "plan",
        "changes nothing in this project. Other projects have comments",
    );
    team.push(pull, |files| _ = files.declare(policy("q", "read")));
    let server = &team.vault.proxy.url;
    team.merge_and_apply(pull)
        .exits(0)
        .says(&format!("VAULT_ADDR is {server} and `vault.address` is https://vault.example.test"));
    team.assert_comment(pull, "result", &format!(" to `{server}`"));
}
