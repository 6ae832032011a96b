//! The rules that always hold.

use serde_json::{Value, json};

use crate::support::{Server, Site};

const NOTE: &str = "objects: {note: {apiVersion: v1, kind: ConfigMap, metadata: {name: note}, data: {a: b}}}\n";

#[test]
fn an_empty_tree_or_a_broken_root_file_changes_nothing() {
    let site = Site::applied("empty", 10);
    let before = site.versions();
    site.repo.write("varve.yaml", "format: [").replace("defaults.yaml", "cores: 2", "cores: 3");
    site.apply().exits(1);
    site.repo.commit();
    site.repo.git(&["rm", "-r", "."]);
    site.apply().exits(1).says("there is no varve.yaml");
    assert_eq!(site.record("empty-0")["state"], "inSync");

    site.repo.write("varve.yaml", "format: 1\n");
    site.apply().ok();
    assert_eq!(site.fleet()["states"], json!({"orphaned": 10}));
    assert_eq!(site.versions(), before);
}

#[test]
fn a_moved_file_is_the_same_cluster_and_a_renamed_one_is_refused() {
    let site = Site::applied("moved", 1);
    let (before, text) = (site.versions(), site.repo.read("clusters/moved-0.yaml"));
    site.repo.remove("clusters/moved-0.yaml").write("clusters/deep/er/moved-0.yml", &text);
    assert_eq!(site.apply().ok().cluster("moved-0")["state"], "inSync");

    site.repo.remove("clusters/deep/er/moved-0.yml").write("clusters/moved-new.yaml", &text);
    assert_eq!(site.apply().exits(1).says("probably a rename").cluster("moved-0")["state"], "orphaned");

    site.repo.append("clusters/moved-new.yaml", "name: moved-0\n");
    assert_eq!(site.apply().ok().cluster("moved-0")["state"], "inSync");
    assert_eq!(site.server.names("ManagedCluster", &site.system), ["moved-0"]);
    assert_eq!(site.versions(), before);
}

#[test]
fn fixed_settings_and_skipped_versions_are_refused() {
    let site = Site::applied("fixed", 10);
    let before = site.versions();
    for (cluster, edit, why) in [
        (0, "namespace: elsewhere\n", "`namespace` cannot change"),
        (1, "backend: seam\nseam: {mode: bootstrap}\n", "`backend` cannot change"),
        (2, "network: {podSubnets: [10.1.0.0/16]}\n", "`network.podSubnets` cannot change"),
        (3, "talos: {version: v1.13.9}\n", "skips a minor version"),
        (4, "kubernetes: {version: v1.32.1}\n", "Kubernetes cannot go back"),
        (5, "infrastructure: {template: copy}\n", "`infrastructure.template` cannot change"),
    ] {
        if cluster == 5 {
            site.repo.varve(&["template", "export", "proxmox"]).ok();
            std::fs::rename(site.repo.root.join("templates/proxmox"), site.repo.root.join("templates/copy")).unwrap();
        }
        site.repo.append(&format!("clusters/fixed-{cluster}.yaml"), edit);
        let report = site.apply().exits(1).cluster(&format!("fixed-{cluster}"));
        assert!(report["reason"] == "Refused" && report["message"].as_str().unwrap().contains(why), "{report}");
    }
    site.repo.replace("clusters/fixed-9.yaml", "import", "bootstrap");
    site.apply().exits(1).says("`seam.mode` cannot change");
    assert_eq!(site.versions(), before);
    assert!(site.server.get("Namespace", "", "elsewhere").is_null());
}

#[test]
fn a_broken_file_blocks_just_its_readers_and_orphans_nobody() {
    let site = Site::new(Server::bare(), "broken", 3);
    let text = site.repo.read("clusters/broken-0.yaml") + "name: broken-0\n";
    site.repo.remove("clusters/broken-0.yaml").write("clusters/other-name.yaml", &text);
    site.apply().ok();

    site.repo.write("clusters/other-name.yaml", text + "  : [").append("customers/k1.yaml", "tallos: {}\n");
    site.repo.replace("defaults.yaml", "general: {replicas: 2}", "general: {replicas: 2, labels: {a: b}}");
    let report = site.apply().exits(1);
    let reasons = ["broken-0", "broken-1", "broken-2"].map(|name| report.cluster(name)["reason"].take());
    assert_eq!(reasons, ["InvalidInventory", "InvalidInventory", "InSync"]);
    let labels = ["broken-0", "broken-1", "broken-2"]
        .map(|name| site.pool(name, "general")["spec"]["template"]["metadata"]["labels"]["a"].take());
    assert_eq!(labels, [Value::Null, Value::Null, json!("b")]);
    assert_eq!(site.record("broken-0")["state"], "unknown");
}

#[test]
fn unselected_clusters_are_neither_touched_nor_orphaned() {
    let site = Site::applied("part", 2);
    site.repo.remove("clusters/part-1.yaml").replace(
        "defaults.yaml",
        "general: {replicas: 2}",
        "general: {replicas: 4}",
    );
    site.varve(&["apply", "--select", "environment=dev"]).ok().omits("part-1");
    assert_eq!(
        [&site.pool("part-0", "general")["spec"]["replicas"], &site.pool("part-1", "general")["spec"]["replicas"]],
        [4, 2]
    );
    assert_eq!(site.record("part-1")["state"], "inSync");
}

