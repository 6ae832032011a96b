//! Settings that older and newer contracts spell in different ways.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::Config;
use super::generate::{SPLIT, document};
use crate::model::Minor;
use crate::yaml::Node;

/// The volumes that a node cannot boot without.
pub const SYSTEM_VOLUMES: [&str; 2] = ["STATE", "EPHEMERAL"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeTaint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: String,
}

pub fn encrypted_volumes(config: &Config) -> BTreeSet<String> {
    let legacy = &config.document("")["machine"]["systemDiskEncryption"];
    let volumes: Vec<Json> =
        config.0.iter().map(Node::to_json).filter(|document| document["kind"] == "VolumeConfig").collect();
    let is_encrypted = |name: &&str| {
        legacy[name.to_lowercase()].is_object()
            || volumes.iter().any(|volume| volume["name"] == *name && volume["encryption"].is_object())
    };
    SYSTEM_VOLUMES.into_iter().filter(is_encrypted).map(str::to_owned).collect()
}

/// A Common Expression Language selector for one disk.
fn selector(disk: &str) -> String {
    let is_link = disk.starts_with("/dev/disk/");
    if is_link { format!("{} in disk.symlinks", json!(disk)) } else { format!("disk.dev_path == {}", json!(disk)) }
}

pub fn install_disk_patch(disk: &str, contract: Minor) -> Json {
    if contract >= SPLIT {
        document("UnattendedInstallConfig", json!({"provisioning": {"diskSelector": {"match": selector(disk)}}}))
    } else {
        json!({"machine": {"install": {"disk": disk}}})
    }
}

/// Absent where a selector chooses it by more than its path.
pub fn install_disk(config: &Config) -> Option<String> {
    if let Some(expression) =
        config.document("UnattendedInstallConfig")["provisioning"]["diskSelector"]["match"].as_str()
    {
        let disk = expression.split('"').nth(1)?;
        return (selector(disk) == expression).then(|| disk.into());
    }
    let install = &config.document("")["machine"]["install"];
    if install["diskSelector"].is_null() { install["disk"].as_str().map(str::to_owned) } else { None }
}

/// A worker's kubelet sets these only when it first registers its Node.
pub fn registration_taints(config: &Config) -> BTreeSet<NodeTaint> {
    let listed = &config.document("")["machine"]["kubelet"]["extraConfig"]["registerWithTaints"];
    let mut taints = BTreeSet::<NodeTaint>::deserialize(listed).unwrap_or_default();
    for (key, text) in config.document("KubeNodeConfig")["taints"].as_object().into_iter().flatten() {
        let text = text.as_str().unwrap_or_default();
        let (value, effect) = text.rsplit_once(':').unwrap_or(("", text));
        taints.insert(NodeTaint { key: key.clone(), value: value.into(), effect: effect.into() });
    }
    taints
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_is_stated_is_read_back_in_each_contract() {
        for contract in [Minor::v1(11), SPLIT] {
            for disk in ["/dev/nvme0n1", "/dev/disk/by-id/a"] {
                assert_eq!(install_disk(&Config::of(&[install_disk_patch(disk, contract)])).as_deref(), Some(disk));
            }
        }
        let chosen = Config::parse("machine: {install: {disk: /dev/sda, diskSelector: {model: a}}}").unwrap();
        assert_eq!(install_disk(&chosen), None);
    }

    #[test]
    fn encryption_is_the_same_in_both_spellings() {
        let [legacy, newer] = [
            "machine: {systemDiskEncryption: {ephemeral: {provider: luks2}}}",
            "{kind: VolumeConfig, name: EPHEMERAL, encryption: {provider: luks2}}\n---\n{kind: VolumeConfig, name: STATE}",
        ]
        .map(|text| encrypted_volumes(&Config::parse(text).unwrap()));
        assert_eq!((&legacy, &newer), (&["EPHEMERAL".to_owned()].into(), &legacy));
    }
}
