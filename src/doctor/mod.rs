//! What clusters need of the management cluster, and whether it has that.

mod access;
mod controllers;
mod credentials;
mod kinds;
mod needs;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

pub use access::{Access, Resource};
pub use controllers::proxmox_secrets;
pub use kinds::Served;
pub use needs::Needs;

use crate::model::{Kind, LiveObject, ObjectId};

/// What the management cluster answered. An error is why a question went unanswered.
pub struct Observed {
    pub served: BTreeMap<Kind, Served>,
    pub deployments: Result<Vec<LiveObject>, String>,
    pub objects: BTreeMap<ObjectId, Result<Option<LiveObject>, String>>,
    /// Whose permissions were asked about.
    pub identity: String,
    pub may_install_crds: bool,
    /// For each resource that is served, its name in RBAC and the verbs that the identity lacks.
    pub denied: BTreeMap<Resource, (String, Vec<&'static str>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    /// It could not be checked, which is not a pass.
    Unknown,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    #[serde(rename = "ok", serialize_with = "has_passed")]
    pub verdict: Verdict,
    pub message: String,
    pub clusters: BTreeSet<String>,
}

fn has_passed<S: Serializer>(verdict: &Verdict, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(*verdict == Verdict::Passed)
}

/// A verdict, and for any but a pass, what to do about it.
type Finding = (Verdict, String);

impl Check {
    fn new(name: String, (verdict, message): Finding, clusters: &BTreeSet<String>) -> Self {
        Self { name, verdict, message, clusters: clusters.clone() }
    }
}

pub fn checks(needs: &Needs, observed: &Observed) -> Vec<Check> {
    let mut checks = Vec::new();
    if !needs.invalid.is_empty() {
        let why = "these clusters have errors, so what they need is not known; `varve validate` shows them";
        checks.push(Check::new("inventory".into(), (Verdict::Failed, why.into()), &needs.invalid));
    }
    checks.extend(kinds::checks(needs, observed));
    checks.extend(controllers::checks(needs, observed));
    checks.extend(credentials::checks(needs, observed));
    checks.extend(access::checks(needs, observed));
    checks
}
