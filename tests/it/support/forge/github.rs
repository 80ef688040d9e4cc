//! A fake GitHub Enterprise Server. It pages, checks tokens, and refuses oversized comments.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::super::server::{Request, Response};
use super::world::{Note, Pull, READ_ONLY_TOKEN, TEAMS_TOKEN, TOKEN, World, can_write, page};
use super::{Stance, openapi};

pub const BOT: &str = "github-actions[bot]";

fn refuse(status: u16, message: &str) -> Response {
    Response::json(status, json!({"message": message}))
}

fn comment(note: &Note) -> Value {
    json!({"id": note.id, "node_id": format!("IC_{}", note.id), "user": {"login": note.author}, "body": note.body, "created_at": note.created_at, "updated_at": note.updated_at})
}

fn pull((number, pull): (&u64, &Pull)) -> Value {
    let (commit, time) = pull.merged.clone().unzip();
    json!({"number": number, "user": {"login": pull.author}, "merged_at": time, "merge_commit_sha": commit, "base": {"ref": "main"}, "head": {"sha": pull.head}})
}

fn paged(request: &Request, field: Option<&str>, items: Vec<Value>) -> Response {
    let (items, next) = page(request, 30, items);
    let response =
        Response::json(200, field.map_or_else(|| json!(items), |field| json!({field: items})));
    // A client that follows the link instead of counting would leave for another host.
    next.into_iter().fold(response, |response, next| {
        response.with("link", format!("<http://127.0.0.1:1/?page={next}>; rel=\"next\""))
    })
}

fn graphql(world: &mut World, request: &Value) -> Value {
    let query = request["query"].as_str().unwrap();
    if query == "{viewer{login}}" {
        return json!({"data": {"viewer": {"login": BOT}}});
    }
    if world.hides_edits
        || !query.contains("... on IssueComment{lastEditedAt editor{__typename login}}")
    {
        return json!({"errors": [{"message": "Field doesn't exist on type"}]});
    }
    let id = request["variables"]["id"].as_str().unwrap().strip_prefix("IC_").unwrap();
    let (editor, at) = world.note(id.parse().unwrap()).unwrap().last_edit.clone().unzip();
    // A bot's login has no suffix here.
    let editor = editor.map(|name| match name.strip_suffix("[bot]") {
        Some(name) => json!({"__typename": "Bot", "login": name}),
        None => json!({"__typename": "User", "login": name}),
    });
    json!({"data": {"node": {"lastEditedAt": at, "editor": editor}}})
}

pub fn answer(world: &mut World, request: &Request) -> Response {
    let token = request.header("authorization").trim_start_matches("Bearer ");
    if let Some(method) =
        request.path().strip_prefix("/twirp/github.actions.results.api.v1.ArtifactService/")
    {
        return artifact_service(world, method, token, &request.json());
    }
    if ![TOKEN, READ_ONLY_TOKEN, TEAMS_TOKEN].contains(&token) {
        return refuse(401, "Bad credentials");
    }
    if request.path() == "/api/graphql" {
        return Response::json(200, graphql(world, &request.json()));
    }
    if request.header("x-github-api-version") != "2022-11-28"
        || request.header("user-agent").is_empty()
    {
        return refuse(400, "Send the API version and a user agent");
    }
    if request.path() == "/api/v3/user" || (token == READ_ONLY_TOKEN && request.method != "GET") {
        return refuse(403, "Resource not accessible by integration");
    }
    let below = |start| request.path().strip_prefix(start);
    let response = match (below("/api/v3/repos/team/infra"), below("/api/v3/orgs/acme/teams/")) {
        (Some(path), _) if token != TEAMS_TOKEN => repository(world, request, path),
        (_, Some(path)) if token == TEAMS_TOKEN => team(world, path),
        (_, Some(_)) => refuse(403, "Resource not accessible by integration"),
        _ => refuse(404, "Not Found"),
    };
    world.violations.extend(openapi::check(request, &response));
    response
}

fn team(world: &World, path: &str) -> Response {
    let (slug, user) = path.split_once("/memberships/").unwrap_or((path, ""));
    let reply = world.teams.get(slug).and_then(|members| match user {
        "" => Some(json!({"slug": slug})),
        _ => Some(json!({"role": "member", "state": if *members.get(user)? { "active" } else { "pending" }})),
    });
    reply.map_or_else(|| refuse(404, "Not Found"), |reply| Response::json(200, reply))
}

