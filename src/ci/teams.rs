//! Finds out which of the forge's teams some users are in, and keeps the answers for one run.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};

use crate::approval::quorum::Teams;
use crate::base::error::{Error, Result};
use crate::forge::Host;
use crate::forge::teams::TeamReader;

pub struct TeamDirectory {
    host: Host,
    reader: OnceCell<Result<TeamReader>>,
    /// Each team's path in the forge's API, or why it cannot be read.
    paths: RefCell<HashMap<String, Result<String>>>,
    /// By team and user.
    answers: RefCell<HashMap<(String, String), bool>>,
}

impl TeamDirectory {
    pub fn new(host: &Host) -> Self {
        Self {
            host: host.clone(),
            reader: OnceCell::new(),
            paths: RefCell::default(),
            answers: RefCell::default(),
        }
    }

    /// Each of `teams` is named `@ORG/TEAM`.
    pub async fn look_up(&self, teams: &BTreeSet<&str>, users: &BTreeSet<&str>) -> Teams {
        let mut found = Teams::default();
        for team in teams.iter().copied() {
            match self.members_of(team, users).await {
                Ok(members) => drop(found.members.insert(team.to_owned(), members)),
                Err(error) => drop(found.unreadable.insert(team.to_owned(), error.inline())),
            }
        }
        found
    }

    async fn members_of(&self, team: &str, users: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
        let reader = self
            .reader
            .get_or_init(|| TeamReader::new(&self.host))
            .as_ref()
            .map_err(Error::clone)?;
        if !self.paths.borrow().contains_key(team) {
            let path = reader.find(team.trim_start_matches('@')).await;
            self.paths.borrow_mut().insert(team.to_owned(), path);
        }
        let (path, mut members) = (self.paths.borrow()[team].clone()?, BTreeSet::new());
        // A deleted user has the empty name.
        for user in users.iter().filter(|user| !user.is_empty()) {
            let key = (team.to_owned(), (*user).to_owned());
            let known = self.answers.borrow().get(&key).copied();
            let is_member = match known {
                Some(known) => known,
                None => reader.has_member(&path, user).await?,
            };
            members.extend(is_member.then(|| key.1.clone()));
            self.answers.borrow_mut().insert(key, is_member);
        }
        Ok(members)
    }
}
