//! What the GitHub and GitLab fakes remember. Its clock moves one second with each event.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::super::server::{Request, Response};
use super::Stance;

pub const TOKEN: &str = "forge-token-canary";
pub const READ_ONLY_TOKEN: &str = "read-only-token";
/// It may read teams, and nothing else.
pub const TEAMS_TOKEN: &str = "teams-token-canary";
const FIRST_ISSUE: u64 = 1000;

#[derive(Clone)]
pub struct Note {
    pub id: u64,
    pub author: String,
    pub body: String,
    pub created_at: Timestamp,
    /// It moves without an edit too.
    pub updated_at: Timestamp,
    /// Who last edited the text, and when. Only GraphQL tells.
    pub last_edit: Option<(String, Timestamp)>,
}

#[derive(Default)]
pub struct Pull {
    pub author: String,
    pub head: String,
    /// On GitLab: the author has asked for the reviews again, which clears the reviewers' states.
    pub was_asked_again: bool,
    /// On GitLab: it was rebased and merged without a merge commit, so no field has its commit.
    pub was_rebased: bool,
    pub notes: Vec<Note>,
    pub reviews: Vec<(String, Stance, Timestamp)>,
    pub merged: Option<(String, Timestamp)>,
}

pub struct Issue {
    pub assignee: Option<String>,
    pub body: String,
    pub is_open: bool,
    pub notes: Vec<Note>,
}

pub struct Artifact {
    pub id: u64,
    pub name: String,
    pub run: u64,
    /// The job that made it. Only that job's id deletes it.
    pub job: String,
    pub zip: Vec<u8>,
    pub created_at: Timestamp,
    pub is_final: bool,
    pub expired: bool,
}

#[derive(Clone)]
pub struct CiRun {
    pub event: String,
    pub branch: String,
    pub actor: String,
    pub is_fork: bool,
    pub has_ended: bool,
}

pub type Fault = Box<dyn FnMut(&Request, &mut dyn FnMut() -> Response) -> Response + Send>;

#[derive(Default)]
pub struct World {
    ticks: i64,
    pub pulls: BTreeMap<u64, Pull>,
    /// Numbered from [`FIRST_ISSUE`]. All are the bot's.
    pub issues: BTreeMap<u64, Issue>,
    /// The cron expressions of GitLab's pipeline schedules.
    pub schedules: Vec<String>,
    /// State and description, by commit and context.
    pub statuses: BTreeMap<(String, String), (String, String)>,
    pub runs: BTreeMap<u64, CiRun>,
    pub artifacts: Vec<Artifact>,
    pub blocks: HashMap<String, Vec<u8>>,
    /// The server that signed URLs point to.
    pub blob_url: String,
    /// GitHub's index from commits to pull requests lags; GitLab's approvals have no time.
    pub is_behind: bool,
    /// The server's GraphQL API knows nothing of edits.
    pub hides_edits: bool,
    /// On GitHub: how many more lookups find no merged pull request at all.
    pub lagging_lookups: u32,
    /// On GitHub: an artifact's `workflow_run` has only its id.
    pub has_bare_runs: bool,
    /// Replies about the repository's settings, by their path below the repository or project.
    pub settings: HashMap<String, serde_json::Value>,
    /// The members of each team of the organisation `acme`, and whether each has accepted the invitation.
    pub teams: BTreeMap<String, BTreeMap<String, bool>>,
    /// Requests and replies that GitHub's OpenAPI description does not allow.
    pub violations: Vec<String>,
}

impl World {
    pub fn tick(&mut self) -> Timestamp {
        self.ticks += 1;
        Timestamp::from_second(1_800_000_000 + self.ticks).unwrap()
    }

    pub fn next_id(&mut self) -> u64 {
        self.tick();
        self.ticks.cast_unsigned()
    }

    pub fn notes(&mut self, number: u64) -> &mut Vec<Note> {
        match self.issues.get_mut(&number) {
            Some(issue) => &mut issue.notes,
            None => &mut self.pulls.get_mut(&number).unwrap().notes,
        }
    }

    pub fn notes_of(&self, number: u64) -> &[Note] {
        self.issues.get(&number).map_or_else(|| &self.pulls[&number].notes, |issue| &issue.notes)
    }

