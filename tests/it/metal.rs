//! varve's own Talos executor, against simulated nodes.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::chart::run_under;
use crate::support::{Background, Metal, Repo, S3, Server, Site, eventually, run, tool};

const SIX: [&str; 6] = ["c1", "c2", "c3", "w1", "w2", "w3"];

#[test]
fn commits_alone_take_six_nodes_through_their_whole_life_though_the_daemon_is_killed() {
    let metal = Metal::new("life", 1, 3, 3);
    let _report = metal.reporting();
    metal.repo.append(&metal.file, &format!("backups: {{folder: f, recipients: [{}]}}\n", metal.key.recipient));
    let mut kills = 0;
    // The daemon is killed each time that it has had something more done to a node.
    let mut commit_and = |what: &str, holds: &dyn Fn() -> bool| {
        let commit = metal.repo.commit();
        let done = || {
            metal
                .server
                .list("ConfigMap", "sandbox-nodes")
                .iter()
                .filter(|it| it["metadata"]["name"].to_string().contains("127.7.1."))
                .map(|it| it["data"]["log"].as_str().unwrap_or_default().lines().filter(|line| *line != "pull").count())
                .sum::<usize>()
        };
        let deadline = Instant::now() + Duration::from_secs(240);
        let is_over = || metal.fleet()["fetched"]["commit"] == commit && holds();
        loop {
            let (before, daemon) = (done(), metal.daemon(&["--rev", "main", "--interval", "1s"]));
            eventually(what, || done() > before || is_over());
            drop(daemon);
            if !metal.server.get("Lease", &metal.system, "varve").is_null() {
                metal.server.delete("Lease", &metal.system, "varve");
            }
            if is_over() {
                return;
            }
            kills += 1;
            assert!(Instant::now() < deadline, "{what} does not end");
        }
    };
    let runs = |key: &str, value: Value| {
        metal.is_settled() && SIX.iter().all(|node| *metal.machine(node).pointer(key).unwrap_or(&Value::Null) == value)
    };
    commit_and("bootstrap", &|| metal.is_settled());
    assert_eq!(SIX.map(|node| metal.count(node, "bootstrap")), [1, 0, 0, 0, 0, 0]);

    metal.repo.replace("defaults.yaml", "v1.12.6", "v1.13.9");
    commit_and("the upgrade by the old API", &|| runs("/status/version", json!("v1.13.9")));
    metal.repo.replace("defaults.yaml", "v1.33.7", "v1.34.3");
    commit_and("the Kubernetes upgrade", &|| runs("/status/components/kubelet", json!("v1.34.3")));
    assert_eq!(SIX.map(|node| metal.count(node, "upgrade v1.13.9")), [1; 6]);
    assert_eq!(
        metal.server.get("ConfigMap", "kube-system", "kube-proxy-life")["data"]["image"],
        "registry.k8s.io/kube-proxy:v1.34.3"
    );

    let mut operate = |id: &str, text: &str| {
        metal.request(id, text);
        commit_and(id, &|| metal.attend(id));
        assert_eq!(metal.operation(id)["state"], "succeeded", "{}", metal.message(id));
        metal.message(id)
    };
    let saved = operate("backup", "action: etcd-backup").replace("saved snapshot ", "");
    metal.log_in();
    operate("rotate", "action: rotate-pki");
    metal.talosctl("w1", &["version"]).exits(1);
    metal.log_in();
    metal.talosctl("w1", &["version"]).ok().says("v1.13.9");
    assert!(SIX.iter().all(|node| !metal.log(node).concat().contains("QUORUM LOST")));

    // A restore takes every member down on purpose, and waits for no window.
    let defaults = metal.repo.read("defaults.yaml");
    metal.repo.append("defaults.yaml", "\nmaintenance: {windows: {rare: {start: '0 2 29 2 *', duration: 1m}}}\n");
    operate("restore", &format!("action: etcd-restore\nwith: {{snapshot: {saved}}}"));
    metal.repo.write("defaults.yaml", defaults);
    assert_eq!(SIX.map(|node| metal.count(node, "recover")), [1, 0, 0, 0, 0, 0]);
    let before = SIX.map(|node| metal.log(node).len());
    operate("remove", "action: remove-node\nwith: {node: c3}");
    // A kill may repeat giving up leadership, which does no harm.
    let mut removal = metal.log("c3").split_off(before[2]);
    removal.retain(|entry| entry != "forfeit");
    assert_eq!(removal, ["leave", "reset STATE EPHEMERAL"]);
    metal.talosctl("c1", &["etcd", "members"]).ok().says("10.7.1.2").omits("10.7.1.3");
    operate("reset", "action: reset");
    metal.apply();
    assert_eq!(
        SIX.map(|node| (metal.count(node, "reset STATE"), metal.count(node, "apply Auto"), metal.count(node, "DISK"))),
        [(1, 1, 0); 6]
    );
    assert!(kills >= 10, "only {kills} kills");
}

