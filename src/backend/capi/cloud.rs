//! Giving Nodes their provider ID, without which Cluster API never matches a Machine to its Node.
//!
//! Talos's kubelet sets none. It takes a cloud controller manager in the cluster, and kubelets that wait for one.

use serde_json::{Value as Json, json};

use super::addons;
use crate::backend::job::Job;
use crate::diagnostic::Diagnostic;
use crate::inventory::Cluster;
use crate::machineconfig::{patched_value, patched_values};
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
    let url = listed.and_then(|urls| urls.items().first());
    url.or_else(|| own_chart(cluster)).or_else(|| addons::delivered(cluster, runs_a_manager))
}

fn names_a_manager(text: &str) -> bool {
    MANAGER_NAMES.iter().any(|name| text.contains(name))
}

fn own_chart(cluster: &Cluster) -> Option<&Node> {
    let installed = cluster.spec.addons.iter().filter(|(_, addon)| !addon.remove);
    let mut charts = installed.filter_map(|(name, _)| cluster.tree.dig(&["addons", name, "chart", "name"]));
    charts.find(|chart| chart.text().is_some_and(names_a_manager))
}

/// Whether the text has a manager's image, or the URL of its manifest. A dashboard that only names one does not count.
fn runs_a_manager(text: &str) -> bool {
    let mut words = text.split(|c: char| c.is_whitespace() || "[]{},\"'".contains(c));
    words.any(|word| {
        let is_manifest = word.ends_with(".yaml") || word.ends_with(".yml");
        let is_image =
            !word.contains("://") && word.rsplit_once('/').is_some_and(|(_, name)| name.contains([':', '@']));
        (is_manifest || is_image) && names_a_manager(word)
    })
}

/// The manager that varve delivers. Two would fight, so any sign of the user's own is enough to leave it out.
fn built_in_manager(cluster: &Cluster, provider: &Template) -> Option<CloudController> {
    if cluster.spec.edition < Edition::SECOND {
        return None;
    }
    let wanted = provider.manifest.cloud_controller?;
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

/// Talos joins the lists of every patch, so each role that any patch allows goes to every namespace that any names.
fn check_api_access(cluster: &Cluster, provider: &Template) -> Result<(), Diagnostic> {
    if built_in_manager(cluster, provider) != Some(CloudController::Talos) {
        return Ok(());
    }
    let listed = |list: &str| {
        let keys = ["machine", "features", "kubernetesTalosAPIAccess", list];
        patched_values(cluster.all_patches(&Scope::ControlPlane), &keys).into_iter().flat_map(Node::one_or_many)
    };
    let is_meant = listed("allowedKubernetesNamespaces").any(|namespace| namespace.text() == Some("kube-system"));
    match listed("allowedRoles").find(|role| role.text() != Some("os:reader")) {
        Some(role) if !is_meant => {
            let message = "varve's cloud controller manager runs in kube-system, which would get this role too";
            let help =
                "to accept that, add kube-system to `allowedKubernetesNamespaces`; or deliver a manager of your own";
            Err(Diagnostic::error(role.at(), message).help(help))
        }
        _ => Ok(()),
    }
}

/// Delivers the template's own manager as an add-on is, so that its credentials stay out of machine configs.
///
/// `infrastructure` is the cluster's inputs, and `scopes` has those of the control plane and of each pool.
pub fn render_manager(job: &mut Job<'_>, provider: &Template, infrastructure: &Json, scopes: &[&Json]) -> Option<()> {
    job.keep(check_api_access(job.cluster, provider))?;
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
    Some(())
}
