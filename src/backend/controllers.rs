//! Which controller serves which kind, and how to know its Deployment.

use crate::model::Kind;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Controller {
    pub name: &'static str,
    /// A part of its image's name.
    pub image: &'static str,
    /// The value that clusterctl and the Cluster API operator give its label `cluster.x-k8s.io/provider`.
    pub label: Option<&'static str>,
    /// The API groups that it serves, each with how its kinds there begin.
    serves: &'static [(&'static str, &'static str)],
}

const ADDONS: &str = "addons.cluster.x-k8s.io";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub static CONTROLLERS: [Controller; 15] = [
    Controller {
        name: "Cluster API",
        image: "cluster-api-controller",
        label: Some("cluster-api"),
        serves: &[("cluster.x-k8s.io", ""), (ADDONS, "ClusterResourceSet")],
    },
    Controller {
        name: "Cluster API's Helm add-on provider",
        image: "cluster-api-helm-controller",
        label: Some("addon-helm"),
        serves: &[(ADDONS, "Helm")],
    },
    Controller {
        name: "the Cluster API operator",
        image: "cluster-api-operator",
        label: None,
        serves: &[("operator.cluster.x-k8s.io", "")],
    },
    Controller {
        name: "the in-cluster IPAM provider",
        image: "cluster-api-ipam-in-cluster-controller",
        label: Some("ipam-in-cluster"),
        serves: &[("ipam.cluster.x-k8s.io", "InCluster")],
    },
    Controller {
        name: "the Talos bootstrap provider",
        image: "cluster-api-talos-controller",
        label: Some("bootstrap-talos"),
        serves: &[(BOOTSTRAP, "Talos")],
    },
    Controller {
        name: "the kubeadm bootstrap provider",
        image: "kubeadm-bootstrap-controller",
        label: Some("bootstrap-kubeadm"),
        serves: &[(BOOTSTRAP, "Kubeadm")],
    },
    Controller {
        name: "the Talos control-plane provider",
        image: "cluster-api-control-plane-talos-controller",
        label: Some("control-plane-talos"),
        serves: &[(CONTROL_PLANE, "Talos")],
    },
    Controller {
        name: "Kamaji and its control-plane provider, 0.20 or later",
        image: "cluster-api-control-plane-provider-kamaji",
        label: Some("control-plane-kamaji"),
        serves: &[(CONTROL_PLANE, "Kamaji")],
    },
    Controller {
        name: "the Proxmox infrastructure provider",
        image: "cluster-api-provider-proxmox",
        label: Some("infrastructure-proxmox"),
        serves: &[(INFRASTRUCTURE, "Proxmox")],
    },
    Controller {
        name: "the vSphere infrastructure provider",
        image: "cluster-api-vsphere-controller",
        label: Some("infrastructure-vsphere"),
        serves: &[(INFRASTRUCTURE, "VSphere")],
    },
    Controller {
        name: "the Hetzner infrastructure provider",
        image: "syself/caph",
        label: Some("infrastructure-hetzner"),
        serves: &[(INFRASTRUCTURE, "Hetzner"), (INFRASTRUCTURE, "HCloud")],
    },
    Controller {
        name: "the KubeVirt infrastructure provider",
        image: "capk-manager",
        label: Some("infrastructure-kubevirt"),
        serves: &[(INFRASTRUCTURE, "Kubevirt")],
    },
    Controller {
        name: "Seam's platform operator",
        image: "ontai-dev/platform",
        label: None,
        serves: &[("seam.ontai.dev", ""), ("platform.ontai.dev", ""), (INFRASTRUCTURE, "Seam")],
    },
    Controller {
        name: "cert-manager",
        image: "cert-manager-controller",
        label: None,
        serves: &[("cert-manager.io", "")],
    },
    Controller {
        name: "Viti's CRDs and its Talos operator",
        image: "talos-operator",
        label: None,
        serves: &[("vitistack.io", "")],
    },
];

pub fn controller_of(kind: &Kind) -> Option<&'static Controller> {
    let serves = |&(group, prefix): &(&str, &str)| group == kind.group() && kind.kind.starts_with(prefix);
    CONTROLLERS.iter().find(|controller| controller.serves.iter().any(serves))
}