/// talosctl uploads only what it can open: a real etcd's database, followed by its checksum.
fn real_snapshot(repo: &Repo) -> Vec<u8> {
    let listen = ["--listen-client-urls", "--advertise-client-urls", "--listen-peer-urls"]
        .map(|flag| format!("{flag}=http://127.0.0.1:0"));
    Background::spawn(tool("etcd", repo).arg("--data-dir=../etcd").args(listen))
        .until_logged("ready to serve client requests");
    let database = std::fs::read(repo.scratch("etcd/member/snap/db")).unwrap();
    [&database[..], &Sha256::digest(&database)].concat()
}

#[test]
fn the_real_talosctl_makes_the_same_calls_to_simulated_nodes() {
    let metal = Metal::new("wire", 2, 3, 0);
    metal.settle();
    metal.log_in();
    metal.repo.write("../config.yaml", metal.varve(&["machineconfig", "wire", "c1", "--reveal"]).ok().out);
    metal.repo.write("../real.db", real_snapshot(&metal.repo));
    let image = "factory.talos.dev/installer:v1.12.7";
    for (node, command, output, entry) in [
        ("c1", "version", "v1.12.6", ""),
        ("c1", "service", "kubelet", ""),
        ("c1", "read /proc/sys/kernel/random/boot_id", "\n", ""),
        ("c1", "kubeconfig -", "server: https://127.0.0.1", ""),
        ("c1", "get machineconfigs v1alpha1 -o json", "MachineConfigs.config.talos.dev", ""),
        ("c1", "get extensionstatuses -o json", "schematic", ""),
        ("c1", "etcd members", "https://10.7.2.3:2380", ""),
        ("c1", "etcd status", "MEMBER", ""),
        ("c1", "etcd alarm disarm", "", "disarm"),
        ("c1", "etcd snapshot ../snapshot", "262176 bytes", ""),
        ("c1", "etcd defrag", "", "defragment"),
        ("c1", "etcd forfeit-leadership", "", "forfeit"),
        ("c1", "image pull a", "", "pull"),
        ("c1", "apply-config -f ../config.yaml -m no-reboot", "", "apply NoReboot"),
        ("c1", "apply-config -f ../config.yaml -m try", "", "apply Try"),
        ("c1", "apply-config -f ../config.yaml -m auto --dry-run", "", "apply Try"),
        ("c1", "apply-config -f ../config.yaml -m staged", "", "apply Staged"),
        ("c1", "reboot --wait=false", "", "reboot"),
        ("c1", &format!("upgrade --wait=false --image {image}"), "", "upgrade v1.12.7"),
        ("c1", "rollback", "", "rollback"),
        ("c3", "etcd leave", "", "leave"),
        ("c1", "etcd remove-member ID", "", &format!("remove {}", metal.told("c2", "hostname"))),
        ("c1", "reset --wait=false --graceful=false --reboot --system-labels-to-wipe EPHEMERAL", "", "reset EPHEMERAL"),
        ("c1", "bootstrap --recover-from ../real.db", "", "recover"),
        ("c1", "reset --wait=false --graceful=false --reboot --system-labels-to-wipe EPHEMERAL", "", "reset EPHEMERAL"),
        ("c1", "bootstrap", "", "bootstrap"),
    ] {
        eventually("the node that reboots is up", || metal.talosctl("c1", &["version"]).code == 0);
        let members =
            if command.ends_with("ID") { metal.talosctl("c1", &["etcd", "members"]).out } else { String::new() };
        let id = members
            .lines()
            .find(|line| line.contains("10.7.2.2"))
            .and_then(|line| line.split_whitespace().find(|word| word.len() == 16));
        let command = command.replace("ID", id.unwrap_or_default());
        let answer = metal.talosctl(node, &command.split(' ').collect::<Vec<_>>());
        // talosctl goes on to open a snapshot as a database, which the simulated one is not.
        if command.contains("snapshot") { answer } else { answer.ok() }.says(output);
        assert!(entry.is_empty() || metal.log(node).last().unwrap() == entry, "{command}: {:?}", metal.log(node));
    }
}

