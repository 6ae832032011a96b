//! Keeping a base commit's catalog from one preview to the next. Without it a preview is slower, and the same.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::backend::{ClusterIndex, IndexEntries};
use crate::model::digest;
use crate::source::Snapshot;

pub struct CatalogCache(PathBuf);

#[derive(Serialize, Deserialize)]
struct Stored {
    build: String,
    commit: String,
    cards: IndexEntries,
}

/// Another build may judge a cluster otherwise, or hash otherwise.
fn build() -> Option<String> {
    let program = std::env::current_exe().ok()?.metadata().ok()?;
    Some(format!("{} {} {:?}", env!("CARGO_PKG_VERSION"), program.len(), program.modified().ok()?))
}

impl CatalogCache {
    pub fn new(cache: &Path, inventory: &str) -> Self {
        Self(cache.join("catalogs").join(digest(&inventory, 16)))
    }

    pub fn catalog_of(&self, base: &Snapshot) -> Option<ClusterIndex> {
        let stored: Stored = serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()?;
        let earlier =
            ClusterIndex::new(base.at(&stored.commit).filter(|_| build() == Some(stored.build))?, stored.cards);
        if earlier.snapshot.revision == base.revision {
            return Some(earlier);
        }
        earlier.following_closely(base).inspect(|catalog| self.store(catalog))
    }

    pub fn store(&self, catalog: &ClusterIndex) {
        let write = || {
            let stored =
                Stored { build: build()?, commit: catalog.snapshot.revision.id().into(), cards: catalog.cards.clone() };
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
