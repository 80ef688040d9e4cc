//! A team on a forge: its people open, review and merge pull requests, and each CI job runs in a
//! fresh depth-1 clone with the variables that the forge's runner would set.

pub mod gitea;
pub mod github;
pub mod gitlab;
mod job;
mod openapi;
pub mod world;

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gitea::Gitea;
use serde_json::{Value, json};
use world::{Fault, Pull, World};

use super::server::{Request, Response, Server};
use super::{Project, Vault, bare_repository, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    GitHub,
    GitLab,
    Gitea,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stance {
    Approve,
    RequestChanges,
    Dismissed,
    Comment,
}

pub struct Team {
    pub flavor: Flavor,
    pub vault: Vault,
    /// The author's clone. It has the state key and Vault's token.
    pub laptop: Project,
    pub plan_key: String,
    pub url: String,
    /// The fake's API. On Gitea it is not used.
    pub server: Server,
    gitea: Option<Gitea>,
    world: Arc<Mutex<World>>,
    fault: Arc<Mutex<Option<Fault>>>,
    _blobs: Server,
    branches: RefCell<Vec<String>>,
    last_run: Cell<u64>,
    /// All that the jobs have printed and left in their summaries.
    pub transcript: RefCell<String>,
}

impl Drop for Team {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.world().violations, [""; 0]);
        }
    }
}

impl Team {
    /// With Git state, and `config` added to countersign.yaml.
    pub fn new(flavor: Flavor, config: &str) -> Self {
        let team = Self::without_state(flavor, &format!("state: {{store: git}}\n{config}\n"));
        team.laptop.run(&["state", "init"]).exits(0);
        team
    }

