//! A Workspace: an OpenTofu module and its inputs.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Map, Value};

use super::module::module_source;
use super::runtime::{BACKEND, tofu_choice, workspace_name};
use crate::base::error::Place;
use crate::input::shapes::{
    self, GATE_MODE, Mention, NON_EMPTY, identifier, plain_name, secret_ref,
};
use crate::input::yaml::{
    Choice, Count, Flag, Json, List, Node, Object, Shape, ShapeExt, Slot, Text, mapping, section,
};
use crate::model::ids::NodeName;
use crate::model::settings::{DeletionPolicy, GateMode, RefreshSetting, SecretRef};
use crate::model::sources::{Backend, Import, ImportId, Module, Origin, TofuChoice};

#[derive(Clone, Debug)]
pub struct Workspace {
    pub name: NodeName,
    pub spec: Spec,
    pub place: Place,
    pub module_place: Place,
    /// Where each key of `vars` is written.
    variable_places: BTreeMap<String, Place>,
}

mapping! {
    /// A Workspace's `spec`. The part that the state stores is in `workspace::stored::spec`.
    #[derive(Clone, Debug)]
    pub struct Spec {
        /// The OpenTofu module.
        module: Module = module_source().required(),
        /// The Providers to use.
        providers: Vec<Mention> = mentions().or_default(),
        /// The Workspaces and Vault resources to apply before this Workspace.
        depends_on as "dependsOn": Vec<Mention> = mentions().or_default(),
        /// Values for the module's variables.
        vars: Map<String, Value> = Object.or_default(),
        /// Variables whose values come from secrets or from other Workspaces' outputs.
        vars_from as "varsFrom": BTreeMap<String, VarSource> =
            List(section().then(variable)).then(by_variable).or_default(),
        /// Files with values for variables, from the project's root. A later file wins, and `vars` and
        /// `varsFrom` win over all.
        var_files as "varFiles": Vec<Mention> = paths().or_default(),
        /// Further files that are inputs of the module: paths or globs, from the project's root.
        files: Vec<Mention> = paths().or_default(),
        /// With `keep`, the state stays in the module's own backend. With `override`, Countersign keeps it.
        backend: Option<Backend> = BACKEND.optional(),
        /// What `terraform.workspace` says; `default` by default.
        workspace_name as "workspaceName": Option<String> = Text.then(workspace_name).optional(),
        /// Which `tofu` runs the module.
        tofu: TofuChoice = tofu_choice().or_default(),
        /// The attributes that differ in every plan, such as `terraform_data.build.input`. An approval
        /// covers any value of them.
        volatile: Vec<Mention> = List(Text.then(attribute)).or_default(),
        /// Resources to replace although nothing about them has changed, once for each `revision`.
        replace: BTreeMap<String, Replacement> = List(section().then(replacement)).then(by_address).or_default(),
        /// How long one `tofu` command may run before it is interrupted, such as `30m`. No limit by default.
        timeout: Option<u64> = shapes::seconds(1).optional(),
        /// Existing resources to import.
        imports: Vec<Import> = List(section().then(import)).or_default(),
        /// Where the module's outputs are published.
        outputs: OutputsSpec = section().or_empty(),
        /// How often to look for drift.
        refresh: Option<RefreshSetting> = shapes::refresh().optional(),
        /// With `manual`, a plan that has changes waits for approval. With `destructive`, only one that
        /// deletes or replaces a resource does.
        approval: GateMode = GATE_MODE.or(GateMode::Auto),
        /// What removing the manifest does to the resources.
        deletion_policy as "deletionPolicy": DeletionPolicy =
            Choice(&DELETION_POLICIES).or_default(),
        /// Allows `deletionPolicy: Destroy` to destroy a Workspace that has `imports`.
        allow_destroy_imported as "allowDestroyImported": bool = Flag.or(false),
        /// The Workspace's previous name. Set it to rename the Workspace without recreating
        /// anything.
        renamed_from as "renamedFrom": Option<NodeName> =
            plain_name().then(|name, _| Some(NodeName::new(name))).optional(),
    }
}

