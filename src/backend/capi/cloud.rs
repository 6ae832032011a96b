//! Giving Nodes their provider ID, without which Cluster API never matches a Machine to its Node.
//!
//! Talos's kubelet sets none. It takes a cloud controller manager in the cluster, and kubelets that wait for one.

use serde_json::{Value as Json, json};

use super::addons;
use crate::backend::job::Job;
use crate::diagnostic::Diagnostic;
use crate::inventory::Cluster;
use crate::machineconfig::patched_value;
use crate::model::spec::Provision;
use crate::model::{Edition, Scope};
use crate::template::{CloudController, Template};
use crate::yaml::{self, Node};

/// Edition 2 fixes this version, since it is part of the control plane's config.
pub const TALOS_MANAGER: &str = "https://raw.githubusercontent.com/siderolabs/talos-cloud-controller-manager/v1.12.0/docs/deploy/cloud-controller-manager.yml";

/// Parts of the names that the known managers have, in their images, charts and manifests.
const MANAGER_NAMES: [&str; 3] = ["cloud-controller-manager", "cloud-provider-vsphere", "vsphere-cpi"];

/// The settings by which a kubelet waits for a manager, or states its ID itself.
const KUBELET_SETTINGS: [&[&str]; 4] = [
    &["cluster", "externalCloudProvider", "enabled"],
    &["machine", "kubelet", "extraArgs", "cloud-provider"],
    &["machine", "kubelet", "extraArgs", "provider-id"],
    &["machine", "kubelet", "extraConfig", "providerID"],
];

/// The line by which the inventory's own patches see to the kubelets of a scope.
pub fn own_kubelet_setting<'a>(cluster: &'a Cluster, scope: &Scope) -> Option<&'a Node> {
    KUBELET_SETTINGS.iter().find_map(|keys| patched_value(cluster.all_patches(scope), keys))
}

/// The line by which the inventory delivers a manager of its own.
pub fn own_manager(cluster: &Cluster) -> Option<&Node> {
    let keys = ["cluster", "externalCloudProvider", "manifests"];
    let listed = patched_value(cluster.all_patches(&Scope::ControlPlane), &keys);
    listed.and_then(|urls| urls.items().first()).or_else(|| addons::delivered(cluster, &MANAGER_NAMES))
}

/// The manager that varve delivers. Two would fight, so any sign of the user's own is enough to leave it out.
fn built_in_manager(cluster: &Cluster, provider: &Template) -> Option<CloudController> {
    let wanted = provider.manifest.cloud_controller.filter(|_| cluster.spec.edition >= Edition::SECOND)?;
    let is_built_in = match cluster.spec.capi.as_ref().and_then(|capi| capi.cloud_controller) {
        Some(provision) => provision == Provision::BuiltIn,
        None => {
            let scopes = cluster.spec.machine_scopes();
            own_manager(cluster).is_none() && scopes.iter().all(|scope| own_kubelet_setting(cluster, scope).is_none())
        }
    };
    is_built_in.then_some(wanted)
}

/// What to add to varve's own patch for the machines of a scope.
pub fn config(cluster: &Cluster, provider: &Template, scope: &Scope) -> Json {
    let mut config = json!({});
    if cluster.spec.edition < Edition::SECOND || provider.manifest.cloud_controller.is_none() {
        return config;
    }
    if own_kubelet_setting(cluster, scope).is_none() {
        config["cluster"]["externalCloudProvider"]["enabled"] = json!(true);
    }
    if *scope == Scope::ControlPlane && built_in_manager(cluster, provider) == Some(CloudController::Talos) {
        config["cluster"]["externalCloudProvider"] = json!({"enabled": true, "manifests": [TALOS_MANAGER]});
        // It reads each node's ID from the Talos API.
        config["machine"]["features"]["kubernetesTalosAPIAccess"] =
            json!({"enabled": true, "allowedRoles": ["os:reader"], "allowedKubernetesNamespaces": ["kube-system"]});
    }
    config
}

/// Delivers the template's own manager as an add-on is, so that its credentials stay out of machine configs.
///
/// `infrastructure` is the cluster's inputs, and `scopes` has those of the control plane and of each pool.
pub fn render_manager(job: &mut Job<'_>, provider: &Template, infrastructure: &Json, scopes: &[&Json]) -> Option<()> {
    if built_in_manager(job.cluster, provider) != Some(CloudController::Manifests) {
        return Some(());
    }
    let mut context = json!({"infrastructure": infrastructure, "scopes": scopes});
    let (documents, _) = job.documents(provider, "cloud-controller.yaml.j2", &Scope::Cluster, &mut context)?;
    let manifests: Vec<String> = documents.iter().map(yaml::to_string).collect();

    let name = format!("{}-cloud", job.spec().name);
    let first = job.drafts.len();
    let declared_by = ["infrastructure", "template"];
    let at = job.at(&Scope::Cluster, &declared_by);
    addons::check_name(job, &name, at)?;
    addons::render_manifests(job, &name, &manifests.join("---\n"), addons::Storage::Secret)?;
    job.declare(first, &declared_by);

    if provider.name == "vsphere" && infrastructure["cloudCredentials"].is_null() {
        let message = "these credentials are also sent into the cluster, whose administrators can read them";
        let warning = Diagnostic::warning(job.at(&Scope::Cluster, &["infrastructure", "credentials"]), message);
        job.diagnostics.push(warning.help("give `infrastructure.cloudCredentials` an account that can only read"));
    }
    Some(())
}
