//! Downloads a root module from Git or from a module registry. `tofu get` does it, for a small module
//! that calls it, so that every source and login works as in a `module` block.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use serde_json::json;
use tokio::sync::OnceCell;

use super::command::{Tofu, TofuCommand};
use super::diagnostic::ABOUT_DOWNLOAD;
use super::folder::Folder;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::{files, redact};
use crate::model::pin::Pin;
use crate::model::sources::RemoteModule;
use crate::workspace::environment;
use crate::workspace::module::downloads::{MODULES_DIR, commit_in};
use crate::workspace::module::package::Package;
use crate::workspace::module::syntax::literal;

/// A module, and the `tofu` that downloads it. A registry address without a host means another registry to
/// Terraform.
type Key = (RemoteModule, Option<String>);
type Fetched = Result<(Pin, Package)>;

/// Each source is downloaded once in a run, so that the plan and the apply use the same code.
#[derive(Default)]
pub struct RootModules(RefCell<HashMap<Key, Rc<OnceCell<Fetched>>>>);

impl RootModules {
    pub async fn get(
        &self,
        module: &RemoteModule,
        tofu: &Tofu,
        env: &Env,
        home: &std::path::Path,
    ) -> Fetched {
        let key = (module.clone(), tofu.identity().map(str::to_owned));
        let cell = self.0.borrow_mut().entry(key).or_default().clone();
        cell.get_or_init(|| async { fetch(module, tofu, env, Folder::temporary(home)?).await })
            .await
            .clone()
    }
}

async fn fetch(module: &RemoteModule, tofu: &Tofu, env: &Env, folder: Folder) -> Fetched {
    let mut call = json!({"source": module.source});
    if let Some(version) = &module.version {
        call["version"] = version.as_str().into();
    }
    let caller = json!({"module": {"root": literal(&call)}});
    files::write(&folder.path.join("main.tf.json"), format!("{caller:#}").as_bytes())?;
    let variables = environment::for_downloads(env);
    let command = TofuCommand {
        dir: &folder.path,
        args: &["get".into(), "-no-color".into()],
        env: &variables,
        state_store: None,
        timeout: None,
        log: &|_, _| {},
    };
    let finished = tofu.run(command).await?;
    // The command fails after the download if the module is valid only as a root module, as with an
    // `import` block. It then writes no `modules.json`, so its two lines of progress are read.
    let lines = || finished.stdout.lines();
    let source =
        lines().find_map(|line| line.strip_prefix("Downloading ")?.strip_suffix(" for root..."));
    let dir = lines().find_map(|line| {
        line.strip_prefix("- root in ")?.strip_prefix(MODULES_DIR)?.strip_prefix("/root")
    });
    let Some((source, dir)) = source.zip(dir) else {
        let said =
            finished.errors.iter().map(|error| format!("{}: {}", error.summary, error.detail));
        let said = redact::without_credentials(&Vec::from_iter(said).join("\n"));
        let mut error =
            Error::new(format!("cannot download {}: {said}", module.source), ABOUT_DOWNLOAD);
        error.problems.extend(environment::withheld(env, &variables).remark_on(&error.problems));
        return Err(error);
    };
    let (source, version) = match source.rsplit_once(' ').filter(|_| module.version.is_some()) {
        Some((source, version)) => (source, Some(version.to_owned())),
        None => (source, None),
    };
    let (top, mut package) = (folder.path.join(MODULES_DIR).join("root"), Package::default());
    package.add_folder(&top, "")?;
    package.root = dir.trim_matches('/').to_owned();
    let pin = Pin {
        address: Pin::ROOT.into(),
        source: source.to_owned(),
        constraint: module.version.clone(),
        version,
        commit: commit_in(&top).await?,
        content: package.digest(),
    };
    Ok((pin, package))
}