    pub fn without_state(flavor: Flavor, config: &str) -> Self {
        let world = Arc::new(Mutex::new(World::default()));
        let fault = Arc::new(Mutex::new(None::<Fault>));
        let (for_api, for_blobs, injected) = (world.clone(), world.clone(), fault.clone());
        let server = Server::start(move |request| {
            let mut answer = || if flavor == Flavor::GitHub { github::answer } else { gitlab::answer }(&mut for_api.lock().unwrap(), request);
            match &mut *injected.lock().unwrap() {
                Some(fault) => fault(request, &mut answer),
                None => answer(),
            }
        });
        let blobs = Server::start(move |request| for_blobs.lock().unwrap().blob(request));
        world.lock().unwrap().blob_url.clone_from(&blobs.url);

        let vault = Vault::start();
        let laptop = Project::on(&vault);
        let gitea = (flavor == Flavor::Gitea).then(Gitea::start);
        let url = gitea
            .as_ref()
            .map_or_else(|| bare_repository(laptop.home.path()).1, Gitea::create_repository);
        let with_password = gitea.as_ref().map_or(url.clone(), |gitea| {
            url.replace("://", &format!("://x-access-token:{}@", gitea.token))
        });
        laptop.git(&["init", "--quiet", "--initial-branch=main"]);
        laptop.git(&["remote", "add", "origin", &with_password]);
        laptop.write("countersign.yaml", config).commit();
        laptop.git(&["push", "--quiet", "origin", "main"]);
        if let Some(gitea) = &gitea {
            gitea.wait_for_first_push();
        }
        let (branches, last_run, transcript) = Default::default();
        Self {
            plan_key: laptop.new_key(),
            flavor,
            vault,
            laptop,
            url,
            server,
            gitea,
            world,
            fault,
            _blobs: blobs,
            branches,
            last_run,
            transcript,
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// Gets each request to the fake, and a way to have it answered.
    pub fn intercept(
        &self,
        fault: impl FnMut(&Request, &mut dyn FnMut() -> Response) -> Response + Send + 'static,
    ) {
        *self.fault.lock().unwrap() = Some(Box::new(fault));
    }

    pub fn pass_all(&self) {
        *self.fault.lock().unwrap() = None;
    }

    pub fn gitea(&self) -> &Gitea {
        self.gitea.as_ref().unwrap()
    }

    /// Makes the forge's team `@acme/NAME`, and gives every job a token that may read it.
    pub fn add_team(&self, name: &str, members: &[&str]) {
        let token = match &self.gitea {
            Some(gitea) => gitea.add_team(name, members),
            None => {
                let members = members.iter().map(|user| ((*user).to_owned(), true));
                self.world().teams.insert(name.into(), members.collect());
                world::TEAMS_TOKEN.into()
            }
        };
        self.laptop.set("COUNTERSIGN_TEAMS_TOKEN", &token);
    }

    pub fn bot(&self) -> &'static str {
        [github::BOT, gitlab::BOT, gitea::BOT][self.flavor as usize]
    }

    fn branch(&self, pull: u64) -> String {
        self.branches.borrow()[pull as usize - 1].clone()
    }

    pub fn head(&self, pull: u64) -> String {
        self.laptop.git(&["rev-parse", &self.branch(pull)])
    }

    /// Leaves the laptop on the default branch's latest commit, and returns that.
    pub fn sync(&self) -> String {
        self.laptop.git(&["fetch", "--quiet", "origin", "main"]);
        self.laptop.git(&["checkout", "--quiet", "-B", "main", "FETCH_HEAD"]);
        self.laptop.git(&["rev-parse", "HEAD"])
    }

    pub fn push_to_main<T>(&self, edit: impl FnOnce(&Project) -> T) {
        self.sync();
        edit(&self.laptop);
        self.laptop.commit();
        self.laptop.git(&["push", "--quiet", "origin", "main"]);
    }

    /// Applies `edit` from the laptop, gates and all, as the starting point of a story.
    pub fn start_from<T>(&self, edit: impl FnOnce(&Project) -> T) {
        self.push_to_main(edit);
        self.laptop.approve().exits(0);
    }

    pub fn open<T>(&self, edit: impl FnOnce(&Project) -> T) -> u64 {
        self.open_as("author", edit)
    }

    pub fn open_as<T>(&self, author: &str, edit: impl FnOnce(&Project) -> T) -> u64 {
        // Gitea numbers issues and pull requests together.
        let issues = if self.gitea.is_some() { self.issues() } else { Vec::new() };
        while issues.iter().any(|(number, ..)| *number == self.branches.borrow().len() as u64 + 1) {
            self.branches.borrow_mut().push(String::new());
        }
        let number = self.branches.borrow().len() as u64 + 1;
        self.sync();
        self.laptop.git(&["branch", &format!("change-{number}")]);
        self.branches.borrow_mut().push(format!("change-{number}"));
        self.push(number, edit);
        let head = self.head(number);
        match &self.gitea {
            Some(gitea) => assert_eq!(
                gitea.repo(
                    author,
                    "POST",
                    "/pulls",
                    json!({"head": self.branch(number), "base": "main", "title": "Change"})
                )["number"],
                number
            ),
            None => assert!(
                self.world()
                    .pulls
                    .insert(number, Pull { author: author.into(), head, ..Pull::default() })
                    .is_none()
            ),
        }
        number
    }

    pub fn push<T>(&self, pull: u64, edit: impl FnOnce(&Project) -> T) {
        self.laptop.git(&["checkout", "--quiet", &self.branch(pull)]);
        edit(&self.laptop);
        self.laptop.commit();
        self.laptop.git(&["push", "--quiet", "--force", "origin", "HEAD"]);
        let head = self.head(pull);
        self.world().pulls.entry(pull).and_modify(|pull| pull.head = head);
    }

    pub fn rebase(&self, pull: u64) {
        self.sync();
        self.push(pull, |laptop| laptop.git(&["rebase", "--quiet", "main"]));
    }

    /// `method` is `merge`, `squash` or `rebase`.
    pub fn merge(&self, pull: u64, method: &str) {
        if let Some(gitea) = &self.gitea {
            let merge = || {
                gitea
                    .call(
                        "reviewer",
                        "POST",
                        &format!("/repos/team/infra/pulls/{pull}/merge"),
                        json!({"Do": method}),
                    )
                    .0
                    == 200
            };
            return wait_until("Gitea has checked the pull request", merge);
        }
        let (laptop, branch) = (&self.laptop, self.branch(pull));
        self.sync();
        match method {
            "merge" => laptop.git(&["merge", "--quiet", "--no-ff", "--no-edit", &branch]),
            "squash" => laptop.git(&["merge", "--quiet", "--squash", &branch]) + &laptop.commit(),
            _ => laptop.git(&["cherry-pick", "--allow-empty", &format!("main..{branch}")]),
        };
        laptop.git(&["push", "--quiet", "origin", "main"]);
        let merged = (self.sync(), self.world().tick());
        self.world().pulls.get_mut(&pull).unwrap().merged = Some(merged);
    }

    /// Gitea's clock counts whole seconds, and "the same second" is a doubt.
    fn real_forge(&self) -> Option<&Gitea> {
        self.gitea.as_ref().inspect(|_| std::thread::sleep(Duration::from_millis(1100)))
    }

    pub fn review(&self, pull: u64, user: &str, stance: Stance) {
        let path = format!("/pulls/{pull}/reviews");
        match (self.real_forge(), stance) {
            (Some(gitea), Stance::Dismissed) => {
                let reviews = gitea.repo(user, "GET", &path, Value::Null);
                let last = reviews.as_array().unwrap().iter().rfind(|review| review["user"]["login"] == user).unwrap();
                gitea.repo(gitea::BOT, "POST", &format!("{path}/{}/dismissals", last["id"]), json!({"message": "Stale"}));
            }
            (Some(gitea), _) => _ = gitea.repo(user, "POST", &path, json!({"event": (["APPROVED", "REQUEST_CHANGES", "", "COMMENT"][stance as usize]), "body": "Seen"})),
            (None, _) => {
                let mut world = self.world();
                let time = world.tick();
                let reviews = &mut world.pulls.get_mut(&pull).unwrap().reviews;
                match reviews.iter_mut().rfind(|review| review.0 == user).filter(|_| stance == Stance::Dismissed) {
                    Some(review) => review.1 = stance,
                    None => reviews.push((user.into(), stance, time)),
                }
            }
        }
    }

    pub fn approve(&self, pull: u64) {
        self.review(pull, "reviewer", Stance::Approve);
    }

    /// Returns the comment's id.
    pub fn say(&self, pull: u64, user: &str, body: &str) -> u64 {
        match self.real_forge() {
            Some(gitea) => {
                gitea.repo(user, "POST", &format!("/issues/{pull}/comments"), json!({"body": body}))
                    ["id"]
                    .as_u64()
                    .unwrap()
            }
            None => self.world().add_note(pull, user, body).id,
        }
    }

    /// Each one's number and text, and whether it is open.
    pub fn issues(&self) -> Vec<(u64, String, bool)> {
        match &self.gitea {
            Some(gitea) => {
                let issue = |issue: &Value| {
                    (
                        issue["number"].as_u64().unwrap(),
                        issue["body"].as_str().unwrap().to_owned(),
                        issue["state"] == "open",
                    )
                };
                gitea
                    .repo(gitea::BOT, "GET", "/issues?state=all&type=issues", Value::Null)
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(issue)
                    .collect()
            }
            None => self
                .world()
                .issues
                .iter()
                .map(|(number, issue)| (*number, issue.body.clone(), issue.is_open))
                .collect(),
        }
    }

    /// The number and the text of the one open issue of this kind (`drift`, `failure`).
    #[track_caller]
    pub fn open_issue(&self, kind: &str) -> Option<(u64, String)> {
        let mut all = self.issues();
        all.retain(|(_, body, is_open)| {
            *is_open && body.starts_with(&format!("<!-- countersign:{kind}"))
        });
        assert!(all.len() < 2, "{all:#?}");
        all.pop().map(|(number, body, _)| (number, body))
    }

    pub fn assignee(&self, issue: u64) -> Option<String> {
        match &self.gitea {
            Some(gitea) => gitea.repo(gitea::BOT, "GET", &format!("/issues/{issue}"), Value::Null)
                ["assignee"]["login"]
                .as_str()
                .map(str::to_owned),
            None => self.world().issues[&issue].assignee.clone(),
        }
    }

    /// Countersign's comments of one kind (`plan`, `approval`, `result`, `reply`), oldest first.
    pub fn comments(&self, pull: u64, kind: &str) -> Vec<String> {
        let all: Vec<(String, String)> = match &self.gitea {
            Some(gitea) => {
                let text = |value: &Value| value.as_str().unwrap().to_owned();
                gitea
                    .repo(gitea::BOT, "GET", &format!("/issues/{pull}/comments"), Value::Null)
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|comment| (text(&comment["user"]["login"]), text(&comment["body"])))
                    .collect()
            }
            None => self
                .world()
                .notes_of(pull)
                .iter()
                .map(|note| (note.author.clone(), note.body.clone()))
                .collect(),
        };
        all.into_iter()
            .filter(|(author, body)| {
                author == self.bot() && body.starts_with(&format!("<!-- countersign:{kind}"))
            })
            .map(|(_, body)| body)
            .collect()
    }

