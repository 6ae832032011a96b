//! When the changes and operations of a preview would start, as far as git can tell.

use std::collections::BTreeSet;

use jiff::{Timestamp, ZonedDateTime};

use super::growth::after_early_growth;
use super::{Commit, Preview};
use crate::backend::{self, Fleet, Member, Rendered};
use crate::diagnostic::{Diagnostic, Problems};
use crate::model::operation::worst_impact;
use crate::model::rollout::Wave;
use crate::model::{Impact, Live, Selector};
use crate::plan::rollout::upgrade;
use crate::plan::{Resolved, review_operations};

pub struct Timing<'a> {
    /// The wave's place in the order.
    pub rank: usize,
    pub wave: &'a Wave,
    /// The first moment that windows and freezes allow, if that is not now.
    pub not_before: Option<ZonedDateTime>,
    pub needs_approval: bool,
    /// Whether any gate could hold it, now or by the time that it is merged.
    pub(super) may_wait: bool,
}

impl<'a> Timing<'a> {
    /// Absent for what starts at once.
    fn of(member: &Member, head: &'a Fleet, impact: Impact, now: Timestamp) -> Option<Self> {
        let maintenance = &member.rendered.as_ref().filter(|_| impact > Impact::None)?.cluster.spec.maintenance;
        let (rank, wave) = head.settings.config.rollout.wave_of(&member.entry.attributes);
        let not_before = maintenance.earliest(now, impact.is_disruptive()).filter(|time| time.timestamp() > now);
        Some(Self { rank, wave, not_before, needs_approval: wave.approval, may_wait: true })
    }

    fn has_gates(&self, cluster: &Rendered, head: &Fleet, fleet_size: usize) -> bool {
        let maintenance = &cluster.cluster.spec.maintenance;
        let has_times = !maintenance.windows.is_empty() || !maintenance.freezes.is_empty();
        let fewest_slots = self.wave.max_per.values().fold(self.wave.max_parallel(), |least, limit| least.min(*limit));
        let has_rivals = fleet_size > fewest_slots || (fleet_size > 1 && self.rank > 0);
        self.needs_approval || has_times || has_rivals || !head.operations.is_empty()
    }
}

/// As far as git can tell, with the old objects standing in for the live ones.
fn loses_something(old: &Rendered, new: &Rendered) -> bool {
    let mut live = Live::default();
    for object in &old.release.objects {
        live.insert(object.manifest().clone().into());
    }
    !backend::of(new.release.facts.backend).losses(new, &live).is_empty()
}

pub struct OperationPreview<'a> {
    pub resolved: Resolved<'a>,
    pub impact: Impact,
    /// For each of its clusters.
    pub timings: Vec<Option<Timing<'a>>>,
}

impl<'a> Preview<'a> {
    /// Adds what depends on the time: each change's wave and window, and the operations that would start.
    pub fn at(mut self, now: Timestamp, base: &Commit, head: &'a Fleet, selector: &Selector) -> Self {
        let fleet_size = head.members.len() + base.snapshot.hidden_files();
        for cluster in self.clusters.iter_mut().filter(|cluster| cluster.refusals.is_empty()) {
            let (Some(member), Some(old), Some(new)) = (head.get(cluster.name), cluster.old, cluster.new) else {
                continue;
            };
            let route = upgrade::plan_upgrade(&old.release.facts, &old.release.facts, new, &head.settings.config)
                .unwrap_or_default();
            cluster.timing = Timing::of(member, head, cluster.impact().0, now);
            let uninstalls = cluster.impact().0 == Impact::Remove && loses_something(old, new);
            if let Some(timing) = &mut cluster.timing {
                timing.needs_approval |= !route.warnings.is_empty() || uninstalls;
                timing.may_wait = timing.has_gates(new, head, fleet_size);
            }
            if cluster.may_wait()
                && let Some(change) = &cluster.change
            {
                cluster.set_effects(after_early_growth(&change.effects, &old.release, &change.release));
            }
            route.warnings.into_iter().for_each(|doubt| self.problems.add_for(cluster.name, doubt));
        }
        // One that the base refused was never accepted, so repairing it starts it.
        let accepted = base
            .fleet
            .as_ref()
            .map(|fleet| review_operations(fleet, now, &mut Problems::default()))
            .unwrap_or_default();
        let old_files = || base.fleet.iter().flat_map(|fleet| &fleet.operations);
        for mut resolved in review_operations(head, now, &mut self.problems) {
            let operation = resolved.operation;
            let mut olds = old_files().filter_map(|file| Some(&file.content.as_ref()?.0));
            let is_known = |id: &str, expires| expires < now || accepted.iter().any(|it| it.operation.id == id);
            if let Some(old) = olds.find(|old| old.id == operation.id && is_known(&old.id, old.expires.0)) {
                if old.digest() != operation.digest() {
                    let error = Diagnostic::error(
                        &resolved.file.at,
                        format!("operation `{}` cannot be edited once it is merged", old.id),
                    );
                    self.problems.add(error.help("put it back; to do something else, use a new id"));
                }
                continue;
            }
            resolved
                .clusters
                .retain(|name| head.get(name).map_or(selector.is_empty(), |member| member.is_selected(selector)));
            let impact = worst_impact(&operation.all_steps());
            let timings = resolved.clusters.iter().map(|name| Timing::of(head.get(name)?, head, impact, now)).collect();
            self.operations.extend((!resolved.clusters.is_empty()).then_some(OperationPreview {
                resolved,
                impact,
                timings,
            }));
        }
        let ids: BTreeSet<_> = head.operations.iter().filter_map(|file| file.id.as_ref()).collect();
        for gone in accepted.iter().filter(|it| !ids.contains(&it.operation.id)) {
            let message = format!("this cancels operation `{}` wherever it has not started", gone.operation.id);
            self.problems.add(Diagnostic::warning(&gone.file.at, message));
        }
        self
    }
}
