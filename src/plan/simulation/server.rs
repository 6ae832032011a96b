//! A simulated API server: versions, generations, finalizers, and a plain form of server-side apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::model::record::Stored;
use crate::model::{CLUSTER_LABEL, Kind, Listing, Live, LiveObject, ObjectId};

#[derive(Clone, Default)]
pub struct Server {
    pub live: Live,
    pub stored: Stored,
    last_applied: BTreeMap<ObjectId, Arc<Json>>,
    version: u64,
}

/// A merge patch that takes away what `old` has and `new` lacks.
fn removals(old: &Json, new: &Json) -> Json {
    let fields = old.as_object().into_iter().flatten();
    let removal = |(key, was): (&String, &Json)| match &new[key] {
        Json::Null => Some((key.clone(), Json::Null)),
        is if was.is_object() => Some((key.clone(), removals(was, is))),
        _ => None,
    };
    Json::Object(fields.filter_map(removal).collect())
}

fn fields_of(value: &Json) -> Json {
    let fields = value.as_object().into_iter().flatten();
    Json::Object(fields.map(|(key, child)| (format!("f:{key}"), fields_of(child))).collect())
}

impl Server {
    /// Every kind is served, but for the one that Seam's executor would need a resource of.
    pub fn list(&mut self, kinds: impl IntoIterator<Item = Kind>) -> Live {
        for kind in kinds {
            let empty = Listing::Listed { namespaced: true, objects: Arc::default() };
            let listing = if kind.kind == "RunnerConfig" { Listing::NotInstalled } else { empty };
            self.live.0.entry(kind).or_insert(listing);
        }
        self.live.clone()
    }

    pub fn all(&self, kind: &str) -> Vec<LiveObject> {
        let kinds = self.live.0.keys().filter(|known| known.kind == kind);
        kinds.flat_map(|kind| self.live.all(kind).cloned()).collect()
    }

    pub fn of_cluster(&self, kind: &str, cluster: &str) -> Vec<LiveObject> {
        let mut objects = self.all(kind);
        objects.retain(|object| object.label(CLUSTER_LABEL) == Some(cluster));
        objects
    }

    pub fn current(&self, object: &Json) -> Option<LiveObject> {
        self.live.get(&Kind::of(object), &ObjectId::of(object)).cloned()
    }

    /// As varve's field manager.
    pub fn apply(&mut self, body: &Json) -> LiveObject {
        let last = self.last_applied.insert(ObjectId::of(body), Arc::new(body.clone()));
        let mut object = self.current(body).as_deref().cloned().unwrap_or_default();
        if let Some(last) = last {
            json_patch::merge(&mut object, &removals(&last, body));
        }
        json_patch::merge(&mut object, body);
        let manager =
            json!({"manager": "varve", "operation": "Apply", "fieldsV1": {"f:spec": fields_of(&body["spec"])}});
        object["metadata"]["managedFields"] = json!([manager]);
        // Its controller adds this before it makes any machine.
        if object["kind"] == "MachineDeployment" {
            object["metadata"]["finalizers"] = json!(["cluster.x-k8s.io/machinedeployment"]);
        }
        self.put(object)
    }

    /// Creates the object, or replaces all of it.
    pub fn put(&mut self, mut object: Json) -> LiveObject {
        let old = self.current(&object);
        if let Some(old) = &old {
            for key in ["uid", "generation", "resourceVersion"] {
                object["metadata"][key] = old["metadata"][key].clone();
            }
            if **old == object {
                return old.clone();
            }
        }
        self.version += 1;
        let generation = object["metadata"]["generation"].as_u64().unwrap_or(0);
        if old.as_ref().is_none_or(|old| old["spec"] != object["spec"]) {
            object["metadata"]["generation"] = json!(generation + 1);
        }
        if old.is_none() {
            object["metadata"]["uid"] = json!(self.version.to_string());
        }
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let object = LiveObject::from(object);
        self.live.insert(object.clone());
        object
    }

    /// A merge patch on the object that `target` names, if that is there.
    pub fn edit(&mut self, target: &Json, patch: &Json) {
        let Some(found) = self.current(target) else { return };
        let mut edited = Json::clone(&found);
        json_patch::merge(&mut edited, patch);
        // varve no longer owns what someone else has set.
        for (key, _) in patch["spec"].as_object().into_iter().flatten() {
            let owned = &mut edited["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"];
            json_patch::merge(owned, &json!({format!("f:{key}"): null}));
        }
        let edited = self.put(edited);
        if edited.is_terminating()
            && edited["metadata"]["finalizers"][0].is_null()
            && let Some(Listing::Listed { objects, .. }) = self.live.0.get_mut(&Kind::of(target))
        {
            Arc::make_mut(objects).remove(&edited.id());
        }
    }

    pub fn report(&mut self, object: &LiveObject, status: Json) {
        if object["status"] != status {
            self.edit(object, &json!({"status": null}));
            self.edit(object, &json!({"status": status}));
        }
    }

    pub fn delete(&mut self, object: &Json) {
        self.edit(object, &json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}));
    }

    /// What the records say is left to do.
    pub fn unfinished(&self) -> Json {
        let clusters = self.stored.records.values().flatten().map(|record| json!([record.file, record.conditions]));
        let operations = self.stored.operations.values().flatten().filter(|record| !record.is_over());
        clusters.chain(operations.map(|record| json!(record.targets))).collect()
    }
}
