//! The compatibility promises. The files in tests/format1 are frozen: add to them, never change them.

use serde_json::{Value, json};

use crate::support::{Repo, Server, Site};

const RENDERED: &str = include_str!("../format1/rendered.json");
const RECORDS: &str = include_str!("../format1/records.json");

#[test]
fn a_format_1_inventory_renders_what_it_always_has() {
    let rendered = Repo::copy_of("tests/format1/inventory").varve(&["render", "-o", "json"]).ok().json();
    assert_eq!(rendered, serde_json::from_str::<Value>(RENDERED).unwrap(), "this would replace users' machines");
}

#[test]
fn format_1_records_open_and_need_no_new_release() {
    let site = Site::of(Server::bare(), "frozen", Repo::copy_of("tests/format1/inventory"));
    site.apply().ok();
    let before = site.versions();
    let records: serde_json::Map<String, Value> = serde_json::from_str(RECORDS).unwrap();
    for (name, status) in &records {
        site.server.patch(
            "ManagedCluster",
            &site.system,
            &format!("{name}/status"),
            json!([{"op": "replace", "path": "/status", "value": status}]),
        );
    }
    site.varve(&["apply"]).ok().says("0 objects written; 2 clusters: 2 inSync");
    assert_eq!(site.versions(), before);
    for (name, status) in &records {
        assert_eq!(site.record(name)["released"]["time"], status["released"]["time"]);
    }
}

#[test]
fn every_back_end_renders_the_bytes_that_it_always_has() {
    let rendered = Repo::copy_of("tests/format1/backends").varve(&["render"]).ok().out;
    assert!(rendered == include_str!("../format1/backends.yaml"), "this would replace users' machines");
}

#[test]
fn every_back_ends_record_needs_no_new_release() {
    let site = Site::of(Server::bare(), "f1", Repo::copy_of("tests/format1/backends"));
    let records: serde_json::Map<String, Value> =
        serde_json::from_str(include_str!("../format1/backends-records.json")).unwrap();
    let selection = format!("name={}", records.keys().cloned().collect::<Vec<_>>().join(","));
    let apply = || site.varve(&["apply", "-o", "json", "--select", &selection]).ok();
    apply();
    for (name, status) in &records {
        let replace = json!([{"op": "replace", "path": "/status", "value": status}]);
        site.server.patch("ManagedCluster", &site.system, &format!("{name}/status"), replace);
    }
    let applied = apply();
    for (name, status) in &records {
        let mut released = status["released"].clone();
        released["prunesByRole"] = json!(true);
        assert_eq!(
            (&applied.cluster(name)["objects"], &site.record(name)["released"]),
            (&json!([]), &released),
            "{name}"
        );
    }
}
