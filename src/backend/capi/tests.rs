//! What edition 2 renders.

use base64::prelude::*;
use serde_json::{Value as Json, json};

use super::cloud::TALOS_MANAGER;
use crate::backend::Fleet;
use crate::inventory::fixture::snapshot;
use crate::yaml;

/// Without the fixture's word that it brings a manager of its own.
const SECOND: &str = "edition: 2\ncapi: null";

#[track_caller]
fn rendered(team: &str, own: &str, kind: &str) -> Json {
    let fleet = Fleet::render(&snapshot([SECOND, team, own], &[])).unwrap();
    let rendered = fleet.members[0].rendered.as_deref().expect("it does not render");
    let object = rendered.release.objects.iter().find(|object| object.id().kind == kind);
    object.map(|object| object.manifest().clone()).unwrap_or_default()
}

/// varve's own patch for the control plane, and for the pool.
fn own_patches(team: &str) -> [Json; 2] {
    let configs = [
        rendered(team, "", "TalosControlPlane")["spec"]["controlPlaneConfig"]["controlplane"].take(),
        rendered(team, "", "TalosConfigTemplate")["spec"]["template"]["spec"].take(),
    ];
    configs.map(|config| yaml::parse_generated(config["strategicPatches"][0].as_str().unwrap()).unwrap().remove(0))
}

fn cloud_provider(team: &str) -> [Json; 2] {
    own_patches(team).map(|patch| patch["cluster"]["externalCloudProvider"].clone())
}

#[test]
fn every_kubelet_waits_for_talos_own_manager_and_only_the_control_plane_lets_it_read_the_api() {
    let expected = [json!({"enabled": true, "manifests": [TALOS_MANAGER]}), json!({"enabled": true})];
    assert_eq!(cloud_provider(""), expected);
    assert_eq!(cloud_provider("infrastructure: {$replace: {template: hetzner, region: ash, serverType: x}}"), expected);
    let access = own_patches("").map(|patch| patch["machine"]["features"]["kubernetesTalosAPIAccess"].clone());
    let reader =
        json!({"enabled": true, "allowedRoles": ["os:reader"], "allowedKubernetesNamespaces": ["kube-system"]});
    assert_eq!(access, [reader, Json::Null]);
}

#[test]
fn kubevirt_gets_no_manager_and_other_subnets_than_its_host() {
    let team = "infrastructure: {$replace: {template: kubevirt}}\nmachine: {disk: 20Gi}";
    assert_eq!(cloud_provider(team), [Json::Null, Json::Null]);
    let subnets = |own: &str| {
        let network = rendered(team, own, "Cluster")["spec"]["clusterNetwork"].take();
        ["pods", "services"].map(|kind| network[kind]["cidrBlocks"][0].clone())
    };
    assert_eq!(subnets(""), ["10.243.0.0/16", "10.95.0.0/16"]);
    assert_eq!(subnets("edition: 1"), ["10.244.0.0/16", "10.96.0.0/12"]);
}

#[test]
fn a_manager_that_the_inventory_brings_is_the_only_one() {
    let chart = "addons: {ccm: {chart: {repository: 'oci://r.example', name: proxmox-cloud-controller-manager, version: 1.0.0}}}";
    let waits = json!({"enabled": true});
    let manifest = |value: &str| {
        format!(
            "addons: {{a: {{manifests: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{a: '{value}'}}}}}}}}"
        )
    };
    let by_object_patch = "objectPatches: {p: {target: {kind: TalosControlPlane}, ops: [{op: add, \
        path: /spec/controlPlaneConfig/controlplane/strategicPatches/-, \
        value: 'cluster: {extraManifests: [https://x.example/cloud-controller-manager.yml]}'}]}}";
    let by_image = manifest("image: r.example/a/proxmox-cloud-controller-manager:v1");
    assert_eq!(cloud_provider(&manifest("up{job=\"cloud-controller-manager\"}")), cloud_provider(""));
    for team in [chart, by_object_patch, &by_image, "capi: {cloudController: own}"] {
        assert_eq!(cloud_provider(team), [waits.clone(), waits.clone()], "{team}");
    }
    // A cluster that worked in edition 1 keeps its config, and so its machines.
    let patched = "talos: {patches: {ccm: {cluster: {externalCloudProvider: {enabled: true, manifests: ['https://x.example/m.yaml']}}}}}";
    for kind in ["TalosControlPlane", "MachineDeployment"] {
        assert_eq!(rendered(patched, "", kind), rendered(patched, "edition: 1", kind));
    }
}

#[test]
fn hetzner_gets_a_port_and_leaves_the_host_to_its_provider() {
    let team = "infrastructure: {$replace: {template: hetzner, region: ash, serverType: x}}\nnetwork: null";
    assert_eq!(rendered(team, "", "HetznerCluster")["spec"]["controlPlaneEndpoint"], json!({"port": 6443}));
}

#[test]
fn proxmox_verifies_tls_unless_it_is_told_not_to() {
    let team = "infrastructure: {credentials: {url: 'https://pve.example', token: t, secret: s}}";
    let insecure = |own: &str| rendered(team, own, "Secret")["data"]["insecure"].take();
    assert_eq!(insecure(""), BASE64_STANDARD.encode("false"));
    assert_eq!(insecure("infrastructure: {credentials: {insecure: true}}"), BASE64_STANDARD.encode("true"));
    assert_eq!(insecure("edition: 1"), Json::Null);
}

#[test]
fn a_chart_waits_for_its_pods() {
    let team = "addons: {a: {chart: {repository: 'oci://r.example', name: a, version: 1.0.0}}}";
    assert_eq!(rendered(team, "", "HelmChartProxy")["spec"]["options"], json!({"wait": true}));
    assert_eq!(rendered(team, "edition: 1", "HelmChartProxy")["spec"]["options"], Json::Null);
}