#[test]
fn changes_take_the_least_disruptive_way_and_drift_is_seen_and_healed() {
    let metal = Metal::new("mode", 3, 1, 1);
    metal.settle();
    metal.varve(&["apply"]).ok().says("0 objects written");
    let own = metal.repo.read(&metal.file);
    for (patch, expected) in
        [("nodeLabels: {a: ''}", &["apply NoReboot"][..]), ("env: {A: b}", &["apply Staged", "reboot"])]
    {
        let before = metal.log("w1").len();
        metal
            .repo
            .write(&metal.file, format!("{own}workers: {{talos: {{patches: {{p: {{machine: {{{patch}}}}}}}}}}}\n"));
        metal.settle();
        assert_eq!(metal.log("w1")[before..], *expected);
    }
    assert_eq!(metal.log("c1"), ["apply Auto", "bootstrap"]);

    metal.log_in();
    metal.repo.append(&metal.file, "drift: {action: report}\n");
    metal.repo.write(
        "../edited.yaml",
        metal.varve(&["machineconfig", "mode", "w1", "--reveal"]).out.replace("/dev/sda", "/dev/sdb"),
    );
    metal.talosctl("w1", &["apply-config", "-f", "../edited.yaml", "-m", "no-reboot"]).ok();
    metal.apply();
    metal.varve(&["drift"]).exits(1).says("machine.install.disk").omits("/dev/sdb");
    metal.repo.replace(&metal.file, "report", "heal");
    metal.settle();
    assert_eq!(metal.count("w1", "apply NoReboot"), 3);

    metal.set("w1", "fault", "unreachable");
    metal.apply();
    metal.varve(&["drift"]).exits(2).says("unknown");
    metal.set("w1", "fault", "");
    let before = metal.log("w1");
    metal.repo.write(&metal.file, own.replace("  w1:", "  # w1:") + "  w2: {address: 127.7.3.12, role: worker}\n");
    metal.settle();
    metal.varve(&["status", "mode"]).says("no longer in the inventory: node w1");
    assert_eq!((metal.log("w1"), metal.log("w2")), (before, vec!["apply Auto".into()]));
}

#[test]
fn an_upgrade_stops_for_etcd_a_budget_a_lost_extension_and_a_bad_installer() {
    let metal = Metal::new("stop", 4, 3, 0);
    metal.repo.replace("defaults.yaml", "v1.12.6", "v1.13.8");
    metal.settle();
    metal.set("c1", "extensions", "zfs talos-vmtoolsd");
    metal.apply();
    metal.repo.replace(
        "defaults.yaml",
        "v1.13.8,",
        "v1.13.9, schematic: {extensions: [siderolabs/vmtoolsd-guest-agent]},",
    );
    assert_eq!(metal.apply().cluster("stop")["reason"], "WaitingForApproval");
    metal.set("c3", "fault", "unreachable");
    metal.varve(&["approve", "stop"]).ok().says("runs zfs, which the schematic does not list");
    metal.until_node_says("c1", "etcd would lose quorum");

    metal.set("c1", "fault", "installer");
    metal.set("c3", "fault", "");
    metal.until_node_says("c1", "its installer exited with 1");
    assert!(metal.node("c1")["spec"]["unschedulable"].is_null());

    metal.protect_a_pod("c1");
    metal.set("c1", "fault", "");
    metal.set("c2", "fault", "fallback");
    metal.until_node_says("c1", "a disruption budget keeps Pod/stop/a");
    metal.apply();
    assert_eq!((metal.count("c1", "install"), metal.count("c1", "reboot")), (0, 0));
    metal.allow_disruptions(1);
    metal.until_node_says("c2", "it came back with v1.13.8");
    assert_eq!(["c1", "c2", "c3"].map(|node| metal.count(node, "reboot")), [1, 1, 0]);
    assert!(metal.node("c1")["spec"]["unschedulable"].is_null());
}

