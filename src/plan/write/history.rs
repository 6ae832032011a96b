//! What a pass adds to a cluster's history. The entries are stored in the same write as what they tell of. How things
//! end is judged against the entries that are there, so a pass that is cut short loses none.

use jiff::Timestamp;

use crate::diagnostic::excerpt;
use crate::model::journal::{BlamedCause, Entry, Event, Journal};
use crate::model::operation::{describe, worst_impact};
use crate::model::record::ClusterRecord;
use crate::model::rollout::Rollout;
use crate::model::run::Phase;
use crate::model::{Cause, Effect, Impact};
use crate::plan::planner::Acted;
use crate::plan::{Assessment, Change, ClusterPlan, Decision, Planner};
use crate::source::Authorship;

const MAX_CAUSES: usize = 10;
const MAX_SUMMARY_CHARS: usize = 300;

pub struct Historian<'r, 'a> {
    planner: &'r Planner<'a>,
    cluster: &'r Assessment<'r>,
    decision: &'r Decision,
}

fn ended(outcome: impl ToString, entry: Entry) -> Entry {
    Entry { outcome: Some(outcome.to_string()), ..entry }
}

impl<'r, 'a> Historian<'r, 'a> {
    pub fn new(planner: &'r Planner<'a>, ClusterPlan { assessment, decision }: &'r ClusterPlan<'r>) -> Self {
        Self { planner, cluster: assessment, decision }
    }

    /// `record` is the one that this pass is about to store.
    pub fn write(&self, record: &mut ClusterRecord) {
        let mut entries = self.of_last_rollout(&record.journal);
        for acted in self.planner.operations_on(self.cluster.name).filter(|acted| !acted.operation.is_upgrade()) {
            entries.extend(self.of_operation(acted, &record.journal));
        }
        entries.extend(self.of_halt());
        entries.extend(self.of_start());
        if let Some(id) =
            record.destroyed.as_ref().filter(|_| self.cluster.record.is_some_and(|old| old.destroyed.is_none()))
        {
            let destroyed = self.entry(Event::Destroyed, &format!("operation {id} destroyed it"));
            let asked =
                record.journal.entries.iter().chain(&entries).rfind(|entry| entry.operation.as_ref() == Some(id));
            entries.push(ended(Phase::Succeeded, self.following(asked.unwrap_or(&Entry::default()), destroyed)));
        }
        for entry in entries {
            record.journal.add(entry);
        }
    }

    fn entry(&self, event: Event, summary: &str) -> Entry {
        Entry { time: self.planner.now, event, summary: excerpt(summary, MAX_SUMMARY_CHARS), ..Entry::default() }
    }

    /// Each entry stands alone, since a notification or a search by dates may show no other.
    fn following(&self, start: &Entry, Entry { time, event, summary, .. }: Entry) -> Entry {
        Entry { time, event, summary, outcome: None, ..start.clone() }
    }

    fn of_last_rollout(&self, journal: &Journal) -> Vec<Entry> {
        let Some(rollout) = &self.cluster.rollout else { return Vec::new() };
        let told: Vec<&Entry> = journal.entries.iter().filter(|entry| entry.rollout == Some(rollout.serial)).collect();
        let was_told = |event: Event| told.iter().any(|entry| entry.event == event);
        let Some(start) = told.first().filter(|_| !was_told(Event::Finished)) else { return Vec::new() };
        // A later approval may have waived a gate for one of its stages.
        let next = |event: Event, summary: &str| {
            self.following(start, self.entry(event, summary)).approved_by(rollout.approval.as_ref())
        };
        let mut entries = Vec::new();
        if let Some(why) = rollout.failure.as_ref().filter(|_| !was_told(Event::Failed)) {
            entries.push(ended(Phase::Failed, next(Event::Failed, why)));
        }
        if self.decision.rollout.as_ref().is_some_and(Rollout::is_stalled) && !was_told(Event::Stalled) {
            let deadline = self.cluster.wave.deadline.unwrap_or_default();
            entries
                .push(ended("stalled", next(Event::Stalled, &format!("it is past its wave's deadline of {deadline}"))));
        }
        if let Some(time) = rollout.finished {
            let is_destroyed = matches!(self.cluster.blocker, Some(crate::plan::Blocker::Destroyed(_)));
            let outcome = if is_destroyed { Phase::Cancelled } else { Phase::Succeeded };
            entries.push(ended(outcome, Entry { time, ..next(Event::Finished, &start.summary) }));
        } else if self.new_rollout().is_some() {
            entries.push(ended("superseded", next(Event::Finished, &start.summary)));
        }
        entries
    }

