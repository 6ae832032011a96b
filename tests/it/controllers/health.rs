//! When a cluster counts as healthy, and what is said while it does not.

use serde_json::{Value, json};

use super::{Lab, holds};
use crate::support::Server;

const NO_FLANNEL: &str = "talos: {patches: {cni: {cluster: {network: {cni: {name: none}}}}}}\n";

fn control_plane_machines(lab: &Lab, cluster: &str) -> Vec<Value> {
    let mut machines = lab.server.list("Machine", cluster);
    machines.retain(|machine| machine["metadata"]["labels"].get("cluster.x-k8s.io/control-plane").is_some());
    machines
}

#[test]
#[ignore = "needs Go; `make test-controllers` runs it"]
fn without_a_provider_id_a_cluster_never_comes_up_until_it_moves_to_edition_2() {
    let name = "no-id";
    let lab = Lab::with_cluster(name, "edition: 1\npools: {general: null}\n");
    lab.varve(&["validate"]).ok().says("nothing gives this provider's Nodes a provider ID");
    // All its counts are as they should be.
    lab.until("its Node is Ready", || {
        lab.server.get("TalosControlPlane", name, "no-id-control-plane")["status"]["ready"] == true
    });
    lab.until_health_says(name, "Waiting for a Node with spec.providerID");

    let old = control_plane_machines(&lab, name).remove(0);
    lab.repo.replace("clusters/no-id.yaml", "edition: 1\n", "");
    let pushed = lab.push();
    lab.until("the new machine has its Node", || {
        control_plane_machines(&lab, name).iter().any(|machine| holds(machine, "Ready"))
    });
    // The provider removes no machine while one has no Node, and no manager initialises the old Node.
    lab.until_health_says(name, old["spec"]["providerID"].as_str().unwrap());
    let node = old["metadata"]["name"].as_str().unwrap();
    Server::workload().patch("Node", "", node, json!({"spec": {"providerID": old["spec"]["providerID"]}}));
    lab.finish(&pushed, &[(name, 1)]);
}

#[test]
#[ignore = "needs Go; `make test-controllers` runs it"]
fn a_cluster_is_healthy_only_once_its_cni_runs_and_its_add_ons_are_applied() {
    let name = "no-cni";
    let lab = Lab::with_cluster(name, NO_FLANNEL);
    lab.varve(&["validate"]).ok().says("no add-on brings one");
    lab.until("its Node is there", || Server::workload().names("Node", "").iter().any(|node| node.starts_with(name)));
    let chart = "{chart: {repository: 'https://helm.cilium.io', name: cilium, version: 1.18.2}}";
    lab.repo
        .write("cilium.yaml", chart)
        .append("clusters/no-cni.yaml", "addons:\n  cilium: {$file: cilium.yaml}\n")
        .commit();
    lab.varve(&["validate"]).ok().says("SYS_MODULE");
    lab.until_health_says(name, "HelmChartProxy/no-cni/no-cni-addon-cilium: context deadline exceeded");
    assert!(!holds(&lab.server.get("Cluster", name, name), "Available"));

    lab.repo.write("cilium.yaml", include_str!("../../../inventory-example/addons/cilium.yaml"));
    lab.roll_out(&[(name, 0)]);

    let misplaced = "  lost: {manifests: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: nowhere}}}\n";
    lab.repo.append("clusters/no-cni.yaml", misplaced).commit();
    assert_eq!(lab.until_health_says(name, "namespaces \"nowhere\" not found"), "Failed");
}

#[test]
#[ignore = "needs Go; `make test-controllers` runs it"]
fn kubernetes_does_not_go_back_once_a_newer_machine_has_joined_and_sick_etcd_loses_no_member() {
    let name = "etcd";
    let lab = Lab::running(name, "controlPlane: {replicas: 3}\npools: {general: null}\n");
    let break_etcd = |value: Value| {
        let annotations = json!({"simulated.varve.dev/broken-etcd": value});
        lab.server.patch("Cluster", name, name, json!({"metadata": {"annotations": annotations}}));
    };
    break_etcd(json!("true"));
    lab.until_health_says(name, "expected to have 3 members, got 2");
    assert!(holds(&lab.server.get("Cluster", name, name), "Available"));
    let machines = lab.machines(name);
    lab.repo.request("fresh", "action: replace-machines\nclusters: [etcd]");
    lab.repo.commit();
    lab.until("the operation waits", || {
        assert_eq!(lab.machines(name), machines);
        lab.operation("fresh")["targets"][name]["message"]
            .as_str()
            .is_some_and(|why| why.contains("not healthy enough"))
    });
    lab.varve(&["op", "cancel", "fresh"]).ok();
    lab.until("it is cancelled", || lab.operation("fresh")["state"] == "cancelled");

    lab.repo.replace("defaults.yaml", "v1.34.3", "v1.35.0").commit();
    lab.until("the upgrade waits", || lab.reason(name) == "Degraded");
    lab.varve(&["approve", name, "--waive", "health", "--reason", "to see what the provider does"]).ok();

    // The provider adds one machine, and then waits for etcd too.
    let is_new = |machine: &Value| machine["spec"]["version"] == "v1.35.0" && holds(machine, "Ready");
    lab.until("a newer machine has joined", || control_plane_machines(&lab, name).iter().any(is_new));
    let control_plane = || lab.server.get("TalosControlPlane", name, "etcd-control-plane");
    assert_eq!(control_plane()["status"]["version"], "v1.34.3");
    lab.repo.replace("defaults.yaml", "v1.35.0", "v1.34.3");
    // Git cannot know that the upgrade has started.
    lab.repo.preview().ok().says("Kubernetes cannot go back");
    lab.repo.commit();
    lab.until("the revert is refused", || {
        assert_eq!(control_plane()["spec"]["version"], "v1.35.0");
        lab.reason(name) == "Refused"
    });
}