#[test]
fn a_config_goes_no_further_than_a_node_that_it_may_have_harmed() {
    let mut metal = Metal::new("harm", 10, 3, 0);
    metal.settle();
    metal.repo.append(&metal.file, "talos: {patches: {p: {machine: {sysctls: {a: b}}}}}\n");
    metal.site.env.push(("VARVE_NODE_SETTLE_TIME", "1h".into()));
    metal.until_node_says("c1", "being watched");
    let sent = |metal: &Metal| ["c1", "c2", "c3"].map(|node| metal.count(node, "apply NoReboot"));
    assert_eq!(sent(&metal), [1, 0, 0]);
    metal.site.env.pop();
    metal.set("c3", "fault", "unreachable");
    metal.until_node_says("c2", "etcd would lose quorum");
    metal.set("c3", "fault", "");
    metal.settle();
    assert_eq!(sent(&metal), [1; 3]);
}

#[test]
fn a_job_that_gets_no_further_gives_up_and_a_replacement_is_not_removed_for_the_old_node() {
    let metal = Metal::new("idle", 11, 1, 1);
    metal.settle();
    metal.set("w1", "fault", "unreachable");
    metal.request("stuck", "action: reboot\nwith: {node: w1}");
    metal.apply_until("it waits", || metal.operation("stuck").to_string().contains("cannot reach"));
    let job = format!("{}/status", metal.server.names("TalosJob", "idle")[0]);
    metal.server.patch("TalosJob", "idle", &job, json!({"status": {"stalled": "2020-01-01T00:00:00Z"}}));
    metal.apply_until("it gives up", || metal.attend("stuck"));
    assert!(metal.message("stuck").ends_with("gave up after 30m"), "{}", metal.message("stuck"));
    metal.varve(&["op", "resolve", "stuck", "--as", "failed"]).ok();

    metal.set("w1", "uuid", "its-replacement");
    metal.set("w1", "fault", "");
    metal.repo.replace(&metal.file, "w1:", "heir:");
    metal.apply();
    assert!(
        metal
            .operate("remove", "action: remove-node\nwith: {node: w1}", "succeeded")
            .contains("not wiped, as heir has its address")
    );
}

#[test]
fn a_reused_address_is_never_wiped_and_a_refusal_quotes_no_value() {
    let metal = Metal::new("pin", 5, 1, 1);
    metal.set("w1", "fault", "config");
    metal.until_node_says("w1", "the simulated fault refuses …");
    let config = metal.varve(&["machineconfig", "pin", "w1", "--reveal"]).ok().out;
    let token = config.lines().find_map(|line| line.trim().strip_prefix("token: ")).unwrap().trim_matches('"');
    assert!(!json!([metal.machine("w1"), metal.record("pin")]).to_string().contains(token));
    metal.set("w1", "fault", "reply");
    metal.apply();
    metal.set("w1", "fault", "");
    metal.settle();

    metal.set("w1", "uuid", "a-stranger");
    assert!(metal.operate("reset", "action: reset", "failed").contains("another machine answers"));
    metal.varve(&["op", "resolve", "reset", "--as", "failed"]).ok();
    assert!(metal.operate("remove", "action: remove-node\nwith: {node: w1}", "succeeded").contains("it was not wiped"));
    assert_eq!(["c1", "w1"].map(|node| metal.count(node, "reset")), [0, 0]);
    assert!(
        metal
            .operate("remove-last", "action: remove-node\nwith: {node: c1}", "failed")
            .contains("the last control plane")
    );
}

