//! A Workspace: an OpenTofu module and its inputs.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Mention, identifier, secret_name};
use crate::base::error::Place;
use crate::input::config;
use crate::input::yaml::{Fields, Node, Reader};
use crate::model::ids::NodeName;
use crate::model::settings::{ApprovalMode, DeletionPolicy, RefreshSetting, SecretRef};

#[derive(Clone, Debug)]
pub struct Workspace {
    pub name: NodeName,
    pub spec: Spec,
    pub renamed_from: Option<NodeName>,
    pub place: Place,
    pub places: Places,
}

/// Where the parts of a spec stand, for problems found after loading.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub module: Place,
    pub providers: Vec<Mention>,
    pub depends_on: Vec<Mention>,
    pub variables: BTreeMap<String, Place>,
}

/// Saved in state with each apply, so its fields are part of the state format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub module: Module,
    pub providers: Vec<String>,
    pub depends_on: Vec<String>,
    pub vars: Map<String, Value>,
    /// By the variable that each one sets.
    pub vars_from: BTreeMap<String, VarSource>,
    pub imports: Vec<Import>,
    pub outputs_secret: Option<String>,
    pub refresh: Option<RefreshSetting>,
    pub approval: ApprovalMode,
    pub deletion_policy: DeletionPolicy,
    pub allow_destroy_imported: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Module {
    /// A folder, from the project's root.
    Local(String),
    Oci(OciModule),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OciModule {
    pub registry: String,
    pub repository: String,
    /// Empty for the package's top.
    pub subdirectory: String,
    /// A tag, or a digest (the only kind with a colon).
    pub version: String,
    pub pull_secret: Option<String>,
}

impl OciModule {
    pub fn is_pinned(&self) -> bool {
        self.version.contains(':')
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => f.write_str(path),
            Self::Oci(oci) => {
                let separator = if oci.is_pinned() { '@' } else { ':' };
                let slashes = if oci.subdirectory.is_empty() { "" } else { "//" };
                write!(
                    f,
                    "oci://{}/{}{slashes}{}{separator}{}",
                    oci.registry, oci.repository, oci.subdirectory, oci.version
                )
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VarSource {
    pub from: Origin,
    /// Stands in while planning. It is never applied.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub default: Option<Value>,
}

/// Keeps a null default apart from none.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Secret(SecretRef),
    Output { workspace: String, output: String },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret(secret) => write!(f, "<secret:{secret}>"),
            Self::Output { workspace, output } => write!(f, "<{workspace}:{output}>"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    pub to: String,
    pub id: ImportId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportId {
    Literal(String),
    Secret(SecretRef),
}

impl Workspace {
    pub fn outputs_secret(&self) -> String {
        self.spec.outputs_secret.clone().unwrap_or_else(|| format!("{}-outputs", self.name))
    }

    pub fn place_of_variable(&self, name: &str) -> &Place {
        self.places.variables.get(name).unwrap_or(&self.place)
    }

    pub(super) fn read(
        reader: &Reader<'_>,
        node: &Node,
        name: NodeName,
        place: Place,
    ) -> Option<Self> {
        let known = [
            "module",
            "providers",
            "dependsOn",
            "vars",
            "varsFrom",
            "imports",
            "outputs",
            "refresh",
            "approval",
            "deletionPolicy",
            "allowDestroyImported",
            "renamedFrom",
        ];
        let fields = reader.fields(node, "a Workspace's spec", &known)?;
        let mut places = Places {
            module: reader.place(fields.near("module")),
            providers: read_names(&fields, "providers"),
            depends_on: read_names(&fields, "dependsOn"),
            variables: BTreeMap::new(),
        };
        for (key, _) in fields.get("vars").map(Node::entries).unwrap_or_default() {
            places.variables.insert(key.text().unwrap_or_default().to_owned(), reader.place(key));
        }
        let names =
            |mentions: &[Mention]| mentions.iter().map(|mention| mention.name.clone()).collect();
        let policies = [("Orphan", DeletionPolicy::Orphan), ("Destroy", DeletionPolicy::Destroy)];
        let renamed_from = config::plain_name(&fields, "renamedFrom").map(NodeName::new);
        let spec = Spec {
            providers: names(&places.providers),
            depends_on: names(&places.depends_on),
            vars: fields.object("vars").unwrap_or_default(),
            vars_from: read_vars_from(&fields, &mut places.variables),
            imports: fields
                .sections("imports", &["to", "id", "idFrom"])
                .iter()
                .filter_map(read_import)
                .collect(),
            outputs_secret: fields.section("outputs", &["secretName"]).and_then(|outputs| {
                outputs.get("secretName").and_then(|_| secret_name(&outputs, "secretName"))
            }),
            refresh: RefreshSetting::read(&fields),
            approval: fields.choice("approval", &ApprovalMode::CHOICES).unwrap_or_default(),
            deletion_policy: fields.choice("deletionPolicy", &policies).unwrap_or_default(),
            allow_destroy_imported: fields.flag("allowDestroyImported").unwrap_or(false),
            // Last, so that the other fields are checked even when this one fails.
            module: read_module(&fields)?,
        };
        Some(Self { name, spec, renamed_from, place, places })
    }
}

impl Spec {
    /// The secrets that the spec itself reads, Providers' and the registry's aside.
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

fn read_names(fields: &Fields<'_>, list: &'static str) -> Vec<Mention> {
    let mention = |item: &Fields<'_>| {
        Some(Mention { name: item.required_text("name")?, place: fields.reader.place(item.node) })
    };
    fields.sections(list, &["name"]).iter().filter_map(mention).collect()
}

fn read_vars_from(
    fields: &Fields<'_>,
    places: &mut BTreeMap<String, Place>,
) -> BTreeMap<String, VarSource> {
    let mut sources = BTreeMap::new();
    for item in
        fields.sections("varsFrom", &["secretRef", "workspaceOutputRef", "varName", "default"])
    {
        let Some((from, own_name)) = read_origin(&item) else { continue };
        let name = identifier(&item, "varName").unwrap_or(own_name);
        if places.insert(name.clone(), fields.reader.place(item.node)).is_some() {
            item.report(
                "varName",
                format!("the variable `{name}` is set twice"),
                "keep one, or set `varName`",
            );
        }
        sources.insert(
            name,
            VarSource {
                from,
                default: item.node.get("default").map(|node| fields.reader.json(node)),
            },
        );
    }
    sources
}

/// The origin, and the variable that it sets when there is no `varName`.
fn read_origin(item: &Fields<'_>) -> Option<(Origin, String)> {
    if item.either("secretRef", "workspaceOutputRef")? == "secretRef" {
        let secret = SecretRef::read(item)?;
        return Some((Origin::Secret(secret.clone()), secret.key));
    }
    let fields = item.section("workspaceOutputRef", &["name", "output"])?;
    let (workspace, output) = (fields.required_text("name"), fields.required_text("output")?);
    Some((Origin::Output { workspace: workspace?, output: output.clone() }, output))
}

fn read_import(item: &Fields<'_>) -> Option<Import> {
    let to = item.required_text("to");
    let id = match item.either("id", "idFrom")? {
        "id" => ImportId::Literal(item.required_text("id")?),
        _ => ImportId::Secret(SecretRef::read(&item.section("idFrom", &["secretRef"])?)?),
    };
    Some(Import { to: to?, id })
}

fn read_module(spec: &Fields<'_>) -> Option<Module> {
    let fields = spec.required_section("module", &["source", "tag", "digest", "pullSecretRef"])?;
    let source = fields.required_text("source")?;
    if let Some(reference) = source.strip_prefix("oci://") {
        return read_oci(&fields, reference).map(Module::Oci);
    }
    if !(source == "." || source.starts_with("./") || source.starts_with("../")) {
        return fields.reject(
            "source",
            "`source` is neither an OCI reference nor a local folder",
            "write `oci://host/name` or `./folder`",
        );
    }
    if let Some(extra) =
        ["tag", "digest", "pullSecretRef"].into_iter().find(|field| fields.get(field).is_some())
    {
        return fields.reject(
            extra,
            format!("a local module has no `{extra}`"),
            "remove it, or use an `oci://` source",
        );
    }
    Some(Module::Local(source))
}

fn read_oci(fields: &Fields<'_>, reference: &str) -> Option<OciModule> {
    let version = read_version(fields);
    let pull_secret =
        fields.section("pullSecretRef", &["name"]).and_then(|secret| secret_name(&secret, "name"));
    let (package, subdirectory) = reference.split_once("//").unwrap_or((reference, ""));
    let (registry, repository) =
        package.trim_end_matches('/').split_once('/').unwrap_or((package, ""));
    let valid_host = !registry.is_empty()
        && registry.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c));
    let valid_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-._".contains(c))
    };
    if !(valid_host && repository.split('/').all(valid_part))
        || subdirectory.contains(['?', ':', '@'])
    {
        return fields.reject(
            "source",
            "`source` is not a valid OCI reference",
            "write `oci://host/name` in lower case, and put the version in `tag` or `digest`",
        );
    }
    let Some(subdirectory) = crate::base::files::normalize(Path::new(subdirectory)) else {
        return fields.reject(
            "source",
            "the `//subdirectory` leads out of the package",
            "remove the `..`",
        );
    };
    Some(OciModule {
        registry: registry.to_owned(),
        repository: repository.to_owned(),
        subdirectory,
        version: version?,
        pull_secret,
    })
}

fn read_version(fields: &Fields<'_>) -> Option<String> {
    let is_tag = |tag: &str| {
        tag.len() <= 128
            && !tag.starts_with(['.', '-'])
            && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let is_digest = |digest: &str| {
        digest.strip_prefix("sha256:").is_some_and(|hex| {
            hex.len() == 64 && hex.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
        })
    };
    match (fields.text("tag"), fields.text("digest")) {
        (Some(_), Some(_)) => fields.reject(
            "digest",
            "a module has both `tag` and `digest`",
            "keep `digest` for a fixed version, or `tag` to follow one",
        ),
        (Some(tag), None) if !is_tag(&tag) => fields.reject(
            "tag",
            format!("`{tag}` is not a valid tag"),
            "use letters, digits, `.`, `_` and `-`",
        ),
        (None, Some(digest)) if !is_digest(&digest) => fields.reject(
            "digest",
            "`digest` is not a SHA-256 digest",
            "write `sha256:` and all 64 hex digits",
        ),
        (tag, digest) => Some(tag.or(digest).unwrap_or_else(|| "latest".into())),
    }
}
