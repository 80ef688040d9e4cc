//! A Workspace: an OpenTofu module and its inputs.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::module::module_source;
use crate::base::error::Place;
use crate::input::shapes::{
    self, APPROVAL_MODE, Mention, NON_EMPTY, identifier, plain_name, secret_ref,
};
use crate::input::yaml::{
    Choice, Flag, Json, List, Node, Object, Shape, ShapeExt, Slot, Text, mapping, section,
};
use crate::model::ids::NodeName;
use crate::model::settings::{ApprovalMode, DeletionPolicy, RefreshSetting, SecretRef};
use crate::model::sources::{Import, ImportId, Module, Origin};

#[derive(Clone, Debug)]
pub struct Workspace {
    pub name: NodeName,
    pub spec: Spec,
    pub place: Place,
    pub module_place: Place,
    /// Of each key of `vars`.
    variable_places: BTreeMap<String, Place>,
}

mapping! {
    /// `workspace::stored::spec` has the part of it that the state keeps.
    #[derive(Clone, Debug)]
    pub struct Spec {
        /// The OpenTofu module.
        module: Module = module_source().required(),
        /// The Providers to use.
        providers: Vec<Mention> = mentions().or_default(),
        /// The Workspaces and Vault resources that come first.
        depends_on as "dependsOn": Vec<Mention> = mentions().or_default(),
        /// Values for the module's variables.
        vars: Map<String, Value> = Object.or_default(),
        /// Variables from secrets and outputs.
        vars_from as "varsFrom": BTreeMap<String, VarSource> =
            List(section().then(variable)).then(by_variable).or_default(),
        /// Existing resources to adopt.
        imports: Vec<Import> = List(section().then(import)).or_default(),
        /// Where the outputs go.
        outputs: OutputsSpec = section().or_empty(),
        /// How often to look for drift.
        refresh: Option<RefreshSetting> = shapes::refresh().optional(),
        /// With `manual`, a plan that has changes waits for approval.
        approval: ApprovalMode = APPROVAL_MODE.or_default(),
        /// What removing the manifest does to the resources.
        deletion_policy as "deletionPolicy": DeletionPolicy = Choice(&DELETION_POLICIES).or_default(),
        /// Lets `Destroy` go ahead although there are `imports`.
        allow_destroy_imported as "allowDestroyImported": bool = Flag.or(false),
        /// The Workspace's old name.
        renamed_from as "renamedFrom": Option<NodeName> =
            plain_name().then(|name, _| Some(NodeName::new(name))).optional(),
    }
}

const DELETION_POLICIES: [(&str, DeletionPolicy); 2] =
    [("Orphan", DeletionPolicy::Orphan), ("Destroy", DeletionPolicy::Destroy)];

mapping! {
    #[derive(Clone, Debug)]
    pub struct OutputsSpec {
        /// `NAME-outputs` by default.
        secret_name as "secretName": Option<String> = shapes::secret_name().optional(),
    }
}

mapping! {
    struct Named {
        /// Its name.
        name: String = Text.required(),
    }
}

mapping! {
    struct VariableFields {
        /// A value from the secret store.
        secret as "secretRef": Option<SecretRef> = secret_ref().optional(),
        /// A value from another Workspace.
        output as "workspaceOutputRef": Option<OutputRef> = section().optional(),
        /// The variable, if it is not named after the key or output.
        name as "varName": Option<String> = identifier().optional(),
        /// Stands in while planning. It is never applied.
        default: Option<Value> = Json.optional(),
    }
}

mapping! {
    struct OutputRef {
        /// The parent Workspace.
        name: String = Text.required(),
        /// One of its outputs.
        output: String = Text.required(),
    }
}

mapping! {
    struct ImportFields {
        /// An address in the module.
        to: String = Text.required(),
        /// The resource's id.
        id: Option<String> = NON_EMPTY.optional(),
        /// The id, from a secret.
        id_from as "idFrom": Option<IdFrom> = section().optional(),
    }
}

mapping! {
    struct IdFrom {
        /// A value from the secret store.
        secret as "secretRef": SecretRef = secret_ref().required(),
    }
}

/// Where one variable's value comes from.
#[derive(Clone, Debug)]
pub struct VarSource {
    pub from: Origin,
    /// Stands in while planning. It is never applied.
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
    /// The secrets that variables and imports read. Those of Providers and of the registry are not among them.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        let variables = self.vars_from.values().filter_map(|source| match &source.from {
            Origin::Secret(secret) => Some(secret),
            Origin::Output { .. } => None,
        });
        variables.chain(self.imports.iter().filter_map(|import| match &import.id {
            ImportId::Secret(secret) => Some(secret),
            ImportId::Literal(_) => None,
        }))
    }
}

fn mentions() -> impl Shape<Value = Vec<Mention>> {
    List(section().then(|Named { name }, slot| Some(Mention::at(name, slot))))
}

/// An item of `varsFrom`: the variable's name, at the place where a duplicate is reported, and its source.
fn variable(fields: VariableFields, slot: Slot<'_>) -> Option<(Mention, VarSource)> {
    slot.exactly_one_of("secretRef", "workspaceOutputRef")?;
    let (own_name, from) = match (fields.secret, fields.output) {
        (Some(secret), _) => (secret.key.clone(), Origin::Secret(secret)),
        (None, Some(OutputRef { name, output })) => {
            (output.clone(), Origin::Output { workspace: name, output })
        }
        (None, None) => return None,
    };
    // `default: null` is a default too.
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
