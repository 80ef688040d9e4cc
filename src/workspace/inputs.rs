//! Resolves what a Workspace's spec refers to: its module, variables, Providers and imports.

use std::collections::{BTreeMap, BTreeSet};

use super::context::WorkspaceContext;
use super::identify::{Identified, identify};
use super::module::local::read_var_files;
use super::step::PlanMode;
use super::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace};
use super::stored::spec::AppliedSpec;
use crate::base::error::{Error, Result};
use crate::input::manifest::Workspace;
use crate::model::sources::{ImportId, Origin};
use crate::secrets::{Lookup, Output};

pub struct Resolved {
    pub inputs: Inputs,
    pub module: Identified,
    /// A note for each variable that uses its `default` because the real value is not available.
    pub default_notes: Vec<String>,
    /// The values that are not known yet and have no `default`.
    pub unknown: Vec<String>,
    /// The variables that are known once the Workspace's dependencies are applied.
    pub unknown_variables: BTreeSet<String>,
}

impl Resolved {
    pub fn is_provisional(&self) -> bool {
        !(self.default_notes.is_empty() && self.unknown.is_empty())
    }

    /// Whether unknown variables are all that is missing.
    pub fn can_be_previewed(&self) -> bool {
        self.is_provisional()
            && self.default_notes.len() + self.unknown.len() == self.unknown_variables.len()
    }
}

/// Resolves the inputs of `workspace`, and reports all missing values in one error. `sealed` is its
/// state: if that has the same pinned module, its source is not asked.
pub async fn resolve(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    sealed: &SealedWorkspace,
    mode: PlanMode,
) -> Result<Resolved> {
    let spec = &workspace.spec;
    let mut problems = Vec::new();
    let mut unknown_variables = BTreeSet::new();
    let (mut default_notes, mut unknown) = (Vec::new(), Vec::new());
    let mut variables: BTreeMap<String, Output> = spec
        .vars
        .iter()
        .map(|(name, value)| (name.clone(), Output::plain(value.clone())))
        .collect();
    for (name, source) in &spec.vars_from {
        let found = look_up(context, &source.from).await;
        if matches!(found, Lookup::Unknown) {
            unknown_variables.insert(name.clone());
        }
        match (found, &source.default) {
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
                let sensitive = matches!(source.from, Origin::Secret(_));
                variables
                    .insert(name.clone(), Output { sensitive, ..Output::plain(default.clone()) });
            }
        }
    }
    let mut imports = BTreeMap::new();
    for import in &spec.imports {
        let id = match &import.id {
            ImportId::Literal(id) => Lookup::Known(Output::plain(id.as_str().into())),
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
    let module = Box::pin(identify(context, workspace, sealed, mode)).await;
    if let Err(error) = &module {
        problems.extend(error.problems.clone());
    }
    Error::check(problems)?;
    let module = module?;
    let declared =
        |name: &String| Some((name.clone(), (&context.manifests.providers.get(name)?.spec).into()));
    let spec = AppliedSpec::from(spec);
    let inputs = Inputs {
        providers: spec.providers.iter().filter_map(declared).collect(),
        spec,
        module: module.id.clone(),
        variables,
        imports,
        var_files: read_var_files(context.folders.checkout, workspace)?,
    };
    Ok(Resolved { inputs, module, default_notes, unknown, unknown_variables })
}

pub async fn look_up(context: &WorkspaceContext<'_>, origin: &Origin) -> Lookup {
    match origin {
        Origin::Output { workspace, output } => context.sources.output(workspace, output),
        Origin::Secret(secret) => match context.sources.secret(secret).await {
            Ok(Some(text)) => {
                Lookup::Known(Output { sensitive: true, ..Output::plain(text.into()) })
            }
            Ok(None) => Lookup::Unknown,
            Err(error) => Lookup::Absent(error),
        },
    }
}

/// The secrets that the Providers and the backend in `inputs` use. `None` if any of them is not known yet.
pub async fn credentials(
    context: &WorkspaceContext<'_>,
    inputs: &Inputs,
) -> Result<Option<ProviderCredentials>> {
    let (mut found, mut problems) = (BTreeMap::new(), Vec::new());
    for (provider, secret) in inputs.credentials() {
        let declared = provider.and_then(|name| context.manifests.providers.get(name));
        match (context.sources.secret(secret).await, declared) {
            (Ok(value), _) => found.extend([(secret.clone(), value)]),
            (Err(error), Some(declared)) => problems.extend(error.at(&declared.place).problems),
            (Err(error), None) => problems.extend(error.problems),
        }
    }
    Error::check(problems)?;
    Ok(found.into_iter().map(|(secret, value)| Some((secret, value?))).collect())
}
