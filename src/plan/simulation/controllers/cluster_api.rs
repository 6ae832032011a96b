//! Cluster API, under a Talos control plane or one that Kamaji hosts.

use base64::prelude::*;
use serde_json::{Value as Json, json};

use super::super::inventory::KUBERNETES;
use super::super::machines::{CONTROL_PLANE, Group, Groups, Shape, Shapes, has_new_config, kubernetes_in, talos_in};
use super::super::server::Server;
use super::{Controllers, condition, keep_only};
use crate::model::{LiveObject, POOL_LABEL};

const API: &str = "cluster.x-k8s.io/v1beta2";

pub struct ClusterApi;

fn control_plane(server: &Server, cluster: &str) -> Option<LiveObject> {
    ["TalosControlPlane", "KamajiControlPlane"].iter().find_map(|kind| server.of_cluster(kind, cluster).pop())
}

fn size(object: &LiveObject) -> usize {
    object["spec"]["replicas"].as_u64().unwrap() as usize
}

fn control_plane_shape(control_plane: &LiveObject) -> Shape {
    let spec = &control_plane["spec"];
    Shape {
        talos: talos_in(&spec["controlPlaneConfig"]),
        kubernetes: kubernetes_in(&spec["version"]).unwrap(),
        has_new_config: false,
        size: size(control_plane),
        source: spec["infrastructureTemplate"].clone(),
    }
}

fn pool_shape(server: &Server, cluster: &str, deployment: &LiveObject) -> Shape {
    let template = &deployment["spec"]["template"];
    let name = &template["spec"]["bootstrap"]["configRef"]["name"];
    let configs = server.of_cluster("TalosConfigTemplate", cluster);
    let config = configs.iter().find(|config| config["metadata"]["name"] == *name).expect("its config is gone");
    Shape {
        talos: talos_in(&config["spec"]),
        kubernetes: kubernetes_in(&template["spec"]["version"]).unwrap(),
        has_new_config: has_new_config(&config["spec"]),
        size: size(deployment),
        source: template.clone(),
    }
}

fn machines(cluster: &str, name: &str, group: &Group, metadata: &Json) -> Vec<Json> {
    let machine = |number: usize| {
        let mut metadata = metadata.clone();
        json_patch::merge(&mut metadata, &json!({"name": format!("{name}-{number}"), "namespace": cluster}));
        json!({
            "apiVersion": API, "kind": "Machine", "metadata": metadata,
            "spec": {"clusterName": cluster, "version": KUBERNETES[group.runs.kubernetes]},
            "status": {"nodeRef": {}, "conditions": [condition("Ready", !group.is_starting)]},
        })
    };
    (0..group.runs.size).map(machine).collect()
}

/// A control plane's provider reports a rollout together with the new generation. Returns its Machines.
fn report_control_plane(server: &mut Server, cluster: &str, control_plane: &LiveObject, group: &Group) -> Vec<Json> {
    let mut status = json!({
        "observedGeneration": control_plane["metadata"]["generation"],
        "ready": true,
        "replicas": group.runs.size,
        "readyReplicas": if group.is_starting { 0 } else { group.runs.size },
        "version": KUBERNETES[group.runs.kubernetes],
    });
    if control_plane["kind"] == "KamajiControlPlane" {
        server.report(control_plane, status);
        provide_what_workers_look_up(server, cluster);
        return Vec::new();
    }
    status["conditions"] = json!([condition("MachinesSpecUpToDate", group.runs == control_plane_shape(control_plane))]);
    server.report(control_plane, status);
    machines(cluster, CONTROL_PLANE, group, &json!({"labels": {"cluster.x-k8s.io/control-plane": ""}}))
}

fn provide_what_workers_look_up(server: &mut Server, cluster: &str) {
    for (namespace, name) in [(cluster, cluster), ("kube-system", "kube-dns")] {
        let metadata = json!({"name": name, "namespace": namespace});
        server.put(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"clusterIP": "127.0.0.9"}}),
        );
    }
    for (suffix, key) in [("talos-ca", "tls.crt"), ("ca", "ca.crt"), ("admin-kubeconfig", "admin.conf")] {
        let metadata = json!({"name": format!("{cluster}-{suffix}"), "namespace": cluster});
        let data = json!({key: BASE64_STANDARD.encode("simulated")});
        server.put(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
    }
}

/// A MachineDeployment's counts look finished whichever machines it has.
fn report_pool(server: &mut Server, deployment: &LiveObject) {
    let size = size(deployment);
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"], "conditions": [condition("Available", true)],
        "replicas": size, "upToDateReplicas": size, "availableReplicas": size,
    });
    server.report(deployment, status);
}

impl Controllers for ClusterApi {
    fn asked(&self, server: &Server, cluster: &str, _: &Groups) -> Shapes {
        let mut asked = Shapes::new();
        if let Some(control_plane) = control_plane(server, cluster) {
            asked.insert(CONTROL_PLANE.into(), control_plane_shape(&control_plane));
        }
        for deployment in
            server.of_cluster("MachineDeployment", cluster).into_iter().filter(|pool| !pool.is_terminating())
        {
            asked.insert(deployment.label(POOL_LABEL).unwrap().into(), pool_shape(server, cluster, &deployment));
        }
        asked
    }

    fn report(&self, server: &mut Server, cluster: &str, running: &Groups) {
        let Some((control_plane, group)) = control_plane(server, cluster).zip(running.get(CONTROL_PLANE)) else {
            return;
        };
        let mut all_machines = report_control_plane(server, cluster, &control_plane, group);
        let mut sets = Vec::new();
        for (pool, group) in running.iter().filter(|(name, group)| *name != CONTROL_PLANE && group.runs.size > 0) {
            let labels = json!({"cluster.x-k8s.io/deployment-name": format!("{cluster}-{pool}")});
            let set = json!({
                "apiVersion": API, "kind": "MachineSet",
                "metadata": {"name": pool, "namespace": cluster, "labels": labels},
                "spec": {"clusterName": cluster, "replicas": group.runs.size, "template": group.runs.source},
            });
            let stored = server.current(&set).unwrap_or_else(|| server.put(set.clone()));
            let metadata = json!({"labels": labels, "ownerReferences": [{"uid": stored.uid()}]});
            all_machines.extend(machines(cluster, pool, group, &metadata));
            sets.push(set);
        }
        keep_only(server, "MachineSet", cluster, sets);
        keep_only(server, "Machine", cluster, all_machines);

        for deployment in server.of_cluster("MachineDeployment", cluster) {
            let group = running.get(deployment.label(POOL_LABEL).unwrap());
            if group.is_none() && deployment.is_terminating() {
                server.edit(&deployment, &json!({"metadata": {"finalizers": null}}));
            } else if group.is_some_and(|group| group.runs.size == size(&deployment)) {
                report_pool(server, &deployment);
            }
        }
        for root in server.of_cluster("Cluster", cluster) {
            let generation = &root["metadata"]["generation"];
            server
                .report(&root, json!({"observedGeneration": generation, "conditions": [condition("Available", true)]}));
        }
    }

    fn fail_upgrade(&self, _: &mut Server, _: &str, _: &Groups) {
        // It never gives up.
    }
}