const DELETION_POLICIES: [(&str, DeletionPolicy); 2] =
    [("Orphan", DeletionPolicy::Orphan), ("Destroy", DeletionPolicy::Destroy)];

mapping! {
    #[derive(Clone, Debug)]
    pub struct OutputsSpec {
        /// The name of the secret that the outputs are published as; `NAME-outputs` by default.
        secret_name as "secretName": Option<String> = shapes::secret_name().optional(),
    }
}

mapping! {
    struct Named {
        /// The name of the manifest that this refers to.
        name: String = Text.required(),
    }
}

mapping! {
    struct VariableFields {
        /// A value from the secret store.
        secret as "secretRef": Option<SecretRef> = secret_ref().optional(),
        /// An output of another Workspace.
        output as "workspaceOutputRef": Option<OutputRef> = section().optional(),
        /// The variable's name. By default, the name of the key or the output.
        name as "varName": Option<String> = identifier().optional(),
        /// A placeholder for planning while the real value is unknown. It is never applied.
        default: Option<Value> = Json.optional(),
    }
}

mapping! {
    struct OutputRef {
        /// The name of the Workspace that has the output.
        name: String = Text.required(),
        /// The output's name.
        output: String = Text.required(),
    }
}

mapping! {
    struct ImportFields {
        /// The address of the resource in the module.
        to: String = Text.required(),
        /// The id of the existing resource.
        id: Option<String> = NON_EMPTY.optional(),
        /// Reads the id from a secret. Use it instead of `id`.
        id_from as "idFrom": Option<IdFrom> = section().optional(),
    }
}

mapping! {
    struct IdFrom {
        /// A value from the secret store.
        secret as "secretRef": SecretRef = secret_ref().required(),
    }
}

mapping! {
    struct ReplaceFields {
        /// The address of one instance of a resource, such as `random_pet.web[0]`.
        address: String = Text.required(),
        /// Increase this number to replace the resource again.
        revision: u64 = Count.required(),
    }
}

/// One item of `replace`, without its address.
#[derive(Clone, Debug)]
pub struct Replacement {
    pub revision: u64,
    pub place: Place,
}

/// Where one variable's value comes from.
#[derive(Clone, Debug)]
pub struct VarSource {
    pub from: Origin,
    /// A placeholder for planning while the real value is unknown. It is never applied.
    pub default: Option<Value>,
    place: Place,
}

impl Workspace {
    pub(super) fn read(slot: Slot<'_>, name: NodeName, place: Place) -> Option<Self> {
        let keys = slot.node.get("vars").map(Node::entries).unwrap_or_default().iter();
        Some(Self {
            spec: section().read(slot)?,
            module_place: slot.field("module").node.place.clone(),
            variable_places: keys
                .filter_map(|(key, _)| Some((key.text()?.to_owned(), key.place.clone())))
                .collect(),
            name,
            place,
        })
    }

    /// The name of the secret that the outputs are published as.
    pub fn outputs_secret(&self) -> String {
        self.spec.outputs.secret_name.clone().unwrap_or_else(|| format!("{}-outputs", self.name))
    }

    pub fn place_of_variable(&self, name: &str) -> &Place {
        let from_source = self.spec.vars_from.get(name).map(|source| &source.place);
        from_source.or(self.variable_places.get(name)).unwrap_or(&self.place)
    }
}

impl Spec {
    /// The secrets that variables, imports and the backend read. This leaves out Providers' secrets and the
    /// registry's pull secret.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        let variables = self.vars_from.values().filter_map(|source| match &source.from {
            Origin::Secret(secret) => Some(secret),
            Origin::Output { .. } => None,
        });
        let kept = self.backend.as_ref().and_then(Backend::kept);
        let of_backend = kept.into_iter().flat_map(|kept| kept.config_from.values());
        variables.chain(of_backend).chain(self.imports.iter().filter_map(
            |import| match &import.id {
                ImportId::Secret(secret) => Some(secret),
                ImportId::Literal(_) => None,
            },
        ))
    }
}

