//! The `state` commands.

use serde_json::json;

use super::args::{Foreign, State};
use super::context::CliContext;
use super::exit::Exit;
use crate::base::error::{Error, Problem, Result};
use crate::engine::commands::state::{self, Initialized, Opened};
use crate::render::{self, escape, text};
use crate::state::StateKey;

const NEW_KEY: &str = "COUNTERSIGN_NEW_STATE_KEY";

pub async fn run(context: &CliContext, command: &State) -> Result<Exit> {
    let (project, console) = (context.project().await?, &context.console);
    let open = || Opened::open(&project);
    let message = match command {
        State::Init => {
            initialized(&state::init(&project, None).await?, &project.store().await?.describe())
        }
        State::Log { limit, output } => {
            let mut heads = open().await?.history().await?;
            heads.truncate(limit.unwrap_or(usize::MAX));
            let entry = |head: &crate::state::Head| {
                let mut entry = json!(head.audit);
                (entry["serial"], entry["time"]) = (json!(head.serial), json!(head.time));
                entry
            };
            if output.is_json() {
                console.raw(&render::json(
                    &json!({"entries": heads.iter().map(entry).collect::<Vec<_>>()}),
                ))
            } else {
                console.text(&text::log(&heads))
            }
            return Ok(Exit::Done);
        }
        State::Show { unit, sealed, tofu, .. } => {
            let opened = open().await?;
            console.raw(&match unit.as_deref() {
                Some(unit) if *tofu => opened.tofu_state(unit)?,
                Some(unit) if *sealed => render::plain_json(&opened.show_sealed(unit)?),
                unit => render::json(&opened.show(unit)?),
            });
            return Ok(Exit::Done);
        }
        State::Verify { public_key, output } => {
            return verify(context, &open().await?, public_key.as_deref(), output.is_json()).await;
        }
        State::Forget { names, reason } => {
            open().await?.forget(names, reason.reason.as_deref()).await?;
            format!("Forgot {}. Nothing outside the state changed.", names.join(", "))
        }
        State::Unlock { id, reason } => {
            open().await?.unlock(id, reason.reason.as_deref()).await?;
            "Unlocked. The next apply finishes what that run began.".into()
        }
        State::Restore { write, reason } => {
            let restored =
                state::restore(&project, write.as_deref(), reason.reason.as_deref()).await?;
            let caution = if restored.is_tip_damaged
                && project.config.state.store == crate::input::config::StoreKind::Local
            {
                " The latest write was damaged, so what it made and its approval settings are not in the state: read `countersign plan` first."
            } else if restored.undone == 0 {
                ""
            } else {
                " What was made since is not in it, and the next apply makes it again, tokens and CAs too: read `countersign plan` first."
            };
            format!("The state is again as at serial {}.{caution}", restored.serial)
        }
        State::Rebind(reason) => {
            let opened = open().await?;
            format!(
                "The state now belongs to the cluster {}.",
                opened.rebind(reason.reason.as_deref()).await?
            )
        }
        State::Import { file, from: Foreign::Tofu, workspace, reason } => {
            let name = open()
                .await?
                .import_tofu(file, workspace.as_deref(), reason.reason.as_deref())
                .await?;
            format!(
                "Imported the state of `{name}`. Run `countersign plan` to see that nothing is recreated."
            )
        }
        State::Import { file, from: Foreign::GitopsPlugin, reason, .. } => {
            let taken = open().await?.import_gitops(file, reason.reason.as_deref()).await?;
            let remarks = [
                (
                    &taken.pending,
                    "differs from what the plugin applied, so the next apply sends it",
                    "check it in `countersign plan`",
                ),
                (
                    &taken.kept,
                    "differs from what the plugin applied, and is not made again",
                    "raise its `revision` if you want a new one",
                ),
                (
                    &taken.undeclared,
                    "is in no manifest, so it is left out of the state and stays in Vault",
                    "declare it and import again, or delete it by hand",
                ),
                (&taken.known, "is in the state already, and is left as it is", ""),
            ];
            for (names, remark, next_step) in remarks {
                console.warnings(
                    &names
                        .iter()
                        .map(|name| Problem::new(format!("`{name}` {remark}"), next_step))
                        .collect::<Vec<_>>(),
                );
            }
            format!(
                "Imported {}. Run `countersign plan` to see that nothing is made again.",
                render::counted(taken.imported, "resource")
            )
        }
        State::Recover { file, reason } => {
            open().await?.recover(file, reason.reason.as_deref()).await?;
            "Recovered. The file can be deleted, and the next apply finishes the run.".into()
        }
        State::Settle { name, done, reason, .. } => {
            open().await?.settle(name, *done, reason.reason.as_deref()).await?;
            if *done {
                format!(
                    "Settled: `{name}` is not sent again. Its reply is lost, so raise its `revision` if a template reads it."
                )
            } else {
                format!("Settled: the next apply sends `{name}` again.")
            }
        }
        State::Rekey(reason) => {
            let missing = || {
                Error::new(
                    format!("{NEW_KEY} is not set"),
                    "make a key with `countersign keygen`, store it safely, and put it in that variable",
                )
            };
            let key = StateKey::parse(context.env.get(NEW_KEY).ok_or_else(missing)?, NEW_KEY)?;
            open().await?.rekey(&key, reason.reason.as_deref()).await?;
            "The state has the new key. Replace COUNTERSIGN_STATE_KEY with it, and COUNTERSIGN_PLAN_KEY with its `keygen --plan`; so too any copies in .countersign/.".into()
        }
        State::Migrate { to, reason } => {
            open().await?.migrate(*to, reason.reason.as_deref()).await?;
            format!(
                "Moved the state and checked the copy. Every run stops until countersign.yaml says `state.store: {}`.",
                to.name()
            )
        }
    };
    console.text(&(escape::visible(&message) + "\n"));
    Ok(Exit::Done)
}

pub fn initialized(result: &Initialized, place: &str) -> String {
    match result {
        Initialized::Created => format!("Created state in {place}."),
        Initialized::MovedFromLocal => format!("Moved the local state to {place}."),
        Initialized::Existing => format!("There is state in {place} already; nothing changed."),
    }
}

async fn verify(
    context: &CliContext,
    opened: &Opened<'_>,
    expected: Option<&str>,
    as_json: bool,
) -> Result<Exit> {
    let (writes, head) = (opened.history().await?.len(), &opened.state.head);
    if expected.is_some_and(|expected| !expected.trim().eq_ignore_ascii_case(&head.public_key)) {
        return Err(Error::new(
            format!("the state is signed with another key, {}", head.public_key),
            "unless the key was changed with `state rekey`, someone replaced the state",
        ));
    }
    let is_trusted = expected.is_some() || opened.has_state_key();
    if as_json {
        context.console.raw(&render::json(&json!({"verified": true, "writes": writes, "serial": head.serial, "public_key": head.public_key, "key_is_known": is_trusted})));
    } else {
        let caveat = if is_trusted {
            ""
        } else {
            "That key is the one the state itself names. Pass --public-key to check that it is yours.\n"
        };
        context.console.text(&format!(
            "Verified {} up to serial {}, signed with {}.\n{caveat}",
            render::counted(writes, "write"),
            head.serial,
            head.public_key
        ));
    }
    Ok(Exit::Done)
}
