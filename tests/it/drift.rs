//! `varve drift`, and healing. Each row of what server-side apply can and cannot show is a test here.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{Server, Site, eventually, loopback_identity, run, serve};

/// A built-in kind, so that its lists and maps merge the same with or without the upstream CRDs.
const AGENT: &str = "objects:
  agent:
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: agent}
    spec:
      minReadySeconds: 5
      selector: {matchLabels: {app: agent}}
      template:
        metadata: {labels: {app: agent}}
        spec:
          nodeSelector: {zone: a}
          containers:
            - name: agent
              image: agent
              args: [one]
              env: [{name: A, value: a}, {name: B, value: b}]
              ports: [{containerPort: 80}]
              resources: {limits: {cpu: 1000m, memory: 1024Mi}}
";
const POD: &str = "/spec/template/spec";

fn with_agent(prefix: &str) -> Site {
    let site = Site::new(Server::bare(), prefix, 1);
    site.repo.append(&format!("clusters/{prefix}-0.yaml"), AGENT);
    site.apply().ok();
    site
}

/// The state, and each finding as `path desired live`.
fn drift(site: &Site, cluster: &str, code: i32) -> (Value, Vec<String>) {
    let report =
        site.varve(&["drift", "-o", "json", "--select", &format!("name={cluster}")]).exits(code).cluster(cluster);
    let describe = |it: &Value| {
        format!(
            "{} {} {}",
            it["path"].as_str().unwrap().trim_start_matches("spec.template.spec."),
            it["desired"],
            it["live"]
        )
    };
    (report["state"].clone(), report["findings"].as_array().unwrap().iter().map(describe).collect())
}

#[track_caller]
fn assert_seen(prefix: &str, edit: Value, expected: &[&str], is_healed: bool) {
    let (site, cluster) = (with_agent(prefix), format!("{prefix}-0"));
    site.server.patch("Deployment", &cluster, "agent", edit);
    assert_eq!(drift(&site, &cluster, 1), (json!("drifted"), expected.iter().map(ToString::to_string).collect()));
    assert_eq!(site.apply().ok().cluster(&cluster)["state"], if is_healed { "inSync" } else { "drifted" });
    site.varve(&["apply"]).ok().says("0 objects written");
}

#[test]
fn an_edited_value_a_removed_field_and_an_item_in_an_atomic_list_are_seen() {
    let edit = json!([
        {"op": "remove", "path": "/spec/minReadySeconds"},
        {"op": "add", "path": format!("{POD}/containers/0/args/-"), "value": "two"},
        {"op": "replace", "path": format!("{POD}/containers/0/image"), "value": "other"},
    ]);
    assert_seen(
        "edited",
        edit,
        &[
            "spec.minReadySeconds 5 null",
            r#"containers[0].args ["one"] ["one","two"]"#,
            r#"containers[0].image "agent" "other""#,
        ],
        true,
    );
}

