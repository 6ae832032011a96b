//! `varve history`, and its entries on their way to the notification URL.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use crate::support::{Receiver, Repo, Server, Site, eventually};

fn commit_as(repo: &Repo, name: &str) -> String {
    repo.git(&["commit", "--all", "--message", "Edit", "--author", &format!("{name} <{name}@varve.invalid>")]);
    repo.git(&["rev-parse", "HEAD"])
}

fn last_start(site: &Site, cluster: &str) -> Value {
    let entries = site.varve(&["history", cluster, "-o", "json"]).ok().json();
    entries.as_array().unwrap().iter().rfind(|entry| entry["event"] == "started").unwrap().clone()
}

#[test]
fn an_entry_names_the_commit_that_wrote_the_line_and_who_approved_it() {
    let mut site = Site::in_waves("blame", 2, "approval: true", "");
    site.env.push(("VARVE_REV", "main".into()));
    site.repo.append("clusters/blame-1.yaml", "machine: {cores: 2}\n").git(&["commit", "--all", "--message", "Pin"]);
    site.repo.git(&["switch", "--create", "topic"]);
    let edit = commit_as(site.repo.replace("defaults.yaml", "cores: 2", "cores: 4"), "editor");
    site.repo.git(&["switch", "main"]);
    site.repo.git(&["merge", "--no-ff", "--message", "Merge", "topic"]);
    commit_as(site.repo.replace("defaults.yaml", "backend:", "# A line above it.\nbackend:"), "commenter");
    site.apply().ok();
    site.varve(&["approve", "blame-0", "--waive", "soak", "--reason", "change 7"]).ok();
    site.apply().ok();
    site.finish("blame-0");
    site.apply().ok();

    let start = last_start(&site, "blame-0");
    let fields = ["commit", "author", "approver", "waived", "reason", "impact"].map(|key| start[key].clone());
    assert_eq!(
        json!(fields),
        json!([edit, "editor <editor@varve.invalid>", "sandbox-admin", ["soak"], "change 7", "replace"])
    );
    assert_eq!(start["causes"][0]["line"], site.repo.line_of("defaults.yaml", "cores: 4"));

    // The line is the same old one. What changes this cluster is that its pin goes.
    let unpinning = commit_as(site.repo.replace("clusters/blame-1.yaml", "machine: {cores: 2}\n", ""), "unpinner");
    site.apply().ok();
    site.varve(&["approve", "blame-1"]).ok();
    site.apply().ok();
    assert_eq!(last_start(&site, "blame-1")["commit"], unpinning);

    let count = |flags: &[&str]| {
        site.varve(&[&["history", "-o", "json"], flags].concat()).ok().json().as_array().unwrap().len()
    };
    assert_eq!([count(&[]), count(&["--since", "1h"]), count(&["--select", "environment=dev"])], [5, 5, 3]);
    assert_eq!([count(&["--until", "2026-01-01"]), count(&["--since", "2999-01-01T00:00:00Z"])], [0, 0]);
    site.varve(&["history", "--since", "2026-01-01 12:00"]).exits(2).says("is not a time like");
    site.varve(&["history", "blame-2"]).exits(2).says("there is no record of `blame-2`");
}

#[test]
fn the_history_outlives_a_destroyed_cluster_and_its_file() {
    let site = Site::new(Server::simulated(), "gone", 1);
    site.converge(&["gone-0"]);
    site.order_destruction("gone-0");
    eventually("it is destroyed", || site.apply().code != 2 && site.record("gone-0")["destroyed"] == "end");
    site.repo.remove("clusters/gone-0.yaml").remove("operations/end.yaml").write("clusters/.keep", "");
    site.apply();
    let mut history = site.history("gone-0");
    history[2..].sort();
    assert_eq!(history, ["created succeeded", "started", "destroyed succeeded", "finished succeeded"]);
    site.varve(&["history", "gone-0"]).ok().says("operation end: destroy").says("approved by sandbox-admin");
}

#[test]
fn what_one_leader_could_not_deliver_the_next_one_does_and_the_third_repeats_nothing() {
    let (mut site, receiver) = (Site::in_waves("outbox", 1, "", ""), Receiver::start());
    site.repo.write("../url", format!("{}/events", receiver.url));
    site.env.push(("VARVE_NOTIFY_URL_FILE", site.repo.scratch("url").into()));
    let told = || {
        let events = receiver.posts("/events").into_iter().flat_map(|post| post["events"].as_array().unwrap().clone());
        events.filter(|event| event["kind"] == "history").collect::<Vec<_>>()
    };
    let is_delivered = |number: u32| site.record("outbox-0")["journal"]["delivered"] == number;

    receiver.down.store(true, SeqCst);
    let mut first = site.serve(site.command(), &[]);
    site.resize(3);
    first.until_logged("history: changed");
    first.process.terminate();

    receiver.down.store(false, SeqCst);
    let mut second = site.serve(site.command(), &[]);
    eventually("both are on record as delivered", || is_delivered(2));
    assert_eq!(
        told()[1]["layers"],
        json!({"environment": "dev", "customer": "k0", "site": "s0", "provider": "proxmox"})
    );
    assert_eq!(told()[1]["entry"], second.ask(&["history", "-o", "json"]).ok().json()[1]);
    second.process.terminate();

    let _third = site.serve(site.command(), &[]);
    site.resize(4);
    eventually("the next is delivered", || is_delivered(3));
    let ids: BTreeSet<String> = told().iter().map(|event| event["id"].to_string()).collect();
    assert_eq!((told().len(), ids.len()), (3, 3));
}
