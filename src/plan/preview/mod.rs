//! Git against git: which clusters a commit changes, because of which lines, and to what effect.

mod attribute;
mod baseline;
mod comparison;
mod edits;
mod growth;
mod live;
mod timing;
mod unseen;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

pub use comparison::Comparison;
pub use timing::{OperationPreview, Timing};

use super::Change;
use crate::backend::{Fleet, Member, Rendered, Running};
use crate::diagnostic::{Diagnostic, Problems, Severity, Span};
use crate::model::{Cause, Effect, Impact, Selector};
use crate::plan::assess::refusal;
use crate::source::Snapshot;
use attribute::Held;
use baseline::{Baseline, Commit, Known, baseline};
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
    /// For each cause of a changed cluster, the effects that it has a part in.
    pub blame: Vec<Vec<Effect>>,
    pub held: Vec<Held>,
    pub timing: Option<Timing<'a>>,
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

    fn may_wait(&self) -> bool {
        self.timing.as_ref().is_some_and(|timing| timing.may_wait)
    }

    /// Each cause keeps its part in the effects that were known, and has one in any that is new.
    fn set_effects(&mut self, effects: Vec<Effect>) {
        let Some(change) = &mut self.change else { return };
        let is_among = |known: &[Effect], effect: &Effect| {
            known.iter().any(|other| other.scope == effect.scope && other.impact == effect.impact)
        };
        for blamed in &mut self.blame {
            let is_its = |effect: &&Effect| is_among(blamed, effect) || !is_among(&change.effects, effect);
            *blamed = effects.iter().filter(is_its).cloned().collect();
        }
        change.effects = effects;
    }
}

/// A secret whose source or ciphertext differs. Without a key, a new value and a mere re-encryption look alike.
pub struct SecretChange<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub at: &'a Span,
    /// It reaches machine configuration, and its revision is the same.
    pub is_held: bool,
    /// What raising its revision does, together with the rest of the change.
    pub impact: Impact,
}

#[derive(Default)]
pub struct Preview<'a> {
    pub clusters: Vec<ClusterPreview<'a>>,
    /// The head's errors, refused changes, and warnings that are new or about this change.
    pub problems: Problems,
    /// Clusters that the base could not render and the head can.
    pub repaired: usize,
    pub secrets: Vec<SecretChange<'a>>,
    pub operations: Vec<OperationPreview<'a>>,
}

