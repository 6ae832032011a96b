//! When the changes and operations of a preview would start, as far as git can tell.

use std::collections::BTreeSet;

use jiff::{Timestamp, ZonedDateTime};

use super::growth::after_early_growth;
use super::{Commit, Preview};
use crate::backend::{Fleet, Member, Rendered};
use crate::diagnostic::{Diagnostic, Problems};
use crate::model::operation::{Operation, worst_impact};
use crate::model::rollout::Wave;
use crate::model::{Impact, Live, Selector};
use crate::plan::admission::Proposal;
use crate::plan::rollout::upgrade::plan_upgrade;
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
        if impact == Impact::None {
            return None;
        }
        let maintenance = &member.rendered.as_ref()?.cluster.spec.maintenance;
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

/// Git cannot see what is live, so the old objects stand in. Only a change that removes something needs them.
fn stand_in_for_live(old: &Rendered, impact: Impact) -> Live {
    let mut live = Live::default();
    if impact == Impact::Remove {
        for object in &old.release.objects {
            live.insert(object.manifest().clone().into());
        }
    }
    live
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
        self.time_changes(now, head, head.members.len() + base.snapshot.hidden_files());
        self.add_operations(now, base, head, selector);
        self
    }

    fn time_changes(&mut self, now: Timestamp, head: &'a Fleet, fleet_size: usize) {
        let config = &head.settings.config;
        for cluster in self.clusters.iter_mut().filter(|cluster| cluster.refusals.is_empty()) {
            let (Some(member), Some(old), Some(new)) = (head.get(cluster.name), cluster.old, cluster.new) else {
                continue;
            };
            let upgrade = plan_upgrade(&old.release.facts, new, config);
            let proposal = Proposal {
                rendered: new,
                effects: cluster.effects(),
                upgrade_steps: &upgrade.steps,
                upgrade_risks: &upgrade.warnings,
            };
            let wave = config.rollout.wave_of(&member.entry.attributes).1;
            let terms = proposal.terms(wave.approval, &stand_in_for_live(old, cluster.impact().0));
            cluster.timing = Timing::of(member, head, terms.impact, now);
            if let Some(timing) = &mut cluster.timing {
                timing.needs_approval = terms.needs_approval;
                timing.may_wait = timing.has_gates(new, head, fleet_size);
            }
            if cluster.may_wait()
                && let Some(change) = &cluster.change
            {
                cluster.set_effects(after_early_growth(&change.effects, &old.release, &change.release));
            }
            for warning in upgrade.warnings {
                self.problems.add_for(cluster.name, warning);
            }
        }
    }

    fn add_operations(&mut self, now: Timestamp, base: &Commit, head: &'a Fleet, selector: &Selector) {
        // One that the base refused was never accepted, so repairing it starts it.
        let accepted = match &base.fleet {
            Some(fleet) => review_operations(fleet, now, &mut Problems::default()),
            None => Vec::new(),
        };
        let is_merged =
            |old: &&Operation| old.expires.0 < now || accepted.iter().any(|known| known.operation.id == old.id);
        let old_files = base.fleet.iter().flat_map(|fleet| &fleet.operations);
        let merged: Vec<&Operation> =
            old_files.filter_map(|file| Some(&file.content.as_ref()?.0)).filter(is_merged).collect();
        for mut resolved in review_operations(head, now, &mut self.problems) {
            let operation = resolved.operation;
            if let Some(old) = merged.iter().find(|old| old.id == operation.id) {
                if old.digest() != operation.digest() {
                    let message = format!("operation `{}` cannot be edited once it is merged", old.id);
                    let error = Diagnostic::error(&resolved.file.at, message);
                    self.problems.add(error.help("put it back; to do something else, use a new id"));
                }
                continue;
            }
            resolved
                .clusters
                .retain(|name| head.get(name).map_or(selector.is_empty(), |member| member.is_selected(selector)));
            if resolved.clusters.is_empty() {
                continue;
            }
            let impact = worst_impact(&operation.all_steps());
            let timings = resolved.clusters.iter().map(|name| Timing::of(head.get(name)?, head, impact, now)).collect();
            self.operations.push(OperationPreview { resolved, impact, timings });
        }
        let ids: BTreeSet<_> = head.operations.iter().filter_map(|file| file.id.as_ref()).collect();
        for gone in accepted.iter().filter(|old| !ids.contains(&old.operation.id)) {
            let message = format!("this cancels operation `{}` wherever it has not started", gone.operation.id);
            self.problems.add(Diagnostic::warning(&gone.file.at, message));
        }
    }
}
