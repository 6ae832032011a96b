//! What to do when the management cluster lacks a kind or a field.

use crate::model::Kind;

/// By API group, and by how the kind begins.
const SOURCES: [(&str, &str, &str); 19] = [
    ("cluster.x-k8s.io", "", "Cluster API"),
    ("addons.cluster.x-k8s.io", "Helm", "Cluster API's Helm add-on provider"),
    ("addons.cluster.x-k8s.io", "", "Cluster API"),
    ("operator.cluster.x-k8s.io", "", "the Cluster API operator"),
    ("bootstrap.cluster.x-k8s.io", "Talos", "the Talos bootstrap provider"),
    ("bootstrap.cluster.x-k8s.io", "Kubeadm", "the kubeadm bootstrap provider"),
    ("controlplane.cluster.x-k8s.io", "Talos", "the Talos control-plane provider"),
    ("controlplane.cluster.x-k8s.io", "Kamaji", "Kamaji and its control-plane provider, 0.20 or later"),
    ("infrastructure.cluster.x-k8s.io", "Proxmox", "the Proxmox infrastructure provider"),
    ("infrastructure.cluster.x-k8s.io", "VSphere", "the vSphere infrastructure provider"),
    ("infrastructure.cluster.x-k8s.io", "Hetzner", "the Hetzner infrastructure provider"),
    ("infrastructure.cluster.x-k8s.io", "HCloud", "the Hetzner infrastructure provider"),
    ("infrastructure.cluster.x-k8s.io", "Kubevirt", "the KubeVirt infrastructure provider"),
    ("infrastructure.cluster.x-k8s.io", "Seam", "Seam's platform operator"),
    ("seam.ontai.dev", "", "Seam's platform operator"),
    ("platform.ontai.dev", "", "Seam's platform operator"),
    ("cert-manager.io", "", "cert-manager"),
    ("vitistack.io", "", "Viti's CRDs and its Talos operator"),
    ("talos.varve.dev", "", "varve's own CRDs, from `varve crds`"),
];

pub fn not_served(kind: &Kind) -> String {
    let source = SOURCES.iter().find(|(group, prefix, _)| *group == kind.group() && kind.kind.starts_with(prefix));
    let with = source.map(|(.., source)| format!(", which comes with {source}")).unwrap_or_default();
    let older = match kind.api_version.as_str() {
        "cluster.x-k8s.io/v1beta2" => "; for one before 1.11, set `capi.apiVersion: v1beta1`",
        _ => "",
    };
    format!("the management cluster does not serve {kind}; install its CRD{with}{older}")
}

/// What a CRD's complaint about an object means, where its own words would mislead.
pub fn explain_refusal(kind: &str, complaint: &str) -> Option<&'static str> {
    let lacks = ["not declared", "unknown field", "no such field"].iter().any(|words| complaint.contains(words));
    (kind == "TalosCluster" && lacks && complaint.contains("spec.capi")).then_some(
        "this Seam has no Cluster API mode, which upstream has removed; \
         remove `seam.capi`, and use `backend: capi` with `infrastructure.template: seam` instead",
    )
}
