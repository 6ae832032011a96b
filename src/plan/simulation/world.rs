use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};

use crate::backend::{Act, Fleet};
use crate::model::record::Stored;
use crate::model::{CLUSTER_LABEL, Kind, Listing, Live, LiveObject, ObjectId};

const JOBS: [&str; 3] = ["EtcdMaintenance", "NodeOperation", "UpgradePolicy"];

#[derive(Clone, Default)]
pub struct World {
    pub seed: u64,
    pub random: u64,
    pub now: Timestamp,
    pub live: Live,
    pub stored: Stored,
    /// How many more writes arrive before the daemon is killed.
    pub budget: usize,
    pub uids: usize,
    /// The objects whose machines are in motion because of varve, with their clusters.
    pub rolling: BTreeMap<ObjectId, String>,
    pub approved: BTreeSet<String>,
    /// By operation, cluster and turn.
    pub retries: BTreeSet<(String, String, u32)>,
    /// By operation, cluster and kind.
    pub created: BTreeMap<(String, String, String), usize>,
    pub disturbances: usize,
    pub left_out: usize,
}

impl World {
    pub fn new(fleet: &Fleet) -> Self {
        let objects = fleet.members.iter().flat_map(|member| &member.rendered.as_ref().unwrap().release.objects);
        let kinds = objects
            .map(|object| object.kind())
            .chain(["Machine", "MachineSet"].map(|kind| Kind::new("cluster.x-k8s.io/v1beta2", kind)))
            .chain(JOBS.map(|kind| Kind::new("platform.ontai.dev/v1alpha1", kind)));
        let live =
            Live(kinds.map(|kind| (kind, Listing::Listed { namespaced: true, objects: Default::default() })).collect());
        Self { now: "2027-01-01T00:00:00Z".parse().unwrap(), live, budget: usize::MAX, ..Self::default() }
    }

    pub fn roll(&mut self, sides: usize) -> usize {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % sides
    }

    pub fn move_clock(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
    }

    pub fn write(&mut self) -> Option<&mut Self> {
        self.budget = self.budget.checked_sub(1)?;
        Some(self)
    }

    fn all(&self, kinds: &[&str]) -> Vec<LiveObject> {
        let kinds = self.live.0.keys().filter(|kind| kinds.contains(&kind.kind.as_str()));
        kinds.flat_map(|kind| self.live.all(kind).cloned()).collect()
    }

    fn edit(&mut self, object: &LiveObject, patch: &Json) {
        let mut edited = (**object).clone();
        json_patch::merge(&mut edited, patch);
        let is_free = edited["metadata"]["finalizers"][0].is_null();
        match self.live.0.get_mut(&Kind::of(object)) {
            Some(Listing::Listed { objects, .. }) if is_free && edited["metadata"]["deletionTimestamp"].is_string() => {
                std::sync::Arc::make_mut(objects).remove(&object.id());
                self.rolling.remove(&object.id());
            }
            _ => self.live.insert(edited.into()),
        }
    }

    fn delete(&mut self, object: &LiveObject) {
        self.edit(object, &json!({"metadata": {"deletionTimestamp": "now"}}));
    }

    fn disturb(&mut self, cluster: &str, id: ObjectId) {
        self.disturbances += 1;
        self.rolling.insert(id, cluster.into());
        let at = format!("history {}, {cluster} at {}: {:?}", self.seed, self.now, self.rolling);
        let among =
            |names: &str| self.rolling.values().filter(|name| names.contains(*name)).collect::<BTreeSet<_>>().len();
        assert!(among("cd") <= 1 && among("pqr") <= 2 && among("pq") <= 1, "a limit is exceeded in {at}");
        if "pqr".contains(cluster) {
            let hours = (self.now.as_second() - 1_798_761_600).div_euclid(3600);
            assert!(hours.rem_euclid(4) < 2 && !(8..13).contains(&hours), "outside a window in {at}");
            assert!(self.approved.contains(cluster), "not approved in {at}");
        }
    }

    pub fn apply(&mut self, cluster: &str, body: &Json) -> String {
        let (id, mut object) = (ObjectId::of(body), body.clone());
        let old = self.live.get(&Kind::of(body), &id).cloned();
        self.uids += 1;
        let uid = old.as_ref().map_or(self.uids.to_string(), |old| old.uid().into());
        let generation =
            old.as_ref().filter(|old| old["spec"] == body["spec"]).map(|old| old["metadata"]["generation"].clone());
        let owner = json!([{"manager": "varve", "operation": "Apply", "fieldsV1": {}}]);
        json_patch::merge(
            &mut object,
            &json!({"metadata": {"uid": uid, "generation": generation.unwrap_or(self.uids.into()), "managedFields": owner}}),
        );
        if let Some(old) = old {
            object["status"] = old["status"].clone();
            let (was, is) = (&old["spec"], &body["spec"]);
            let is_replaced =
                ["template", "infrastructureTemplate", "controlPlaneConfig"].iter().any(|key| was[key] != is[key]);
            if (is_replaced && was["replicas"] != 0) || is["replicas"].as_u64() < was["replicas"].as_u64() {
                self.disturb(cluster, id);
            }
        }
        self.live.insert(object.into());
        uid
    }

