//! All that planning reads but the live objects: git, the records, and the time.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use rayon::prelude::*;

use super::Assessment;
use crate::backend::{self, Fleet, Member};
use crate::model::operation::Action;
use crate::model::record::{ClusterRecord, Records, Stored};
use crate::model::run::{OperationRecord, Target};
use crate::model::{Facts, Kind, Live, Object, ObjectId, Selector};

pub struct Planner<'a> {
    pub fleet: &'a Fleet,
    pub now: Timestamp,
    pub(super) stored: &'a Stored,
    pub(super) records: &'a Records,
    /// The clusters whose records list each object.
    pub(super) owners: HashMap<&'a ObjectId, Vec<&'a str>>,
    /// Released clusters that no valid file describes.
    pub(super) strays: Vec<(&'a str, &'a Facts)>,
    /// For each cluster, the operations that have acted on it.
    pub(super) acted: HashMap<&'a str, Vec<(&'a str, &'a OperationRecord, &'a Target)>>,
}

impl<'a> Planner<'a> {
    pub fn new(fleet: &'a Fleet, stored: &'a Stored, now: Timestamp) -> Self {
        let records = &stored.records;
        let (mut owners, mut strays) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (name, record) in records.iter().filter_map(|(name, record)| Some((name.as_str(), record.as_ref().ok()?))) {
            record.owned.iter().for_each(|owned| owners.entry(&owned.id).or_default().push(name));
            strays.extend(
                record
                    .release()
                    .filter(|_| fleet.get(name).is_none() && record.destroyed.is_none())
                    .map(|release| (name, &release.facts)),
            );
        }
        let mut acted = HashMap::<_, Vec<_>>::new();
        for (id, record) in
            stored.operations.iter().filter_map(|(id, record)| Some((id.as_str(), record.as_deref().ok()?)))
        {
            for (name, target) in record.targets.iter().filter(|(_, target)| target.has_acted()) {
                acted.entry(name.as_str()).or_default().push((id, record, target));
            }
        }
        Self { fleet, now, stored, records, owners, strays, acted }
    }

    pub fn record(&self, name: &str) -> Option<&'a ClusterRecord> {
        self.records.get(name)?.as_deref().ok()
    }

    /// A record that this version cannot read must not be written over.
    pub fn can_record(&self, name: &str) -> bool {
        self.records.get(name).is_none_or(Result::is_ok)
    }

    /// Clusters in git or on record. One in git that is not selected is left out, never orphaned.
    pub fn selected(&self, selector: &Selector) -> BTreeSet<&'a str> {
        let was_selected = |name: &str| self.record(name).map(|record| selector.matches(&record.attributes));
        let in_git = self.fleet.members.iter().filter(|member| match (&member.rendered, was_selected(member.name())) {
            (None, Some(was)) => was,
            _ => member.is_selected(selector),
        });
        let gone = self
            .records
            .keys()
            .filter(|name| self.fleet.get(name).is_none() && was_selected(name).unwrap_or(selector.is_empty()));
        in_git.map(Member::name).chain(gone.map(String::as_str)).collect()
    }

    /// The selected clusters, and all others on record, since they hold slots and come first in waves.
    fn considered(&self, selector: &Selector) -> BTreeSet<&'a str> {
        self.selected(selector).into_iter().chain(self.records.keys().map(String::as_str)).collect()
    }

    /// Every kind that planning looks at.
    pub fn kinds(&self, selector: &Selector) -> BTreeSet<Kind> {
        let mut kinds = BTreeSet::new();
        let mut actions = Vec::<(&str, Action)>::new();
        for name in self.considered(selector) {
            let rendered = self.fleet.get(name).and_then(|member| member.rendered.as_deref());
            kinds.extend(rendered.iter().flat_map(|rendered| &rendered.release.objects).map(Object::kind));
            kinds.extend(self.record(name).iter().flat_map(|record| &record.owned).map(|owned| owned.kind()));
            let releases = rendered
                .map(|rendered| &rendered.release)
                .into_iter()
                .chain(self.record(name).and_then(ClusterRecord::release));
            kinds.extend(
                releases.flat_map(|release| backend::of(release.facts.backend).related(release)).map(|(kind, _)| kind),
            );
            actions.extend(
                rendered
                    .and_then(|rendered| rendered.cluster.spec.backups.as_ref())
                    .map(|_| (name, Action::EtcdBackup)),
            );
            let upgrade = self.record(name).and_then(|record| record.rollout.as_ref()?.upgrade.as_ref());
            actions.extend(upgrade.iter().flat_map(|upgrade| &upgrade.steps).map(|step| (name, step.action)));
        }
        for record in self.stored.operations.values().flatten() {
            let targets = record
                .targets
                .iter()
                .filter(|(name, target)| !target.is_over() || record.requests.decisions.contains_key(*name));
            actions.extend(targets.flat_map(|(name, _)| record.steps.iter().map(|step| (name.as_str(), step.action))));
        }
        let files = self.fleet.operations.iter().filter_map(|file| Some(&file.content.as_ref()?.0));
        for operation in files.filter(|operation| !self.stored.operations.contains_key(&operation.id)) {
            let (steps, names) = (operation.all_steps(), super::operations::meant(operation, self.fleet));
            actions.extend(names.into_iter().flat_map(|name| steps.iter().map(move |step| (name, step.action))));
        }
        for (name, action) in actions {
            let release = self.record(name).and_then(ClusterRecord::release);
            kinds.extend(
                release.into_iter().flat_map(|release| backend::of(release.facts.backend).kinds_for(release, action)),
            );
        }
        kinds
    }

    /// Sorted by name.
    pub fn assess_all(&self, selector: &Selector, live: &Live) -> Vec<Assessment<'a>> {
        let selected = self.selected(selector);
        let assess = |name: &'a str| Assessment {
            is_selected: selected.contains(name),
            ..self.assess(name, self.record(name), live)
        };
        self.considered(selector).into_par_iter().map(assess).collect()
    }
}
