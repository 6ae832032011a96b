//! Routes: how one edit takes a cluster across several minor versions. Each step is git's spec at other versions, and
//! is released like any change.

mod stops;
mod tree;

#[cfg(test)]
mod tests;

pub use stops::Stop;

use super::Change;
use super::rollout::upgrade::first_upgrade;
use crate::backend::Rendered;
use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::operation::Step;
use crate::model::spec::Spec;
use crate::model::{Effect, Facts, Release, Scope, Version, Versions, digest};

/// What to release, in order, to get from `start` to `target`, which is the last.
pub fn steps<'a>(start: &Stop, target: &'a Rendered, config: &Config) -> Result<Vec<&'a Rendered>, Vec<Diagnostic>> {
    let mut steps = Vec::new();
    for stop in stops::between(start, target, config)? {
        steps.push(at(&stop, target)?);
    }
    steps.push(target);
    Ok(steps)
}

/// The same from a release that runs. Without a route it is the one step that is refused.
pub fn steps_from<'a>(old: &Facts, target: &'a Rendered, config: &Config) -> Vec<&'a Rendered> {
    steps(&Stop::of(old, target), target, config).unwrap_or_else(|_| vec![target])
}

/// `target`, rendered at other versions.
pub fn at<'a>(stop: &Stop, target: &'a Rendered) -> Result<&'a Rendered, Vec<Diagnostic>> {
    if *stop == Stop::of(&target.release.facts, target) {
        return Ok(target);
    }
    let on_the_way = |error: &Diagnostic| Diagnostic {
        message: format!("{}, in a step of its route", error.message),
        ..error.clone()
    };
    let variant = target.variant(format!("{stop:?}"), |_| tree::at(stop, target));
    variant.as_ref().map_err(|errors| errors.iter().map(on_the_way).collect())
}

/// Whether routes to the two would go through the same steps. A version or an image that is added for a step renders
/// nothing, and yet may let a refused change go.
pub fn are_alike(old: &Rendered, new: &Rendered) -> bool {
    let (was, is) = (&old.cluster.spec, &new.cluster.spec);
    let image_of = |spec: &Spec, scope: &Scope, version: &Version| {
        spec.refined(scope).map_or(&spec.machine, |refined| &refined.machine).images.get(&version.to_string()).cloned()
    };
    let has_same_images =
        |version| is.machine_scopes().iter().all(|scope| image_of(was, scope, version) == image_of(is, scope, version));
    was.upgrades.via == is.upgrades.via && is.upgrades.via.talos.iter().all(has_same_images)
}

pub fn versions_of(steps: &[&Rendered]) -> Vec<Versions> {
    steps.iter().filter_map(|step| step.release.facts.versions()).collect()
}

/// Covers every object of every step.
pub fn digest_of<'a>(steps: impl IntoIterator<Item = &'a &'a Rendered>) -> String {
    digest(&steps.into_iter().map(|step| step.release.digest()).collect::<Vec<_>>(), 16)
}

/// One step, as it goes once all before it have finished.
#[derive(Clone)]
pub struct Leg {
    /// Absent for what has no machines.
    pub versions: Option<Versions>,
    pub effects: Vec<Effect>,
    pub stages: Vec<Scope>,
    /// What runs as an operation.
    pub steps: Vec<Step>,
    /// What may go wrong in it. A person must accept these.
    pub warnings: Vec<Diagnostic>,
}

impl Leg {
    pub fn new(old: &Facts, to: &Rendered, effects: Vec<Effect>, config: &Config) -> Self {
        let next = first_upgrade(old, to, &effects, config);
        let (stages, steps) = next.upgrade.map(|upgrade| (upgrade.stages, upgrade.steps)).unwrap_or_default();
        let stages = last_of_batches(&stages, &to.cluster.spec);
        Self { versions: to.release.facts.versions(), effects, stages, steps, warnings: next.warnings }
    }
}

/// Stages that run at the same time take as long as one.
pub fn last_of_batches(stages: &[Scope], spec: &Spec) -> Vec<Scope> {
    spec.batches(stages).into_iter().filter_map(<[Scope]>::last).cloned().collect()
}

pub fn legs(old: &Release, steps: &[&Rendered], config: &Config) -> Vec<Leg> {
    let (mut legs, mut last) = (Vec::new(), None);
    for step in steps {
        let before = last.as_ref().unwrap_or(old);
        let change = Change::between(Some(before), step);
        legs.push(Leg::new(&before.facts, step, change.effects, config));
        last = Some(change.release);
    }
    legs
}

/// `first`, and then the effects of the later legs. A machine counts once for each time that it is affected.
pub fn total_effects(first: &[Effect], later: &[Leg]) -> Vec<Effect> {
    let mut all = first.to_vec();
    for effect in later.iter().flat_map(|leg| &leg.effects) {
        match all.iter_mut().find(|known| known.scope == effect.scope && known.impact == effect.impact) {
            Some(known) => known.machines = known.machines.zip(effect.machines).map(|(so_far, more)| so_far + more),
            None => all.push(effect.clone()),
        }
    }
    all
}
