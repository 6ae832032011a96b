//! A folder per system: specs to objects, and how that system shows impact and health.

mod capi;
mod finish;
mod fleet;
mod job;
mod manifest;
mod naming;
pub mod native;
mod oneshot;
mod origin;
mod reading;
mod reuse;
mod schemas;
mod seam;
mod secrets;
mod talos;
mod task;

#[cfg(test)]
mod tests;

pub use fleet::{Fleet, Member, Rendered};
pub use manifest::drop_nulls;
pub use naming::{adoption_key, inputs_hash};
pub use reading::{Counterpart, Reading, secret_in};
pub use schemas::{Schemas, find_definitions, trimmed_definition};
pub use secrets::{AGE_ARMOR, SOPS_MARK, Secret};
pub use task::{Act, Move, Objection, Route, Task};

use crate::diagnostic::Diagnostic;
use crate::model::config::Config;
use crate::model::metal::Host;
use crate::model::operation::{Action, Step};
use crate::model::run::StepRun;
use crate::model::spec::{BackendKind, Spec};
use crate::model::{Effect, Facts, Kind, Live, LiveObject, Object, Release, Scope, Version};
use job::Job;

pub trait Backend: Sync {
    /// Adds the cluster's objects to the job, or gives up after adding errors.
    fn render(&self, job: &mut Job<'_>) -> Option<()>;

    /// Its own settings that cannot change once released, by path.
    fn fixed_settings(&self, spec: &Spec) -> Vec<(String, String)>;

    /// Why it cannot apply the setting at `keys` in `scope`, if it cannot.
    fn unapplied(&self, spec: &Spec, scope: &Scope, keys: &[&str]) -> Option<&'static str>;

    /// The setting that a field of one of its objects is made from, in that object's scope.
    fn setting_behind(&self, kind: &str, keys: &[&str]) -> Option<&'static [&'static str]>;

    /// The kind of the object that stands for the whole cluster.
    fn root_kind(&self) -> Kind;

    /// Kinds that its controllers create and that may still use objects of varve's.
    fn dependent_kinds(&self) -> Vec<Kind>;

    /// What going from one release to the next does to machines.
    fn effects(&self, old: &Release, new: &Release) -> Vec<Effect>;

    fn health(&self, release: &Release, live: &Live) -> Health;

    /// The versions that its controllers report.
    fn running(&self, release: &Release, live: &Live) -> Running;

    /// Whether someone else has asked controllers to keep their hands off.
    fn is_paused(&self, release: &Release, live: &Live) -> bool;

    /// Whether its controllers and its own tools are expected to write this field of `kind`.
    fn controller_writes(&self, kind: &str, keys: &[&str]) -> bool;

    /// `old` with the larger sizes of `new`, and nothing else of it.
    fn scaled_up(&self, old: &Release, _new: &Release) -> Release {
        old.clone()
    }

    /// How to upgrade. `running` is what some machines may still run, and `released` what they were last asked to.
    fn route(&self, running: &Facts, released: &Facts, rendered: &Rendered, config: &Config) -> Route;

    /// What applying the spec would take from running machines. A person must accept it.
    fn losses(&self, _rendered: &Rendered, _live: &Live) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Why part of the cluster cannot be compared, though its objects can.
    fn unseen(&self, _release: &Release, _live: &Live) -> Option<String> {
        None
    }

    /// The cluster's machines, if varve's own Talos executor serves it.
    fn hosts(&self, spec: &Spec, release: &Release, live: &Live) -> Option<Vec<Host>>;

    /// The Secret with the talosconfig by which that executor reaches them, unless varve has the cluster's secrets.
    fn talosconfig_secret(&self, _cluster: &str) -> Option<String> {
        None
    }

    /// The nodes that a step means on this cluster, if the back end can honour it.
    fn accept(&self, step: &Step, spec: &Spec) -> Result<Vec<String>, Objection>;

    /// The kinds that driving an action looks at.
    fn kinds_for(&self, action: Action) -> Vec<Kind>;

    /// What it notes in `run` is stored before the move is made.
    fn drive(&self, task: &Task<'_>, run: &mut StepRun) -> Move;

    /// The kinds that an import starts from.
    fn imported_kinds(&self) -> Vec<Kind>;

    /// Brings one of its manifests to the API version that varve renders. Returns the fields that are lost.
    fn modernise(&self, _manifest: &mut serde_json::Value) -> Vec<&'static str> {
        Vec::new()
    }

    /// A first spec for the cluster whose root object this is, or why there can be none.
    fn read(&self, root: &LiveObject, all: &[LiveObject], talos: Option<&Version>) -> Result<Reading, String>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Progressing(String),
    Failed(String),
}

#[derive(Clone, Debug, Default)]
pub struct Running {
    pub talos: Option<Version>,
    pub kubernetes: Option<Version>,
    pub endpoint: Option<crate::model::Endpoint>,
}

pub fn of(kind: BackendKind) -> &'static dyn Backend {
    match kind {
        BackendKind::Capi => &capi::Capi,
        BackendKind::Seam => &seam::Seam,
        BackendKind::Talos => &talos::Talos,
    }
}

pub fn root(release: &Release) -> Option<&Object> {
    let kind = of(release.facts.backend).root_kind();
    release.objects.iter().find(|object| object.id().is(kind.group(), &kind.kind))
}

pub fn live_root<'a>(release: &Release, live: &'a Live) -> Option<&'a LiveObject> {
    live.find(root(release)?)
}

/// Why the cluster's back end cannot apply the setting at a path of its spec, if it cannot.
pub fn unapplied(spec: &Spec, keys: &[&str]) -> Option<&'static str> {
    let (scope, rest) = Scope::split(keys);
    of(spec.backend).unapplied(spec, &scope, rest)
}
