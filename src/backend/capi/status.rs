//! Reading Cluster API's status.

use super::{CONTROL_PLANE, DEPLOYMENT, HOSTED_CONTROL_PLANE, OLD_CORE_API};
use crate::backend::{Health, Running};
use crate::model::{Endpoint, Live, LiveObject, Release, Version};

const PAUSED: &str = "cluster.x-k8s.io/paused";

/// `quotes`: whether a controller's complaint about a machine may be repeated.
pub fn health(release: &Release, live: &Live, quotes: bool) -> Health {
    let mut waiting = None;
    for object in &release.objects {
        let is_done = match object.id().kind.as_str() {
            "Cluster" => |it: &LiveObject| {
                it.condition_is(if it["apiVersion"] == OLD_CORE_API { "Ready" } else { "Available" }, "True")
            },
            HOSTED_CONTROL_PLANE => hosted_control_plane_is_done,
            "ClusterResourceSet" if object.declared_as().is_some() => {
                |it: &LiveObject| it.condition_is("ResourcesApplied", "True")
            }
            "HelmChartProxy" if object.declared_as().is_some() => |it: &LiveObject| it.condition_is("Ready", "True"),
            CONTROL_PLANE => control_plane_is_done,
            DEPLOYMENT => deployment_is_done,
            _ => continue,
        };
        let found = live.find(object);
        if let Some(failure) = found.and_then(|found| found["status"]["failureMessage"].as_str()) {
            return Health::Failed(format!("{}: {failure}", object.id()));
        }
        let why = match found {
            None => "does not exist yet",
            Some(found) if !is_observed(found) => "has not been seen by its controller yet",
            Some(found) if !is_done(found) => "is not ready and up to date yet",
            Some(_) => continue,
        };
        // This is where a bootstrap provider's complaint about a patch shows.
        let unready = found
            .and_then(|found| found.condition("MachinesReady"))
            .filter(|ready| quotes && ready["status"] != "True");
        let detail = unready
            .and_then(|ready| ready["message"].as_str())
            .map(|text| format!(": {}", text.split_whitespace().collect::<Vec<_>>().join(" ")));
        waiting.get_or_insert_with(|| format!("{} {why}{}", object.id(), detail.unwrap_or_default()));
    }
    waiting.map_or(Health::Healthy, Health::Progressing)
}

/// Kamaji's provider names the generation only in its conditions, and in older releases not at all.
fn is_observed(object: &LiveObject) -> bool {
    if object["kind"] != HOSTED_CONTROL_PLANE {
        return object.is_observed();
    }
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let newest = conditions.filter_map(|condition| condition["observedGeneration"].as_u64()).max();
    newest.is_none_or(|newest| object["metadata"]["generation"] == newest)
}

fn hosted_control_plane_is_done(object: &LiveObject) -> bool {
    object["status"]["ready"] == true
        && has_all(object, &["readyReplicas"])
        && Version::of(&object["status"]["version"]) == Version::of(&object["spec"]["version"])
}

fn has_all(object: &LiveObject, counts: &[&str]) -> bool {
    let wanted = object["spec"]["replicas"].as_u64();
    counts.iter().all(|count| Some(object["status"][count].as_u64().unwrap_or(0)) == wanted)
}

pub fn control_plane_is_done(object: &LiveObject) -> bool {
    object["status"]["ready"] == true
        && has_all(object, &["replicas", "readyReplicas"])
        && !object.condition_is("MachinesSpecUpToDate", "False")
}

pub fn deployment_is_done(object: &LiveObject) -> bool {
    let current = if object["apiVersion"] == OLD_CORE_API { "updatedReplicas" } else { "upToDateReplicas" };
    object.condition_is("Available", "True") && has_all(object, &["replicas", current, "availableReplicas"])
}

pub fn running(release: &Release, live: &Live) -> Running {
    let control_plane = release
        .objects
        .iter()
        .find(|object| matches!(object.id().kind.as_str(), CONTROL_PLANE | HOSTED_CONTROL_PLANE))
        .and_then(|object| live.find(object));
    Running {
        endpoint: crate::backend::live_root(release, live)
            .and_then(|cluster| Endpoint::of(&cluster["spec"]["controlPlaneEndpoint"])),
        kubernetes: control_plane.and_then(|object| Version::of(&object["status"]["version"])),
        ..Running::default()
    }
}

/// A pause that the inventory itself renders does not count, or nothing could ever lift it.
pub fn is_paused(release: &Release, live: &Live) -> bool {
    let says_paused = |object: &serde_json::Value| {
        object["spec"]["paused"] == true || object["metadata"]["annotations"].get(PAUSED).is_some()
    };
    let mut pausable = release.objects.iter().filter(|object| {
        matches!(object.id().kind.as_str(), "Cluster" | CONTROL_PLANE | HOSTED_CONTROL_PLANE | DEPLOYMENT)
    });
    pausable.any(|object| live.find(object).is_some_and(|found| says_paused(found)) && !says_paused(object.manifest()))
}
