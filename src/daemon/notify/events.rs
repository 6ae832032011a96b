//! What in a pass a person should hear of.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::digest;
use crate::model::record::{ClusterRecord, State, condition};
use crate::model::run::{OperationRecord, Phase};
use crate::plan::{Action, Outcome, SYNCED, Wait};
use crate::reconcile::Pass;
use crate::report::count;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    RolloutFailed,
    ApprovalWaiting,
    Drift,
    OperationFinished,
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// The same whenever this is sent again.
    pub id: String,
    pub kind: Kind,
    pub cluster: Option<String>,
    pub operation: Option<String>,
    /// Of the cluster or the operation.
    pub state: String,
    pub commit: String,
    pub message: String,
    pub time: Timestamp,
}

/// Something that holds for a time, with a key that tells one occasion from the next, and what to say.
type Standing = (Kind, String, String);

/// What holds now and did not before.
fn new_in(before: Vec<Standing>, mut after: Vec<Standing>) -> Vec<Standing> {
    after.retain(|(kind, key, _)| !before.iter().any(|(old_kind, old_key, _)| (old_kind, old_key) == (kind, key)));
    after
}

fn of_cluster(record: &ClusterRecord) -> Vec<Standing> {
    let Some(synced) = condition(&record.conditions, SYNCED) else { return Vec::new() };
    let stuck = record.rollout.as_ref().filter(|rollout| rollout.finished.is_none()).and_then(|it| it.failure.as_ref());
    let failure = stuck.or((synced.reason == "ApplyFailed").then_some(&synced.message)).map(|why| {
        let release = record.released.as_ref().map(|released| format!("{} {}", released.commit, released.time));
        (Kind::RolloutFailed, release.unwrap_or_default() + why, format!("its rollout failed: {why}"))
    });
    let plan = record.plan.as_ref().filter(|plan| plan.needs_approval && record.awaits_approval);
    let approval = plan.map(|plan| (Kind::ApprovalWaiting, plan.digest.clone(), synced.message.clone()));
    let drift = (record.state == State::Drifted)
        .then(|| (Kind::Drift, synced.last_transition_time.to_string(), format!("it has drifted: {}", synced.message)));
    [failure, approval, drift].into_iter().flatten().collect()
}

fn of_operation(id: &str, record: &OperationRecord) -> Vec<Standing> {
    let asking = Wait::Approval(id.into()).to_string();
    let waiting = record.targets.values().filter(|target| target.awaits_approval && target.plan.is_some()).count();
    let mut states = BTreeMap::<Phase, usize>::new();
    record.targets.values().for_each(|target| *states.entry(target.state).or_default() += 1);
    let key = format!("{} {}", record.accepted, record.targets.values().map(|target| target.turn).sum::<u32>());

    let approval = (waiting > 0)
        .then(|| (Kind::ApprovalWaiting, key.clone(), format!("{asking}, on {}", count(waiting, "cluster"))));
    let is_finished = !states.contains_key(&Phase::Pending) && !states.contains_key(&Phase::Running);
    let finished = (is_finished && record.state != Phase::Skipped).then(|| {
        let tally: Vec<String> = states.iter().map(|(phase, number)| format!("{number} {phase}")).collect();
        let retries: u32 = record.targets.values().flat_map(|target| &target.steps).map(|run| run.retries).sum();
        let key = format!("{} {} {retries}", record.accepted, record.state);
        (Kind::OperationFinished, key, format!("{} has finished: {}", record.summary, tally.join(", ")))
    });
    approval.into_iter().chain(finished).collect()
}

fn records<'a>(pass: &'a Pass, outcome: &Outcome) -> [Option<&'a ClusterRecord>; 2] {
    [&pass.before, &pass.after].map(|stored| stored.records.get(&outcome.name)?.as_deref().ok())
}

pub fn of(pass: &Pass, time: Timestamp) -> Vec<Event> {
    let mut events = Vec::new();
    for outcome in &pass.clusters {
        let [before, Some(after)] = records(pass, outcome) else { continue };
        let mut news = new_in(before.map(of_cluster).unwrap_or_default(), of_cluster(after));
        // A write that the server could not take just now is tried again.
        let may_pass = outcome.failure.as_ref().is_some_and(|failure| !failure.is_refusal);
        news.retain(|(kind, ..)| !(may_pass && *kind == Kind::RolloutFailed));
        // Drift that is healed at once never shows in the record.
        let healed = outcome.writes.iter().find(|(action, _)| *action == Action::Heal);
        if let Some((_, id)) = healed.filter(|_| before.is_some_and(|before| before.state != State::Drifted)) {
            news.push((Kind::Drift, time.to_string(), format!("{id} had drifted, and was put back")));
        }
        events.extend(news.into_iter().map(|(kind, key, message)| Event {
            id: digest(&(kind, &outcome.name, key), 16),
            kind,
            cluster: Some(outcome.name.clone()),
            operation: None,
            state: after.state.to_string(),
            commit: after.released.as_ref().map(|released| released.commit.clone()).unwrap_or_default(),
            message,
            time,
        }));
    }
    for it in &pass.operations {
        let [before, Some(after)] = [&pass.before, &pass.after].map(|all| all.operations.get(&it.id)?.as_deref().ok())
        else {
            continue;
        };
        let news =
            new_in(before.map(|before| of_operation(&it.id, before)).unwrap_or_default(), of_operation(&it.id, after));
        events.extend(news.into_iter().map(|(kind, key, message)| Event {
            id: digest(&(kind, "operation", &it.id, key), 16),
            kind,
            cluster: None,
            operation: Some(it.id.clone()),
            state: after.state.to_string(),
            commit: after.commit.clone(),
            message,
            time,
        }));
    }
    events
}

pub fn finished_rollouts(pass: &Pass) -> usize {
    let finished = |record: Option<&ClusterRecord>| {
        record?.rollout.as_ref().filter(|it| it.finished.is_some()).map(|it| it.serial)
    };
    let serials = pass.clusters.iter().map(|outcome| records(pass, outcome).map(finished));
    serials.filter(|[before, after]| after.is_some() && after != before).count()
}
