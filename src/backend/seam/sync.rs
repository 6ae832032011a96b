//! Whether a node has taken its `MachineConfig`. The `TalosCluster` stays `Ready` either way.
//!
//! Seam makes a `MachineConfigSync` for each generation, at its next reconcile, and deletes it six hours after it ends.

use serde_json::{Value as Json, json};

use super::PLATFORM_API;
use crate::backend::{Health, root};
use crate::model::{Kind, Listing, Live, LiveObject, Object, Release};

const GENERATION: &str = "platform.ontai.dev/mc-generation";

pub fn kind() -> Kind {
    Kind::new(PLATFORM_API, "MachineConfigSync")
}

/// Seam syncs the nodes of imported clusters only.
pub fn is_synced(object: &Object, release: &Release) -> bool {
    object.id().is("platform.ontai.dev", "MachineConfig")
        && root(release).is_some_and(|root| root.manifest()["spec"]["mode"] == "import")
}

/// The installer image is left out: it changes with an upgrade, whose own steps say when that is done.
pub fn changes_config(object: &Object, live: &Live) -> bool {
    let config = |manifest: &Json| {
        let mut machine = manifest["spec"]["machine"].clone();
        json_patch::merge(&mut machine, &json!({"install": {"image": null}}));
        (machine, manifest["spec"]["cluster"].clone())
    };
    live.find(object).is_none_or(|found| config(found) != config(object.manifest()))
}

pub fn confirmation(object: &Object, live: &Live) -> Health {
    let spec = &object.manifest()["spec"];
    let [cluster, node] =
        [&spec["clusterRef"]["name"], &spec["nodeHostname"]].map(|name| name.as_str().unwrap_or_default());
    match live.0.get(&kind()) {
        // Such a Seam never sends a config to a node.
        Some(Listing::NotInstalled) => return Health::Healthy,
        Some(Listing::Unreadable(why)) => return Health::Progressing(format!("node {node} cannot be followed: {why}")),
        Some(Listing::Listed { .. }) | None => {}
    }
    let generation = live.find(object).map(|found| found["metadata"]["generation"].to_string());
    let is_current = |sync: &&LiveObject| generation.is_some() && sync.annotation(GENERATION) == generation.as_deref();
    let Some(sync) =
        live.named(&kind(), &object.id().namespace, &format!("{cluster}-mc-sync-{node}")).filter(is_current)
    else {
        return Health::Progressing(format!(
            "Seam has not started to send node {node} its config, which can take a day"
        ));
    };
    // `Degraded` stays set after a retry succeeds. Its message may quote the config.
    if sync.condition_is("Ready", "True") {
        Health::Healthy
    } else if sync.condition("Degraded").is_some_and(|degraded| degraded["reason"] == "PermanentFailure") {
        Health::Failed(format!("{} has failed", sync.id()))
    } else {
        Health::Progressing(format!("{} is not ready yet", sync.id()))
    }
}
