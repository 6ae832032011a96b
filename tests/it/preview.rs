//! `varve preview`, `varve explain`, and checks against saved CRDs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Repo, Server, Site, run};

const PREVIEW: [&str; 3] = ["preview", "--base", "main"];

fn preview(repo: &Repo, format: &str) -> crate::support::Run {
    repo.varve(&[&PREVIEW[..], &["-o", format]].concat())
}

#[test]
fn a_piped_preview_has_colour_only_on_request() {
    let repo = Repo::copy_of("inventory-example");
    repo.commit();
    repo.replace("sites/fra1.yaml", "v1.11.6", "v1.12.6").varve(&PREVIEW).ok().omits("\u{1b}");
    run(repo.command().args(PREVIEW).env("CLICOLOR_FORCE", "1")).says("\u{1b}[");
    run(repo.command().args(PREVIEW).env("CLICOLOR_FORCE", "1").env("NO_COLOR", "1")).omits("\u{1b}");
}

#[test]
fn applying_a_change_writes_exactly_the_previewed_objects() {
    let site = Site::applied("exact", 14);
    site.repo.commit();
    site.repo
        .append("sites/s2.yaml", "machine: {disk: 50Gi}\n")
        .replace("customers/k0.yaml", "a0", "b0")
        .remove("clusters/exact-2.yaml");
    site.repo
        .replace("clusters/exact-13.yaml", "autoscale: {min: 1, max: 10}", "remove: true")
        .append("clusters/exact-9.yaml", "hardening: {sysctls: {a: b}}\n");
    site.repo.write("clusters/exact-new.yaml", site.repo.read("clusters/exact-1.yaml").replace("127.1.1", "127.2.1"));
    let report = preview(&site.repo, "json").ok();
    let verdicts = [0, 2, 6, 7, 13]
        .map(|number| report.cluster(&format!("exact-{number}")))
        .map(|it| json!([it["change"], it["impact"], it["machines"]]));
    assert_eq!(
        json!(verdicts),
        json!([
            ["changed", "none", 0],
            ["orphaned", "none", 0],
            ["changed", "replace", null],
            ["changed", "replace", 5],
            ["changed", "remove", null]
        ])
    );
    let json = report.json();
    let objects =
        json["clusters"].as_array().unwrap().iter().flat_map(|cluster| cluster["objects"].as_array().unwrap());
    let previewed: BTreeSet<&str> = objects
        .filter(|it| it["kind"] != "Namespace")
        .flat_map(|it| [&it["object"], &it["replaces"]])
        .filter_map(Value::as_str)
        .collect();

    let replaced = ["exact-6", "exact-7", "exact-8"];
    // As Cluster API's webhook would.
    site.server.patch("MachineDeployment", "exact-6", "exact-6-batch", json!({"spec": {"replicas": 1}}));
    replaced.iter().for_each(|name| site.make_healthy(name));
    let before = site.versions();
    site.apply().ok();
    replaced.iter().for_each(|name| site.finish(name));
    site.apply().ok();
    let after = site.versions();
    let written: BTreeSet<&str> =
        before.keys().chain(after.keys()).filter(|id| before.get(*id) != after.get(*id)).map(String::as_str).collect();
    assert_eq!(written, previewed);
}

#[test]
fn it_starts_from_the_merge_base_and_says_how_to_fetch_one() {
    let repo = Repo::generated("c", 2);
    repo.commit();
    repo.git(&["switch", "--create", "topic"]);
    repo.replace("customers/k0.yaml", "a0", "mine").commit();
    repo.git(&["switch", "main"]);
    repo.replace("customers/k1.yaml", "a1", "theirs").commit();
    let report = repo.varve(&["preview", "--base", "main", "--rev", "topic", "-o", "json"]).ok().omits("c-1");
    assert_eq!(
        report.cluster("c-0")["causes"],
        json!([{"file": "customers/k0.yaml", "line": 1, "path": "labels.account", "old": "a0", "new": "mine"}])
    );
    let url = format!("file://{}", repo.root.display());
    assert_eq!(
        repo.varve(&["preview", "--repo", &url, "--base", "main", "--rev", "topic", "-o", "json"]).ok().out,
        report.out
    );

    repo.git(&["clone", "--depth=1", "--branch=topic", &url, "../shallow"]);
    let shallow = || repo.varve(&["preview", "--repo", "../shallow", "--base", "origin/main"]);
    let advice = shallow().exits(2).says("this checkout is shallow").err;
    let command: Vec<String> = advice
        .split('`')
        .find(|part| part.starts_with("git fetch"))
        .unwrap()
        .split(' ')
        .map(|word| word.replace('\'', ""))
        .collect();
    repo.git(&["-C", "../shallow"].into_iter().chain(command[1..].iter().map(String::as_str)).collect::<Vec<_>>());
    shallow().ok().says("1 cluster changes");
}

