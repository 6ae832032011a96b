//! What simulated nodes do in Kubernetes: report their Nodes and static pods, let evicted pods go, and create manifests.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::machine::Machine;
use super::rack::Rack;
use super::resources::{config_version, manifests};
use super::{MANAGER, Shared, lock};
use crate::kube::{Api, ApiError, Observer, Patch};
use crate::model::{Kind, Live, LiveObject, ObjectId, digest};
use crate::talos::cosi::STATIC_PODS;

const REPORTED: &str = "sandbox.varve.dev/reported";

fn ready(is_ready: bool) -> Json {
    json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }})
}

fn objects_of(rack: &Rack, node: &Machine) -> Vec<Json> {
    let (Some(config), name) = (&node.running, node.hostname()) else { return Vec::new() };
    let mut condition = ready(rack.is_node_ready(node));
    if !rack.has_cni(node) {
        condition["message"] = json!("container runtime network not ready: reason:NetworkPluginNotReady");
    }
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": node.internal_address()}],
        "nodeInfo": {"kubeletVersion": config.image("kubelet").and_then(|image| image.rsplit(':').next())},
        "conditions": [condition],
    });
    let taints = config.section("kubelet")["extraConfig"]["registerWithTaints"].as_array().cloned().unwrap_or_default();
    let metadata = json!({"name": name, "labels": config.node_labels()});
    let mut all = vec![
        json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": taints}, "status": status}),
    ];
    for (component, image) in
        STATIC_PODS.iter().filter_map(|(component, _)| Some((*component, config.image(component)?)))
    {
        let annotations = json!({"kubernetes.io/config.mirror": "simulated", "talos.dev/config-version": config_version(config, component)});
        let metadata =
            json!({"name": format!("{component}-{name}"), "namespace": "kube-system", "annotations": annotations});
        let spec = json!({"nodeName": name, "containers": [{"name": component, "image": image}]});
        let status = json!({"conditions": [ready(node.is_healthy(component))]});
        all.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}));
    }
    all
}

fn objects(rack: &Shared, live: &Live) -> Vec<Json> {
    let (mut rack, names) =
        (lock(rack), BTreeSet::from_iter(live.all(&Kind::new("v1", "Node")).map(|node| node.id().name)));
    for node in rack.nodes.values_mut() {
        node.is_registered = names.contains(&node.hostname());
    }
    let reporting = rack.nodes.values().filter(|node| node.runs_services() && rack.has_quorum(node));
    reporting.flat_map(|node| objects_of(&rack, node)).collect()
}

pub async fn report(api: &Api, observer: &Observer, rack: &Shared, live: &Live) -> Result<(), ApiError> {
    for mut object in objects(rack, live) {
        let (mark, known) = (digest(&object, 16), live.get(&Kind::of(&object), &ObjectId::of(&object)));
        if known.is_some_and(|known| known["metadata"]["annotations"][REPORTED] == mark) {
            continue;
        }
        // A kubelet sets taints only when it registers.
        if object["kind"] == "Node" {
            if known.is_none() {
                observer.note(&api.create(&object).await?);
            }
            object["spec"] = json!({});
        }
        api.patch(Patch::Apply(MANAGER), &object).await?;
        object["metadata"]["annotations"][REPORTED] = json!(mark);
        observer.note(&api.patch(Patch::MergeStatus(MANAGER), &object).await?);
    }
    let names: Vec<String> =
        lock(rack).nodes.values().filter(|node| node.is_healthy("kubelet")).map(Machine::hostname).collect();
    let is_going = |pod: &&LiveObject| pod.is_terminating() && pod["status"]["phase"] != "Succeeded";
    for pod in live
        .all(&Kind::new("v1", "Pod"))
        .filter(is_going)
        .filter(|pod| names.iter().any(|name| pod["spec"]["nodeName"] == **name))
    {
        let metadata = json!({"name": pod.id().name, "namespace": pod.id().namespace});
        let stopped =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"phase": "Succeeded"}});
        observer.note(&api.patch(Patch::MergeStatus(MANAGER), &stopped).await?);
    }
    Ok(())
}

/// Talos creates what is absent, changes nothing that exists, and goes on past an error.
pub async fn create_manifests(api: &Api, rack: &Shared, created: &mut BTreeSet<(String, String)>) {
    let mut objects = Vec::new();
    {
        let rack = lock(rack);
        for node in rack.nodes.values().filter(|node| rack.is_healthy_member(node)) {
            let all = node.config.iter().flat_map(manifests);
            let new = all.filter(|(name, _)| created.insert((node.cluster().into(), name.clone())));
            objects.extend(new.flat_map(|(_, objects)| objects));
        }
    }
    for object in objects {
        let id = ObjectId::of(&object);
        if let Ok(None) = api.get(&Kind::of(&object), &id.namespace, &id.name).await
            && let Err(error) = api.patch(Patch::Apply("talos"), &object).await
        {
            tracing::debug!("a simulated node cannot create {id}: {error}");
        }
    }
}