    pub fn act(&mut self, cluster: &str, act: &Act) {
        let find = |kind: Kind, id: &ObjectId| self.live.get(&kind, id).cloned();
        match act {
            Act::Delete(owned) => find(owned.kind(), &owned.id).iter().for_each(|object| self.delete(object)),
            Act::Merge(patch) => {
                find(Kind::of(patch), &ObjectId::of(patch)).iter().for_each(|object| self.edit(object, patch))
            }
            Act::Create(object) => {
                let (id, operation) =
                    (ObjectId::of(object), object["metadata"]["annotations"]["varve.dev/operation"].as_str().unwrap());
                let retries = self.retries.iter().filter(|(id, name, _)| id == operation && name == cluster).count();
                let runs = self.created.entry((operation.into(), cluster.into(), id.kind.clone())).or_default();
                *runs += 1;
                assert!(*runs <= 1 + retries, "history {}: {operation} ran again on {cluster}", self.seed);
                if id.kind != "EtcdMaintenance" {
                    assert!(
                        self.rolling.values().all(|name| name != cluster),
                        "history {}: two at once on {cluster}",
                        self.seed
                    );
                    self.disturb(cluster, id);
                }
                self.apply(cluster, object);
            }
        }
    }

    /// Someone deletes a Job's object, or resizes a pool by hand.
    pub fn meddle(&mut self) {
        let (jobs, pools) = (self.all(&JOBS), self.all(&["MachineDeployment"]));
        let (chosen, size) = (self.roll(jobs.len() + pools.len()), self.roll(5));
        match jobs.get(chosen) {
            Some(job) => self.delete(job),
            None => self.edit(&pools[chosen - jobs.len()], &json!({"spec": {"replicas": size}})),
        }
    }

    /// The controllers finish some of their work, or without faults, all of it.
    pub fn control(&mut self, has_faults: bool) {
        let holds = |name: &str| json!({"type": name, "status": "True"});
        for object in self.all(&["Cluster", "TalosControlPlane", "MachineDeployment", "TalosCluster"]) {
            let size = &object["spec"]["replicas"];
            if (object.is_observed() && object["status"]["replicas"] == *size) || (has_faults && self.roll(3) == 0) {
                continue;
            }
            let running = object["status"].get("observedTalosVersion").unwrap_or(&object["spec"]["talosVersion"]);
            let status = json!({
                "observedGeneration": object["metadata"]["generation"], "conditions": [holds("Available"), holds("Ready")], "ready": true,
                "replicas": size, "readyReplicas": size, "upToDateReplicas": size, "availableReplicas": size, "observedTalosVersion": running,
            });
            self.edit(&object, &json!({"status": status}));
            self.rolling.remove(&object.id());
        }
        for job in self.all(&JOBS) {
            match (job["status"].is_null(), if has_faults { self.roll(6) } else { 0 }) {
                (true, 0..=2) => {
                    self.edit(&job, &json!({"status": {"conditions": [holds("Ready"), holds("Degraded")]}}));
                    let cluster = self
                        .all(&["TalosCluster"])
                        .into_iter()
                        .find(|it| it.label(CLUSTER_LABEL) == job.label(CLUSTER_LABEL));
                    if let Some(version) = job["spec"].get("targetTalosVersion") {
                        self.edit(&cluster.unwrap(), &json!({"status": {"observedTalosVersion": version}}));
                    }
                }
                (true, 3) => self.edit(&job, &json!({"status": {"conditions": [holds("Degraded")]}})),
                (false, 4) if job.condition_is("Ready", "True") => self.delete(&job),
                _ => continue,
            }
            self.rolling.remove(&job.id());
        }
    }

    pub fn unfinished(&self) -> Json {
        let records = self
            .stored
            .records
            .values()
            .flatten()
            .filter(|it| it.plan.is_some() || it.rollout.iter().any(|it| it.finished.is_none()));
        let operations = self.stored.operations.values().flatten().filter(|record| !record.is_over());
        records.map(|it| json!([it.file, it.plan, it.rollout])).chain(operations.map(|it| json!(it))).collect()
    }

    pub fn assert_runs(&self, fleet: &Fleet) {
        for object in fleet.members.iter().flat_map(|member| &member.rendered.as_ref().unwrap().release.objects) {
            let (wanted, found) = (&object.manifest()["spec"], self.live.find(object).unwrap());
            assert_eq!(
                (wanted, &wanted["talosVersion"]),
                (&found["spec"], &found["status"]["observedTalosVersion"]),
                "history {}",
                self.seed
            );
        }
        assert!(self.all(&JOBS).is_empty(), "history {} left objects behind", self.seed);
    }
}