#[expect(clippy::too_many_lines, reason = "a table of routes")]
fn repository(world: &mut World, request: &Request, path: &str) -> Response {
    let (body, segments) = (request.json(), path.split('/').skip(1).collect::<Vec<_>>());
    let number = |text: &str| text.parse::<u64>().unwrap();
    let text = |field: &str| body[field].as_str().unwrap_or_default().to_owned();
    if text("body").chars().count() > 65_536 || text("description").chars().count() > 140 {
        return refuse(422, "Validation Failed");
    }
    match (request.method.as_str(), &segments[..]) {
        ("POST", ["issues", "0", "comments"]) => refuse(404, "Not Found"),
        ("POST", ["statuses", sha]) if sha.trim_matches('0').is_empty() => {
            refuse(422, "No commit found")
        }
        ("DELETE", ["issues", "comments", id]) => {
            Response::bytes(if world.delete_note(number(id)) { 204 } else { 404 }, "")
        }
        ("GET", []) => Response::json(200, json!({"default_branch": "main"})),
        ("GET", _) if world.settings.contains_key(path) => {
            Response::json(200, world.settings[path].clone())
        }
        ("GET", ["pulls"]) if world.lagging_lookups > 0 => paged(request, None, Vec::new()),
        ("GET", ["commits", _, "pulls"]) if world.lagging_lookups > 0 => {
            world.lagging_lookups -= 1;
            match world.lagging_lookups % 3 {
                0 => paged(request, None, Vec::new()),
                1 => refuse(404, "Not Found"),
                _ => refuse(422, "No commit found for SHA"),
            }
        }
        ("GET", ["pulls"]) => paged(
            request,
            None,
            world.pulls.iter().filter(|(_, pull)| pull.merged.is_some()).map(pull).collect(),
        ),
        ("GET", ["pulls", n]) => Response::json(200, pull((&number(n), &world.pulls[&number(n)]))),
        ("GET", ["commits", sha, "pulls"]) => {
            let merged = world.pulls.iter().filter(|(_, pull)| {
                !world.is_behind && pull.merged.as_ref().is_some_and(|(commit, _)| commit == sha)
            });
            paged(request, None, merged.map(pull).collect())
        }
        // Pull requests are in this list too, and anyone can copy the marker.
        ("GET", ["issues"]) => {
            let marker = "<!-- countersign:drift project=default -->";
            let others = [
                json!({"number": 998, "user": {"login": BOT}, "body": marker, "pull_request": {}}),
                json!({"number": 999, "user": {"login": "reader"}, "body": marker}),
            ];
            let open = world.issues.iter().filter(|(_, issue)| issue.is_open);
            paged(request, None, open.map(|(number, issue)| json!({"number": number, "user": {"login": BOT}, "body": issue.body})).chain(others).collect())
        }
        ("POST", ["issues"]) => match request.json()["assignees"][0].as_str() {
            Some(user) if !can_write(user) => refuse(422, "Validation Failed"),
            user => Response::json(
                201,
                json!({"number": world.add_issue(text("body"), user.map(str::to_owned))}),
            ),
        },
        ("PATCH", ["issues", n]) => {
            world.edit_issue(number(n), text("body"), text("state") == "closed");
            Response::json(200, json!({"number": number(n)}))
        }
        ("GET", ["issues", n, "comments"]) => {
            paged(request, None, world.notes(number(n)).iter().map(comment).collect())
        }
        ("POST", ["issues", n, "comments"]) => {
            Response::json(201, comment(&world.add_note(number(n), BOT, &text("body"))))
        }
        ("PATCH", ["issues", "comments", id]) => {
            Response::json(200, comment(&world.edit_note(number(id), BOT, &text("body"))))
        }
        ("GET", ["pulls", n, "reviews"]) => {
            let review = |(user, stance, time): &(String, Stance, _)| {
                let state =
                    ["APPROVED", "CHANGES_REQUESTED", "DISMISSED", "COMMENTED"][*stance as usize];
                json!({"user": {"login": user}, "state": state, "submitted_at": time})
            };
            paged(request, None, world.pulls[&number(n)].reviews.iter().map(review).collect())
        }
        ("GET", ["collaborators", user, "permission"]) => Response::json(
            200,
            json!({"permission": if can_write(user) { "write" } else { "read" }}),
        ),
        ("POST", ["statuses", sha]) => {
            world
                .statuses
                .insert(((*sha).into(), text("context")), (text("state"), text("description")));
            Response::json(201, json!({"state": text("state")}))
        }
        ("GET", ["commits", sha, "status"]) => {
            let statuses = world.statuses.iter().filter(|((commit, _), _)| commit == sha);
            paged(request, Some("statuses"), statuses.map(|((_, context), (state, description))| json!({"context": context, "state": state, "description": description})).collect())
        }
        ("GET", ["actions", "runs", id]) => match world.runs.get(&number(id)) {
            Some(run) => Response::json(
                200,
                json!({"event": run.event, "head_branch": run.branch, "repository": {"id": 1}, "head_repository": {"id": 1 + u8::from(run.is_fork)}, "run_attempt": 1, "status": if run.has_ended { "completed" } else { "in_progress" }}),
            ),
            None => refuse(404, "Not Found"),
        },
        ("GET", ["actions", "artifacts"]) => {
            let named = world
                .artifacts
                .iter()
                .filter(|artifact| artifact.is_final && artifact.name == request.query()["name"]);
            let artifacts = named.map(|artifact| {
                let run = &world.runs[&artifact.run];
                let run = json!({"id": artifact.run, "repository_id": 1, "head_repository_id": 1 + u8::from(run.is_fork), "head_branch": run.branch});
                let run = if world.has_bare_runs { json!({"id": artifact.run}) } else { run };
                json!({"id": artifact.id, "expired": artifact.expired, "created_at": artifact.created_at, "workflow_run": run})
            });
            paged(request, Some("artifacts"), artifacts.collect())
        }
        ("GET", ["actions", "artifacts", id, "zip"]) => world.redirect_to_blob(number(id)),
        _ => refuse(404, "Not Found"),
    }
}

