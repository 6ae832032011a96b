//! The order of a Cluster API upgrade, and the part of a change that need not wait for it.

use serde_json::json;

use super::impact::size;
use crate::backend::{Rendered, UpgradePlan};
use crate::model::spec::Autoscale;
use crate::model::{Facts, ObjectRole, Release, Scope, Size};

/// The control plane, then each pool. A new machine brings both versions at once, so no machine ever runs a
/// pair other than the old or the new one.
pub fn plan_upgrade(running: &Facts, released: &Facts, rendered: &Rendered) -> UpgradePlan {
    let new = &rendered.release.facts;
    let moves = |scope: &&Scope| {
        [running, released].iter().any(|old| {
            old.kubernetes != new.kubernetes
                || old.groups.get(scope).is_some_and(|group| group.talos != new.groups[scope].talos)
        })
    };
    UpgradePlan { stages: new.groups.keys().filter(moves).cloned().collect(), ..UpgradePlan::default() }
}

/// A larger control plane changes etcd, so it waits.
pub fn scaled_up(old: &Release, new: &Release) -> Release {
    let mut release = old.clone();
    for object in release.objects.iter_mut().filter(|object| object.role() == ObjectRole::Machines) {
        let wanted = new.objects.iter().find(|wanted| wanted.id() == object.id());
        let mut manifest = object.manifest().clone();
        let larger = match (size(&manifest), wanted.and_then(|wanted| size(wanted.manifest()))) {
            (Some(Size::Fixed(old)), Some(Size::Fixed(new))) if new > old => {
                manifest["spec"]["replicas"] = json!(new);
                Size::Fixed(new)
            }
            (Some(Size::Autoscaled(old)), Some(Size::Autoscaled(new))) if new.min > old.min || new.max > old.max => {
                let bounds = Autoscale { min: old.min.max(new.min), max: old.max.max(new.max) };
                for (name, bound) in [("min", bounds.min), ("max", bounds.max)] {
                    let key = format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{name}-size");
                    manifest["metadata"]["annotations"][key] = json!(bound.to_string());
                }
                Size::Autoscaled(bounds)
            }
            _ => continue,
        };
        release.facts.groups.entry(object.scope()).and_modify(|group| group.size = Some(larger));
        *object = manifest.into();
    }
    release
}
