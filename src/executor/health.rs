//! Whether a node is healthy: by its own word, and as Kubernetes shows it through the cluster's endpoint.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tonic::Code;

use super::node_state::Ailments;
use super::nodes::SETTLE;
use super::workload::{Readiness, Workload};
use super::{Cluster, Result, StepError, retry_for};
use crate::model::metal::Host;
use crate::model::spec::Role;
use crate::talos::cosi::{self, machine_status::Stage};
use crate::talos::{Node, NodeError};

/// Talos's name for the condition that its Node is Ready.
pub(super) const NODE_READY: &str = "nodeReady";

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// What a static pod is marked with once it runs its component's config. From Talos 1.14 that config has another ID.
async fn config_version(node: &Node, kind: (&str, &str), component: &str) -> Result<String> {
    let resource = match node.resource(kind, &format!("final-{component}")).await {
        Err(NodeError { code: Code::NotFound, .. }) => node.resource(kind, component).await?,
        found => found?,
    };
    Ok(resource.metadata.unwrap_or_default().version)
}

impl Cluster<'_> {
    /// What the node itself says is wrong with it. A call that fails says nothing either way, and is an error.
    pub(super) async fn ailments(&self, node: &Node) -> Result<Ailments> {
        let (status, mut found) = (node.status().await?, Ailments::default());
        if status.stage() != Stage::Running {
            found.add(
                Ailments::STAGE,
                format!("it is {}", status.stage().as_str_name().to_lowercase().replace('_', " ")),
            );
        }
        let unmet = status.status.unwrap_or_default().unmet_conditions;
        if unmet.is_empty() {
            return Ok(found);
        }
        let name = node.find::<cosi::Nodename>(cosi::NODE_NAME, "nodename").await?.unwrap_or_default().nodename;
        for condition in unmet {
            if condition.name == NODE_READY && self.is_ready_in_kubernetes_but_for_a_cni(&name).await {
                continue;
            }
            for reason in condition.reason.split(", ") {
                // Without the name, two nodes' ailments can be compared.
                let key = format!("{}: {}", condition.name, reason.replace(&name, ""));
                found.add(&key, format!("Talos reports {}: {reason}", condition.name));
            }
        }
        Ok(found)
    }

    async fn readiness(&self, name: &str) -> Result<Readiness> {
        self.workload().await?.readiness(name).await
    }

    /// Another system's cluster is taken to have one.
    fn has_had_a_cni(&self) -> bool {
        self.assignment.talosconfig.is_some() || self.assignment.hosts.iter().any(|host| host.identity.was_ready)
    }

    async fn is_ready_in_kubernetes_but_for_a_cni(&self, name: &str) -> bool {
        !self.has_had_a_cni() && matches!(self.readiness(name).await, Ok(Readiness::LacksCni))
    }

    /// Also false if Kubernetes does not answer.
    pub(super) async fn is_ready_in_kubernetes(&self, node: &Node) -> bool {
        let Ok(Some(name)) = node.node_name().await else { return false };
        matches!(self.readiness(&name).await, Ok(Readiness::Ready))
    }

    /// A control plane is judged by the endpoint in its own config, which the others may not have yet.
    pub(super) async fn endpoint_of(&self, host: &Host, node: &Node) -> Result<Workload> {
        match host.role {
            Role::ControlPlane => Workload::named_by(node).await?.answering().await,
            Role::Worker => self.answering_workload().await,
        }
    }

    /// Also what only Kubernetes shows. Talos's word may be up to 20 seconds old, and so from before a change.
    pub(super) async fn all_ailments(&self, host: &Host, node: &Node) -> Result<Ailments> {
        let mut found = self.ailments(node).await?;
        let workload = match self.endpoint_of(host, node).await {
            Ok(workload) => workload,
            Err(error) => {
                found.add("endpoint", error.message().into());
                return Ok(found);
            }
        };
        let Some(name) = node.node_name().await? else { return Ok(found) };
        match workload.readiness(&name).await? {
            Readiness::Ready => {}
            Readiness::LacksCni if !self.has_had_a_cni() => {}
            _ => found.add("node", format!("its Node {name} is not Ready")),
        }
        if host.role == Role::ControlPlane {
            for component in outdated_pods(&workload, node, &name).await? {
                found.add(component, format!("its {component} does not run its config yet"));
            }
        }
        Ok(found)
    }

    pub(super) async fn check_health(&self, host: &Host, node: &Node) -> Result<()> {
        self.all_ailments(host, node).await?.summary().map_or(Ok(()), |why| Err(StepError::Wait(why)))
    }

    pub(super) async fn until_healthy(&self, host: &Host) -> Result<()> {
        retry_for(SETTLE, async || self.check_health(host, &self.reach(host).await?).await).await
    }

    /// Of the user's own.
    pub(super) async fn failing_check(&self) -> Option<String> {
        self.assignment.checks.as_ref()?.failure(self.executor).await
    }
}

/// The control plane's static pods that are not ready with the config that the node has for them.
async fn outdated_pods(workload: &Workload, node: &Node, name: &str) -> Result<Vec<&'static str>> {
    let wanted: Vec<String> =
        node.resources(cosi::PODS).await?.into_iter().filter_map(|pod| Some(pod.metadata?.id)).collect();
    let mut outdated = Vec::new();
    for (component, kind) in
        cosi::STATIC_PODS.into_iter().filter(|(component, _)| wanted.iter().any(|id| id == component))
    {
        let version = config_version(node, kind, component).await?;
        let pod: Option<Pod> = workload.0.get_typed("kube-system", &format!("{component}-{name}")).await?;
        if !pod.is_some_and(|pod| is_ready(&pod) && pod.annotations().get("talos.dev/config-version") == Some(&version))
        {
            outdated.push(component);
        }
    }
    Ok(outdated)
}