    #[track_caller]
    pub fn assert_comment(&self, pull: u64, kind: &str, text: &str) {
        let comments = self.comments(pull, kind);
        assert!(
            comments.last().is_some_and(|last| last.contains(text)),
            "{text:?} is not in the last of {comments:#?}"
        );
    }

    /// The id that the latest result comment says releases its held plan.
    #[track_caller]
    pub fn held_id(&self, pull: u64) -> String {
        let comment = self.comments(pull, "result").pop().expect("a result comment");
        comment.split_once("/countersign approve ").expect("a held plan").1[..32].to_owned()
    }

    /// As "success: Approved by reviewer", or "none".
    pub fn status(&self, commit: &str) -> String {
        let (state, description) = match &self.gitea {
            Some(gitea) => {
                let status = &gitea.repo(
                    gitea::BOT,
                    "GET",
                    &format!("/commits/{commit}/status"),
                    Value::Null,
                )["statuses"][0];
                (
                    status["status"].as_str().unwrap().to_owned(),
                    status["description"].as_str().unwrap().to_owned(),
                )
            }
            None => {
                let key = (commit.to_owned(), "countersign/approval".to_owned());
                let Some(status) = self.world().statuses.get(&key).cloned() else {
                    return "none".into();
                };
                status
            }
        };
        format!("{}: {description}", state.replace("failed", "failure"))
    }
}