#[test]
fn only_a_broken_or_refused_head_fails() {
    let repo = Repo::generated("c", 2);
    repo.commit();
    repo.replace("defaults.yaml", "cores: 2", "cores: 4").write("varve.yaml", "format: [");
    assert_eq!(preview(&repo, "json").exits(1).json()["errors"][0]["file"], "varve.yaml");
    repo.commit();
    repo.write("varve.yaml", "format: 1\n")
        .varve(&PREVIEW)
        .ok()
        .says("8 machines are replaced, 2 clusters change")
        .says("repairs 2 clusters");
    repo.commit();
    repo.append("clusters/c-0.yaml", "namespace: other\n")
        .varve(&PREVIEW)
        .exits(1)
        .says("1 cluster is refused")
        .says("`namespace` cannot change");
}

#[test]
fn a_diff_is_shown_once_and_a_patch_reads_as_yaml() {
    let repo = Repo::generated("c", 30);
    repo.commit();
    let out = repo
        .replace("defaults.yaml", "['${vars.ntp}']", "['${vars.ntp}', 'backup.${name}.example']")
        .varve(&PREVIEW)
        .ok()
        .omits("create ")
        .out;
    assert_eq!(out.matches("\nedit ").count(), 2, "{out}");
    assert!(out.contains("edit TalosConfigTemplate <cluster>-<pool>  31 objects in 27 clusters"), "{out}");
    assert!(out.contains("              servers:\n  +                - backup.<cluster>.example\n"), "{out}");
}

#[test]
fn markdown_fits_a_comment_and_keeps_the_summary_and_every_kind_of_warning() {
    let repo = Repo::generated("c", 400);
    repo.commit();
    for number in 0..399 {
        let labels: String =
            (0..8).map(|key| format!("  {}-{number}-{key}: {}\n", "k".repeat(50), "v".repeat(63))).collect();
        let idle = format!("nodes: {{n{number}: {{address: 127.0.0.1, role: worker}}}}\n");
        repo.append(&format!("clusters/c-{number}.yaml"), &format!("labels:\n{labels}{idle}"));
    }
    let markdown = preview(repo.remove("clusters/c-399.yaml"), "markdown")
        .ok()
        .says("has no effect")
        .says("more like this")
        .says("keeps running as an orphan")
        .out;
    assert!(
        markdown.lines().next().unwrap().contains("1 cluster is orphaned, 399 clusters change")
            && markdown.len() < 65_536,
        "{}",
        markdown.len()
    );
}

#[test]
fn explain_follows_a_value_through_layers_scopes_references_and_locks() {
    let repo = Repo::generated("c", 10);
    repo.append("sites/s2.yaml", "talos: {version: v1.12.6}\n");
    let explain =
        |cluster: &str, path: &str| repo.varve(&["explain", cluster, path, "-o", "json"]).ok().json()[0].take();
    let cores = explain("c-2", "pools.general.machine.cores");
    assert_eq!((&cores["value"], &cores["source"]), (&json!(8), &json!({"file": "environments/prod.yaml", "line": 3})));
    assert_eq!(
        cores["overridden"],
        json!([{"value": 2, "file": "defaults.yaml", "line": repo.line_of("defaults.yaml", "cores")}])
    );
    assert_eq!(explain("c-2", "network.endpoint")["via"][0]["file"], "clusters/c-2.yaml");
    let version = explain("c-7", "talos.version");
    assert_eq!(
        (&version["lock"]["file"], &version["held"][0]["value"]),
        (&json!("customers/k7.yaml"), &json!("v1.12.6"))
    );
    assert_eq!(explain("c-9", "machine.cores")["unapplied"], "Seam does not create machines");
    repo.varve(&["explain", "c-2", "machine.cores"])
        .ok()
        .says("pools.general.machine.cores: 8  environments/prod.yaml:3");
    repo.varve(&["explain", "c-2"])
        .ok()
        .says("talos.version: v1.11.6  defaults.yaml:3")
        .omits("controlPlane.talos.version");
    repo.varve(&["explain", "c-2", "talos.verson"]).exits(2).says("did you mean `version`?");

    let report = repo.varve(&["explain", "defaults.yaml:3", "-o", "json"]).ok();
    assert_eq!(report.cluster("c-0")["paths"], json!(["talos.version"]));
    assert_eq!(
        [6, 7].map(|number| report.cluster(&format!("c-{number}"))["by"].take()),
        [
            json!({"file": "sites/s2.yaml", "line": 4, "locked": false}),
            json!({"file": "customers/k7.yaml", "line": 3, "locked": true})
        ]
    );
    repo.varve(&["explain", "sites/s0.yaml:2"]).ok().says("used  3 clusters  talos.patches.clock.machine.time.servers");
    repo.varve(&["explain", "sites/s0.yaml:99"]).exits(2).says("has 3 lines");
}

