//! One comment that several jobs write. Each job's part of the result, its share, is stored in the
//! comment's last line as compressed JSON in base64.
//!
//! A forge has no compare-and-swap for comments. A job therefore merges its share into those that
//! it finds, waits longer than another job's edit takes, and retries if its share was overwritten.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::error::{Error, Result};
use crate::base::{digest, retry};
use crate::ci::comments::Thread;
use crate::model::ids::CommitId;

const START: &str = "<!-- countersign:shares ";
const TRIES: usize = 30;
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const MAX_UNPACKED: u64 = 32 << 20;

pub trait Share: Clone + Serialize + DeserializeOwned {
    /// Drops detail, so that all shares fit in the comment.
    fn shrink(&mut self);
}

#[derive(Serialize, Deserialize)]
struct Shares<T> {
    /// The commit that the shares are for. A job ignores the shares of any other commit.
    commit: CommitId,
    /// By name: a digest of the share as it was before any [`Share::shrink`], and the share. A job
    /// recognises its own share by the digest.
    items: BTreeMap<String, (String, T)>,
}

pub struct SharedComment<'a> {
    pub marker: &'a str,
    pub commit: &'a CommitId,
    /// The most bytes that the whole comment may have, including the line with the shares.
    pub limit: usize,
}

impl SharedComment<'_> {
    /// The shares that the comment in `thread` has for this commit.
    pub async fn shares_in<T: Share>(&self, thread: &Thread<'_>) -> Result<BTreeMap<String, T>> {
        let found = thread.find(self.marker).await?.and_then(|comment| decode::<T>(&comment.body));
        let items = found
            .filter(|found| found.commit == *self.commit)
            .into_iter()
            .flat_map(|found| found.items);
        Ok(items.map(|(name, (_, share))| (name, share)).collect())
    }

    /// Adds this job's shares, `own`, to the comment, and returns all shares as last seen. `body`
    /// renders the visible text from all shares and the number of bytes left for it.
    pub async fn add<T: Share>(
        &self,
        thread: &mut Thread<'_>,
        own: BTreeMap<String, T>,
        body: impl Fn(&BTreeMap<String, T>, usize) -> Result<String>,
    ) -> Result<BTreeMap<String, T>> {
        let own: BTreeMap<String, (String, T)> = own
            .into_iter()
            .map(|(name, share)| {
                (name, (digest::short(&digest::of_json(&json!(share))).to_owned(), share))
            })
            .collect();
        let mut shares = Shares { commit: self.commit.to_owned(), items: BTreeMap::new() };
        let without_digests = |shares: &Shares<T>| {
            shares.items.iter().map(|(name, (_, share))| (name.clone(), share.clone())).collect()
        };
        // Skip the first two pauses, which are too short to separate jobs that started together.
        for (attempt, pause) in retry::pauses().skip(2).take(TRIES).enumerate() {
            let start = Instant::now();
            thread.reload().await?;
            let found = thread
                .find_and_deduplicate(self.marker)
                .await?
                .and_then(|comment| decode::<T>(&comment.body))
                .filter(|found| found.commit == *self.commit);
            let found = found.map(|found| found.items).unwrap_or_default();
            let has_own = own.iter().all(|(name, (digest, _))| {
                found.get(name).is_some_and(|(found, _)| found == digest)
            });
            // If another job's share was there earlier and is missing now, it was overwritten too
            // and has to be written back.
            let has_all = has_own && shares.items.keys().all(|name| found.contains_key(name));
            shares.items.extend(found);
            if has_all && attempt > 0 {
                return Ok(without_digests(&shares));
            }
            if !has_own {
                shares.items.extend(own.clone());
            }
            let line = self.encode(&mut shares)?;
            if !thread
                .put(&(body(&without_digests(&shares), self.limit - line.len())? + &line))
                .await?
            {
                return Ok(without_digests(&shares));
            }
            tokio::time::sleep(SHORTEST_WAIT.max(start.elapsed() * 3) + pause).await;
        }
        Err(Error::new(
            "other jobs kept overwriting this job's share of the comment",
            "run this job again, or fewer jobs at once",
        ))
    }

    /// Returns the comment's last line. If that would take more than half of the comment's limit,
    /// the shares are shrunk first.
    fn encode<T: Share>(&self, shares: &mut Shares<T>) -> Result<String> {
        for _ in 0..2 {
            let mut packed = DeflateEncoder::new(Vec::new(), Compression::best());
            let packed = packed
                .write_all(json!(shares).to_string().as_bytes())
                .and_then(|()| packed.finish());
            let line =
                format!("\n{START}{} -->\n", BASE64_STANDARD.encode(packed.unwrap_or_default()));
            if line.len() <= self.limit / 2 {
                return Ok(line);
            }
            for (_, share) in shares.items.values_mut() {
                share.shrink();
            }
        }
        Err(Error::new(
            "the jobs' results are too large for one comment",
            "run `ci` without a target, or split the project",
        ))
    }
}

/// The line of `comment` that stores the shares, if it has one.
pub fn line_of(comment: &str) -> Option<&str> {
    comment.trim_end().lines().next_back().filter(|line| line.starts_with(START))
}

fn decode<T: Share>(comment: &str) -> Option<Shares<T>> {
    let packed = BASE64_STANDARD
        .decode(line_of(comment)?.strip_prefix(START)?.strip_suffix(" -->")?)
        .ok()?;
    serde_json::from_reader(std::io::BufReader::new(
        DeflateDecoder::new(packed.as_slice()).take(MAX_UNPACKED),
    ))
    .ok()
}
