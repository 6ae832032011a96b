//! Keeping a base commit's index from one preview to the next. Without it a preview is slower, and the same.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::backend::{ClusterIndex, IndexEntries};
use crate::model::digest;
use crate::source::Snapshot;

pub struct IndexCache(PathBuf);

#[derive(Serialize, Deserialize)]
struct Stored {
    build: String,
    commit: String,
    #[serde(rename = "cards")]
    entries: IndexEntries,
}

/// Another build may judge a cluster otherwise, or hash otherwise.
fn build() -> Option<String> {
    let program = std::env::current_exe().ok()?.metadata().ok()?;
    Some(format!("{} {} {:?}", env!("CARGO_PKG_VERSION"), program.len(), program.modified().ok()?))
}

impl IndexCache {
    pub fn new(cache: &Path, inventory: &str) -> Self {
        Self(cache.join("catalogs").join(digest(&inventory, 16)))
    }

    pub fn index_of(&self, base: &Snapshot) -> Option<ClusterIndex> {
        let stored: Stored = serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()?;
        if build() != Some(stored.build) {
            return None;
        }
        let earlier = ClusterIndex::new(base.at(&stored.commit)?, stored.entries);
        if earlier.snapshot.revision == base.revision {
            return Some(earlier);
        }
        earlier.following_closely(base).inspect(|index| self.store(index))
    }

    pub fn store(&self, index: &ClusterIndex) {
        let write = || {
            let stored =
                Stored { build: build()?, commit: index.snapshot.revision.id().into(), entries: index.entries.clone() };
            let folder = self.0.parent().filter(|folder| std::fs::create_dir_all(folder).is_ok())?;
            let file = tempfile::NamedTempFile::new_in(folder).ok()?;
            std::fs::write(&file, serde_json::to_vec(&stored).ok()?).ok()?;
            file.persist(&self.0).ok()
        };
        if write().is_none() {
            tracing::debug!("cannot write {}", self.0.display());
        }
    }
}
