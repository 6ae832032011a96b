//! `varve doctor`. The simulated sandbox has a Deployment for each of its controllers, and the bare one has none.

use serde_json::{Value, json};

use crate::install::PROXMOX;
use crate::support::{Repo, Run, Server, Site, chart};

fn site(server: &'static Server, name: &str, settings: &str) -> Site {
    let site = Site::of(server, name, Repo::flat(&[(name, settings)]));
    site.repo.append("defaults.yaml", PROXMOX);
    site
}

fn doctor(site: &Site, arguments: &[&str]) -> Run {
    site.varve(&[&["doctor", "-o", "json"], arguments].concat())
}

fn failed(run: &Run) -> Vec<Value> {
    let mut checks = run.json()["checks"].as_array().unwrap().clone();
    checks.retain(|check| check["ok"] == false);
    checks
}

fn names(checks: &[Value]) -> Vec<&str> {
    checks.iter().map(|check| check["name"].as_str().unwrap()).collect()
}

#[test]
fn a_secret_is_checked_key_by_key_and_nothing_is_written() {
    let name = "doc-keys";
    let site = site(Server::simulated(), name, "edition: 2\ninfrastructure: {credentialsSecret: pve}\n");
    let expected = json!({
        "name": "credentials/Secret/doc-keys/pve",
        "ok": false,
        "message": "there is no Secret/doc-keys/pve; create it with the keys url, token, secret, insecure; \
                    unless `insecure` is \"false\", the provider accepts any certificate",
        "clusters": [name],
    });
    assert_eq!(failed(&doctor(&site, &[]).exits(1)), [expected]);
    for namespace in [name, &site.system] {
        assert!(site.server.get("Namespace", "", namespace).is_null());
    }

    site.server.create("Namespace", "", name, json!({}));
    site.server.create(
        "Secret",
        name,
        "pve",
        json!({"stringData": {"url": "canary", "token": "canary", "secret": ""}}),
    );
    site.varve(&["doctor"]).exits(1).says("lacks secret, insecure").says("for doc-keys").omits("canary");
    site.server.patch("Secret", name, "pve", json!({"stringData": {"secret": "canary", "insecure": "false"}}));
    site.varve(&["doctor", name]).ok().says("0 failed");
}

#[test]
fn a_controller_that_is_missing_or_down_is_named() {
    let site = site(Server::bare(), "doc-down", "");
    let missing = failed(&doctor(&site, &[]).exits(1));
    let mut found = names(&missing);
    found.sort();
    let controllers =
        ["bootstrap-talos", "cluster-api", "control-plane-talos", "infrastructure-proxmox", "ipam-in-cluster"];
    assert_eq!(found, controllers.map(|name| format!("controller/{name}")));

    // As the provider's own manifests have it, with credentials that override every cluster's.
    let labels = json!({"cluster.x-k8s.io/provider": "infrastructure-proxmox"});
    let variables =
        ["PROXMOX_URL", "PROXMOX_TOKEN", "PROXMOX_SECRET"].map(|name| json!({"name": name, "value": "canary"}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a", "env": variables}]}});
    let deployment =
        json!({"metadata": {"labels": labels}, "spec": {"selector": {"matchLabels": labels}, "template": pod}});
    site.server.create("Namespace", "", "doc-capmox", json!({}));
    site.server.create("Deployment", "doc-capmox", "manager", deployment);
    site.repo.append("clusters/doc-down.yaml", "infrastructure: {credentialsSecret: pve}\n");
    site.varve(&["doctor"])
        .exits(1)
        .says("has no available pod; `kubectl describe deployment --namespace doc-capmox manager` shows why")
        .says("has credentials of its own, so it ignores these clusters'")
        .omits("canary");
}

#[test]
fn a_kind_that_is_not_served_or_not_in_that_version_fails_only_the_clusters_that_need_it() {
    let objects = "objects:
  absent: {apiVersion: absent.example/v1, kind: Thing, metadata: {name: a}}
  newer: {apiVersion: policy/v2, kind: PodDisruptionBudget, metadata: {name: a}}
";
    let site = site(Server::simulated(), "doc-kinds", objects);
    site.repo.write("clusters/doc-plain.yaml", "network: {endpoint: 127.0.0.11}\n");
    let run = doctor(&site, &[]).exits(1).says("PodDisruptionBudget is served as policy/v1, and not as policy/v2");
    let failures = failed(&run);
    assert_eq!(names(&failures), ["crd/Thing.absent.example", "crd/PodDisruptionBudget.policy"]);
    assert!(failures.iter().all(|check| check["clusters"] == json!(["doc-kinds"])));
    doctor(&site, &["doc-plain"]).ok();

    site.repo.append("clusters/doc-plain.yaml", "typo: 1\n");
    assert_eq!(names(&failed(&doctor(&site, &["doc-plain"]).exits(1))), ["inventory"]);
    doctor(&site, &["doc-plian"]).exits(2).says("did you mean `doc-plain`?");
}

#[test]
fn the_charts_roles_pass_for_what_its_values_name_and_for_no_more() {
    let site = site(Server::simulated(), "doc-roles", "");
    site.repo.write("../account.kubeconfig", chart::install(&site, json!({})));
    let account = format!("{0}/{0}", site.system);
    doctor(&site, &["--service-account", &account]).ok();

    // The daemon's own account may not look for the controllers, which is no pass.
    site.varve(&["doctor", "--kubeconfig", "../account.kubeconfig"]).exits(2).says("0 failed, 5 could not be made");

    let chart = "addons: {a: {chart: {repository: 'oci://r.example', name: a, version: 1.0.0}}}\n";
    site.repo.append("clusters/doc-roles.yaml", chart);
    let run = doctor(&site, &["--service-account", &account]).exits(1).says("may not create, delete, get, list");
    assert_eq!(names(&failed(&run)), ["permission/helmchartproxies.addons.cluster.x-k8s.io"]);
}
