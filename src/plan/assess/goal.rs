//! What a cluster is to become next. That is git's spec, unless the cluster is on a route.

use crate::backend::{self, Rendered};
use crate::model::config::Config;
use crate::model::rollout::Rollout;
use crate::model::{Live, Release};
use crate::plan::route::{self, Stop};

pub struct Goal<'a> {
    pub step: &'a Rendered,
    /// The rest of its route. The last is git's own spec.
    pub later: Vec<&'a Rendered>,
}

impl<'a> Goal<'a> {
    pub fn direct(step: &'a Rendered) -> Self {
        Self { step, later: Vec::new() }
    }

    /// Where there is no route, it is the direct step, which is then refused.
    pub fn toward(
        in_git: &'a Rendered,
        released: &Release,
        rollout: Option<&Rollout>,
        live: &Live,
        config: &Config,
    ) -> Self {
        if released.facts.kubernetes == in_git.release.facts.kubernetes
            && released.facts.groups == in_git.release.facts.groups
        {
            return Self::direct(in_git);
        }
        let here = Stop::of(&released.facts, in_git);
        if let Some(step) = unfinished_step(in_git, &here, rollout) {
            return Self { step, later: route::steps_from(&step.release.facts, in_git, config) };
        }
        // A first release that the server never took has no machines to step through.
        if backend::live_root(released, live).is_none() {
            return Self::direct(in_git);
        }
        let start = here.raised_to(&backend::of(released.facts.backend).running(released, live));
        match route::steps(&start, in_git, config).as_deref() {
            Ok([step, later @ ..]) => Self { step, later: later.to_vec() },
            _ => Self::direct(in_git),
        }
    }
}

/// A cluster stays at a step of its route until that has finished. Other edits, such as a fix, reach it there.
fn unfinished_step<'a>(in_git: &'a Rendered, here: &Stop, rollout: Option<&Rollout>) -> Option<&'a Rendered> {
    let rollout = rollout.filter(|rollout| rollout.is_in_flight() && rollout.route.is_some())?;
    if !here.is_on_the_way_to(in_git) {
        return None;
    }
    let start = rollout.upgrade.as_ref().map_or(here.clone(), |upgrade| Stop::of(&upgrade.from, in_git));
    route::at(&here.with_patches_of(in_git, &start), in_git).or_else(|_| route::at(here, in_git)).ok()
}
