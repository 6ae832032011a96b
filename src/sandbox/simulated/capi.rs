//! Simulated Cluster API: its core controllers, the Talos control-plane provider, and their webhooks.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::{MANAGER, World, condition, machines};
use crate::model::{Kind, Live, LiveObject, digest};

const CORE: &str = "cluster.x-k8s.io/v1beta2";

pub fn kinds() -> [Kind; 5] {
    [
        Kind::new(CORE, "Cluster"),
        Kind::new(CORE, "MachineDeployment"),
        Kind::new(CORE, "MachineSet"),
        Kind::new("controlplane.cluster.x-k8s.io/v1alpha3", "TalosControlPlane"),
        Kind::new("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxCluster"),
    ]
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

pub async fn reconcile(world: &mut World, live: &Live) {
    let [clusters, deployments, sets, control_planes, infrastructures] = kinds();
    for cluster in live.all(&clusters).filter(|cluster| !is_paused(cluster)) {
        let id = cluster.id();
        let referred = |kind: &Kind, field: &str| {
            live.in_namespace(kind, &id.namespace)
                .find(|object| object["metadata"]["name"] == cluster["spec"][field]["name"])
        };
        if let Some(infrastructure) = referred(&infrastructures, "infrastructureRef")
            .filter(|_| cluster["spec"]["controlPlaneEndpoint"].is_null())
        {
            world
                .set(cluster, "spec", json!({"controlPlaneEndpoint": infrastructure["spec"]["controlPlaneEndpoint"]}))
                .await;
        }
        let control_plane = referred(&control_planes, "controlPlaneRef");
        if let Some(control_plane) = control_plane {
            claim(world, cluster, control_plane).await;
            let has_machines = machines::keep(world, live, cluster, control_plane).await;
            roll_control_plane(world, control_plane, has_machines).await;
        }
        for deployment in live
            .in_namespace(&deployments, &id.namespace)
            .filter(|deployment| deployment["spec"]["clusterName"] == id.name && !is_paused(deployment))
        {
            claim(world, cluster, deployment).await;
            let own: Vec<&LiveObject> =
                live.in_namespace(&sets, &id.namespace).filter(|set| is_owned_by(set, deployment)).collect();
            let has_machines =
                !deployment["spec"]["replicas"].is_null() && machines::keep(world, live, cluster, deployment).await;
            roll_deployment(world, deployment, &own, has_machines).await;
        }
        let control_plane = control_plane.or(referred(&super::kamaji::kinds()[0], "controlPlaneRef"));
        let available = condition(cluster, "Available", control_plane.is_some_and(|it| it["status"]["ready"] == true));
        world.set(cluster, "status", json!({"observedGeneration": cluster["metadata"]["generation"], "phase": "Provisioned", "conditions": [available]})).await;
    }
    // The sandbox has no garbage collector.
    let owners: HashSet<&str> = live.all(&deployments).chain(live.all(&control_planes)).map(LiveObject::uid).collect();
    for object in live.all(&sets).chain(live.all(&machines::kind())) {
        let is_simulated =
            object.label(machines::REVISION).is_some() || object.managers().any(|entry| entry["manager"] == MANAGER);
        if is_simulated
            && !object["metadata"]["ownerReferences"][0]["uid"].as_str().is_some_and(|uid| owners.contains(uid))
        {
            world.delete(object).await;
        }
    }
}

fn is_paused(object: &LiveObject) -> bool {
    object["spec"]["paused"] == true || object["metadata"]["annotations"].get("cluster.x-k8s.io/paused").is_some()
}

/// The core controller labels what belongs to a cluster, and makes the cluster its owner.
async fn claim(world: &mut World, cluster: &LiveObject, object: &LiveObject) {
    if !is_owned_by(object, cluster) {
        let name = cluster.id().name;
        let owner = json!({"apiVersion": CORE, "kind": "Cluster", "name": name, "uid": cluster.uid()});
        world
            .set(
                object,
                "metadata",
                json!({"ownerReferences": [owner], "labels": {"cluster.x-k8s.io/cluster-name": name}}),
            )
            .await;
    }
}

fn is_owned_by(set: &LiveObject, deployment: &LiveObject) -> bool {
    set["metadata"]["ownerReferences"][0]["uid"] == deployment.uid()
}

async fn roll_control_plane(world: &mut World, control_plane: &LiveObject, has_machines: bool) {
    let (spec, settled) = (&control_plane["spec"], world.has_settled(control_plane) && has_machines);
    let mut status = json!({"observedGeneration": control_plane["metadata"]["generation"], "conditions": [condition(control_plane, "MachinesSpecUpToDate", settled)]});
    if settled {
        json_patch::merge(
            &mut status,
            &json!({"ready": true, "initialized": true, "replicas": spec["replicas"], "readyReplicas": spec["replicas"], "version": spec["version"]}),
        );
    }
    world.set(control_plane, "status", status).await;
}

async fn roll_deployment(world: &mut World, deployment: &LiveObject, sets: &[&LiveObject], has_machines: bool) {
    let (id, spec) = (deployment.id(), &deployment["spec"]);
    let Some(replicas) = spec["replicas"].as_u64() else {
        let minimum =
            deployment["metadata"]["annotations"]["cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size"]
                .as_str();
        return world
            .set(
                deployment,
                "spec",
                json!({"replicas": minimum.and_then(|text| text.parse::<u32>().ok()).unwrap_or(1)}),
            )
            .await;
    };
    let name = format!("{}-{}", id.name, digest(&spec["template"]["spec"], 5));
    if !sets.iter().any(|set| set.id().name == name && set["spec"]["replicas"] == replicas) {
        let owner =
            json!({"apiVersion": CORE, "kind": id.kind, "name": id.name, "uid": deployment.uid(), "controller": true});
        let set = json!({
            "apiVersion": CORE,
            "kind": "MachineSet",
            "metadata": {"name": name, "namespace": id.namespace, "ownerReferences": [owner]},
            "spec": {"clusterName": spec["clusterName"], "replicas": replicas, "selector": spec["selector"], "template": spec["template"]},
        });
        world.apply(&set).await;
    }
    let settled = world.has_settled(deployment) && has_machines;
    for old in sets.iter().filter(|set| settled && set.id().name != name) {
        world.delete(old).await;
    }
    let available = settled || deployment.condition_is("Available", "True");
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": replicas,
        "upToDateReplicas": if settled { replicas } else { 0 },
        "availableReplicas": if available { replicas } else { 0 },
        "conditions": [condition(deployment, "Available", available)],
    });
    world.set(deployment, "status", status).await;
}
