//! Upgrading Kubernetes: one component at a time, and each on one node at a time.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::Value as Json;
use tonic::Code;

use super::machine::Machine;
use super::nodes::SETTLE;
use super::{Cluster, Result, StepError, retry_for};
use crate::kube::Patch;
use crate::machineconfig::generate::{COMPONENTS, image, slot};
use crate::model::Version;
use crate::model::metal::Host;
use crate::model::spec::Role;
use crate::talos::cosi;
use crate::talos::machine::Images;

fn pod_runs(pod: &Pod, target: &Version, config_version: &str) -> bool {
    let image = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.as_deref());
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    image.is_some_and(|image| image.contains(&format!(":{target}")))
        && pod.annotations().get("talos.dev/config-version").is_some_and(|version| version == config_version)
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// A node that only lacks a CNI will never be Ready, and its kubelet runs all the same.
fn kubelet_runs(node: &Node, target: &Version) -> bool {
    let Some(status) = &node.status else { return false };
    let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
    let lacks_cni =
        ready.and_then(|ready| ready.message.as_ref()).is_some_and(|why| why.contains("NetworkPluginNotReady"));
    status.node_info.as_ref().is_some_and(|info| info.kubelet_version == target.to_string())
        && (lacks_cni || ready.is_some_and(|ready| ready.status == "True"))
}

impl Cluster<'_> {
    pub(super) async fn upgrade_kubernetes(
        &self,
        machines: &mut [Machine],
        running: &Version,
        target: &Version,
    ) -> Result<()> {
        if target.minor < running.minor || target.minor > running.minor.next() {
            return Err(StepError::Failed(format!("Kubernetes cannot go from {running} to {target}")));
        }
        let uses = |machine: &Machine, component: &str| machine.spec.config.contains(&slot(component));
        for (machine, component) in machines.iter().flat_map(|machine| COMPONENTS.map(|component| (machine, component)))
        {
            let is_stock = machine.spec.config.contains(&image(component, &slot(component)));
            if is_stock && machine.tracked.status.components.get(component) != Some(target) {
                let (host, namespace) =
                    (machine.host(), if component == "kubelet" { Images::System } else { Images::Cri });
                let pulled = self.reach(&host).await?.pull(&image(component, &target.to_string()), namespace).await;
                pulled.or_else(|error| {
                    if error.code == Code::Unimplemented { Ok(()) } else { Err(StepError::from(error).on(&host)) }
                })?;
            }
        }
        // Going back after a partial upgrade takes the kubelets first, so that none is ever ahead of an API server.
        let mut order = COMPONENTS;
        if machines
            .iter()
            .flat_map(|machine| machine.tracked.status.components.values())
            .any(|version| version.minor > target.minor)
        {
            order.reverse();
        }
        for component in order {
            for machine in machines.iter_mut() {
                self.may_start_on_a_node().await?;
                let host = machine.host();
                let changes =
                    machine.tracked.status.components.insert(component.into(), target.clone()).as_ref() != Some(target);
                if uses(machine, component) {
                    self.refresh_config(machine).await?;
                    retry_for(SETTLE * 3, async || self.check_runs(&host, component, target).await)
                        .await
                        .map_err(|error| error.on(&host))?;
                } else if changes {
                    self.save(&mut machine.tracked).await?;
                }
            }
        }
        self.apply_manifests("").await
    }

    async fn check_runs(&self, host: &Host, component: &str, target: &Version) -> Result<()> {
        let workload = self.workload().await?;
        let node = workload.node(host).await?.ok_or(StepError::Wait("it has no Node".into()))?;
        let is_there = match cosi::STATIC_PODS.iter().find(|(name, _)| *name == component) {
            Some((_, kind)) => {
                let version =
                    self.reach(host).await?.resource(*kind, component).await?.metadata.unwrap_or_default().version;
                let name = format!("{component}-{}", node.name_any());
                let pod: Option<Pod> = workload.0.get_typed("kube-system", &name).await?;
                pod.is_some_and(|pod| pod_runs(&pod, target, &version))
            }
            None if component == "kubelet" => kubelet_runs(&node, target),
            None => true,
        };
        if is_there { Ok(()) } else { Err(StepError::Wait(format!("its {component} is not ready at {target}"))) }
    }

    /// Talos creates its manifests once and never updates them, so kube-proxy, CoreDNS, Flannel and add-ons would
    /// stay old. This applies those whose names hold `wanted`.
    pub(super) async fn apply_manifests(&self, wanted: &str) -> Result<()> {
        let host = self
            .assignment
            .hosts
            .iter()
            .find(|host| host.role == Role::ControlPlane)
            .ok_or(StepError::Wait("it has no control plane".into()))?;
        let workload = self.workload().await?;
        for resource in self.reach(host).await?.resources(cosi::MANIFESTS).await? {
            let name = resource.metadata.unwrap_or_default().id;
            if !name.contains(wanted) {
                continue;
            }
            let objects: Vec<Json> =
                crate::yaml::parse_credentials(resource.spec.unwrap_or_default().yaml_spec.as_bytes())
                    .and_then(|list| serde_json::from_value(list).ok())
                    .ok_or_else(|| StepError::Failed(format!("manifest {name} is not a list of objects")))?;
            for mut object in objects {
                crate::backend::drop_nulls(&mut object);
                if object["metadata"].is_object() && object["metadata"]["namespace"].is_null() {
                    object["metadata"]["namespace"] = "default".into();
                }
                self.may_act()?;
                let applied = workload.0.patch(Patch::Apply("talos"), &object).await;
                applied
                    .map_err(|error| StepError::Wait(format!("cannot apply manifest {name}: {}", error.withheld())))?;
            }
        }
        Ok(())
    }
}
