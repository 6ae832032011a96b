//! varve's promises, checked against each write. The numbers here restate the simulated inventory's policy.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::inventory::{Commit, EARLY, PROD};
use super::machines::{CONTROL_PLANE, Setting, Shapes};
use crate::model::spec::BackendKind;

const SOAK: SignedDuration = SignedDuration::from_hours(1);

/// One setting of one group of a cluster's machines, with a value.
pub type Value = (String, Setting, usize);

/// What varve has asked of one setting of one group.
#[derive(Clone, Default)]
struct Asked {
    value: usize,
    before: Option<usize>,
    /// Machines were disturbed for it, and have been well since this time, if they are.
    well_since: Option<Option<Timestamp>>,
}

#[derive(Clone, Default)]
struct Cluster {
    asked: BTreeMap<(String, Setting), Asked>,
    /// varve has set its machines moving.
    is_disturbed: bool,
    /// Its checks passed just before this pass, and have passed since.
    has_passed: bool,
    passes_next: bool,
    is_being_repaired: bool,
    /// A rollout was on record when this pass began.
    holds_slot: bool,
    /// Values that the earlier wave has tried, and values that a person has seen. Each is good for one use.
    cleared: BTreeSet<Value>,
    approved: BTreeSet<Value>,
    /// Its first approval since it was last disturbed lets it be healed.
    may_be_healed: bool,
    /// By digest, the commit for which a plan was first on record.
    plans: BTreeMap<String, Commit>,
    approved_operations: BTreeSet<String>,
    /// By operation: the turns at which a retry was asked for, and how many jobs each step has had.
    retries: BTreeMap<String, BTreeSet<u32>>,
    jobs: BTreeMap<(String, String), usize>,
}

#[derive(Clone)]
pub struct Judge {
    backend: BackendKind,
    clusters: BTreeMap<String, Cluster>,
    commit: Commit,
    now: Timestamp,
    are_waves_excused: bool,
    pub halted: BTreeSet<&'static str>,
    pub disturbances: usize,
    /// What has been done to machines since a commit was last previewed.
    pub deeds: Vec<Deed>,
}

#[derive(Clone, Debug)]
pub enum Deed {
    Change { cluster: String, value: Value, is_disruptive: bool, machines: usize },
    Operation { cluster: String, id: String },
}

fn values_in(commit: &Commit) -> Vec<Value> {
    let groups = [CONTROL_PLANE, "w", "general", "spare"].into_iter();
    groups
        .flat_map(|group| Setting::ALL.map(|setting| (group.into(), setting, setting.in_git(commit, group))))
        .collect()
}

/// With a route, whatever lets a cluster go to the highest version lets it stop at the middle one.
fn with_stops(mut values: Vec<Value>, commit: &Commit) -> Vec<Value> {
    let is_far = |(_, setting, value): &&Value| {
        commit.has_route && matches!(setting, Setting::Talos | Setting::Kubernetes) && *value == 2
    };
    let stops: Vec<Value> =
        values.iter().filter(is_far).map(|(group, setting, _)| (group.clone(), *setting, 1)).collect();
    values.extend(stops);
    values
}

impl Judge {
    pub fn new(backend: BackendKind) -> Self {
        Self {
            backend,
            clusters: EARLY.iter().chain(&PROD).map(|name| (name.to_string(), Cluster::default())).collect(),
            commit: Commit::default(),
            now: Timestamp::MIN,
            are_waves_excused: false,
            halted: BTreeSet::new(),
            disturbances: 0,
            deeds: Vec::new(),
        }
    }

    fn cluster(&mut self, name: &str) -> &mut Cluster {
        self.clusters.get_mut(name).unwrap()
    }

    /// From now on people waive the order of waves, and with it the slots.
    pub fn excuse_waves(&mut self) {
        self.are_waves_excused = true;
    }

    pub fn are_waves_excused(&self) -> bool {
        self.are_waves_excused
    }

    /// A clock that goes back makes a soak no longer than the daemon can know it to be.
    pub fn clock_shows(&mut self, now: Timestamp) {
        self.now = now;
        let all = self.clusters.values_mut().flat_map(|cluster| cluster.asked.values_mut());
        for since in all.filter_map(|asked| asked.well_since.as_mut()?.as_mut()) {
            *since = now.min(*since);
        }
    }

