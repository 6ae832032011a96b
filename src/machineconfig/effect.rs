//! What a change of config does on a running node, beyond whether it needs a reboot.

use super::Config;
use crate::model::addon::INLINE_PREFIX;

/// A change that a running node accepts, and that does nothing there.
pub struct Waiting {
    /// Where a patch has it.
    pub keys: &'static [&'static str],
    pub why: &'static str,
}

const NEW_DISK: &str = "the install disk changes, but a machine that has Talos on a disk keeps it there";
/// By the start of their paths.
const WAITING: [(&str, Waiting); 4] = [
    (
        "machine.install.extraKernelArgs",
        Waiting {
            keys: &["machine", "install", "extraKernelArgs"],
            why: "these kernel arguments wait for the next Talos upgrade, and with systemd-boot they never apply; \
                  those in `talos.schematic.extraKernelArgs` do",
        },
    ),
    ("machine.install.disk", Waiting { keys: &["machine", "install"], why: NEW_DISK }),
    ("UnattendedInstallConfig.provisioning", Waiting { keys: &["provisioning"], why: NEW_DISK }),
    (
        "cluster.extraManifests",
        Waiting {
            keys: &["cluster", "extraManifests"],
            why: "Talos creates the objects of extra manifests once, and never updates or deletes them",
        },
    ),
];
const EDITED_MANIFEST: Waiting = Waiting {
    keys: &["cluster", "inlineManifests"],
    why: "Talos creates the objects of inline manifests once, and never updates or deletes them; varve updates `addons`",
};

/// The starts of the paths that have nothing to do with how a node is reached.
const OFF_THE_NETWORK: [&str; 13] = [
    "cluster.",
    "Kube",
    "Registry",
    "UnattendedInstallConfig",
    "TimeSyncConfig",
    "machine.install.",
    "machine.kubelet.",
    "machine.nodeLabels",
    "machine.nodeAnnotations",
    "machine.nodeTaints",
    "machine.registries.",
    "machine.sysctls.",
    "machine.time.",
];

pub fn waiting_changes(old: &Config, new: &Config) -> Vec<Waiting> {
    let paths = old.differences(new);
    let is_changed = |start: &str| paths.iter().any(|path| path.starts_with(start));
    let mut found: Vec<Waiting> =
        WAITING.into_iter().filter(|(start, _)| is_changed(start)).map(|(_, waiting)| waiting).collect();
    let manifests = new.inline_manifests();
    let is_edited = |manifest: &(&str, &str)| !manifest.0.starts_with(INLINE_PREFIX) && !manifests.contains(manifest);
    if old.inline_manifests().iter().any(is_edited) {
        found.push(EDITED_MANIFEST);
    }
    found
}

/// Whether a path is known to be about the network.
pub fn is_network(path: &str) -> bool {
    const STARTS: [&str; 12] = [
        "machine.network",
        "machine.sysctls.net.",
        "Bond",
        "Bridge",
        "DHCP",
        "Ethernet",
        "KubeSpan",
        "Layer2VIP",
        "Link",
        "Network",
        "VLAN",
        "Wireguard",
    ];
    STARTS.iter().any(|start| path.starts_with(start))
}

/// Whether a change at this path could leave a node out of reach. When in doubt, it could.
pub fn may_cut_off(path: &str) -> bool {
    is_network(path) || !OFF_THE_NETWORK.iter().any(|start| path.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_is_in_force_at_once_after_a_reboot_or_not_at_all() {
        let old = Config::parse("{machine: {}, cluster: {inlineManifests: [{name: a, contents: b}]}}").unwrap();
        for (patch, reboots, waits, is_tried) in [
            ("machine: {sysctls: {vm.swappiness: '1'}}", false, false, false),
            ("machine: {sysctls: {net.ipv4.ip_forward: '0'}}", false, false, true),
            ("{kind: NetworkDefaultActionConfig, ingress: block}", false, false, true),
            ("{kind: SomethingNew}", false, false, true),
            ("cluster: {etcd: {extraArgs: {quota-backend-bytes: '1'}}}", true, false, false),
            ("machine: {registries: {config: {r.example: {auth: {username: u}}}}}", true, false, false),
            ("machine: {registries: {mirrors: {r.example: {endpoints: [a]}}}}", false, false, false),
            ("machine: {install: {extraKernelArgs: [a]}}", false, true, false),
            ("machine: {install: {diskSelector: {model: a}}}", false, true, false),
            ("cluster: {inlineManifests: [{name: c, contents: d}]}", false, false, false),
            ("cluster: {inlineManifests: [{name: a, $patch: delete}, {name: a, contents: c}]}", false, true, false),
        ] {
            let mut new = old.clone();
            new.merge(&Config::parse(patch).unwrap().0[0], crate::model::Minor::v1(12)).unwrap();
            let cuts = old.differences(&new).iter().any(|path| may_cut_off(path));
            assert_eq!(
                (old.needs_reboot(&new), !waiting_changes(&old, &new).is_empty(), cuts),
                (reboots, waits, is_tried),
                "{patch}"
            );
        }
    }
}
