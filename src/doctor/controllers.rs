//! Whether the controllers that serve the clusters' kinds are up.

use serde_json::Value as Json;

use super::credentials::has_entry;
use super::{Check, Finding, Needs, Observed, Verdict};
use crate::backend::{Controller, PROXMOX_VARIABLES, controller_of};
use crate::model::{Kind, LiveObject, ObjectId};

const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Provider {
    Known(&'static Controller),
    /// An infrastructure provider that is known only by its cluster's kind, without `Cluster`.
    Other(String),
}

impl Provider {
    pub(super) fn of(kind: &Kind) -> Option<Self> {
        match (controller_of(kind), kind.group()) {
            (Some(controller), _) => Some(Self::Known(controller)),
            (None, "infrastructure.cluster.x-k8s.io") => {
                Some(Self::Other(kind.kind.strip_suffix("Cluster")?.to_owned()))
            }
            (None, _) => None,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Known(controller) => controller.name.to_owned(),
            Self::Other(name) => format!("the {name} infrastructure provider"),
        }
    }

    fn short_name(&self) -> String {
        match self {
            Self::Known(controller) => controller.label.unwrap_or(controller.image).to_owned(),
            Self::Other(name) => format!("infrastructure-{}", name.to_lowercase()),
        }
    }

    fn runs_in(&self, deployment: &LiveObject) -> bool {
        let has_image = |image: &str| {
            containers(deployment).any(|container| container["image"].as_str().is_some_and(|name| name.contains(image)))
        };
        deployment.label(PROVIDER_LABEL) == Some(&self.short_name())
            || matches!(self, Self::Known(controller) if has_image(controller.image))
    }
}

fn containers(deployment: &LiveObject) -> impl Iterator<Item = &Json> {
    deployment["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten()
}

pub(super) fn checks(needs: &Needs, observed: &Observed) -> Vec<Check> {
    let mut checks = Vec::new();
    for (provider, clusters) in &needs.providers {
        checks.push(Check::new(format!("controller/{}", provider.short_name()), judge(provider, observed), clusters));
    }
    for (has_own, clusters) in &needs.on_proxmox {
        let name = if *has_own { "credentials/proxmox-cluster" } else { "credentials/proxmox-provider" };
        checks.extend(judge_proxmox(*has_own, observed).map(|finding| Check::new(name.into(), finding, clusters)));
    }
    checks
}

fn judge(provider: &Provider, observed: &Observed) -> Finding {
    let name = provider.name();
    let deployments = match &observed.deployments {
        Ok(deployments) => deployments,
        Err(why) => {
            return (
                Verdict::Unknown,
                format!("cannot look for {name}: {why}; run this as someone who may list Deployments"),
            );
        }
    };
    let own: Vec<&LiveObject> = deployments.iter().filter(|deployment| provider.runs_in(deployment)).collect();
    if let Some(up) = own.iter().find(|deployment| deployment["status"]["availableReplicas"].as_u64() > Some(0)) {
        return (Verdict::Passed, format!("{} is available", up.id()));
    }
    match (own.first().map(|deployment| deployment.id()), provider) {
        (Some(id), _) => {
            let command = format!("kubectl describe deployment --namespace {} {}", id.namespace, id.name);
            (Verdict::Failed, format!("{name} has no available pod; `{command}` shows why"))
        }
        (None, Provider::Known(_)) => (Verdict::Failed, format!("no Deployment runs {name}; install it")),
        (None, Provider::Other(_)) => {
            let label = provider.short_name();
            (
                Verdict::Unknown,
                format!("no Deployment has the label {PROVIDER_LABEL}={label}; see for yourself that {name} runs"),
            )
        }
    }
}

/// The entries of the Proxmox provider's environment that hold its own credentials.
fn proxmox_variables(deployments: &[LiveObject]) -> Vec<(&LiveObject, &Json)> {
    let provider = Provider::of(&Kind::new("infrastructure.cluster.x-k8s.io/v1alpha2", "ProxmoxCluster"));
    let deployment =
        deployments.iter().find(|deployment| provider.as_ref().is_some_and(|provider| provider.runs_in(deployment)));
    let Some(deployment) = deployment else { return Vec::new() };
    let variables = containers(deployment).filter_map(|container| container["env"].as_array()).flatten();
    let credentials = variables.filter(|variable| PROXMOX_VARIABLES.iter().any(|name| variable["name"] == *name));
    credentials.map(|variable| (deployment, variable)).collect()
}

/// The Secret and the key that a variable is read from.
fn source<'a>(deployment: &LiveObject, variable: &'a Json) -> Option<(ObjectId, &'a str)> {
    let reference = &variable["valueFrom"]["secretKeyRef"];
    Some((ObjectId::secret(&deployment.id().namespace, reference["name"].as_str()?), reference["key"].as_str()?))
}

/// The Secrets that hold the Proxmox provider's own credentials.
pub fn proxmox_secrets(deployments: &[LiveObject]) -> Vec<ObjectId> {
    let variables = proxmox_variables(deployments).into_iter();
    variables.filter_map(|(deployment, variable)| Some(source(deployment, variable)?.0)).collect()
}

/// A provider with credentials of its own reads no cluster's. Absent where its Deployment does not show them.
fn judge_proxmox(clusters_have_own: bool, observed: &Observed) -> Option<Finding> {
    let variables = proxmox_variables(observed.deployments.as_ref().ok()?);
    let provider = variables.first()?.0.id();
    let mut given = 0;
    for (deployment, variable) in variables {
        let is_given = match source(deployment, variable) {
            None => variable["value"].as_str().is_some_and(|value| !value.is_empty()),
            Some((secret, key)) => match observed.objects.get(&secret)? {
                Ok(found) => found.as_ref().is_some_and(|found| has_entry(found, key)),
                Err(why) => return Some((Verdict::Unknown, format!("cannot read {secret}: {why}"))),
            },
        };
        given += usize::from(is_given);
    }
    let all = PROXMOX_VARIABLES.join(", ");
    Some(match (clusters_have_own, given == PROXMOX_VARIABLES.len()) {
        (true, false) => (Verdict::Passed, "the provider reads each cluster's own credentials".into()),
        (false, true) => {
            (Verdict::Passed, "the provider has credentials; it verifies TLS only with --proxmox-insecure=false".into())
        }
        (true, true) => (
            Verdict::Failed,
            format!(
                "{provider} has credentials of its own, so it ignores these clusters' and asks its own server; empty its {all}"
            ),
        ),
        (false, false) => (
            Verdict::Failed,
            format!(
                "neither these clusters nor {provider} have credentials; set `infrastructure.credentials`, or the provider's {all}"
            ),
        ),
    })
}
