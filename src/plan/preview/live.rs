//! Correcting a preview with what the records and the live objects say, where git can only guess.

use super::growth::after_early_growth;
use super::{ClusterPreview, Preview, Verdict};
use crate::diagnostic::{Diagnostic, Span};
use crate::model::Live;
use crate::plan::{Assessment, Blocker, Planner};

impl Preview<'_> {
    /// `planner` has the head. `is_current` says that the base is the commit that the daemon follows.
    pub fn against_live(&mut self, planner: &Planner<'_>, live: &Live, is_current: bool) {
        for cluster in self.clusters.iter_mut().filter(|it| matches!(it.verdict, Verdict::Changed | Verdict::Added)) {
            let it = planner.assess(cluster.name, planner.record(cluster.name), live);
            let Some(at) = it.member.map(|member| &member.entry.name_at) else { continue };
            let is_as_base = it.released.as_ref().map(|it| &it.objects) == cluster.old.map(|old| &old.release.objects);
            let found = match is_current || is_as_base || it.released.is_none() {
                true => correct(cluster, &it, at),
                false => vec![
                    Diagnostic::warning(
                        at,
                        "what was released is not what this branch started from, so only git was consulted",
                    )
                    .help("rebase it, for a verdict on the live cluster"),
                ],
            };
            found.into_iter().for_each(|diagnostic| self.problems.add_for(cluster.name, diagnostic));
        }
        self.problems.drop_warnings_that_are_errors();
    }
}

fn correct(cluster: &mut ClusterPreview<'_>, it: &Assessment<'_>, at: &Span) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let effects = match (&it.change, &it.released) {
        (Some(change), Some(old)) if cluster.may_wait() => after_early_growth(&change.effects, old, &change.release),
        (Some(change), _) => change.effects.clone(),
        (None, _) => Vec::new(),
    };
    if it.released.is_some() && effects != cluster.effects() {
        found.push(Diagnostic::warning(
            at,
            "this is its impact on the live cluster, which differs from what git alone shows",
        ));
        cluster.set_effects(effects);
    }
    match &it.blocker {
        Some(Blocker::Refused(why)) => {
            let new: Vec<_> = why.iter().filter(|refusal| !cluster.refusals.contains(refusal)).cloned().collect();
            cluster.refusals.extend(new.clone());
            found.extend(new);
        }
        // Git says this already.
        Some(Blocker::Paused) => {}
        Some(blocker) => found.push(Diagnostic::warning(at, format!("the change would not be applied now: {blocker}"))),
        None => {
            if let Some(drift) = it.drift_summary() {
                found.push(Diagnostic::warning(at, format!("this cluster has drifted: {drift}")));
            }
        }
    }
    found
}
