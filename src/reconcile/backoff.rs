//! What a daemon remembers between passes so as not to hammer: failed applies, and fights over a field.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::ObjectId;
use crate::plan::Failure;

/// This many heals of one object within the window is a fight, and healing is suspended until the window passes.
const MAX_HEALS: usize = 3;
const FIGHT_WINDOW: Duration = Duration::from_secs(600);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Backoff {
    heals: Mutex<HashMap<ObjectId, Vec<Instant>>>,
    failures: Mutex<HashMap<String, Failed>>,
}

struct Failed {
    /// What was being written. Anything else is tried at once.
    attempt: String,
    failure: Failure,
    at: Instant,
    wait: Duration,
}

impl Backoff {
    pub fn healed(&self, id: &ObjectId) {
        self.heals.lock().entry(id.clone()).or_default().push(Instant::now());
    }

    pub fn contested(&self) -> BTreeSet<ObjectId> {
        let mut heals = self.heals.lock();
        for times in heals.values_mut() {
            times.retain(|time| time.elapsed() < FIGHT_WINDOW);
        }
        heals.retain(|_, times| !times.is_empty());
        heals.iter().filter(|(_, times)| times.len() >= MAX_HEALS).map(|(id, _)| id.clone()).collect()
    }

    /// The failure that this same attempt met, if it is too soon to try again.
    pub fn recent_failure(&self, cluster: &str, attempt: &str) -> Option<Failure> {
        let failures = self.failures.lock();
        failures
            .get(cluster)
            .filter(|failed| failed.attempt == attempt && failed.at.elapsed() < failed.wait)
            .map(|failed| failed.failure.clone())
    }

    pub fn tried(&self, cluster: &str, attempt: String, failure: Option<&Failure>) {
        let mut failures = self.failures.lock();
        let earlier = failures.remove(cluster).filter(|failed| failed.attempt == attempt);
        if let Some(failure) = failure.filter(|failure| failure.is_refusal).cloned() {
            let wait = earlier.map_or(Duration::from_secs(1), |failed| (failed.wait * 2).min(LONGEST_RETRY));
            failures.insert(cluster.into(), Failed { attempt, failure, at: Instant::now(), wait });
        }
    }
}