#[test]
fn validate_warns_about_idle_overrides_unused_layers_and_pinned_installers() {
    let repo = Repo::generated("c", 8);
    repo.append("defaults.yaml", "capi: {cloudController: own, cni: own}\n");
    assert_eq!(repo.varve(&["validate"]).ok().out, "8 clusters are valid\n");
    repo.append("clusters/c-0.yaml", "kubernetes: {version: 1.33.7}\n").write("sites/old.yaml", "");
    repo.append(
        "clusters/c-1.yaml",
        "talos: {patches: {pin: {machine: {install: {image: 'example.com/installer:v1.10.2'}}}}}\n",
    );
    // This one repeats dev's and staging's size, but not prod's.
    repo.append("sites/s0.yaml", "pools: {general: {replicas: 2}}\n");
    let run = repo
        .varve(&["validate"])
        .ok()
        .says("repeats what it inherits from defaults.yaml:9")
        .says("no cluster uses this layer file")
        .says("installs Talos v1.10.2");
    assert_eq!(run.out, "8 clusters are valid, 3 warnings\n");
}

#[test]
fn pulled_crds_are_checked_offline() {
    let site = Site::new(Server::bare(), "pull", 10);
    site.varve(&["crds", "pull"]).ok();
    assert_eq!(site.repo.varve(&["validate"]).ok().out, "10 clusters are valid, 2 warnings\n");
    site.repo.commit();

    let file = "crds/machinedeployments.cluster.x-k8s.io.yaml";
    let mut definition: Value = serde_yaml::from_str(&site.repo.read(file)).unwrap();
    for version in definition["spec"]["versions"].as_array_mut().unwrap() {
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let spec = json!({"type": "object", "properties": {"replicas": {"type": "integer", "maximum": 4}, "clusterName": {}, "selector": open, "template": open}});
        version["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    }
    site.repo.write(file, definition.to_string());
    site.repo.append(
        "clusters/pull-0.yaml",
        "objectPatches: {p: {target: {kind: MachineDeployment}, ops: [{op: add, path: /spec/pasued, value: true}]}}\n",
    );
    let errors = site
        .repo
        .varve(&["validate", "-o", "json"])
        .exits(1)
        .says("refuses `spec.pasued`")
        .says("5 is greater than the maximum of 4")
        .json()["errors"]
        .take();
    assert_eq!(
        errors.as_array().unwrap().iter().map(|error| json!([error["file"], error["line"]])).collect::<Value>(),
        json!([["clusters/pull-0.yaml", 3], ["environments/prod.yaml", 4]])
    );
    site.repo.varve(&PREVIEW).exits(1).says("refuses `spec.pasued`");

    std::fs::rename(site.repo.root.join("crds"), site.repo.scratch("elsewhere")).unwrap();
    site.repo.varve(&["validate"]).ok();
    site.repo.varve(&["validate", "--crds", "../elsewhere"]).exits(1);
}

#[test]
fn machines_that_are_added_while_a_change_waits_are_counted_as_replaced() {
    let window = "maintenance: {windows: {night: {start: '0 2 * * *', duration: 1h}}}\n";
    for (gate, replaced) in [(window, 9), ("", 2)] {
        let repo = Repo::generated("c", 1);
        repo.append("defaults.yaml", gate).commit();
        repo.append("clusters/c-0.yaml", "pools: {general: {replicas: 9, machine: {cores: 4}}}\n");
        assert_eq!(repo.preview().ok().cluster("c-0")["machines"], replaced);
    }
}
