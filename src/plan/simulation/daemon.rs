//! One pass: the real plan, carried out in the daemon's order, against a server that may fail at any write.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::controllers::has_ended;
use super::machines::{CONTROL_PLANE, Shape, Shapes};
use super::people;
use super::world::{World, clusters, is_backup};
use crate::backend::{self, Request, Seen, Work};
use crate::model::checks::{Answer, Answered};
use crate::model::record::{ClusterRecord, State};
use crate::model::secret::Values;
use crate::model::spec::BackendKind;
use crate::model::{Live, Selector, placeholder};
use crate::plan::{ClusterPlan, Decision, FleetPlan, OperationsPlan, Outcome, Planner, Steps, Write};

#[derive(PartialEq)]
pub enum Pass {
    /// Every cluster was in sync and healthy, and there was nothing to write.
    Idle,
    Busy,
}

/// Why a write did not return.
enum Fault {
    /// It may or may not have arrived. The daemon goes on with the next cluster.
    Unanswered,
    Killed,
}

type Sent<T = ()> = Result<T, Fault>;

fn send<T>(world: &mut World, what: String, write: impl FnOnce(&mut World) -> T) -> Sent<T> {
    let fails = world.happens(25);
    let arrives = !fails || world.happens(2);
    let answer = arrives.then(|| {
        world.note(what);
        write(world)
    });
    match answer {
        Some(answer) if !fails => Ok(answer),
        _ if world.happens(2) => Err(Fault::Killed),
        _ => Err(Fault::Unanswered),
    }
}

/// Shows the judge what a write to one of the cluster's objects asks of its machines.
fn judged<T>(world: &mut World, cluster: &str, write: impl FnOnce(&mut World) -> T) -> T {
    let before = world.asked(cluster);
    let answer = write(world);
    let after = world.asked(cluster);
    assert_stages_are_in_order(world, cluster, &before, &after);
    world.judge.machines_are_asked(cluster, &before, &after);
    answer
}

/// No pool's machines are replaced while the control plane's are. Seam and Viti keep that order themselves.
fn assert_stages_are_in_order(world: &World, cluster: &str, before: &Shapes, after: &Shapes) {
    let Some((running, asked)) = world.machines[cluster].get(CONTROL_PLANE).zip(after.get(CONTROL_PLANE)) else {
        return;
    };
    let is_replaced = |(group, shape): (&String, &Shape)| {
        group != CONTROL_PLANE && before.get(group).is_some_and(|old| old.size > 0 && !old.is_like(shape))
    };
    if matches!(world.backend, BackendKind::Capi | BackendKind::Kamaji) && after.iter().any(is_replaced) {
        assert!(running.is_settled(asked), "a pool of {cluster} is ahead of its control plane");
    }
}

pub fn is_rolling(record: &ClusterRecord) -> bool {
    record.rollout.as_ref().is_some_and(|rollout| rollout.finished.is_none())
}

pub fn pass(world: &mut World) -> Pass {
    let records = &world.server.stored.records;
    let rolling = records.iter().filter(|(_, record)| record.as_deref().is_ok_and(is_rolling));
    let rolling = rolling.map(|(name, _)| name.clone()).collect();
    let asked = clusters().map(|name| (name, world.asked(name))).collect();
    world.judge.pass_begins(world.commit, &asked, &rolling);
    carry_out(world).unwrap_or_else(|_| {
        world.note("the pass ends early".into());
        Pass::Busy
    })
}

fn carry_out(world: &mut World) -> Sent<Pass> {
    let (fleet, stored, everything) = (world.fleet.clone(), world.server.stored.clone(), Selector::default());
    let answers = std::mem::take(&mut world.answers);
    let planner = Planner::new(&fleet, &stored, world.now).with_answers(&answers);
    let live = world.server.list(planner.wanted(&everything).kinds);
    let (mut assessments, mut has_lost_a_record) = (Vec::new(), false);
    for name in clusters() {
        let cluster = planner.assess(name, planner.record(name), &live);
        match cluster.record_that_frees_its_slot().map(|record| save(world, name, &record)) {
            None | Some(Ok(())) => assessments.push(cluster),
            Some(Err(Fault::Unanswered)) => {
                assessments.push(cluster.keeping_its_slot());
                has_lost_a_record = true;
            }
            Some(Err(Fault::Killed)) => return Err(Fault::Killed),
        }
    }
    let plan = planner.plan(assessments, &live, &BTreeSet::new());
    if world.happens(16) && !has_lost_a_record {
        assert_same_without_idle_clusters(&planner, &plan, &live);
    }
    // Someone gets in between the daemon's reads and its writes.
    if world.happens(20) {
        people::resize_a_pool(world);
    }

    let events_before = world.log.len();
    let mut is_idle = stored.operations.values().flatten().all(|record| record.is_over());
    operate(world, &plan.operations)?;
    let mut may_prune = Vec::new();
    for cluster in &plan.clusters {
        let steps = planner.steps(cluster, &live, &BTreeSet::new(), &Values::new());
        is_idle &= cluster.state() == State::InSync && cluster.decision.in_flight().is_none();
        match write_cluster(world, &planner, cluster, steps) {
            Ok(()) if cluster.decision.deferred.is_empty() => may_prune.push(cluster.assessment.name),
            Ok(()) | Err(Fault::Unanswered) => {}
            Err(Fault::Killed) => return Err(Fault::Killed),
        }
    }
    prune(world, &may_prune)?;
    ask_checks(world, &plan);
    let has_settled = clusters().all(|name| world.is_settled(name));
    Ok(if is_idle && world.log.len() == events_before && has_settled { Pass::Idle } else { Pass::Busy })
}

