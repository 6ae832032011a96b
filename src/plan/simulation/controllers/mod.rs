//! Each back end's controllers, simulated. They lag as badly as the real ones can: a status may name the new
//! generation, and still be about the old machines.

mod cluster_api;
mod metal;
mod seam;
mod viti;

use serde_json::{Value as Json, json};

use super::machines::{Groups, Shapes};
use super::server::Server;
use crate::model::spec::BackendKind;

/// The one-shot objects by which operations run.
pub const JOB_KINDS: [&str; 4] = ["EtcdMaintenance", "NodeOperation", "UpgradePolicy", "TalosJob"];

pub trait Controllers: Sync {
    /// What the cluster's live objects ask its machines to run. A group that is absent is to have none.
    fn asked(&self, server: &Server, cluster: &str, running: &Groups) -> Shapes;

    /// Writes the statuses, and the objects, by which the controllers show these machines.
    fn report(&self, server: &mut Server, cluster: &str, running: &Groups);

    /// Gives up on an upgrade that has touched no machine yet.
    fn fail_upgrade(&self, server: &mut Server, cluster: &str, running: &Groups);
}

pub fn of(backend: BackendKind) -> &'static dyn Controllers {
    match backend {
        BackendKind::Seam => &seam::Seam,
        BackendKind::Viti => &viti::Viti,
        BackendKind::Talos => &metal::Executor,
        _ => &cluster_api::ClusterApi,
    }
}

fn condition(name: &str, holds: bool) -> Json {
    json!({"type": name, "status": if holds { "True" } else { "False" }})
}

/// Makes `wanted` the cluster's only objects of that kind.
fn keep_only(server: &mut Server, kind: &str, cluster: &str, wanted: Vec<Json>) {
    for object in server.of_cluster(kind, cluster) {
        if wanted.iter().all(|kept| kept["metadata"]["name"] != object["metadata"]["name"]) {
            server.delete(&object);
        }
    }
    for mut object in wanted {
        object["metadata"]["labels"][crate::model::CLUSTER_LABEL] = json!(cluster);
        server.put(object);
    }
}

pub fn has_ended(job: &Json) -> bool {
    !job["status"].is_null()
}

pub fn end_job(server: &mut Server, job: &crate::model::LiveObject, has_succeeded: bool) {
    let status = if job["kind"] == "TalosJob" {
        json!({"state": if has_succeeded { "succeeded" } else { "failed" }})
    } else {
        // `Degraded` stays set after a success.
        json!({"conditions": [condition("Ready", has_succeeded), condition("Degraded", true)]})
    };
    server.report(job, status);
}
