//! One simulated management cluster, with its git repository, its machines and its clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::controllers::{self, JOB_KINDS, end_job, has_ended};
use super::inventory::{Commit, EARLY, PROD};
use super::judge::Judge;
use super::machines::{CONTROL_PLANE, Group, Groups, Setting, Shape, Shapes};
use super::server::Server;
use crate::backend::Fleet;
use crate::model::LiveObject;
use crate::model::checks::Answers;
use crate::model::spec::BackendKind;

pub fn clusters() -> impl Iterator<Item = &'static str> {
    EARLY.into_iter().chain(PROD)
}

#[derive(Clone)]
pub struct World {
    pub backend: BackendKind,
    pub random: fastrand::Rng,
    /// Controllers lag and fail, and so do the daemon's writes.
    pub has_faults: bool,
    pub now: Timestamp,
    pub commit: Commit,
    pub earlier_commit: Commit,
    /// Of Talos and of Kubernetes, in any commit so far.
    pub highest_versions: (usize, usize),
    pub fleet: Arc<Fleet>,
    pub server: Server,
    pub machines: BTreeMap<&'static str, Groups>,
    /// The clusters whose checks would fail now, and what checks have told the daemon.
    pub failing: BTreeSet<&'static str>,
    pub answers: Answers,
    pub judge: Judge,
    pub log: Vec<String>,
}

impl World {
    pub fn new(backend: BackendKind) -> Self {
        let commit = Commit::default();
        Self {
            backend,
            random: fastrand::Rng::with_seed(0),
            has_faults: false,
            now: "2026-12-31T12:00:00Z".parse().unwrap(),
            commit,
            earlier_commit: commit,
            highest_versions: (0, 0),
            fleet: commit.fleet(backend),
            server: Server::default(),
            machines: clusters().map(|name| (name, Groups::new())).collect(),
            failing: BTreeSet::new(),
            answers: Answers::new(),
            judge: Judge::new(backend),
            log: Vec::new(),
        }
    }

    /// The same fleet, at the start of a history.
    pub fn restarted(&self, seed: u64) -> Self {
        let now = "2027-01-01T00:00:00Z".parse().unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let commit = Commit { has_route: random.bool(), has_checks: random.u8(..3) == 0, ..self.commit };
        let fleet = commit.fleet(self.backend);
        Self { random, has_faults: true, now, commit, earlier_commit: commit, fleet, log: Vec::new(), ..self.clone() }
    }

    pub fn note(&mut self, event: String) {
        self.log.push(format!("{} {event}", self.now.strftime("%d %R")));
    }

    /// Never, once the world has calmed down.
    pub fn happens(&mut self, one_in: u8) -> bool {
        self.has_faults && self.random.u8(..one_in) == 0
    }

    pub fn calm_down(&mut self) {
        self.has_faults = false;
        self.failing.clear();
        self.server.stored.halts = Default::default();
        self.judge.halted.clear();
        self.note("faults end".into());
    }

    pub fn move_clock(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
        self.judge.clock_shows(self.now);
    }

    pub fn push(&mut self, commit: Commit) {
        self.note(format!("push {commit:?}"));
        self.earlier_commit = std::mem::replace(&mut self.commit, commit);
        let (talos, kubernetes) = self.highest_versions;
        self.highest_versions = (talos.max(commit.talos), kubernetes.max(commit.kubernetes));
        self.fleet = commit.fleet(self.backend);
    }

    pub fn lowest_versions(&self, cluster: &str) -> (usize, usize) {
        let shapes = || self.machines[cluster].values().map(|group| &group.runs);
        let talos = shapes().filter_map(|shape| shape.talos).min();
        (talos.unwrap(), shapes().map(|shape| shape.kubernetes).min().unwrap())
    }

    pub fn asked(&self, cluster: &str) -> Shapes {
        controllers::of(self.backend).asked(&self.server, cluster, &self.machines[cluster])
    }

    pub fn jobs(&self, cluster: &str) -> Vec<LiveObject> {
        JOB_KINDS.iter().flat_map(|kind| self.server.of_cluster(kind, cluster)).collect()
    }

    pub fn is_settled(&self, cluster: &str) -> bool {
        let (asked, groups) = (self.asked(cluster), &self.machines[cluster]);
        groups.keys().eq(asked.keys())
            && groups.iter().all(|(name, group)| group.is_settled(&asked[name]))
            && self.jobs(cluster).iter().all(|job| has_ended(job) || is_backup(job))
    }

