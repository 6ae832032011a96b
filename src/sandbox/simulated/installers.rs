//! The simulated Cluster API operator and add-on controllers. They report success, and install nothing.

use anyhow::Result;
use serde_json::json;

use super::{MANAGER, World, condition, fault};
use crate::backend::CONTROLLERS;
use crate::kube::{Api, Patch};
use crate::model::management::GROUP;
use crate::model::{Kind, Live, ObjectRole};

pub const PROVIDERS: [&str; 6] = [
    "CoreProvider",
    "BootstrapProvider",
    "ControlPlaneProvider",
    "InfrastructureProvider",
    "IPAMProvider",
    "AddonProvider",
];

pub fn addon_kinds() -> [Kind; 2] {
    let addons = [("v1beta2", "ClusterResourceSet"), ("v1alpha1", "HelmChartProxy")];
    addons.map(|(version, kind)| Kind::new(&format!("addons.cluster.x-k8s.io/{version}"), kind))
}

pub fn kinds() -> Vec<Kind> {
    PROVIDERS.iter().map(|kind| Kind::new(&format!("{GROUP}/v1alpha2"), kind)).chain(addon_kinds()).collect()
}

/// A Deployment that is available and has no pod, for each controller that the simulation stands in for.
pub async fn install_controllers(api: &Api) -> Result<()> {
    for (number, controller) in CONTROLLERS.iter().enumerate() {
        let name = format!("simulated-controller-{number}");
        let labels = json!({"app": name});
        let container = json!({"name": "manager", "image": format!("simulated.invalid/{}", controller.image)});
        let mut deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "namespace": "kube-system"},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
        });
        api.patch(Patch::Apply(MANAGER), &deployment).await?;
        deployment["status"] = json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        api.patch(Patch::MergeStatus(MANAGER), &deployment).await?;
    }
    Ok(())
}

pub async fn reconcile(world: &mut World, live: &Live) {
    for object in kinds().iter().flat_map(|kind| live.all(kind)) {
        let is_done = world.has_settled(object) && fault(object) != "stall";
        let name = if object["kind"] == "ClusterResourceSet" { "ResourcesApplied" } else { "Ready" };
        let mut status = json!({"observedGeneration": object["metadata"]["generation"], "conditions": [condition(object, name, is_done)]});
        if is_done && object.role() == ObjectRole::Provider {
            status["installedVersion"] = object["spec"]["version"].clone();
        }
        world.set(object, "status", status).await;
    }
}
