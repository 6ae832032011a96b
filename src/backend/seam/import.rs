//! Existing Seam objects to a spec.

use serde_json::{Value as Json, json};

use crate::backend::reading::{Reading, secret_in};
use crate::model::spec::BackendKind;
use crate::model::{Endpoint, LiveObject, Scope, Version};

/// Kinds that are imported as they are, into `objects`.
pub const STANDING: [&str; 4] =
    ["HardeningProfile", "ClusterMaintenance", "TalosEtcdBackupSchedule", "TalosMachineConfigBackupSchedule"];

pub fn read(cluster: &LiveObject, all: &[LiveObject], talos_version: Option<&Version>) -> Result<Reading, String> {
    let (id, live) = (cluster.id(), &cluster["spec"]);
    if id.namespace != "seam-system" {
        return Err("its TalosCluster is not in seam-system".into());
    }
    let capi = Some(&live["capi"]).filter(|capi| capi["enabled"] == true).unwrap_or(&Json::Null);
    let talos = Version::of(&live["talosVersion"])
        .or_else(|| Version::of(&capi["talosVersion"]))
        .or_else(|| Version::of(&cluster["status"]["observedTalosVersion"]))
        .or(talos_version.cloned());
    let talos = talos.ok_or("its Talos version is not recorded; pass --talos-version")?;
    let kubernetes = Version::of(&live["kubernetesVersion"])
        .or_else(|| Version::of(&capi["kubernetesVersion"]))
        .ok_or("it has no `kubernetesVersion`; set the running one on its TalosCluster first")?;
    let spec = json!({
        "backend": "seam",
        "seam": {"mode": live["mode"], "role": live["role"], "pkiRotationThresholdDays": live["pkiRotationThresholdDays"]},
        "talos": {"version": talos, "configVersion": talos.minor},
        "kubernetes": {"version": kubernetes},
        "network": {"endpoint": live["clusterEndpoint"].as_str().and_then(|text| text.parse::<Endpoint>().ok())},
    });
    let mut reading = Reading { spec, ..Reading::default() };
    reading.pair(&Scope::Cluster, cluster, None);
    if !capi.is_null() {
        reading.spec["seam"]["capi"] = json!({"enabled": true, "ciliumPackRef": capi["ciliumPackRef"]});
        reading.spec["controlPlane"] = json!({"replicas": capi["controlPlane"]["replicas"].as_u64().unwrap_or(1)});
    }
    for pool in capi["workers"].as_array().into_iter().flatten() {
        let name = pool["name"].as_str().unwrap_or_default();
        reading.spec["pools"][name] = json!({"replicas": pool["replicas"].as_u64().unwrap_or(0)});
        reading.spec["seam"]["capi"]["machines"][name] = pool["seamInfrastructureMachineNames"].clone();
    }

    let namespace = BackendKind::Seam.required_namespace(&id.name);
    let own = |kind: &'static str| {
        let namespace = namespace.as_deref();
        all.iter().filter(move |object| object["kind"] == kind && object["metadata"]["namespace"].as_str() == namespace)
    };
    reading.extras.extend(STANDING.into_iter().flat_map(own).cloned());
    for config in own("MachineConfig").filter(|config| config["spec"]["clusterRef"]["name"] == id.name) {
        let node = &config["spec"];
        if let Some(field) = secret_in(node) {
            reading
                .notes
                .push(format!("{} holds a secret in `{field}`, so it is not imported and stays as it is", config.id()));
            continue;
        }
        let name = node["nodeHostname"].as_str().unwrap_or_default().replace('.', "-");
        let sections: Json =
            ["machine", "cluster"].into_iter().filter_map(|key| Some((key, node.get(key)?.clone()))).collect();
        let role = if node["role"] == "worker" { "worker" } else { "controlplane" };
        let patch = reading.patch(&crate::yaml::to_string(&sections));
        reading.spec["nodes"][&name] =
            json!({"address": node["nodeIP"], "role": role, "talos": {"patches": {"imported": patch}}});
        reading.pair(&Scope::Node(name), config, None);
    }
    Ok(reading)
}
