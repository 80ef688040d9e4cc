//! For `doctor`: whether the CI's schedule runs often enough for the rotations and for the lifetimes.

use std::collections::BTreeSet;

use jiff::ToSpan;
use jiff::civil::{Date, date};

use crate::base::duration::words;
use crate::base::error::Problem;
use crate::input::manifest::{Manifests, Resource};
use crate::model::lifetime::{Lifetime, Rotation, WARNING_SECONDS};
use crate::vault::VaultIndex;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// The longest time in seconds between two runs of any of the cron `expressions`. `None` if they never run
/// twice in four years, and an error with the first expression that cannot be read.
pub fn longest_gap(expressions: &[String]) -> Result<Option<u64>, &str> {
    let crons: Vec<Cron> = expressions
        .iter()
        .map(|text| Cron::parse(text).ok_or(text.as_str()))
        .collect::<Result<_, _>>()?;
    let (mut last, mut longest) = (None, None);
    for (number, day) in (0..).zip(date(2024, 1, 1).series(1.day()).take(4 * 366)) {
        let today = crons.iter().filter(|cron| cron.runs_on(day));
        for minute in BTreeSet::from_iter(today.flat_map(|cron| &cron.minutes_of_day)) {
            let now: u64 = number * 86_400 + u64::from(*minute) * 60;
            longest = longest.max(last.replace(now).map(|before| now - before));
        }
    }
    Ok(longest)
}

struct Cron {
    minutes_of_day: Vec<u16>,
    days: BTreeSet<u16>,
    months: BTreeSet<u16>,
    weekdays: BTreeSet<u16>,
    /// Whether both the day of the month and that of the week are limited. Either of them is then enough.
    is_either_day: bool,
}

impl Cron {
    fn parse(text: &str) -> Option<Self> {
        let text = match text.trim() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            other => other,
        };
        let [minute, hour, day, month, weekday] = Vec::from_iter(text.split_whitespace())[..]
        else {
            return None;
        };
        let (minutes, hours) = (values(minute, [0, 59], &[])?, values(hour, [0, 23], &[])?);
        Some(Self {
            minutes_of_day: hours
                .iter()
                .flat_map(|hour| minutes.iter().map(move |minute| hour * 60 + minute))
                .collect(),
            days: values(day, [1, 31], &[])?,
            months: values(month, [1, 12], &MONTHS)?,
            weekdays: values(weekday, [0, 7], &WEEKDAYS)?.into_iter().map(|day| day % 7).collect(),
            is_either_day: !day.starts_with('*') && !weekday.starts_with('*'),
        })
    }

    fn runs_on(&self, day: Date) -> bool {
        let has = |set: &BTreeSet<u16>, value: i8| set.contains(&value.unsigned_abs().into());
        let days = [
            has(&self.days, day.day()),
            has(&self.weekdays, day.weekday().to_sunday_zero_offset()),
        ];
        has(&self.months, day.month())
            && if self.is_either_day { days.contains(&true) } else { !days.contains(&false) }
    }
}

/// The numbers that one field of a cron expression stands for. `names` are those of the numbers from `lowest` on.
fn values(field: &str, [lowest, highest]: [u16; 2], names: &[&str]) -> Option<BTreeSet<u16>> {
    let number = |text: &str| {
        let named = (lowest..).zip(names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named
            .map(|(number, _)| number)
            .or(text.parse().ok())
            .filter(|own| (lowest..=highest).contains(own))
    };
    let mut all = BTreeSet::new();
    for item in field.split(',') {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (lowest, highest),
            Some((first, last)) => (number(first)?, number(last)?),
            None => (number(range)?, if item.contains('/') { highest } else { number(range)? }),
        };
        all.extend((first..=last).step_by(step.parse().ok().filter(|step| *step > 0)?));
    }
    Some(all)
}

/// Whether the project has anything that a schedule has to look after.
pub fn is_needed(manifests: &Manifests, index: &VaultIndex) -> bool {
    manifests.resources.values().any(|own| own.rotate.is_some())
        || index.lifetimes.values().any(|own| own.expires_at.is_some())
}

/// A problem for each credential that needs runs more often than every `gap` seconds, or that has none.
pub fn problems(manifests: &Manifests, index: &VaultIndex, gap: Option<u64>) -> Vec<Problem> {
    let problem = |resource: &Resource| {
        let (why, next_step) =
            too_slow(resource.rotate, index.lifetimes.get(resource.name.as_str()), gap)?;
        Some(Problem::at(&resource.place, format!("`{}` {why}", resource.name), next_step))
    };
    manifests.resources.values().filter_map(problem).collect()
}

