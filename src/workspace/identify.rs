//! Finds out which code a Workspace's `module` stands for, and gets its files.

use super::context::WorkspaceContext;
use super::module::docker::{self, Login};
use super::module::inspect::Traits;
use super::module::local;
use super::module::package::{Package, join};
use super::saved::saved_package;
use super::step::PlanMode;
use super::stored::parts::{Inputs, ModuleId, SealedWorkspace};
use crate::base::error::{Error, Result};
use crate::input::manifest::Workspace;
use crate::model::ids::NodeName;
use crate::model::settings::SecretRef;
use crate::model::sources::{Module, OciModule, RemoteModule};

#[derive(Default)]
pub struct Identified {
    pub id: ModuleId,
    /// The module's files, if they had to be read to tell its id.
    package: Option<Package>,
    /// The `files` of a Workspace whose module is not local.
    listed: Package,
    /// For a local module.
    pub traits: Option<Traits>,
    /// Why the source cannot be downloaded, if `id` is only that of the last apply.
    pub unreachable: Option<Error>,
}

pub async fn identify(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    sealed: &SealedWorkspace,
    mode: PlanMode,
) -> Result<Identified> {
    let (checkout, module) = (context.folders.checkout, &workspace.spec.module);
    let applied = sealed.inputs.as_ref().filter(|applied| applied.spec.module == *module);
    let of_id = |id| Identified { id, ..Identified::default() };
    let found = match (module, applied) {
        (Module::Local(source), _) => {
            let own = local::pack(
                checkout,
                workspace,
                source,
                context.tools.dialect(&workspace.spec.tofu),
            )?;
            let root =
                own.package.root.strip_prefix(&own.top).unwrap_or_default().trim_start_matches('/');
            let id = ModuleId {
                content: own.package.below(&own.top).digest(),
                root: root.into(),
                ..ModuleId::default()
            };
            let traits = Some(own.declarations.traits);
            return Ok(Identified { package: Some(own.package), traits, ..of_id(id) });
        }
        (Module::Oci(oci), Some(applied)) if oci.is_pinned() => Ok(of_id(applied.module.clone())),
        (Module::Oci(oci), _) => of_tag(context, oci).await.map(of_id),
        (Module::Remote(remote), _) => {
            of_remote(context, (remote, workspace), (applied, sealed), mode).await
        }
    };
    let mut found = found.map_err(|error| error.at(&workspace.module_place))?;
    found.listed = local::pack_listed_files(checkout, workspace)?;
    found.id.files = (!workspace.spec.files.is_empty()).then(|| found.listed.digest());
    Ok(found)
}

async fn of_tag(context: &WorkspaceContext<'_>, oci: &OciModule) -> Result<ModuleId> {
    let resolved = context.tools.registries.resolve(oci, &login(context, oci).await?).await?;
    Ok(ModuleId {
        manifest: Some(resolved.manifest_digest),
        content: resolved.layer.digest,
        root: oci.subdirectory.clone(),
        ..ModuleId::default()
    })
}

/// `applied` is the inputs of the last apply, if that had the same `module`. The module is downloaded
/// only if its source may have moved since then.
async fn of_remote(
    context: &WorkspaceContext<'_>,
    (remote, workspace): (&RemoteModule, &Workspace),
    (applied, sealed): (Option<&Inputs>, &SealedWorkspace),
    mode: PlanMode,
) -> Result<Identified> {
    let as_applied =
        applied.map(|applied| Identified { id: applied.module.clone(), ..Identified::default() });
    if let Some((pin, code)) =
        applied.and_then(|applied| applied.module.pin.as_ref()).zip(sealed.code.as_ref())
        && context.asker().confirm(&[pin], &code.stamps).await
    {
        return Ok(as_applied.unwrap_or_default());
    }
    if mode == PlanMode::WithoutTofu {
        return Ok(Identified::default());
    }
    match (context.fetch_root(remote, &workspace.spec.tofu).await, as_applied) {
        (Ok((pin, package)), _) => {
            let id = ModuleId {
                content: pin.content.clone(),
                root: package.root.clone(),
                pin: Some(pin),
                ..ModuleId::default()
            };
            Ok(Identified { id, package: Some(package), ..Identified::default() })
        }
        (Err(error), Some(found)) => {
            Ok(Identified { unreachable: Some(error.at(&workspace.module_place)), ..found })
        }
        (Err(error), None) => Err(error),
    }
}

impl Identified {
    /// The files of a local module, with paths from the top of the repository.
    pub fn local_package(&self) -> Option<&Package> {
        self.package.as_ref().filter(|_| self.traits.is_some())
    }

    /// The module's files. One that is not local is read from the state of `stored_as` if that has the
    /// same code, so that a rerun does not need its source.
    pub async fn package(
        &self,
        context: &WorkspaceContext<'_>,
        workspace: &Workspace,
        (stored_as, sealed): (&NodeName, &SealedWorkspace),
    ) -> Result<Package> {
        let is_saved = sealed.inputs.as_ref().is_some_and(|Inputs { module, .. }| {
            (&module.content, &module.root, &module.files)
                == (&self.id.content, &self.id.root, &self.id.files)
        });
        let mut package = match (&self.package, &workspace.spec.module) {
            (Some(package), _) => package.clone(),
            (None, Module::Remote(remote)) if !is_saved => {
                context.fetch_root(remote, &workspace.spec.tofu).await?.1
            }
            (None, Module::Oci(oci)) if !is_saved => {
                let (registries, login) = (&context.tools.registries, login(context, oci).await?);
                registries.pull(oci, &login, &registries.resolve(oci, &login).await?.layer).await?
            }
            (None, _) => return saved_package(context, stored_as, sealed),
        };
        let root = package.root.clone();
        if let Some(path) = self.listed.files.keys().find(|path| package.has(&join(&root, path))) {
            return Err(Error::new(
                format!("`files` has {path}, and the module has a file of that name too"),
                "rename yours: a module that is not local gets its `files` in its own folder",
            ));
        }
        for (path, file) in &self.listed.files {
            package.add(&join(&root, path), &*file.bytes, file.executable)?;
        }
        for (path, target) in &self.listed.links {
            package.add_link(&join(&root, path), target.clone())?;
        }
        Ok(package)
    }
}

/// The registry credentials: from the pull secret if the module names one, otherwise from Docker's
/// config.
async fn login(context: &WorkspaceContext<'_>, oci: &OciModule) -> Result<Login> {
    let Some(name) = &oci.pull_secret else {
        return docker::credentials(context.env, &oci.registry).await;
    };
    let key = async |key: &str| {
        let secret = SecretRef { name: name.clone(), key: key.to_owned() };
        context.sources.secret(&secret).await.map(Option::unwrap_or_default)
    };
    Ok(Login::Password { user: key("username").await?, password: key("password").await? })
}
