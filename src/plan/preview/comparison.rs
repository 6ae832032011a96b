//! Rendering what a preview needs: the head, the base, some history, and of those only the clusters that matter.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::baseline::{Commit, wants_history};
use super::{Branch, Preview};
use crate::backend::{ClusterIndex, Fleet, IndexEntry};
use crate::diagnostic::Problems;
use crate::inventory::{Files, operations};
use crate::model::{Selector, management};
use crate::plan::operations::has_expired;
use crate::plan::{SAVED_CRDS, review};
use crate::source::Snapshot;

/// How many commits to replay, to find what the daemon has released.
const MAX_HISTORY: usize = 10;

pub struct Comparison {
    /// The base, and then its ancestors.
    pub(super) history: Vec<Commit>,
    pub snapshot: Snapshot,
    pub head: Result<Fleet, Problems>,
}

impl Comparison {
    pub fn whole(base: Snapshot, snapshot: Snapshot) -> Self {
        let base = Commit::render(base);
        let head = base.render_next(&snapshot);
        let depth = if head.as_ref().is_ok_and(|head| wants_history(&base, head)) { MAX_HISTORY } else { 1 };
        let mut history = vec![base];
        while history.len() < depth
            && let Some(parent) = history.last().and_then(Commit::parent)
        {
            history.push(parent);
        }
        Self { history, snapshot, head }
    }

    /// Leaves out the clusters that cannot show in the preview of the whole fleet. Absent where that is not sure:
    /// CRDs, operations and providers may find fault with any cluster, and a new cluster may be any old one renamed.
    pub fn narrow(base: &ClusterIndex, snapshot: &Snapshot, now: Timestamp) -> Option<Self> {
        let can_run =
            |snapshot: &Snapshot| operations::load(&Files::new(snapshot)).iter().any(|file| !has_expired(file, now));
        if snapshot.exists(SAVED_CRDS) || can_run(&base.snapshot) || can_run(snapshot) {
            return None;
        }
        let head = base.following_closely(snapshot)?;
        let names = |index: &ClusterIndex| index.all().iter().map(|entry| entry.name.clone()).collect::<HashSet<_>>();
        let untouched: HashSet<*const IndexEntry> = base.standalone.iter().map(Arc::as_ptr).collect();
        let is_touched = |entry: &Arc<IndexEntry>| !untouched.contains(&Arc::as_ptr(entry));
        if head.all().iter().any(|entry| entry.name == management::NAME && is_touched(entry)) {
            return None;
        }
        let endpoints: HashSet<u64> =
            head.all().iter().filter(|entry| is_touched(entry)).filter_map(|entry| entry.endpoint).collect();
        let spare = head
            .spare(|entry| is_touched(entry) || entry.endpoint.is_some_and(|endpoint| endpoints.contains(&endpoint)));
        (names(base) == names(&head))
            .then(|| Self::whole(base.snapshot.without(spare.clone()), snapshot.without(spare)))
    }

    pub fn base(&self) -> &Snapshot {
        &self.history[0].snapshot
    }

    /// Absent if the head has no usable `varve.yaml`. `followed` is the daemon's commit.
    pub fn branch(&self, followed: Option<&str>, at: Timestamp) -> Option<Branch<'_>> {
        let is_current = followed == Some(self.base().revision.id());
        Some(Branch { base: self.history[0].fleet.as_ref(), head: self.head.as_ref().ok()?, is_current, at })
    }

    pub fn base_index(&self) -> Option<ClusterIndex> {
        self.history[0].fleet.as_ref().map(|fleet| ClusterIndex::of(fleet, self.base()))
    }

    /// Whether the selector matches a cluster of the head, as far as that can be read.
    pub fn has_any(&self, selector: &Selector) -> bool {
        selector.is_empty() || self.head.as_ref().map_or(true, |head| head.select(selector).next().is_some())
    }

    /// Absent if the selector matches no cluster.
    pub fn preview(&self, selector: &Selector, crds: Option<&Snapshot>, at: Timestamp) -> Option<Preview<'_>> {
        let (base, head) = match &self.head {
            Ok(head) => (&self.history[0], head),
            Err(problems) => return Some(Preview { problems: problems.clone(), ..Preview::default() }),
        };
        let members: Vec<_> = head.select(selector).collect();
        let was_selected = base.fleet.as_ref().is_some_and(|base| base.select(selector).next().is_some());
        (selector.is_empty() || was_selected || !members.is_empty()).then(|| {
            let review = review(&self.snapshot, head, &members, crds);
            Preview::new(&self.history, &self.snapshot, head, &review, selector).at(at, base, head, selector)
        })
    }
}
