//! What Cluster API does to machines when its objects change.
//!
//! Judged from the objects rather than the spec, so that templates and `objectPatches` count too.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::machines::is_replaced_on_delete;
use super::{CONTROL_PLANE, DEPLOYMENT, OLD_CORE_API};
use crate::backend::Rendered;
use crate::diagnostic::Diagnostic;
use crate::model::spec::Autoscale;
use crate::model::{Effect, Impact, Object, Release, Size};

/// Changing any of these starts a rolling replacement.
const REPLACING: [&str; 9] = [
    "/spec/version",
    "/spec/infrastructureTemplate/name",
    "/spec/infrastructureTemplate/kind",
    "/spec/controlPlaneConfig",
    "/spec/rollout/after",
    "/spec/template/spec/version",
    "/spec/template/spec/bootstrap",
    "/spec/template/spec/infrastructureRef",
    "/spec/template/spec/failureDomain",
];

pub fn autoscale(manifest: &Json) -> Option<Autoscale> {
    let bound = |name: &str| -> Option<u32> {
        manifest["metadata"]["annotations"][format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{name}-size")]
            .as_str()?
            .parse()
            .ok()
    };
    Some(Autoscale { min: bound("min")?, max: bound("max")? })
}

pub fn size(manifest: &Json) -> Option<Size> {
    match manifest["spec"]["replicas"].as_u64() {
        Some(replicas) => replicas.try_into().ok().map(Size::Fixed),
        // Left out, a pool's size is handed over as it is, but a control plane's falls to its default.
        None if manifest["kind"] == CONTROL_PLANE => Some(Size::Fixed(1)),
        None => autoscale(manifest).map(Size::Autoscaled),
    }
}

pub fn effects(old: &Release, new: &Release) -> Vec<Effect> {
    let is_holder = |kind: &str| matches!(kind, CONTROL_PLANE | DEPLOYMENT | "MachinePool" | "MachineSet");
    let holders = old.all_objects().filter(|object| is_holder(&object.id().kind));
    holders.flat_map(|before| effects_on(before, new.all_objects().find(|after| after.id() == before.id()))).collect()
}

/// `effects` has found nothing, so a pool has not shrunk, and one with a new template has no machines.
pub fn is_harmless(kind: &str, keys: &[&str]) -> bool {
    kind == DEPLOYMENT && matches!(keys, ["spec", "replicas" | "template", ..])
}

/// For each scope whose machines this change replaces, and whose controller leaves that to a person.
pub fn replaced_by_hand(old: &Release, new: &Release, rendered: &Rendered) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for holder in new.objects.iter().filter(|object| is_replaced_on_delete(object.manifest())) {
        let Some(before) = old.objects.iter().find(|before| before.id() == holder.id()) else { continue };
        if effects_on(before, Some(holder)).iter().any(|effect| effect.impact == Impact::Replace) {
            let scope = holder.scope();
            let message =
                format!("{scope} has the strategy OnDelete, so its machines are replaced only when you delete them");
            let warning = Diagnostic::warning(rendered.cluster.scope(&scope).at(), message);
            warnings.push(warning.help("the rollout waits for that, and `varve status` names the next one"));
        }
    }
    warnings
}

/// So that moving to another API version is no change.
fn comparable(object: &Object) -> Cow<'_, Json> {
    let mut manifest = Cow::Borrowed(object.manifest());
    if manifest["apiVersion"] == OLD_CORE_API {
        super::convert::modernise(manifest.to_mut());
    }
    manifest
}

fn effects_on(before: &Object, after: Option<&Object>) -> Vec<Effect> {
    let effect = |impact: Impact, machines: Option<u32>| Effect { scope: before.scope(), impact, machines };
    let fixed = |size: Option<Size>| if let Some(Size::Fixed(replicas)) = size { Some(replicas) } else { None };
    let (old, old_size) = (comparable(before), size(before.manifest()));
    let Some(new) = after.map(comparable) else { return vec![effect(Impact::Remove, fixed(old_size))] };
    let new_size = size(&new);
    let counts = fixed(old_size).zip(fixed(new_size));

    let mut effects = Vec::new();
    // Taking a pool back from its autoscaler is refused if it would shrink it.
    let is_taken_back = matches!((old_size, new_size), (Some(Size::Autoscaled(_)), Some(Size::Fixed(_))));
    if !is_taken_back && old_size.zip(new_size).is_some_and(|(old, new)| new.largest() < old.largest()) {
        effects.push(effect(Impact::Remove, counts.map(|(old, new)| old - new)));
    }
    let staying = counts.map(|(old, new)| old.min(new));
    let differs = |pointer: &str| old.pointer(pointer) != new.pointer(pointer);
    if staying == Some(0) {
        return effects;
    } else if REPLACING.into_iter().any(differs) {
        effects.push(effect(Impact::Replace, staying));
    } else if differs("/spec/template/spec") {
        effects.push(effect(Impact::InPlace, staying));
    }
    effects
}
