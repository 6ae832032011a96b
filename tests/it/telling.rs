//! How people hear of things: notifications, commit statuses, metrics and logs.

use std::process::Command;
use std::sync::atomic::Ordering;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Gitea, Receiver, Server, Site, WEBHOOK_SECRET, eventually, run_with_input};

const SEAM: &str = "layers: {environment: dev, customer: k0, site: s0}
backend: seam
seam: {mode: import, role: tenant}
backups: {s3: {bucket: b}}
";

#[test]
fn each_event_is_told_once_across_an_outage_and_a_new_leader() {
    let (mut site, receiver) = (Site::new(Server::simulated(), "told", 3), Receiver::start());
    site.repo.write("varve.yaml", "format: 1\nrollout: {waves: [{name: all, approval: true}]}\n");
    site.repo.write("clusters/told-2.yaml", SEAM).append("clusters/told-1.yaml", "drift: {action: report}\n");
    for (variable, path) in [("VARVE_NOTIFY_URL_FILE", "events"), ("VARVE_SLACK_URL_FILE", "canary-slack")] {
        site.repo.write(&format!("../{path}.url"), format!("{}/{path}\n", receiver.url));
        site.env.push((variable, site.repo.scratch(&format!("{path}.url")).into()));
    }
    let told = || {
        let events = receiver.posts("/events").into_iter().flat_map(|post| post["events"].as_array().unwrap().clone());
        let line =
            |it: Value| format!("{} {}", it["kind"], it["cluster"].as_str().or(it["operation"].as_str()).unwrap());
        let mut lines: Vec<String> =
            events.filter(|event| event["kind"] != "history").map(|event| line(event).replace('"', "")).collect();
        lines.sort();
        lines
    };
    site.converge(&["told-0", "told-1", "told-2"]);

    receiver.down.store(true, Ordering::SeqCst);
    let mut first = site.serve(site.command(), &["--log-format", "json"]);
    site.server.patch("MachineDeployment", "told-1", "told-1-general", json!({"spec": {"replicas": 9}}));
    site.repo.append("clusters/told-0.yaml", "machine: {cores: 6}\n");
    site.repo.request("save", "action: etcd-backup\nclusters: [told-2]");
    eventually("reconciling goes on", || {
        site.operation("save")["state"] == "succeeded" && site.reason("told-0") == "WaitingForApproval"
    });
    first.until_logged("cannot notify the receiver");
    receiver.down.store(false, Ordering::SeqCst);
    let mut expected = vec!["approvalWaiting told-0", "drift told-1", "operationFinished save"];
    eventually("all three are told", || told() == expected);
    let slack = || json!(receiver.posts("/canary-slack")).to_string();
    eventually("Slack has them", || {
        ["*told-0*: waiting for `varve approve told-0`", "*told-1*: it has drifted", "*operation save*"]
            .iter()
            .all(|it| slack().contains(it))
    });

    eventually("the backup shows", || first.metric(r#"varve_backup_age_seconds{cluster="told-2"}"#).is_some());
    site.server.patch(
        "TalosCluster",
        "seam-system",
        "told-2/status",
        json!({"status": {"pkiExpiryDate": "2030-01-01T00:00:00Z"}}),
    );
    eventually("the expiry shows", || {
        first.metric(r#"varve_certificate_expiry_timestamp_seconds{cluster="told-2"}"#) == Some(1_893_456_000.0)
    });
    for series in [
        "varve_leader",
        r#"varve_clusters{state="drifted"}"#,
        r#"varve_operations_total{outcome="succeeded"}"#,
        r#"varve_wave_clusters{phase="waiting",wave="all"}"#,
    ] {
        assert_eq!(first.metric(series), Some(1.0), "{series}");
    }
    assert!(first.metric(r#"varve_commit_age_seconds{stage="fetched"}"#).is_some());
    run_with_input(Command::new("promtool").args(["check", "metrics"]), &first.get("/metrics").1).ok();

    let lines: Vec<Value> = first.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let about_clusters: Vec<_> = lines.iter().filter(|line| line["cluster"].is_string()).collect();
    assert!(about_clusters.len() > 2 && about_clusters.iter().all(|line| line["commit"] == "worktree"), "{lines:#?}");
    assert!(!first.log().contains(&format!("{}/canary-slack", receiver.url)));

    assert_eq!(first.process.terminate(), Some(0));
    let second = site.serve(site.command(), &[]);
    site.server.patch(
        "TalosCluster",
        "seam-system",
        "told-2",
        json!({"metadata": {"annotations": {"sandbox.varve.dev/fault": "fail"}}}),
    );
    site.repo.append("clusters/told-2.yaml", "talos: {version: v1.11.7}\n");
    eventually("it asks", || site.record("told-2")["plan"]["needsApproval"] == true);
    site.varve(&["approve", "told-2", "--yes"]).ok();
    eventually("the failure is told", || told().contains(&"rolloutFailed told-2".into()));
    expected.extend(["approvalWaiting told-2", "rolloutFailed told-2"]);
    expected.sort();
    assert_eq!(told().into_iter().filter(|line| !line.contains("upgrade.")).collect::<Vec<_>>(), expected);
    assert_eq!(second.metric(r#"varve_rollouts_total{outcome="failed"}"#), Some(1.0));
}

fn status_flags(site: &Site, forge: &str, api: &str, token: &str) -> Command {
    site.repo.write("../forge-token", token);
    let mut command = site.command();
    command.env("VARVE_FORGE_TOKEN_FILE", site.repo.scratch("forge-token")).envs([
        ("VARVE_COMMIT_STATUS", "varve"),
        ("VARVE_FORGE", forge),
        ("VARVE_FORGE_URL", api),
        ("VARVE_FORGE_REPO", "owner/fleet"),
    ]);
    command
}

#[test]
fn gitea_prompts_the_daemon_and_shows_how_far_each_commit_got() {
    let (site, gitea) = (Site::new(Server::bare(), "forge", 1), Gitea::start());
    let first = site.repo.write("varve.yaml", "format: 1\nrollout: {waves: [{name: all, approval: true}]}\n").commit();
    gitea.push(&site.repo, "main");
    let start = || {
        let command = status_flags(&site, "gitea", &format!("{}/api/v1", gitea.url), &gitea.token);
        site.serve(command, &["--interval", "1h", "--repo", &format!("{}/owner/fleet.git", gitea.url)])
    };
    let mut daemon = start();
    let states = |commit: &str| {
        let all = gitea.api(Method::GET, &format!("/repos/owner/fleet/commits/{commit}/statuses"), Value::Null);
        let mut all = all.as_array().cloned().unwrap_or_default();
        all.sort_by_key(|it| it["id"].as_u64());
        all.iter().map(|it| it["status"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    eventually("the first is applied", || states(&first) == ["success"]);
    let config = json!({"url": daemon.url() + "/webhook", "content_type": "json", "secret": WEBHOOK_SECRET});
    gitea.api(
        Method::POST,
        "/repos/owner/fleet/hooks",
        json!({"type": "gitea", "active": true, "events": ["push"], "config": config}),
    );
    let push = |from: &str, to: &str| {
        let commit = site.repo.replace("defaults.yaml", from, to).commit();
        gitea.push(&site.repo, "main");
        commit
    };
    let waiting = push("cores: 2", "cores: 4");
    eventually("it is pending", || states(&waiting) == ["pending"]);
    let broken = push("cores: 4", "coers: 4");
    eventually("it has failed", || states(&broken) == ["failure"]);
    let mended = push("coers: 4", "cores: 2");
    eventually("the mended one stands for the one that waited", || {
        states(&mended) == ["success"] && states(&waiting) == ["pending", "success"]
    });

    daemon.process.terminate();
    let again = start();
    eventually("the new leader has looked", || again.metric(r#"varve_deliveries_total{result="ok"}"#) == Some(1.0));
    assert_eq!([states(&mended), states(&broken)], [["success"], ["failure"]]);
}

#[test]
fn stand_ins_for_github_and_gitlab_get_statuses_in_their_own_terms() {
    for (forge, project, name, failed) in [
        ("github", "/repos/owner/fleet", "context", "failure"),
        ("gitlab", "/projects/owner%2Ffleet", "name", "failed"),
    ] {
        let (site, receiver) = (Site::new(Server::bare(), forge, 1), Receiver::start());
        let good = site.repo.commit();
        receiver.down.store(true, Ordering::SeqCst);
        let daemon = site.serve(status_flags(&site, forge, &receiver.url, "canary-token"), &["--rev", "main"]);
        daemon.until_logged("cannot set the commit's status");
        let bad = site.repo.append("defaults.yaml", "typo: 1\n").commit();
        eventually("the error is on record", || site.fleet()["fetched"]["commit"] == bad);
        receiver.down.store(false, Ordering::SeqCst);
        for (commit, state) in [(good, "success"), (bad, failed)] {
            let posts = || receiver.posts(&format!("{project}/statuses/{commit}"));
            eventually("the status is set", || !posts().is_empty());
            assert_eq!((posts().len(), &posts()[0]["state"], &posts()[0][name]), (1, &json!(state), &json!("varve")));
        }
    }
}
