//! A machine config as a simulated node reads it. The rules are Talos's, and share no code with the executor's.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};

use crate::talos::pki::Pair;

/// Each component's place in the main document, and its own kind of document.
pub const COMPONENTS: [(&str, &str, &str); 5] = [
    ("kube-apiserver", "/cluster/apiServer", "KubeAPIServerConfig"),
    ("kube-controller-manager", "/cluster/controllerManager", "KubeControllerManagerConfig"),
    ("kube-scheduler", "/cluster/scheduler", "KubeSchedulerConfig"),
    ("kubelet", "/machine/kubelet", "KubeletConfig"),
    ("kube-proxy", "/cluster/proxy", "KubeProxyConfig"),
];
/// Talos takes any flag. A simulated program knows every one that does not start so.
const UNKNOWN_FLAG: &str = "no-such";

#[derive(Clone)]
pub struct Loaded {
    pub text: Arc<str>,
    documents: Arc<[Json]>,
}

pub fn decoded(value: &Json) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default())
        .unwrap_or_default()
}

fn items(value: &Json) -> impl Iterator<Item = &Json> {
    value.as_array().into_iter().flatten()
}

fn keys(value: &Json) -> impl Iterator<Item = &String> {
    value.as_object().into_iter().flat_map(|map| map.keys())
}

