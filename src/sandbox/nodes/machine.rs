//! One simulated machine: its disk, its boots, and the programs that its config starts. Nothing in it is instant.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value as Json;

use super::config::{COMPONENTS, Loaded};
use crate::model::{Minor, Version, digest};
use crate::talos::pki;

const BOOT_MEDIUM: &str = "v1.12.6";
pub const VOLUMES: [&str; 2] = ["STATE", "EPHEMERAL"];

#[derive(Clone, PartialEq)]
pub struct Image {
    pub version: Version,
    pub schematic: String,
    pub platform: String,
}

impl Image {
    pub fn parse(reference: &str) -> Option<Self> {
        let (name, tag) = reference.rsplit_once(':')?;
        let platform =
            name.split('/').find_map(|part| part.split_once("-installer")).map_or("metal", |(platform, _)| platform);
        Some(Self {
            version: tag.parse().ok()?,
            schematic: name.rsplit('/').next().filter(|id| id.len() == 64).unwrap_or_default().into(),
            platform: platform.into(),
        })
    }
}

pub enum Install {
    /// Without an image, it is going to fail.
    Running { until: Instant, image: Option<Image> },
    /// Only Talos 1.14 stays up after that.
    Failed,
}

#[derive(Default)]
pub struct Machine {
    /// The address that DHCP gives it, which is also its ConfigMap's name.
    pub name: String,
    /// That ConfigMap's data.
    pub settings: Json,
    pace: Duration,
    /// What is on its disk.
    pub image: Option<Image>,
    pub previous: Option<Image>,
    /// Takes effect at the next boot.
    pub next_image: Option<Image>,
    pub install: Option<Install>,
    /// Whether each volume is encrypted, once it has been formatted.
    pub volumes: BTreeMap<&'static str, bool>,
    /// Made anew with STATE. Its default hostname comes from this.
    identity: String,
    pub config: Option<Loaded>,
    /// What it boots with.
    pub saved: Option<Loaded>,
    /// When it goes back, and to what.
    pub trial: Option<(Instant, Option<Loaded>)>,
    /// What etcd was started with.
    booted: Option<Loaded>,
    /// What the kubelet and the static pods run with, which lags.
    pub running: Option<Loaded>,
    lags_until: Option<Instant>,
    restarting: BTreeMap<&'static str, Instant>,
    pub kubelet_starts: i64,
    pub boot_id: String,
    pub booted_at: Option<Instant>,
    down_until: Option<Instant>,
    /// The etcd member whose data it has.
    pub member: Option<u64>,
    /// When etcd will have written its first data. A reboot forgets it.
    pub bootstrap: Option<Instant>,
    /// It left etcd, and does not join again before it is wiped.
    pub has_left: bool,
    pub uploaded: bool,
    pub is_registered: bool,
    pub log: Vec<String>,
}

pub fn new_id() -> String {
    digest(&pki::random::<16>(), 32)
}

impl Machine {
    pub fn new(name: &str, pace: Duration) -> Self {
        Self { name: name.into(), pace, identity: new_id(), boot_id: new_id(), ..Self::default() }
    }

    pub fn setting(&self, key: &str) -> &str {
        self.settings[key].as_str().unwrap_or_default()
    }

    pub fn setting_or<'a>(&'a self, key: &str, default: &'a str) -> &'a str {
        Some(self.setting(key)).filter(|value| !value.is_empty()).unwrap_or(default)
    }

    pub fn has_fault(&self, fault: &str) -> bool {
        self.setting("fault").split_whitespace().any(|own| own == fault)
    }

    pub fn platform(&self) -> &str {
        self.setting_or("platform", "metal")
    }

    pub fn disks(&self) -> impl Iterator<Item = &str> {
        self.setting_or("disks", "/dev/sda").split_whitespace()
    }

    pub fn is_up(&self) -> bool {
        // Another platform's installer takes away its source of addresses.
        let is_stranded = self.image.as_ref().is_some_and(|image| image.platform != self.platform());
        self.down_until.is_none() && !self.has_fault("unreachable") && !is_stranded
    }

    pub fn address(&self) -> String {
        self.config.as_ref().and_then(Loaded::static_address).unwrap_or_else(|| self.name.clone())
    }

    pub fn answers_at(&self, address: &str) -> bool {
        self.is_up() && self.address() == address && !self.config.as_ref().is_some_and(Loaded::blocks_the_api)
    }

    /// What etcd and the kubelet advertise is on another network than the one that is dialled.
    pub fn internal_address(&self) -> String {
        self.address().replacen("127.", "10.", 1)
    }

    pub fn hostname(&self) -> String {
        match self.config.as_ref().map_or("", Loaded::hostname) {
            "" => format!("talos-{}-{}", &self.identity[..3], &self.identity[3..6]),
            given => given.into(),
        }
    }

    pub fn version(&self) -> String {
        self.image
            .as_ref()
            .map_or_else(|| self.setting_or("boot", BOOT_MEDIUM).into(), |image| image.version.to_string())
    }

