//! Random histories against the real planner, on every back end.
//!
//! The API server, the controllers and the people are simulated. The judge knows nothing of how the planner decides:
//! it sees what git said, what people approved, and what each write asked of the machines.

mod controllers;
mod daemon;
mod forecasts;
mod inventory;
mod judge;
mod machines;
mod people;
mod previews;
mod server;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use crate::model::spec::BackendKind;
use inventory::Commit;
use previews::Promise;
use world::World;

const QUICK_BATCH: u64 = 240;
/// One history in eight is long. The others find most faults at a fraction of the cost.
const EVENTS: [usize; 8] = [40, 12, 12, 12, 12, 12, 12, 12];
const MAX_ROUNDS_TO_SETTLE: usize = 450;
/// A run stops once this many histories have failed.
const MAX_FAILURES: usize = 50;

/// One thing happens, the controllers get on with some of their work, and the daemon makes a pass that may fail.
fn eventful_round(world: &mut World) {
    match world.random.u8(..23) {
        0..=5 => people::edit(world),
        6..=7 => people::revert(world),
        8 => people::resize_a_pool(world),
        9 => people::delete_a_job(world),
        10 => world.move_clock(-90),
        11..=12 => world.move_clock(110),
        13 => people::halt_or_resume(world),
        14..=15 if world.commit.has_checks => people::break_or_mend_an_application(world),
        _ => people::attend(world),
    }
    world.move_clock(12);
    world.run_controllers();
    daemon::pass(world);
}

/// Says whether a pass came to find nothing to do.
fn settle(world: &mut World, rounds: usize) -> bool {
    (0..rounds).any(|_| {
        world.move_clock(65);
        world.run_controllers();
        people::attend(world);
        daemon::pass(world) == daemon::Pass::Idle
    })
}

/// Git ends at the highest versions that it has had, since not every cluster can go back. Without a route, one that
/// is two minors behind gets a commit of its own first, and so goes past the earlier waves that refuse that.
fn converge(world: &mut World) {
    world.calm_down();
    let (talos, kubernetes) = world.highest_versions;
    let last = Commit { talos, kubernetes, is_paused: false, has_typo: false, ..world.commit };
    for cluster in world::clusters() {
        let (runs_talos, runs_kubernetes) = world.lowest_versions(cluster);
        if !last.has_route && (talos > runs_talos + 1 || kubernetes > runs_kubernetes + 1) {
            world.judge.excuse_waves();
            world.push(Commit {
                talos: talos.min(runs_talos + 1),
                kubernetes: kubernetes.min(runs_kubernetes + 1),
                ..last
            });
            settle(world, MAX_ROUNDS_TO_SETTLE / 15);
        }
    }
    world.push(last);
    assert!(settle(world, MAX_ROUNDS_TO_SETTLE), "it did not converge: {}", world.server.unfinished());
    world.assert_machines_run_git();
}

fn eventful_rounds(world: &mut World, seed: u64) {
    for _ in 0..EVENTS[seed as usize % EVENTS.len()] {
        eventful_round(world);
    }
}

/// Returns how many times machines were disturbed.
fn history(world: &mut World, seed: u64) -> usize {
    eventful_rounds(world, seed);
    converge(world);
    world.judge.disturbances
}

/// A history, and then a previewed commit of up to three edits. Git alone can answer only for a fleet that has
/// caught up with it. Returns how many of the things that followed the preview had to answer for.
fn previewed_history(world: &mut World, seed: u64) -> usize {
    eventful_rounds(world, seed);
    let asks_the_daemon = !seed.is_multiple_of(3);
    let mut head = world.commit;
    if !asks_the_daemon {
        converge(world);
        head = world.commit;
        world.has_faults = true;
    }
    for _ in 0..world.random.u8(1..=3) {
        head = people::edited(world, head);
    }
    world.calm_down();
    // The daemon has seen the base.
    world.run_controllers();
    daemon::pass(world);
    let promise = Promise::of(world, head, asks_the_daemon);
    let in_git = world.fleet.operations.iter().filter_map(|file| file.id.clone());
    let earlier_operations = in_git.chain(world.server.stored.operations.keys().cloned()).collect();
    world.judge.deeds.clear();
    world.push(head);
    settle(world, MAX_ROUNDS_TO_SETTLE / 9);
    promise.assert_covers(&world.judge.deeds, &earlier_operations)
}

/// Runs one story for each seed, and adds up what they return. A failure prints the seed and all that happened.
fn run_batch(story: fn(&mut World, u64) -> usize, quick_batch: u64) -> (u64, usize) {
    let first = setting("VARVE_FIRST_SEED").unwrap_or(0);
    let count = setting("VARVE_HISTORIES").unwrap_or(quick_batch);
    let (starts, total) = (BackendKind::ALL.map(running_fleet), AtomicUsize::new(0));
    let fails = |seed: &u64| {
        let mut world = starts[*seed as usize % starts.len()].restarted(*seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| total.fetch_add(story(&mut world, *seed), Relaxed)));
        if outcome.is_err() {
            eprintln!("history {seed}, on {}:\n{}", world.backend.name(), world.log.join("\n"));
        }
        outcome.is_err()
    };
    let failed: Vec<u64> = (first..first + count).into_par_iter().filter(fails).take_any(MAX_FAILURES).collect();
    assert!(failed.is_empty(), "seeds {failed:?} fail; to run one alone: make simulate FIRST_SEED=SEED HISTORIES=1");
    (count, total.into_inner())
}

fn running_fleet(backend: BackendKind) -> World {
    let mut world = World::new(backend);
    assert!(
        settle(&mut world, MAX_ROUNDS_TO_SETTLE),
        "{} did not come up: {}",
        backend.name(),
        world.server.unfinished()
    );
    world
}

/// `make simulate` sets these.
fn setting(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|number| number.parse().unwrap())
}

#[test]
fn no_history_breaks_a_promise_and_all_converge() {
    let (count, disturbances) = run_batch(history, QUICK_BATCH);
    println!("{count} histories disturbed machines {disturbances} times");
    assert!(disturbances as u64 >= 4 * (count - 1), "too little happened");
}

#[test]
fn no_merge_does_more_than_its_preview_said() {
    let (count, deeds) = run_batch(previewed_history, QUICK_BATCH / 2);
    println!("{count} previews answered for {deeds} changes to machines");
    assert!(deeds as u64 >= count - 1, "too little happened");
}

#[test]
fn with_known_durations_a_forecast_is_what_then_happens() {
    let (count, compared) = run_batch(forecasts::history, QUICK_BATCH / 12);
    println!("{count} rollouts matched {compared} forecasts");
    assert!(compared as u64 >= 4 * (count - 1), "too little happened");
}