impl Loaded {
    pub fn parse(text: &str) -> Option<Self> {
        let documents = crate::yaml::parse("", text).ok()?.iter().map(|document| document.to_json()).collect();
        Some(Self { text: text.into(), documents })
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Json> {
        self.documents.iter().filter(move |document| document["kind"].as_str().unwrap_or_default() == kind)
    }

    /// In the main document.
    pub fn at(&self, pointer: &str) -> &Json {
        self.of_kind("").next().and_then(|main| main.pointer(pointer)).unwrap_or(&Json::Null)
    }

    fn either(&self, legacy: &str, kind: &str, pointer: &str) -> &Json {
        self.of_kind(kind).find_map(|document| document.pointer(pointer)).unwrap_or(self.at(legacy))
    }

    fn text_at(&self, legacy: &str, kind: &str, pointer: &str) -> &str {
        self.either(legacy, kind, pointer).as_str().unwrap_or_default()
    }

    pub fn is_control_plane(&self) -> bool {
        self.at("/machine/type") == "controlplane"
    }

    pub fn cluster_name(&self) -> &str {
        self.text_at("/cluster/clusterName", "KubeClusterConfig", "/clusterName")
    }

    pub fn hostname(&self) -> &str {
        self.text_at("/machine/network/hostname", "HostnameConfig", "/hostname")
    }

    pub fn installer(&self) -> &str {
        self.text_at("/machine/install/image", "UnattendedInstallConfig", "/installer/image")
    }

    /// A selector is taken to find the first disk, unless it names a path.
    pub fn install_disk(&self) -> Option<&str> {
        let selector = self.text_at("/none", "UnattendedInstallConfig", "/provisioning/diskSelector/match");
        let named =
            self.at("/machine/install/disk").as_str().filter(|_| self.at("/machine/install/diskSelector").is_null());
        selector.split('"').find(|part| part.starts_with("/dev/")).or(named)
    }

    pub fn endpoint_host(&self) -> String {
        let endpoint = self.text_at("/cluster/controlPlane/endpoint", "KubeClusterConfig", "/endpoint");
        endpoint.parse::<crate::model::Endpoint>().map(|endpoint| endpoint.host).unwrap_or_default()
    }

    pub fn has_virtual_ip(&self, address: &str) -> bool {
        items(self.at("/machine/network/interfaces")).any(|interface| interface["vip"]["ip"] == address)
            || self.of_kind("Layer2VIPConfig").any(|document| document["name"] == address)
    }

    /// Only one on loopback can be simulated.
    pub fn static_address(&self) -> Option<String> {
        let legacy = items(self.at("/machine/network/interfaces")).flat_map(|interface| items(&interface["addresses"]));
        let newer =
            self.of_kind("LinkConfig").flat_map(|link| items(&link["addresses"])).map(|entry| &entry["address"]);
        let mut addresses =
            legacy.chain(newer).filter_map(|text| text.as_str()?.split('/').next()?.parse::<IpAddr>().ok());
        addresses.find(|address| address.is_loopback() && address.is_ipv4()).map(|address| address.to_string())
    }

    pub fn blocks_the_api(&self) -> bool {
        let allows = |rule: &Json| items(&rule["portSelector"]["ports"]).any(|port| port == 50000);
        self.of_kind("NetworkDefaultActionConfig").any(|document| document["ingress"] == "block")
            && !self.of_kind("NetworkRuleConfig").any(allows)
    }

    pub fn has_cni(&self) -> bool {
        self.at("/cluster/network/cni/name") != "none" || self.text.contains("cni-plugin")
    }

    pub fn encrypts(&self, volume: &str) -> bool {
        self.at("/machine/systemDiskEncryption")[volume.to_lowercase()].is_object()
            || self
                .of_kind("VolumeConfig")
                .any(|document| document["name"] == volume && document["encryption"].is_object())
    }

    pub fn authority(&self) -> Pair {
        Pair { crt: decoded(self.at("/machine/ca/crt")), key: decoded(self.at("/machine/ca/key")) }
    }

    pub fn accepted_authorities(&self) -> String {
        items(self.at("/machine/acceptedCAs"))
            .chain([self.at("/machine/ca")])
            .map(|authority| decoded(&authority["crt"]))
            .collect()
    }

    /// Null for a component that the node does not have.
    pub fn section(&self, component: &str) -> &Json {
        let found = COMPONENTS.iter().find(|(name, ..)| *name == component);
        found.map_or(&Json::Null, |(_, legacy, kind)| self.either(legacy, kind, ""))
    }

    pub fn image(&self, component: &str) -> Option<&str> {
        self.section(component)["image"].as_str()
    }

    /// A component restarts whenever this changes.
    pub fn inputs(&self, component: &str) -> Json {
        let authorities = [self.either("/cluster/ca", "KubeAPIServerCAConfig", ""), self.at("/cluster/acceptedCAs")];
        json!([self.section(component), authorities])
    }

    pub fn crashes(&self, component: &str) -> bool {
        let section = if component == "etcd" { self.at("/cluster/etcd") } else { self.section(component) };
        keys(&section["extraArgs"]).any(|flag| flag.starts_with(UNKNOWN_FLAG))
    }

    /// Each name and text.
    pub fn inline_manifests(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = items(self.at("/cluster/inlineManifests")).chain(self.of_kind("KubeInlineManifestConfig"));
        all.filter_map(|manifest| {
            Some((manifest["name"].as_str()?, manifest["contents"].as_str().or(manifest["manifest"].as_str())?))
        })
    }

    /// Talos writes all in one update, which Kubernetes refuses if a worker may not set one of them.
    pub fn node_labels(&self) -> Json {
        let labels = self.either("/machine/nodeLabels", "KubeNodeConfig", "/labels");
        let is_refused =
            !self.is_control_plane() && keys(labels).any(|label| label.starts_with("node-role.kubernetes.io/"));
        if is_refused || labels.is_null() { json!({}) } else { labels.clone() }
    }

    /// `CanApplyImmediate` of Talos 1.12.
    pub fn can_go_live_to(&self, new: &Self) -> bool {
        const LIVE: &str = "acceptedCAs ca certSANs controlPlane install kernel kubelet logging network nodeAnnotations \
                            nodeLabels nodeTaints pods registries seccompProfiles sysctls sysfs time";
        const LIVE_FEATURES: &str = "hostDNS imageCache kubePrism kubernetesTalosAPIAccess nodeAddressSortAlgorithm";
        let is_live = |pointer: &str, live: &str| {
            let (old, new) = (self.at(pointer), new.at(pointer));
            let all: BTreeSet<&String> = keys(old).chain(keys(new)).collect();
            all.into_iter()
                .all(|key| old[key] == new[key] || key == "features" || live.split_whitespace().any(|name| name == key))
        };
        is_live("/machine", LIVE) && is_live("/machine/features", LIVE_FEATURES)
    }
}
