//! Asks the forge who is in a team. No job's own token may read teams, so this has a token of its own.

use serde_json::Value;

use super::api::Api;
use super::host::{Flavor, Host};
use super::{gitea, github, gitlab};
use crate::base::error::{Error, Result};
use crate::base::http::encode;

pub const TEAMS_TOKEN: &str = "COUNTERSIGN_TEAMS_TOKEN";

/// GitLab's `access_level` for the role Guest. Those below it have no part in the group.
const GUEST: u64 = 10;

pub struct TeamReader {
    api: Api,
    flavor: Flavor,
}

impl TeamReader {
    pub fn new(host: &Host) -> Result<Self> {
        let advice = match host.flavor {
            Flavor::GitHub => {
                "set COUNTERSIGN_TEAMS_TOKEN to an App's or a person's token that may read the organisation's members"
            }
            Flavor::GitLab => {
                "set COUNTERSIGN_TEAMS_TOKEN to a token with the scope `read_api` that may see the group"
            }
            Flavor::Gitea => {
                "set COUNTERSIGN_TEAMS_TOKEN to a token with the scope `read:organization`, of an owner of the organisation or a member of the team"
            }
        };
        let token = host
            .env
            .token(TEAMS_TOKEN)?
            .ok_or_else(|| Error::new(format!("{TEAMS_TOKEN} is not set"), advice))?;
        let api = match host.flavor {
            Flavor::GitHub => github::api_with(host, Some(token))?,
            Flavor::GitLab => gitlab::api_with(host, ("PRIVATE-TOKEN", token))?,
            Flavor::Gitea => gitea::api_with(host, Some(token))?,
        };
        Ok(Self { api: Api { token_advice: advice, ..api }, flavor: host.flavor })
    }

    /// Reads the team `ORG/TEAM`, and returns its path in the API. The forge answers 404 both for a user
    /// who is no member and for a team that the token may not see, so the team has to be read first.
    pub async fn find(&self, team: &str) -> Result<String> {
        let (organisation, name) = team.split_once('/').unwrap_or((team, ""));
        let teams = format!("/orgs/{}/teams", encode(organisation));
        let path = match self.flavor {
            Flavor::GitHub => format!("{teams}/{}", encode(name)),
            Flavor::GitLab => format!("/groups/{}", encode(team)),
            Flavor::Gitea => {
                let all: Vec<Value> = self.api.list(&teams, None).await?;
                let is_named = |own: &&Value| {
                    own["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name))
                };
                let id = all.iter().find(is_named).and_then(|own| own["id"].as_u64());
                let missing = || {
                    Error::new(
                        format!("`{organisation}` has no team `{name}`"),
                        "check its name in `approval.groups`",
                    )
                };
                format!("/teams/{}", id.ok_or_else(missing)?)
            }
        };
        self.api.get::<Value>(&path).await.map(|_| path)
    }

    /// `team` is from [`TeamReader::find`]. Someone who is only invited is no member.
    pub async fn has_member(&self, team: &str, user: &str) -> Result<bool> {
        let name = encode(user);
        Ok(match self.flavor {
            Flavor::GitHub => {
                let found: Option<Value> =
                    self.api.find(&format!("{team}/memberships/{name}")).await?;
                found.is_some_and(|membership| membership["state"] == "active")
            }
            Flavor::GitLab => {
                let similar: Vec<Value> =
                    self.api.list(&format!("{team}/members/all?query={name}"), None).await?;
                similar.iter().any(|member| {
                    member["username"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(user))
                        && member["state"] == "active"
                        && member["membership_state"] != "awaiting"
                        && member["access_level"].as_u64() >= Some(GUEST)
                })
            }
            Flavor::Gitea => {
                self.api.find::<Value>(&format!("{team}/members/{name}")).await?.is_some()
            }
        })
    }
}
