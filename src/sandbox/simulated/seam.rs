//! Simulated Seam operator.

use serde_json::json;

use super::{World, condition};
use crate::model::{Kind, Live};

pub fn kind() -> Kind {
    Kind::new("seam.ontai.dev/v1alpha1", "TalosCluster")
}

pub async fn reconcile(world: &mut World, live: &Live) {
    for cluster in live.all(&kind()) {
        let ready = world.has_settled(cluster) || cluster.condition_is("Ready", "True");
        let mut status = json!({"observedGeneration": cluster["metadata"]["generation"], "conditions": [condition(cluster, "Ready", ready)]});
        // As in Seam, editing the version starts no upgrade.
        if ready && cluster["status"]["observedTalosVersion"].is_null() {
            status["observedTalosVersion"] = cluster["spec"]["talosVersion"].clone();
        }
        world.set(cluster, "status", status).await;
    }
}