/// Whatever ends a pass early loses these answers, as a restart does.
fn ask_checks(world: &mut World, plan: &FleetPlan<'_>) {
    for ClusterPlan { assessment: cluster, .. } in plan.clusters.iter().filter(|plan| plan.decision.needs_checks) {
        let answer =
            if world.failing.contains(cluster.name) { Answer::Failed("it fails".into()) } else { Answer::Passed };
        if answer == Answer::Passed {
            world.judge.checks_pass(cluster.name, world.is_settled(cluster.name));
        }
        let occasion = cluster.checked.as_ref().unwrap().occasion.clone();
        world.answers.insert(cluster.name.into(), Answered { occasion, answer });
    }
}

fn operate(world: &mut World, operations: &OperationsPlan) -> Sent {
    for (id, plan) in &operations.plans {
        let targets = plan.record.targets.iter().map(|(name, target)| format!("{name} {}", target.state));
        send(world, format!("record {id}: {}", targets.collect::<Vec<_>>().join(", ")), |world| {
            world.server.stored.operations.insert(id.clone(), Ok(Arc::new(plan.record.clone())));
        })?;
        for (cluster, request) in &plan.requests {
            send(world, format!("{cluster}: a request of {id}"), |world| {
                judged(world, cluster, |world| act(world, cluster, request));
            })?;
        }
    }
    world.server.stored.ledger = operations.ledger;
    Ok(())
}

fn act(world: &mut World, cluster: &str, request: &Request) {
    match request {
        Request::Delete(owned) => {
            if let Some(found) = world.server.live.get(&owned.kind(), &owned.id).cloned() {
                world.server.delete(&found);
            }
        }
        Request::Merge(patch) => {
            let version = &patch["metadata"]["resourceVersion"];
            if world
                .server
                .current(patch)
                .is_some_and(|found| version.is_null() || found["metadata"]["resourceVersion"] == *version)
            {
                world.server.edit(patch, patch);
            }
        }
        Request::Create(job) => {
            let operation = job["metadata"]["annotations"]["varve.dev/operation"].as_str().unwrap();
            let step =
                [&job["kind"], &job["spec"]["action"], &job["spec"]["upgradeType"]].map(Json::to_string).concat();
            assert!(
                world.jobs(cluster).iter().all(|other| has_ended(other) || is_backup(other) || is_backup(job)),
                "two jobs at once on {cluster}"
            );
            world.judge.object_is_written(cluster);
            world.judge.job_is_created(cluster, operation, &step, !is_backup(job));
            world.server.put(job.clone());
        }
    }
}

fn save(world: &mut World, name: &str, record: &ClusterRecord) -> Sent {
    let stored = world.server.stored.records.get(name).map(|stored| stored.clone().unwrap());
    if stored.as_deref() == Some(record) {
        return Ok(());
    }
    let said = record.conditions.iter().map(|condition| format!("{} {}", condition.reason, condition.message));
    let what = format!("record {name}, rolling: {}; {}", is_rolling(record), said.collect::<Vec<_>>().join("; "));
    send(world, what, |world| {
        world.judge.rollout_is_recorded(name, record.rollout.as_ref().is_some_and(|rollout| rollout.is_repair));
        if let Some(plan) = &record.plan {
            world.judge.plan_is_recorded(name, &plan.digest);
        }
        if stored.is_some_and(|stored| is_rolling(&stored)) && !is_rolling(record) && record.plan.is_none() {
            world.judge.rollout_is_over(name);
        }
        world.server.stored.records.insert(name.into(), Ok(Arc::new(record.clone())));
    })
}

fn write_cluster(world: &mut World, planner: &Planner<'_>, cluster: &ClusterPlan<'_>, steps: Steps) -> Sent {
    let (name, Steps { mut record, writes, looked_up, is_release }) = (cluster.assessment.name, steps);
    let mut result = Ok(());
    if is_release || !writes.is_empty() {
        save(world, name, &record)?;
        result = writes.iter().try_for_each(|write| apply(world, name, write, &looked_up, &mut record));
    }
    if matches!(result, Err(Fault::Killed)) {
        return result;
    }
    if cluster.assessment.blocker.is_none() {
        run_setup_task(world, &mut record);
    }
    let (written, after) = (record.clone(), world.server.live.clone());
    let again = (is_release || !writes.is_empty())
        .then(|| ClusterPlan::unscheduled(planner.assess(name, Some(&written), &after), cluster.decision.wait.clone()));
    let latest = again.as_ref().unwrap_or(cluster);
    let (reason, message) = latest.why();
    latest.describe_in(&mut record, &after, (reason, &message), world.now);
    save(world, name, &record).and(result)
}

