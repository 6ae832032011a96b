//! The simulated Cluster API operator and add-on controllers. They report success, and install nothing.

use serde_json::json;

use super::{World, condition, fault};
use crate::model::management::GROUP;
use crate::model::{Kind, Live};

pub const PROVIDERS: [&str; 6] = [
    "CoreProvider",
    "BootstrapProvider",
    "ControlPlaneProvider",
    "InfrastructureProvider",
    "IPAMProvider",
    "AddonProvider",
];

pub fn kinds() -> Vec<Kind> {
    let addons = [("v1beta2", "ClusterResourceSet"), ("v1alpha1", "HelmChartProxy")];
    let addons = addons.map(|(version, kind)| Kind::new(&format!("addons.cluster.x-k8s.io/{version}"), kind));
    PROVIDERS.iter().map(|kind| Kind::new(&format!("{GROUP}/v1alpha2"), kind)).chain(addons).collect()
}

pub async fn reconcile(world: &mut World, live: &Live) {
    for object in kinds().iter().flat_map(|kind| live.all(kind)) {
        let is_done = world.has_settled(object) && fault(object) != "stall";
        let name = if object["kind"] == "ClusterResourceSet" { "ResourcesApplied" } else { "Ready" };
        let mut status = json!({"observedGeneration": object["metadata"]["generation"], "conditions": [condition(object, name, is_done)]});
        if is_done && object.id().is_provider() {
            status["installedVersion"] = object["spec"]["version"].clone();
        }
        world.set(object, "status", status).await;
    }
}
