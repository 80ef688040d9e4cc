//! A fake GitLab. It pages, checks tokens, and refuses a note that would run a quick action.

use serde_json::{Value, json};

use super::super::server::{Request, Response};
use super::Stance;
use super::world::{Note, Pull, READ_ONLY_TOKEN, TEAMS_TOKEN, TOKEN, World, can_write, page};

pub const BOT: &str = "project_7_bot";
/// The id of a child pipeline, which no status can name.
pub const CHILD_PIPELINE: u64 = 4242;
/// A user's id is the place in this list.
const USERS: [&str; 4] = ["author", "reviewer", "second", "reader"];

fn note(note: &Note) -> Value {
    json!({"id": note.id, "author": {"username": note.author}, "body": note.body, "created_at": note.created_at, "updated_at": note.updated_at, "system": false})
}

fn request_of((iid, pull): (&u64, &Pull)) -> Value {
    let (commit, time) = pull.merged.clone().unzip();
    let state = if commit.is_some() { "merged" } else { "opened" };
    json!({"iid": iid, "author": {"username": pull.author}, "state": state, "target_branch": "main", "merged_at": time, "merge_commit_sha": commit.filter(|_| !pull.was_rebased), "squash_commit_sha": null, "sha": pull.head})
}

fn paged(request: &Request, items: Vec<Value>) -> Response {
    let (items, next) = page(request, 20, items);
    Response::json(200, json!(items))
        .with("x-next-page", next.map(|next| next.to_string()).unwrap_or_default())
}

/// Each user's last review, as GitLab keeps no history of them.
fn standing(pull: &Pull, stance: Stance) -> Vec<&(String, Stance, jiff::Timestamp)> {
    let sided = || pull.reviews.iter().filter(|review| review.1 != Stance::Comment);
    sided()
        .filter(|review| {
            review.1 == stance && sided().rfind(|other| other.0 == review.0) == Some(review)
        })
        .collect()
}

/// `lastEditedAt` falls back to the time of the last update.
fn graphql(world: &mut World, request: &Request) -> Response {
    let body = request.json();
    if request.header("authorization") != format!("Bearer {TOKEN}") {
        return Response::json(401, json!({"errors": [{"message": "Invalid token"}]}));
    }
    if world.hides_edits
        || !body["query"]
            .as_str()
            .unwrap()
            .contains("note(id:$id){lastEditedAt lastEditedBy{username}}")
    {
        return Response::json(
            200,
            json!({"errors": [{"message": "Field 'note' doesn't exist on type 'Query'"}]}),
        );
    }
    let id = body["variables"]["id"].as_str().unwrap().strip_prefix("gid://gitlab/Note/").unwrap();
    let note = world.note(id.parse().unwrap()).unwrap();
    let (editor, at) = note.last_edit.clone().unzip();
    let editor = editor.map(|name| json!({"username": name}));
    Response::json(
        200,
        json!({"data": {"note": {"lastEditedAt": at.unwrap_or(note.updated_at), "lastEditedBy": editor}}}),
    )
}

/// A private group. A project's token does not see it, and the query matches parts of names too.
fn group(world: &World, request: &Request, path: &str) -> Response {
    let (name, rest) = path.split_once('/').unwrap_or((path, ""));
    match (world.teams.get(name).filter(|_| request.header("private-token") == TEAMS_TOKEN), rest) {
        (Some(_), "") => Response::json(200, json!({"full_path": format!("acme/{name}")})),
        (Some(members), "members/all") => {
            let similar =
                members.iter().filter(|(user, _)| user.contains(&request.query()["query"]));
            paged(request, similar.map(|(user, is_active)| json!({"username": user, "state": "active", "access_level": 30, "membership_state": if *is_active { "active" } else { "awaiting" }})).collect())
        }
        _ => Response::json(404, json!({"message": "404 Group Not Found"})),
    }
}

