//! Seeded random histories on simulated nodes, with the real daemon: kills, dead and slow nodes, bad patches and lost
//! replies. The seed fixes what happens and in which order, but not how far the daemon has got each time.

use std::cell::Cell;

use crate::support::{Background, Metal, eventually};

const NODES: [&str; 4] = ["c1", "c2", "c3", "w1"];
const STEPS: usize = 6;
const PATCHES: [&str; 8] = [
    "null",
    "{machine: {sysctls: {a: b}}}",
    "{machine: {env: {A: b}}}",
    "{cluster: {apiServer: {extraArgs: {no-such-flag: x}}}}",
    "{machine: {kubelet: {extraArgs: {no-such-flag: x}}}}",
    "{cluster: {etcd: {extraArgs: {no-such-flag: x}}}}",
    "{machine: {env: {A: c}}, cluster: {scheduler: {extraArgs: {no-such-flag: x}}}}",
    "{machine: {kubelet: {extraArg: x}}}",
];

struct History {
    metal: Metal,
    random: fastrand::Rng,
    daemon: Option<Background>,
    own: String,
}

impl History {
    fn kill(&mut self) {
        self.daemon = None;
        if !self.metal.server.get("Lease", &self.metal.system, "varve").is_null() {
            self.metal.server.delete("Lease", &self.metal.system, "varve");
        }
    }

    fn commit_patch(&self, patch: &str) {
        self.metal
            .repo
            .write(&self.metal.file, format!("{}controlPlane: {{talos: {{patches: {{p: {patch}}}}}}}\n", self.own));
    }

    /// At most one node has a fault. It comes while no daemon runs, since a node can die just after any check.
    fn move_fault(&mut self) -> String {
        self.kill();
        let (faulty, fault) =
            (self.random.choice(NODES).unwrap(), self.random.choice(["unreachable", "slow", "lost", "lost"]).unwrap());
        for node in NODES {
            self.metal.set(node, "fault", if node == faulty { fault } else { "" });
        }
        format!("{faulty} is {fault}")
    }

    fn step(&mut self) -> String {
        let mut what = if self.random.bool() { self.move_fault() } else { String::new() };
        if self.random.u8(..5) == 0 {
            let version = format!("v1.12.{}", self.random.u8(6..9));
            self.own = format!("{}talos: {{version: {version}}}\n", self.own.split("talos:").next().unwrap());
            what += &format!("; Talos {version}");
        }
        let patch = self.random.choice(PATCHES).unwrap();
        self.commit_patch(patch);
        self.metal.repo.commit();
        if self.random.bool() {
            self.kill();
            what += "; a kill";
        }
        format!("{what}; {patch}")
    }

    /// Runs the daemon with the last commit, and waives the cluster's health, as an impatient person would.
    fn run_until(&mut self, what: &str, holds: impl Fn(&Metal) -> bool) {
        let metal = &self.metal;
        let _report = metal.reporting();
        let head = metal.repo.git(&["rev-parse", "HEAD"]).trim().to_owned();
        self.daemon.get_or_insert_with(|| metal.daemon(&["--rev", "main", "--interval", "1s"]));
        eventually(what, || {
            if metal.reason(metal.name) == "Degraded" {
                metal.varve(&["approve", metal.name, "--waive", "health", "--reason", "go on"]);
            }
            metal.fleet()["fetched"]["commit"] == head && holds(metal)
        });
    }
}

fn entries(metal: &Metal) -> Vec<String> {
    NODES.iter().flat_map(|node| metal.log(node).into_iter().map(move |entry| format!("{node}: {entry}"))).collect()
}

fn run_history(seed: u64) -> usize {
    let metal = Metal::new(format!("history-{seed}").leak(), 150 + (seed % 100) as u8, 3, 1);
    metal.settle();
    let own = metal.repo.read(&metal.file);
    let mut history = History { metal, random: fastrand::Rng::with_seed(seed), daemon: None, own };
    for _ in 0..STEPS {
        println!("seed {seed}: {}", history.step());
        // Until some more has been done to the nodes, or it has been looked for often enough.
        let (goal, looks) = (entries(&history.metal).len() + history.random.usize(1..8), Cell::new(0));
        history.run_until("it has gone on or is stuck", |metal| {
            entries(metal).len() >= goal || looks.replace(looks.get() + 1) > 12
        });
    }
    for node in NODES {
        history.metal.set(node, "fault", "");
    }
    history.commit_patch("null");
    history.metal.repo.commit();
    history.run_until("it is whole again", |metal| {
        metal.is_settled() && metal.fleet()["applied"]["commit"] == metal.fleet()["fetched"]["commit"]
    });
    let all = entries(&history.metal);
    assert!(
        !all.iter().any(|entry| entry.contains("QUORUM LOST") || entry.contains("ANOTHER CONTROL PLANE")),
        "seed {seed}: {all:#?}"
    );
    println!("seed {seed}: {all:?}");
    all.iter().filter(|entry| entry.ends_with("broken")).count()
}

#[test]
fn no_history_loses_quorum_or_breaks_a_second_control_plane() {
    let number = |name: &str, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (first, count) = (number("VARVE_FIRST_SEED", 0), number("VARVE_METAL_HISTORIES", 2));
    let broken: usize = (first..first + count).map(run_history).sum();
    println!("{count} histories, in which {broken} control planes were broken and mended");
}
