//! Simulated Cluster API: its core controllers, the Talos control-plane provider, and their webhooks.
//!
//! It follows what the real controllers do in tests/controllers, lag included.

mod control_plane;
mod machines;
mod nodes;
mod pool;

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::{World, condition};
use crate::model::{Kind, Live, LiveObject};

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

fn core(kind: &str) -> Kind {
    Kind::new(CORE, kind)
}

fn control_plane_kind() -> Kind {
    Kind::new("controlplane.cluster.x-k8s.io/v1alpha3", "TalosControlPlane")
}

fn infrastructure_kind() -> Kind {
    Kind::new("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxCluster")
}

pub fn kinds() -> Vec<Kind> {
    let own = ["Cluster", "MachineDeployment", "MachineSet", "Machine"].map(core);
    own.into_iter().chain([control_plane_kind(), infrastructure_kind(), nodes::config_kind()]).collect()
}

/// The providers' webhooks refuse any edit to a template's spec.
pub fn webhook_rules() -> [Json; 2] {
    let (api_version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": "simulated-immutable-templates"}));
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["talosconfigtemplates", "proxmoxmachinetemplates", "kubevirtmachinetemplates"]});
    let validation = json!({"expression": "object.spec == oldObject.spec", "message": "simulated webhook: a template's spec is immutable"});
    [
        json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata,
               "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}}),
        json!({"apiVersion": api_version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
               "spec": {"policyName": metadata["name"], "validationActions": ["Deny"]}}),
    ]
}

/// One cluster, as a round of the simulation sees it.
struct Cluster<'a> {
    live: &'a Live,
    root: &'a LiveObject,
    /// Talos's or Kamaji's.
    control_plane: Option<&'a LiveObject>,
}

pub async fn reconcile(world: &mut World, live: &Live) {
    for root in live.all(&core("Cluster")).filter(|cluster| !is_paused(cluster)) {
        reconcile_cluster(world, live, root).await;
    }
    for deployment in live.all(&core("MachineDeployment")).filter(|deployment| deployment.is_terminating()) {
        pool::delete(world, live, deployment).await;
    }
    collect_garbage(world, live).await;
}

async fn reconcile_cluster(world: &mut World, live: &Live, root: &LiveObject) {
    let id = root.id();
    let referred = |kind: &Kind, field: &str| live.named(kind, &id.namespace, root["spec"][field]["name"].as_str()?);
    if let Some(infrastructure) = referred(&infrastructure_kind(), "infrastructureRef")
        && root["spec"]["controlPlaneEndpoint"].is_null()
    {
        world.set(root, "spec", json!({"controlPlaneEndpoint": infrastructure["spec"]["controlPlaneEndpoint"]})).await;
    }

    let talos = referred(&control_plane_kind(), "controlPlaneRef");
    let control_plane = talos.or(referred(&super::kamaji::kinds()[0], "controlPlaneRef"));
    let cluster = Cluster { live, root, control_plane };
    if let Some(talos) = talos {
        claim(world, root, talos).await;
        control_plane::reconcile(world, &cluster, talos).await;
    }
    let deployments = live.in_namespace(&core("MachineDeployment"), &id.namespace);
    let deployments: Vec<_> = deployments.filter(|deployment| deployment["spec"]["clusterName"] == id.name).collect();
    for deployment in deployments.iter().filter(|deployment| !is_paused(deployment) && !deployment.is_terminating()) {
        claim(world, root, deployment).await;
        pool::reconcile(world, &cluster, deployment).await;
    }
    report(world, &cluster, &deployments).await;
}

/// A Cluster is available only if every pool is, whoever made it.
async fn report(world: &mut World, cluster: &Cluster<'_>, deployments: &[&LiveObject]) {
    let root = cluster.root;
    let has_control_plane = cluster
        .control_plane
        .is_some_and(|found| found["status"]["initialized"] == true || found["status"]["ready"] == true);
    let has_workers = deployments.iter().all(|pool| pool.condition_is("Available", "True") && !pool.is_terminating());
    let conditions = [
        condition(root, "Available", has_control_plane && has_workers),
        condition(root, "ControlPlaneAvailable", has_control_plane),
        condition(root, "WorkersAvailable", has_workers),
    ];
    let status =
        json!({"observedGeneration": root["metadata"]["generation"], "phase": "Provisioned", "conditions": conditions});
    world.set(root, "status", status).await;
}

/// The sandbox has no garbage collector.
async fn collect_garbage(world: &mut World, live: &Live) {
    let holders = [core("MachineDeployment"), core("MachineSet"), control_plane_kind()];
    let owners: HashSet<&str> = holders.iter().flat_map(|kind| live.all(kind)).map(LiveObject::uid).collect();
    for object in live.all(&core("MachineSet")).chain(live.all(&core("Machine"))) {
        let owner = object["metadata"]["ownerReferences"][0]["uid"].as_str();
        if object.label(machines::REVISION).is_some() && owner.is_none_or(|uid| !owners.contains(uid)) {
            world.delete(object).await;
        }
    }
}

fn is_paused(object: &LiveObject) -> bool {
    object["spec"]["paused"] == true || object.annotation("cluster.x-k8s.io/paused").is_some()
}

/// The core controller labels what belongs to a cluster, and makes the cluster its owner.
async fn claim(world: &mut World, cluster: &LiveObject, object: &LiveObject) {
    if !is_owned_by(object, cluster) {
        let metadata =
            json!({"ownerReferences": [owner_reference(cluster)], "labels": {CLUSTER_NAME: cluster.id().name}});
        world.set(object, "metadata", metadata).await;
    }
}

fn owner_reference(owner: &LiveObject) -> Json {
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.id().name, "uid": owner.uid()})
}

fn is_owned_by(object: &LiveObject, owner: &LiveObject) -> bool {
    object["metadata"]["ownerReferences"][0]["uid"] == owner.uid()
}

fn owned_by<'a>(live: &'a Live, kind: &str, owner: &LiveObject) -> Vec<&'a LiveObject> {
    live.all(&core(kind)).filter(|object| is_owned_by(object, owner)).collect()
}
