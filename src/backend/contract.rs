//! What every back end answers. The planner knows no back end by name.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::job::Job;
use super::manifest::Draft;
use super::{Health, Move, Objection, Reading, Rendered, Route, Task};
use crate::diagnostic::Diagnostic;
use crate::inventory::Cluster;
use crate::model::config::Config;
use crate::model::metal::Host;
use crate::model::operation::{Action, Step};
use crate::model::record::{ClusterRecord, Item};
use crate::model::run::StepRun;
use crate::model::secret::{Plaintext, Values};
use crate::model::spec::Spec;
use crate::model::{Effect, Endpoint, Facts, Kind, Live, LiveObject, Object, ObjectId, Release, Scope, Version};
use crate::yaml::Path;

pub trait Backend: Sync {
    // From a spec to objects.

    /// Adds the cluster's objects to the job, or gives up after adding errors.
    fn render(&self, job: &mut Job<'_>) -> Option<()>;

    /// Puts patched and named objects into the API versions that the management cluster serves.
    fn translate(&self, _spec: &Spec, _drafts: &mut [Draft]) {}

    /// What would keep the finished objects from making a working cluster.
    fn check(&self, _cluster: &Cluster, _objects: &[Object]) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Its own settings that cannot change once released, by path.
    fn fixed_settings(&self, spec: &Spec) -> Vec<(String, String)>;

    /// Why it cannot apply the setting at `keys` in `scope`, if it cannot.
    fn unapplied(&self, spec: &Spec, scope: &Scope, keys: &[&str]) -> Option<&'static str>;

    /// The setting that a field of one of its objects is made from, in that object's scope.
    fn setting_behind(&self, kind: &str, keys: &[&str]) -> Option<&'static [&'static str]>;

    /// The kind of the object that stands for the whole cluster.
    fn root_kind(&self) -> Kind;

    // From one release to the next.

    /// What going from one release to the next does to machines.
    fn effects(&self, old: &Release, new: &Release) -> Vec<Effect>;

    /// Whether the object's `spec.version` cannot be put back, once someone has raised it to `from`.
    fn cannot_go_back(&self, id: &ObjectId, from: &Version, to: &Version) -> bool {
        id.is_anchor() && to.minor < from.minor
    }

    /// Changes that it cannot make, beyond those that no back end can.
    fn refusals(&self, _old: &Release, _rendered: &Rendered, _running: &Running) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// What a person should know before going from one release to the next. `new` was made from `rendered`.
    fn warnings(&self, _old: &Release, _new: &Release, _rendered: &Rendered) -> Vec<Diagnostic> {
        Vec::new()
    }

    /// Puts into `new` what the inventory no longer says and stands inside another object, such as a pool that it
    /// left out. Returns the names of such pools.
    fn carry_over(&self, _old: &Release, _new: &mut Release, _spec: &Spec) -> Vec<String> {
        Vec::new()
    }

    /// The pools that [`Self::carry_over`] has kept.
    fn carried(&self, _release: &Release) -> Vec<String> {
        Vec::new()
    }

    /// `old` with the larger sizes of `new`, and nothing else of it.
    fn scaled_up(&self, old: &Release, _new: &Release) -> Release {
        old.clone()
    }

    /// How to upgrade. `running` is what some machines may still run, and `released` what they were last asked to.
    fn route(&self, _running: &Facts, _released: &Facts, _rendered: &Rendered, _config: &Config) -> Route {
        Route::default()
    }

    /// What applying the spec would take from running machines. A person must accept it.
    fn losses(&self, _rendered: &Rendered, _live: &Live) -> Vec<Diagnostic> {
        Vec::new()
    }

    // Reading what is live.

    /// Kinds that it reads beside the release's own, each with its namespace. An empty one means all.
    fn related(&self, _release: &Release) -> Vec<(Kind, String)> {
        Vec::new()
    }

    /// Kinds that its controllers create and that may still use objects of varve's.
    fn dependent_kinds(&self, _release: &Release) -> Vec<Kind> {
        Vec::new()
    }

    fn health(&self, release: &Release, live: &Live) -> Health;

    /// Whether writing `object` changes machines in a way that [`Self::health`] would not show.
    fn needs_confirmation(&self, _object: &Object, _release: &Release, _live: &Live) -> bool {
        false
    }

    /// Whether the machines have taken such an object, as it is live now.
    fn confirmation(&self, _object: &Object, _live: &Live) -> Health {
        Health::Healthy
    }

    /// Whether the reasons that [`Self::health`] gives leave out whatever may quote a secret.
    fn withholds_secrets(&self) -> bool {
        false
    }

    /// Whether its status says which spec it is about. If not, the record notes when a release was first healthy.
    fn reports_generation(&self) -> bool {
        true
    }

    /// The versions that its controllers report.
    fn running(&self, release: &Release, live: &Live) -> Running;

