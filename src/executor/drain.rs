//! Emptying a Node, by evictions, so that disruption budgets hold.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::nodes::SETTLE;
use super::workload::Workload;
use super::{Result, StepError, retry_for};
use crate::model::drain::{Drain, OnTimeout};

/// Marks a Node that varve cordoned for a restart, so that it lifts no one else's cordon.
const CORDONED: &str = "varve.dev/cordoned";
/// On the Node, so that a timeout outlasts the daemon.
const DRAINING_SINCE: &str = "varve.dev/draining-since";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cordon {
    ForRestart,
    /// It is not lifted after the next restart.
    ForGood,
}

/// What one round of evictions has left on a Node.
enum Left {
    Nothing,
    StillGoing(String),
    Protected(String),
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

impl Workload {
    pub async fn drain(&self, name: &str, cordon: Cordon, policy: Drain) -> Result<()> {
        let node = self.registered_node(name).await?;
        let since = self.cordon(&node, cordon).await?;
        let is_late = || policy.timeout.is_some_and(|timeout| timeout.after(since) <= Timestamp::now());
        let stops = || is_late() && policy.on_timeout == OnTimeout::Stop;
        let round = async || match self.evict_all(name, is_late() && policy.on_timeout == OnTimeout::Delete).await? {
            Left::StillGoing(pod) if !stops() => Err(StepError::Wait(format!("{pod} is still on it"))),
            left => Ok(left),
        };
        let why = match retry_for(SETTLE, round).await? {
            Left::Nothing => return self.end_drain(&node).await,
            Left::StillGoing(pod) => format!("{pod} is still on it"),
            Left::Protected(pod) => format!("a disruption budget keeps {pod} on it"),
        };
        if !stops() {
            return Err(StepError::Wait(why));
        }
        self.uncordon(name).await?;
        Err(StepError::Failed(format!(
            "{why}, and the drain's timeout of {} is over",
            policy.timeout.unwrap_or_default()
        )))
    }

    /// Says when the drain began.
    async fn cordon(&self, node: &Node, cordon: Cordon) -> Result<Timestamp> {
        let since =
            node.annotations().get(DRAINING_SINCE).and_then(|text| text.parse().ok()).unwrap_or_else(Timestamp::now);
        let is_others = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
            && !node.annotations().contains_key(CORDONED);
        let mark = (cordon == Cordon::ForRestart && !is_others).then_some("true");
        let metadata = json!({"annotations": {CORDONED: mark, DRAINING_SINCE: since}});
        self.edit_node(node, json!({"metadata": metadata, "spec": {"unschedulable": true}})).await?;
        Ok(since)
    }

    async fn end_drain(&self, node: &Node) -> Result<()> {
        self.edit_node(node, json!({"metadata": {"annotations": {DRAINING_SINCE: null}}})).await
    }

    async fn evict_all(&self, name: &str, deletes_protected: bool) -> Result<Left> {
        let mut pods: Vec<Pod> =
            self.0.list_typed(ListParams::default().fields(&format!("spec.nodeName={name}"))).await?;
        pods.retain(must_go);
        let mut left = pods.first().map_or(Left::Nothing, |pod| Left::StillGoing(describe(pod)));
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            match self.0.evict(pod).await {
                Err(error) if error.is(429) && deletes_protected => {
                    tracing::warn!("deleting {} past its disruption budget, as `drain.onTimeout` says", describe(pod));
                    self.delete(pod).await?;
                }
                Err(error) if error.is(429) => left = Left::Protected(describe(pod)),
                result => result?,
            }
        }
        Ok(left)
    }

    /// Lifts only a cordon that is varve's own, for a restart.
    pub async fn uncordon(&self, name: &str) -> Result<()> {
        let Some(node) = self.node(name).await? else { return Ok(()) };
        if node.annotations().contains_key(CORDONED) {
            let metadata = json!({"annotations": {CORDONED: null, DRAINING_SINCE: null}});
            self.edit_node(&node, json!({"metadata": metadata, "spec": {"unschedulable": null}})).await
        } else if node.annotations().contains_key(DRAINING_SINCE) {
            self.end_drain(&node).await
        } else {
            Ok(())
        }
    }
}
