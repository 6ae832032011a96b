//! What the kubelets of simulated nodes would report: their Nodes and static pods. They also let evicted pods go.

use serde_json::{Value as Json, json};

use super::service::hostname;
use super::{Shared, lock};
use crate::kube::{Api, ApiError, Observer, Patch};
use crate::model::{Kind, Live, ObjectId, digest};
use crate::sandbox::simulated::MANAGER;
use crate::talos::cosi::STATIC_PODS;

const REPORTED: &str = "sandbox.varve.dev/reported";

fn objects(rack: &Shared) -> Vec<Json> {
    let (rack, mut all) = (lock(rack), Vec::new());
    for (address, node) in rack.nodes.iter().filter(|(address, node)| node.is_up() && rack.has_quorum(address)) {
        let (name, ready) = (hostname(address), json!([{"type": "Ready", "status": "True"}]));
        let version = node.component("kubelet").and_then(|image| image.rsplit(':').next());
        let status = json!({"addresses": [{"type": "InternalIP", "address": address}], "nodeInfo": {"kubeletVersion": version}, "conditions": ready});
        all.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}));
        for (component, image) in
            STATIC_PODS.iter().filter_map(|(component, _)| Some((component, node.component(component)?)))
        {
            let annotations = json!({"kubernetes.io/config.mirror": "simulated", "talos.dev/config-version": node.config_version(component)});
            let metadata =
                json!({"name": format!("{component}-{name}"), "namespace": "kube-system", "annotations": annotations});
            let spec = json!({"nodeName": name, "containers": [{"name": component, "image": image}]});
            all.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"conditions": ready}}));
        }
    }
    all
}

pub async fn report(api: &Api, observer: &Observer, rack: &Shared, live: &Live) -> Result<(), ApiError> {
    for mut object in objects(rack) {
        let mark = digest(&object, 16);
        if live
            .get(&Kind::of(&object), &ObjectId::of(&object))
            .is_none_or(|known| known["metadata"]["annotations"][REPORTED] != mark)
        {
            api.patch(Patch::Apply(MANAGER), &object).await?;
            object["metadata"]["annotations"][REPORTED] = json!(mark);
            observer.note(&api.patch(Patch::MergeStatus(MANAGER), &object).await?);
        }
    }
    let is_simulated =
        |pod: &&crate::model::LiveObject| pod["spec"]["nodeName"].as_str().is_some_and(|name| name.starts_with("sim-"));
    for pod in live
        .all(&Kind::new("v1", "Pod"))
        .filter(is_simulated)
        .filter(|pod| pod.is_terminating() && pod["status"]["phase"] != "Succeeded")
    {
        let stopped = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod.id().name, "namespace": pod.id().namespace}, "status": {"phase": "Succeeded"}});
        observer.note(&api.patch(Patch::MergeStatus(MANAGER), &stopped).await?);
    }
    Ok(())
}
