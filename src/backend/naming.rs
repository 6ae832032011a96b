//! The final names of objects: by content for templates, and as they are live for adopted ones.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value as Json, json};

use super::manifest::Draft;
use crate::model::spec::Adopted;
use crate::model::{Object, ObjectId, ObjectRole, digest};

const HASH_DIGITS: usize = 10;

/// An object's key in `adopted`.
pub fn adoption_key(id: &ObjectId) -> String {
    format!("{}/{}", id.kind, id.name)
}

/// What an adopted object's `inputs` must equal for it to stay as it was found. A template is judged by its
/// whole spec, and any other object by the fields that are kept.
pub fn inputs_hash<'a>(manifest: &Json, kept: impl Iterator<Item = &'a String>) -> String {
    if ObjectRole::by_kind(&ObjectId::of(manifest)) == ObjectRole::Template {
        digest(&manifest["spec"], HASH_DIGITS)
    } else {
        digest(&kept.map(|pointer| manifest.pointer(pointer)).collect::<Vec<_>>(), HASH_DIGITS)
    }
}

pub fn name_objects(drafts: &mut Vec<Draft>, adopted: &BTreeMap<String, Adopted>) {
    let (mut taken, mut repeats) = (BTreeSet::new(), Vec::new());
    for index in 0..drafts.len() {
        let Draft { manifest, scope: Some(_), .. } = &mut drafts[index] else { continue };
        let id = ObjectId::of(manifest);
        let is_template = ObjectRole::by_kind(&id) == ObjectRole::Template;
        let entry = adopted.get(&adoption_key(&id));
        let current = entry.filter(|entry| entry.inputs == Some(inputs_hash(manifest, entry.fields.keys())));
        for (pointer, value) in current.iter().flat_map(|entry| &entry.fields) {
            if let Some(field) = manifest.pointer_mut(pointer) {
                *field = value.clone();
            }
        }
        // Providers refuse edits to their templates, so each version gets a name of its own.
        let name = match if is_template { current } else { entry }.and_then(|entry| entry.name.clone()) {
            Some(name) => name,
            None if is_template => format!("{}-{}", id.name, digest(&manifest["spec"], HASH_DIGITS)),
            None => continue,
        };
        manifest["metadata"]["name"] = json!(name);
        if current.is_some_and(|entry| entry.shared) {
            // Several clusters render it, so it must come out the same for each.
            manifest["metadata"] = json!({"name": name, "namespace": id.namespace});
        } else if is_template {
            manifest["metadata"]["annotations"][Object::BASE_NAME] = json!(id.name);
        }
        // Pools that were found sharing a template go on sharing it.
        if is_template && !taken.insert(ObjectId::of(manifest)) {
            repeats.push(index);
        }
        for spec in drafts.iter_mut().filter_map(|draft| draft.manifest.get_mut("spec")) {
            repoint(spec, &id, &name);
        }
    }
    for index in repeats.into_iter().rev() {
        drafts.remove(index);
    }
}

fn repoint(value: &mut Json, old: &ObjectId, name: &str) {
    if value["kind"] == old.kind && value["name"] == old.name {
        value["name"] = json!(name);
    }
    match value {
        Json::Object(map) => {
            for child in map.values_mut() {
                repoint(child, old, name);
            }
        }
        Json::Array(items) => {
            for child in items {
                repoint(child, old, name);
            }
        }
        _ => {}
    }
}