fn apply(world: &mut World, cluster: &str, write: &Write, looked_up: &Values, record: &mut ClusterRecord) -> Sent {
    let version = |object: &crate::model::LiveObject| object.version();
    if world.server.current(&write.body).as_ref().map(version) != write.existing.as_ref().map(version) {
        return Err(Fault::Unanswered);
    }
    let id = write.object.id();
    let body = if id.keeps_placeholders() {
        write.body.clone()
    } else {
        placeholder::fill(&write.body, &Json::Null, looked_up).unwrap()
    };
    let stored = send(world, format!("{cluster}: {:?} {id}", write.action), |world| {
        world.judge.object_is_written(cluster);
        judged(world, cluster, |world| world.server.apply(&body))
    })?;
    record.note_applied(&write.object, &stored);
    Ok(())
}

fn run_setup_task(world: &mut World, record: &mut ClusterRecord) {
    let Some(release) = record.release() else { return };
    let seen = Seen { release, live: &world.server.live, record: Some(record), now: world.now };
    let Some(task) = backend::of(release.facts.backend).setup().and_then(|setup| setup.setup_task(&seen)) else {
        return;
    };
    if let Work::Generate(secret, make) = &task.work {
        world.server.edit(secret, &json!({"data": make(&|length| "x".repeat(length))}));
    }
    record.setup_marks.extend(task.marks.into_iter().map(|(key, mark)| (key.to_owned(), mark)));
}

fn prune(world: &mut World, names: &[&str]) -> Sent {
    let (fleet, stored) = (world.fleet.clone(), world.server.stored.clone());
    let planner = Planner::new(&fleet, &stored, world.now);
    for name in names {
        let mut record = planner.record(name).unwrap().clone();
        if crate::plan::Pruning::candidates(&record).next().is_none() {
            continue;
        }
        let live = world.server.list(crate::plan::Pruning::kinds(&record));
        let pruning = planner.prune(name, &live);
        for owned in &pruning.delete {
            let found = live.get(&owned.kind(), &owned.id).unwrap();
            send(world, format!("{name}: delete {}", owned.id), |world| {
                world.judge.object_is_written(name);
                assert_is_unused(world, name, &owned.id.name);
                judged(world, name, |world| world.server.delete(found));
            })?;
        }
        record.owned.retain(|owned| !pruning.forget.contains(&owned.id));
        save(world, name, &record)?;
    }
    Ok(())
}

fn assert_is_unused(world: &World, cluster: &str, object: &str) {
    let asked = world.asked(cluster);
    let running = world.machines[cluster].values().map(|group| &group.runs);
    let quoted = json!(object).to_string();
    let is_template =
        |shape: &Shape| shape.source["spec"].to_string().contains(&quoted) || shape.source["name"] == object;
    assert!(!running.chain(asked.values()).any(is_template), "{object} is deleted while machines are made from it");
}

/// What a daemon relies on when it leaves idle clusters out of a pass.
fn assert_same_without_idle_clusters(planner: &Planner<'_>, whole: &FleetPlan<'_>, live: &Live) {
    let stored = &planner.stored.operations;
    // Until it is on record, only the idle cluster shows that it has tried a value.
    let has_new_evidence = |plan: &ClusterPlan<'_>| {
        plan.assessment.record.is_some_and(|record| record.tried_in_wave != plan.decision.tried_in_wave)
    };
    if whole.operations.plans.keys().any(|id| !stored.contains_key(id)) || whole.clusters.iter().any(has_new_evidence) {
        return;
    }
    let current = || stored.values().flatten().filter(|operation| operation.is_current());
    let is_idle = |plan: &&ClusterPlan<'_>| {
        let cluster = &plan.assessment;
        cluster.record.is_some_and(|record| record.rollout == plan.decision.rollout)
            && !current().any(|operation| operation.targets.contains_key(cluster.name))
            && Outcome::of(plan).is_idle(cluster.record, cluster.wave, planner.now)
    };
    let awake: Vec<_> = whole.clusters.iter().filter(|plan| !is_idle(plan)).collect();
    let assess = |plan: &&ClusterPlan<'_>| {
        let name = clusters().find(|name| *name == plan.assessment.name).unwrap();
        planner.assess(name, planner.record(name), live)
    };
    let part = planner.plan(awake.iter().map(assess).collect(), live, &BTreeSet::new());
    let summary = |Decision { wait, plan, rollout, deferred, .. }: &Decision| {
        (wait.clone(), plan.clone(), rollout.clone(), deferred.clone())
    };
    for (with_all, alone) in awake.iter().zip(&part.clusters) {
        assert_eq!(summary(&with_all.decision), summary(&alone.decision));
    }
    let records =
        |plan: &FleetPlan<'_>| plan.operations.plans.values().map(|plan| plan.record.clone()).collect::<Vec<_>>();
    assert_eq!(records(whole), records(&part));
}
