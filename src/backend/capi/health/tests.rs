//! The states here are those that the real controllers show in tests/it/controllers.

use serde_json::{Value as Json, json};

use super::health;
use crate::backend::capi::machines;
use crate::backend::{Fleet, Health};
use crate::inventory::fixture::snapshot;
use crate::model::{Listing, Live, Release, Scope};

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const CONTROL_PLANE: &str = "TalosControlPlane/c-control-plane";
const POOL: &str = "MachineDeployment/c-general";
const WORKER: &str = "Machine/worker-0";

fn met(name: &str) -> Json {
    json!({"type": name, "status": "True"})
}

fn unmet(name: &str, reason: &str, message: &str) -> Json {
    json!({"type": name, "status": "False", "reason": reason, "message": message})
}

fn machine(name: &str, metadata: Json) -> Json {
    let mut machine = json!({
        "apiVersion": CORE, "kind": "Machine", "metadata": metadata,
        "spec": {"clusterName": "c", "version": "v1.33.7"},
        "status": {"nodeRef": {"name": name}, "conditions": [met("Ready")]},
    });
    json_patch::merge(&mut machine, &json!({"metadata": {"name": name, "namespace": "c"}}));
    machine
}

/// The fixture's cluster, up and well.
struct Running {
    release: Release,
    objects: Vec<Json>,
}

impl Running {
    fn new(settings: &str) -> Self {
        let fleet = Fleet::render(&snapshot(["", "", settings], &[])).unwrap();
        let release = Release::clone(&fleet.members[0].rendered.as_ref().unwrap().release);
        let objects = release.objects.iter().map(|object| object.manifest().clone()).collect();
        let mut running = Self { release, objects };
        let status = json!({
            "observedGeneration": 1, "ready": true, "conditions": (["Available", "Ready", "ResourcesApplied"].map(met)),
        });
        for object in &mut running.objects {
            json_patch::merge(object, &json!({"metadata": {"generation": 1, "uid": "parent"}, "status": status}));
        }
        running.set(CONTROL_PLANE, json!({"status": {"replicas": 3, "readyReplicas": 3}}));
        running.set(POOL, json!({"status": {"replicas": 2, "upToDateReplicas": 2, "availableReplicas": 2}}));

        let labels = json!({machines::DEPLOYMENT_LABEL: "c-general"});
        let metadata = json!({"name": "set", "namespace": "c", "uid": "set", "labels": labels});
        let spec = running.object(POOL)["spec"].clone();
        running.objects.push(json!({"apiVersion": CORE, "kind": "MachineSet", "metadata": metadata, "spec": spec}));
        let worker = json!({"labels": labels, "ownerReferences": [{"uid": "set"}]});
        let member = json!({"labels": {machines::CONTROL_PLANE_LABEL: ""}});
        running.objects.extend((0..2).map(|number| machine(&format!("worker-{number}"), worker.clone())));
        running.objects.extend((0..3).map(|number| machine(&format!("member-{number}"), member.clone())));
        assert_eq!(running.health(), Health::Healthy);
        running
    }

    fn object(&mut self, id: &str) -> &mut Json {
        let (kind, name) = id.split_once('/').unwrap();
        self.objects.iter_mut().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()
    }

    fn set(&mut self, id: &str, patch: Json) -> &mut Self {
        json_patch::merge(self.object(id), &patch);
        self
    }

    fn report(&mut self, id: &str, conditions: &[Json]) -> &mut Self {
        self.set(id, json!({"status": {"conditions": conditions}}))
    }

    fn live(&self) -> Live {
        let mut live =
            Live(machines::kinds(&self.release).into_iter().map(|kind| (kind, Listing::NotInstalled)).collect());
        self.objects.iter().for_each(|object| live.insert(object.clone().into()));
        live
    }

    fn health(&self) -> Health {
        health(&self.release, &self.live())
    }
}

fn progressing(why: &str) -> Health {
    Health::Progressing(why.into())
}

#[test]
fn a_pool_whose_counts_are_those_of_its_old_machines_is_not_rolled_out() {
    for newer in [json!({"version": "v1.34.3"}), json!({"bootstrap": {"configRef": {"name": "newer"}}})] {
        let health = Running::new("").set(POOL, json!({"spec": {"template": {"spec": newer}}})).health();
        assert_eq!(health, progressing("MachineDeployment/c/c-general has yet to replace 2 of its machines"));
    }
    let in_place = json!({"spec": {"template": {"spec": {"minReadySeconds": 5}}}});
    assert_eq!(Running::new("").set(POOL, in_place).health(), Health::Healthy);
}