    pub fn has_settled(&mut self, name: &str, now: Timestamp) {
        self.cluster(name).is_disturbed = false;
        if !self.commit.has_checks {
            self.is_well(name, now);
        }
    }

    pub fn checks_pass(&mut self, name: &str, is_settled: bool) {
        self.cluster(name).passes_next = true;
        if is_settled {
            self.is_well(name, self.now);
        }
    }

    pub fn rollout_is_recorded(&mut self, name: &str, is_repair: bool) {
        self.cluster(name).is_being_repaired = is_repair;
    }

    fn is_well(&mut self, name: &str, now: Timestamp) {
        for since in self.cluster(name).asked.values_mut().filter_map(|asked| asked.well_since.as_mut()) {
            since.get_or_insert(now);
        }
    }

    /// `asked` is what each cluster's objects ask for, and `rolling` the clusters whose records show a rollout.
    pub fn pass_begins(&mut self, commit: Commit, asked: &BTreeMap<&str, Shapes>, rolling: &BTreeSet<String>) {
        self.commit = commit;
        let has_tried = |value: &&Value| EARLY.iter().all(|name| self.has_tried(name, value, &asked[name]));
        let in_git = values_in(&commit);
        let tried = with_stops(in_git.iter().filter(has_tried).cloned().collect(), &commit);
        for (name, cluster) in &mut self.clusters {
            cluster.holds_slot = rolling.contains(name);
            cluster.has_passed = std::mem::take(&mut cluster.passes_next);
            cluster.cleared.extend(tried.clone());
            // Taking back an unfinished rollout is a repair.
            let is_repair = |(group, setting, value): &&Value| {
                let asked = cluster.asked.get(&(group.clone(), *setting));
                cluster.holds_slot && asked.is_some_and(|asked| asked.before == Some(*value))
            };
            let repairs: Vec<Value> = in_git.iter().filter(is_repair).cloned().collect();
            cluster.cleared.extend(repairs);
        }
    }

    fn has_tried(&self, name: &str, (group, setting, value): &Value, shapes: &Shapes) -> bool {
        // A pool that it no longer has can try nothing, and its other pool stands in.
        if group == "spare" && *setting != Setting::Size && !shapes.contains_key(group) {
            return self.has_tried(name, &("general".into(), *setting, *value), shapes);
        }
        let is_small_enough = *setting == Setting::Size && shapes.get(group).is_none_or(|shape| shape.size <= *value);
        let Some(asked) = self.clusters[name].asked.get(&(group.clone(), *setting)) else { return true };
        let has_soaked = match asked.well_since {
            None => true,
            Some(since) => since.is_some_and(|since| since + SOAK <= self.now),
        };
        // An upgrade that fails leaves the value before it, with no write to show that.
        let has_fallen_back =
            asked.before == Some(*value) && shapes.get(group).and_then(|shape| shape.get(*setting)) == Some(*value);
        // A pause excuses only a cluster that has not begun.
        if asked.value == *value { has_soaked } else { is_small_enough || has_fallen_back || self.commit.pauses(name) }
    }

    pub fn plan_is_recorded(&mut self, name: &str, digest: &str) {
        let commit = self.commit;
        self.cluster(name).plans.entry(digest.into()).or_insert(commit);
    }

    pub fn cluster_is_approved(&mut self, name: &str, digest: &str, is_only_config: bool) {
        let cluster = self.cluster(name);
        let values = with_stops(values_in(&cluster.plans[digest]), &cluster.plans[digest]);
        cluster
            .approved
            .extend(values.into_iter().filter(|(_, setting, _)| !is_only_config || *setting == Setting::Config));
        cluster.may_be_healed = true;
    }

    pub fn operation_is_approved(&mut self, id: &str, name: &str) {
        self.cluster(name).approved_operations.insert(id.into());
    }

    pub fn retry_is_asked(&mut self, id: &str, name: &str, turn: u32) {
        self.cluster(name).retries.entry(id.into()).or_default().insert(turn);
    }

    pub fn object_is_written(&self, name: &str) {
        assert!(!self.commit.pauses(name), "{name} is written to while it is paused");
    }