    pub fn add_issue(&mut self, body: String, assignee: Option<String>) -> u64 {
        let number = FIRST_ISSUE + self.issues.len() as u64;
        self.issues.insert(number, Issue { body, is_open: true, assignee, notes: Vec::new() });
        number
    }

    pub fn edit_issue(&mut self, number: u64, body: String, close: bool) {
        let issue = self.issues.get_mut(&number).unwrap();
        (issue.body, issue.is_open) = (body, issue.is_open && !close);
    }

    pub fn add_note(&mut self, pull: u64, author: &str, body: &str) -> Note {
        let (id, time) = (self.next_id(), self.tick());
        let note = Note {
            id,
            author: author.into(),
            body: body.into(),
            created_at: time,
            updated_at: if self.hides_edits { time } else { self.tick() },
            last_edit: None,
        };
        self.notes(pull).push(note.clone());
        note
    }

    pub fn note(&mut self, id: u64) -> Option<&mut Note> {
        let of_pulls = self.pulls.values_mut().flat_map(|pull| &mut pull.notes);
        of_pulls
            .chain(self.issues.values_mut().flat_map(|issue| &mut issue.notes))
            .find(|note| note.id == id)
    }

    pub fn edit_note(&mut self, id: u64, editor: &str, body: &str) -> Note {
        let time = self.tick();
        let note = self.note(id).unwrap();
        (note.body, note.updated_at, note.last_edit) =
            (body.into(), time, Some((editor.into(), time)));
        note.clone()
    }

    /// As a reply, a reaction or resolving the thread does on GitLab.
    pub fn touch_notes(&mut self, number: u64) {
        let time = self.tick();
        for note in self.notes(number) {
            note.updated_at = time;
        }
    }

    /// Whether it was there.
    pub fn delete_note(&mut self, id: u64) -> bool {
        self.pulls
            .values_mut()
            .any(|pull| pull.notes.extract_if(.., |note| note.id == id).count() > 0)
    }

    pub fn add_artifact(&mut self, name: &str, run: u64, zip: Vec<u8>, is_final: bool) -> u64 {
        let (id, created_at) = (self.next_id(), self.tick());
        self.artifacts.push(Artifact {
            id,
            name: name.into(),
            run,
            job: "job".into(),
            zip,
            created_at,
            is_final,
            expired: false,
        });
        id
    }

    /// Blob storage, on a host of its own. It refuses any of the forge's tokens.
    pub fn blob(&mut self, request: &Request) -> Response {
        let query = request.query();
        if ["authorization", "private-token", "job-token"]
            .iter()
            .any(|name| request.headers.contains_key(*name))
            || query.get("sig").is_none_or(|sig| sig != "s")
        {
            return Response::bytes(400, "");
        }
        let artifact = self
            .artifacts
            .iter_mut()
            .find(|artifact| request.path() == format!("/{}", artifact.id))
            .unwrap();
        match query.get("comp").map(String::as_str) {
            Some("block") => {
                self.blocks.insert(query["blockid"].clone(), request.body.clone());
            }
            Some("blocklist") => {
                let list = String::from_utf8_lossy(&request.body).into_owned();
                artifact.zip = list
                    .split("<Latest>")
                    .skip(1)
                    .flat_map(|rest| self.blocks.remove(rest.split('<').next().unwrap()).unwrap())
                    .collect();
            }
            _ if request.method == "GET" => return Response::bytes(200, artifact.zip.clone()),
            _ => return Response::bytes(400, ""),
        }
        Response::bytes(201, "")
    }

    pub fn redirect_to_blob(&self, id: u64) -> Response {
        Response::bytes(302, "").with("location", format!("{}/{id}?sig=s", self.blob_url))
    }
}

/// One page of `items`, and the next page's number if there is one.
pub fn page<T>(request: &Request, default_size: usize, items: Vec<T>) -> (Vec<T>, Option<usize>) {
    let number = |name: &str, default| {
        request.query().get(name).map_or(default, |value| value.parse().unwrap())
    };
    let (size, page) = (number("per_page", default_size).min(100), number("page", 1));
    let next = (items.len() > page * size).then_some(page + 1);
    (items.into_iter().skip((page - 1) * size).take(size).collect(), next)
}

pub fn can_write(user: &str) -> bool {
    user != "reader"
}
