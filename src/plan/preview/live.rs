//! Correcting a preview with what the records and the live objects say, where git can only guess.

use super::growth::after_early_growth;
use super::{ClusterPreview, Preview, Verdict};
use crate::diagnostic::{Diagnostic, Span};
use crate::model::Live;
use crate::plan::{Assessment, Blocker, Planner};

impl Preview<'_> {
    /// `planner` has the head. `is_current` says that the base is the commit that the daemon follows.
    pub fn against_live(&mut self, planner: &Planner<'_>, live: &Live, is_current: bool) {
        for cluster in &mut self.clusters {
            if !matches!(cluster.verdict, Verdict::Changed | Verdict::Added) {
                continue;
            }
            let assessment = planner.assess(cluster.name, planner.record(cluster.name), live);
            let Some(at) = assessment.member.map(|member| &member.entry.name_at) else { continue };
            let is_as_base = match &assessment.released {
                Some(released) => cluster.old.is_some_and(|old| old.release.objects == released.objects),
                None => true,
            };
            if is_current || is_as_base {
                for diagnostic in correct(cluster, &assessment, at) {
                    self.problems.add_for(cluster.name, diagnostic);
                }
            } else {
                let message = "what was released is not what this branch started from, so only git was consulted";
                let warning = Diagnostic::warning(at, message).help("rebase it, for a verdict on the live cluster");
                self.problems.add_for(cluster.name, warning);
            }
        }
        self.problems.drop_warnings_that_are_errors();
    }
}

fn correct(cluster: &mut ClusterPreview<'_>, assessment: &Assessment<'_>, at: &Span) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let effects = match (&assessment.change, &assessment.released) {
        (Some(change), Some(old)) if cluster.may_wait() => after_early_growth(&change.effects, old, &change.release),
        (Some(change), _) => change.effects.clone(),
        (None, _) => Vec::new(),
    };
    if assessment.released.is_some() && effects != cluster.effects() {
        found.push(Diagnostic::warning(
            at,
            "this is its impact on the live cluster, which differs from what git alone shows",
        ));
        cluster.set_effects(effects);
    }
    match &assessment.blocker {
        Some(Blocker::Refused(why)) => {
            let new: Vec<_> = why.iter().filter(|refusal| !cluster.refusals.contains(refusal)).cloned().collect();
            cluster.refusals.extend(new.clone());
            found.extend(new);
        }
        // Git says this already.
        Some(Blocker::Paused) => {}
        Some(blocker) => found.push(Diagnostic::warning(at, format!("the change would not be applied now: {blocker}"))),
        None => {
            if let Some(drift) = assessment.drift_summary() {
                found.push(Diagnostic::warning(at, format!("this cluster has drifted: {drift}")));
            }
        }
    }
    found
}
