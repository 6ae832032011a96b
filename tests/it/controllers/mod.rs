//! `varve run` against Cluster API's real controllers. `make test-controllers` runs these.
//!
//! The Talos and Proxmox providers and the nodes are simulated, in tests/controllers/simulated.

mod adoption;
mod health;
mod lifecycle;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Background, Repo, Server, Site};

const PATIENCE: Duration = Duration::from_secs(420);

/// The inventory that `varve init` writes, under a daemon that follows its commits.
struct Lab {
    site: Site,
    _daemon: Background,
}

impl std::ops::Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

/// A commit, and how many machines its preview said that each cluster would lose.
struct Pushed {
    commit: String,
    previewed: BTreeMap<String, u64>,
    before: BTreeMap<String, BTreeSet<String>>,
}

impl Lab {
    /// It has no cluster yet.
    fn new(name: &str) -> Self {
        let site = Site::of(Server::with_cluster_api(), name, Repo::empty());
        site.repo.varve(&["init"]).ok();
        site.repo
            .replace("providers/proxmox.yaml", "{v1.12.6: 9000}", "{v1.12.6: 9000, v1.13.9: 9001}")
            .replace("clusters/first.yaml", "subnet: 192.0.2", "subnet: 127.30.0")
            .replace("clusters/first.yaml", "192.0.2.10", "127.30.0.10");
        site.repo.write("starter.txt", site.repo.read("clusters/first.yaml")).remove("clusters/first.yaml").commit();
        Self { _daemon: site.daemon(&["--rev", "main", "--interval", "2s"]), site }
    }

    /// With the starter's cluster under this name, with one worker and these settings, committed.
    fn with_cluster(name: &str, settings: &str) -> Self {
        let lab = Self::new(name);
        lab.repo.replace("defaults.yaml", "general: {replicas: 2}", "general: {replicas: 1}");
        lab.add(name, settings);
        lab.repo.commit();
        lab
    }

    /// The same, once it is healthy.
    fn running(name: &str, settings: &str) -> Self {
        let lab = Self::with_cluster(name, settings);
        lab.until_healthy(name);
        lab
    }

    fn add(&self, name: &str, settings: &str) {
        self.repo.write(&format!("clusters/{name}.yaml"), self.repo.read("starter.txt") + settings);
    }

    fn machines(&self, cluster: &str) -> BTreeSet<String> {
        self.server.names("Machine", cluster).into_iter().collect()
    }

    fn condition(&self, cluster: &str, name: &str) -> Value {
        let conditions = self.record(cluster)["conditions"].as_array().cloned().unwrap_or_default();
        conditions.into_iter().find(|condition| condition["type"] == name).unwrap_or_default()
    }

    #[track_caller]
    fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            assert!(Instant::now() < deadline, "gave up waiting until {what}:\n{}", self.varve(&["status"]).out);
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    #[track_caller]
    fn until_healthy(&self, cluster: &str) {
        self.until(&format!("{cluster} is healthy"), || self.is_healthy(cluster));
    }

    /// Returns the reason of the `Healthy` condition.
    #[track_caller]
    fn until_health_says(&self, cluster: &str, text: &str) -> Value {
        let mut health = Value::Null;
        self.until(&format!("the health of {cluster} says {text:?}"), || {
            health = self.condition(cluster, "Healthy");
            health["message"].as_str().is_some_and(|message| message.contains(text))
        });
        health["reason"].take()
    }

    /// Previews the work tree, and commits it.
    fn push(&self) -> Pushed {
        let report = self.repo.preview().ok().json();
        let name = |cluster: &Value| cluster["name"].as_str().unwrap().to_owned();
        let clusters = report["clusters"].as_array().unwrap();
        Pushed {
            previewed: clusters.iter().map(|cluster| (name(cluster), cluster["machines"].as_u64().unwrap())).collect(),
            before: clusters.iter().map(|cluster| (name(cluster), self.machines(&name(cluster)))).collect(),
            commit: self.repo.commit(),
        }
    }

    fn has_finished(&self, cluster: &str, pushed: &Pushed) -> bool {
        self.record(cluster)["released"]["commit"] == pushed.commit && self.is_healthy(cluster)
    }

    /// Waits for the commit to be rolled out. The machines that then are gone must be as many as its preview said.
    #[track_caller]
    fn finish(&self, pushed: &Pushed, expected: &[(&str, u64)]) {
        let mut gone = BTreeMap::new();
        for (cluster, before) in &pushed.before {
            self.until(&format!("{cluster} has finished"), || self.has_finished(cluster, pushed));
            gone.insert(cluster.clone(), before.difference(&self.machines(cluster)).count() as u64);
        }
        assert_eq!(gone, pushed.previewed, "what happened is not what the preview said");
        assert_eq!(gone, expected.iter().map(|(cluster, machines)| (cluster.to_string(), *machines)).collect());
    }

    #[track_caller]
    fn roll_out(&self, expected: &[(&str, u64)]) {
        self.finish(&self.push(), expected);
    }
}

fn holds(object: &Value, condition: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|found| found["type"] == condition && found["status"] == "True")
}
