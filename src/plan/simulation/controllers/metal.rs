//! varve's own Talos executor, as the planner sees it.

use serde_json::json;

use super::super::inventory::{KUBERNETES, TALOS};
use super::super::machines::{Groups, Shape, Shapes, has_new_config, kubernetes_in, talos_in};
use super::super::server::Server;
use super::Controllers;
use crate::model::{LiveObject, NODE_LABEL};

pub struct Executor;

impl Controllers for Executor {
    fn asked(&self, server: &Server, cluster: &str, _: &Groups) -> Shapes {
        let Some(root) = server.of_cluster("MetalCluster", cluster).pop() else { return Shapes::new() };
        let node = |machine: LiveObject| {
            let shape = Shape {
                talos: talos_in(&machine["spec"]["version"]),
                kubernetes: kubernetes_in(&root["spec"]["kubernetesVersion"]).unwrap(),
                has_new_config: has_new_config(&machine["spec"]["config"]),
                size: 1,
                ..Shape::default()
            };
            (machine.label(NODE_LABEL).unwrap().to_owned(), shape)
        };
        server.of_cluster("MetalMachine", cluster).into_iter().map(node).collect()
    }

    fn report(&self, server: &mut Server, cluster: &str, running: &Groups) {
        let asked = self.asked(server, cluster, running);
        for machine in server.of_cluster("MetalMachine", cluster) {
            let node = machine.label(NODE_LABEL).unwrap();
            let Some(group) = running.get(node) else { continue };
            let status = json!({
                "observedGeneration": machine["metadata"]["generation"],
                "ready": group.is_settled(&asked[node]),
                "joined": true,
                "version": TALOS[group.runs.talos.unwrap()],
                "rolledBack": group.rolled_back_from.is_some(),
            });
            server.report(&machine, status);
        }
        let has_settled =
            asked.iter().all(|(node, shape)| running.get(node).is_some_and(|group| group.is_settled(shape)));
        if has_settled
            && let Some((root, shape)) = server.of_cluster("MetalCluster", cluster).pop().zip(asked.values().next())
        {
            let (generation, version) = (&root["metadata"]["generation"], KUBERNETES[shape.kubernetes]);
            server
                .report(&root, json!({"observedGeneration": generation, "ready": true, "kubernetesVersion": version}));
        }
    }

    fn fail_upgrade(&self, _: &mut Server, _: &str, _: &Groups) {
        // It keeps trying.
    }
}
