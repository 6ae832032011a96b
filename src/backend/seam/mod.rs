//! Seam: a `TalosCluster` in `seam-system`, and the rest in the cluster's tenant namespace.

mod impact;
mod import;
mod operate;
mod render;
mod request;
mod upgrade;

use super::{Backend, Health, Job, Move, Objection, Reading, Rendered, Route, Running, Task, live_root};
use crate::model::config::Config;
use crate::model::operation::{Action, Step};
use crate::model::run::StepRun;
use crate::model::spec::Spec;
use crate::model::{Effect, Facts, Kind, Live, LiveObject, Release, Scope, Version};

const PLATFORM_API: &str = "platform.ontai.dev/v1alpha1";
const TROUBLE: [&str; 5] =
    ["Degraded", "PhaseFailed", "KubeconfigUnavailable", "VersionRegressionBlocked", "HumanInterventionRequired"];

pub struct Seam;

impl Backend for Seam {
    fn render(&self, job: &mut Job<'_>) -> Option<()> {
        render::render(job)
    }

    /// Seam has no webhook to refuse these itself.
    fn fixed_settings(&self, spec: &Spec) -> Vec<(&'static str, String)> {
        let settings = spec
            .seam
            .as_ref()
            .map(|seam| [("seam.mode", serde_json::json!(seam.mode)), ("seam.role", serde_json::json!(seam.role))]);
        settings.into_iter().flatten().filter_map(|(path, value)| Some((path, value.as_str()?.to_owned()))).collect()
    }

    fn unapplied(&self, spec: &Spec, scope: &Scope, keys: &[&str]) -> Option<&'static str> {
        match (scope, keys) {
            (_, ["machine" | "infrastructure", ..]) => Some("Seam does not create machines"),
            (Scope::Cluster, ["talos", "version"]) => None,
            (_, ["talos", "version"]) => Some("Seam runs one Talos version in a cluster"),
            (_, ["talos", "configVersion"]) => Some("Seam does not generate machine configs"),
            (_, ["talos", ..]) if spec.nodes.is_empty() => Some("Seam configures only the machines listed in `nodes`"),
            (Scope::Cluster, ["network", "podSubnets" | "serviceSubnets"]) => {
                Some("Seam has no setting for subnets; use a patch")
            }
            (Scope::ControlPlane | Scope::Pool(_), ["replicas" | "autoscale" | "healthCheck" | "remove", ..]) => {
                Some("Seam does not create machines")
            }
            (Scope::Pool(_), ["labels" | "taints", ..]) if spec.nodes.is_empty() => {
                Some("Seam configures only the machines listed in `nodes`")
            }
            _ => None,
        }
    }

    fn setting_behind(&self, kind: &str, keys: &[&str]) -> Option<&'static [&'static str]> {
        Some(match (kind, keys) {
            ("TalosCluster", ["spec", "mode"]) => &["seam", "mode"],
            ("TalosCluster", ["spec", "role"]) => &["seam", "role"],
            (_, ["spec", "talosVersion"]) => &["talos", "version"],
            (_, ["spec", "kubernetesVersion"]) => &["kubernetes", "version"],
            (_, ["spec", "clusterEndpoint"]) => &["network", "endpoint"],
            ("HardeningProfile", ["spec", ..]) | (_, ["spec", "hardeningProfileRef", ..]) => &["hardening"],
            _ => return None,
        })
    }

    fn root_kind(&self) -> Kind {
        Kind::new("seam.ontai.dev/v1alpha1", "TalosCluster")
    }

    fn dependent_kinds(&self) -> Vec<Kind> {
        vec![Kind::new(PLATFORM_API, "NodeMaintenance")]
    }

    fn effects(&self, old: &Release, new: &Release) -> Vec<Effect> {
        impact::effects(old, new)
    }

    fn health(&self, release: &Release, live: &Live) -> Health {
        let Some(cluster) = live_root(release, live) else {
            return Health::Progressing("the TalosCluster does not exist yet".into());
        };
        let ready = cluster.condition_is("Ready", "True");
        // `Degraded` stays set after a retry succeeds.
        let trouble =
            TROUBLE.into_iter().find(|name| cluster.condition_is(name, "True") && !(ready && *name == "Degraded"));
        match trouble.and_then(|name| cluster.condition(name).map(|condition| (name, condition))) {
            Some((name, condition)) => {
                Health::Failed(format!("{name}: {}", condition["message"].as_str().unwrap_or_default()))
            }
            None if ready && cluster.is_observed() => Health::Healthy,
            None => Health::Progressing("Seam has not reported the TalosCluster ready yet".into()),
        }
    }

    fn running(&self, release: &Release, live: &Live) -> Running {
        let talos = live_root(release, live)
            .and_then(|cluster| cluster["status"]["observedTalosVersion"].as_str()?.parse().ok());
        Running { talos, ..Running::default() }
    }

    fn is_paused(&self, _: &Release, _: &Live) -> bool {
        false
    }

    fn route(&self, running: &Facts, _: &Facts, rendered: &Rendered, config: &Config) -> Route {
        upgrade::route(running, rendered, config)
    }

    fn accept(&self, step: &Step, spec: &Spec) -> Result<Vec<String>, Objection> {
        operate::accept(step, spec)
    }

    fn kinds_for(&self, action: Action) -> Vec<Kind> {
        operate::kinds(action)
    }

    fn drive(&self, task: &Task<'_>, run: &mut StepRun) -> Move {
        operate::drive(task, run)
    }

    fn imported_kinds(&self) -> Vec<Kind> {
        let own = import::STANDING.into_iter().chain(["MachineConfig"]).map(|kind| Kind::new(PLATFORM_API, kind));
        own.chain([self.root_kind()]).collect()
    }

    fn read(&self, root: &LiveObject, all: &[LiveObject], talos: Option<&Version>) -> Result<Reading, String> {
        import::read(root, all, talos)
    }

    fn controller_writes(&self, _: &str, keys: &[&str]) -> bool {
        matches!(keys, ["spec", "lineage", ..])
    }
}
