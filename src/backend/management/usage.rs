//! Which objects need which provider.

use serde_json::Value as Json;

use crate::backend::Member;
use crate::diagnostic::Diagnostic;
use crate::model::management::NAME;
use crate::model::{Kind, ObjectId};

pub const KINDS: &str = "varve.dev/kinds";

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

/// The object's own kind, or one that it refers to, for whose group and kind `test` holds.
fn mentioned<'a>(value: &'a Json, test: &impl Fn(&str, &str) -> bool) -> Option<&'a str> {
    match value {
        Json::Object(map) => {
            let group = value["apiGroup"].as_str().or_else(|| Some(value["apiVersion"].as_str()?.split_once('/')?.0));
            let own = value["kind"].as_str().filter(|kind| group.is_some_and(|group| test(group, kind)));
            let mut inner = map.iter().filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status"));
            own.or_else(|| inner.find_map(|(_, child)| mentioned(child, test)))
        }
        Json::Array(items) => items.iter().find_map(|item| mentioned(item, test)),
        _ => None,
    }
}

/// The `kinds` that a provider's manifest lists.
pub fn listed_kinds(provider: &Json) -> Vec<&str> {
    provider["metadata"]["annotations"][KINDS].as_str().into_iter().flat_map(|kinds| kinds.split(',')).collect()
}

fn served_by(provider: &Json) -> impl Fn(&str, &str) -> bool {
    let (id, own_kinds) = (ObjectId::of(provider), listed_kinds(provider));
    move |group, kind| serves_kind(&id.kind, &id.name, &own_kinds, group, kind)
}

/// Whether `object` needs `provider`. Both are manifests.
pub fn serves(provider: &Json, object: &Json) -> bool {
    mentioned(object, &served_by(provider)).is_some()
}

/// A kind that `object` needs from some provider of this one's type, and that none of `all` is known to serve.
pub fn unclaimed_kind<'a>(provider: &ObjectId, all: &[&Json], object: &'a Json) -> Option<&'a str> {
    let own_group = format!("{}.cluster.x-k8s.io", provider.kind.strip_suffix("Provider")?.to_lowercase());
    mentioned(object, &|group, kind| {
        group.replace("addons.", "addon.") == own_group
            && !["ClusterResourceSet", "IPAddress", "IPAddressClaim"].contains(&kind)
            && !all.iter().any(|other| served_by(other)(group, kind))
    })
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

/// A provider that a cluster of the inventory uses cannot be marked for removal.
pub fn refuse_removals(members: &mut [Member]) {
    let Some(index) = members.iter().position(|member| member.name() == NAME) else { return };
    let Some(rendered) = members[index].rendered.clone() else { return };
    for declared in rendered.cluster.spec.providers.all().filter(|declared| declared.provider.remove) {
        let own_kinds: Vec<&str> = declared.provider.kinds.iter().map(String::as_str).collect();
        let test = |group: &str, kind: &str| serves_kind(declared.kind, declared.name, &own_kinds, group, kind);
        let uses = |member: &&Member| {
            member
                .rendered
                .iter()
                .flat_map(|rendered| &rendered.release.objects)
                .any(|object| mentioned(object.manifest(), &test).is_some())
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
