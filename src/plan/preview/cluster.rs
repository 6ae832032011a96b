//! One cluster's part of a preview.

use std::sync::Arc;

use super::baseline::{Baseline, Known, refusals_from};
use super::edits::Edits;
use super::{ClusterPreview, Verdict, attribute, timing, unseen};
use crate::backend::{Fleet, Member, Rendered};
use crate::diagnostic::{Diagnostic, Severity, Span};
use crate::model::{Cause, Facts};
use crate::plan::Change;
use crate::plan::admission::refusal::probable_rename;
use crate::plan::admission::{Before, refusals_on_route};

/// The clusters that recent commits had and the head has not.
#[derive(Default)]
pub struct Orphans<'a> {
    /// The base still has these.
    leaving: Vec<(&'a str, &'a Facts)>,
    /// These may be gone by now, so nothing about them is certain enough to be an error.
    earlier: Vec<(&'a str, &'a Facts)>,
}

impl<'a> Orphans<'a> {
    pub fn among(baselines: &'a [(&'a str, Baseline<'_>)], head: &Fleet) -> Self {
        let mut orphans = Self::default();
        for (name, baseline) in baselines {
            if let Some(known) = baseline.known()
                && head.get(name).is_none()
                && !head.may_hide(&known.member.entry.file)
            {
                let list = if known.is_orphan { &mut orphans.earlier } else { &mut orphans.leaving };
                list.push((name, &known.release.facts));
            }
        }
        orphans
    }
}

pub struct Previewer<'r, 'a> {
    pub base: Option<&'a Fleet>,
    pub head: &'a Fleet,
    /// With the clusters that a narrow comparison leaves out.
    pub fleet_size: usize,
    /// From each commit of the history to the head.
    pub edits: &'r [Edits<'r>],
    pub orphans: Orphans<'r>,
}

/// The preview, unless the cluster is untouched, and the warnings about it.
type Previewed<'a> = (Option<ClusterPreview<'a>>, Vec<Diagnostic>);

fn blank<'a>(
    name: &'a str,
    verdict: Verdict,
    old: Option<&Known<'a>>,
    new: Option<&'a Rendered>,
) -> ClusterPreview<'a> {
    ClusterPreview::blank(name, verdict, old.map(|old| old.rendered), new)
}

fn whole_file(member: &Member) -> Vec<Arc<Cause>> {
    vec![Arc::new(Cause { file: member.entry.file.to_string(), line: 1, path: String::new(), old: None, new: None })]
}

fn as_warning(diagnostic: Diagnostic) -> Diagnostic {
    Diagnostic { severity: Severity::Warning, ..diagnostic }
}

