//! Git against git: which clusters a commit changes, because of which lines, and to what effect.

mod attribute;
mod baseline;
mod edits;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

pub use baseline::{Commit, wants_older};

use super::{Change, refusal};
use crate::backend::{Fleet, Member, Rendered, Running};
use crate::diagnostic::{Diagnostic, Problems, Span};
use crate::model::{Cause, Effect, Facts, Impact, Scope, Selector};
use crate::source::Snapshot;
use attribute::Held;
use baseline::{Baseline, baseline};
use edits::Edits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Changed,
    Added,
    Orphaned,
    /// An edit reached it, but an override or a lock won.
    Held,
}

pub struct ClusterPreview<'a> {
    pub name: &'a str,
    pub verdict: Verdict,
    pub old: Option<&'a Rendered>,
    pub new: Option<&'a Rendered>,
    pub change: Option<Change>,
    pub causes: Vec<Arc<Cause>>,
    pub held: Vec<Held>,
    /// Why the daemon would not make this change.
    pub refusals: Vec<Diagnostic>,
}

impl ClusterPreview<'_> {
    pub fn effects(&self) -> &[Effect] {
        self.change.as_ref().map_or(&[], |change| &change.effects)
    }

    pub fn impact(&self) -> (Impact, Option<u32>) {
        Effect::total(self.effects())
    }
}

#[derive(Default)]
pub struct Preview<'a> {
    pub clusters: Vec<ClusterPreview<'a>>,
    /// The head's errors, refused changes, and warnings that are new or about this change.
    pub problems: Problems,
    /// Clusters that the base could not render and the head can.
    pub repaired: usize,
}

impl<'a> Preview<'a> {
    /// `history` is the base, then as many of its ancestors as [`wants_older`] asked for.
    /// `review` is what validating the head found.
    pub fn new(
        history: &'a [Commit],
        snapshot: &Snapshot,
        head: &'a Fleet,
        review: &Problems,
        selector: &Selector,
    ) -> Self {
        let edits: Vec<Edits<'_>> = history.iter().map(|commit| Edits::new(&commit.snapshot, snapshot)).collect();
        let old_members =
            history.iter().filter_map(|commit| commit.fleet.as_ref()).take(1).flat_map(|fleet| &fleet.members);
        let names: BTreeSet<&str> = head.members.iter().chain(old_members).map(Member::name).collect();
        let baselines: Vec<(&str, Baseline<'_>)> =
            names.into_iter().map(|name| (name, baseline(name, history, head))).collect();
        let orphans: Vec<(&str, &Facts)> = (baselines.iter())
            .filter_map(|(name, baseline)| Some((*name, baseline.known()?)))
            .filter(|(name, (_, member, _))| head.get(name).is_none() && !head.may_hide(&member.entry.file))
            .map(|(name, (_, _, rendered))| (name, &rendered.release.facts))
            .collect();

        let is_selected = |name: &str, baseline: &Baseline<'_>| {
            head.get(name)
                .or(baseline.known().map(|(_, member, _)| member))
                .is_some_and(|member| member.is_selected(selector))
        };
        let selected = baselines.par_iter().filter(|(name, baseline)| is_selected(name, baseline));
        let results: Vec<_> = selected
            .map(|(name, baseline)| (*name, baseline, cluster(name, baseline, head, &orphans, &edits)))
            .collect();

        let mut preview = Self::default();
        for problem in review
            .iter()
            .filter(|problem| problem.diagnostic.is_error() || edits[0].touches(&problem.diagnostic.span.file))
        {
            preview.problems.add(problem.diagnostic.clone());
            problem.clusters.iter().for_each(|name| preview.problems.add_for(name, problem.diagnostic.clone()));
        }
        for (name, baseline, (cluster, warnings)) in results {
            let is_valid = head.get(name).is_some_and(|member| member.rendered.is_some());
            preview.repaired += usize::from(
                is_valid && !matches!(baseline, Baseline::Absent { depth: 0 } | Baseline::Known { depth: 0, .. }),
            );
            let refusals = cluster.iter().flat_map(|cluster| cluster.refusals.iter().cloned());
            refusals.chain(warnings).for_each(|diagnostic| preview.problems.add_for(name, diagnostic));
            preview.clusters.extend(cluster);
        }
        preview.problems.drop_warnings_that_are_errors();
        preview
    }
}

