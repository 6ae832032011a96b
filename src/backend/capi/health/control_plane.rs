//! A control plane's health.

use serde_json::Value as Json;

use super::reasons::{self, first_unmet};
use super::{Context, has_all};
use crate::backend::Health;
use crate::backend::capi::machines;
use crate::model::{LiveObject, Version};

/// What the provider says is wrong with etcd or the other services. Its counts speak only of Nodes, and a Node is
/// Ready before its etcd has joined.
pub fn etcd_error(control_plane: &LiveObject) -> Option<&Json> {
    first_unmet(control_plane, &["EtcdClusterHealthyCondition", "ControlPlaneComponentsHealthy"])
}

/// Whether the provider reports all its machines there and well, with no rollout under way.
pub fn is_steady(control_plane: &LiveObject) -> bool {
    control_plane.is_observed()
        && control_plane["status"]["ready"] == true
        && has_all(control_plane, &["replicas", "readyReplicas"])
        && !control_plane.condition_is("MachinesSpecUpToDate", "False")
        && etcd_error(control_plane).is_none()
}

pub(super) fn health(context: &Context<'_>, control_plane: &LiveObject) -> Health {
    let reasons = &context.reasons;
    if !control_plane.is_observed() {
        return Health::Progressing(reasons::not_observed(control_plane));
    }
    let machines = machines::of_control_plane(context.release, context.live, control_plane);
    let unready = reasons.unready_machine(machines.all());
    if unready != Health::Healthy {
        return unready;
    }
    if let Some(going) = machines.all().find(|machine| machine.is_terminating()) {
        return Health::Progressing(reasons.deletion(going));
    }
    if !is_steady(control_plane) || lacks_machines(control_plane, machines.all().count()) {
        let conditions = [
            "MachinesCreated",
            "MachinesBootstrapped",
            "MachinesReady",
            "EtcdClusterHealthyCondition",
            "ControlPlaneComponentsHealthy",
            "MachinesSpecUpToDate",
            "Resized",
        ];
        return Health::Progressing(reasons.unready(control_plane, &conditions));
    }
    reasons::outdated(control_plane, &machines).map_or(Health::Healthy, Health::Progressing)
}

/// Its counts may be older than the loss of a Machine.
fn lacks_machines(control_plane: &LiveObject, seen: usize) -> bool {
    seen > 0 && control_plane["spec"]["replicas"] != seen
}

pub(super) fn hosted_health(context: &Context<'_>, hosted: &LiveObject) -> Health {
    // Kamaji's provider names the generation only in its conditions, and in older releases not at all.
    let conditions = hosted["status"]["conditions"].as_array().into_iter().flatten();
    let newest = conditions.filter_map(|condition| condition["observedGeneration"].as_u64()).max();
    if newest.is_some_and(|newest| hosted["metadata"]["generation"] != newest) {
        return Health::Progressing(reasons::not_observed(hosted));
    }
    let is_done = hosted["status"]["ready"] == true
        && has_all(hosted, &["readyReplicas"])
        && Version::of(&hosted["status"]["version"]) == Version::of(&hosted["spec"]["version"]);
    if is_done { Health::Healthy } else { Health::Progressing(context.reasons.unready(hosted, &["Available"])) }
}
