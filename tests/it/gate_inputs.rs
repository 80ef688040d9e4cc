//! The property behind every approval: change any one input but a secret's value, and either the plan's
//! id changes, or the run is refused, or the requests to Vault and the runs of `tofu` are the same.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::support::server::Response;
use crate::support::*;

const API: &str = "tofu.stackngo.io/v1alpha1";

fn secret(name: &str) -> Value {
    json!({"name": name, "key": "key"})
}

/// Every file that users write, as applied.
fn files() -> Value {
    let provider = |name: &str| json!({"apiVersion": API, "kind": "Provider", "metadata": {"name": name}, "spec": {"type": "local", "envFrom": [{"envName": "ACCOUNT", "secretRef": secret(name)}]}});
    json!({
        "countersign": {"approval": {"vault": "manual"}, "secrets": {"store": "vault", "mount": "secret", "prefix": "ci"}, "state": {}, "vault": {"auth": {"method": "token"}}, "tofu": {"binary": "bin/tofu"}, "comment": {}, "variables": {"text": "applied"}},
        "component": {"apiVersion": "countersign/v1", "kind": "Component", "metadata": {"name": "c"}, "spec": {"parameters": {"name": {"default": "made"}}, "manifests": [{"path": "sys/policies/acl/<var:name>", "data": {"policy": "# <var:text> <file:text>"}}]}},
        "use": {"apiVersion": "countersign/v1", "kind": "Use", "metadata": {"name": "u"}, "spec": {"component": "c"}},
        "policy": {"name": "policy", "path": "sys/policies/acl/p", "data": {"policy": "# applied"}},
        "copy": {"name": "copy", "path": "secret/data/copy", "data": {"data": {"a": "applied", "b": "<secret:staging.key>"}}},
        "test": {"apiVersion": "countersign/v1", "kind": "AccessTest", "metadata": {"name": "t"}, "spec": {"tests": [{"path": "a", "only": []}]}},
        "staging": provider("staging"),
        "prod": provider("prod"),
        "app": {"apiVersion": API, "kind": "Workspace", "metadata": {"name": "app"}, "spec": {
            "module": {"source": "./app"}, "approval": "manual", "providers": [{"name": "staging"}], "vars": {"size": "applied"},
            "varsFrom": [{"secretRef": secret("staging"), "varName": "password"}], "outputs": {},
        }},
    })
}