#[test]
fn the_other_actions_run_on_the_nodes_that_they_name() {
    let metal = Metal::new("acts", 6, 1, 1);
    let backups = format!(
        "hardening: {{sysctls: {{a: b}}}}\nbackups: {{folder: f, recipients: [{}], etcd: {{every: 1h}}}}\n",
        metal.key.recipient
    );
    metal.repo.append(&metal.file, &backups);
    metal.settle();
    metal.apply_until("a scheduled backup", || {
        metal.server.get("TalosJob", "acts", "acts.etcd-backup")["status"]["state"] == "succeeded"
    });
    metal.repo.replace("defaults.yaml", "v1.12.6", "v1.12.7");
    metal.settle();
    let saved = metal.operate("save", "action: config-backup", "succeeded").replace("saved snapshot ", "");
    run(tool("age", &metal.repo).args(["-d", "-i", "../key", &format!("../backups/f/{saved}")]))
        .ok()
        .says("type: worker");
    let before = [metal.log("c1").len(), metal.log("w1").len()];
    let steps = [
        "etcd-defrag",
        "harden, with: {node: w1}",
        &format!("config-restore, with: {{node: w1, snapshot: {saved}}}"),
        "reboot, with: {node: c1}",
        "rollback, with: {node: w1}",
        "drain, with: {node: w1}",
    ];
    metal.operate(
        "all",
        &format!("steps: [{}]", steps.map(|step| format!("{{action: {step}}}")).join(", ")),
        "succeeded",
    );
    metal.apply();
    assert_eq!(metal.log("c1")[before[0]..], ["defragment", "reboot"]);
    assert_eq!(metal.log("w1")[before[1]..], ["apply NoReboot", "apply NoReboot", "rollback"]);
    assert_eq!(metal.node("w1")["spec"]["unschedulable"], true);
    metal.varve(&["status", "acts"]).says("was rolled back to v1.12.6");

    // What a node runs counts, and not what was released for it.
    metal.repo.replace("defaults.yaml", "v1.12.7", "v1.13.9");
    metal.settle();
    metal.operate("back", "action: rollback\nwith: {node: w1}", "succeeded");
    metal.repo.replace("defaults.yaml", "v1.13.9", "v1.14.0");
    metal.apply().exits(1).says("on nodes.w1, Talos v1.12.6 to v1.14.0 skips a minor version");
}

#[test]
fn snapshots_stream_to_a_real_s3_server_are_verified_and_are_pruned() {
    let metal = Metal::new("keep", 7, 1, 0);
    let s3 = S3::start(&metal.repo);
    metal.repo.append(&metal.file, "backups: {s3: {bucket: backups, credentialsSecret: s3}, etcd: {keep: 1}}\n");
    metal.settle();
    let credentials = json!({"accessKeyID": "id", "secretAccessKey": "s3-key", "region": "r", "endpoint": s3.endpoint});
    metal.server.create("Secret", "keep", "s3", json!({"stringData": credentials}));
    let daemon = metal.daemon(&[]);
    let back_up = |id: &str| {
        let asked = jiff::Timestamp::now().as_second();
        eventually("its key differs from the last", || jiff::Timestamp::now().as_second() > asked);
        metal.request(id, "action: etcd-backup");
        eventually(id, || metal.attend(id));
        metal.message(id).replace("saved snapshot ", "")
    };
    let first = back_up("small");
    assert_eq!(s3.get(&first).map(|bytes| bytes.len()), Some(256 * 1024 + 32), "{first}");
    let peak = daemon.peak_memory_kib();
    metal.set("c1", "snapshotKiB", "204800");
    let second = back_up("large");
    assert!(daemon.peak_memory_kib() - peak < 80 * 1024, "from {peak} to {} KiB", daemon.peak_memory_kib());
    assert!(s3.get(&first).is_none() && s3.get(&second).unwrap().len() > 200 << 20);
    metal.set("c1", "snapshotKiB", "64");
    metal.set("c1", "fault", "snapshot");
    assert_eq!(back_up("damaged"), "the snapshot does not match its checksum");
    assert!(s3.get(&second).is_some());
}

