//! What each Kubernetes minor no longer has. A component that is given one of these does not start.
//!
//! The facts are those that `talosctl upgrade-k8s` checks, from siderolabs/go-kubernetes v0.2.41.

use std::ops::RangeInclusive;

use super::patched_value;
use crate::model::Minor;
use crate::yaml::Node;

#[derive(Clone, Copy, PartialEq)]
enum What {
    /// Of the component with this key in a config.
    Flag(&'static str),
    FeatureGate,
    AdmissionPlugin,
    /// As GROUP/VERSION/KIND.
    Api,
}

use What::{AdmissionPlugin, Api, FeatureGate, Flag};

/// The minor, and the names that it removes.
const REMOVED: &[(u16, What, &str)] = &[
    (27, Flag("controllerManager"), "enable-taint-manager pod-eviction-timeout"),
    (27, Flag("kubelet"), "container-runtime master-service-namespace"),
    (
        27,
        FeatureGate,
        "CSIInlineVolume CSIMigration ControllerManagerLeaderMigration DaemonSetUpdateSurge EphemeralContainers \
         ExpandCSIVolumes ExpandInUsePersistentVolumes ExpandPersistentVolumes IdentifyPodOS \
         LocalStorageCapacityIsolation NetworkPolicyEndPort StatefulSetMinReadySeconds",
    ),
    (
        28,
        FeatureGate,
        "AdvancedAuditing CSIMigrationGCE CSIStorageCapacity DelegateFSGroupToCSIDriver DevicePlugins \
         DisableAcceleratorUsageMetrics EndpointSliceTerminatingCondition KubeletCredentialProviders \
         MixedProtocolLBService ServiceIPStaticSubrange ServiceInternalTrafficPolicy WindowsHostProcessContainers",
    ),
    (29, Api, "networking.k8s.io/v1alpha1/ClusterCIDR"),
    (30, AdmissionPlugin, "SecurityContextDeny"),
    (
        30,
        FeatureGate,
        "ExpandedDNSConfig ExperimentalHostUserNamespaceDefaultingGate IPTablesOwnershipCleanup KubeletPodResources \
         KubeletPodResourcesGetAllocatable MinimizeIPTablesRestore ProxyTerminatingEndpoints RemoveSelfLink",
    ),
    (
        31,
        Flag("controllerManager"),
        "horizontal-pod-autoscaler-downscale-delay horizontal-pod-autoscaler-upscale-delay \
         volume-host-allow-local-loopback volume-host-cidr-denylist",
    ),
    (31, Flag("kubelet"), "iptables-drop-bit iptables-masquerade-bit keep-terminated-pod-volumes"),
    (
        31,
        FeatureGate,
        "APIPriorityAndFairness CSINodeExpandSecret ConsistentHTTPGetHandlers \
         DefaultHostNetworkHostPortsInPodTemplates ServiceNodePortStaticSubrange SkipReadOnlyValidationGCE",
    ),
    (32, Api, "resource.k8s.io/v1alpha3/PodSchedulingContext"),
    (
        32,
        FeatureGate,
        "AllowServiceLBStatusOnNonLB CloudDualStackNodeIPs DRAControlPlaneController HPAContainerMetrics KMSv2 \
         KMSv2KDF LegacyServiceAccountTokenCleanUp MinDomainsInPodTopologySpread NewVolumeManagerReconstruction \
         NodeOutOfServiceVolumeDetach ServerSideApply ServerSideFieldValidation StableLoadBalancerNodeSet \
         ValidatingAdmissionPolicy ZeroLimitedNominalConcurrencyShares",
    ),
    (33, Flag("apiServer"), "cloud-config"),
    (
        33,
        FeatureGate,
        "AppArmor AppArmorFields CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders \
         JobPodFailurePolicy KubeProxyDrainingTerminatingNodes PDBUnhealthyPodEvictionPolicy \
         PersistentVolumeLastPhaseTransitionTime VolumeCapacityPriority",
    ),
    (34, Flag("kubelet"), "cloud-config"),
    (34, FeatureGate, "DevicePluginCDIDevices LegacySidecarContainers PodDisruptionConditions"),
    (35, Flag("kubelet"), "pod-infra-container-image"),
    (35, FeatureGate, "SizeMemoryBackedVolumes"),
    (
        36,
        FeatureGate,
        "CSIMigrationPortworx HonorPVReclaimPolicy InTreePluginPortworxUnregister WatchFromStorageWithoutResourceVersion",
    ),
    (37, Api, "scheduling.k8s.io/v1alpha2/PodGroup scheduling.k8s.io/v1alpha2/Workload"),
    (
        37,
        Flag("kubelet"),
        "application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace \
         enable-load-reader event-storage-age-limit event-storage-event-limit global-housekeeping-interval \
         log-cadvisor-usage machine-id-file storage-driver-buffer-duration storage-driver-db storage-driver-host \
         storage-driver-password storage-driver-secure storage-driver-table storage-driver-user",
    ),
    (
        37,
        FeatureGate,
        "AnyVolumeDataSource DeclarativeValidationTakeover GangScheduling PreventStaticPodAPIReferences \
         WorkloadAwarePreemption",
    ),
];

/// Each component's section and key in the main document, and its own kind of document.
const COMPONENTS: [(&str, &str, &str); 4] = [
    ("cluster", "apiServer", "KubeAPIServerConfig"),
    ("cluster", "controllerManager", "KubeControllerManagerConfig"),
    ("cluster", "scheduler", "KubeSchedulerConfig"),
    ("machine", "kubelet", "KubeletConfig"),
];

pub struct Use<'a> {
    pub node: &'a Node,
    pub removed_in: Minor,
    /// Such as "the kubelet flag `a`".
    pub what: String,
}

