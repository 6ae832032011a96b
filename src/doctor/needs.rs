//! From rendered clusters to what they need.

use std::collections::{BTreeMap, BTreeSet};

use super::access::{self, Access, Resource};
use super::controllers::Provider;
use super::credentials::{self, Credentials};
use crate::backend::{Member, Rendered};
use crate::model::{Kind, Object, ObjectId, Release};

/// Each need, with the clusters that have it.
pub type Wanted<T> = BTreeMap<T, BTreeSet<String>>;

#[derive(Default)]
pub struct Needs {
    pub(super) invalid: BTreeSet<String>,
    pub(super) kinds: Wanted<Kind>,
    pub(super) providers: Wanted<Provider>,
    pub(super) credentials: Wanted<Credentials>,
    /// By whether the clusters name credentials of their own.
    pub(super) on_proxmox: Wanted<bool>,
    pub access: BTreeMap<Resource, Access>,
}

fn want<T: Ord>(wanted: &mut Wanted<T>, need: T, cluster: &str) {
    wanted.entry(need).or_default().insert(cluster.to_owned());
}

impl Needs {
    pub fn of(members: &[&Member], system_namespace: &str, is_read_only: bool) -> Self {
        let mut needs = Self::default();
        for member in members {
            match member.rendered.as_deref() {
                Some(rendered) => needs.add(member.name(), rendered, system_namespace),
                None => needs.invalid.extend([member.name().to_owned()]),
            }
        }
        if is_read_only {
            access::keep_reads(&mut needs.access);
        }
        needs
    }

    fn add(&mut self, cluster: &str, rendered: &Rendered, system_namespace: &str) {
        let release = &rendered.release;
        for kind in kinds_of(release) {
            if let Some(provider) = Provider::of(&kind) {
                want(&mut self.providers, provider, cluster);
            }
            want(&mut self.kinds, kind, cluster);
        }
        for credentials in credentials::of(rendered) {
            want(&mut self.credentials, credentials, cluster);
        }
        for object in release.objects.iter().filter(|object| object.id().kind == "ProxmoxCluster") {
            want(&mut self.on_proxmox, object.manifest()["spec"]["credentialsRef"].is_object(), cluster);
        }
        access::add(&mut self.access, cluster, rendered, system_namespace);
    }

    /// The kinds to ask the management cluster about.
    pub fn kinds(&self) -> BTreeSet<&Kind> {
        self.kinds.keys().chain(self.access.keys().map(|resource| &resource.kind)).collect()
    }

    /// The objects to read.
    pub fn objects(&self) -> BTreeSet<(&Kind, &ObjectId)> {
        let provided = self.credentials.keys().filter(|credentials| credentials.rendered_keys.is_none());
        provided.map(|credentials| (&credentials.kind, &credentials.id)).collect()
    }
}

/// Those that it renders, and those that controllers make from them.
fn kinds_of(release: &Release) -> BTreeSet<Kind> {
    let mut kinds = BTreeSet::from([Kind::new("varve.dev/v1alpha1", "ManagedCluster")]);
    for kind in release.objects.iter().map(Object::kind) {
        let sibling = |name: &str| Kind::new(&kind.api_version, name);
        match kind.kind.as_str() {
            "MachineDeployment" => kinds.extend(["MachineSet", "Machine"].map(sibling)),
            "TalosControlPlane" => kinds.extend([Kind::new("bootstrap.cluster.x-k8s.io/v1alpha3", "TalosConfig")]),
            "ProxmoxCluster" => kinds.extend([Kind::new("ipam.cluster.x-k8s.io/v1alpha2", "InClusterIPPool")]),
            _ => {}
        }
        kinds.insert(kind);
    }
    let is_defined_here = |kind: &Kind| {
        release.objects.iter().any(|crd| crd.id().is_crd() && crd.manifest()["spec"]["names"]["kind"] == kind.kind)
    };
    kinds.retain(|kind| !kind.group().is_empty() && !is_defined_here(kind));
    kinds
}
