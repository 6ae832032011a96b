//! What a cluster is to become next. That is git's spec, unless the cluster is on a route or takes an urgent fix.

use serde_json::Value as Json;

use super::urgent;
use crate::backend::{self, Rendered};
use crate::model::config::Config;
use crate::model::rollout::{Approval, Rollout, digest_of_part};
use crate::model::{Live, Release, digest};
use crate::plan::route::{self, Stop};

pub struct Goal<'a> {
    pub step: &'a Rendered,
    /// The rest of its route. The last is git's own spec.
    pub later: Vec<&'a Rendered>,
    /// The settings that a person has asked to release ahead of the rest.
    pub only: Vec<String>,
    /// Why those cannot be had alone. Nothing is released then.
    pub inseparable: Option<String>,
}

/// What `varve approve --only` binds to, so that no later commit rides along.
pub fn digest_of_whole(in_git: &Rendered, rollout: Option<&Rollout>) -> String {
    digest(&(rollout.map(|rollout| rollout.serial), in_git.release.digest()), 16)
}

impl<'a> Goal<'a> {
    pub fn direct(step: &'a Rendered) -> Self {
        Self { step, later: Vec::new(), only: Vec::new(), inseparable: None }
    }

    /// For an urgent fix that is approved, or under way. It ends when git changes.
    pub fn urgent(
        in_git: &'a Rendered,
        (spec, released): (&Json, &Release),
        rollout: Option<&Rollout>,
        approval: Option<&Approval>,
    ) -> Option<Self> {
        let in_flight = rollout.filter(|rollout| rollout.is_in_flight());
        let approved = approval.filter(|approval| {
            !approval.only.is_empty()
                && approval.plan == digest_of_part(&digest_of_whole(in_git, rollout), &approval.only)
        });
        let started = in_flight.and_then(|rollout| rollout.urgent.as_ref());
        let current = started.filter(|urgent| urgent.ahead_of == in_git.release.digest());
        let only = approved.map(|approval| &approval.only).or(current.map(|urgent| &urgent.only))?.clone();
        let part = if started.is_none() && in_flight.is_some_and(|rollout| rollout.upgrade.is_some()) {
            Err("a rollout is under way, and its remaining stages would come along".into())
        } else {
            urgent::only(&only, in_git, spec, released)
        };
        Some(match part {
            Ok(step) => Self { only, ..Self::direct(step) },
            Err(why) => Self { only, inseparable: Some(why), ..Self::direct(in_git) },
        })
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
            return Self { later: route::steps_from(&step.release.facts, in_git, config), ..Self::direct(step) };
        }
        // A first release that the server never took has no machines to step through.
        if backend::live_root(released, live).is_none() {
            return Self::direct(in_git);
        }
        let start = here.raised_to(&backend::of(released.facts.backend).running(released, live));
        match route::steps(&start, in_git, config).as_deref() {
            Ok([step, later @ ..]) => Self { later: later.to_vec(), ..Self::direct(step) },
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
