//! What watches have seen since a daemon last looked.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::watch::Watch;
use crate::model::ObjectId;

/// More changes than this are not worth telling apart.
const MAX_CHANGES: usize = 50_000;

#[derive(Default)]
pub struct ChangeSet {
    pub objects: BTreeSet<ObjectId>,
    /// Anything else may have changed too.
    pub is_partial: bool,
}

pub struct Changes {
    set: Mutex<ChangeSet>,
    changed: Arc<Notify>,
}

impl Changes {
    pub fn new(changed: Arc<Notify>) -> Self {
        Self { set: Mutex::default(), changed }
    }

    pub fn add(&self, id: ObjectId) {
        let mut set = self.set.lock();
        set.objects.insert(id);
        if set.objects.len() > MAX_CHANGES {
            *set = ChangeSet { objects: BTreeSet::new(), is_partial: true };
        }
    }

    /// Asks for a pass.
    pub fn announce(&self) {
        self.changed.notify_one();
    }

    pub fn lose_track(&self, broken: &Watch) {
        self.set.lock().is_partial = true;
        // A watch that is forbidden would otherwise make the daemon list in a loop.
        if broken.has_worked {
            self.announce();
        }
    }

    pub fn take(&self) -> ChangeSet {
        std::mem::take(&mut *self.set.lock())
    }
}