#[test]
#[ignore = "needs Go; `make test-controllers` runs it"]
fn a_control_plane_that_is_replaced_only_on_deletion_holds_back_its_pools() {
    let name = "on-delete";
    let strategy = |kind: &str, path: &str, value: &str| {
        format!("  {kind}: {{target: {{kind: {kind}}}, ops: [{{op: add, path: {path}, value: {value}}}]}}\n")
    };
    let no_surge = "{strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}}";
    let settings = "controlPlane: {replicas: 3}\nobjectPatches:\n".to_owned()
        + &strategy("TalosControlPlane", "/spec/rolloutStrategy", "{type: OnDelete}")
        + &strategy("MachineDeployment", "/spec/rollout", no_surge);
    let lab = Lab::running(name, &settings);
    let pool = lab.pool(name, "general")["spec"].take();

    lab.repo.replace("defaults.yaml", "version: v1.12.6", "version: v1.13.9");
    lab.repo.varve(&["preview", "--base", "HEAD"]).ok().says("only when you delete");
    let pushed = lab.push();
    for left in [3, 2, 1] {
        lab.until(&format!("{left} old machines are named"), || {
            assert_eq!(lab.pool(name, "general")["spec"], pool, "the pool did not wait for the control plane");
            lab.condition(name, "Healthy")["message"].as_str().unwrap().contains(&format!("{left} of its machines"))
        });
        let advice = lab.condition(name, "Healthy")["message"].take();
        let next = pushed.before[name].iter().find(|machine| advice.as_str().unwrap().contains(*machine)).unwrap();
        lab.server.delete("Machine", name, next);
    }
    lab.finish(&pushed, &[(name, 4)]);
}

#[test]
#[ignore = "needs Go; `make test-controllers` runs it"]
fn machines_that_are_added_while_a_change_waits_are_counted_and_an_autoscaler_restarts_no_soak() {
    let name = "growth";
    let closed = "maintenance: {windows: {rare: {start: '0 2 29 2 *', duration: 1m}}}\n";
    let lab = Lab::running(name, closed);
    lab.repo.append("clusters/growth.yaml", "pools: {general: {replicas: 2, machine: {cores: 4}}}\n");
    let mut pushed = lab.push();
    lab.until("the old pool has grown", || lab.pool(name, "general")["status"]["availableReplicas"] == 2);
    pushed.before.insert(name.into(), lab.machines(name));
    lab.varve(&["approve", name, "--waive", "window", "--reason", "test"]).ok();
    lab.finish(&pushed, &[(name, 2)]);

    lab.repo.replace("clusters/growth.yaml", "replicas: 2", "autoscale: {min: 1, max: 5}");
    lab.roll_out(&[(name, 0)]);
    let soaking_since = lab.record(name)["rollout"]["healthySince"].take();
    assert!(soaking_since.is_string());
    for replicas in [3, 2] {
        lab.server.patch("MachineDeployment", name, "growth-general", json!({"spec": {"replicas": replicas}}));
        lab.until("the pool has its new size", || {
            assert_eq!(lab.record(name)["rollout"]["healthySince"], soaking_since);
            let status = lab.pool(name, "general")["status"].take();
            status["availableReplicas"] == replicas && status["replicas"] == replicas && lab.is_healthy(name)
        });
    }
}

#[test]
#[ignore = "needs Go; `make test-controllers` runs it"]
fn a_cluster_in_v1beta1_rolls_out_through_the_conversion_webhook() {
    let name = "older";
    let lab = Lab::running(name, "capi: {apiVersion: v1beta1}\n");
    lab.repo.replace("defaults.yaml", "v1.34.3", "v1.35.0");
    lab.roll_out(&[(name, 2)]);
    lab.repo.replace("clusters/older.yaml", "capi: {apiVersion: v1beta1}\n", "");
    lab.roll_out(&[(name, 0)]);
}