#[test]
fn what_varve_did_not_create_is_left_alone() {
    let site = Site::new(Server::bare(), "theirs", 2);
    for name in ["theirs-0", "theirs-1"] {
        site.server.create("Namespace", "", name, json!({}));
    }
    let labelled = json!({"metadata": {"labels": {"varve.dev/cluster": "theirs-0"}}, "spec": {"paused": false}});
    let foreign = site.server.create("Cluster", "theirs-0", "theirs-0", labelled);
    let namespace = site.server.get("Namespace", "", "theirs-1");
    let report = site.apply().exits(1);
    assert_eq!([&report.cluster("theirs-0")["state"], &report.cluster("theirs-1")["state"]], ["unmanaged", "inSync"]);
    assert_eq!(site.server.get("Cluster", "theirs-0", "theirs-0"), foreign);
    assert_eq!(site.server.get("Namespace", "", "theirs-1"), namespace);
    assert!(site.server.list("MachineDeployment", "theirs-0").is_empty());
}

#[test]
fn a_vanished_root_or_control_plane_is_not_recreated() {
    let site = Site::applied("gone", 2);
    site.server.delete("Cluster", "gone-0", "gone-0");
    site.server.delete("TalosControlPlane", "gone-1", "gone-1-control-plane");
    let before = site.versions();
    site.repo.replace("defaults.yaml", "cores: 2", "cores: 3");
    for _ in 0..2 {
        site.apply().exits(1);
        assert_eq!(site.fleet()["states"], json!({"missing": 2}));
    }
    assert_eq!(site.versions(), before);
}

#[test]
fn a_paused_cluster_is_left_alone() {
    let site = Site::applied("pause", 3);
    site.server.patch("MachineDeployment", "pause-2", "pause-2-general", json!({"spec": {"paused": true}}));
    site.repo.append("clusters/pause-0.yaml", "paused: true\n").replace("defaults.yaml", "cores: 2", "cores: 3");
    site.server.patch("Cluster", "pause-1", "pause-1", json!({"spec": {"paused": true}}));
    site.server.patch("MachineDeployment", "pause-0", "pause-0-general", json!({"spec": {"replicas": 9}}));
    let before = site.versions();
    let report = site.apply().ok();
    assert_eq!(
        [&report.cluster("pause-0")["reason"], &report.cluster("pause-1")["reason"]],
        ["Paused", "PausedByBackend"]
    );
    assert_eq!(site.versions(), before);
}

#[test]
fn pruning_spares_credentials_replacements_and_what_another_cluster_uses() {
    let site = Site::new(Server::bare(), "spare", 3);
    let originals = [0, 1, 2].map(|number| site.repo.read(&format!("clusters/spare-{number}.yaml")));
    let set = |number: usize, extra: &str| {
        site.repo.write(&format!("clusters/spare-{number}.yaml"), originals[number].clone() + extra)
    };
    let shared = "namespace: spare-shared\n";
    set(0, &format!("{shared}{NOTE}"));
    set(1, &format!("{shared}{NOTE}"));
    set(2, &NOTE.replace("}}}", "}}, key: {apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: b}}}"));
    site.apply().ok();
    site.server.delete("ConfigMap", "spare-2", "note");
    let replacement = site.server.create("ConfigMap", "spare-2", "note", json!({}));

    set(0, shared);
    set(2, "");
    site.apply().ok();
    assert_eq!(site.server.get("ConfigMap", "spare-shared", "note")["data"]["a"], "b");
    assert_eq!(site.server.get("ConfigMap", "spare-2", "note"), replacement);
    assert_eq!(site.server.get("Secret", "spare-2", "key")["data"]["a"], "Yg==");

    set(1, shared);
    site.apply().ok();
    assert!(site.server.get("ConfigMap", "spare-shared", "note").is_null());
}

#[test]
fn nothing_is_owned_by_a_record_and_a_newer_record_is_not_touched() {
    let site = Site::applied("newer", 1);
    assert!(site.objects().values().all(|object| object["metadata"]["ownerReferences"].is_null()));
    let record = site.server.patch("ManagedCluster", &site.system, "newer-0/status", json!({"status": {"format": 2}}));
    let before = site.versions();
    site.repo.replace("defaults.yaml", "cores: 2", "cores: 3");
    site.apply().exits(2).says("written by a newer varve");
    assert_eq!((site.versions(), site.server.get("ManagedCluster", &site.system, "newer-0")), (before, record));
}

#[test]
fn a_pass_killed_between_recording_and_applying_is_finished_by_the_next() {
    let site = Site::applied("crash", 1);
    let mut owned = site.record("crash-0")["owned"].take();
    for entry in owned.as_array_mut().unwrap() {
        entry.as_object_mut().unwrap().retain(|key, _| key != "uid" && key != "applied");
    }
    site.server.patch("ManagedCluster", &site.system, "crash-0/status", json!({"status": {"owned": owned}}));
    site.server.delete("MachineDeployment", "crash-0", "crash-0-general");
    assert_eq!(site.apply().ok().cluster("crash-0")["state"], "inSync");
    assert_eq!(site.pool("crash-0", "general")["spec"]["replicas"], 2);
}