    /// Whether someone else has asked controllers to keep their hands off.
    fn is_paused(&self, _release: &Release, _live: &Live) -> bool {
        false
    }

    /// Whether its controllers and its own tools are expected to write this field of `kind`.
    fn controller_writes(&self, _kind: &str, _keys: &[&str]) -> bool {
        false
    }

    /// Drift that comparing objects does not show, and that applying them would not heal.
    fn mismatches(&self, _seen: &Seen<'_>) -> Vec<Mismatch> {
        Vec::new()
    }

    /// Why part of the cluster cannot be compared, though its objects can.
    fn unseen(&self, _release: &Release, _live: &Live) -> Option<String> {
        None
    }

    fn machines(&self, _release: &Release, _live: &Live) -> Vec<Item> {
        Vec::new()
    }

    /// Newest first.
    fn history(&self, _release: &Release, _live: &Live) -> Vec<Item> {
        Vec::new()
    }

    /// When its own schedule last backed etcd up, as far as it tells.
    fn backed_up(&self, _release: &Release, _live: &Live) -> Option<Timestamp> {
        None
    }

    /// The earliest expiry that it reports.
    fn certificates_expire(&self, _release: &Release, _live: &Live) -> Option<Timestamp> {
        None
    }

    // What writing takes besides the objects.

    /// The values of the release's look-ups, as far as they exist yet.
    fn look_ups(&self, _release: &Release, _live: &Live) -> Values {
        Values::new()
    }

    /// The objects that must not be written yet, and what they wait for.
    fn awaited(&self, _seen: &Seen<'_>) -> Option<(Vec<ObjectId>, String)> {
        None
    }

    fn errand(&self, _seen: &Seen<'_>) -> Option<Errand> {
        None
    }

    // Operations.

    /// The nodes that a step means on this cluster, if the back end can honour it.
    fn accept(&self, step: &Step, spec: &Spec) -> Result<Vec<String>, Objection>;

    /// The kinds that driving an action looks at.
    fn kinds_for(&self, _release: &Release, _action: Action) -> Vec<Kind> {
        Vec::new()
    }

    /// What it notes in `run` is stored before the move is made.
    fn drive(&self, task: &Task<'_>, run: &mut StepRun) -> Move;

    /// The cluster's machines, if varve's own Talos executor serves it.
    fn hosts(&self, _spec: &Spec, _release: &Release, _live: &Live) -> Option<Vec<Host>> {
        None
    }

    /// The Secret with the talosconfig by which that executor reaches them, unless varve has the cluster's secrets.
    fn talosconfig_secret(&self, _cluster: &str) -> Option<String> {
        None
    }

    // Importing.

    /// The kinds that an import starts from.
    fn imported_kinds(&self) -> Vec<Kind> {
        Vec::new()
    }

    /// Whether an object of its root kind is its own. Two back ends may have one such kind.
    fn claims(&self, _root: &LiveObject) -> bool {
        true
    }

    /// Brings one of its manifests to the API version that varve renders. Returns the fields that are lost.
    fn modernise(&self, _manifest: &mut Json) -> Vec<&'static str> {
        Vec::new()
    }

    /// A first spec for the cluster whose root object this is, or why there can be none.
    fn read(&self, _root: &LiveObject, _all: &[LiveObject], _talos: Option<&Version>) -> Result<Reading, String> {
        Err("varve rendered it from an inventory, and cannot read it back".into())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Running {
    /// Where the back end reports one for the whole cluster.
    pub talos: Option<Version>,
    /// Where it reports one for each group of machines.
    pub talos_by_group: BTreeMap<Scope, Version>,
    /// The lowest, where its machines differ.
    pub kubernetes: Option<Version>,
    /// The highest that has joined the control plane, where that is known.
    pub newest_kubernetes: Option<Version>,
    pub endpoint: Option<Endpoint>,
    pub providers: BTreeMap<ObjectId, Version>,
}

/// One release against what is live and on record.
pub struct Seen<'a> {
    pub release: &'a Release,
    pub live: &'a Live,
    pub record: Option<&'a ClusterRecord>,
    pub now: Timestamp,
}

pub struct Mismatch {
    pub object: ObjectId,
    pub path: Path,
    pub desired: Json,
    pub live: Json,
}

/// Work beyond writing the cluster's objects. Once it is done, `marks` go into the record's `errands`.
pub struct Errand {
    pub marks: Vec<(&'static str, String)>,
    pub work: Work,
}

pub enum Work {
    /// Fill an empty Secret. The function is given a source of random lower-case letters and digits.
    Generate(LiveObject, fn(&dyn Fn(usize) -> String) -> Json),
    /// Apply these objects inside the cluster, through the first kubeconfig that works.
    Furnish { kubeconfigs: Vec<Plaintext>, objects: Vec<Json> },
}