#[test]
fn a_control_plane_is_not_rolled_out_while_a_machine_has_the_old_version() {
    let health = Running::new("").set("Machine/member-1", json!({"spec": {"version": "v1.32.9"}})).health();
    assert_eq!(health, progressing("TalosControlPlane/c/c-control-plane has yet to replace 1 of its machines"));
}

#[test]
fn one_stage_of_an_upgrade_reads_machines_in_the_clusters_api_version() {
    let fleet = Fleet::render(&snapshot(["", "", "capi: {apiVersion: v1beta1}"], &[])).unwrap();
    let release = &fleet.members[0].rendered.as_ref().unwrap().release;
    assert_eq!(machines::kinds(&release.part(&Scope::ControlPlane)), machines::kinds(release));
}

#[test]
fn ready_nodes_do_not_make_up_for_sick_etcd() {
    for name in ["EtcdClusterHealthyCondition", "ControlPlaneComponentsHealthy"] {
        let health = Running::new("").report(CONTROL_PLANE, &[unmet(name, "Unhealthy", "got 2 members")]).health();
        assert_eq!(health, progressing("TalosControlPlane/c/c-control-plane: got 2 members"));
    }
}

#[test]
fn machines_that_cannot_be_listed_are_not_taken_to_be_well() {
    let running = Running::new("");
    let mut live = running.live();
    live.0.insert(machines::kinds(&running.release).remove(0), Listing::Unreadable("missing permission".into()));
    assert_eq!(health(&running.release, &live), progressing("its machines cannot be seen: missing permission"));
}

#[test]
fn the_reason_is_the_machines_and_not_the_clusters_summary() {
    let mut running = Running::new("");
    running.report("Cluster/c", &["Available", "WorkersAvailable"].map(|name| unmet(name, "NotAvailable", "1 of 2")));
    running.report(WORKER, &[unmet("NodeHealthy", "Inspecting", "Waiting for a Node\n  * with an ID")]);
    assert_eq!(running.health().reason(), Some("Machine/c/worker-0: Waiting for a Node with an ID"));

    running.report(WORKER, &[unmet("BootstrapConfigReady", "DataSecretGenerationFailed", "unknown key")]);
    assert_eq!(running.health(), Health::Failed("Machine/c/worker-0: unknown key".into()));
}

#[test]
fn a_message_that_may_quote_a_secret_is_withheld() {
    let settings = "secrets: {s: {kubernetes: a, key: b, allowInObjects: true}}\ntalos: {patches: {p: {machine: {env: {A: '${secrets.s}'}}}}}";
    let failure = unmet("BootstrapConfigReady", "DataSecretGenerationFailed", "cannot parse hunter2");
    let Health::Failed(why) = Running::new(settings).report(WORKER, &[failure]).health() else { panic!() };
    assert!(why.contains("DataSecretGenerationFailed") && !why.contains("hunter2"), "{why}");
}

#[test]
fn a_charts_message_is_withheld_where_its_repository_has_a_password() {
    let settings = "secrets: {s: {kubernetes: a, key: b, allowInObjects: true}}
addons: {a: {chart: {repository: 'https://u:${secrets.s}@r.example', name: a, version: 1.0.0}}}";
    let failure = unmet("HelmReleaseProxiesReady", "HelmInstallOrUpgradeFailed", "https://u:hunter2@r.example");
    let health = Running::new(settings).report("HelmChartProxy/c-addon-a", &[failure]).health();
    assert!(matches!(&health, Health::Failed(why) if !why.contains("hunter2")), "{health:?}");
}

#[test]
fn a_pool_that_only_grows_is_resizing_since_its_new_machine_was_made() {
    let made = "2026-01-01T00:00:00Z";
    let starting = json!({"metadata": {"creationTimestamp": made}, "status": {"nodeRef": null, "conditions": []}});
    let health = Running::new("").set(WORKER, starting).set(POOL, json!({"status": {"availableReplicas": 1}})).health();
    assert_eq!(health, Health::Resizing { why: "Machine/c/worker-0 has no Node yet".into(), since: made.parse().ok() });
}

#[test]
fn an_add_on_that_is_refused_has_failed_though_its_generation_is_never_observed() {
    let mut running = Running::new("addons: {a: {manifests: {apiVersion: v1, kind: Namespace, metadata: {name: a}}}}");
    let set = "ClusterResourceSet/c-addon-a";
    running.set(set, json!({"status": {"observedGeneration": null}}));
    running.report(set, &[unmet("ResourcesApplied", "NotApplied", "no such namespace")]);
    assert_eq!(running.health(), Health::Failed("ClusterResourceSet/c/c-addon-a: no such namespace".into()));
}
