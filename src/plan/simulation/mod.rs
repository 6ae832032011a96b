//! Random histories against the real planner. The API server, controllers and people are simulated in `world`,
//! which also checks the limits from what is written, not from what the planner says.

mod world;

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Assessment, Ledgered, Outcome, Planner};
use crate::backend::Fleet;
use crate::inventory::fixture::snapshot;
use crate::model::record::State;
use crate::model::rollout::{Approval, Signature};
use crate::model::run::{Decision, Phase, Verdict};
use crate::model::{Live, Selector};
use world::World;

const HISTORIES: u64 = 2000;
const EVENTS: usize = 20;
const POLICY: &str = "format: 1
layers: [base, 'sites/{site}', 'teams/{team}']
rollout:
  waves:
    - {name: early, select: {team: t}, soak: 1h}
    - {name: prod, maxParallel: 2, maxPer: {site: 1}, approval: true}";
const PROD: &str = "maintenance:
  windows: {often: {start: '0 */4 * * *', duration: 2h}}
  freezes: {once: {from: 2027-01-01T08:00:00Z, until: 2027-01-01T13:00:00Z}}";
const SEAM: &str = "backend: seam
seam: {mode: import, role: tenant, executor: {honours: [targetNodes]}}
backups: {s3: {bucket: b}}
nodes: {n: {address: 127.0.0.2, role: controlplane}}";

/// Each bit of `variant` is one edit, so any commit can follow any other, as after a revert or a force-push.
fn commit(variant: usize) -> Fleet {
    let pick = |bit: usize, off: &'static str, on: &'static str| if variant >> bit & 1 == 1 { on } else { off };
    let shared = [
        pick(0, "", "talos: {version: v1.12.6}"),
        pick(1, "", "workers: {machine: {cores: 4}}"),
        pick(2, "pools: {general: {healthCheck: false}}", "pools: {general: {healthCheck: false, replicas: 3}}"),
    ];
    let operation = |id: &str, steps: &str| {
        format!("{{id: {id}, steps: {steps}, select: {{name: [d, q, r]}}, expires: 2027-01-03T00:00:00Z}}\n---\n")
    };
    let operations = [
        (3, operation("one", "[{action: etcd-backup}, {action: reboot}]")),
        (4, operation("two", "[{action: reboot}]")),
    ];
    let operations: String =
        operations.into_iter().filter(|(bit, _)| variant >> bit & 1 == 1).map(|(_, text)| text).collect();
    let cluster = |site: &str, team: &str, own: &str| format!("layers: {{site: {site}, team: {team}}}\n{own}");
    let files = [
        ("varve.yaml", POLICY.to_owned()),
        ("sites/z.yaml", shared.join("\n")),
        ("teams/p.yaml", PROD.into()),
        ("clusters/d.yaml", cluster("s", "t", SEAM)),
        ("clusters/p.yaml", cluster("s", "p", "")),
        ("clusters/q.yaml", cluster("s", "p", SEAM)),
        ("clusters/r.yaml", cluster("z", "p", SEAM)),
        ("operations/all.yaml", operations),
    ];
    let files = files.each_ref().map(|(path, text)| (*path, text.as_str()));
    Fleet::render(&snapshot([&shared.join("\n"), "", pick(5, "", "typo: 1")], &files)).unwrap()
}

/// One pass, as the daemon makes it, until the world stops taking writes. Says whether all is done.
fn pass(fleet: &Fleet, world: &mut World) -> Option<bool> {
    let (stored, live, none) = (world.stored.clone(), world.live.clone(), BTreeSet::new());
    let planner = Planner::new(fleet, &stored, world.now);
    let names = planner.selected(&Selector::default());
    let mut all: Vec<_> = names.into_iter().map(|name| planner.assess(name, planner.record(name), &live)).collect();
    let planned = planner.schedule(&mut all, &live, &none).operations;
    if world.seed.is_multiple_of(8) {
        world.left_out += assert_same_without_still(&planner, &all, &planned, &live);
    }
    for (id, plan) in &planned.plans {
        world.write()?.stored.operations.insert(id.clone(), Ok(Arc::new(plan.record.clone())));
        for (cluster, act) in &plan.acts {
            world.write()?.act(cluster, act);
        }
    }
    world.stored.ledger = planned.ledger;
    let mut is_done = planned.plans.is_empty() && stored.operations.values().flatten().all(|record| record.is_over());
    for it in &mut all {
        let super::Steps { mut record, writes, .. } = planner.steps(it, &live, &none, &Default::default());
        is_done &=
            it.state() == State::InSync && it.in_flight().is_none() && Some(&record) == it.record && writes.is_empty();
        if Some(&record) != it.record {
            world.write()?.stored.records.insert(it.name.into(), Ok(Arc::new(record.clone())));
        }
        for write in &writes {
            let uid = world.write()?.apply(it.name, &write.body);
            let owned = record.owned.iter_mut().find(|owned| owned.id == *write.object.id())?;
            (owned.uid, owned.applied) = (Some(uid), Some(write.object.digest()));
        }
        if !writes.is_empty() {
            world.write()?.stored.records.insert(it.name.into(), Ok(Arc::new(record)));
        }
    }
    Some(is_done)
}