fn too_slow(
    rotation: Option<Rotation>,
    lifetime: Option<&Lifetime>,
    gap: Option<u64>,
) -> Option<(String, &'static str)> {
    const OFTENER: &str = "make the CI's schedule run more often, or lengthen that time";
    let life = lifetime.and_then(Lifetime::life_seconds);
    let Some(gap) = gap else {
        let lack = if rotation.is_some() {
            "rotates it"
        } else {
            life.map(|_| "warns before it expires")?
        };
        return Some((
            format!("needs a scheduled run, and the CI has no schedule, so nothing {lack}"),
            "add a schedule that runs `countersign ci` on the default branch",
        ));
    };
    let apart = format!("scheduled runs are up to {} apart", words(gap));
    let Some(Rotation { every_seconds: every, before_seconds: before, overlap_seconds: overlap }) =
        rotation
    else {
        let life = life.filter(|life| gap >= WARNING_SECONDS.min(*life))?;
        return Some((
            format!(
                "lives {}, and {apart}, so it can expire before any run warns of that",
                words(life)
            ),
            OFTENER,
        ));
    };
    let is_endless = lifetime.is_some_and(|own| own.expires_at.is_none());
    let is_saved_by_age = every.zip(life).is_some_and(|(every, life)| every + gap < life);
    let why = match (every, before, life) {
        (_, Some(before), Some(life)) if before >= life => {
            let why = format!(
                "lives only {}, so `before: {}` rotates it in every scheduled run",
                words(life),
                words(before)
            );
            return Some((
                why,
                "shorten `before`, or raise the TTL; Vault cuts that to the role's and the mount's maximum",
            ));
        }
        (_, Some(before), _) if before <= gap && !is_saved_by_age && !is_endless => format!(
            "has `before: {}`, and {apart}, so it can expire before it is rotated",
            words(before)
        ),
        (Some(every), None, Some(life))
            if !is_saved_by_age && (every < life || life / 3 <= gap) =>
        {
            let why = format!(
                "lives {}, has `every: {}`, and {apart}, so it can expire before it is rotated",
                words(life),
                words(every)
            );
            return Some((
                why,
                if life > gap {
                    "add a `before` that is longer than the time between two runs"
                } else {
                    "make the CI's schedule run more often, or raise the TTL; Vault cuts that to the role's and the mount's maximum"
                },
            ));
        }
        (Some(every), ..) if every < gap => {
            format!("has `every: {}`, and {apart}, so it is rotated less often", words(every))
        }
        _ if overlap > 0 && overlap < gap => format!(
            "has `overlap: {}`, and {apart}, so the earlier one stays valid that long",
            words(overlap)
        ),
        _ => return None,
    };
    Some((why, OFTENER))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::lifetime::Issued;

    const DAY: u64 = 86_400;

    #[test]
    fn the_longest_gap_is_found_across_weekends_and_expressions() {
        for (expressions, gap) in [
            (&["23 4 * * *"][..], Some(DAY)),
            (&["*/15 * * * *"], Some(900)),
            (&["0 9-17/4 * * MON-fri"], Some(2 * DAY + 16 * 3600)),
            (&["0 0 * * 1-5", "0 0 * * 6,7"], Some(DAY)),
            (&["0 0 1 * 0"], Some(7 * DAY)),
            (&["@monthly"], Some(31 * DAY)),
            (&["0 0 30 2 *"], None),
            (&[], None),
        ] {
            let expressions = Vec::from_iter(expressions.iter().map(|text| (*text).to_owned()));
            assert_eq!(longest_gap(&expressions), Ok(gap), "{expressions:?}");
        }
        for text in ["", "* * * *", "61 * * * *", "*/0 * * * *", "0 0 L * *"] {
            assert_eq!(longest_gap(&[text.to_owned()]), Err(text));
        }
    }

    #[test]
    fn a_daily_schedule_is_too_slow_for_short_periods_and_lifetimes() {
        let rotate = |every: Option<u64>, before: Option<u64>, overlap| {
            Some(Rotation {
                every_seconds: every,
                before_seconds: before,
                overlap_seconds: overlap,
            })
        };
        for (rotation, life, said) in [
            (rotate(Some(30 * DAY), None, DAY), 32 * DAY, ""),
            (rotate(Some(31 * DAY), None, DAY), 32 * DAY, "can expire before it is rotated"),
            (rotate(Some(90 * DAY), Some(7 * DAY), DAY), 32 * DAY, ""),
            (rotate(None, Some(DAY), 0), 32 * DAY, "can expire before it is rotated"),
            (rotate(None, Some(40 * DAY), DAY), 32 * DAY, "in every scheduled run"),
            (rotate(Some(3600), None, 60), 32 * DAY, "rotated less often"),
            (rotate(Some(30 * DAY), None, 3600), 32 * DAY, "stays valid that long"),
            (None, 3600, "before any run warns"),
            (None, 32 * DAY, ""),
        ] {
            let start = jiff::Timestamp::UNIX_EPOCH;
            let expires_at = Some(crate::base::duration::after(start, life));
            let lifetime = Lifetime {
                issued: Issued::Token,
                issued_at: Some(start),
                expires_at,
                granted_seconds: None,
                is_unfinished: false,
                overlaps: Vec::new(),
            };
            let why = too_slow(rotation, Some(&lifetime), Some(DAY))
                .map(|(why, _)| why)
                .unwrap_or_default();
            assert!(why.contains(said) && why.is_empty() == said.is_empty(), "{rotation:?}: {why}");
        }
    }
}
