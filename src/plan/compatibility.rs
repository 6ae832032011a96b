//! Carrying on from what format 1 stored in mid-rollout and mid-operation.
//!
//! Approvals and one-shot objects are bound to digests, so a digest that changed would void the first and repeat the second.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::Planner;
use crate::backend::Fleet;
use crate::model::record::{ClusterRecord, FleetRecord, Stored};
use crate::model::run::OperationRecord;
use crate::model::secret::Values;
use crate::model::{Listing, Live, Selector};
use crate::source::Snapshot;

static FROZEN: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/tests/format1/in-progress");

fn inventory() -> Fleet {
    let mut folders = vec![FROZEN.get_dir("inventory").unwrap()];
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        for file in folder.files() {
            files.push((
                file.path().strip_prefix("inventory").unwrap().to_str().unwrap(),
                file.contents_utf8().unwrap(),
            ));
        }
    }
    Fleet::render(&Snapshot::of(&files)).unwrap()
}

fn management_cluster() -> (Stored, Live) {
    let objects: Vec<Json> = serde_json::from_slice(FROZEN.get_file("objects.json").unwrap().contents()).unwrap();
    let (mut stored, mut live) = (Stored::default(), Live::default());
    for object in objects {
        let (name, status) = (object["metadata"]["name"].as_str().unwrap().to_owned(), &object["status"]);
        match object["kind"].as_str().unwrap() {
            "Fleet" => stored.ledger = FleetRecord::deserialize(status).unwrap().ledger,
            "ManagedCluster" => {
                _ = stored.records.insert(name, Ok(Arc::new(ClusterRecord::deserialize(status).unwrap())))
            }
            "Operation" => {
                _ = stored.operations.insert(name, Ok(Arc::new(OperationRecord::deserialize(status).unwrap())))
            }
            _ => live.insert(object.into()),
        }
    }
    (stored, live)
}

/// Each target's state, the digest that an approval of it must name, and the job that it has found.
fn progress(operation: &OperationRecord) -> Vec<Json> {
    let targets = operation.targets.values();
    targets.map(|target| serde_json::json!([target.state, target.plan, target.steps[0].object])).collect()
}

#[test]
fn nothing_is_written_or_repeated_and_every_waiting_plan_keeps_its_digest() {
    let (fleet, (stored, mut live), everything) = (inventory(), management_cluster(), Selector::default());
    let planner = Planner::new(&fleet, &stored, "2027-01-01T00:00:00Z".parse().unwrap());
    for kind in planner.wanted(&everything).kinds.into_iter().filter(|kind| kind.kind != "RunnerConfig") {
        live.0.entry(kind).or_insert(Listing::Listed { namespaced: true, objects: Arc::default() });
    }
    let plan = planner.plan(planner.assess_all(&everything, &live), &live, &BTreeSet::new());

    assert_eq!(stored.operations.len(), 2);
    for (id, operation) in &plan.operations.plans {
        assert!(operation.requests.is_empty(), "{id} requests again");
        assert_eq!(progress(&operation.record), progress(stored.operations[id].as_ref().unwrap()), "{id}");
    }

    let mut waiting = Vec::new();
    for planned in &plan.clusters {
        let cluster = &planned.assessment;
        let before = cluster.record.unwrap();
        let steps = planner.steps(planned, &live, &BTreeSet::new(), &Values::new());
        assert!(steps.writes.is_empty() && !steps.is_release, "{} is written to", cluster.name);
        let digest = |record: &ClusterRecord| record.plan.as_ref().map(|plan| plan.digest.clone());
        assert_eq!(
            (digest(&steps.record), &steps.record.rollout),
            (digest(before), &before.rollout),
            "{}",
            cluster.name
        );
        waiting.extend(before.plan.is_some().then_some(cluster.name));
    }
    assert_eq!(waiting, ["changed", "deleted", "drifted"]);
}
