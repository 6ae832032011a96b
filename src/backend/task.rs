//! What a back end is asked about operations and upgrades, and how it answers.

use jiff::Timestamp;
use serde_json::Value as Json;

use crate::diagnostic::Diagnostic;
use crate::model::operation::Step;
use crate::model::record::{ClusterRecord, Owned};
use crate::model::run::{Phase, StepRun};
use crate::model::spec::Spec;
use crate::model::{Kind, Listing, Live, ObjectId, Release, Scope};

/// One step on one cluster.
pub struct Task<'a> {
    pub step: &'a Step,
    /// The same for as long as this try of the step lasts, and for nothing else ever.
    pub key: String,
    pub operation: &'a str,
    /// A person has cancelled it while it runs.
    pub is_cancelled: bool,
    pub spec: &'a Spec,
    pub record: &'a ClusterRecord,
    pub release: &'a Release,
    /// Whether another cluster uses an object.
    pub is_shared: &'a dyn Fn(&ObjectId) -> bool,
    pub live: &'a Live,
    pub now: Timestamp,
}

impl Task<'_> {
    pub(super) fn cannot_see(&self, kind: &Kind, run: &StepRun) -> StepOutcome {
        let why = match self.live.0.get(kind) {
            Some(Listing::Unreadable(why)) => why.clone(),
            _ => format!("the management cluster does not serve {kind}"),
        };
        if run.state == Phase::Running { StepOutcome::Working(why) } else { StepOutcome::Blocked(why) }
    }
}

/// What to do next about a task, decided from what is live. A request may be lost or repeated at any point.
#[derive(Debug)]
pub enum StepOutcome {
    /// Nothing has happened yet, and cannot now.
    Blocked(String),
    /// Nothing has happened yet, and this sets it going. The gates apply.
    Start(Request),
    Continue(Request),
    Working(String),
    /// Controllers have been asked, and all that is left is to see them succeed. It can be cancelled.
    Settling(String),
    Done(String),
    /// It has stopped partway, as it was asked to.
    Cancelled(String),
    Failed(String),
    Unknown(String),
}

#[derive(Clone, Debug)]
pub enum Request {
    /// One that exists already is fine.
    Create(Json),
    Merge(Json),
    Delete(Owned),
}

/// Why a back end will not take a step, and what to do instead.
pub struct Unsupported(pub String, pub String);

impl Unsupported {
    pub fn because<T>(why: impl Into<String>, help: impl Into<String>) -> Result<T, Self> {
        Err(Self(why.into(), help.into()))
    }
}

/// How a back end gets from running versions to those of a spec.
#[derive(Default)]
pub struct UpgradePlan {
    pub stages: Vec<Scope>,
    pub steps: Vec<Step>,
    /// What its executor may get wrong. A person must accept these.
    pub warnings: Vec<Diagnostic>,
}
