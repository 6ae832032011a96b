//! Simulated Cluster API Machines: objects only, replaced one at a time.

use serde_json::{Value as Json, json};

use super::{World, condition};
use crate::model::{Kind, Live, LiveObject, digest};

pub const REVISION: &str = "sandbox.varve.dev/revision";

pub fn kind() -> Kind {
    Kind::new("cluster.x-k8s.io/v1beta2", "Machine")
}

/// Takes one step toward the machines that a deployment or a control plane asks for. Says whether it has them.
pub async fn keep(world: &mut World, live: &Live, cluster: &LiveObject, holder: &LiveObject) -> bool {
    let (id, spec) = (holder.id(), &holder["spec"]);
    let made_from = [
        &spec["template"]["spec"],
        &spec["rollout"]["after"],
        &spec["version"],
        &spec["infrastructureTemplate"],
        &spec["controlPlaneConfig"],
    ];
    let (revision, wanted) = (digest(&made_from, 5), spec["replicas"].as_u64().unwrap_or(1) as usize);
    let own = live
        .in_namespace(&kind(), &id.namespace)
        .filter(|it| it["metadata"]["ownerReferences"][0]["uid"] == holder.uid());
    let (current, old): (Vec<&LiveObject>, Vec<_>) = own.partition(|it| it.label(REVISION) == Some(&revision));
    if let Some(booting) = current.iter().find(|machine| !machine.condition_is("Ready", "True")) {
        if super::fault(cluster) != "stall" {
            let status =
                json!({"nodeRef": {"name": booting.id().name}, "conditions": [condition(booting, "Ready", true)]});
            world.set(booting, "status", status).await;
        }
    } else if current.len() + old.len() > wanted {
        world.delete(old.first().unwrap_or_else(|| &current[0])).await;
    } else if current.len() < wanted {
        let result = world.api.create(&machine(cluster, holder, &revision)).await;
        world.took(result);
    } else {
        return true;
    }
    world.is_waiting = true;
    false
}

fn machine(cluster: &LiveObject, holder: &LiveObject, revision: &str) -> Json {
    let (id, cluster) = (holder.id(), cluster.id().name);
    let role = if id.kind == "MachineDeployment" { "deployment-name" } else { "control-plane" };
    let labels = json!({"cluster.x-k8s.io/cluster-name": cluster, format!("cluster.x-k8s.io/{role}"): id.name, REVISION: revision});
    let owner = json!({"apiVersion": holder["apiVersion"], "kind": id.kind, "name": id.name, "uid": holder.uid()});
    let infrastructure =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "SimulatedMachine", "name": "none"});
    json!({
        "apiVersion": kind().api_version,
        "kind": kind().kind,
        "metadata": {"generateName": format!("{}-", id.name), "namespace": id.namespace, "labels": labels, "ownerReferences": [owner]},
        "spec": {"clusterName": cluster, "bootstrap": {"dataSecretName": "simulated"}, "infrastructureRef": infrastructure},
    })
}
