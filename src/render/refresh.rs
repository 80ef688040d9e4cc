//! Renders the result of a refresh as terminal text.

use super::diff;
use super::escape::visible;
use super::text::{self, BOLD, DIM, GREEN, RED, YELLOW, indented, paint, quoted};
use super::words::counted;
use crate::engine::commands::refresh::{CheckResult, Refreshed, UnitCheck};
use crate::model::ids::UnitId;

pub fn text(refreshed: &Refreshed) -> String {
    let mut text: String = refreshed.units.iter().map(|own| unit(own, refreshed)).collect();
    if refreshed.is_empty() {
        text += "Nothing was checked: no applied unit has a `refresh` setting. `--all` checks \
                 them anyway.\n";
    }
    if let Some(inventory) = &refreshed.unmanaged {
        text += &format!(
            "{}\n",
            paint(BOLD, &format!("{} in no manifest", counted(inventory.objects.len(), "object")))
        );
        text.extend(
            inventory
                .objects
                .iter()
                .map(|object| format!("  unmanaged {} ({})\n", visible(&object.path), object.what)),
        );
        text.extend(inventory.unchecked.iter().map(unchecked));
    }
    if !refreshed.expiring.is_empty() {
        text += &format!(
            "{}\n",
            paint(
                BOLD,
                &format!(
                    "{} expired, or expiring within 14 days",
                    counted(refreshed.expiring.len(), "credential")
                )
            )
        );
        text.extend(refreshed.expiring.iter().map(text::credential));
    }
    if let Some(report) = refreshed.rotations.as_ref().filter(|report| !report.results.is_empty()) {
        text += &format!("\n{}", text::report(report));
    }
    if let Some(report) = &refreshed.repairs {
        text += &format!("\n{}", text::report(report));
    }
    text
}

fn unchecked((name, why): (&String, &String)) -> String {
    format!("  {} {}: {}\n", paint(YELLOW, "could not check"), visible(name), visible(why))
}

fn unit(unit: &UnitCheck, refreshed: &Refreshed) -> String {
    let check = &unit.check;
    let earlier_drift = if check.drift.is_empty() {
        String::new()
    } else {
        format!("; {} drifted at the last check", check.drift.len())
    };
    let verdict = match (unit.result, check.drift.len(), check.unchecked.len()) {
        (CheckResult::NotDue, ..) => format!(
            "not due{}{earlier_drift}",
            unit.next_run_at.map(|time| format!(" until {time}")).unwrap_or_default()
        ),
        (CheckResult::Locked, ..) => paint(
            YELLOW,
            &unit
                .lock
                .as_ref()
                .map_or("another run wrote it during the check".into(), ToString::to_string),
        ),
        (CheckResult::Failed, ..) => paint(RED, &format!("the refresh failed{earlier_drift}")),
        (CheckResult::Checked, 0, 0) if unit.name == UnitId::Vault && refreshed.has_expired() => {
            paint(RED, "a credential has expired")
        }
        (CheckResult::Checked, 0, 0) => paint(GREEN, "no drift"),
        (CheckResult::Checked, 0, unchecked) => {
            paint(YELLOW, &format!("could not check {unchecked}"))
        }
        (CheckResult::Checked, drifted, _) => paint(YELLOW, &format!("{drifted} drifted")),
    };
    let mut text = format!("{}: {verdict}\n", paint(BOLD, unit.name.as_str()));
    if unit.result == CheckResult::Failed
        && let Some(why) = &check.failure
    {
        text += &quoted(why);
    }
    if unit.result == CheckResult::Checked {
        text.extend(check.drift.iter().map(|drift| {
            format!(
                "  {} {} ({})\n{}",
                paint(YELLOW.bold(), "drifted"),
                paint(BOLD, &drift.name),
                drift.what,
                indented(diff::drift(drift))
            )
        }));
        text.extend(check.unchecked.iter().map(unchecked));
        text.extend(
            check
                .unverifiable
                .iter()
                .map(|(name, why)| paint(DIM, &format!("  unverifiable {name}: {why}")) + "\n"),
        );
    }
    text
}