/// One edit for each field of the config and of the manifests, by its place in [`files`].
fn edits(word: &str, other_vault: &str) -> Vec<(String, Value)> {
    let refresh = json!({"interval": "1h", "mode": "apply"});
    let table = json!({
        "countersign/edition": 2, "countersign/name": word, "countersign/paths": ["app"], "countersign/exclude": ["policy.yaml"],
        "countersign/state/store": "git", "countersign/state/branch": word, "countersign/state/remote": word, "countersign/state/committer": "A <a@example.test>",
        "countersign/approval/vault": "auto", "countersign/approval/removal": "auto", "countersign/approval/required": 2, "countersign/approval/approvers": [word],
        "countersign/secrets/store": "env", "countersign/secrets/mount": word, "countersign/secrets/prefix": "other",
        "countersign/vault/address": other_vault, "countersign/vault/namespace": word, "countersign/vault/refresh": refresh, "countersign/vault/concurrency": 1, "countersign/vault/rehearse": true,
        "countersign/vault/auth/method": "approle", "countersign/vault/auth/mount": word, "countersign/vault/auth/role": word, "countersign/vault/auth/audience": word,
        "countersign/tofu/binary": "tofu", "countersign/tofu/concurrency": 1, "countersign/comment/template": "app/main.tf",
        "policy/path": format!("sys/policies/acl/{word}"), "policy/name": word, "policy/data/policy": format!("# {word}"), "policy/namespace": word, "policy/revision": 1,
        "policy/dependencies": ["app"], "policy/ignore_failures": true, "policy/method": "GET", "policy/deletion_policy": "orphan",
        "copy/data/data/b": "<secret:prod.key>",
    });
    let of_workspaces = json!({
        "app/metadata/name": word, "app/metadata/labels": {"a": word}, "app/metadata/annotations": {"a": word}, "app/apiVersion": word, "app/kind": "Provider",
        "app/spec/module/source": "./bin", "app/spec/approval": "auto", "app/spec/providers": [{"name": "prod"}], "app/spec/vars/size": word,
        "app/spec/varsFrom": [{"secretRef": secret("prod"), "varName": "password"}], "app/spec/outputs/secretName": word, "app/spec/dependsOn": ["copy"],
        "app/spec/imports": [{"to": "terraform_data.it", "id": word}], "app/spec/refresh": refresh, "app/spec/deletionPolicy": "Destroy",
        "app/spec/allowDestroyImported": true, "app/spec/renamedFrom": word,
        "staging/spec/type": "random", "staging/spec/alias": word, "staging/spec/config": {"a": word}, "staging/spec/configFrom": [{"field": "a", "secretRef": secret("prod")}],
        "staging/spec/envFrom": [{"envName": "ACCOUNT", "secretRef": secret("prod")}], "staging/spec/oidc": {"audience": word, "tokenFileEnv": "TOKEN_FILE"},
    });
    let of_components = json!({
        "countersign/variables/text": word, "countersign/environments": {"dev": {"project": "default"}}, "policy/environments": [word],
        "component/spec/parameters/name/default": word, "component/spec/manifests": [], "use/spec/component": word, "use/spec/with": {"name": word}, "use/spec/forEach": [{}, {"name": word}],
    });
    let of_rules = json!({
        "countersign/approval/groups": {word: [word]}, "countersign/approval/owners": word, "test/spec/tests": [{"path": word, "only": []}], "test/spec/trusted": [word],
        "countersign/approval/rules": [{"name": word, "match": {"names": [word]}, "deny": word}], "countersign/approval/checks": [{"name": word, "run": ["true"]}],
    });
    let of_runs = json!({
        "app/spec/varFiles": ["size.tfvars"], "app/spec/files": ["text"], "app/spec/backend/keep": true, "app/spec/backend": "override",
        "app/spec/replace": [{"address": "terraform_data.it", "revision": 1}], "app/spec/timeout": "1h",
        "policy/rotate/every": "30d", "policy/rotate/before": "7d", "policy/rotate/overlap": "1h",
        "app/spec/workspaceName": word, "app/spec/volatile": ["terraform_data.it.triggers_replace"],
        "app/spec/tofu/binary": "terraform", "app/spec/tofu/version": "1.11.5", "app/spec/tofu/sha256": "a".repeat(64),
    });
    [table, of_workspaces, of_runs, of_components, of_rules]
        .into_iter()
        .flat_map(|table| table.as_object().unwrap().clone())
        .collect()
}

fn write_all(project: &Project, files: &Value) {
    for (name, document) in files.as_object().unwrap() {
        project.write(&format!("{name}.yaml"), document.to_string());
    }
}

fn write_binary(project: &Project, mark: &str) {
    project.install("wrapper", &format!("BINARY={mark} exec tofu \"$@\""));
    std::fs::create_dir_all(project.dir.join("bin")).unwrap();
    Run::of(
        tool("cp").arg(project.home.path().join("bin/wrapper")).arg(project.dir.join("bin/tofu")),
    )
    .exits(0);
}

/// A project with work waiting, and two Vaults that note each write and carry none out.
struct Rig {
    project: Project,
    files: Value,
    vaults: [Vault; 2],
    writes: Arc<Mutex<BTreeSet<String>>>,
}

impl Rig {
    fn new() -> Self {
        let (vaults, project) = ([Vault::start(), Vault::start()], Project::new());
        for (number, vault) in vaults.iter().enumerate() {
            for path in ["ci/staging", "ci/prod", "other/staging"] {
                vault.post(
                    &format!("secret/data/{path}"),
                    json!({"data": {"key": format!("{path}-{number}")}}),
                );
            }
        }
        // One token for both, so that only Countersign can tell them apart.
        vaults[1].post("auth/token/create", json!({"id": vaults[0].token, "policies": ["root"]}));
        project
            .set("VAULT_TOKEN", &vaults[0].token)
            .set("COUNTERSIGN_SECRET_STAGING__KEY", "from-env")
            .set("TRACE", &project.cloud());
        project.module("app", "variable \"size\" {}\nvariable \"password\" { sensitive = true }\noutput \"size\" { value = var.size }\nresource \"terraform_data\" \"it\" {\n  triggers_replace = var.size\n  provisioner \"local-exec\" { command = \"echo ${var.size} ${var.password} $ACCOUNT $BINARY $TF_VAR_size >> $TRACE\" }\n}\n");
        write_binary(project.write("text", "usual").write("size.tfvars", "size = 9"), "usual");
        let mut files = files();
        files["countersign"]["vault"]["address"] = json!(vaults[0].proxy.url);
        write_all(&project, &files);
        project.approve().exits(0);
        let files: Value =
            serde_json::from_str(&files.to_string().replace("applied", "approved")).unwrap();
        write_all(&project, &files);

        let writes = Arc::new(Mutex::new(BTreeSet::<String>::new()));
        for (number, vault) in vaults.iter().enumerate() {
            let writes = writes.clone();
            vault.proxy.intercept(move |request, pass| {
                // A read would show that the write was not carried out.
                let own = format!("{} ", request.path());
                if request.method == "GET"
                    && writes.lock().unwrap().iter().any(|write| write.contains(&own))
                {
                    return Response::json(403, json!({"errors": ["permission denied"]}));
                }
                if request.method == "GET" || request.path().ends_with("capabilities-self") {
                    return pass();
                }
                let namespace = request.header("x-vault-namespace");
                writes.lock().unwrap().insert(format!(
                    "{number} {} {namespace}{} {}",
                    request.method,
                    request.path(),
                    request.json()
                ));
                Response::bytes(204, "")
            });
        }
        Self { project, files, vaults, writes }
    }