/// What a daemon relies on when it lets clusters rest. Returns how many were left out.
fn assert_same_without_still(planner: &Planner<'_>, all: &[Assessment<'_>], planned: &Ledgered, live: &Live) -> usize {
    let stored = &planner.stored.operations;
    if planned.plans.keys().any(|id| !stored.contains_key(id)) {
        return 0;
    }
    let is_target = |name: &str| stored.values().flatten().any(|it| it.is_current() && it.targets.contains_key(name));
    let is_still = |it: &&Assessment<'_>| {
        let is_on_record = it.record.is_some_and(|record| record.rollout == it.rollout);
        is_on_record && !is_target(it.name) && Outcome::of(it).is_still(it.record, it.wave, planner.now)
    };
    let awake: Vec<_> = all.iter().filter(|it| !is_still(it)).collect();
    let mut again: Vec<_> = awake.iter().map(|it| planner.assess(it.name, it.record, live)).collect();
    let replanned = planner.schedule(&mut again, live, &BTreeSet::new()).operations;
    for (whole, part) in awake.iter().zip(&again) {
        assert_eq!(
            (&whole.wait, &whole.plan, &whole.rollout, &whole.deferred),
            (&part.wait, &part.plan, &part.rollout, &part.deferred)
        );
    }
    assert!(planned.plans.values().map(|it| &it.record).eq(replanned.plans.values().map(|it| &it.record)));
    all.len() - awake.len()
}

/// People approve what they are shown, and deal with what has failed.
fn attend(world: &mut World) {
    let signature = Signature { time: world.now, ..Signature::default() };
    let approval = |plan: &String| Approval { plan: plan.clone(), signature: signature.clone(), ..Approval::default() };
    for (name, record) in world.stored.records.iter_mut() {
        let Ok(record) = record else { continue };
        if let Some(plan) = record.plan.clone() {
            Arc::make_mut(record).requests.approve = Some(approval(&plan.digest));
            world.approved.insert(name.clone());
        }
    }
    for (id, record) in world.stored.operations.iter_mut() {
        let Some(record) = record.as_mut().ok().filter(|record| !record.is_over()).map(Arc::make_mut) else { continue };
        for (name, target) in &record.targets {
            if let Some(plan) = &target.plan {
                record.requests.approvals.insert(name.clone(), approval(plan));
                world.approved.extend((!record.file.is_empty()).then(|| name.clone()));
            }
            let verdict = match target.state {
                Phase::Failed if target.open => Verdict::Retry,
                Phase::Unknown if record.file.is_empty() => Verdict::Retry,
                Phase::Unknown => Verdict::Succeeded,
                _ => continue,
            };
            record
                .requests
                .decisions
                .insert(name.clone(), Decision { verdict, turn: target.turn, signature: Default::default() });
            world.retries.extend((verdict == Verdict::Retry).then(|| (id.clone(), name.clone(), target.turn)));
        }
    }
}

/// Returns how many times machines were disturbed, how many Seam objects were made, and how many clusters rested.
fn history(seed: u64, commits: &[Fleet], start: &World) -> (usize, usize, usize) {
    let (mut world, mut variant, mut earlier) = (World { seed, random: seed, left_out: 0, ..start.clone() }, 0, 0);
    for _ in 0..EVENTS {
        match world.roll(12) {
            0..=2 => (earlier, variant) = (variant, (variant & !32) ^ 1 << world.roll(6)),
            3 => (earlier, variant) = (variant, if world.roll(2) == 0 { earlier } else { world.roll(64) }),
            4..=7 => attend(&mut world),
            8 => world.meddle(),
            9 => world.move_clock(-90),
            _ => world.move_clock(200),
        }
        world.move_clock(15);
        world.control(true);
        world.budget = if world.roll(3) == 0 { world.roll(5) } else { usize::MAX };
        pass(&commits[variant], &mut world);
    }
    world.budget = usize::MAX;
    let has_converged = (0..200).any(|_| {
        world.move_clock(50);
        world.control(false);
        attend(&mut world);
        pass(&commits[variant & !32], &mut world) == Some(true)
    });
    assert!(has_converged, "history {seed} did not converge: {}", world.unfinished());
    world.assert_runs(&commits[variant & !32]);
    (world.disturbances, world.created.values().sum(), world.left_out)
}

#[test]
fn no_history_exceeds_a_limit_or_repeats_an_operation_and_all_converge() {
    let commits: Vec<Fleet> = (0..64).into_par_iter().map(commit).collect();
    let mut start = World::new(&commits[0]);
    while pass(&commits[0], &mut start) != Some(true) {
        start.control(false);
    }
    let totals: Vec<_> = (0..HISTORIES).into_par_iter().map(|seed| history(seed, &commits, &start)).collect();
    let sums = totals.into_iter().fold((0, 0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1, sum.2 + it.2));
    assert!(
        sums.0.min(sums.1) > 4 * HISTORIES as usize && sums.2 > HISTORIES as usize,
        "too little happened: {sums:?}"
    );
}
