//! Resolves what a Workspace's spec refers to: its module, variables, Providers and imports.

use std::collections::BTreeMap;

use serde_json::Value;

use super::context::WorkspaceContext;
use super::module::oci::Login;
use super::module::package::Package;
use super::module::{docker, local};
use super::stored::parts::{Inputs, ModuleId, ProviderCredentials};
use super::stored::spec::AppliedSpec;
use crate::base::error::{Error, Result};
use crate::input::manifest::Workspace;
use crate::model::settings::SecretRef;
use crate::model::sources::{ImportId, Module, OciModule, Origin};
use crate::secrets::{Lookup, Output};

pub struct Resolved {
    pub inputs: Inputs,
    /// The files of a local module, which are read to compute its digest. `None` for a module in a
    /// registry, which is downloaded only if `tofu` has to run.
    pub package: Option<Package>,
    /// A note for each variable that uses its `default` because the real value is not available.
    pub default_notes: Vec<String>,
    /// The values that are not known yet and have no `default`.
    pub unknown: Vec<String>,
}

impl Resolved {
    pub fn is_provisional(&self) -> bool {
        !(self.default_notes.is_empty() && self.unknown.is_empty())
    }
}

/// Resolves the inputs of `workspace`, and reports all missing values in one error. `applied` is
/// the inputs of the last apply: if they have the same pinned module, the registry is not asked.
pub async fn resolve(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    applied: Option<&Inputs>,
) -> Result<Resolved> {
    let spec = &workspace.spec;
    let mut problems = Vec::new();
    let (mut default_notes, mut unknown) = (Vec::new(), Vec::new());
    let mut variables: BTreeMap<String, Output> =
        spec.vars.iter().map(|(name, value)| (name.clone(), plain(value.clone()))).collect();
    for (name, source) in &spec.vars_from {
        match (look_up(context, &source.from).await, &source.default) {
            (Lookup::Known(output), _) => {
                variables.insert(name.clone(), output);
            }
            (Lookup::Unknown, None) => unknown.push(source.from.to_string()),
            (Lookup::Absent(error), None) => {
                problems.extend(error.at(workspace.place_of_variable(name)).problems);
            }
            (missing, Some(default)) => {
                let consequence = match missing {
                    Lookup::Absent(error) => {
                        format!("the apply fails unless it has the real value: {}", error.inline())
                    }
                    _ => "it is planned again with the real value".into(),
                };
                default_notes
                    .push(format!("planned with the default for {}; {consequence}", source.from));
                variables.insert(
                    name.clone(),
                    Output {
                        value: default.clone(),
                        sensitive: matches!(source.from, Origin::Secret(_)),
                    },
                );
            }
        }
    }
    let mut imports = BTreeMap::new();
    for import in &spec.imports {
        let id = match &import.id {
            ImportId::Literal(id) => Lookup::Known(plain(id.as_str().into())),
            ImportId::Secret(secret) => look_up(context, &Origin::Secret(secret.clone())).await,
        };
        match id {
            Lookup::Known(id) => {
                imports.insert(import.to.clone(), id);
            }
            Lookup::Unknown => unknown.push(format!("the id of {}", import.to)),
            Lookup::Absent(error) => problems.extend(error.at(&workspace.place).problems),
        }
    }
    let module = identify_module(context, &spec.module, applied)
        .await
        .map_err(|error| error.at(&workspace.module_place));
    if let Err(error) = &module {
        problems.extend(error.problems.clone());
    }
    Error::check(problems)?;
    let (module, package) = module?;
    let declared =
        |name: &String| Some((name.clone(), (&context.manifests.providers.get(name)?.spec).into()));
    let spec = AppliedSpec::from(spec);
    let inputs = Inputs {
        providers: spec.providers.iter().filter_map(declared).collect(),
        spec,
        module,
        variables,
        imports,
    };
    Ok(Resolved { inputs, package, default_notes, unknown })
}

pub async fn look_up(context: &WorkspaceContext<'_>, origin: &Origin) -> Lookup {
    match origin {
        Origin::Output { workspace, output } => context.sources.output(workspace, output),
        Origin::Secret(secret) => match context.sources.secret(secret).await {
            Ok(Some(text)) => Lookup::Known(Output { value: text.into(), sensitive: true }),
            Ok(None) => Lookup::Unknown,
            Err(error) => Lookup::Absent(error),
        },
    }
}

/// The secrets that the Providers in `inputs` use. `None` if any of them is not known yet.
pub async fn credentials(
    context: &WorkspaceContext<'_>,
    inputs: &Inputs,
) -> Result<Option<ProviderCredentials>> {
    let (mut found, mut problems) = (BTreeMap::new(), Vec::new());
    for (name, provider) in &inputs.providers {
        for secret in provider.secrets() {
            match (context.sources.secret(secret).await, context.manifests.providers.get(name)) {
                (Ok(value), _) => {
                    found.insert(secret.clone(), value);
                }
                (Err(error), Some(declared)) => problems.extend(error.at(&declared.place).problems),
                (Err(error), None) => problems.extend(error.problems),
            }
        }
    }
    Error::check(problems)?;
    Ok(found.into_iter().map(|(secret, value)| Some((secret, value?))).collect())
}

/// The module's digests, and its files if the module is local.
async fn identify_module(
    context: &WorkspaceContext<'_>,
    module: &Module,
    applied: Option<&Inputs>,
) -> Result<(ModuleId, Option<Package>)> {
    match (module, applied) {
        (Module::Local(source), _) => {
            let package = local::pack(context.folders, source)?;
            Ok((
                ModuleId { manifest: None, content: package.digest(), root: package.root.clone() },
                Some(package),
            ))
        }
        (Module::Oci(oci), Some(applied)) if oci.is_pinned() && applied.spec.module == *module => {
            Ok((applied.module.clone(), None))
        }
        (Module::Oci(oci), _) => {
            let resolved =
                context.tools.registries.resolve(oci, &login(context, oci).await?).await?;
            Ok((
                ModuleId {
                    manifest: Some(resolved.manifest_digest),
                    content: resolved.layer.digest,
                    root: oci.subdirectory.clone(),
                },
                None,
            ))
        }
    }
}

pub async fn pull(context: &WorkspaceContext<'_>, oci: &OciModule) -> Result<Package> {
    let login = login(context, oci).await?;
    context
        .tools
        .registries
        .pull(oci, &login, &context.tools.registries.resolve(oci, &login).await?.layer)
        .await
}

/// The registry credentials: from the pull secret if the module names one, otherwise from Docker's
/// config.
async fn login(context: &WorkspaceContext<'_>, oci: &OciModule) -> Result<Login> {
    let Some(name) = &oci.pull_secret else {
        return docker::credentials(context.env, &oci.registry).await;
    };
    let key = async |key: &str| {
        Ok::<_, Error>(
            context
                .sources
                .secret(&SecretRef { name: name.clone(), key: key.to_owned() })
                .await?
                .unwrap_or_default(),
        )
    };
    Ok(Some((key("username").await?, key("password").await?)))
}

fn plain(value: Value) -> Output {
    Output { value, sensitive: false }
}
