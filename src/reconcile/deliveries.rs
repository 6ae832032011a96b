//! Which history entries the notification URL has taken, on their way into the records. A new leader sends the rest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Deliveries {
    /// By cluster, the id of the last entry that was taken.
    last: Mutex<HashMap<String, String>>,
    unrecorded: Mutex<HashSet<String>>,
    changed: Option<Arc<Notify>>,
}

impl Deliveries {
    pub fn new(changed: Option<Arc<Notify>>) -> Self {
        Self { changed, ..Self::default() }
    }

    pub fn note(&self, cluster: &str, id: &str) {
        self.last.lock().insert(cluster.into(), id.into());
        self.unrecorded.lock().insert(cluster.into());
        if let Some(changed) = &self.changed {
            changed.notify_one();
        }
    }

    pub fn last_of(&self, cluster: &str) -> Option<String> {
        self.last.lock().get(cluster).cloned()
    }

    /// The clusters that the next pass must not leave out.
    pub fn take_unrecorded(&self) -> HashSet<String> {
        std::mem::take(&mut self.unrecorded.lock())
    }
}