/// What the head makes of a cluster, as far as git can tell.
struct Judged<'a> {
    member: &'a Member,
    new: &'a Rendered,
    change: Change,
    refusals: Vec<Diagnostic>,
    guesses: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl<'a> Previewer<'_, 'a> {
    pub fn cluster(&self, name: &'a str, baseline: &Baseline<'a>) -> Previewed<'a> {
        let Some((member, new)) = self.head.get(name).and_then(|member| Some((member, member.rendered.as_deref()?)))
        else {
            return self.absent(name, baseline);
        };
        let judged = self.judge(baseline.known(), member, new);
        match baseline.known() {
            Some(old) if !old.is_orphan => self.edited(name, old, judged),
            _ => self.added(name, baseline, judged),
        }
    }

    fn judge(&self, old: Option<&Known<'a>>, member: &'a Member, new: &'a Rendered) -> Judged<'a> {
        let release = old.map(|old| &*old.release);
        let change = Change::between(release, new);
        let mut judged = Judged {
            member,
            new,
            refusals: Vec::new(),
            guesses: Vec::new(),
            warnings: change.warnings.clone(),
            change,
        };
        if release != Some(&judged.change.release) {
            let specs = if old.is_none() { self.neighbours(new) } else { Vec::new() };
            let neighbours: Vec<_> = specs.iter().map(|(name, spec)| (*name, &**spec)).collect();
            let before =
                Before { release, orphans: &self.orphans.leaving, neighbours: &neighbours, ..Before::default() };
            judged.refusals = refusals_on_route(&before, new, &self.head.settings.config);
        }
        if let Some(old) = old {
            let is_a_guess = |refusal: &mut Diagnostic| unseen::may_have_kept_subnets(old.rendered, new, refusal);
            judged.warnings.extend(judged.refusals.extract_if(.., is_a_guess).map(as_warning));
            judged.guesses = self.guessed_refusals(old, new, &mut judged.refusals);
        }
        if judged.refusals.is_empty() && release.is_none_or(|old| old.facts.endpoint != new.release.facts.endpoint) {
            judged.warnings.extend(unseen::shared_endpoint(new, self.head));
        }
        judged
    }

    /// The refusals that depend on which recent commit has been released. They are taken out of `certain`.
    fn guessed_refusals(&self, old: &Known<'a>, new: &Rendered, certain: &mut Vec<Diagnostic>) -> Vec<Diagnostic> {
        let config = &self.head.settings.config;
        let guesses = if certain.is_empty() {
            old.reverted.iter().flat_map(|reverted| refusals_from(reverted, new, config)).collect()
        } else if timing::may_wait(old.member, self.base.unwrap_or(self.head), self.fleet_size)
            && old.earlier.iter().any(|earlier| refusals_from(earlier, new, config).is_empty())
        {
            std::mem::take(certain)
        } else {
            Vec::new()
        };
        let help = "this is refused only where that recent change has started; `preview --server` knows where";
        guesses.into_iter().map(|refusal| as_warning(refusal).help(help)).collect()
    }

    /// The base's clusters with the same endpoint, each with its spec.
    fn neighbours(&self, new: &Rendered) -> Vec<(&'a str, Arc<serde_json::Value>)> {
        let old = self.base.into_iter().flat_map(|base| &base.members).flat_map(|member| &member.rendered);
        let endpoint = &new.release.facts.endpoint;
        let same = old.filter(|other| endpoint.is_some() && other.release.facts.endpoint == *endpoint);
        same.map(|other| (other.cluster.spec.name.as_str(), other.plain_spec())).collect()
    }

    /// The head does not render it: it is broken, or has left the inventory.
    fn absent(&self, name: &'a str, baseline: &Baseline<'a>) -> Previewed<'a> {
        let is_leaving = self.orphans.leaving.iter().any(|(orphan, _)| *orphan == name);
        let (Some(old), true) = (baseline.known(), is_leaving) else { return (None, Vec::new()) };
        let message = format!("cluster `{name}` leaves the inventory, and keeps running as an orphan");
        let preview =
            ClusterPreview { causes: whole_file(old.member), ..blank(name, Verdict::Orphaned, Some(old), None) };
        (Some(preview), vec![Diagnostic::warning(&Span::file(&old.member.entry.file), message)])
    }

    fn added(&self, name: &'a str, baseline: &Baseline<'a>, judged: Judged<'a>) -> Previewed<'a> {
        let Judged { member, new, change, mut refusals, guesses, mut warnings } = judged;
        warnings.extend(probable_rename(new, &self.orphans.earlier).map(as_warning));
        match baseline {
            Baseline::Known(_) => {
                let message = "this cluster left the inventory recently; if it still runs, it changes as shown";
                warnings.push(Diagnostic::warning(&member.entry.name_at, message));
                warnings.extend(refusals.drain(..).map(as_warning));
                refusals.extend(probable_rename(new, &self.orphans.leaving));
            }
            Baseline::Unknown => {
                let message = "no recent commit of the base renders this cluster, so it is shown as new; if it runs, its impact is unknown";
                warnings.push(Diagnostic::warning(&Span::file(&self.head.settings.file), message));
            }
            Baseline::Absent => {}
        }
        let blank = blank(name, Verdict::Added, baseline.known(), Some(new));
        (
            Some(ClusterPreview { change: Some(change), causes: whole_file(member), refusals, guesses, ..blank }),
            warnings,
        )
    }

    fn edited(&self, name: &'a str, old: &Known<'a>, judged: Judged<'a>) -> Previewed<'a> {
        let Judged { member, new, change, refusals, guesses, mut warnings } = judged;
        warnings.extend(unseen::unseen_by_git(old.rendered, new, &change));
        let is_changed = !change.objects.is_empty() || !refusals.is_empty();
        let edits = self.edits[old.depth].reaching(&old.member.entry, &member.entry, &self.head.settings.file);
        let (blamed, held) = attribute::attribute(&edits, old.rendered, new, is_changed.then_some(&change.effects));
        let preview = if is_changed {
            let (causes, blame) = blamed.into_iter().unzip();
            let blank = blank(name, Verdict::Changed, Some(old), Some(new));
            Some(ClusterPreview { change: Some(change), causes, blame, held, refusals, guesses, ..blank })
        } else if held.is_empty() {
            None
        } else {
            let causes = held.iter().map(|held| held.cause.clone()).collect();
            Some(ClusterPreview { causes, held, ..blank(name, Verdict::Held, Some(old), Some(new)) })
        };
        (preview, warnings)
    }
}
