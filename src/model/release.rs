//! What varve has decided that a cluster should be.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::spec::{Autoscale, BackendKind};
use super::{Endpoint, Object, ObjectRole, Scope, Version, Versions};
use crate::yaml::Path;

/// The settings that a later change is judged against.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub backend: BackendKind,
    pub namespace: String,
    /// Settings that cannot change once released, by path.
    pub fixed: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    pub kubernetes: Version,
    pub groups: BTreeMap<Scope, Group>,
    /// For each secret in use, a hash of where it is and of its ciphertext, never of its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
}

impl Facts {
    /// With the oldest Talos, where groups differ. Absent for what has no machines.
    pub fn versions(&self) -> Option<Versions> {
        let all = self.groups.values().filter(|group| !group.kept).map(|group| &group.talos);
        let talos = all.min_by_key(|talos| (talos.minor, talos.patch))?.clone();
        Some(Versions { talos, kubernetes: self.kubernetes.clone() })
    }
}

/// The machines of one scope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub talos: Version,
    /// Absent where the inventory does not list the machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// No longer in the inventory, and still running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
}

impl Group {
    pub fn machines(&self) -> Option<u32> {
        match self.size? {
            Size::Fixed(replicas) => Some(replicas),
            Size::Autoscaled(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Fixed(u32),
    Autoscaled(Autoscale),
}

impl Size {
    pub fn largest(self) -> u32 {
        match self {
            Self::Fixed(replicas) => replicas,
            Self::Autoscaled(bounds) => bounds.max,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub facts: Facts,
    /// In the order in which to apply them.
    pub objects: Vec<Object>,
    /// Objects that the inventory stopped rendering and that absence alone never deletes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<Object>,
}

impl Release {
    pub fn digest(&self) -> String {
        super::digest(&self.objects.iter().map(Object::digest).collect::<Vec<_>>(), 16)
    }

    /// A controller's complaint about such an object can quote the secret.
    pub fn has_secrets_in_plain_objects(&self) -> bool {
        let mut plain =
            self.objects.iter().filter(|object| !object.id().is_secret() && !object.id().keeps_placeholders());
        !self.facts.secrets.is_empty()
            && plain.any(|object| {
                super::placeholder::in_json(object.manifest())
                    .into_iter()
                    .any(|found| !super::placeholder::is_look_up(found))
            })
    }

    /// The objects of one scope, to be judged alone. The others are only kept, so that they can still be looked up.
    pub fn part(&self, scope: &Scope) -> Self {
        let (objects, kept) = self.objects.iter().cloned().partition(|object| object.scope() == *scope);
        Self { objects, kept, facts: self.facts.clone() }
    }

    /// The first released varve kept an extra object that left git if its kind was spelt like a cluster's or a
    /// machine's, and its previews said so. Upgrading varve must not turn that into a deletion.
    pub fn keep_extras_by_name(&mut self, in_git: &Self) {
        let was_to_be_kept = |object: &mut Object| {
            object.role() == ObjectRole::Extra
                && ObjectRole::by_kind(object.id()).is_exclusive()
                && in_git.objects.iter().all(|wanted| wanted.id() != object.id())
        };
        self.kept.extend(self.objects.extract_if(.., was_to_be_kept));
    }

    pub fn all_objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().chain(&self.kept)
    }
}

pub fn is_among(setting: &Path, only: &[String]) -> bool {
    let mut prefixes = only.iter().filter_map(|prefix| prefix.parse::<Path>().ok());
    prefixes.any(|prefix| Scope::covers(&prefix.keys(), &setting.keys()))
}

/// The line behind a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub file: String,
    /// Zero for a line that was deleted, where its number is not known.
    pub line: u32,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new: Option<Json>,
}

impl Cause {
    pub fn is_deletion(&self) -> bool {
        self.line == 0
    }

    /// Whether `varve approve --only` with these settings releases it.
    pub fn is_among(&self, only: &[String]) -> bool {
        self.path.parse().is_ok_and(|path| is_among(&path, only))
    }

    pub fn place(&self) -> String {
        if self.is_deletion() { self.file.clone() } else { format!("{}:{}", self.file, self.line) }
    }
}