#[test]
fn a_key_added_to_an_atomic_map_is_seen() {
    assert_seen(
        "atomic",
        json!([{"op": "add", "path": format!("{POD}/nodeSelector/rack"), "value": "b"}]),
        &[r#"nodeSelector.rack null "b""#],
        true,
    );
}

#[test]
fn a_reordered_keyed_list_is_seen() {
    let edit = json!([{"op": "move", "from": format!("{POD}/containers/0/env/1"), "path": format!("{POD}/containers/0/env/0")}]);
    let (a, b) = (json!({"name": "A", "value": "a"}), json!({"name": "B", "value": "b"}));
    assert_seen("order", edit, &[&format!("containers[0].env [{a},{b}] [{b},{a}]")], true);
}

#[test]
fn an_item_in_a_keyed_list_and_a_foreign_field_are_seen_and_not_fought_over() {
    let edit = json!([{"op": "add", "path": format!("{POD}/containers/0/env/-"), "value": {"name": "C"}}, {"op": "add", "path": "/spec/paused", "value": true}]);
    assert_seen("foreign", edit, &[r#"containers[0].env[2] null {"name":"C"}"#, "spec.paused null true"], false);
}

#[test]
fn a_field_dropped_from_git_is_pending_until_it_is_removed() {
    let site = with_agent("dropped");
    site.repo.replace("clusters/dropped-0.yaml", "      minReadySeconds: 5\n", "");
    assert_eq!(drift(&site, "dropped-0", 0).0, "pending");
    site.varve(&["drift"]).says("waiting for `varve apply`");
    site.apply().ok();
    assert!(site.server.get("Deployment", "dropped-0", "agent")["spec"]["minReadySeconds"].is_null());
}

#[test]
fn defaults_quantities_and_edits_that_were_put_back_raise_no_alarm() {
    let site = with_agent("calm");
    let limits = format!("{POD}/containers/0/resources/limits");
    assert_eq!(
        site.server.get("Deployment", "calm-0", "agent").pointer(&limits),
        Some(&json!({"cpu": "1", "memory": "1Gi"}))
    );
    for (cpu, zone) in [("2", "b"), ("1", "a")] {
        let edit = json!([{"op": "add", "path": format!("{limits}/cpu"), "value": cpu}, {"op": "add", "path": format!("{POD}/nodeSelector/zone"), "value": zone}]);
        site.server.patch("Deployment", "calm-0", "agent", edit);
    }
    site.server.patch("Cluster", "calm-0", "calm-0", json!({"metadata": {"labels": {"theirs": "x"}}, "spec": {"controlPlaneEndpoint": {"host": "127.1.0.10", "port": 6443}}}));
    site.server.patch(
        "MachineDeployment",
        "calm-0",
        "calm-0-general",
        json!({"spec": {"rollout": {"after": "2026-01-01T00:00:00Z"}}}),
    );
    assert_eq!(drift(&site, "calm-0", 0), (json!("inSync"), vec![]));
}

#[test]
fn a_value_rewritten_by_a_webhook_raises_no_alarm() {
    let (server, identity) = (Server::bare(), loopback_identity());
    let patch = json!([{"op": "replace", "path": format!("{POD}/containers/0/image"), "value": "mirror/agent"}, {"op": "add", "path": "/spec/paused", "value": true}]);
    let webhook = serve(Some(&identity), axum::Router::new().fallback(move |axum::Json(mut review): axum::Json<Value>| async move {
        review["response"] = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())});
        axum::Json(review)
    }));
    let hook = json!({
        "name": "mirror.varve.invalid",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "hooked-0"}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]}],
        "clientConfig": {"url": webhook.url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
    });
    server.create("MutatingWebhookConfiguration", "", "mirror", json!({"webhooks": [hook]}));
    let site = with_agent("hooked");
    assert_eq!(
        server.get("Deployment", "hooked-0", "agent").pointer(&format!("{POD}/containers/0/image")).unwrap(),
        "mirror/agent"
    );
    assert_eq!(drift(&site, "hooked-0", 0), (json!("inSync"), vec![]));
}

