//! The simulated Talos control-plane provider.

use serde_json::json;

use super::machines::{self, Group, Origin, Step, Strategy};
use super::nodes::{self, Boot};
use super::{Cluster, owned_by};
use crate::model::{LiveObject, Version, digest};
use crate::sandbox::simulated::{World, condition, fault, unmet};

const UP_TO_DATE: &str = "MachinesSpecUpToDate";
const ETCD: &str = "EtcdClusterHealthyCondition";

pub async fn reconcile(world: &mut World, cluster: &Cluster<'_>, control_plane: &LiveObject) {
    let spec = &control_plane["spec"];
    let revision = digest(&[&spec["version"], &spec["infrastructureTemplate"], &spec["controlPlaneConfig"]], 5);
    let group = Group::of(owned_by(cluster.live, "Machine", control_plane), &revision, control_plane);
    let strategy = if spec["rolloutStrategy"]["type"] == "OnDelete" { Strategy::OnDelete } else { Strategy::Surge };
    let has_settled = world.has_settled(control_plane);

    let step = group.next_step(strategy);
    world.is_waiting |= step.is_some();
    match step {
        Some(Step::Boot(machine)) if has_settled => machines::boot(world, cluster, control_plane, machine).await,
        Some(Step::Create) => {
            let role = ("cluster.x-k8s.io/control-plane", "");
            let origin = Origin { owner: control_plane, revision: &revision, version: &spec["version"], role };
            machines::create(world, cluster, origin).await;
        }
        Some(Step::Delete(machine)) if fault(cluster.root) != "etcd" => world.delete(machine).await,
        _ => {}
    }
    report(world, cluster, control_plane, &group, strategy).await;
}

/// Its counts are of Nodes, so they say nothing of provider IDs or of etcd.
async fn report(
    world: &mut World,
    cluster: &Cluster<'_>,
    control_plane: &LiveObject,
    group: &Group<'_>,
    strategy: Strategy,
) {
    let count = group.all().count();
    let ready = match nodes::boot(cluster, control_plane, world.has_strict_nodes) {
        Boot::NoProviderId => count,
        _ => group.all().filter(|machine| machines::is_ready(machine)).count(),
    };
    let etcd = match fault(cluster.root) {
        "etcd" => unmet(control_plane, ETCD, "EtcdClusterUnhealthy", "an etcd member is missing"),
        _ => condition(control_plane, ETCD, ready == count),
    };
    let mut conditions = vec![etcd];
    // It is absent before the first rollout, and under OnDelete it never turns false.
    let is_rolling = strategy != Strategy::OnDelete && !group.outdated.is_empty();
    if is_rolling || control_plane.condition(UP_TO_DATE).is_some() {
        conditions.push(condition(control_plane, UP_TO_DATE, !is_rolling));
    }
    let versions = group.all().filter_map(|machine| Version::of(&machine["spec"]["version"]));
    let lowest = versions.reduce(|lowest, version| if version.precedes(&lowest) { version } else { lowest });
    let status = json!({
        "observedGeneration": control_plane["metadata"]["generation"],
        "initialized": ready > 0 || control_plane["status"]["initialized"] == true,
        "ready": ready > 0,
        "replicas": count,
        "readyReplicas": ready,
        "version": lowest,
        "conditions": conditions,
    });
    world.set(control_plane, "status", status).await;
}
