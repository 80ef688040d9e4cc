//! JSON Schemas for editors. The loader does not use them; a test holds the two to the same fields.

use serde_json::{Value, json};

fn described(mut schema: Value, description: &str) -> Value {
    schema["description"] = description.into();
    schema
}

/// A field whose name ends in `!` is required.
fn object<const N: usize>(fields: [(&str, Value, &str); N]) -> Value {
    let required: Vec<&str> =
        fields.iter().filter_map(|(name, ..)| name.strip_suffix('!')).collect();
    let mut schema = json!({"type": "object", "additionalProperties": false, "required": required});
    for (name, field, description) in fields {
        schema["properties"][name.trim_end_matches('!')] = described(field, description);
    }
    schema
}

fn of_type(name: &str) -> Value {
    json!({"type": name})
}

fn text() -> Value {
    json!({"type": ["string", "number"]})
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn choice(choices: &[&str]) -> Value {
    json!({"enum": choices})
}

fn count(most: u64) -> Value {
    json!({"type": "integer", "minimum": 1, "maximum": most})
}

fn plain_name() -> Value {
    json!({"type": "string", "pattern": "^[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?$"})
}

fn named(description: &str) -> Value {
    object([("name!", text(), description)])
}

fn secret_ref() -> (&'static str, Value, &'static str) {
    (
        "secretRef!",
        object([("name!", text(), "The secret."), ("key!", text(), "One of its keys.")]),
        "A value from the secret store.",
    )
}

fn refresh() -> (&'static str, Value, &'static str) {
    let fields = object([
        ("interval!", text(), "At least `1m`; like `30m`, `1h` or `7d`."),
        (
            "mode",
            choice(&["plan", "apply"]),
            "`plan` only reports drift, and `apply` repairs it too.",
        ),
    ]);
    ("refresh", fields, "How often to look for drift.")
}

fn resource() -> Value {
    object([
        ("path!", of_type("string"), "The API path after /v1/."),
        (
            "data",
            of_type("object"),
            "The request's body; required unless `method` is GET. A value that is exactly `<name:key>` is a template.",
        ),
        (
            "name",
            text(),
            "Unique among resources and Workspaces. By default, the namespace and the path.",
        ),
        ("namespace", text(), "Vault's namespace."),
        (
            "revision",
            json!({"type": "integer", "minimum": 0}),
            "Raise it to send the request again.",
        ),
        ("dependencies", list(text()), "Resources or Workspaces that come first."),
        ("ignore_failures", of_type("boolean"), "A failure is shown, and the rest goes on."),
        (
            "method",
            choice(&["POST", "GET", "post", "get"]),
            "GET reads the path at apply, for templates.",
        ),
        (
            "deletion_policy",
            choice(&["delete", "orphan"]),
            "With `orphan`, removing the manifest leaves the object in Vault.",
        ),
    ])
}

fn kinded(kind: &str, spec: Value) -> Value {
    let metadata = object([
        ("name!", plain_name(), "Its name."),
        ("labels", of_type("object"), "Not used."),
        ("annotations", of_type("object"), "Not used."),
    ]);
    object([
        ("apiVersion!", choice(&[super::manifest::API_VERSION]), "The format's version."),
        ("kind!", choice(&[kind]), "What this declares."),
        ("metadata!", metadata, "Its name."),
        ("spec!", spec, "Its settings."),
    ])
}

fn workspace() -> Value {
    let module = object([
        ("source!", of_type("string"), "`oci://host/name`, or `./folder` from the project's root."),
        ("tag", text(), "The version to follow; `latest` by default."),
        ("digest", of_type("string"), "A fixed version, in the place of `tag`."),
        (
            "pullSecretRef",
            named("A secret with the keys `username` and `password`."),
            "The registry's login.",
        ),
    ]);
    let variable = object([
        ("secretRef", secret_ref().1, secret_ref().2),
        (
            "workspaceOutputRef",
            object([
                ("name!", text(), "The parent Workspace."),
                ("output!", text(), "One of its outputs."),
            ]),
            "A value from another Workspace.",
        ),
        ("varName", text(), "The variable, if it is not named after the key or output."),
        ("default", json!({}), "Stands in while planning. It is never applied."),
    ]);
    let import = object([
        ("to!", text(), "An address in the module."),
        ("id", text(), "The resource's id."),
        ("idFrom", object([secret_ref()]), "The id, from a secret."),
    ]);
    object([
        ("module!", module, "The OpenTofu module."),
        ("providers", list(named("A Provider.")), "The Providers to use."),
        ("dependsOn", list(named("A Workspace or a Vault resource.")), "What comes first."),
        ("vars", of_type("object"), "Values for the module's variables."),
        ("varsFrom", list(variable), "Variables from secrets and outputs."),
        ("imports", list(import), "Existing resources to adopt."),
        (
            "outputs",
            object([("secretName", text(), "`NAME-outputs` by default.")]),
            "Where the outputs go.",
        ),
        refresh(),
        (
            "approval",
            choice(&["auto", "manual"]),
            "`manual` holds a plan that has changes until it is approved.",
        ),
        (
            "deletionPolicy",
            choice(&["Orphan", "Destroy"]),
            "What removing the manifest does to the resources.",
        ),
        (
            "allowDestroyImported",
            of_type("boolean"),
            "Lets `Destroy` go ahead although there are `imports`.",
        ),
        ("renamedFrom", plain_name(), "The Workspace's old name."),
    ])
}

fn provider() -> Value {
    object([
        ("type!", text(), "The provider's local name in the module."),
        ("alias", text(), "Its alias."),
        ("config", of_type("object"), "Arguments for its `provider` block."),
        (
            "configFrom",
            list(object([
                ("field!", text(), "The argument; dots lead into nested blocks."),
                secret_ref(),
            ])),
            "Arguments from secrets.",
        ),
        (
            "envFrom",
            list(object([("envName!", text(), "The variable."), secret_ref()])),
            "Environment variables from secrets.",
        ),
        (
            "oidc",
            object([
                ("audience!", text(), "The token's audience."),
                ("tokenFileEnv!", text(), "The variable that gets the file's path."),
            ]),
            "The CI's identity token, in a file.",
        ),
    ])
}

fn document(title: &str, mut schema: Value) -> Value {
    (schema["$schema"], schema["title"]) =
        ("http://json-schema.org/draft-07/schema#".into(), title.into());
    schema
}

/// Chosen by `kind`, so that an editor reports the one mistake and not three mismatches.
pub fn manifests() -> Value {
    let is = |kind: &str| json!({"required": ["kind"], "properties": {"kind": {"const": kind}}});
    let mut resource = resource();
    resource["if"] =
        json!({"required": ["method"], "properties": {"method": {"pattern": "^[Gg]"}}});
    resource["else"] = json!({"required": ["data"]});
    let others =
        json!({"if": is("Provider"), "then": kinded("Provider", provider()), "else": resource});
    document(
        "Countersign manifest",
        json!({"if": is("Workspace"), "then": kinded("Workspace", workspace()), "else": others}),
    )
}

pub fn config() -> Value {
    let method = choice(&["token", "jwt", "approle"]);
    let login = object([
        ("method!", method.clone(), "How to log in."),
        ("mount", text(), "The auth method's path."),
        ("role", text(), "The JWT role."),
        ("audience", text(), "The audience to ask the CI for."),
    ]);
    let state = object([
        ("store", choice(&["local", "git", "artifact"]), "CI refuses `local`."),
        ("branch", text(), "`countersign-state` by default."),
        ("remote", text(), "`origin` by default."),
    ]);
    let approval = object([
        ("vault", choice(&["auto", "destructive", "manual"]), "Which Vault changes need approval."),
        (
            "removal",
            choice(&["auto", "manual"]),
            "Whether removing a Workspace that has resources needs it.",
        ),
        ("required", count(256), "How many approvals."),
        ("approvers", list(text()), "User names. Empty means anyone with write access."),
    ]);
    let secrets = object([
        ("store", choice(&["env", "vault"]), "Variables, or a KV version 2 engine."),
        ("mount", text(), "That engine's path."),
        ("prefix", text(), "A folder in it."),
    ]);
    let vault = object([
        ("address", of_type("string"), "VAULT_ADDR wins over it."),
        ("namespace", text(), "VAULT_NAMESPACE wins over it."),
        ("auth", json!({"anyOf": [method, login]}), "How to log in."),
        refresh(),
        ("concurrency", count(256), "Requests at once."),
    ]);
    let fields = object([
        ("name", plain_name(), "Tells projects in one repository apart."),
        ("paths", list(text()), "Where manifests are looked for."),
        ("exclude", list(text()), "Patterns as in .gitignore."),
        ("state", state, "Where the state is kept."),
        ("approval", approval, "What is gated, and who approves."),
        ("secrets", secrets, "Where secrets are read."),
        ("vault", vault, "The server, and the Vault unit."),
        (
            "tofu",
            object([
                ("binary", text(), "The command."),
                ("concurrency", count(256), "Workspaces at once."),
            ]),
            "OpenTofu.",
        ),
        (
            "comment",
            object([("template", text(), "A MiniJinja file that lays out the plan comment.")]),
            "The plan comment.",
        ),
    ]);
    document("countersign.yaml", fields)
}
