//! Someone else gets in between varve's read and its write, or what it reads cannot be used.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Answer, Proxy, Run, Server, Site, eventually, run};

/// Runs `varve apply`, and calls `meddle` while its first request that has `request` in it is on its way.
fn apply_while(site: &Site, request: &'static str, meddle: impl FnOnce()) -> Run {
    let proxy = Proxy::start(site);
    let is_meant = move |line: &str| line.starts_with("PATCH") && line.contains(request);
    proxy.rule(move |line| if is_meant(line) { Answer::Hold } else { Answer::Forward });
    let mut command: Command = proxy.command(site);
    std::thread::scope(|scope| {
        let apply = scope.spawn(|| run(command.args(["apply", "-o", "json"])));
        eventually("the write is on its way", || proxy.requests().iter().any(|line| is_meant(line)));
        meddle();
        proxy.release();
        apply.join().unwrap()
    })
}

/// Runs `varve apply`, and loses every write to a record once a pool has been written.
fn apply_unrecorded(site: &Site) {
    let (proxy, mut is_written) = (Proxy::start(site), false);
    proxy.rule(move |line| {
        is_written |= line.starts_with("PATCH") && line.contains("/machinedeployments/");
        if is_written && line.starts_with("PUT") && line.contains("/managedclusters/") {
            Answer::Outage
        } else {
            Answer::Forward
        }
    });
    run(proxy.command(site).arg("apply")).exits(2);
}

#[test]
fn a_revert_undoes_a_write_that_was_never_recorded() {
    let (site, file) = (Site::applied("unsaid", 1), "clusters/unsaid-0.yaml");
    let template = || site.pool("unsaid-0", "general")["spec"]["template"].take();
    let (before, edit) = (template(), "workers: {machine: {cores: 5}}\n");
    site.repo.append(file, edit);
    apply_unrecorded(&site);
    assert_ne!(template(), before);
    site.repo.replace(file, edit, "");
    let proxy = Proxy::start(&site);
    proxy.rule(|line| {
        if line.starts_with("PATCH") && line.contains("/machinedeployments/") {
            Answer::Outage
        } else {
            Answer::Forward
        }
    });
    run(proxy.command(&site).arg("apply")).exits(2);
    site.apply().ok();
    assert_eq!(template(), before);
}

#[test]
fn a_pool_that_was_made_again_and_never_recorded_is_still_removed() {
    let site = Site::applied("remade", 1);
    site.server.delete("MachineDeployment", "remade-0", "remade-0-general");
    apply_unrecorded(&site);
    assert!(!site.pool("remade-0", "general").is_null());
    site.repo.append("clusters/remade-0.yaml", "pools: {general: {remove: true}}\n");
    site.apply().ok();
    assert!(site.pool("remade-0", "general").is_null());
}

#[test]
fn a_write_that_meets_another_is_planned_again() {
    let (site, name) = (Site::applied("race", 1), "race-0");
    let settings = "drift: {ignore: [{kind: MachineDeployment, path: spec.replicas}]}
pools: {general: {labels: {node-role.kubernetes.io/web: ''}}}\n";
    site.repo.append("clusters/race-0.yaml", settings);
    let scale = || _ = site.server.patch("MachineDeployment", name, "race-0-general", json!({"spec": {"replicas": 8}}));
    assert_eq!(apply_while(&site, "/machinedeployments/", scale).ok().cluster(name)["state"], "inSync");
    let pool = site.pool(name, "general")["spec"].take();
    assert_eq!(pool["replicas"], 8);
    assert_eq!(pool["template"]["metadata"]["labels"]["node-role.kubernetes.io/web"], "");
}

#[test]
fn an_object_that_has_just_appeared_is_not_taken_over() {
    let (site, name) = (Site::new(Server::bare(), "rival", 1), "rival-0");
    let spec = json!({"clusterNetwork": {"pods": {"cidrBlocks": ["10.9.0.0/16"]}}});
    let create = || _ = site.server.create("Cluster", name, name, json!({"spec": spec}));
    assert_eq!(apply_while(&site, "/clusters/", create).exits(1).cluster(name)["state"], "unmanaged");
    assert_eq!(site.server.get("Cluster", name, name)["spec"], spec);
}

#[test]
fn an_outage_is_neither_a_refusal_nor_an_empty_list() {
    let site = Site::applied("outage", 1);
    let proxy = Proxy::start(&site);
    proxy.rule(|line| if line.contains("/operations?") { Answer::Outage } else { Answer::Forward });
    run(proxy.command(&site).arg("drift")).exits(2).says("leader changed");

    proxy.rule(|line| if line.starts_with("PATCH /apis/cluster.x-k8s.io") { Answer::Outage } else { Answer::Forward });
    site.resize(3);
    run(proxy.command(&site).arg("apply")).exits(2).says("leader changed");
}

#[test]
fn a_fleet_record_that_is_newer_or_damaged_is_left_as_it_is() {
    let site = Site::applied("future", 1);
    for (status, complaint) in
        [(json!({"format": 2}), "a newer varve"), (json!({"format": 1, "clusters": "3"}), "damaged")]
    {
        let stored: Value = site.server.patch("Fleet", &site.system, "fleet/status", json!({"status": status}));
        site.apply().exits(2).says(complaint);
        assert_eq!(site.server.get("Fleet", &site.system, "fleet"), stored);
    }
}

#[test]
fn the_server_refuses_a_request_that_varve_could_not_read() {
    let site = Site::applied("typed", 1);
    let approve = |gate: &str| {
        let patch = json!({"spec": {"approve": {"plan": "a", "waive": [gate]}}}).to_string();
        run(site.server.kubectl().args(["patch", "vmc", "typed-0", "-n", &site.system, "--type=merge", "-p", &patch]))
    };
    approve("windows").exits(1).says("Unsupported value");
    approve("window").ok();
}

#[test]
fn an_extra_object_that_is_called_a_cluster_is_healed_and_pruned_like_any_other() {
    let (site, kind) = (Site::new(Server::bare(), "rabbit", 1), "queues.example/v1/RabbitCluster");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let names = json!({"kind": "RabbitCluster", "plural": "rabbitclusters"});
    let spec = json!({"group": "queues.example", "scope": "Namespaced", "names": names, "versions": [version]});
    site.server.create("CustomResourceDefinition", "", "rabbitclusters.queues.example", json!({"spec": spec}));
    let extra = "objects: {q: {apiVersion: queues.example/v1, kind: RabbitCluster, metadata: {name: q}}}\n";
    site.repo.append("clusters/rabbit-0.yaml", extra);
    eventually("it is applied", || site.apply().code == 0);

    site.server.delete(kind, "rabbit-0", "q");
    assert_eq!(site.apply().ok().cluster("rabbit-0")["state"], "inSync");
    let exists = || !site.server.get(kind, "rabbit-0", "q").is_null();
    assert!(exists());

    site.repo.replace("clusters/rabbit-0.yaml", extra, "");
    site.apply().ok();
    assert!(!exists());

    // Format 1 would have kept it, and may have previewed this very removal.
    site.repo.append("clusters/rabbit-0.yaml", extra);
    site.apply().ok();
    let as_format_1 = json!({"status": {"released": {"prunesByRole": null}}});
    site.server.patch("ManagedCluster", &site.system, "rabbit-0/status", as_format_1);
    site.repo.replace("clusters/rabbit-0.yaml", extra, "");
    for _ in 0..3 {
        site.apply().ok();
    }
    assert!(exists());
}
