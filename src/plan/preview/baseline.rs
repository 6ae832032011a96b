//! What the daemon most likely released for a cluster before this change.
//!
//! That is the base, unless the base was broken or refused for the cluster. Then the daemon stayed at an
//! earlier commit, and the repair releases everything since.

use crate::backend::{Fleet, Member, Rendered, Running};
use crate::plan::refusal::refusals;
use crate::source::Snapshot;

pub struct Commit {
    pub snapshot: Snapshot,
    /// Absent when `varve.yaml` is broken or not there.
    pub fleet: Option<Fleet>,
}

impl Commit {
    pub fn render(snapshot: Snapshot) -> Self {
        Self { fleet: Fleet::render(&snapshot).ok(), snapshot }
    }
}

/// `depth` counts commits back from the base.
pub enum Baseline<'a> {
    Known { depth: usize, member: &'a Member, rendered: &'a Rendered },
    Absent { depth: usize },
    Unknown,
}

impl<'a> Baseline<'a> {
    pub fn known(&self) -> Option<(usize, &'a Member, &'a Rendered)> {
        if let Self::Known { depth, member, rendered } = self { Some((*depth, member, rendered)) } else { None }
    }
}

/// The cluster in the first commit from `start` that can tell.
fn search<'a>(name: &str, history: &'a [Commit], start: usize, head: &Fleet) -> Baseline<'a> {
    let file = head.get(name).map_or("", |member| &member.entry.file);
    for (depth, commit) in history.iter().enumerate().skip(start) {
        match commit.fleet.as_ref().map(|fleet| (fleet, fleet.get(name))) {
            Some((_, Some(member @ Member { rendered: Some(rendered), .. }))) => {
                return Baseline::Known { depth, member, rendered };
            }
            Some((fleet, None)) if !fleet.may_hide(file) => return Baseline::Absent { depth },
            None if commit.snapshot.list("clusters").0.is_empty() => return Baseline::Absent { depth },
            _ => {}
        }
    }
    Baseline::Unknown
}

/// The baseline, and whether an older commit could still change the answer.
fn judge<'a>(name: &str, history: &'a [Commit], head: &Fleet) -> (Baseline<'a>, bool) {
    let nearest = search(name, history, 0, head);
    let is_refused = |old: &Rendered, new: &Rendered| {
        old.release.facts != new.release.facts
            && !refusals(Some(&old.release), new, &head.settings.config, &Running::default()).is_empty()
    };
    let (Some((mut depth, _, base)), Some(new)) =
        (nearest.known(), head.get(name).and_then(|member| member.rendered.as_ref()))
    else {
        let is_open =
            matches!(nearest, Baseline::Unknown) && head.get(name).is_none_or(|member| member.rendered.is_some());
        return (nearest, is_open);
    };
    // What looks like a refused change may be taking one back.
    while is_refused(base, new) {
        match search(name, history, depth + 1, head) {
            Baseline::Known { depth: older, rendered, .. } if rendered.release.facts == base.release.facts => {
                depth = older
            }
            earlier @ Baseline::Known { rendered, .. } if is_refused(rendered, base) => return (earlier, false),
            Baseline::Unknown => return (nearest, true),
            _ => break,
        }
    }
    (nearest, false)
}

pub fn baseline<'a>(name: &str, history: &'a [Commit], head: &Fleet) -> Baseline<'a> {
    judge(name, history, head).0
}

pub fn wants_older(history: &[Commit], head: &Fleet) -> bool {
    let base = history.iter().find_map(|commit| commit.fleet.as_ref()).into_iter().flat_map(|fleet| &fleet.members);
    head.members.iter().chain(base).any(|member| judge(member.name(), history, head).1)
}