    pub fn run_controllers(&mut self) {
        let controllers = controllers::of(self.backend);
        for cluster in clusters() {
            if self.happens(12) {
                controllers.fail_upgrade(&mut self.server, cluster, &self.machines[cluster]);
            }
            let control_plane_version =
                |world: &Self| Some(world.machines[cluster].get(CONTROL_PLANE)?.runs.kubernetes);
            let (before, sources) = (control_plane_version(self), self.machine_sources(cluster));
            if !self.happens(3) {
                self.move_machines(cluster);
                self.run_jobs(cluster);
            }
            // The executor is varve's own, and reports as it acts.
            let is_prompt = self.backend == BackendKind::Talos
                // A Viti machine is made from its Machine object, and so is never ahead of it.
                || (self.backend == BackendKind::Viti && self.machine_sources(cluster) != sources);
            // A revert is allowed until a new API server is reported. No planner could see one that runs before that.
            let has_new_api_server = control_plane_version(self) != before;
            if is_prompt || has_new_api_server || !self.happens(4) {
                controllers.report(&mut self.server, cluster, &self.machines[cluster]);
            }
            if self.is_settled(cluster) {
                self.judge.has_settled(cluster, self.now);
            }
        }
    }

    fn machine_sources(&self, cluster: &str) -> Vec<(usize, serde_json::Value)> {
        self.machines[cluster].values().map(|group| (group.runs.size, group.runs.source.clone())).collect()
    }

    pub fn move_machines(&mut self, cluster: &'static str) {
        let asked = self.asked(cluster);
        let record = self.server.stored.records.get(cluster).and_then(|record| record.as_deref().ok());
        let is_rolling = record.is_some_and(super::daemon::is_rolling);
        let mut groups = self.machines[cluster].clone();
        groups.retain(|name, _| asked.contains_key(name));
        for (name, shape) in asked {
            let group = groups.entry(name).or_insert_with(|| Group { runs: shape.clone(), ..Group::default() });
            // In the end someone undoes each rollback, though not under a rollout.
            if !self.has_faults && !is_rolling {
                group.rolled_back_from = None;
            }
            if !group.has_reached(&shape) {
                group.move_to(&shape);
            }
            group.is_starting &= self.happens(2);
        }
        self.machines.insert(cluster, groups);
    }

    /// An upgrade ends with its machines. Any other job ends when it likes, and Seam deletes it some time later.
    pub fn run_jobs(&mut self, cluster: &'static str) {
        for job in self.jobs(cluster).iter().filter(|job| job["kind"] != "UpgradePolicy") {
            let is_released = job["metadata"]["finalizers"][0].is_null();
            if has_ended(job) {
                if self.backend == BackendKind::Seam && job.condition_is("Ready", "True") && self.happens(4) {
                    self.server.delete(job);
                }
            } else if (is_released || self.backend == BackendKind::Seam) && !self.happens(3) {
                let has_succeeded = !self.happens(6);
                end_job(&mut self.server, job, has_succeeded);
                self.note(format!("{cluster}: {} ends, and has succeeded: {has_succeeded}", job.id().name));
                if has_succeeded && job["spec"]["action"] == "rollback" {
                    self.roll_back(cluster);
                }
            }
        }
    }

    fn roll_back(&mut self, cluster: &'static str) {
        let asked = self.asked(cluster);
        for (name, group) in self.machines.get_mut(cluster).unwrap() {
            if let Some(talos) = group.earlier_talos {
                group.move_to(&Shape { talos: Some(talos), ..group.runs.clone() });
                group.is_starting = false;
                group.rolled_back_from = Some(asked[name].clone());
            }
        }
    }

    pub fn assert_machines_run_git(&self) {
        for (cluster, groups) in &self.machines {
            assert!(self.is_settled(cluster) && self.jobs(cluster).is_empty(), "{cluster} is still at work");
            for (name, group) in groups {
                for setting in Setting::ALL {
                    let wanted = setting.in_git(&self.commit, name);
                    assert!(group.runs.get(setting).is_none_or(|value| value == wanted), "{cluster} runs {group:?}");
                }
            }
        }
    }
}

pub fn is_backup(job: &serde_json::Value) -> bool {
    job["kind"] == "EtcdMaintenance" || job["spec"]["action"] == "etcd-backup"
}
