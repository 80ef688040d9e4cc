//! Runs `init`: checks the flags, writes the config and the CI file, creates the state, and prints
//! what is left for the user to do.

use serde_yaml::Mapping;

use super::other_tools;
use super::scaffold::{Scaffold, mapping, write, yaml};
use super::steps::Steps;
use crate::approval::pull_status;
use crate::base::env::suffix_for;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::text::first_few;
use crate::cli::args::InitArgs;
use crate::cli::context::CliContext;
use crate::cli::exit::Exit;
use crate::engine::Project;
use crate::engine::project::neighbours::{self, Neighbour};
use crate::forge::Flavor;
use crate::git::Repo;
use crate::input::config::AuthMethod;
use crate::input::config::{Config, StoreKind};
use crate::input::shapes::{NAME_RULE, is_plain_name};
use crate::input::{config_file, environments};
use crate::model::settings::Edition;
use crate::render::escape;

pub async fn run(context: &CliContext, args: &InitArgs) -> Result<Exit> {
    if let Some(name) = args.name.as_ref().filter(|name| !is_plain_name(name)) {
        return Err(Error::new(format!("`{name}` is not a valid name"), NAME_RULE));
    }
    check_action(args)?;
    let environments = &context.environments;
    check_environments(environments)?;
    let was_set_up = config_file::is_in(&context.dir);
    if !was_set_up {
        refuse_twin(context, args).await?;
        let exclude = other_tools::exclusions(&context.dir)?;
        write(
            context,
            &context.dir.join(config_file::FILE_NAMES[0]),
            &new_config(args, environments, &exclude)?,
        )?;
        if !exclude.is_empty() {
            let listed = escape::visible(&first_few(&exclude, 10));
            context.console.text(&format!("Listed other tools' files under `exclude`: {listed}\n"));
        }
    }
    let projects = context.source().await?.all();
    let Some(project) = projects.first() else { return Ok(Exit::Failed) };
    if let Some(missing) = environments
        .iter()
        .find(|name| project.config.environments.names().all(|declared| declared != *name))
    {
        return Err(Error::new(
            format!(
                "--env does not change a config that exists, and countersign.yaml has no environment `{missing}`"
            ),
            "declare it under `environments` there, and run `init` again",
        ));
    }
    if args.vault_role.is_some() && project.config.vault.auth.method != AuthMethod::Jwt {
        return Err(Error::new(
            "--vault-role does not change a config that exists",
            "set `vault.auth` in countersign.yaml, and run `init` without the flag",
        ));
    }
    let branch = default_branch(project).await?;
    let mut scaffold = Scaffold {
        context,
        args,
        project,
        projects: &projects,
        branch,
        was_set_up,
        steps: Steps::default(),
    };
    let request = if args.forge == Flavor::GitLab {
        scaffold.gitlab()?;
        "merge request"
    } else {
        scaffold.workflow().await?;
        "pull request"
    };
    for project in &projects {
        scaffold.state(project).await?;
    }
    let Scaffold { mut steps, branch, .. } = scaffold;
    steps
        .plan
        .push(format!("On a new branch, commit these files and a manifest, and open a {request}."));
    steps.apply.push(format!(
        "Protect {branch} (reviews required, stale approvals dismissed), and forbid force pushes \
         to {}, and its deletion.",
        project.config.state.branch
    ));
    steps.apply.push(if args.forge == Flavor::GitLab {
        format!("For drift checks and rotation, create a daily pipeline schedule for {branch}.")
    } else {
        let status = pull_status::context(project.config.project_name());
        format!("In the protection of {branch}, require the status {status}.")
    });
    context.console.text(&steps.to_string());
    Ok(Exit::Done)
}

