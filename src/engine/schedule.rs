//! Runs steps concurrently, each once all that it waits for has ended.

use std::collections::VecDeque;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::plan::step::Step;

/// How many steps of each kind run at once.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub vault: usize,
    pub workspaces: usize,
}

/// Removals start only while no write can run, so that what is new exists before the old goes.
pub async fn run(steps: &[Step], bounds: Bounds, work: impl AsyncFn(usize)) {
    let mut waiting: Vec<usize> = steps.iter().map(|step| step.after.len()).collect();
    let mut followers = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        step.after.iter().for_each(|before| followers[*before].push(index));
    }
    // Queues and counts by [is removal][is Workspace].
    let place = |index: usize| {
        (usize::from(steps[index].is_removal()), usize::from(steps[index].is_workspace()))
    };
    let mut ready: [[VecDeque<usize>; 2]; 2] = Default::default();
    let mut running = [[0; 2]; 2];
    let mut freed: Vec<usize> = (0..steps.len()).filter(|index| waiting[*index] == 0).collect();
    let mut in_flight = FuturesUnordered::new();
    let work = &work;
    loop {
        for index in freed.drain(..) {
            ready[place(index).0][place(index).1].push_back(index);
        }
        for (phase, kind) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let bound = [bounds.vault, bounds.workspaces][kind];
            while running[phase][kind] < bound && (phase == 0 || running[0] == [0, 0]) {
                let Some(index) = ready[phase][kind].pop_front() else { break };
                running[phase][kind] += 1;
                in_flight.push(async move {
                    work(index).await;
                    index
                });
            }
        }
        let Some(ended) = in_flight.next().await else { return };
        running[place(ended).0][place(ended).1] -= 1;
        for follower in &followers[ended] {
            waiting[*follower] -= 1;
            freed.extend((waiting[*follower] == 0).then_some(follower));
        }
    }
}
