//! The simulated machines and their etcd clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value as Json;

use crate::machineconfig::Config;
use crate::model::{Minor, Version, digest};
use crate::talos::pki::{self, Pair};

#[derive(Clone, PartialEq)]
pub struct Image {
    pub version: Version,
    pub schematic: String,
}

impl Image {
    pub fn parse(reference: &str) -> Option<Self> {
        let (name, tag) = reference.rsplit_once(':')?;
        Some(Self {
            version: tag.parse().ok()?,
            schematic: name.rsplit('/').next().filter(|id| id.len() == 64).unwrap_or_default().into(),
        })
    }
}

#[derive(Default)]
pub struct Machine {
    /// From its ConfigMap: `fault`, `uuid`, `extensions` and `snapshotKiB`.
    pub settings: Json,
    pub image: Option<Image>,
    pub previous: Option<Image>,
    /// Takes effect at the next boot.
    pub next_image: Option<Image>,
    pub config: Option<String>,
    pub staged: Option<String>,
    /// Its main document.
    pub main: Json,
    pub boot_id: String,
    pub down_until: Option<Instant>,
    pub has_etcd_data: bool,
    /// It left etcd, and does not join again before it is wiped.
    pub has_left: bool,
    pub uploaded: bool,
    pub log: Vec<String>,
}

impl Machine {
    pub fn setting(&self, key: &str) -> &str {
        self.settings[key].as_str().unwrap_or_default()
    }

    pub fn has_fault(&self, fault: &str) -> bool {
        self.setting("fault") == fault
    }

    pub fn is_up(&self) -> bool {
        self.down_until.is_none() && !self.has_fault("unreachable")
    }

    pub fn is_control_plane(&self) -> bool {
        self.main["machine"]["type"] == "controlplane"
    }

    pub fn cluster(&self) -> &str {
        self.main["machine"]["token"].as_str().unwrap_or_default()
    }

    pub fn minor(&self) -> Minor {
        self.image.as_ref().map_or(Minor::v1(12), |image| image.version.minor)
    }

    pub fn configure(&mut self, text: Option<String>) {
        self.main = text
            .as_deref()
            .and_then(|text| Config::parse(text).ok())
            .map(|config| config.document(""))
            .unwrap_or_default();
        self.config = text;
    }

    /// The image that its config gives a Kubernetes component.
    pub fn component(&self, name: &str) -> Option<&str> {
        let words = self.config.as_deref()?.split_whitespace().map(|word| word.trim_matches('"'));
        words.into_iter().find(|word| word.contains(&format!("/{name}:v")))
    }

    pub fn config_version(&self, component: &str) -> String {
        u32::from_str_radix(&digest(&self.component(component), 6), 16).unwrap_or_default().to_string()
    }
}

pub struct Rack {
    pub pace: Duration,
    pub kubeconfig: Vec<u8>,
    pub nodes: BTreeMap<String, Machine>,
    /// The addresses of each cluster's etcd members.
    pub etcd: BTreeMap<String, BTreeSet<String>>,
    /// The keys that control planes have shown, by certificate. They stand in for trustd, which signs for workers.
    pub authorities: BTreeMap<String, Pair>,
}

pub fn new_id() -> String {
    digest(&pki::random::<16>(), 32)
}

impl Rack {
    pub fn new(pace: Duration, kubeconfig: Vec<u8>) -> Self {
        Self { pace, kubeconfig, nodes: BTreeMap::new(), etcd: BTreeMap::new(), authorities: BTreeMap::new() }
    }

    /// Says whether the machine is new.
    pub fn describe(&mut self, address: &str, settings: &Json) -> bool {
        let is_new = !self.nodes.contains_key(address);
        self.nodes
            .entry(address.into())
            .or_insert_with(|| Machine { boot_id: new_id(), ..Machine::default() })
            .settings = settings.clone();
        is_new
    }

    pub fn node(&mut self, address: &str) -> &mut Machine {
        self.nodes.entry(address.into()).or_default()
    }

    pub fn members(&self, address: &str) -> BTreeSet<String> {
        self.etcd.get(self.nodes[address].cluster()).cloned().unwrap_or_default()
    }

    fn runs_etcd(&self, address: &str) -> bool {
        let node = &self.nodes[address];
        node.is_up() && node.has_etcd_data && !node.has_fault("etcd")
    }

    pub fn has_quorum(&self, address: &str) -> bool {
        let members = self.members(address);
        members.iter().filter(|member| self.runs_etcd(member)).count() > members.len() / 2
    }

    pub fn is_healthy_member(&self, address: &str) -> bool {
        self.runs_etcd(address) && self.members(address).contains(address) && self.has_quorum(address)
    }

    /// Does something to a node, and notes it, and whether that cost etcd its quorum.
    pub fn perform(&mut self, address: &str, what: &str, action: impl FnOnce(&mut Self)) {
        let (members, had_quorum) = (self.members(address), self.has_quorum(address));
        action(self);
        let is_lost = had_quorum && members.len() > 1 && !members.iter().any(|member| self.has_quorum(member));
        self.node(address).log.push(format!("{what}{}", if is_lost { ", QUORUM LOST" } else { "" }));
    }

    pub fn reboot(&mut self, address: &str) {
        self.node(address).down_until = Some(Instant::now() + self.pace);
    }

    /// Boots what is due, and lets control planes join their etcd.
    pub fn tick(&mut self) {
        for node in self.nodes.values_mut().filter(|node| node.down_until.is_some_and(|time| time <= Instant::now())) {
            node.down_until = None;
            node.boot_id = new_id();
            if let Some(image) = node.next_image.take()
                && !node.has_fault("fallback")
            {
                node.previous = node.image.replace(image);
            }
            if let Some(text) = node.staged.take() {
                node.configure(Some(text));
            }
        }
        let waiting = self
            .nodes
            .iter()
            .filter(|(_, node)| node.is_up() && node.is_control_plane() && !node.has_etcd_data && !node.has_left);
        for address in waiting.map(|(address, _)| address.clone()).collect::<Vec<_>>() {
            if self.has_quorum(&address) && !self.members(&address).contains(&address) {
                self.node(&address).has_etcd_data = true;
                self.etcd.entry(self.nodes[&address].cluster().into()).or_default().insert(address);
            }
        }
    }
}
