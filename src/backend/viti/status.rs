//! Reading Viti's status, and the Machines that its operator has made.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{API, annotation, topology};
use crate::backend::{Health, Mismatch, Seen, live_root};
use crate::model::record::Item;
use crate::model::{Kind, Live, LiveObject, MANAGER, Release, Scope};
use crate::yaml::Path;

/// How long the operator may take over a new topology before its absence counts as drift.
const PATIENCE: SignedDuration = SignedDuration::from_mins(30);

pub fn machine_kind() -> Kind {
    Kind::new(API, "Machine")
}

fn own_machines<'a>(cluster: &LiveObject, release: &'a Release, live: &'a Live) -> Vec<(Scope, &'a LiveObject)> {
    let all = live.in_namespace(&machine_kind(), &release.facts.namespace);
    let own =
        all.filter(|machine| machine.label("vitistack.io/clusterid") == cluster["spec"]["data"]["clusterId"].as_str());
    let scope = |machine: &LiveObject| match machine.label("vitistack.io/node-role") {
        Some("control-plane") => Scope::ControlPlane,
        _ => machine.annotation("vitistack.io/nodepool").map_or(Scope::Workers, |pool| Scope::Pool(pool.into())),
    };
    own.map(|machine| (scope(machine), machine)).collect()
}

/// Where the Machines are not those of the cluster's topology.
fn differences(cluster: &LiveObject, release: &Release, live: &Live) -> Vec<Mismatch> {
    let (machines, groups) = (own_machines(cluster, release, live), topology::groups(cluster));
    let mut counts: BTreeMap<&Scope, (u32, u32)> =
        groups.iter().map(|(scope, _, group)| (scope, (topology::replicas(group), 0))).collect();
    machines.iter().for_each(|(scope, _)| counts.entry(scope).or_default().1 += 1);
    let miscounted =
        counts.into_iter().filter(|(_, (wanted, found))| wanted != found).map(|(scope, (wanted, found))| Mismatch {
            object: cluster.id(),
            path: Path::of(&[vec!["machines"], scope.keys()].concat()),
            desired: json!(wanted),
            live: json!(found),
        });
    let misclassed = machines.iter().filter_map(|(scope, machine)| {
        let (wanted, found) =
            (&groups.iter().find(|(other, ..)| other == scope)?.2["machineClass"], &machine["spec"]["machineClass"]);
        (wanted != found).then(|| Mismatch {
            object: machine.id(),
            path: Path::of(&["spec", "machineClass"]),
            desired: wanted.clone(),
            live: found.clone(),
        })
    });
    miscounted.chain(misclassed).collect()
}

/// The phase says nothing of which spec it is about, so the Machines must match too.
pub fn health(release: &Release, live: &Live) -> Health {
    let Some(cluster) = live_root(release, live) else {
        return Health::Progressing("the KubernetesCluster does not exist yet".into());
    };
    let (phase, message) =
        (cluster["status"]["phase"].as_str().unwrap_or("Pending"), cluster["status"]["message"].as_str());
    let said = message.map_or_else(|| phase.to_owned(), |message| format!("{phase}: {message}"));
    let machines = own_machines(cluster, release, live);
    let is_upgrading =
        ["talos-status", "kubernetes-status"].iter().any(|name| annotation(cluster, name) == Some("in-progress"));
    if matches!(phase, "ValidationError" | "Failed" | "UpgradeFailed") {
        Health::Failed(said)
    } else if phase != "Ready" || is_upgrading {
        Health::Progressing(format!("Viti reports {said}"))
    } else if let Some(first) = differences(cluster, release, live).first() {
        Health::Progressing(format!("{} is {}, and not yet {}", first.path, first.live, first.desired))
    } else if let Some((_, machine)) = machines.iter().find(|(_, machine)| machine["status"]["phase"] != "Running") {
        Health::Progressing(format!("{} is not running yet", machine.id()))
    } else {
        Health::Healthy
    }
}

/// Machines that differ from a topology which the operator is still working toward are no drift.
pub fn mismatches(seen: &Seen<'_>) -> Vec<Mismatch> {
    let Some(cluster) = live_root(seen.release, seen.live).filter(|_| seen.live.is_listed(&machine_kind())) else {
        return Vec::new();
    };
    let written = cluster.managers().filter(|entry| entry["manager"] == MANAGER);
    let written = written.filter_map(|entry| entry["time"].as_str()?.parse::<Timestamp>().ok()).max();
    let was_reached = seen.record.is_some_and(|record| record.settled == seen.release.digest());
    let is_catching_up = !was_reached && written.is_some_and(|time| seen.now.duration_since(time) < PATIENCE);
    if is_catching_up { Vec::new() } else { differences(cluster, seen.release, seen.live) }
}

pub fn machines(release: &Release, live: &Live) -> Vec<Item> {
    let machines = live_root(release, live).into_iter().flat_map(|cluster| own_machines(cluster, release, live));
    let item = |(scope, machine): (Scope, &LiveObject)| {
        let known = [&machine["spec"]["machineClass"], &machine["status"]["ipAddresses"][0]]
            .into_iter()
            .filter_map(|it| it.as_str());
        Item {
            name: machine.id().name,
            state: machine["status"]["phase"].as_str().unwrap_or("Pending").into(),
            detail: known.fold(scope.to_string(), |detail, part| format!("{detail}, {part}")),
        }
    };
    machines.map(item).collect()
}
