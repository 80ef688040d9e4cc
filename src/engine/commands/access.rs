//! `countersign access`: answers from the manifests, or from an earlier write of the signed state.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::state::Opened;
use crate::base::error::{Error, Result};
use crate::engine::project::access_tests::unknown_principal;
use crate::engine::project::folder::Project;
use crate::model::capabilities::Capabilities;
use crate::model::ids::UnitId;
use crate::model::reach::{Answer, Reacher, Via, Write};
use crate::state::{Head, Part, State};
use crate::vault::VaultIndex;
use crate::vault::access::estate::Estate;
use crate::vault::access::query;

pub enum Question {
    Who { pattern: String, wanted: Capabilities },
    What { name: String },
}

impl Question {
    fn answer(&self, estate: &Estate) -> Result<Answer> {
        match self {
            Self::Who { pattern, wanted } => Ok(query::who(estate, pattern, *wanted)),
            Self::What { name } => match estate.id(name.trim().trim_matches('/')) {
                Some(id) => Ok(query::what(estate, id)),
                None => Err(unknown_principal(name, estate, 0).into()),
            },
        }
    }
}

/// The point in the history that `--at` names.
#[derive(Clone, Copy)]
pub enum Moment {
    Serial(u64),
    Time(Timestamp),
}

impl Moment {
    /// A date stands for the end of that day in UTC.
    pub fn parse(text: &str) -> Result<Self, String> {
        let end_of_day = || {
            let date = Date::strptime("%Y-%m-%d", text).ok()?;
            Offset::UTC.to_timestamp(date.at(23, 59, 59, 999_999_999)).ok()
        };
        let time = || text.parse().ok().or_else(end_of_day).map(Self::Time);
        text.parse().ok().map(Self::Serial).or_else(time).ok_or_else(|| {
            "write a date like 2026-03-31, a time like 2026-03-31T12:00:00Z, or a serial from `state log`".into()
        })
    }
}

pub fn from_manifests(project: &Project, question: &Question) -> Result<Answer> {
    question.answer(project.manifests()?.estate())
}

pub async fn from_history(
    project: &Project,
    question: &Question,
    moment: Moment,
) -> Result<Answer> {
    let opened = Opened::open(project).await?;
    let history = History::of(&opened).await?;
    let at = history.position_of(moment)?;
    let estate = history.estate(at).await?.ok_or_else(|| {
        Error::new(
            format!(
                "{} no longer has the files of serial {}",
                opened.store.describe(),
                history.heads[at].serial
            ),
            "ask about a later write; only the Git store keeps every one",
        )
    })?;
    let mut answer = question.answer(&estate)?;
    history.find_grants(question, at, &mut answer.principals).await?;
    Ok(Answer { at: Some(write_of(&history.heads[at])), ..answer })
}

struct History<'a> {
    opened: &'a Opened<'a>,
    /// Every write, newest first, with the whole chain checked.
    heads: Vec<Head>,
    /// The store's versions by the digest of their Vault index, newest first.
    versions: HashMap<String, Vec<String>>,
}

fn index_digest(head: &Head) -> Option<&String> {
    head.files.get(&Part::Index.path(&UnitId::Vault))
}

fn write_of(Head { serial, time, audit, .. }: &Head) -> Write {
    Write {
        serial: *serial,
        time: *time,
        commit: audit.commit.clone(),
        pull_requests: audit.pull_requests.clone(),
        approvers: audit.approvers.clone(),
        r#override: audit.r#override,
    }
}

impl<'a> History<'a> {
    async fn of(opened: &'a Opened<'a>) -> Result<Self> {
        let mut versions: HashMap<String, Vec<String>> = HashMap::new();
        for (version, bytes) in opened.store.history().await? {
            if let Some(digest) = Head::parse(&bytes).ok().as_ref().and_then(index_digest) {
                versions.entry(digest.clone()).or_default().push(version);
            }
        }
        Ok(Self { heads: opened.history().await?, opened, versions })
    }

    fn position_of(&self, moment: Moment) -> Result<usize> {
        let is_meant = |head: &Head| match moment {
            Moment::Serial(serial) => head.serial == serial,
            Moment::Time(time) => head.time <= time,
        };
        self.heads.iter().position(is_meant).ok_or_else(|| {
            let (latest, first) =
                (&self.opened.state.head, self.heads.last().unwrap_or(&self.opened.state.head));
            let message = format!(
                "the history has no such write: it goes from serial {} at {} to serial {}",
                first.serial, first.time, latest.serial
            );
            Error::new(message, "pick a serial or a date from `countersign state log`")
        })
    }

    /// The estate as of the write at `position`. `None` if the store no longer has its files.
    async fn estate(&self, position: usize) -> Result<Option<Estate>> {
        let Some(digest) = index_digest(&self.heads[position]) else {
            return Ok(Some(Estate::default()));
        };
        let Opened { store, state: latest, .. } = self.opened;
        let of = |state: &State| Ok(Some(Estate::applied(&VaultIndex::read(&state.contents)?)));
        if index_digest(&latest.head) == Some(digest) {
            return of(latest);
        }
        // Any version with this digest has the index that the checked head was signed with.
        for version in self.versions.get(digest).into_iter().flatten() {
            let opened = State::open(store.load_earlier(version).await?, &latest.head.project)
                .ok()
                .flatten();
            if let Some(state) = opened.filter(|state| index_digest(&state.head) == Some(digest)) {
                return of(&state);
            }
        }
        Ok(None)
    }

    /// Goes back from the write at `start`, and notes for each rule the apply that granted it.
    async fn find_grants(
        &self,
        question: &Question,
        start: usize,
        principals: &mut [Reacher],
    ) -> Result<()> {
        let mut open: Vec<(&String, &mut Via)> = principals
            .iter_mut()
            .flat_map(|Reacher { name, via, .. }| via.iter_mut().map(|via| (&*name, via)))
            .collect();
        for position in start..self.heads.len() {
            let before = self.heads.get(position + 1);
            if open.is_empty()
                || before.is_some_and(|before| {
                    index_digest(before) == index_digest(&self.heads[position])
                })
            {
                continue;
            }
            let earlier = match before {
                Some(_) => self.estate(position + 1).await?,
                None => self.heads[position].previous.is_none().then(Estate::default),
            };
            let Some(earlier) = earlier else { break };
            let earlier = question.answer(&earlier).unwrap_or_default().principals;
            let by_name: HashMap<_, _> =
                earlier.iter().map(|reacher| (&reacher.name, &reacher.via)).collect();
            let is_new = |(name, via): &mut (&String, &mut Via)| {
                !by_name.get(name).into_iter().copied().flatten().any(|old| {
                    (&old.policy, &old.rule, old.denies) == (&via.policy, &via.rule, via.denies)
                        && (via.capabilities - old.capabilities).is_empty()
                })
            };
            for (_, via) in open.extract_if(.., is_new) {
                via.granted = Some(write_of(self.end_of_run(position)));
            }
        }
        Ok(())
    }

    /// A run saves its results as it goes, and only its last write names the approvers.
    fn end_of_run(&self, position: usize) -> &Head {
        let own = &self.heads[position];
        let later = self.heads[..=position].iter().rev();
        let mut of_run = later
            .filter(|head| head.audit.plan_id == own.audit.plan_id && own.audit.plan_id.is_some());
        of_run.find(|head| head.audit.operation == "apply").unwrap_or(own)
    }
}
