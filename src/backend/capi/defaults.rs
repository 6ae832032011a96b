//! What the webhooks of Cluster API and the Talos providers fill in, so that a manifest equals its live object.

use serde_json::{Value as Json, json};

use super::convert::put;
use super::machines::{CLUSTER_NAME_LABEL, DEPLOYMENT_LABEL};
use super::{CONTROL_PLANE, DEPLOYMENT};
use crate::model::ObjectId;

/// The object is in the current API version.
pub fn fill(object: &mut Json) {
    let id = ObjectId::of(object);
    match id.kind.as_str() {
        CONTROL_PLANE => {
            fill_size_and_version(object, "/spec/version");
            if object["spec"]["infrastructureTemplate"]["namespace"].is_null() && !id.namespace.is_empty() {
                put(object, "spec.infrastructureTemplate.namespace", json!(id.namespace));
            }
        }
        DEPLOYMENT => {
            fill_size_and_version(object, "/spec/template/spec/version");
            fill_selector(object, &id.name);
            label_with_cluster(object);
        }
        "MachineHealthCheck" => label_with_cluster(object),
        _ => {}
    }
}

fn fill_size_and_version(object: &mut Json, version: &str) {
    if object["spec"]["replicas"].is_null() {
        put(object, "spec.replicas", json!(1));
    }
    if let Some(Json::String(version)) = object.pointer_mut(version) {
        *version = format!("v{}", version.trim_start_matches('v'));
    }
}

fn fill_selector(deployment: &mut Json, name: &str) {
    let selector = &deployment["spec"]["selector"];
    let selects_nothing = selector["matchLabels"].as_object().is_none_or(|labels| labels.is_empty())
        && selector["matchExpressions"].as_array().is_none_or(Vec::is_empty);
    let mut labels = json!({CLUSTER_NAME_LABEL: deployment["spec"]["clusterName"]});
    if selects_nothing {
        labels[DEPLOYMENT_LABEL] = json!(name);
    }
    put(deployment, "spec.selector.matchLabels", labels.clone());
    put(deployment, "spec.template.metadata.labels", labels);
}

fn label_with_cluster(object: &mut Json) {
    let label = json!({CLUSTER_NAME_LABEL: object["spec"]["clusterName"]});
    put(object, "metadata.labels", label);
}