/// Fails, before anything is written, if another project in the repository has the new one's name.
async fn refuse_twin(context: &CliContext, args: &InitArgs) -> Result<()> {
    let Ok(dir) = context.dir.canonicalize() else { return Ok(()) };
    let Some(repo) = Repo::find(&dir).await? else { return Ok(()) };
    let mut config = Config::load(&dir)?;
    config.name = args.name.clone().unwrap_or(config.name);
    config.state.store = StoreKind::Git;
    let folder = dir.strip_prefix(&repo.top).ok().and_then(files::normalize).unwrap_or_default();
    let others = neighbours::below(&repo.top, &folder);
    let mut names: Vec<String> =
        context.environments.iter().map(|name| format!("{}-{name}", config.name)).collect();
    if names.is_empty() {
        names.push(config.name.clone());
    }
    let is_twin = |other: &&Neighbour| {
        names.iter().any(|name| {
            other.is_twin_of(&Config { name: name.clone(), ..config.clone() }, &repo.top, &folder)
        })
    };
    match others.iter().find(is_twin) {
        Some(twin) => {
            Err(Error::new(twin.twin_problem().message, "pass --name with a name of its own"))
        }
        None => Ok(()),
    }
}

fn check_environments(names: &[String]) -> Result<()> {
    for (index, name) in names.iter().enumerate() {
        environments::check_name(name)
            .map_err(|(message, next_step)| Error::new(message, next_step))?;
        if let Some(other) =
            names[..index].iter().find(|other| suffix_for(other) == suffix_for(name))
        {
            return Err(Error::new(
                format!("--env names `{other}` and `{name}`, whose variables would be the same"),
                "give each environment once, under a name of its own",
            ));
        }
    }
    Ok(())
}

/// Checks that `--action` has the form that the chosen forge needs.
fn check_action(args: &InitArgs) -> Result<()> {
    let Some(action) = &args.action else { return Ok(()) };
    let is_url = action.contains("://");
    let is_pinned = action
        .split_once('@')
        .is_some_and(|(repository, version)| repository.contains('/') && !version.is_empty());
    let (fits, shape) = match args.forge {
        Flavor::GitLab => (is_url, "the URL of Countersign's repository"),
        forge => (
            action.starts_with("./") || (is_pinned && (!is_url || forge == Flavor::Gitea)),
            "the owner, name and commit of Countersign's repository, as OWNER/REPO@COMMIT",
        ),
    };
    if fits && action != "OWNER/REPO@COMMIT" {
        return Ok(());
    }
    Err(Error::new(format!("--action cannot be `{action}`"), format!("give {shape}")))
}

/// Each of `environments` waits for the one before it.
fn new_config(args: &InitArgs, environments: &[String], exclude: &[String]) -> Result<String> {
    let mut config = Mapping::new();
    config.insert("edition".into(), Edition::LATEST.number().into());
    config.extend(args.name.as_deref().map(|name| ("name".into(), name.into())));
    if !exclude.is_empty() {
        config.insert("exclude".into(), exclude.into());
    }
    config.insert("state".into(), mapping([("store", "git".into())]));
    let auth = args.vault_role.as_deref().map(|role| {
        mapping([("method", "jwt".into()), ("role", role.into()), ("audience", "vault".into())])
    });
    config.extend(auth.map(|auth| ("vault".into(), mapping([("auth", auth)]))));
    let mut layers = Mapping::new();
    for (index, name) in environments.iter().enumerate() {
        let after = index
            .checked_sub(1)
            .map(|before| ("after".into(), environments[before].as_str().into()));
        layers.insert(name.as_str().into(), Mapping::from_iter(after).into());
    }
    if !layers.is_empty() {
        config.insert("environments".into(), layers.into());
    }
    yaml(&config)
}

/// Guesses the default branch: the remote's HEAD, else the current branch if it has a usual name
/// for one, else `main`.
async fn default_branch(project: &Project) -> Result<String> {
    let Some(repo) = &project.repo else { return Ok("main".into()) };
    // The state may be in a repository of its own, so `origin` comes first.
    for remote in ["origin", &project.config.state.remote] {
        let head = repo
            .git(&["symbolic-ref", "--quiet", "--short", &format!("refs/remotes/{remote}/HEAD")])
            .await?
            .text();
        if let Some(branch) = head.strip_prefix(&format!("{remote}/")) {
            return Ok(branch.to_owned());
        }
    }
    let current = repo.git(&["symbolic-ref", "--quiet", "--short", "HEAD"]).await?.text();
    let is_usual = |name: &&str| ["main", "master", "trunk"].contains(name);
    Ok(Some(current.as_str()).filter(is_usual).unwrap_or("main").to_owned())
}
