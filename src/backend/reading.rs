//! What a back end makes of a cluster that already exists.

use serde_json::{Value as Json, json};

use crate::model::{LiveObject, Scope, digest};

/// A first spec for the cluster. Whatever it fails to say is found afterwards, by rendering it.
#[derive(Default)]
pub struct Reading {
    /// With `talos`, `machine` and `infrastructure` in full in each scope.
    pub spec: Json,
    /// The text of each patch file that the spec names.
    pub patch_files: Vec<(String, String)>,
    pub counterparts: Vec<Counterpart>,
    /// Objects of the cluster's that its back end does not render.
    pub extras: Vec<LiveObject>,
    pub notes: Vec<String>,
    /// Where the objects hold what looks like a secret.
    pub secrets: Vec<String>,
    /// Secrets that varve renders empty and that exist already, as it does not read them.
    pub unread: Vec<String>,
}

/// The existing object that a rendered one of the same kind and scope must come to equal.
pub struct Counterpart {
    pub scope: Scope,
    pub object: LiveObject,
    /// A part to keep byte for byte until its inputs change, and the fields in it that the spec says again.
    pub pinned: Option<(&'static str, Vec<String>)>,
}

impl Reading {
    pub fn pair(&mut self, scope: &Scope, object: &LiveObject, pinned: Option<(&'static str, Vec<String>)>) {
        self.counterparts.push(Counterpart { scope: scope.clone(), object: object.clone(), pinned });
    }

    /// Saves a patch as it is, in a file named by its content, and returns what stands for it in the spec.
    pub fn patch(&mut self, text: &str) -> Json {
        let documents = crate::yaml::parse_generated(text).unwrap_or_default();
        self.secrets.extend(documents.iter().find_map(secret_in));
        let path = format!("patches/imported-{}.yaml", digest(&text, 8));
        self.patch_files.push((path.clone(), text.to_owned()));
        json!({"$file": path})
    }
}

/// The name of a field that looks as if it holds a secret.
pub fn secret_in(value: &Json) -> Option<String> {
    const ENDINGS: [&str; 6] = ["token", "secret", "password", "passphrase", "privatekey", "auth"];
    let is_secret = |key: &str, text: &str| {
        let named =
            ENDINGS.iter().any(|ending| key.to_lowercase().ends_with(ending)) || (key == "key" && text.len() > 100);
        (named && !text.is_empty())
            || text.contains("PRIVATE KEY-----")
            || text.lines().any(|line| line == "kind: Secret")
    };
    match value {
        Json::Object(map) => map.iter().find_map(|(key, child)| match child.as_str() {
            Some(text) => is_secret(key, text).then(|| key.clone()),
            None => secret_in(child),
        }),
        Json::Array(items) => items.iter().find_map(secret_in),
        _ => None,
    }
}

/// The object in `namespace` that a reference names.
pub fn referred<'a>(all: &'a [LiveObject], namespace: &str, reference: &Json) -> Result<&'a LiveObject, String> {
    let is_it = |object: &&LiveObject| {
        object["kind"] == reference["kind"]
            && object["metadata"]["name"] == reference["name"]
            && object["metadata"]["namespace"] == namespace
    };
    let text = |key: &str| reference[key].as_str().unwrap_or("?");
    all.iter().find(is_it).ok_or_else(|| format!("it refers to {} {}, which was not found", text("kind"), text("name")))
}