    pub fn minor(&self) -> Minor {
        self.version().parse::<Version>().map_or(Minor::v1(12), |version| version.minor)
    }

    pub fn is_control_plane(&self) -> bool {
        self.config.as_ref().is_some_and(Loaded::is_control_plane)
    }

    pub fn cluster(&self) -> &str {
        self.config.as_ref().and_then(|config| config.at("/machine/token").as_str()).unwrap_or_default()
    }

    /// A volume that was formatted in another way than its config says cannot be opened.
    pub fn is_stuck_booting(&self) -> bool {
        self.booted.as_ref().is_some_and(|config| {
            self.volumes.iter().any(|(name, is_encrypted)| config.encrypts(name) != *is_encrypted)
        })
    }

    pub fn runs_services(&self) -> bool {
        self.is_up() && self.booted.is_some() && !self.is_stuck_booting()
    }

    pub fn runs_etcd(&self) -> bool {
        self.runs_services()
            && self.member.is_some()
            && !self.has_fault("etcd")
            && !self.booted.as_ref().is_some_and(|config| config.crashes("etcd"))
    }

    pub fn is_healthy(&self, component: &str) -> bool {
        let works = self.running.as_ref().is_some_and(|config| !config.crashes(component));
        works && self.runs_services() && !self.restarting.contains_key(component) && !self.has_fault(component)
    }

    /// Its config keeps a part of the control plane from running.
    pub fn is_broken(&self) -> bool {
        let crashes = |config: &Loaded| COMPONENTS.iter().any(|(component, ..)| config.crashes(component));
        let has_no_etcd = self.booted.as_ref().is_some_and(|config| config.crashes("etcd"));
        self.is_control_plane()
            && (has_no_etcd || self.running.as_ref().is_some_and(crashes) || self.is_stuck_booting())
    }

    pub fn put_in_force(&mut self, config: Option<Loaded>) {
        self.config = config;
        self.lags_until = Some(Instant::now() + self.pace * 2);
    }

    /// `image` is absent if it cannot be pulled. Talos on a disk runs no installer.
    pub fn take_first_config(&mut self, config: Loaded, image: Option<Image>) {
        let has_disk = config.install_disk().is_none_or(|wanted| self.disks().any(|disk| disk == wanted));
        self.saved = Some(config.clone());
        self.config = Some(config);
        if self.image.is_some() {
            return self.reboot();
        }
        let until = Instant::now() + self.pace * 3;
        self.install = Some(Install::Running { until, image: image.filter(|_| has_disk) });
        if self.minor() < Minor::v1(13) {
            self.down_until = Some(until + self.pace);
        }
    }

    pub fn reboot(&mut self) {
        self.down_until = Some(Instant::now() + self.pace * if self.has_fault("slow") { 15 } else { 1 });
    }

    pub fn wipe(&mut self, labels: &[&str]) {
        self.volumes.retain(|name, _| !labels.contains(name));
        self.member = None;
        self.has_left = false;
        if labels.contains(&"STATE") {
            self.saved = None;
            self.identity = new_id();
            self.is_registered = false;
        }
        self.reboot();
    }

    fn finish_install(&mut self, image: Option<Image>) {
        self.image = image;
        if self.image.is_none() {
            self.log.push("install failed".into());
            self.saved = None;
            if self.minor() >= Minor::v1(14) {
                self.install = Some(Install::Failed);
                return;
            }
        }
        self.reboot();
    }

    fn boot(&mut self, now: Instant) {
        self.down_until = None;
        self.boot_id = new_id();
        self.booted_at = Some(now);
        self.install = None;
        self.trial = None;
        self.bootstrap = None;
        if let Some(image) = self.next_image.take()
            && !self.has_fault("fallback")
        {
            self.previous = self.image.replace(image);
        }
        self.config = self.saved.clone();
        self.booted = self.saved.clone();
        self.running = None;
        if let Some(config) = &self.saved {
            for name in VOLUMES {
                self.volumes.entry(name).or_insert(config.encrypts(name));
            }
        }
        self.restart_components(now);
    }

    fn restart_components(&mut self, now: Instant) {
        for (component, ..) in COMPONENTS {
            let inputs = |config: &Option<Loaded>| config.as_ref().map(|config| config.inputs(component));
            if inputs(&self.running) != inputs(&self.config) {
                self.restarting.insert(component, now + self.pace);
                self.kubelet_starts += i64::from(component == "kubelet");
            }
        }
        self.running = self.config.clone();
    }

    pub fn tick(&mut self, now: Instant) {
        if let Some(Install::Running { image, .. }) =
            self.install.take_if(|install| matches!(install, Install::Running { until, .. } if *until <= now))
        {
            self.finish_install(image);
        }
        if self.down_until.is_some_and(|time| time <= now) {
            self.boot(now);
        }
        if let Some((_, earlier)) = self.trial.take_if(|(until, _)| *until <= now) {
            self.log.push("undo".into());
            self.put_in_force(earlier);
        }
        if self.lags_until.take_if(|time| *time <= now).is_some() {
            self.restart_components(now);
        }
        self.restarting.retain(|_, until| *until > now);
    }
}
