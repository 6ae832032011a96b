//! Folding patches into the `machine` and `cluster` sections, by Talos's strategic-merge rules.

use serde_json::{Value as Json, json};

use super::Patch;
use crate::diagnostic::Diagnostic;
use crate::yaml::Node;

/// For a back end that holds just those two sections, and has no base config to delete from.
pub fn merge_sections(mut config: Json, patches: &[Patch<'_>]) -> Result<Json, Diagnostic> {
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
            merge(&mut config, document.to_json(), "");
        }
    }
    Ok(config)
}

fn deletion(node: &Node) -> Option<&Node> {
    node.get("$patch").or_else(|| node.children().find_map(deletion))
}

fn merge(base: &mut Json, patch: Json, path: &str) {
    let replaces = matches!(
        path,
        ".cluster.network.podSubnets" | ".cluster.network.serviceSubnets" | ".cluster.apiServer.auditPolicy"
    );
    match (base, patch) {
        (_, Json::Null) => {}
        (base, patch) if replaces || base.is_null() => *base = patch,
        (Json::Object(base), Json::Object(patch)) => {
            for (key, value) in patch {
                let path = format!("{path}.{key}");
                merge(base.entry(key).or_insert(Json::Null), value, &path);
            }
        }
        (Json::Array(base), Json::Array(patch)) => {
            for item in patch {
                let identity = identity_keys(path).iter().find(|key| !item[key].is_null());
                match identity.and_then(|key| base.iter_mut().find(|old| old[key] == item[key])) {
                    Some(old) => merge(old, item, path),
                    None => base.push(item),
                }
            }
        }
        (_, patch) if patch == json!("") || patch == json!(0) => {}
        (base, patch) => *base = patch,
    }
}

fn identity_keys(path: &str) -> &'static [&'static str] {
    match path {
        ".machine.network.interfaces" => &["interface", "deviceSelector"],
        ".machine.network.interfaces.vlans" => &["vlanId"],
        ".cluster.apiServer.admissionControl" => &["name"],
        _ => &[],
    }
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
