//! Work follows the size of the change, and leaving clusters out changes no result.

use serde_json::json;

use crate::support::{Proxy, Repo, Server, Site, eventually};

#[test]
fn an_idle_daemon_only_watches_and_one_edit_is_one_clusters_work() {
    let site = Site::new(Server::bare(), "idle", 9);
    let proxy = Proxy::start(&site);
    site.repo.commit();
    let daemon = site.serve(proxy.command(&site), &["--interval", "1h", "--rev", "main"]);
    daemon.until_all_rest();
    let (requests, log) = (proxy.requests().len(), daemon.log());
    daemon.until_all_rest();
    let busy: Vec<_> = proxy.requests().split_off(requests).into_iter().filter(|it| !it.contains("/leases/")).collect();
    assert_eq!((busy, daemon.log()), (vec![], log));

    let planned = || daemon.metric("varve_clusters_planned_total").unwrap();
    let before = planned();
    site.until_applied(&site.repo.append("clusters/idle-4.yaml", "labels: {a: b}\n").commit());
    daemon.until_all_rest();
    assert!(planned() - before < 9.0, "{} clusters were planned", planned() - before);
    assert_eq!((&site.fleet()["states"], &site.fleet()["waves"][0]["clusters"]), (&json!({"inSync": 9}), &json!(9)));

    site.server.patch("MachineDeployment", "idle-0", "idle-0-general", json!({"spec": {"replicas": 1}}));
    eventually("a live edit wakes its cluster", || site.pool("idle-0", "general")["spec"]["replicas"] == 2);
    site.make_healthy("idle-1");
    eventually("so does a new status", || site.is_healthy("idle-1"));
    site.server.delete("ManagedCluster", &site.system, "idle-2");
    eventually("and a lost record", || site.record("idle-2")["state"] == "unmanaged");
    site.repo.remove("clusters/idle-3.yaml").commit();
    eventually("and a removed file", || site.record("idle-3")["state"] == "orphaned");
    site.repo.request("all", "action: replace-machines\nselect: {site: s2}\nwith: {pool: general}");
    site.repo.commit();
    eventually("an operation sees them all", || {
        site.operation("all")["targets"].as_object().is_some_and(|all| all.len() == 3)
    });
}

#[test]
fn a_resting_cluster_still_keeps_and_disputes_what_it_shares() {
    let site = Site::new(Server::bare(), "share", 3);
    let shared = |value: &str| {
        format!(
            "objects: {{a: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: shared-by-resting, namespace: default}}, data: {{a: {value}}}}}}}\n"
        )
    };
    site.repo.append("clusters/share-0.yaml", &shared("x")).commit();
    let daemon = site.serve(site.command(), &["--interval", "1h", "--rev", "main"]);
    let uid = || site.server.get("ConfigMap", "default", "shared-by-resting")["metadata"]["uid"].take();
    daemon.until_all_rest();
    let before = uid();

    site.until_applied(&site.repo.append("clusters/share-1.yaml", &shared("x")).commit());
    site.make_healthy("share-1");
    daemon.until_all_rest();
    // One that wakes brings the other along, and then both rest again.
    site.make_healthy("share-0");
    eventually("it has woken", || site.is_healthy("share-0"));
    daemon.until_all_rest();
    site.repo.replace("clusters/share-1.yaml", "a: x", "a: z").commit();
    eventually("both are refused", || {
        ["share-0", "share-1"].iter().all(|name| site.reason(name) == "InvalidInventory")
    });
    site.until_applied(&site.repo.replace("clusters/share-1.yaml", "a: z", "a: x").commit());
    daemon.until_all_rest();

    site.until_applied(&site.repo.replace("clusters/share-1.yaml", &shared("x"), "").commit());
    daemon.until_all_rest();
    assert!(before.is_string() && uid() == before);
    site.repo.replace("clusters/share-0.yaml", &shared("x"), "").commit();
    eventually("the last user takes it along", || uid().is_null());
}

#[test]
fn a_preview_is_the_same_with_a_cache_a_stale_one_and_a_damaged_one() {
    let repo = Repo::generated("c", 12);
    repo.append("clusters/c-7.yaml", "typo: 1\n").commit();
    let cache = repo.scratch("cache/catalogs");
    let agree = |code: i32| {
        // The forecast counts from the moment of asking.
        let timeless = |run: crate::support::Run| {
            run.exits(code).out.lines().filter(|line| !line.contains("\"finish\"")).collect::<Vec<_>>().join("\n")
        };
        let cached = timeless(repo.preview());
        let arguments = ["preview", "--base", "HEAD", "-o", "json"];
        let uncached = crate::support::run(repo.command().env("VARVE_CACHE_DIR", "/dev/null/none").args(arguments));
        assert_eq!(cached, timeless(uncached));
        cached
    };
    agree(1);
    repo.replace("clusters/c-1.yaml", "127.1.1", "127.1.2");
    let previewed = agree(1);
    assert!(previewed.contains("unknown key `typo`") && previewed.contains("`c-2` has this endpoint too"));
    repo.replace("clusters/c-7.yaml", "typo: 1\n", "").commit();
    repo.append("customers/k3.yaml", "machine: {cores: 9}\n");
    assert!(agree(0).contains("1 cluster changes"));
    let file = std::fs::read_dir(cache).unwrap().next().unwrap().unwrap().path();
    std::fs::write(file, "{").unwrap();
    agree(0);
}