fn removed_in(minors: &RangeInclusive<Minor>) -> impl Iterator<Item = (Minor, What, &'static str)> {
    let rows = REMOVED.iter().filter(|(minor, ..)| minors.contains(&Minor::v1(*minor)));
    rows.flat_map(|(minor, what, names)| names.split_whitespace().map(|name| (Minor::v1(*minor), *what, name)))
}

/// The API version and kind of each.
pub fn apis(minor: Minor) -> Vec<(&'static str, &'static str)> {
    removed_in(&(minor..=minor))
        .filter(|(_, what, _)| *what == Api)
        .filter_map(|(.., name)| name.rsplit_once('/'))
        .collect()
}

/// Whether a flag's value, such as `A=true,B=false`, has this name.
fn lists(value: &Node, name: &str) -> bool {
    let mut items = value.one_or_many().iter().filter_map(Node::text).flat_map(|text| text.split(','));
    items.any(|item| item.split('=').next().map(str::trim) == Some(name))
}

/// Where the patches, in this order, leave something that one of the `minors` removes.
pub fn uses<'a>(patches: &[&'a Node], minors: &RangeInclusive<Minor>) -> Vec<Use<'a>> {
    let documents = || patches.iter().flat_map(|patch| patch.one_or_many());
    let mut found = Vec::new();
    for (section, component, kind) in COMPONENTS {
        let value = |legacy: &[&str], newer: &[&str]| {
            let own = documents().filter(|document| document.get("kind").and_then(Node::text) == Some(kind));
            let value = patched_value(own, newer)
                .or_else(|| patched_value(documents(), &[&[section, component], legacy].concat()));
            value.filter(|value| value.get("$patch").is_none())
        };
        let flag = |name: &str| value(&["extraArgs", name], &["extraArgs", name]);
        if value(&[], &[]).is_none() {
            continue;
        }
        for (removed_in, what, name) in removed_in(minors) {
            let (node, noun) = match what {
                Flag(of) if of == component => (flag(name), "flag"),
                FeatureGate => {
                    let in_file = || value(&["extraConfig", "featureGates", name], &["config", "featureGates", name]);
                    (flag("feature-gates").filter(|gates| lists(gates, name)).or_else(in_file), "feature gate")
                }
                AdmissionPlugin => {
                    (flag("enable-admission-plugins").filter(|plugins| lists(plugins, name)), "admission plugin")
                }
                Flag(_) | Api => continue,
            };
            found.extend(node.map(|node| Use { node, removed_in, what: format!("the {component} {noun} `{name}`") }));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_name_is_found_in_each_spelling_unless_a_later_patch_deletes_it() {
        let found = |text: &str| {
            let patches = crate::yaml::parse("f", text).unwrap();
            let uses = uses(&patches.iter().collect::<Vec<_>>(), &(Minor::v1(35)..=Minor::v1(35)));
            uses.into_iter().map(|found| found.what).collect::<Vec<_>>().join("; ")
        };
        let flag = "machine: {kubelet: {extraArgs: {pod-infra-container-image: a}}}";
        for text in [
            flag,
            "{kind: KubeletConfig, extraArgs: {pod-infra-container-image: a}}",
            "[{op: add, path: /machine/kubelet/extraArgs, value: {pod-infra-container-image: a}}]",
        ] {
            assert_eq!(found(text), "the kubelet flag `pod-infra-container-image`", "{text}");
        }
        assert_eq!(found(&format!("{flag}\n---\n{}", flag.replace(": a}", ": {$patch: delete}}"))), "");
        assert_eq!(
            found("cluster: {apiServer: {extraArgs: {feature-gates: 'A=true, SizeMemoryBackedVolumes=true'}}}"),
            "the apiServer feature gate `SizeMemoryBackedVolumes`"
        );
        assert_eq!(found("machine: {kubelet: {extraArgs: {cloud-config: a}}}"), "");
    }
}