#[test]
fn capi_and_seam_clusters_reach_their_nodes_through_their_own_talosconfigs() {
    let metal = Metal::new("lend", 8, 1, 0);
    metal.settle();
    let talosconfig = json!({"stringData": {"talosconfig": metal.varve(&["talosconfig", "lend"]).ok().out}});
    // No controller runs here, so the test gives the Machine and the Secrets that they would make.
    let mut site = Site::new(Server::bare(), "borrow", 2);
    site.env = metal.env.clone();
    let seam = "layers: {environment: dev, customer: k0, site: s0}\nbackend: seam\nseam: {mode: import, role: tenant, executor: {native: true}}\n\
                nodes: {a: {address: 127.7.8.1, role: controlplane}}\n";
    site.repo.write("clusters/borrow-1.yaml", seam).append("defaults.yaml", "backups: {folder: f}\n");
    site.apply().ok();
    site.server.create("Secret", "borrow-0", "borrow-0-talosconfig", talosconfig.clone());
    site.server.create("Secret", "seam-tenant-borrow-1", "seam-mc-borrow-1-talosconfig", talosconfig);
    let spec = json!({"clusterName": "borrow-0", "bootstrap": {"dataSecretName": "a"}, "infrastructureRef": {"apiGroup": "a.example", "kind": "A", "name": "a"}});
    site.server.create(
        "Machine",
        "borrow-0",
        "m",
        json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}, "spec": spec}),
    );
    site.server.patch(
        "Machine",
        "borrow-0",
        "m/status",
        json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.7.8.1"}]}}),
    );
    site.varve(&["op", "new", "etcd-backup", "--select", "site=s0", "--id", "save"]).ok();
    let roles = json!({"backends": ["capi", "seam"], "talosApi": true});
    run_under(&site, roles, "both are saved", || site.operation("save")["state"] == "succeeded");
    site.varve(&["op", "show", "save"])
        .ok()
        .says("saved snapshot borrow-0/etcd/")
        .says("saved snapshot borrow-1/etcd/");

    // An upgrade goes no further than a backup that fails.
    metal.set("c1", "fault", "snapshot");
    site.repo.append("clusters/borrow-0.yaml", "kubernetes: {version: v1.34.3}\n");
    site.apply().says("does not match its checksum");
    assert_eq!(
        site.server.get("TalosControlPlane", "borrow-0", "borrow-0-control-plane")["spec"]["version"],
        "v1.33.7"
    );
}

#[test]
fn bootstrap_moves_the_records_and_secrets_into_the_new_cluster() {
    let metal = Metal::new("zero", 9, 1, 0);
    metal.set("c1", "fault", "");
    let state = metal.repo.scratch("state");
    run(metal.repo.command().args(["bootstrap", "zero", "--system-namespace", &metal.system, "--dir"]).arg(&state))
        .ok()
        .says("holds its own records");
    assert_eq!(std::fs::read_dir(state).unwrap().count(), 0);
    metal.varve(&["apply"]).ok().says("0 objects written; 1 cluster: 1 inSync");
    assert_eq!(metal.log("c1"), ["apply Auto", "bootstrap"]);

    metal.repo.append("varve.yaml", &format!("secrets: {{recipients: [{}]}}\n", metal.key.recipient));
    metal.repo.write("zero.age", metal.varve(&["secret", "export", "zero"]).ok().out);
    metal.repo.write("../kubeconfig", metal.varve(&["kubeconfig", "zero", "--ttl", "5m"]).ok().out);
    run(tool("kubectl", &metal.repo).args(["config", "view", "--kubeconfig", "../kubeconfig"]))
        .ok()
        .says("https://127.7.9.100:6443");
    metal.server.delete("Secret", "zero", "zero-talos-secrets");
    metal.apply();
    metal.varve(&["status", "zero"]).says("Secret zero-talos-secrets is gone");
    metal.repo.append(&metal.file, "talos: {secretsBundle: {age: zero.age}}\n");
    metal.settle();
    assert_eq!(metal.log("c1").len(), 2);

    // While it is paused, the executor does not put the real date back.
    metal.varve(&["status", "zero"]).omits("expires");
    assert!(metal.server.get("MetalCluster", "zero", "zero")["status"]["certificatesExpire"].is_string());
    metal.repo.append(&metal.file, "paused: true\n");
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(300 * 24);
    metal.server.patch("MetalCluster", "zero", "zero/status", json!({"status": {"certificatesExpire": soon}}));
    metal.apply();
    metal.varve(&["status", "zero"]).says("a certificate authority expires on");
}