fn cluster<'a>(
    name: &'a str,
    baseline: &Baseline<'a>,
    head: &'a Fleet,
    orphans: &[(&str, &Facts)],
    edits: &[Edits<'_>],
) -> (Option<ClusterPreview<'a>>, Vec<Diagnostic>) {
    let old = baseline.known();
    let blank = |verdict: Verdict, new: Option<&'a Rendered>| ClusterPreview {
        name,
        verdict,
        old: old.map(|(_, _, old)| old),
        new,
        change: None,
        causes: Vec::new(),
        held: Vec::new(),
        refusals: Vec::new(),
    };
    let whole_file = |member: &Member| {
        vec![Arc::new(Cause {
            file: member.entry.file.to_string(),
            line: 1,
            path: String::new(),
            old: None,
            new: None,
        })]
    };
    let Some((member, new)) = head.get(name).and_then(|member| Some((member, member.rendered.as_ref()?))) else {
        let Some((_, member, _)) = old.filter(|_| orphans.iter().any(|(orphan, _)| *orphan == name)) else {
            return (None, Vec::new());
        };
        let warning = Diagnostic::warning(
            &Span::file(&member.entry.file),
            format!("cluster `{name}` leaves the inventory, and keeps running as an orphan"),
        );
        return (Some(ClusterPreview { causes: whole_file(member), ..blank(Verdict::Orphaned, None) }), vec![warning]);
    };

    let old_release = old.map(|(_, _, old)| &old.release);
    let change = Change::between(old_release, new);
    let mut warnings = change.warnings.clone();
    let mut refusals = Vec::new();
    let is_changed = old_release != Some(&new.release);
    if is_changed {
        refusals = refusal::refusals(old_release, new, &head.settings.config, &Running::default());
    }
    let Some((depth, old_member, old_rendered)) = old else {
        refusals.extend(refusal::probable_rename(new, orphans.iter().copied()));
        if matches!(baseline, Baseline::Unknown) {
            let message = "no recent commit of the base renders this cluster, so it is shown as new; if it runs, its impact is unknown";
            warnings.push(Diagnostic::warning(&Span::file(&head.settings.file), message));
        }
        return (
            Some(ClusterPreview {
                change: Some(change),
                causes: whole_file(member),
                refusals,
                ..blank(Verdict::Added, Some(new))
            }),
            warnings,
        );
    };
    warnings.extend(unseen_by_git(old_rendered, new, &change));
    let is_changed = !change.objects.is_empty() || !refusals.is_empty();
    let edits = edits[depth].reaching(&old_member.entry, &member.entry, &head.settings.file);
    let (causes, held) = attribute::attribute(&edits, old_rendered, new, is_changed);
    let preview = match (is_changed, held.is_empty()) {
        (true, _) => {
            Some(ClusterPreview { change: Some(change), causes, held, refusals, ..blank(Verdict::Changed, Some(new)) })
        }
        (false, false) => Some(ClusterPreview {
            causes: held.iter().map(|held| held.cause.clone()).collect(),
            held,
            ..blank(Verdict::Held, Some(new))
        }),
        (false, true) => None,
    };
    (preview, warnings)
}

/// Consequences that depend on what is running, which two commits cannot show.
fn unseen_by_git(old: &Rendered, new: &Rendered, change: &Change) -> Vec<Diagnostic> {
    let (before, after, tree) = (&old.cluster.spec, &new.cluster.spec, &new.cluster.tree);
    let mut warnings = Vec::new();
    for (name, _) in after.pools.iter().filter(|(name, pool)| pool.remove && !before.pools.contains_key(*name)) {
        let message =
            format!("wherever pool `{name}` was kept running after it left the inventory, this deletes its machines");
        warnings.push(Diagnostic::warning(tree.nearest(&["pools", name, "remove"]).at(), message));
    }
    let paused_at = || tree.get("paused").or(old.cluster.tree.get("paused")).unwrap_or(tree).at();
    if before.paused && !after.paused {
        warnings.push(Diagnostic::warning(
            paused_at(),
            "this ends a pause, and so also releases every change made during it",
        ));
    } else if after.paused && !change.objects.is_empty() {
        warnings.push(Diagnostic::warning(paused_at(), "the change waits until this pause ends"));
    }
    for (scope, group) in &new.release.facts.groups {
        let Some((was, is)) =
            before.refined(scope).zip(after.refined(scope)).filter(|_| !matches!(scope, Scope::Node(_)))
        else {
            continue;
        };
        let image =
            |refined: &crate::model::spec::Refined| refined.machine.images.get(&group.talos.to_string()).cloned();
        if was.talos.schematic != is.talos.schematic
            && was.talos.version == is.talos.version
            && image(is).is_some()
            && image(was) == image(is)
        {
            let at = new.cluster.scope(scope).nearest(&["machine", "images", &group.talos.to_string()]).at();
            let warning = Diagnostic::warning(
                at,
                "the schematic changes and this image does not, so new machines may boot without the change",
            );
            warnings.push(
                warning.help("build an image from the new schematic; written as {id, schematic}, varve checks it"),
            );
        }
    }
    warnings
}
