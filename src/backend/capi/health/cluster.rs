//! What the Cluster object adds to the health of its parts.

use super::Context;
use super::reasons::{self, first_unmet};
use crate::backend::Health;
use crate::backend::capi::{OLD_CORE_API, machines};
use crate::model::{LiveObject, time_in};

/// Cluster API copies this from the provider's cluster object.
pub(super) fn infrastructure(context: &Context<'_>, cluster: &LiveObject) -> Health {
    match first_unmet(cluster, &["InfrastructureReady"]) {
        Some(condition) if reasons::is_failure(condition) => {
            Health::Failed(context.reasons.condition(cluster, condition))
        }
        Some(condition) => Health::Progressing(context.reasons.condition(cluster, condition)),
        None => Health::Healthy,
    }
}

pub(super) fn health(context: &Context<'_>, cluster: &LiveObject) -> Health {
    if !cluster.is_observed() {
        return Health::Progressing(reasons::not_observed(cluster));
    }
    let summary = if cluster["apiVersion"] == OLD_CORE_API { "Ready" } else { "Available" };
    if cluster.condition_is(summary, "True") {
        return Health::Healthy;
    }
    let of_control_plane = ["RemoteConnectionProbe", "ControlPlaneAvailable"];
    let workers = first_unmet(cluster, &["WorkersAvailable"]);
    let (Some(workers), None) = (workers, first_unmet(cluster, &of_control_plane)) else {
        return Health::Progressing(context.reasons.unready(cluster, &[&of_control_plane[..], &[summary]].concat()));
    };
    // The pools of the release speak for themselves. This is another's, one that is being removed, or out of date.
    let machines = machines::of_cluster(context.release, context.live, "Machine", &cluster.id().name);
    let why = match machines.into_iter().find(|machine| machine.is_terminating()) {
        Some(going) => context.reasons.deletion(going),
        None => context.reasons.condition(cluster, workers),
    };
    Health::Resizing { why, since: time_in(&workers["lastTransitionTime"]) }
}
