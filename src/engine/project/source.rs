//! The folder that a command was pointed at, and the projects that it gives: one for each
//! environment, or else just one.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::folder::Project;
use super::job_files;
use crate::base::env::{Env, PICKED_ENVIRONMENT};
use crate::base::error::{Context, Error, Problem, Result};
use crate::base::progress::{Cancel, Progress};
use crate::base::{files, lists};
use crate::forge::Host;
use crate::git::{self, Repo};
use crate::input::config::Config;
use crate::input::config_file;
use crate::model::ids::CommitId;
use crate::vault_api::Connection;
use crate::workspace::module::checkout::Checkout;

/// The fields are as in [`Project`], but `env` has the variables of all environments.
pub struct Source {
    configs: Rc<[Config]>,
    env: Env,
    repo: Option<Repo>,
    progress: Rc<dyn Progress>,
    cancel: Cancel,
    home: PathBuf,
    root: PathBuf,
    boundary: PathBuf,
    merged: Option<Rc<TempDir>>,
    target: Option<CommitId>,
}

impl Source {
    pub async fn open(
        dir: &Path,
        env: &Env,
        progress: Rc<dyn Progress>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let home = dir.canonicalize().context(
            format!("cannot open the project folder {}", dir.display()),
            "check the path after -C",
        )?;
        let configs = Config::load_all(&home)?.into();
        let repo = Repo::find(&home).await?;
        // Refuse a subfolder of a project. As a project of its own it would start with empty
        // state, and create every resource a second time.
        let mut above = home
            .ancestors()
            .take_while(|dir| repo.as_ref().is_none_or(|repo| dir.starts_with(&repo.top)));
        if let Some(root) = above.find(|dir| is_project(dir)).filter(|root| *root != home) {
            return Err(Error::new(
                format!("this folder lies inside the project at {}", root.display()),
                "run the command there or name it with -C; to make this folder a project of its \
                 own, give it a countersign.yaml",
            ));
        }
        Ok(Self {
            boundary: repo.as_ref().map_or(&home, |repo| &repo.top).clone(),
            root: home.clone(),
            env: env.clone(),
            cancel: cancel.clone(),
            merged: None,
            target: None,
            configs,
            repo,
            progress,
            home,
        })
    }

    /// From now on, reads the files that merging the pull request whose latest commit is `head` into
    /// the branch `target` would give.
    pub async fn merge_with(&mut self, target: &str, head: &CommitId) -> Result<()> {
        let projects = self.all();
        let Some(first) = projects.first() else { return Ok(()) };
        let repo = first.require_repo()?;
        let Some(merged) =
            git::merge::with_target(repo, first.code_remote().await?, target, head).await?
        else {
            return Ok(());
        };
        if let Some(dir) = merged.dir {
            for project in &projects {
                job_files::refuse(repo, project.folders(), &project.config, target).await?;
            }
            let top = dir.path().canonicalize().on_file(dir.path())?;
            self.root = top.join(first.path_in_repo());
            self.configs = Config::load_all(&self.root)?.into();
            (self.boundary, self.merged) = (top, Some(Rc::new(dir)));
        }
        self.target = Some(merged.target);
        Ok(())
    }

    /// The project with one of the configs.
    fn project(&self, config: &Config) -> Project {
        let env = match config.environment() {
            Some(own) => self.env.for_environment(&own.name, config.environments.names()),
            None => self.env.clone(),
        };
        Project {
            config: config.clone(),
            configs: self.configs.clone(),
            vault: Connection::new(&env, &config.vault, &self.cancel),
            host: Host::detect(&env),
            repo: self.repo.clone(),
            progress: self.progress.clone(),
            cancel: self.cancel.clone(),
            home: self.home.clone(),
            root: self.root.clone(),
            boundary: self.boundary.clone(),
            merged: self.merged.clone(),
            target: self.target.clone(),
            remote: OnceCell::new(),
            origin: OnceCell::new(),
            checkout: Checkout::new(
                &self.boundary,
                &self.root,
                self.repo.clone().filter(|_| self.merged.is_none()),
            ),
            neighbours: std::cell::OnceCell::new(),
            env,
        }
    }

    /// Every environment, in order, whichever one is picked.
    pub fn all(&self) -> Vec<Project> {
        self.configs.iter().map(|config| self.project(config)).collect()
    }

    /// Whether the project has environments, and none of them is picked.
    pub fn covers_environments(&self) -> bool {
        self.picked_name().is_none()
            && self.configs.iter().any(|config| config.environment().is_some())
    }

    fn picked_name(&self) -> Option<&str> {
        self.env.get(PICKED_ENVIRONMENT).map(str::trim)
    }

    /// The environment that `--env` picks, or else all of them.
    pub fn picked(&self) -> Result<Vec<Project>> {
        let Some(name) = self.picked_name() else { return Ok(self.all()) };
        let is_named = |config: &&Config| config.environment().is_some_and(|own| own.name == name);
        match self.configs.iter().find(is_named) {
            Some(config) => Ok(vec![self.project(config)]),
            None => Err(Error::new(
                format!(
                    "--env or {PICKED_ENVIRONMENT} names the environment `{name}`, which is not declared"
                ),
                self.configs
                    .first()
                    .map(|config| config.environments.advice_on(name))
                    .unwrap_or_default(),
            )),
        }
    }

    /// The project, for a command that works on one state. It never guesses an environment.
    pub fn one(&self) -> Result<Project> {
        let picked = self.picked()?.into_iter().next().filter(|_| !self.covers_environments());
        picked.ok_or_else(|| {
            let names =
                self.configs.iter().filter_map(|config| Some(config.environment()?.name.as_str()));
            Error::new(
                "this project has environments, and this command works on one of them",
                format!(
                    "pass `--env NAME`, or set {PICKED_ENVIRONMENT}; the environments are {}",
                    Vec::from_iter(names).join(", ")
                ),
            )
        })
    }
}

/// The problems of all environments as one list. `found` has each environment's name and problems. A
/// problem that not all of them have says where it is.
pub fn problems_of_all(found: &[(Option<&str>, &[Problem])]) -> Vec<Problem> {
    let lists = found.iter().map(|(_, problems)| problems.iter());
    let annotate = |(problem, indexes): (&Problem, Vec<usize>)| {
        if indexes.len() == found.len() {
            return problem.clone();
        }
        let names: Vec<&str> = indexes.iter().filter_map(|index| found[*index].0).collect();
        Problem {
            message: format!("in {}: {}", names.join(", "), problem.message),
            ..problem.clone()
        }
    };
    lists::merged(lists).into_iter().map(annotate).collect()
}

/// The value of each of `projects`, or the problems of all that failed.
pub fn all_or_error<T>(projects: &[Project], results: Vec<Result<T>>) -> Result<Vec<T>> {
    let Some(kind) = results.iter().find_map(|result| Some(result.as_ref().err()?.kind)) else {
        return results.into_iter().collect();
    };
    let problems =
        results.iter().map(|result| result.as_ref().err().map_or(&[][..], |error| &error.problems));
    let found: Vec<_> = projects.iter().map(Project::environment).zip(problems).collect();
    Err(Error { kind, problems: problems_of_all(&found) })
}

fn is_project(dir: &Path) -> bool {
    config_file::is_in(dir) || dir.join(files::PRIVATE_DIR).join("state").exists()
}