#[test]
fn an_add_on_arrives_as_an_inline_manifest_and_follows_git() {
    let metal = Metal::new("inline", 41, 1, 0);
    let manifest =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: inline-cni, namespace: kube-system}, data: {mtu: '1450'}}";
    metal.repo.append("defaults.yaml", &format!("addons: {{cni: {{manifests: {manifest}}}}}\n"));
    metal.settle();
    metal.varve(&["machineconfig", "inline", "c1"]).ok().says("name: varve-addon-cni");

    metal.repo.replace("defaults.yaml", "1450", "9000");
    let mtu = || metal.server.get("ConfigMap", "kube-system", "inline-cni")["data"]["mtu"].take();
    metal.apply_until("the cluster has the new manifest", || mtu() == "9000" && metal.is_settled());
    assert_eq!(metal.count("c1", "reboot"), 0);

    metal.repo.append(
        &metal.file,
        "addons: {dns: {chart: {repository: 'oci://charts.example', name: dns, version: 1.0.0}}}\n",
    );
    metal.varve(&["validate"]).exits(1).says("clusters/inline.yaml:4");
}

#[test]
fn clusters_whose_nodes_never_answer_hold_up_no_other() {
    let metal = Metal::new("apart", 12, 1, 0);
    let _report = metal.reporting();
    // With their addresses taken, the sandbox simulates no node there.
    let silent = [21, 22, 23].map(|host| {
        let nodes = format!("nodes: {{c1: {{address: 127.7.12.{host}, role: controlplane}}}}");
        metal.repo.write(
            &format!("clusters/apart-{host}.yaml"),
            format!("network: {{endpoint: 127.7.12.1{host}}}\n{nodes}\n"),
        );
        let listener = std::net::TcpListener::bind(format!("127.7.12.{host}:50000")).unwrap();
        listener.set_nonblocking(true).unwrap();
        listener
    });
    let _daemon = metal.daemon(&["--interval", "1s"]);
    let mut calls = [None, None, None];
    eventually("it waits on all three at once", || {
        for (listener, call) in silent.iter().zip(&mut calls) {
            *call = listener.accept().ok().map(|(stream, _)| stream).or(call.take());
        }
        calls.iter_mut().all(|call| {
            call.as_mut().is_some_and(|stream| {
                stream.set_nonblocking(true).unwrap();
                std::io::copy(stream, &mut std::io::sink()).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
            })
        })
    });
    eventually("the other is installed", || metal.is_settled());
    assert!(!metal.is_healthy("apart-21"));
}

#[test]
fn a_pause_or_a_cancel_stops_a_job_once_the_node_in_hand_is_done() {
    let metal = Metal::new("halt", 62, 1, 3);
    metal.settle();
    metal.server.create("ServiceAccount", "halt", "default", json!({}));
    // A pod that is slow to go holds the job at its node.
    for node in ["w1", "w2"] {
        let name = metal.told(node, "hostname");
        let spec =
            json!({"nodeName": name, "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]});
        metal.server.create(
            "Pod",
            "halt",
            node,
            json!({"metadata": {"finalizers": ["test.example/slow"]}, "spec": spec}),
        );
    }
    let is_evicted = |pod: &str| metal.server.get("Pod", "halt", pod)["metadata"]["deletionTimestamp"].is_string();
    metal.request("all", "action: reboot");
    let _daemon = metal.daemon(&[]);
    eventually("w1 is being drained", || is_evicted("w1"));

    metal.repo.append(&metal.file, "paused: true\n");
    eventually("it is paused", || metal.reason("halt") == "Paused");
    metal.server.patch("Pod", "halt", "w1", json!({"metadata": {"finalizers": null}}));
    eventually("w1 is done", || metal.operation("all")["targets"]["halt"]["message"] == "w1 is done");
    metal.varve(&["op", "cancel", "all"]).ok();
    eventually("the job knows", || metal.server.list("TalosJob", "halt")[0]["spec"]["stop"] == true);
    assert!(!is_evicted("w2"));

    metal.repo.replace(&metal.file, "paused: true\n", "");
    eventually("it is cancelled", || metal.operation("all")["state"] == "cancelled");
    assert_eq!(metal.message("all"), "stopped after c1, w1");
    assert_eq!(["c1", "w1", "w2", "w3"].map(|node| metal.count(node, "reboot")), [1, 1, 0, 0]);
}
