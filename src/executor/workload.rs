//! A cluster's own Kubernetes API: draining, and seeing what runs there.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::nodes::SETTLE;
use super::{Cluster, Result, StepError, retry_for};
use crate::kube::{Api, Patch};
use crate::model::metal::Host;
use crate::model::{Kind, MANAGER, ObjectId};

/// Marks a node that varve cordoned for a restart, so that it lifts no one else's cordon.
const CORDONED: &str = "varve.dev/cordoned";

pub(super) struct Workload(pub Api);

impl Cluster<'_> {
    pub(super) async fn workload(&self) -> Result<Workload> {
        let mut error = StepError::Wait("it has no control plane".into());
        for host in self.control_planes() {
            match async { Ok(self.reach(host).await?.kubeconfig().await?) }.await {
                Ok(kubeconfig) => {
                    let api = Api::of_workload(kubeconfig.expose()).await;
                    return api
                        .map(Workload)
                        .map_err(|error| StepError::Wait(format!("its Kubernetes API: {error:#}")));
                }
                Err(other) => error = other,
            }
        }
        Err(error)
    }
}

fn must_go(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
        && !pod.annotations().contains_key("kubernetes.io/config.mirror")
        && !matches!(phase, Some("Succeeded" | "Failed"))
}

fn describe(pod: &Pod) -> String {
    format!("Pod/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// What one round of evictions has left on a node.
enum Evicted {
    All,
    StillGoing(String),
    Protected(String),
}

impl Workload {
    pub async fn node(&self, host: &Host) -> Result<Option<Node>> {
        let nodes: Vec<Node> = self.0.list_typed(ListParams::default()).await?;
        let has_address = |node: &&Node| {
            let mut addresses = node.status.iter().flat_map(|status| &status.addresses).flatten();
            addresses.any(|entry| entry.address == host.address)
        };
        Ok(nodes.iter().find(has_address).or(nodes.iter().find(|node| node.name_any() == host.name)).cloned())
    }

    /// A merge patch, since only that can remove a field.
    async fn edit(&self, node: &Node, unschedulable: Option<bool>, mark: Option<&str>) -> Result<()> {
        let metadata = json!({"name": node.name_any(), "annotations": {CORDONED: mark}});
        let patch =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": unschedulable}});
        Ok(self.0.patch(Patch::Merge(MANAGER), &patch).await.map(drop)?)
    }

    /// Evicts, so disruption budgets hold. With `for_good`, the node is not uncordoned after its next restart.
    pub async fn drain(&self, host: &Host, for_good: bool) -> Result<()> {
        let Some(node) = self.node(host).await? else { return Ok(()) };
        if for_good {
            self.edit(&node, Some(true), None).await?;
        } else if node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
            self.edit(&node, Some(true), Some("true")).await?;
        }
        let until_gone = async || match self.evict_all(&node).await? {
            Evicted::StillGoing(pod) => Err(StepError::Wait(format!("{pod} is still on it"))),
            evicted => Ok(evicted),
        };
        match retry_for(SETTLE, until_gone).await? {
            Evicted::Protected(pod) => Err(StepError::Wait(format!("a disruption budget keeps {pod} on it"))),
            _ => Ok(()),
        }
    }

    async fn evict_all(&self, node: &Node) -> Result<Evicted> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()));
        let mut pods: Vec<Pod> = self.0.list_typed(on_node).await?;
        pods.retain(must_go);
        let mut evicted = pods.first().map_or(Evicted::All, |pod| Evicted::StillGoing(describe(pod)));
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            match self.0.evict(pod).await {
                Err(error) if error.is(429) => evicted = Evicted::Protected(describe(pod)),
                result => result?,
            }
        }
        Ok(evicted)
    }

    pub async fn uncordon(&self, host: &Host) -> Result<()> {
        match self.node(host).await? {
            Some(node) if node.annotations().contains_key(CORDONED) => self.edit(&node, None, None).await,
            _ => Ok(()),
        }
    }

    pub async fn delete_node(&self, node: &Node) -> Result<()> {
        let (manifest, uid) = (json!(node), node.uid().unwrap_or_default());
        Ok(self.0.delete(&Kind::of(&manifest), &ObjectId::of(&manifest), &uid).await?)
    }
}
