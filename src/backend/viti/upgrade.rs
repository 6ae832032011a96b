//! Upgrading through Viti's one-shot annotations.
//!
//! The operator removes a target that it has reached, and acts again on one that is put back or that has failed.
//! So a target is never part of the rendered object. It is set once, in the same write as a mark that says so.

use serde_json::{Value as Json, json};

use super::{annotation, current};
use crate::backend::{Rendered, Request, Running, StepOutcome, Task, UpgradePlan, live_root};
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::operation::{Action, Step, With};
use crate::model::run::StepRun;
use crate::model::{Facts, LiveObject, Scope, Version};

const MARK: &str = "varve.dev/upgrade";
const COMPONENTS: [&str; 2] = ["talos", "kubernetes"];

fn talos_of(facts: &Facts) -> Option<&Version> {
    facts.groups.get(&Scope::ControlPlane).map(|group| &group.talos)
}

/// One component at a time: Talos first, unless the new one does not support the running Kubernetes.
pub fn plan_upgrade(running: &Facts, rendered: &Rendered, config: &Config) -> UpgradePlan {
    let spec = &rendered.cluster.spec;
    let talos = Some(spec.talos.version.clone()).filter(|new| Some(new) != talos_of(running));
    let kubernetes = Some(spec.kubernetes.version.clone()).filter(|new| *new != running.kubernetes);
    let mut order = [With { talos, ..With::default() }, With { kubernetes, ..With::default() }];
    if config.unsupported(spec.talos.version.minor, running.kubernetes.minor).is_some() {
        order.reverse();
    }
    let steps = order.into_iter().filter(|with| *with != With::default());
    UpgradePlan { steps: steps.map(|with| Step { action: Action::Upgrade, with }).collect(), ..UpgradePlan::default() }
}

pub fn downgrades(old: &Facts, rendered: &Rendered, running: &Running) -> Vec<Diagnostic> {
    let new = &rendered.release.facts;
    let versions = [
        ("talos", talos_of(old), running.talos.as_ref(), talos_of(new)),
        ("kubernetes", Some(&old.kubernetes), running.kubernetes.as_ref(), Some(&new.kubernetes)),
    ];
    let refusal = |(key, released, running, to): (&str, Option<&Version>, Option<&Version>, Option<&Version>)| {
        let (from, to) = (running.or(released)?, to.filter(|to| Some(*to) != released)?);
        let at = rendered.cluster.tree.nearest(&[key, "version"]).at();
        // A Kubernetes minor never goes back on any back end, and is refused as that.
        let is_said = key == "kubernetes" && to.minor != from.minor;
        (to.precedes(from) && !is_said)
            .then(|| Diagnostic::error(at, format!("Viti cannot go back from {from} to {to}")))
    };
    versions.into_iter().filter_map(refusal).collect()
}

/// Succeeds only on the object as it was seen.
fn annotate(cluster: &LiveObject, annotations: Json) -> Request {
    let (id, version) = (cluster.id(), &cluster["metadata"]["resourceVersion"]);
    let metadata =
        json!({"name": id.name, "namespace": id.namespace, "resourceVersion": version, "annotations": annotations});
    Request::Merge(json!({"apiVersion": cluster["apiVersion"], "kind": id.kind, "metadata": metadata}))
}

pub fn drive(task: &Task<'_>, run: &mut StepRun) -> StepOutcome {
    let (component, target, spelt) = match (&task.step.with.talos, &task.step.with.kubernetes) {
        (Some(talos), _) => ("talos", talos, talos.to_string()),
        (_, Some(kubernetes)) => ("kubernetes", kubernetes, kubernetes.without_v()),
        _ => return StepOutcome::Failed("Viti cannot do this".into()),
    };
    let Some(cluster) = live_root(task.release, task.live) else {
        return task.cannot_see(&crate::backend::of(task.spec.backend).root_kind(), run);
    };
    let own = |name: &str| annotation(cluster, &format!("{component}-{name}"));
    let key = |name: &str| format!("upgrade.vitistack.io/{component}-{name}");
    let (is_asked, said) =
        (cluster.annotation(MARK) == Some(&task.key), own("message").unwrap_or("Viti is upgrading it").to_owned());
    if own("target").is_none() && current(cluster, component).as_ref() == Some(target) {
        return StepOutcome::Done(format!("the cluster runs {target}"));
    } else if !is_asked {
        let busy = COMPONENTS.into_iter().find(|other| annotation(cluster, &format!("{other}-target")).is_some());
        return match (busy, cluster["status"]["phase"].as_str()) {
            (Some(other), _) => StepOutcome::Blocked(format!(
                "someone has set upgrade.vitistack.io/{other}-target, which must finish or be removed"
            )),
            // An earlier outcome must not be taken for this one's.
            (None, Some("Ready" | "UpgradeFailed")) => StepOutcome::Start(annotate(
                cluster,
                json!({key("target"): spelt, key("status"): null, MARK: task.key}),
            )),
            (None, phase) => StepOutcome::Blocked(format!("Viti reports {}, not Ready", phase.unwrap_or("Pending"))),
        };
    }
    match (own("target"), own("status")) {
        // Left in place, the operator would try again for ever.
        (Some(_), Some("failed")) => StepOutcome::Continue(annotate(cluster, json!({key("target"): null}))),
        (Some(_), _) => StepOutcome::Working(said),
        (None, Some("failed")) => StepOutcome::Failed(said),
        (None, Some("in-progress")) => StepOutcome::Working(said),
        (None, _) => StepOutcome::Unknown(format!("its target is gone, and Viti does not report {target}")),
    }
}
