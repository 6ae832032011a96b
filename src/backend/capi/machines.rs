//! The live Machines of a control plane or a pool, and which of them were made from its present spec.
//!
//! A controller's counts lag its `observedGeneration` by seconds, so only the Machines show that a rollout is over.

use serde_json::Value as Json;

use super::{CONTROL_PLANE, core_kind};
use crate::model::{CLUSTER_LABEL, Kind, Live, LiveObject, Release, Version};

pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
pub const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";

/// The kinds that are read here for a release.
pub fn kinds(release: &Release) -> Vec<Kind> {
    let mut kinds = vec![core_kind(release, "Machine"), core_kind(release, "MachineSet")];
    for object in &release.objects {
        if object.id().kind == CONTROL_PLANE && is_replaced_on_delete(object.manifest()) {
            kinds.extend([talos_config_kind(), infrastructure_kind(object.manifest())]);
        }
    }
    kinds
}

/// Whether a control plane or a deployment replaces a machine only once someone has deleted it.
pub fn is_replaced_on_delete(holder: &Json) -> bool {
    let spec = &holder["spec"];
    let strategies = [&spec["rolloutStrategy"], &spec["rollout"]["strategy"], &spec["strategy"]];
    strategies.iter().any(|strategy| strategy["type"] == "OnDelete")
}

/// Its Node is there and well. In v1beta1, `Ready` alone says nothing of the Node.
pub fn is_ready(machine: &LiveObject) -> bool {
    machine["status"]["nodeRef"].is_object()
        && machine.condition_is("Ready", "True")
        && machine.condition("NodeHealthy").is_none_or(|condition| condition["status"] == "True")
}

fn talos_config_kind() -> Kind {
    Kind::new("bootstrap.cluster.x-k8s.io/v1alpha3", "TalosConfig")
}

fn infrastructure_kind(control_plane: &Json) -> Kind {
    let template = Kind::of(&control_plane["spec"]["infrastructureTemplate"]);
    Kind::new(&template.api_version, template.kind.trim_end_matches("Template"))
}

#[derive(Default)]
pub struct Machines<'a> {
    pub current: Vec<&'a LiveObject>,
    pub outdated: Vec<&'a LiveObject>,
}

impl<'a> Machines<'a> {
    pub fn all(&self) -> impl Iterator<Item = &'a LiveObject> + use<'a, '_> {
        self.current.iter().chain(&self.outdated).copied()
    }
}

/// Those objects of one of Cluster API's kinds that belong to a cluster.
pub fn of_cluster<'a>(release: &'a Release, live: &'a Live, kind: &str, cluster: &str) -> Vec<&'a LiveObject> {
    let all = live.in_namespace(&core_kind(release, kind), &release.facts.namespace);
    all.filter(|object| object["spec"]["clusterName"] == cluster).collect()
}

pub fn of_control_plane<'a>(release: &'a Release, live: &'a Live, control_plane: &LiveObject) -> Machines<'a> {
    let cluster = control_plane.label(CLUSTER_NAME_LABEL).or(control_plane.label(CLUSTER_LABEL)).unwrap_or_default();
    let mut machines = of_cluster(release, live, "Machine", cluster);
    machines.retain(|machine| machine.label(CONTROL_PLANE_LABEL).is_some());
    let is_current = |machine: &&LiveObject| {
        let version = Version::of(&machine["spec"]["version"]);
        let has_version = version.is_none() || version == Version::of(&control_plane["spec"]["version"]);
        // Otherwise the provider compares the rest itself, and reports it together with the new generation.
        has_version && (!is_replaced_on_delete(control_plane) || has_parts_of(control_plane, machine, live))
    };
    let (current, outdated) = machines.into_iter().partition(is_current);
    Machines { current, outdated }
}

/// Whether a Machine has the control plane's machine template and config. A part that is missing proves nothing.
fn has_parts_of(control_plane: &LiveObject, machine: &LiveObject, live: &Live) -> bool {
    let namespace = machine.id().namespace;
    let part = |kind: Kind, reference: &Json| live.named(&kind, &namespace, reference["name"].as_str()?);
    let infrastructure = part(infrastructure_kind(control_plane), &machine["spec"]["infrastructureRef"]);
    let config = part(talos_config_kind(), &machine["spec"]["bootstrap"]["configRef"]);

    let spec = &control_plane["spec"];
    let template = infrastructure.and_then(|object| object.annotation("cluster.x-k8s.io/cloned-from-name"));
    template.is_none_or(|name| spec["infrastructureTemplate"]["name"] == name)
        && config.is_none_or(|config| is_same_config(&config["spec"], &spec["controlPlaneConfig"]["controlplane"]))
}

/// The provider writes an empty map or list where the other object has none.
fn is_same_config(first: &Json, second: &Json) -> bool {
    let is_empty = |value: &Json| {
        value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
    };
    let covers = |one: &Json, other: &Json| {
        one.as_object().into_iter().flatten().all(|(key, value)| is_empty(value) || other[key] == *value)
    };
    covers(first, second) && covers(second, first)
}

/// A MachineDeployment's MachineSets and Machines.
pub struct Pool<'a> {
    pub current_sets: Vec<&'a LiveObject>,
    pub outdated_sets: Vec<&'a LiveObject>,
    pub machines: Machines<'a>,
}

pub fn of_pool<'a>(release: &'a Release, live: &'a Live, deployment: &LiveObject) -> Pool<'a> {
    let name = deployment.id().name;
    let cluster = deployment["spec"]["clusterName"].as_str().unwrap_or_default();
    let members = |kind: &str| {
        let objects = of_cluster(release, live, kind, cluster).into_iter();
        objects.filter(|object| object.label(DEPLOYMENT_LABEL) == Some(&name) || is_owned_by(object, deployment))
    };
    let (current_sets, outdated_sets): (Vec<_>, _) =
        members("MachineSet").partition(|set| is_up_to_date(set, deployment));
    let is_current = |machine: &&LiveObject| current_sets.iter().any(|set| is_owned_by(machine, set));
    let (current, outdated) = members("Machine").partition(is_current);
    Pool { current_sets, outdated_sets, machines: Machines { current, outdated } }
}

fn is_owned_by(object: &LiveObject, owner: &LiveObject) -> bool {
    let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|reference| reference["uid"] == owner.uid())
}

/// By the fields for which Cluster API replaces machines. It changes the others in place.
fn is_up_to_date(set: &LiveObject, deployment: &LiveObject) -> bool {
    const FIELDS: [&str; 7] = [
        "/version",
        "/failureDomain",
        "/infrastructureRef/kind",
        "/infrastructureRef/name",
        "/bootstrap/configRef/kind",
        "/bootstrap/configRef/name",
        "/bootstrap/dataSecretName",
    ];
    let (has, wanted) = (&set["spec"]["template"]["spec"], &deployment["spec"]["template"]["spec"]);
    FIELDS.iter().all(|field| has.pointer(field) == wanted.pointer(field))
}