#[expect(clippy::too_many_lines, reason = "a table of routes")]
pub fn answer(world: &mut World, request: &Request) -> Response {
    let refuse = |status, message: &str| Response::json(status, json!({"message": message}));
    let path = request.path().trim_start_matches("/gitlab/api/v4");
    if path == "/gitlab/api/graphql" {
        return graphql(world, request);
    }
    if path == "/job" {
        let id: u64 = request.header("job-token").trim_start_matches("job-token-").parse().unwrap();
        return Response::json(
            200,
            json!({"name": "release", "user": {"username": world.runs[&id].actor}, "pipeline": {"id": id}}),
        );
    }
    if let Some(path) = path.strip_prefix("/groups/acme%2F") {
        return group(world, request, path);
    }
    match (request.header("private-token"), request.method.as_str()) {
        (TOKEN, _) | (READ_ONLY_TOKEN, "GET") => {}
        (READ_ONLY_TOKEN, _) => return Response::json(403, json!({"error": "insufficient_scope"})),
        _ => return refuse(401, "401 Unauthorized"),
    }
    if path == "/personal_access_tokens/self" {
        return Response::json(
            200,
            json!({"scopes": [if request.header("private-token") == TOKEN { "api" } else { "read_api" }]}),
        );
    }
    if path == "/users" {
        let named = USERS.iter().position(|user| *user == request.query()["username"]);
        return paged(request, Vec::from_iter(named.map(|id| json!({"id": id}))));
    }
    if path == "/user" {
        return Response::json(200, json!({"username": BOT}));
    }
    let Some(path) = path.strip_prefix("/projects/7") else {
        return refuse(404, "404 Project Not Found");
    };
    let (body, segments) = (request.json(), path.split('/').skip(1).collect::<Vec<_>>());
    let number = |text: &str| text.parse::<u64>().unwrap();
    let text = |field: &str| body[field].as_str().unwrap_or_default().to_owned();
    if text("body").lines().chain(text("description").lines()).any(|line| line.starts_with('/')) {
        return refuse(400, "this would run a quick action");
    }
    match (request.method.as_str(), &segments[..]) {
        ("GET", []) => Response::json(200, json!({"id": 7})),
        ("GET", _) if world.settings.contains_key(path) => Response::json(200, world.settings[path].clone()),
        ("GET", ["merge_requests", n]) => {
            Response::json(200, request_of((&number(n), &world.pulls[&number(n)])))
        }
        ("GET", ["repository", "commits", sha, "merge_requests"]) => paged(
            request,
            world
                .pulls
                .iter()
                .filter(|(_, pull)| pull.merged.as_ref().is_some_and(|(commit, _)| commit == sha))
                .map(request_of)
                .collect(),
        ),
        ("GET", ["merge_requests", n, "notes"]) => {
            let pull = &world.pulls[&number(n)];
            let review = |(user, stance, time): &(String, Stance, _)| json!({"id": 0, "author": {"username": user}, "body": (["approved this merge request", "requested changes", "unapproved this merge request", "left review comments"][*stance as usize]), "created_at": time, "updated_at": time, "system": true});
            let mut notes: Vec<Value> = pull
                .notes
                .iter()
                .map(note)
                .chain(pull.reviews.iter().map(review))
                .collect();
            if request.query().get("sort").is_none_or(|order| order != "asc") {
                notes.reverse();
            }
            paged(request, notes)
        }
        ("POST", ["merge_requests", n, "notes"]) => {
            Response::json(201, note(&world.add_note(number(n), BOT, &text("body"))))
        }
        ("PUT", ["merge_requests", _, "notes", id]) => {
            Response::json(200, note(&world.edit_note(number(id), BOT, &text("body"))))
        }
        ("DELETE", ["merge_requests", _, "notes", id]) => {
            Response::bytes(if world.delete_note(number(id)) { 204 } else { 404 }, "")
        }
        ("GET", ["issues"]) => {
            let open = world
                .issues
                .iter()
                .filter(|(_, issue)| issue.is_open || request.query()["state"] != "opened");
            paged(request, open.map(|(iid, issue)| json!({"iid": iid, "author": {"username": BOT}, "description": issue.body})).collect())
        }
        ("POST", ["issues"]) => {
            let assignee = USERS.get(request.json()["assignee_ids"][0].as_u64().map_or(usize::MAX, |id| id as usize));
 Response::json(201, json!({"iid": world.add_issue(text("description"), assignee.map(|user| (*user).to_owned()))})) }
 ("GET", ["pipeline_schedules"]) => paged(request, world.schedules.iter().map(|cron| json!({"cron": cron, "ref": "refs/heads/main", "active": true})).collect()),
        ("PUT", ["issues", n]) => {
            world.edit_issue(number(n), text("description"), text("state_event") == "close");
            Response::json(200, json!({"iid": number(n)}))
        }
        ("GET", ["issues", n, "notes"]) => {
            paged(request, world.issues[&number(n)].notes.iter().map(note).collect())
        }
        ("POST", ["issues", n, "notes"]) if world.issues.contains_key(&number(n)) => {
            Response::json(201, note(&world.add_note(number(n), BOT, &text("body"))))
        }
        ("GET", ["merge_requests", n, "approvals"]) => {
            let entry = |(user, _, time): &(String, Stance, _)| json!({"user": {"username": user}, "approved_at": (!world.is_behind).then_some(time)});
            Response::json(
                200,
                json!({"approved": true, "approved_by": standing(&world.pulls[&number(n)], Stance::Approve).into_iter().map(entry).collect::<Value>()}),
            )
        }
        ("GET", ["merge_requests", n, "reviewers"]) => paged(
            request,
            standing(&world.pulls[&number(n)], Stance::RequestChanges)
                .iter()
                .map(|review| json!({"user": {"username": review.0}, "state": if world.pulls[&number(n)].was_asked_again { "unreviewed" } else { "requested_changes" }}))
                .collect(),
        ),
        // The query matches parts of names too.
        ("GET", ["members", "all"]) => {
            let user = &request.query()["query"];
            paged(
                request,
                vec![
                    json!({"username": format!("{user}-admin"), "access_level": 50}),
                    json!({"username": user, "access_level": if can_write(user) { 30 } else { 20 }}),
                ],
            )
        }
        ("POST", ["statuses", _]) if body["pipeline_id"] == CHILD_PIPELINE => {
            refuse(404, "404 Pipeline for pipeline_id, sha and ref Not Found")
        }
        ("POST", ["statuses", sha]) => match world
            .statuses
            .insert(((*sha).into(), text("name")), (text("state"), text("description")))
        {
            _ if !["pending", "success", "failed", "skipped"].contains(&text("state").as_str()) => {
                refuse(400, "state does not have a valid value")
            }
            Some((state, _)) if state == "pending" && text("state") == "pending" => {
                refuse(400, "Cannot transition status via :enqueue from :pending")
            }
            _ => Response::json(201, json!({"status": text("state")})),
        },
        ("GET", ["repository", "commits", sha, "statuses"]) => {
            let statuses = world.statuses.iter().filter(|((commit, _), _)| commit == sha);
            paged(request, statuses.map(|((_, name), (_, description))| json!({"name": name, "description": description})).collect())
        }
        ("GET", ["jobs", id]) => Response::json(
            200,
            json!({"status": if world.runs[&number(id)].has_ended { "failed" } else { "running" }}),
        ),
        ("GET", ["pipelines", id, "jobs"]) => paged(
            request,
            vec![json!({"name": "release", "user": {"username": world.runs[&number(id)].actor}})],
        ),
        ("PUT", ["packages", "generic", name, _, _]) => Response::json(
            201,
            json!({"id": world.add_artifact(name, 0, request.body.clone(), true)}),
        ),
        ("GET", ["packages", "generic", name, _, _]) => {
            match world.artifacts.iter().rfind(|artifact| artifact.name == *name) {
                Some(artifact) => world.redirect_to_blob(artifact.id),
                None => refuse(404, "404 Not found"),
            }
        }
        _ => refuse(404, "404 Not found"),
    }
}
