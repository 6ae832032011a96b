//! Which objects need which provider.

use serde_json::Value as Json;

use crate::backend::Member;
use crate::diagnostic::Diagnostic;
use crate::model::management::NAME;
use crate::model::{Kind, Live, ObjectId};

fn serves_kind(provider_kind: &str, name: &str, own_kinds: &[&str], group: &str, kind: &str) -> bool {
    let is_named = || {
        let (kind, name) = (kind.to_lowercase(), name.replace('-', ""));
        kind.starts_with(&name) || (name == "hetzner" && kind.starts_with("hcloud"))
    };
    own_kinds.contains(&kind)
        || match (provider_kind, group.strip_suffix("cluster.x-k8s.io")) {
            ("CoreProvider", Some("")) => true,
            // The Proxmox provider makes an in-cluster pool for each cluster.
            ("IPAMProvider", Some("infrastructure.")) => name == "in-cluster" && kind == "ProxmoxCluster",
            ("BootstrapProvider", Some("bootstrap."))
            | ("ControlPlaneProvider", Some("controlplane."))
            | ("InfrastructureProvider", Some("infrastructure."))
            | ("IPAMProvider", Some("ipam."))
            | ("AddonProvider", Some("addons.")) => is_named(),
            // A Talos control plane has the bootstrap provider make its configs.
            ("BootstrapProvider", Some("controlplane.")) => is_named(),
            _ => false,
        }
}

/// Whether `test` holds for the object's own group and kind, or for one that it refers to.
fn mentions(value: &Json, test: &impl Fn(&str, &str) -> bool) -> bool {
    match value {
        Json::Object(map) => {
            let group = value["apiGroup"].as_str().or_else(|| Some(value["apiVersion"].as_str()?.split_once('/')?.0));
            let is_it = group.zip(value["kind"].as_str()).is_some_and(|(group, kind)| test(group, kind));
            is_it
                || map
                    .iter()
                    .any(|(key, child)| !matches!(key.as_str(), "metadata" | "status") && mentions(child, test))
        }
        Json::Array(items) => items.iter().any(|item| mentions(item, test)),
        _ => false,
    }
}

/// Whether `object` needs `provider`. Both are manifests.
pub fn serves(provider: &Json, object: &Json) -> bool {
    let id = ObjectId::of(provider);
    let own_kinds: Vec<&str> =
        provider["metadata"]["annotations"]["varve.dev/kinds"].as_str().unwrap_or_default().split(',').collect();
    mentions(object, &|group, kind| serves_kind(&id.kind, &id.name, &own_kinds, group, kind))
}

/// The kinds through which any cluster, varve's or not, uses providers.
pub fn using_kinds() -> Vec<Kind> {
    let core = ["v1beta1", "v1beta2"].map(|version| format!("cluster.x-k8s.io/{version}"));
    let core = core
        .iter()
        .flat_map(|version| ["Cluster", "MachineDeployment", "MachinePool"].map(|kind| Kind::new(version, kind)));
    core.chain([
        Kind::new("addons.cluster.x-k8s.io/v1alpha1", "HelmChartProxy"),
        Kind::new("ipam.cluster.x-k8s.io/v1beta1", "IPAddress"),
    ])
    .collect()
}

pub fn user_of(provider: &Json, live: &Live) -> Option<ObjectId> {
    live.0.keys().flat_map(|kind| live.all(kind)).find(|object| serves(provider, object)).map(|object| object.id())
}

/// A provider that a cluster of the inventory uses cannot be marked for removal.
pub fn refuse_removals(members: &mut [Member]) {
    let Some(index) = members.iter().position(|member| member.name() == NAME) else { return };
    let Some(rendered) = members[index].rendered.clone() else { return };
    for declared in rendered.cluster.spec.providers.all().filter(|declared| declared.provider.remove) {
        let own_kinds: Vec<&str> = declared.provider.kinds.iter().map(String::as_str).collect();
        let test = |group: &str, kind: &str| serves_kind(declared.kind, declared.name, &own_kinds, group, kind);
        let uses = |member: &&Member| {
            member.rendered.iter().flat_map(|it| &it.release.objects).any(|it| mentions(it.manifest(), &test))
        };
        if let Some(user) = members.iter().find(uses).map(|member| member.name().to_owned()) {
            let at = rendered.cluster.tree.nearest(&declared.keys()).nearest(&["remove"]).at();
            members[index].refuse(Diagnostic::error(
                at,
                format!("provider {} cannot be removed while cluster `{user}` uses it", declared.name),
            ));
        }
    }
}
