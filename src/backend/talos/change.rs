//! What a change does to bare-metal nodes, and in which order.

use serde_json::Value as Json;

use crate::backend::{self, Rendered, UpgradePlan};
use crate::machineconfig::Config;
use crate::model::metal::{self, NEEDS_REBOOT, NO_DRIFT};
use crate::model::{Effect, Facts, Impact, Release, Scope};

/// Lowering a revision does nothing, so that reverting a commit wipes no machine.
pub fn is_replaced(old: &Json, new: &Json) -> bool {
    new["revision"].as_u64() > old["revision"].as_u64()
}

fn impact_on_node(old: &Json, new: &Json) -> Impact {
    let configs = || {
        let parse = |spec: &Json| Config::parse(spec["config"].as_str()?).ok();
        parse(old).zip(parse(new))
    };
    let drift = old["drift"].as_str().filter(|drift| *drift != NO_DRIFT && old["drift"] != new["drift"]);
    let has_new_image = ["version", "schematic"].iter().any(|key| old[key] != new[key]);
    if is_replaced(old, new) {
        Impact::Replace
    } else if has_new_image || drift.is_some_and(|drift| drift.starts_with(NEEDS_REBOOT)) {
        Impact::Reboot
    } else if old["config"] == new["config"] {
        if drift.is_some() { Impact::InPlace } else { Impact::None }
    } else if configs().is_none_or(|(old, new)| old.needs_reboot(&new)) {
        Impact::Reboot
    } else {
        Impact::InPlace
    }
}

pub fn effects(old: &Release, new: &Release) -> Vec<Effect> {
    let version =
        |release: &Release| backend::root(release).map(|root| root.manifest()["spec"]["kubernetesVersion"].clone());
    let everywhere = if version(old) == version(new) { Impact::None } else { Impact::InPlace };
    let machines = old.all_objects().filter(|object| object.id().kind == metal::MACHINE);
    let effects = machines.filter_map(|before| {
        let after = new.all_objects().find(|after| after.id() == before.id())?;
        let impact = impact_on_node(&before.manifest()["spec"], &after.manifest()["spec"]).max(everywhere);
        (impact > Impact::None).then(|| Effect { scope: before.scope(), impact, machines: Some(1) })
    });
    effects.collect()
}

/// Node by node, control planes first. Kubernetes follows, unless the new Talos does not support the old one.
pub fn plan_upgrade(
    running: &Facts,
    released: &Facts,
    rendered: &Rendered,
    config: &crate::model::config::Config,
) -> UpgradePlan {
    let (new, olds) = (&rendered.release.facts, [running, released]);
    let nodes = rendered.cluster.spec.nodes_in(None).into_iter().map(Scope::Node);
    let moves = |scope: &Scope| {
        olds.iter().any(|old| old.groups.get(scope).is_some_and(|group| group.talos != new.groups[scope].talos))
    };
    let mut stages: Vec<Scope> = nodes.filter(moves).collect();
    if olds.iter().any(|old| old.kubernetes != new.kubernetes) {
        let fits =
            new.groups.values().all(|group| config.unsupported(group.talos.minor, running.kubernetes.minor).is_none());
        stages.insert(if fits { stages.len() } else { 0 }, Scope::Cluster);
    }
    UpgradePlan { stages, ..UpgradePlan::default() }
}