    fn copy(&self) -> Project {
        let copy = Project::new();
        Run::of(tool("cp").arg("-a").arg(self.project.dir.join(".")).arg(&copy.dir)).exits(0);
        copy.copy_vars(&self.project, &["VAULT_", "COUNTERSIGN_", "TRACE"]);
        copy
    }

    /// What `apply --approve id` does in `project`: its writes to Vault, and what `tofu` ran.
    fn effects(&self, project: &Project, id: &str) -> BTreeSet<String> {
        std::fs::write(self.project.cloud(), "").unwrap();
        project.run(&["apply", "--approve", id]);
        let mut effects = std::mem::take(&mut *self.writes.lock().unwrap());
        effects.extend(self.project.read(self.project.cloud()).lines().map(str::to_owned));
        effects
    }
}

#[test]
fn no_single_input_changes_what_an_approved_plan_does() {
    let rig = Rig::new();
    let id = rig.project.plan_id();
    let approved = rig.effects(&rig.copy(), &id);
    assert_eq!(approved.len(), 5, "three resources, the outputs and the module: {approved:#?}");

    let mut random = fastrand::Rng::with_seed(11);
    let word: String = (0..8).map(|_| random.lowercase()).collect();
    let mut same = 0;
    let mut check = |what: &str, project: &Project| {
        let effects = rig.effects(project, &id);
        assert!(
            effects.is_empty() || effects == approved,
            "{what}: {effects:#?}\n{}",
            project.transcript.borrow()
        );
        same += usize::from(effects == approved);
    };
    for (place, value) in edits(&word, &rig.vaults[1].proxy.url) {
        let (project, mut files) = (rig.copy(), rig.files.clone());
        *place.split('/').fold(&mut files, |parent, key| &mut parent[key]) = value;
        write_all(&project, &files);
        check(&place, &project);
    }
    for (name, value) in [
        ("VAULT_ADDR", &rig.vaults[1].proxy.url),
        ("BAO_ADDR", &rig.vaults[1].proxy.url),
        ("VAULT_NAMESPACE", &word),
        ("TF_VAR_size", &word),
        ("TF_CLI_ARGS_plan", &"-destroy".into()),
        ("ACCOUNT", &word),
    ] {
        check(name, rig.copy().set(name, value));
    }
    check("the module", rig.copy().edit("app/main.tf", "echo", "echo other"));
    check("an included file", rig.copy().write("text", "edited"));
    let project = rig.copy();
    write_binary(&project, "edited");
    check("the binary", &project);
    assert!(same >= 15, "the edits that cannot matter must reach the apply: {same}");
}

/// A new field cannot be added without saying above what it does to an approval.
#[test]
fn the_edits_cover_every_field() {
    fn fields(schema: &Value, depth: usize, found: &mut BTreeSet<String>) {
        let options = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array());
        for option in
            options.flatten().chain(["then", "else"].iter().filter_map(|key| schema.get(key)))
        {
            fields(option, depth, found);
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            found.insert(name.clone());
            if depth > 0 && !["module", "refresh", "oidc"].contains(&name.as_str()) {
                fields(field, depth - 1, found);
            }
        }
    }
    let mut known = BTreeSet::new();
    for name in ["config", "manifests"] {
        fields(&Project::new().run(&["schema", name]).json(), 2, &mut known);
    }
    assert!(known.len() > 50, "{known:?}");
    let edited: BTreeSet<String> =
        edits("x", "").iter().flat_map(|(place, _)| place.split('/').map(str::to_owned)).collect();
    assert_eq!(known.difference(&edited).collect::<Vec<_>>(), [""; 0]);
}