    fn new_rollout(&self) -> Option<&'r Rollout> {
        let last = self.cluster.rollout.as_ref().map(|last| last.serial);
        self.decision.rollout.as_ref().filter(|rollout| Some(rollout.serial) != last)
    }

    /// A release, or healing that takes a slot.
    fn of_start(&self) -> Vec<Entry> {
        let (cluster, rollout) = (self.cluster, self.new_rollout());
        let started = |entry: Entry, rollout: &Rollout| {
            Entry { event: Event::Started, rollout: Some(rollout.serial), outcome: None, ..entry }
                .approved_by(rollout.approval.as_ref())
        };
        let release = self.decision.releasing.as_ref().and_then(|change| self.of_release(change));
        match (release, rollout) {
            (Some(release), Some(rollout)) if !rollout.undo.is_empty() => vec![started(release, rollout)],
            (release, Some(rollout)) => {
                let objects: Vec<String> = cluster.pending.iter().map(|(id, _)| id.to_string()).collect();
                let effects: Vec<Effect> = cluster.pending.iter().flat_map(|(_, effects)| effects.clone()).collect();
                let heal =
                    self.entry(Event::Started, &format!("bring {} back to what was released", objects.join(", ")));
                release
                    .into_iter()
                    .chain([started(Entry { impact: Effect::total(&effects).0, ..heal }, rollout)])
                    .collect()
            }
            (release, None) => Vec::from_iter(release),
        }
    }

    /// Absent if it changes no object.
    fn of_release(&self, change: &Change) -> Option<Entry> {
        let cluster = self.cluster;
        let file = cluster.member?.entry.file.to_string();
        let own_file = vec![Cause { file, line: 0, path: String::new(), old: None, new: None }];
        let is_whole = cluster.change.as_ref().is_some_and(|whole| whole.release == change.release);
        let (event, summary, causes) = match &cluster.released {
            _ if self.decision.adoption.is_some() => {
                (Event::Adopted, "take on the objects that exist".into(), own_file)
            }
            None => (Event::Created, "create the cluster".into(), own_file),
            Some(_) if change.objects.is_empty() => return None,
            Some(old) if is_whole => {
                (Event::Changed, change.summary(&old.facts, &change.release.facts), cluster.causes.lines.clone())
            }
            Some(_) => {
                let causes = cluster.causes.lines.iter().filter(|cause| may_go_ahead(cause)).cloned().collect();
                (Event::Changed, "add machines or change passwords, ahead of a change that waits".into(), causes)
            }
        };
        let mut entry = Entry {
            impact: Effect::total(&change.effects).0,
            causes: self.blamed(causes),
            ..self.entry(event, &summary)
        };
        if let Some(only) =
            self.new_rollout().and_then(|rollout| rollout.urgent.as_ref()).map(|urgent| urgent.only.join(", "))
        {
            entry.summary = excerpt(&format!("release only {only}, ahead of a change that waits"), MAX_SUMMARY_CHARS);
        }
        let first = entry.causes.first();
        entry.commit = first.and_then(|cause| cause.commit.clone()).or(Some(self.planner.fleet.revision.id().into()));
        entry.author = first.and_then(|cause| cause.author.clone());
        entry.causes.retain(|blamed| !blamed.cause.path.is_empty());
        Some(ended(Phase::Succeeded, entry))
    }

    fn blamed(&self, causes: Vec<Cause>) -> Vec<BlamedCause> {
        let last_start = self
            .cluster
            .record
            .and_then(|record| record.journal.entries.iter().rfind(|entry| entry.event == Event::Started));
        let of_route = last_start.filter(|_| self.cluster.only_goes_on()).map_or(&[][..], |entry| &entry.causes);
        let edited_files = self.edited_files();
        let blame = |cause: Cause| {
            if let Some(known) =
                of_route.iter().find(|known| known.cause.path == cause.path && known.cause.new == cause.new)
            {
                return BlamedCause { cause, ..known.clone() };
            }
            let (commit, author) =
                self.authorship(&cause, &edited_files).map(|found| (found.commit, found.author)).unzip();
            BlamedCause { cause, commit, author }
        };
        causes.into_iter().take(MAX_CAUSES).map(blame).collect()
    }

    /// The cluster's files that have changed since its last release, or all of them if that commit is gone.
    fn edited_files(&self) -> Vec<&'r str> {
        let (cluster, head) = (self.cluster, &self.planner.fleet.snapshot);
        let Some((member, released)) = cluster.member.zip(cluster.record.and_then(|record| record.released.as_ref()))
        else {
            return Vec::new();
        };
        let before = self.planner.blame.commit(&released.commit);
        let is_edited = |file: &&str| before.as_ref().is_none_or(|before| !head.has_same(before, file));
        member.entry.reads.iter().map(|file| &**file).filter(is_edited).collect()
    }

    /// Deleting a pin or a lock uncovers an older line. It is then the deletion that changes the cluster.
    fn authorship(&self, cause: &Cause, edited_files: &[&str]) -> Option<Authorship> {
        let (blame, key) = (&self.planner.blame, cause.path.rsplit('.').next().unwrap_or_default());
        let own = match cause.line {
            0 if key.is_empty() => blame.of(&cause.file, None),
            0 => blame.of_removal(&cause.file, key).or_else(|| blame.of(&cause.file, None)),
            line => blame.of(&cause.file, Some(line as usize)),
        };
        let others = edited_files.iter().filter(|file| **file != cause.file);
        own.into_iter().chain(others.filter_map(|file| blame.of_removal(file, key))).min_by_key(|found| found.age)
    }

    fn of_halt(&self) -> Option<Entry> {
        let (cluster, was) = (self.cluster, self.cluster.record.and_then(|record| record.halt.as_ref()));
        if cluster.halt == was {
            return None;
        }
        let entry = match cluster.halt {
            Some(_) => self.entry(Event::Halted, "start no further stage, node or step"),
            None => self.entry(Event::Resumed, "go on after a halt"),
        };
        // Without an order, the cluster has left the wave or the selection that is halted.
        let Some(order) = self.planner.stored.halts.latest_for(cluster.attributes, &cluster.wave.name) else {
            return Some(entry);
        };
        let signature = order.signature.clone();
        let reason = Some(signature.reason).filter(|reason| !reason.is_empty());
        let last = cluster.record.and_then(|record| record.journal.entries.last()).map_or(entry.time, |last| last.time);
        Some(Entry { time: signature.time.max(last).min(entry.time), approver: Some(signature.by), reason, ..entry })
    }

    /// Its start, and each end that it has come to. There can be several, as a person may have it tried again.
    fn of_operation(&self, Acted { id, operation, target }: Acted<'_>, journal: &Journal) -> Vec<Entry> {
        let about = |event: Event, time: Timestamp| {
            let entry = Entry {
                time,
                commit: Some(operation.commit.clone()),
                author: Some(operation.author.clone()).filter(|author| !author.is_empty()),
                impact: worst_impact(&operation.steps),
                operation: Some(id.into()),
                ..self.entry(event, &format!("operation {id}: {}", describe(&operation.steps)))
            };
            entry.approved_by(target.approval.as_ref())
        };
        let told = || journal.entries.iter().filter(|entry| entry.operation.as_deref() == Some(id));
        let mut entries = Vec::new();
        if let Some(time) = target.steps.iter().filter_map(|run| run.started).min()
            && told().next().is_none()
        {
            entries.push(about(Event::Started, time));
        }
        let is_over = !target.lifecycle().is_active() && (target.state != Phase::Succeeded || !target.open);
        let last_step = target.steps.iter().flat_map(|run| [run.started, run.finished]).flatten().max();
        if let Some(time) = last_step.max(target.decisions.last().map(|decision| decision.signature.time))
            && is_over
        {
            let event = if target.state < Phase::Running { Event::Failed } else { Event::Finished };
            let end = ended(target.state, about(event, time));
            let last = told().rfind(|entry| entry.event != Event::Destroyed);
            entries.extend(
                last.is_none_or(|last| last.outcome != end.outcome || Some(last.time) < last_step).then_some(end),
            );
        }
        // An operation's own record may outlast its entries, which must not come back.
        entries.retain(|entry| Some(entry.time) > journal.dropped_until);
        entries
    }
}

fn may_go_ahead(cause: &Cause) -> bool {
    let keys: Vec<&str> = cause.path.split('.').collect();
    matches!(keys[..], ["pools", _, "replicas" | "autoscale", ..] | ["objects", ..])
}

/// For drift that was put back without a slot. Any other has a rollout, which is on record.
pub fn healed(objects: &[String], now: Timestamp) -> Entry {
    let summary = excerpt(&format!("put {} back as released", objects.join(", ")), MAX_SUMMARY_CHARS);
    ended(
        Phase::Succeeded,
        Entry { time: now, event: Event::Healed, summary, impact: Impact::None, ..Entry::default() },
    )
}
