//! Seam: versions change by an UpgradePolicy, and configs by a MachineConfigSync. Its root object shows neither.

use serde_json::json;

use super::super::inventory::TALOS;
use super::super::machines::{CONTROL_PLANE, Groups, Shape, Shapes, has_new_config, kubernetes_in, talos_in};
use super::super::server::Server;
use super::{Controllers, condition, end_job, has_ended};
use crate::model::{LiveObject, NODE_LABEL};

pub struct Seam;

fn upgrade(server: &Server, cluster: &str) -> Option<LiveObject> {
    server.of_cluster("UpgradePolicy", cluster).into_iter().find(|policy| !has_ended(policy))
}

impl Controllers for Seam {
    fn asked(&self, server: &Server, cluster: &str, running: &Groups) -> Shapes {
        let Some(root) = server.of_cluster("TalosCluster", cluster).pop() else { return Shapes::new() };
        let upgrade = upgrade(server, cluster).map(|policy| policy["spec"].clone()).unwrap_or_default();
        let node = |config: LiveObject| {
            let name = config.label(NODE_LABEL).unwrap().to_owned();
            let (talos, kubernetes) = match running.get(&name) {
                Some(group) => (group.runs.talos, group.runs.kubernetes),
                None => (talos_in(&root["spec"]), kubernetes_in(&root["spec"]).unwrap()),
            };
            let shape = Shape {
                talos: talos_in(&upgrade).or(talos),
                kubernetes: kubernetes_in(&upgrade).unwrap_or(kubernetes),
                has_new_config: has_new_config(&config["spec"]),
                size: 1,
                ..Shape::default()
            };
            (name, shape)
        };
        server.of_cluster("MachineConfig", cluster).into_iter().map(node).collect()
    }

    fn report(&self, server: &mut Server, cluster: &str, running: &Groups) {
        let asked = self.asked(server, cluster, running);
        let is_settled = |node: &str| running.get(node).is_some_and(|group| group.is_settled(&asked[node]));
        for config in server.of_cluster("MachineConfig", cluster) {
            let (node, generation) = (config.label(NODE_LABEL).unwrap(), config["metadata"]["generation"].to_string());
            server.put(json!({
                "apiVersion": config["apiVersion"], "kind": "MachineConfigSync",
                "metadata": {
                    "name": format!("{cluster}-mc-sync-{node}"), "namespace": config["metadata"]["namespace"],
                    "annotations": {"platform.ontai.dev/mc-generation": generation},
                },
                "status": {"conditions": [condition("Ready", is_settled(node))]},
            }));
        }
        let Some(root) = server.of_cluster("TalosCluster", cluster).pop() else { return };
        let mut version = root["status"]["observedTalosVersion"].clone();
        let has_settled = running.contains_key(CONTROL_PLANE) && asked.keys().all(|node| is_settled(node));
        let finished = if has_settled { upgrade(server, cluster) } else { None };
        if has_settled && (version.is_null() || finished.is_some()) {
            version = json!(TALOS[running[CONTROL_PLANE].runs.talos.unwrap()]);
        }
        if let Some(policy) = finished {
            end_job(server, &policy, true);
        }
        let conditions = [condition("Ready", !version.is_null())];
        let generation = &root["metadata"]["generation"];
        let status =
            json!({"observedGeneration": generation, "observedTalosVersion": version, "conditions": conditions});
        server.report(&root, status);
    }

    fn fail_upgrade(&self, server: &mut Server, cluster: &str, running: &Groups) {
        let asked = self.asked(server, cluster, running);
        let is_untouched = running.iter().all(|(node, group)| {
            (group.runs.talos, group.runs.kubernetes) != (asked[node].talos, asked[node].kubernetes)
        });
        if is_untouched && let Some(policy) = upgrade(server, cluster) {
            end_job(server, &policy, false);
        }
    }
}
