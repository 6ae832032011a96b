//! Desired and observed state to changes, each with its cause, its impact, and a reason if it waits.

mod adopt;
mod assess;
mod cause;
mod change;
mod compare;
mod fields;
mod hold;
mod outcome;
mod preview;
mod prune;
mod reality;
mod refusal;
mod review;
mod secrets;
mod status;
mod steps;
mod survey;
mod usage;

pub use adopt::{Adoption, takeover};
pub use assess::{Assessment, Planner, kinds_to_observe};
pub use change::{Action, Change, ObjectChange};
pub use compare::{Finding, differences, was_stated};
pub use hold::Hold;
pub use outcome::{Failure, Outcome};
pub use preview::{ClusterPreview, Commit, Preview, Verdict, wants_history};
pub use prune::Pruning;
pub use review::review;
pub use status::{HEALTHY, KEPT, SYNCED};
pub use steps::{Steps, Write};
pub use survey::{Survey, root_kinds};
pub use usage::{Usage, places_on_line, usage};