/// The run's token for the artifact service.
pub fn runtime_token(run: u64) -> String {
    use base64::Engine;
    let claims = json!({"scp": format!("Actions.Other Actions.Results:{run}:job")});
    format!("e30.{}.signature", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn artifact_service(world: &mut World, method: &str, token: &str, body: &Value) -> Response {
    let run: u64 = body["workflow_run_backend_id"].as_str().unwrap().parse().unwrap();
    let job = &body["workflow_job_run_backend_id"];
    if token != runtime_token(run) || (job != "job" && method != "DeleteArtifact") {
        return refuse(401, "unauthenticated");
    }
    let name = body["name"].as_str().or(body["name_filter"].as_str()).unwrap();
    match (
        method,
        world.artifacts.iter().position(|artifact| artifact.run == run && artifact.name == name),
    ) {
        ("CreateArtifact", Some(_)) => {
            refuse(409, "an artifact with this name already exists on the workflow run")
        }
        ("CreateArtifact", None) if body["version"] == 4 => {
            let id = world.add_artifact(name, run, Vec::new(), false);
            Response::json(
                200,
                json!({"ok": true, "signed_upload_url": format!("{}/{id}?sig=s", world.blob_url)}),
            )
        }
        ("FinalizeArtifact", Some(at)) => {
            let artifact = &mut world.artifacts[at];
            artifact.is_final = body["size"].as_str() == Some(&artifact.zip.len().to_string())
                && body["hash"] == format!("sha256:{}", hex::encode(Sha256::digest(&artifact.zip)));
            Response::json(
                200,
                json!({"ok": artifact.is_final, "artifact_id": artifact.id.to_string()}),
            )
        }
        ("ListArtifacts", found) => {
            let listed = found.map(|at| json!({"name": name, "workflow_run_backend_id": run.to_string(), "workflow_job_run_backend_id": world.artifacts[at].job}));
            Response::json(200, json!({"artifacts": Vec::from_iter(listed)}))
        }
        ("DeleteArtifact", Some(at)) if *job == world.artifacts[at].job => Response::json(
            200,
            json!({"ok": true, "artifact_id": world.artifacts.remove(at).id.to_string()}),
        ),
        _ => refuse(404, "not found"),
    }
}
