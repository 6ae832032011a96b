//! What a node tells of how it booted, and of its disks. It does so in maintenance mode too.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Node, NodeError, cosi};
use crate::machineconfig::{Flavour, SYSTEM_VOLUMES};

type Result<T> = std::result::Result<T, NodeError>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub path: String,
    pub bytes: u64,
    pub model: String,
    pub serial: String,
    pub transport: String,
    pub symlinks: Vec<String>,
}

/// Absent until the node has found its platform.
pub async fn flavour(node: &Node) -> Result<Option<Flavour>> {
    let platform: Option<cosi::PlatformMetadata> = node.find(cosi::PLATFORM, "platformmetadata").await?;
    let security: Option<cosi::SecurityState> = node.find(cosi::SECURITY, "securitystate").await?;
    let secure_boot = security.is_some_and(|state| state.secure_boot);
    Ok(platform.map(|metadata| Flavour { platform: metadata.platform, secure_boot }))
}

/// Those that Talos could be installed on.
pub async fn disks(node: &Node) -> Result<Vec<Disk>> {
    let all = node.all::<cosi::Disk>(cosi::DISKS).await?.into_iter().map(|(_, disk)| disk);
    let disk = |cosi::Disk { dev_path, size, model, serial, transport, symlinks, .. }| Disk {
        path: dev_path,
        bytes: size,
        model,
        serial,
        transport,
        symlinks,
    };
    Ok(all.filter(|disk| !disk.readonly && !disk.cdrom).map(disk).collect())
}

/// Absent until Talos is installed.
pub async fn system_disk(node: &Node) -> Result<Option<String>> {
    Ok(node.find::<cosi::SystemDisk>(cosi::SYSTEM_DISK, "system-disk").await?.map(|disk| disk.dev_path))
}

/// Which of Talos's own volumes are encrypted. Absent until all of them are ready.
pub async fn encrypted_volumes(node: &Node) -> Result<Option<BTreeSet<String>>> {
    let mut encrypted = BTreeSet::new();
    for name in SYSTEM_VOLUMES {
        let volume: cosi::VolumeStatus = node.find(cosi::VOLUMES, name).await?.unwrap_or_default();
        if volume.phase() != cosi::volume_status::Phase::Ready {
            return Ok(None);
        } else if volume.encryption_provider != 0 {
            encrypted.insert(name.to_owned());
        }
    }
    Ok(Some(encrypted))
}