fn mentions() -> impl Shape<Value = Vec<Mention>> {
    List(section().then(|Named { name }, slot| Some(Mention::at(name, slot))))
}

fn paths() -> impl Shape<Value = Vec<Mention>> {
    List(Text.then(|path: String, slot| {
        if path.is_empty() || path.starts_with('/') || path.contains('\\') {
            return slot.reject(
                format!("`{path}` is not a path from the project's root"),
                "write it like `envs/prod.tfvars`, with `/` between folders",
            );
        }
        Some(Mention::at(path, slot))
    }))
}

fn attribute(name: String, slot: Slot<'_>) -> Option<Mention> {
    if name.starts_with("output.") || name.split('.').count() > 2 {
        return Some(Mention::at(name, slot));
    }
    slot.reject(
        format!("`volatile` names `{name}`, which is no attribute"),
        "write a resource's address and an attribute, like `terraform_data.build.input`",
    )
}

fn replacement(fields: ReplaceFields, slot: Slot<'_>) -> Option<(String, Replacement)> {
    const STEP: &str = r#"[\w&&\D][\w-]*\.[\w&&\D][\w-]*(\[(\d+|"([^"\\\n]|\\.)*")\])?"#;
    let (address, at) = (fields.address.trim(), slot.field("address"));
    let is_instance =
        Regex::new(&format!(r"^({STEP}\.)*{STEP}$")).is_ok_and(|pattern| pattern.is_match(address));
    if !is_instance {
        return at.reject(
            format!("`replace` names `{address}`, which is no managed resource's address"),
            r#"write it as a plan shows it, like `random_pet.web[0]` or `module.db.aws_instance.main["a"]`"#,
        );
    }
    let place = at.node.place.clone();
    Some((address.to_owned(), Replacement { revision: fields.revision, place }))
}

fn by_address(
    items: Vec<(String, Replacement)>,
    slot: Slot<'_>,
) -> Option<BTreeMap<String, Replacement>> {
    let mut all = BTreeMap::new();
    for (address, item) in items {
        if all.insert(address.clone(), item.clone()).is_some() {
            let message = format!("`replace` lists `{address}` twice");
            slot.reader.report_at(&item.place, message, "keep one item, and raise its `revision`");
        }
    }
    Some(all)
}

/// Reads one item of `varsFrom` into the variable's name and its source. The name has the position
/// at which to report a duplicate.
fn variable(fields: VariableFields, slot: Slot<'_>) -> Option<(Mention, VarSource)> {
    slot.exactly_one_of("secretRef", "workspaceOutputRef")?;
    let (own_name, from) = match (fields.secret, fields.output) {
        (Some(secret), _) => (secret.key.clone(), Origin::Secret(secret)),
        (None, Some(OutputRef { name, output })) => {
            (output.clone(), Origin::Output { workspace: name, output })
        }
        (None, None) => return None,
    };
    // A null field is read as absent, but `default: null` does set a default.
    let default = fields.default.or(slot.node.get("default").map(|_| Value::Null));
    let name = Mention::at(fields.name.unwrap_or(own_name), slot.field("varName"));
    Some((name, VarSource { from, default, place: slot.node.place.clone() }))
}

fn by_variable(
    items: Vec<(Mention, VarSource)>,
    slot: Slot<'_>,
) -> Option<BTreeMap<String, VarSource>> {
    let mut sources = BTreeMap::new();
    for (Mention { name, place }, source) in items {
        let is_in_vars = slot.parent.get("vars").is_some_and(|vars| vars.get(&name).is_some());
        if sources.insert(name.clone(), source).is_some() || is_in_vars {
            slot.reader.report_at(
                &place,
                format!("the variable `{name}` is set twice"),
                "keep one, or set `varName`",
            );
        }
    }
    Some(sources)
}

fn import(fields: ImportFields, slot: Slot<'_>) -> Option<Import> {
    slot.exactly_one_of("id", "idFrom")?;
    let id = fields
        .id
        .map(ImportId::Literal)
        .or(fields.id_from.map(|from| ImportId::Secret(from.secret)))?;
    Some(Import { to: fields.to, id })
}
