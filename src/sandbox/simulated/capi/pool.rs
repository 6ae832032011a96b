//! The simulated MachineDeployment and MachineSet controllers.

use serde_json::{Value as Json, json};

use super::machines::{self, Group, Origin, REVISION, Step, Strategy};
use super::{CLUSTER_NAME, CORE, Cluster, owned_by, owner_reference};
use crate::model::{Live, LiveObject, Version, digest};
use crate::sandbox::simulated::{World, condition};

const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";

pub async fn reconcile(world: &mut World, cluster: &Cluster<'_>, deployment: &LiveObject) {
    let spec = &deployment["spec"];
    if spec["replicas"].is_null() {
        let minimum = deployment.annotation("cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size");
        let replicas = minimum.and_then(|text| text.parse::<u32>().ok()).unwrap_or(1);
        return world.set(deployment, "spec", json!({"replicas": replicas})).await;
    }
    if !finalizers(deployment).any(|name| name == FINALIZER) {
        let all: Vec<&str> = finalizers(deployment).chain([FINALIZER]).collect();
        return world.set(deployment, "metadata", json!({"finalizers": all})).await;
    }
    let template = &spec["template"]["spec"];
    let made_from = ["version", "bootstrap", "infrastructureRef", "failureDomain"].map(|field| &template[field]);
    let revision = digest(&(made_from, &spec["rollout"]["after"]), 5);
    let sets = owned_by(cluster.live, "MachineSet", deployment);
    let machines = sets.iter().flat_map(|set| owned_by(cluster.live, "Machine", set)).collect();
    let group = Group::of(machines, &revision, deployment);

    // Until the sets have reported, the new generation goes with the old counts.
    if !world.has_settled(deployment) {
        let status = json!({"observedGeneration": deployment["metadata"]["generation"]});
        return world.set(deployment, "status", status).await;
    }
    let (current, outdated): (Vec<&LiveObject>, Vec<_>) =
        sets.iter().partition(|set| set.label(REVISION) == Some(&revision));
    match current.first().filter(|set| set["spec"]["replicas"] == spec["replicas"]) {
        Some(set) => take_step(world, cluster, deployment, set, &group).await,
        None => world.apply(&machine_set(deployment, &revision)).await,
    }
    for set in outdated.iter().filter(|set| owned_by(cluster.live, "Machine", set).is_empty()) {
        world.delete(set).await;
    }
    report(world, deployment, &group).await;
}

fn finalizers(object: &LiveObject) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Json::as_str)
}

fn machine_set(deployment: &LiveObject, revision: &str) -> Json {
    let (id, spec) = (deployment.id(), &deployment["spec"]);
    let labels = json!({CLUSTER_NAME: spec["clusterName"], DEPLOYMENT_NAME: id.name, REVISION: revision});
    json!({
        "apiVersion": CORE,
        "kind": "MachineSet",
        "metadata": {"name": format!("{}-{revision}", id.name), "namespace": id.namespace, "labels": labels, "ownerReferences": [owner_reference(deployment)]},
        "spec": {"clusterName": spec["clusterName"], "replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]},
    })
}

fn strategy(deployment: &LiveObject) -> Strategy {
    let strategy = &deployment["spec"]["rollout"]["strategy"];
    if strategy["type"] == "OnDelete" {
        Strategy::OnDelete
    } else if strategy["rollingUpdate"]["maxSurge"] == 0 {
        Strategy::NoSurge
    } else {
        Strategy::Surge
    }
}

/// The preflight check `ControlPlaneIsStable`. It stops new machines, and not the deletion of old ones.
fn is_control_plane_stable(cluster: &Cluster<'_>) -> bool {
    cluster.control_plane.is_some_and(|control_plane| {
        let [running, wanted] = ["status", "spec"].map(|part| Version::of(&control_plane[part]["version"]));
        running.zip(wanted).is_some_and(|(running, wanted)| !running.precedes(&wanted))
    })
}

async fn take_step(
    world: &mut World,
    cluster: &Cluster<'_>,
    deployment: &LiveObject,
    set: &LiveObject,
    group: &Group<'_>,
) {
    let step = group.next_step(strategy(deployment));
    world.is_waiting |= step.is_some();
    let is_blocked = matches!(step, Some(Step::Create)) && !is_control_plane_stable(cluster);
    if is_blocked || set.condition("ScalingUp").is_some() {
        let mut scaling_up = condition(set, "ScalingUp", is_blocked);
        scaling_up["message"] = json!("simulated: the preflight check ControlPlaneIsStable holds back new machines");
        world.set(set, "status", json!({"conditions": [scaling_up]})).await;
    }
    match step {
        Some(Step::Boot(machine)) => machines::boot(world, cluster, deployment, machine).await,
        Some(Step::Create) if !is_blocked => {
            let name = deployment.id().name;
            let origin = Origin {
                owner: set,
                revision: set.label(REVISION).unwrap_or_default(),
                version: &set["spec"]["template"]["spec"]["version"],
                role: (DEPLOYMENT_NAME, &name),
            };
            machines::create(world, cluster, origin).await;
        }
        Some(Step::Delete(machine)) => world.delete(machine).await,
        _ => {}
    }
}

/// A pool is unavailable whenever it is short of ready machines, as during any scale-up.
async fn report(world: &mut World, deployment: &LiveObject, group: &Group<'_>) {
    let available = group.all().filter(|machine| machines::is_ready(machine)).count();
    let may_lack = usize::from(strategy(deployment) == Strategy::NoSurge);
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": group.all().count(),
        "upToDateReplicas": group.current.len(),
        "availableReplicas": available,
        "conditions": [condition(deployment, "Available", available + may_lack >= group.wanted)],
    });
    world.set(deployment, "status", status).await;
}

/// A finalizer holds a pool until its machines are gone, and they all go at once.
pub async fn delete(world: &mut World, live: &Live, deployment: &LiveObject) {
    if !finalizers(deployment).any(|name| name == FINALIZER)
        || !world.has_lasted(&format!("{} is deleted", deployment.uid()), 1)
    {
        return;
    }
    for set in owned_by(live, "MachineSet", deployment) {
        for machine in owned_by(live, "Machine", set) {
            world.delete(machine).await;
        }
        world.delete(set).await;
    }
    let others: Vec<&str> = finalizers(deployment).filter(|name| *name != FINALIZER).collect();
    world.set(deployment, "metadata", json!({"finalizers": others})).await;
}
