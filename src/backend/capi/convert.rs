//! Manifests in older API versions, and without their defaults, as the API server would serve them today.

use serde_json::{Value as Json, json};

use super::{CONTROL_PLANE, CORE_API, DEPLOYMENT};
use crate::model::Kind;

const DEPLOYMENT_MOVES: [(&str, &str); 9] = [
    ("strategy.rollingUpdate.deletePolicy", "deletion.order"),
    ("strategy.remediation", "remediation"),
    ("strategy", "rollout.strategy"),
    ("rolloutAfter", "rollout.after"),
    ("machineNamingStrategy", "machineNaming"),
    ("minReadySeconds", "template.spec.minReadySeconds"),
    ("template.spec.nodeDrainTimeout", "template.spec.deletion.nodeDrainTimeoutSeconds"),
    ("template.spec.nodeVolumeDetachTimeout", "template.spec.deletion.nodeVolumeDetachTimeoutSeconds"),
    ("template.spec.nodeDeletionTimeout", "template.spec.deletion.nodeDeletionTimeoutSeconds"),
];
const HEALTH_CHECK_MOVES: [(&str, &str); 6] = [
    ("unhealthyConditions", "checks.unhealthyNodeConditions"),
    ("unhealthyMachineConditions", "checks.unhealthyMachineConditions"),
    ("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds"),
    ("maxUnhealthy", "remediation.triggerIf.unhealthyLessThanOrEqualTo"),
    ("unhealthyRange", "remediation.triggerIf.unhealthyInRange"),
    ("remediationTemplate", "remediation.templateRef"),
];

fn take(value: &mut Json, path: &str) -> Option<Json> {
    let (parents, key) = path
        .rsplit_once('.')
        .map_or((String::new(), path), |(parents, key)| (format!("/{}", parents.replace('.', "/")), key));
    value.pointer_mut(&parents)?.as_object_mut()?.remove(key).filter(|taken| !taken.is_null())
}

/// Merging cannot fail on a manifest of the wrong shape, as indexing would.
fn put(value: &mut Json, path: &str, inner: Json) {
    json_patch::merge(value, &path.rsplit('.').fold(inner, |inner, key| json!({key: inner})));
}

fn relocate(value: &mut Json, from: &str, to: &str) {
    let Some(moved) = take(value, from) else { return };
    let seconds =
        moved.as_str().filter(|_| to.ends_with("Seconds")).and_then(|text| text.parse::<jiff::SignedDuration>().ok());
    put(value, to, seconds.map_or(moved, |duration| json!(duration.as_secs())));
}

fn by_group(spec: &mut Json, path: &str) {
    if let Some(reference) = take(spec, path) {
        put(
            spec,
            path,
            json!({"apiGroup": Kind::of(&reference).group(), "kind": reference["kind"], "name": reference["name"]}),
        );
    }
}

/// Returns the fields that the current version has no place for.
pub fn modernise(object: &mut Json) -> Vec<&'static str> {
    let Kind { api_version, kind } = Kind::of(object);
    let (is_old_core, is_old_proxmox) =
        (api_version == "cluster.x-k8s.io/v1beta1", api_version.ends_with("/v1alpha1") && kind.starts_with("Proxmox"));
    if is_old_core || is_old_proxmox {
        object["apiVersion"] = json!(if is_old_core { CORE_API } else { "infrastructure.cluster.x-k8s.io/v1alpha2" });
    }
    let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) else { return Vec::new() };
    let mut obsolete: &[&str] = &[];
    match kind.as_str() {
        "Cluster" if is_old_core => {
            ["controlPlaneRef", "infrastructureRef"].into_iter().for_each(|path| by_group(spec, path))
        }
        DEPLOYMENT if is_old_core => {
            DEPLOYMENT_MOVES.into_iter().for_each(|(from, to)| relocate(spec, from, to));
            ["template.spec.bootstrap.configRef", "template.spec.infrastructureRef"]
                .into_iter()
                .for_each(|path| by_group(spec, path));
            obsolete = &["revisionHistoryLimit", "progressDeadlineSeconds"];
        }
        "MachineHealthCheck" if is_old_core => {
            HEALTH_CHECK_MOVES.into_iter().for_each(|(from, to)| relocate(spec, from, to));
            take(spec, "remediation.templateRef.namespace");
            let lists =
                spec.get_mut("checks").and_then(Json::as_object_mut).into_iter().flat_map(|checks| checks.values_mut());
            lists
                .filter_map(Json::as_array_mut)
                .flatten()
                .for_each(|condition| relocate(condition, "timeout", "timeoutSeconds"));
        }
        "ProxmoxMachineTemplate" if is_old_proxmox => {
            let first = take(spec, "template.spec.network.default").map(|mut device| {
                put(&mut device, "name", json!("net0"));
                device
            });
            let more =
                take(spec, "template.spec.network.additionalDevices").and_then(|devices| devices.as_array().cloned());
            put(
                spec,
                "template.spec.network.networkDevices",
                first.into_iter().chain(more.into_iter().flatten()).collect(),
            );
            obsolete = &["template.spec.target"];
        }
        "ProxmoxCluster" if is_old_proxmox => obsolete = &["cloneSpec"],
        _ => {}
    }
    if matches!(kind.as_str(), CONTROL_PLANE | DEPLOYMENT) {
        put(spec, "replicas", spec.get("replicas").filter(|replicas| !replicas.is_null()).cloned().unwrap_or(json!(1)));
        let versions = ["/version", "/template/spec/version"];
        if let Some(Json::String(version)) = versions
            .into_iter()
            .find(|pointer| spec.pointer(pointer).is_some())
            .and_then(|pointer| spec.pointer_mut(pointer))
        {
            *version = format!("v{}", version.trim_start_matches('v'));
        }
    }
    obsolete.iter().copied().filter(|path| take(spec, path).is_some()).collect()
}
