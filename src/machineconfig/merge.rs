//! Folding patches into the `machine` and `cluster` sections, by Talos's strategic-merge rules.

use serde_json::Value as Json;

use super::{Config, Patch};
use crate::diagnostic::Diagnostic;
use crate::model::Minor;
use crate::yaml::Node;

/// For a back end that holds just those two sections, and has no base config to delete from.
pub fn merge_sections(base: Json, patches: &[Patch<'_>]) -> Result<Json, Diagnostic> {
    let mut config = Config::of(&[base]);
    for patch in patches {
        for document in patch.parts {
            let foreign = document.entries().find(|(key, _)| !matches!(&***key, "machine" | "cluster" | "version"));
            if let Some(node) = foreign.map(|(_, node)| node).or_else(|| deletion(document)) {
                let error = Diagnostic::error(
                    node.key_span(),
                    "this back end can only merge values into `machine` and `cluster`",
                );
                return Err(error.help(format!("for its clusters, set the patch at {} to null", patch.node.key_span())));
            }
            config.merge(document, Minor::v1(12))?;
        }
    }
    Ok(config.document(""))
}

fn deletion(node: &Node) -> Option<&Node> {
    node.get("$patch").or_else(|| node.children().find_map(deletion))
}

/// Whether Talos must reboot to go from one `machine` section to another.
pub fn needs_reboot(old: &Json, new: &Json) -> bool {
    const FIELDS: [&str; 8] =
        ["type", "token", "disks", "files", "env", "udev", "systemDiskEncryption", "baseRuntimeSpecOverrides"];
    const LIVE_FEATURES: [&str; 5] =
        ["kubernetesTalosAPIAccess", "kubePrism", "hostDNS", "imageCache", "nodeAddressSortAlgorithm"];
    let mut features =
        [old, new].into_iter().filter_map(|machine| machine["features"].as_object()).flat_map(|map| map.keys());
    FIELDS.iter().any(|field| old[field] != new[field])
        || features
            .any(|name| !LIVE_FEATURES.contains(&name.as_str()) && old["features"][name] != new["features"][name])
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn lists_append_replace_or_merge_by_key() {
        let text = "
- machine: {certSANs: [a], network: {hostname: h, interfaces: [{interface: eth0, mtu: 1500}]}}
  cluster: {network: {podSubnets: [a]}}
- machine: {certSANs: [a], network: {hostname: '', interfaces: [{interface: eth0, dhcp: true}, {interface: eth1}]}}
  cluster: {network: {podSubnets: [b]}}";
        let node = &crate::yaml::parse("f", text).unwrap()[0];
        let interfaces = json!([{"interface": "eth0", "mtu": 1500, "dhcp": true}, {"interface": "eth1"}]);
        assert_eq!(
            merge_sections(json!({}), &[Patch::read(node).unwrap()]).unwrap(),
            json!({
                "machine": {"certSANs": ["a", "a"], "network": {"hostname": "h", "interfaces": interfaces}},
                "cluster": {"network": {"podSubnets": ["b"]}},
            })
        );
    }

    #[test]
    fn only_some_fields_need_a_reboot() {
        assert!(needs_reboot(&json!({}), &json!({"env": {"A": "b"}})));
        assert!(needs_reboot(&json!({"features": {"rbac": true}}), &json!({})));
        assert!(!needs_reboot(&json!({}), &json!({"sysctls": {"a": "b"}, "features": {"hostDNS": {"enabled": true}}})));
    }
}
