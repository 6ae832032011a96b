//! A pool's health.

use super::{Context, has_all, reasons};
use crate::backend::Health;
use crate::backend::capi::OLD_CORE_API;
use crate::backend::capi::machines::{self, Pool};
use crate::model::{LiveObject, time_in};

/// Whether its counts are as they should be. For some seconds they are still those of the spec before.
pub fn is_steady(deployment: &LiveObject) -> bool {
    let current = if deployment["apiVersion"] == OLD_CORE_API { "updatedReplicas" } else { "upToDateReplicas" };
    deployment.is_observed()
        && deployment.condition_is("Available", "True")
        && has_all(deployment, &["replicas", current, "availableReplicas"])
}

pub(super) fn health(context: &Context<'_>, deployment: &LiveObject) -> Health {
    let pool = machines::of_pool(context.release, context.live, deployment);
    let unready = context.reasons.unready_machine(pool.machines.current.iter().copied());
    if matches!(unready, Health::Failed(_)) {
        return unready;
    }
    let specific = unready.reason().map(str::to_owned).or_else(|| what_holds_it_up(context, &pool));
    if is_rolling(&pool) {
        let why = specific.or_else(|| reasons::outdated(deployment, &pool.machines));
        return Health::Progressing(why.unwrap_or_else(|| in_general(context, deployment)));
    }
    if specific.is_none() && is_steady(deployment) {
        return Health::Healthy;
    }
    let why = specific.unwrap_or_else(|| in_general(context, deployment));
    if pool.current_sets.is_empty() {
        return Health::Progressing(why);
    }
    Health::Resizing { why, since: resizing_since(deployment, &pool) }
}

fn is_rolling(pool: &Pool<'_>) -> bool {
    let has_machines =
        |set: &&LiveObject| ["spec", "status"].iter().any(|part| set[part]["replicas"].as_u64() > Some(0));
    !pool.machines.outdated.is_empty() || pool.outdated_sets.iter().any(has_machines)
}

/// A machine that is being drained, or a MachineSet that may not make the next one.
fn what_holds_it_up(context: &Context<'_>, pool: &Pool<'_>) -> Option<String> {
    if let Some(going) = pool.machines.all().find(|machine| machine.is_terminating()) {
        return Some(context.reasons.deletion(going));
    }
    pool.current_sets.iter().find_map(|set| {
        let scaling_up = set.condition("ScalingUp").filter(|condition| condition["status"] == "True");
        let condition = scaling_up.or_else(|| reasons::first_unmet(set, &["MachinesCreated"]))?;
        Some(context.reasons.condition(set, condition))
    })
}

fn in_general(context: &Context<'_>, deployment: &LiveObject) -> String {
    if !deployment.is_observed() {
        return reasons::not_observed(deployment);
    }
    context.reasons.unready(deployment, &["MachinesReady", "Available"])
}

/// When the oldest of what is unsettled began. For a machine that once was ready, that is long ago.
fn resizing_since(deployment: &LiveObject, pool: &Pool<'_>) -> Option<jiff::Timestamp> {
    let machines = pool.machines.all().filter_map(|machine| match &machine["metadata"] {
        metadata if machine.is_terminating() => time_in(&metadata["deletionTimestamp"]),
        metadata if !machines::is_ready(machine) => time_in(&metadata["creationTimestamp"]),
        _ => None,
    });
    let unavailable = reasons::first_unmet(deployment, &["Available"]);
    machines.chain(unavailable.and_then(|condition| time_in(&condition["lastTransitionTime"]))).min()
}
