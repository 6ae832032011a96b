//! The back ends' CRDs for the sandbox: upstream's from a folder, and permissive stand-ins for the rest.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value as Json, json};

use crate::backend::find_definitions;
use crate::kube::{Api, Patch};
use crate::model::Kind;
use crate::source::Source;

const KINDS: [(&str, &[&str]); 6] = [
    ("cluster.x-k8s.io/v1beta2", &["Cluster", "MachineDeployment", "MachineSet", "Machine", "MachineHealthCheck"]),
    ("bootstrap.cluster.x-k8s.io/v1alpha3", &["TalosConfigTemplate"]),
    ("controlplane.cluster.x-k8s.io/v1alpha3", &["TalosControlPlane"]),
    ("infrastructure.cluster.x-k8s.io/v1alpha2", &["ProxmoxCluster", "ProxmoxMachineTemplate"]),
    ("seam.ontai.dev/v1alpha1", &["TalosCluster", "ClusterLog"]),
    (
        "platform.ontai.dev/v1alpha1",
        &[
            "HardeningProfile",
            "MachineConfig",
            "ClusterMaintenance",
            "TalosEtcdBackupSchedule",
            "TalosMachineConfigBackupSchedule",
            "UpgradePolicy",
            "EtcdMaintenance",
            "NodeOperation",
            "NodeMaintenance",
            "PKIRotation",
            "TalosMachineConfigBackup",
            "TalosMachineConfigRestore",
            "MaintenanceBundle",
            "ClusterReset",
        ],
    ),
];

fn stand_in(kind: &Kind) -> Json {
    let plural = format!("{}s", kind.kind.to_lowercase()).replace("policys", "policies");
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{}", kind.group()), "annotations": {"varve.dev/simulated": "a permissive stand-in for the upstream CRD"}},
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": plural},
            "versions": [{
                "name": kind.api_version.rsplit('/').next(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

/// From a folder, only the kinds that varve's back ends use are taken, and it must have them all.
pub fn load(folder: Option<&Path>) -> Result<Vec<(Kind, Json)>> {
    let kinds = KINDS.iter().flat_map(|(api_version, kinds)| kinds.iter().map(|kind| Kind::new(api_version, kind)));
    let Some(folder) = folder else { return Ok(kinds.map(|kind| (kind.clone(), stand_in(&kind))).collect()) };
    let kinds: BTreeSet<Kind> = kinds.collect();
    let mut found =
        find_definitions(&Source::folder_snapshot(folder)?, "", &kinds).map_err(|error| anyhow!("{error}"))?;
    let take = |kind: Kind| {
        found
            .remove(&kind)
            .map(|(definition, _)| (kind.clone(), definition))
            .with_context(|| format!("{} has no CRD for {kind}", folder.display()))
    };
    kinds.into_iter().map(take).collect()
}

/// Seam's executor has this CRD, and the operator does not.
pub fn runner_config() -> (Kind, Json) {
    let kind = Kind::new("seam.ontai.dev/v1alpha1", "RunnerConfig");
    (kind.clone(), stand_in(&kind))
}

pub async fn install(api: &Api, definitions: &[(Kind, Json)]) -> Result<()> {
    for (_, definition) in definitions {
        api.patch(Patch::Apply(super::simulated::MANAGER), definition).await?;
    }
    for (kind, _) in definitions {
        api.until_served(kind).await?;
    }
    Ok(())
}