impl<'a> Preview<'a> {
    /// `history` is the base, then its recent ancestors where they matter.
    /// `review` is what validating the head found.
    pub fn new(
        history: &'a [Commit],
        snapshot: &Snapshot,
        head: &'a Fleet,
        review: &Problems,
        selector: &Selector,
    ) -> Self {
        let edits: Vec<Edits<'_>> = history.iter().map(|commit| Edits::new(&commit.snapshot, snapshot)).collect();
        let old_members = history.iter().filter_map(|commit| commit.fleet.as_ref()).flat_map(|fleet| &fleet.members);
        let names: BTreeSet<&str> = head.members.iter().chain(old_members).map(Member::name).collect();
        let baselines: Vec<(&str, Baseline<'_>)> =
            names.into_par_iter().map(|name| (name, baseline(name, history, head))).collect();
        let orphans: Vec<(&str, &Known<'_>)> = (baselines.iter())
            .filter_map(|(name, baseline)| Some((*name, baseline.known()?)))
            .filter(|(name, known)| head.get(name).is_none() && !head.may_hide(&known.member.entry.file))
            .collect();
        let is_selected = |name: &str, baseline: &Baseline<'_>| {
            head.get(name)
                .or(baseline.known().map(|known| known.member))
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
            let is_refused = cluster.as_ref().is_some_and(|cluster| !cluster.refusals.is_empty());
            let was_broken = history[0].fleet.as_ref().map_or(!matches!(baseline, Baseline::Absent), |base| {
                base.get(name).is_some() && baseline.known().is_none_or(|known| known.depth > 0)
            });
            preview.repaired += usize::from(is_valid && was_broken && !is_refused);
            let pair = baseline
                .known()
                .map(|known| known.rendered)
                .zip(head.get(name).and_then(|member| member.rendered.as_deref()));
            let impact = cluster.as_ref().map_or(Impact::None, |cluster| cluster.impact().0);
            preview.secrets.extend(pair.into_iter().flat_map(|(old, new)| secret_changes(name, old, new, impact)));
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
    orphans: &[(&str, &Known<'_>)],
    edits: &[Edits<'_>],
) -> (Option<ClusterPreview<'a>>, Vec<Diagnostic>) {
    let old = baseline.known();
    let blank = |verdict: Verdict, new: Option<&'a Rendered>| ClusterPreview {
        name,
        verdict,
        old: old.map(|old| old.rendered),
        new,
        change: None,
        causes: Vec::new(),
        blame: Vec::new(),
        held: Vec::new(),
        timing: None,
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
    let Some((member, new)) = head.get(name).and_then(|member| Some((member, member.rendered.as_deref()?))) else {
        let Some(Known { member, .. }) =
            old.filter(|old| !old.is_orphan && orphans.iter().any(|(orphan, _)| *orphan == name))
        else {
            return (None, Vec::new());
        };
        let warning = Diagnostic::warning(
            &Span::file(&member.entry.file),
            format!("cluster `{name}` leaves the inventory, and keeps running as an orphan"),
        );
        return (Some(ClusterPreview { causes: whole_file(member), ..blank(Verdict::Orphaned, None) }), vec![warning]);
    };

    let old_release = old.map(|old| &*old.release);
    let change = Change::between(old_release, new);
    let mut warnings = change.warnings.clone();
    let mut refusals = Vec::new();
    if old_release != Some(&change.release) {
        refusals = refusal::refusals(old_release, new, &head.settings.config, &Running::default());
    }
    if let Some(old) = old {
        let guesses = refusals.extract_if(.., |refusal| unseen::may_have_kept_subnets(old.rendered, new, refusal));
        warnings.extend(guesses.map(|guess| Diagnostic { severity: Severity::Warning, ..guess }));
    }
    if old_release.is_none_or(|old| old.facts.endpoint != new.release.facts.endpoint) {
        warnings.extend(unseen::shared_endpoint(new, head));
    }
    let Some(old) = old.filter(|old| !old.is_orphan) else {
        let rename = |earlier: bool| {
            let orphans = orphans.iter().filter(|(_, known)| known.is_orphan == earlier);
            refusal::probable_rename(new, orphans.map(|(name, known)| (*name, &known.release.facts)))
        };
        // An earlier orphan may be gone by now, so nothing about it is certain enough to be an error.
        let mut uncertain = Vec::from_iter(rename(true));
        if old.is_some() {
            let message = "this cluster left the inventory recently; if it still runs, it changes as shown";
            warnings.push(Diagnostic::warning(&member.entry.name_at, message));
            uncertain.append(&mut refusals);
        }
        warnings.extend(uncertain.into_iter().map(|doubt| Diagnostic { severity: Severity::Warning, ..doubt }));
        refusals.extend(rename(false));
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
    warnings.extend(unseen::unseen_by_git(old.rendered, new, &change));
    let is_changed = !change.objects.is_empty() || !refusals.is_empty();
    let edits = edits[old.depth].reaching(&old.member.entry, &member.entry, &head.settings.file);
    let (blamed, held) = attribute::attribute(&edits, old.rendered, new, is_changed.then_some(&change.effects));
    let (causes, blame) = blamed.into_iter().unzip();
    let preview = match (is_changed, held.is_empty()) {
        (true, _) => Some(ClusterPreview {
            change: Some(change),
            causes,
            blame,
            held,
            refusals,
            ..blank(Verdict::Changed, Some(new))
        }),
        (false, false) => Some(ClusterPreview {
            causes: held.iter().map(|held| held.cause.clone()).collect(),
            held,
            ..blank(Verdict::Held, Some(new))
        }),
        (false, true) => None,
    };
    (preview, warnings)
}

fn secret_changes<'a>(
    cluster: &'a str,
    old: &'a Rendered,
    new: &'a Rendered,
    impact: Impact,
) -> impl Iterator<Item = SecretChange<'a>> {
    new.secrets.iter().filter_map(move |(name, secret)| {
        let before = old.secrets.get(name).filter(|before| before.is_used && secret.is_used)?;
        let is_raised = before.placeholder != secret.placeholder;
        let impact = if is_raised && secret.reaches_machines { impact } else { Impact::None };
        (is_raised || before.fingerprint != secret.fingerprint).then_some(SecretChange {
            cluster,
            name,
            at: &secret.at,
            is_held: secret.reaches_machines && !is_raised,
            impact,
        })
    })
}
