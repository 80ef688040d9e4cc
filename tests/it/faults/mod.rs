//! The seeded fault harness. `scripts/soak` runs these same tests with the long counts.

mod estate;
mod git_server;
mod process;
mod site;
mod wire;

mod cancel;
mod hung;
mod kill;
mod model;
mod race;
mod rotation;
mod store_outage;
mod tofu;
mod vault_outage;

use fastrand::Rng;

/// The seed fixes every choice that the harness makes, but not how the system schedules processes.
fn dice() -> Rng {
    let seed = std::env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    Rng::with_seed(seed)
}

fn rounds(quick: usize, long: usize) -> usize {
    if std::env::var_os("SOAK_SEED").is_some() { long } else { quick }
}

/// A line that `scripts/soak` shows.
fn figure(line: String) {
    println!("figure: {line}");
}