#[test]
fn a_finding_names_the_writer_and_the_line_in_every_format_and_a_selection_shows_no_other_customer() {
    let site = Site::applied("report", 3);
    for name in ["report-0", "report-1"] {
        site.server.patch("MachineDeployment", name, &format!("{name}-general"), json!({"spec": {"replicas": 9}}));
    }
    site.repo.write("clusters/report-2.yaml", "[");
    let report = |format: &str| {
        site.varve(&["drift", "--select", "customer=k0", "-o", format]).exits(1).omits("report-1").omits("report-2")
    };
    let finding = report("json").cluster("report-0")["findings"][0].take();
    let line = site.repo.line_of("defaults.yaml", "general");
    assert_eq!(
        (&finding["manager"], &finding["source"]),
        (&json!("someone"), &json!({"file": "defaults.yaml", "line": line}))
    );
    assert!(finding["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    for format in ["text", "markdown", "html", "junit"] {
        report(format)
            .says("MachineDeployment/report-0/report-0-general spec.replicas")
            .says("someone")
            .says(&format!("defaults.yaml:{line}"));
    }
    report("junit").says(r#"tests="1" failures="1" errors="0""#);
    assert_eq!(site.varve(&["drift", "-o", "json"]).exits(1).cluster("report-2")["state"], "unknown");
}

#[test]
fn running_versions_and_clusters_that_git_does_not_know_are_reported() {
    let site = Site::applied("runs", 10);
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"status": {"observedGeneration": 1, "observedTalosVersion": "v1.11.2", "conditions": [ready]}});
    site.server.patch("TalosCluster", "seam-system", "runs-9/status", status);
    assert_eq!(drift(&site, "runs-9", 1).1, [r#"running.talos "v1.11.6" "v1.11.2""#]);
    site.server.create("TalosCluster", "seam-system", "stranger", json!({"spec": {"mode": "bootstrap"}}));
    assert_eq!(site.varve(&["drift", "-o", "json"]).cluster("stranger")["reason"], "NotInInventory");
}

#[test]
fn it_needs_only_get_and_list_and_no_records() {
    let site = Site::new(Server::bare(), "reader", 10);
    site.repo.append(
        "clusters/reader-0.yaml",
        "objects: {s: {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: canary}}}\n",
    );
    site.repo.write("rendered", site.repo.varve(&["render"]).ok().out);
    run(site
        .server
        .kubectl()
        .args(["apply", "--server-side", "--field-manager=kustomize-controller", "-f"])
        .arg(site.repo.root.join("rendered")))
    .ok();
    let reads = |groups: &[&str], resources: &str| json!({"apiGroups": groups, "resources": [resources], "verbs": ["list", "get"]});
    let capi = [
        "cluster.x-k8s.io",
        "bootstrap.cluster.x-k8s.io",
        "controlplane.cluster.x-k8s.io",
        "infrastructure.cluster.x-k8s.io",
        "varve.dev",
    ];
    let reader = site.server.user("reader", json!([reads(&capi, "*"), reads(&[""], "namespaces")]));
    let report = |code: i32| site.varve(&["drift", "-o", "json", "--kubeconfig", reader.to_str().unwrap()]).exits(code);
    let clean = report(2).says("missing permission: list talosclusters.seam.ontai.dev");
    let first = clean.cluster("reader-0");
    assert_eq!(
        json!([first["state"], first["findings"], first["unchecked"], clean.cluster("reader-9")["state"]]),
        json!(["unmanaged", [], ["Secret/reader-0/s"], "unknown"])
    );

    site.repo.replace("clusters/reader-0.yaml", "canary", "canary2").replace(
        "environments/prod.yaml",
        "replicas: 5",
        "replicas: 6",
    );
    assert_eq!(report(1).cluster("reader-2")["findings"][0]["manager"], "kustomize-controller");
    assert_eq!(drift(&site, "reader-0", 1).1, [r#"data.a "(secret)" "(secret)""#]);
    assert!(site.server.get("Namespace", "", &site.system).is_null());
}

#[test]
fn report_mode_does_not_heal_and_ignored_fields_survive_a_change() {
    let site = Site::new(Server::bare(), "policy", 2);
    site.repo.append("clusters/policy-0.yaml", "drift: {action: report}\n");
    site.repo.append(
        "clusters/policy-1.yaml",
        "drift: {ignore: [{kind: MachineDeployment, path: spec.replicas}, {kind: MachineHealthCheck}]}\n",
    );
    site.apply().ok();
    for name in ["policy-0", "policy-1"] {
        site.server.patch("MachineDeployment", name, &format!("{name}-general"), json!({"spec": {"replicas": 9}}));
        site.server.delete("MachineHealthCheck", name, &format!("{name}-general"));
    }
    site.varve(&["apply"]).ok().says("0 objects written; 2 clusters: 1 inSync, 1 drifted");
    site.repo.append("clusters/policy-1.yaml", "machine: {cores: 3}\n");
    site.apply().ok();
    assert_eq!(site.pool("policy-1", "general")["spec"]["replicas"], 9);
}

#[test]
fn the_daemon_heals_on_a_watch_and_backs_off_from_a_fight() {
    let site = Site::applied("fight", 1);
    let (watcher, before) =
        (site.daemon(&["--read-only", "--interval", "1h"]), site.server.list("ManagedCluster", &site.system));
    let scale =
        || site.server.patch("MachineDeployment", "fight-0", "fight-0-general", json!({"spec": {"replicas": 9}}));
    let scaled = scale();
    watcher.until_logged("differs at spec.replicas, set by someone");
    assert_eq!((site.pool("fight-0", "general"), site.server.list("ManagedCluster", &site.system)), (scaled, before));

    let daemon = site.daemon(&["--interval", "1h"]);
    for _ in 0..3 {
        eventually("it is healed", || site.pool("fight-0", "general")["spec"]["replicas"] == 2);
        scale();
    }
    daemon.until_logged("someone keeps changing MachineDeployment/fight-0/fight-0-general spec.replicas");
    assert_eq!(site.pool("fight-0", "general")["spec"]["replicas"], 9);
}

#[test]
fn a_move_that_gives_objects_new_uids_changes_no_spec() {
    let site = Site::applied("move", 1);
    let before = site.objects();
    for (id, object) in &before {
        let [kind, namespace, name] = id.split('/').collect::<Vec<_>>()[..] else { unreachable!() };
        site.server.delete(kind, namespace, name);
        let metadata =
            json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
        site.server.create(kind, namespace, name, json!({"metadata": metadata, "spec": object["spec"]}));
    }
    site.varve(&["apply"]).ok().says("1 inSync");
    let after = site.objects();
    assert!(
        before
            .iter()
            .all(|(id, object)| after[id]["spec"] == object["spec"] && after[id]["metadata"]["generation"] == 1)
    );

    site.repo.replace("defaults.yaml", "cores: 2", "cores: 3");
    site.apply().ok();
    site.finish("move-0");
    site.varve(&["apply"]).ok().says("1 inSync");
    assert_eq!(site.server.list("ProxmoxMachineTemplate", "move-0").len(), 2);
}

#[test]
fn a_harmless_commit_never_undoes_a_live_size_by_surprise() {
    let site = Site::new(Server::bare(), "sized", 2);
    site.repo.append("clusters/sized-0.yaml", "drift: {ignore: [{kind: MachineDeployment}]}\n");
    site.repo.append("clusters/sized-1.yaml", "drift: {action: report}\n");
    site.apply().ok();
    for name in ["sized-0", "sized-1"] {
        site.server.patch("MachineDeployment", name, &format!("{name}-general"), json!({"spec": {"replicas": 9}}));
    }
    site.repo.replace("defaults.yaml", "{replicas: 2}", "{replicas: 2, labels: {node-role.kubernetes.io/a: b}}");
    let report = site.apply().exits(1).says("would also undo a live edit of pools.general");
    assert_eq!([&report.cluster("sized-0")["reason"], &report.cluster("sized-1")["reason"]], ["InSync", "Refused"]);
    assert_eq!(["sized-0", "sized-1"].map(|name| site.pool(name, "general")["spec"]["replicas"].take()), [9, 9]);

    site.repo.append("clusters/sized-1.yaml", "pools: {general: {replicas: 9}}\n");
    assert_eq!(site.apply().ok().cluster("sized-1")["impact"], "none");
}

#[test]
fn an_endpoint_other_than_the_inventorys_is_seen() {
    let site = Site::applied("address", 1);
    let set = |host: &str| {
        let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": host, "port": 6443}}});
        site.server.patch("Cluster", "address-0", "address-0", endpoint)
    };
    set("127.1.0.10");
    assert_eq!(drift(&site, "address-0", 0).0, "inSync");
    set("127.1.0.11");
    assert_eq!(drift(&site, "address-0", 1).1, [r#"running.endpoint "127.1.0.10" "127.1.0.11""#]);
}

#[test]
fn healing_never_takes_a_control_plane_back_a_minor_version() {
    let (site, name) = (Site::applied("outrun", 1), "outrun-0");
    let edit = json!({"spec": {"version": "v1.40.0"}, "metadata": {"labels": {"varve.dev/pool": "other"}}});
    site.server.patch("TalosControlPlane", name, "outrun-0-control-plane", edit);
    let applied = site.apply().ok().cluster(name);
    let live = site.server.get("TalosControlPlane", name, "outrun-0-control-plane");
    assert_eq!([&live["spec"]["version"], &live["metadata"]["labels"]["varve.dev/pool"]], ["v1.40.0", "controlPlane"]);
    assert_eq!(applied["state"], "drifted");
    site.varve(&["apply"]).ok().says("0 objects written");
}
