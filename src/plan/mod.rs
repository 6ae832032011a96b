//! Desired and observed state to changes, each with its cause, its impact, and a reason if it waits.

mod admit;
mod adopt;
mod assess;
mod blocker;
mod board;
mod cause;
mod change;
mod compare;
#[cfg(test)]
mod compatibility;
mod fields;
mod obstacle;
mod operations;
mod outcome;
mod planner;
mod preview;
mod progress;
mod providers;
mod prune;
mod reality;
mod refusal;
mod review;
mod schedule;
mod secrets;
#[cfg(test)]
mod simulation;
mod status;
mod steps;
mod survey;
mod usage;
mod wait;

pub use adopt::{Adoption, takeover};
pub use assess::Assessment;
pub use blocker::Blocker;
pub use change::{Action, Change, ObjectChange};
pub use compare::{Finding, differences, was_stated};
pub use operations::{OperationPlan, OperationsPlan, Resolved, review_operations};
pub use outcome::{Failure, Outcome};
pub use planner::Planner;
pub use preview::{ClusterPreview, Comparison, OperationPreview, Preview, Timing, Verdict};
pub use prune::Pruning;
pub use review::{SAVED_CRDS, rendered_kinds, review};
pub use status::{HEALTHY, KEPT, NOTICE, SYNCED, restate};
pub use steps::{Steps, Write};
pub use survey::{DriftReport, LeftOut, root_kinds};
pub use usage::{Usage, places_on_line, usage};
pub use wait::Wait;
