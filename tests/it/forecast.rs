//! `varve forecast`, and the finish date and capacity of a preview.

use serde_json::json;

use crate::support::{Repo, Site, eventually};

const FRIDAY: &str = "--at=2027-01-01T00:00:00Z";
const WAVES: &str = "format: 1
rollout:
  waves:
    - {name: early, select: {environment: [dev, staging]}, maxParallel: 10, soak: 2h}
    - {name: prod, maxParallel: 1, approval: true}
";
const SATURDAYS: &str = "maintenance: {windows: {weekly: {start: '0 2 * * SAT', duration: 90m}}}\n";

/// Clusters 2 and 5 are in prod, with three control planes and five workers each.
fn upgrade() -> Repo {
    let repo = Repo::generated("f", 6);
    repo.write("varve.yaml", WAVES).append("environments/prod.yaml", SATURDAYS).commit();
    repo.replace("defaults.yaml", "v1.33.7", "v1.34.3");
    repo
}

#[test]
fn a_pull_request_is_forecast_without_a_cluster() {
    let repo = upgrade();
    let forecast = repo.varve(&["forecast", "--base", "HEAD", FRIDAY, "-o", "json"]).ok();
    let times = |name: &str| json!(["start", "end", "waitsFor"].map(|key| forecast.cluster(name)[key].take()));
    assert_eq!(times("f-1"), json!(["2027-01-01T00:00:00Z", "2027-01-01T00:50:00Z", null]));
    assert_eq!(
        times("f-2"),
        json!(["2027-01-02T02:00:00Z", "2027-01-02T03:20:00Z", "wave early, the soak of wave early, its window"])
    );
    // Its control plane just fits in. Its pool has to wait a week.
    assert_eq!([&times("f-5")[0], &times("f-5")[1]], ["2027-01-02T03:20:00Z", "2027-01-09T02:50:00Z"]);
    assert_eq!(forecast.json()["finish"], "2027-01-09T02:50:00Z");
    repo.varve(&["forecast", "--base", "HEAD", FRIDAY]).ok().says("Approvals come at once");

    let preview = || repo.varve(&["preview", "--base", "HEAD", FRIDAY]).ok();
    preview().says("finish: Sat 9 Jan 2027 02:50 UTC, if approvals come at once").omits("longer than its window");
    repo.append("defaults.yaml", "upgrades: {estimate: 20m}\n");
    preview()
        .says("the stage of pools.general takes about 100m, longer than its window of 90m")
        .says("environments/prod.yaml:5");
}

#[test]
fn a_calendar_or_a_timeline_for_one_customer_names_no_other_and_has_their_true_times() {
    let repo = upgrade();
    repo.replace(
        "environments/prod.yaml",
        "90m}}",
        "90m}}, freezes: {'<b>a,b;</b>': {from: 2020-01-01T00:00:00Z, until: 2027-01-01T09:00:00Z}}",
    );
    repo.git(&["commit", "--message", "Freeze", "environments"]);
    let for_k5 = |format: &str| {
        repo.varve(&["forecast", "--base", "HEAD", FRIDAY, "--select", "customer=k5", "-o", format]).ok().omits("f-2")
    };
    let calendar = for_k5("ics").out;
    let lines: Vec<&str> =
        calendar.split("\r\n").filter(|line| line.starts_with("DTSTART") || line.starts_with("SUMMARY")).collect();
    let expected = [
        "DTSTART:20270102T032000Z",
        "SUMMARY:Maintenance of cluster f-5\\, part 1 of 2",
        "DTSTART:20270109T020000Z",
        "SUMMARY:Maintenance of cluster f-5\\, part 2 of 2",
    ];
    assert_eq!(lines, expected);
    assert!(calendar.split("\r\n").all(|line| line.len() <= 75 && !line.contains('\n')));
    for_k5("html").says("freeze &lt;b&gt;a,b;").omits("<b>").says("<i style=\"left:");
    repo.varve(&["forecast", "--base", "HEAD", "--select", "customer=k99"]).exits(2).says("matches no cluster");
}

#[test]
fn a_running_rollout_is_forecast_from_its_records_by_the_command_and_by_the_daemon() {
    let mut site = Site::in_waves("ahead", 3, "maxParallel: 1", "approval: true");
    site.varve(&["forecast"]).ok().says("No work on machines");
    site.repo.git(&["switch", "--create", "topic"]);
    site.repo.replace("defaults.yaml", "v1.33.7", "v1.34.3").commit();
    site.repo.git(&["switch", "main"]);
    site.env.push(("VARVE_REV", "main".into()));
    let daemon = site.serve(site.command(), &["--interval", "1s"]);
    let of_branch = daemon.ask(&["forecast", "--base", "main", "--rev", "topic", FRIDAY, "-o", "json"]).ok();
    assert_eq!(of_branch.json()["finish"], "2027-01-01T02:40:00Z");

    site.repo.git(&["merge", "topic"]);
    eventually("the wave has begun", || {
        site.reason("ahead-0") == "Upgrading" && site.reason("ahead-2") == "WaitingForWave"
    });
    site.varve(&["status"]).ok().says("UTC, if approvals come at once");
    site.varve(&["forecast"]).ok().says("A machine takes 10m on 3 clusters, as `upgrades.estimate` says");
    site.make_healthy("ahead-0");
    eventually("a stage has been measured", || site.record("ahead-0")["pace"].is_string());
    let forecast = daemon.ask(&["forecast", "-o", "json"]).ok().cluster("ahead-2");
    assert_eq!((&forecast["isMeasured"], &forecast["timePerMachine"]), (&json!(true), &site.record("ahead-0")["pace"]));

    site.fail("ahead-0", Some("no boot"));
    eventually("it has failed", || site.record("ahead-0")["rollout"]["failure"].is_string());
    let forecast = site.varve(&["forecast", "-o", "json"]).ok();
    assert_eq!(
        (&forecast.json()["finish"], &forecast.cluster("ahead-2")["waitsFor"]),
        (&json!(null), &json!("wave early"))
    );
}

#[test]
fn a_preview_counts_what_each_site_gains_and_loses_and_needs_at_its_peak() {
    let repo = Repo::generated("c", 6);
    repo.write("varve.yaml", WAVES).commit();
    let amounts = |machines: u64, cores: u64, memory: u64, disk: u64| json!({"machines": machines, "cores": cores, "memoryMiB": memory * 1024, "diskMiB": disk * 1024});
    let nothing = amounts(0, 0, 0, 0);
    // Clusters 0 to 2 are at site s0, and 3 to 5 at s1.
    repo.append("clusters/c-0.yaml", "pools: {general: {replicas: 12}}\n");
    repo.append("clusters/c-2.yaml", "workers: {machine: {cores: 16}}\n");
    repo.append("clusters/c-3.yaml", "pools: {general: {remove: true}}\n");
    repo.append("clusters/c-4.yaml", "pools: {general: null}\n");
    let expected = json!([
        {"site": "s0", "added": amounts(10, 20 + 40, 40, 400), "freed": nothing, "peak": amounts(11, 60 + 8, 40 + 32, 440)},
        {"site": "s1", "added": nothing, "freed": amounts(2, 4, 8, 80), "peak": nothing},
    ]);
    assert_eq!(repo.preview().ok().json()["capacity"], expected);
    repo.varve(&["preview", "--base", "HEAD"]).ok().says("adds 10 machines, 60 cores, 40Gi of memory, 400Gi of disk");
}
