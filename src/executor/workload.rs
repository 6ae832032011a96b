//! A cluster's own Kubernetes API: draining, and seeing what runs there.

use serde_json::{Value as Json, json};

use super::nodes::SETTLE;
use super::{Cluster, Result, StepError, patiently};
use crate::kube::{Api, Patch};
use crate::model::metal::Host;
use crate::model::{Kind, LiveObject, MANAGER};

/// Marks a node that varve cordoned for a restart, so that it lifts no one else's cordon.
const CORDONED: &str = "varve.dev/cordoned";

pub(super) struct Workload(pub Api);

impl Cluster<'_> {
    pub(super) async fn workload(&self) -> Result<Workload> {
        let mut trouble = StepError::Wait("it has no control plane".into());
        for host in self.control_planes() {
            match async { Ok(self.reach(host).await?.kubeconfig().await?) }.await {
                Ok(kubeconfig) => {
                    let api = Api::of_workload(kubeconfig.expose()).await;
                    return api
                        .map(Workload)
                        .map_err(|error| StepError::Wait(format!("its Kubernetes API: {error:#}")));
                }
                Err(other) => trouble = other,
            }
        }
        Err(trouble)
    }
}

fn must_go(pod: &LiveObject) -> bool {
    let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    !owners.any(|owner| owner["kind"] == "DaemonSet")
        && pod["metadata"]["annotations"].get("kubernetes.io/config.mirror").is_none()
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

impl Workload {
    pub async fn node(&self, host: &Host) -> Result<Option<LiveObject>> {
        let (nodes, _) = self.0.list(&Kind::new("v1", "Node"), "").await?;
        let has_address = |node: &&LiveObject| {
            node["status"]["addresses"]
                .as_array()
                .is_some_and(|all| all.iter().any(|entry| entry["address"] == host.address))
        };
        Ok(nodes.iter().find(has_address).or(nodes.iter().find(|node| node.id().name == host.name)).cloned())
    }

    async fn edit(&self, node: &LiveObject, unschedulable: Json, mark: Json) -> Result<()> {
        let metadata = json!({"name": node.id().name, "annotations": {CORDONED: mark}});
        let patch =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"unschedulable": unschedulable}});
        Ok(self.0.patch(Patch::Merge(MANAGER), &patch).await.map(drop)?)
    }

    /// Evicts, so disruption budgets hold. With `for_good`, the node is not uncordoned after its next restart.
    pub async fn drain(&self, host: &Host, for_good: bool) -> Result<()> {
        let Some(node) = self.node(host).await? else { return Ok(()) };
        if for_good || node["spec"]["unschedulable"] != true {
            self.edit(&node, json!(true), json!((!for_good).then_some("true"))).await?;
        }
        let evict_all = async || {
            let (mut pods, _) =
                self.0.list_where(&Kind::new("v1", "Pod"), "", &format!("spec.nodeName={}", node.id().name)).await?;
            pods.retain(must_go);
            let mut protected = None;
            for pod in pods.iter().filter(|pod| !pod.is_terminating()) {
                match self.0.evict(&pod.id()).await {
                    Err(error) if error.is(429) => protected = Some(pod.id()),
                    result => result?,
                }
            }
            Ok::<_, StepError>((protected, pods.first().map(LiveObject::id)))
        };
        let until_gone = async || match evict_all().await? {
            (None, Some(going)) => Err(StepError::Wait(format!("{going} is still on it"))),
            (protected, _) => Ok(protected),
        };
        patiently(SETTLE, until_gone)
            .await?
            .map_or(Ok(()), |pod| Err(StepError::Wait(format!("a disruption budget keeps {pod} on it"))))
    }

    pub async fn uncordon(&self, host: &Host) -> Result<()> {
        match self.node(host).await?.filter(|node| node["metadata"]["annotations"].get(CORDONED).is_some()) {
            Some(node) => self.edit(&node, Json::Null, Json::Null).await,
            None => Ok(()),
        }
    }
}