    /// A write has changed what the cluster's objects ask of its machines.
    pub fn machines_are_asked(&mut self, name: &str, before: &Shapes, after: &Shapes) {
        for group in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            for setting in Setting::ALL {
                let value = |shapes: &Shapes| match shapes.get(group) {
                    Some(shape) => shape.get(setting),
                    None => (setting == Setting::Size).then_some(0),
                };
                let Some(new) = value(after).filter(|new| value(before) != Some(*new)) else { continue };
                let size = |shapes: &Shapes| shapes.get(group).map_or(0, |shape| shape.size);
                let machines = match (value(before), setting) {
                    (Some(old), Setting::Size) => (new < old).then(|| old - new),
                    (old, _) => old.map(|_| size(before).min(size(after))),
                };
                self.setting_is_asked(name, (group.clone(), setting, new), machines);
            }
        }
    }

    /// `machines` is how many it disturbs, if it is of a kind that does.
    fn setting_is_asked(&mut self, name: &str, asked: Value, machines: Option<usize>) {
        let (group, setting, value) = asked.clone();
        let last = self.cluster(name).asked.get(&(group.clone(), setting)).map(|last| last.value);
        // Otherwise it is healing, or another try.
        let is_from_git = last.is_some_and(|last| if setting == Setting::Size { value < last } else { value != last });
        if let Some(machines) = machines {
            let is_hosted = self.backend == BackendKind::Kamaji && group == CONTROL_PLANE;
            let replaces_machines = matches!(self.backend, BackendKind::Capi | BackendKind::Kamaji) && !is_hosted;
            let machines = if is_hosted { 0 } else { machines };
            let is_disruptive = setting != Setting::Kubernetes || replaces_machines;
            self.deeds.push(Deed::Change { cluster: name.into(), value: asked.clone(), is_disruptive, machines });
            self.disturb(name, is_disruptive);
            self.check_permission(name, &asked, is_from_git);
            if is_from_git && is_disruptive && self.commit.has_checks {
                let cluster = self.cluster(name);
                assert!(cluster.has_passed || cluster.is_being_repaired, "{name} takes {asked:?} without its checks");
            }
        }
        if last != Some(value) {
            let well_since = (machines.is_some() && is_from_git).then_some(None);
            self.cluster(name).asked.insert((group, setting), Asked { value, before: last, well_since });
        }
    }

    fn check_permission(&mut self, name: &str, asked: &Value, is_from_git: bool) {
        let are_waves_excused = self.are_waves_excused;
        let cluster = self.cluster(name);
        if !PROD.contains(&name) {
            return;
        }
        if is_from_git {
            assert!(cluster.cleared.remove(asked) || are_waves_excused, "{name} is ahead of its wave with {asked:?}");
            assert!(cluster.approved.remove(asked), "nobody has approved {asked:?} for {name}");
        } else {
            assert!(cluster.may_be_healed || cluster.holds_slot, "{name} is healed without approval");
        }
    }

    pub fn rollout_is_over(&mut self, name: &str) {
        self.cluster(name).may_be_healed = false;
    }

    /// `step` tells the jobs of one operation apart.
    pub fn job_is_created(&mut self, name: &str, operation: &str, step: &str, disturbs: bool) {
        let is_upgrade = operation.starts_with("upgrade.");
        let cluster = self.cluster(name);
        let jobs = cluster.jobs.entry((operation.into(), step.into())).or_default();
        *jobs += 1;
        assert!(
            *jobs <= 1 + cluster.retries.get(operation).map_or(0, BTreeSet::len),
            "{operation} ran again on {name}"
        );
        let is_approved = is_upgrade || !PROD.contains(&name) || cluster.approved_operations.contains(operation);
        assert!(is_approved, "nobody has approved {operation} for {name}");
        if disturbs && !is_upgrade {
            self.deeds.push(Deed::Operation { cluster: name.into(), id: operation.into() });
            self.disturb(name, true);
        }
    }

    fn disturb(&mut self, name: &str, needs_window: bool) {
        assert!(!self.halted.contains(name), "{name} is disturbed while it is halted");
        self.disturbances += 1;
        self.cluster(name).is_disturbed = true;
        let wave = if PROD.contains(&name) { PROD } else { EARLY };
        let disturbed = wave.iter().filter(|name| self.clusters[**name].is_disturbed).count();
        assert!(disturbed <= 1 || self.are_waves_excused, "{name} has no slot");
        if wave == PROD {
            let hours = (self.now.as_second() - 1_798_761_600).div_euclid(3600);
            assert!(!(8..13).contains(&hours), "{name} is disturbed during the freeze");
            assert!(hours.rem_euclid(4) < 2 || !needs_window, "{name} is disturbed outside its window");
        }
    }
}
