//! What people do: push, approve, deal with failures, and meddle.

use std::sync::Arc;

use serde_json::json;

use super::inventory::{Commit, PROD};
use super::world::{World, clusters};
use crate::model::Selector;
use crate::model::halt::{Order, Reach};
use crate::model::rollout::{Approval, Gate, Signature};
use crate::model::run::{Decision, Phase, Verdict};

pub fn edit(world: &mut World) {
    let commit = edited(world, world.commit);
    world.push(commit);
}

pub fn edited(world: &mut World, commit: Commit) -> Commit {
    let mut commit = Commit { has_typo: false, ..commit };
    match world.random.u8(..13) {
        0 if commit.has_route => {
            commit = Commit { talos: 2, kubernetes: world.random.usize(commit.kubernetes..3), ..commit }
        }
        0..=2 => commit.talos = if world.happens(3) { world.random.usize(..3) } else { (commit.talos + 1).min(2) },
        3 => commit.kubernetes = world.random.usize(..3),
        4..=5 => commit.has_new_config ^= true,
        6 => commit.has_larger_pool ^= true,
        7 => commit.removes_spare_pool ^= true,
        8 => commit.has_operation[0] ^= true,
        9 => commit.has_operation[1] ^= true,
        10 => commit.is_paused ^= true,
        11 => commit.has_route ^= true,
        _ => commit.has_typo = true,
    }
    commit
}

pub fn revert(world: &mut World) {
    world.push(world.earlier_commit);
}

pub fn resize_a_pool(world: &mut World) {
    if let Some(pool) = world.random.choice(world.server.all("MachineDeployment")) {
        let replicas = world.random.usize(1..6);
        world.note(format!("someone scales {} to {replicas}", pool.id()));
        world.server.edit(&pool, &json!({"spec": {"replicas": replicas}}));
    }
}

pub fn delete_a_job(world: &mut World) {
    let jobs: Vec<_> = clusters().flat_map(|cluster| world.jobs(cluster)).collect();
    if let Some(job) = world.random.choice(jobs) {
        world.note(format!("someone deletes {}", job.id()));
        world.server.delete(&job);
    }
}

pub fn halt_or_resume(world: &mut World) {
    let (name, resume) = (
        world.random.choice(clusters().collect::<Vec<_>>()).unwrap(),
        !world.judge.halted.is_empty() && !world.happens(3),
    );
    let (reach, reached): (Reach, Vec<&str>) = match world.random.u8(..3) {
        0 => (Reach::default(), clusters().collect()),
        1 => (Reach { wave: Some("prod".into()), ..Reach::default() }, PROD.into()),
        _ => (Reach::new(&[name.into()], &Selector::default(), None), vec![name]),
    };
    world.note(format!("someone {} {reached:?}", if resume { "resumes" } else { "halts" }));
    let order = Order { resume, reach, signature: Signature { time: world.now, ..Signature::default() } };
    world.server.stored.halts = world.server.stored.halts.clone().with(order).unwrap();
    world.judge.halted.retain(|name| !reached.contains(name));
    world.judge.halted.extend(reached.into_iter().filter(|_| !resume));
}

pub fn break_or_mend_an_application(world: &mut World) {
    let name = world.random.choice(clusters().collect::<Vec<_>>()).unwrap();
    if !world.failing.remove(name) {
        world.failing.insert(name);
    }
    world.note(format!("the checks of {:?} fail", world.failing));
}

/// They approve whatever the records show them, however old that is by now.
pub fn attend(world: &mut World) {
    approve_clusters(world);
    attend_to_operations(world);
}

fn approval(world: &World, plan: &str) -> Approval {
    let waive = world.judge.are_waves_excused().then_some(Gate::Wave).into_iter().collect();
    Approval {
        plan: plan.into(),
        waive,
        signature: Signature { time: world.now, ..Signature::default() },
        ..Approval::default()
    }
}

fn approve_clusters(world: &mut World) {
    for (name, record) in world.server.stored.records.clone() {
        let mut record = record.unwrap();
        let Some(plan) = &record.plan else { continue };
        let only = ["talos.patches.p".to_owned()];
        let is_urgent =
            plan.only.is_empty() && plan.causes.iter().any(|cause| cause.is_among(&only)) && world.happens(3);
        let given = match &plan.only[..] {
            [] if is_urgent => Approval { only: only.to_vec(), ..approval(world, &plan.limited_to(&only).digest) },
            [] => approval(world, &plan.digest),
            // It has not started at once, so they take it back.
            _ => Approval::default(),
        };
        world.note(format!("someone approves {name}: {} {} {:?}", given.plan, plan.summary, given.only));
        if plan.only.is_empty() {
            world.judge.cluster_is_approved(&name, &plan.digest, is_urgent);
        }
        Arc::make_mut(&mut record).requests.approve = Some(given);
        world.server.stored.records.insert(name, Ok(record));
    }
}

fn attend_to_operations(world: &mut World) {
    for (id, record) in world.server.stored.operations.clone() {
        let seen = record.unwrap();
        let rollouts = world.server.stored.records.values().flatten().filter_map(|record| record.rollout.as_ref());
        let is_needed = rollouts.filter_map(|rollout| rollout.upgrade.as_ref()).any(|upgrade| upgrade.operation == id);
        if seen.is_over() && !is_needed {
            continue;
        }
        let mut record = Arc::unwrap_or_clone(seen.clone());
        for (name, target) in &seen.targets {
            if let Some(plan) = &target.plan {
                record.requests.approvals.insert(name.clone(), approval(world, plan));
                world.judge.operation_is_approved(&id, name);
            }
            let verdict = match target.state {
                Phase::Failed if target.open || is_needed => Verdict::Retry,
                Phase::Unknown if seen.is_upgrade() => Verdict::Retry,
                Phase::Unknown => Verdict::Succeeded,
                _ => continue,
            };
            world.note(format!("someone says of {id} on {name}: {verdict:?}"));
            let decision = Decision { verdict, turn: target.turn, signature: Signature::default() };
            record.requests.decisions.insert(name.clone(), decision);
            if verdict == Verdict::Retry {
                world.judge.retry_is_asked(&id, name, target.turn);
            }
        }
        world.server.stored.operations.insert(id, Ok(Arc::new(record)));
    }
}
