//! Seeing live objects: by listing each kind once, and for a daemon, by watching from there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::core::WatchEvent;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value as Json;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::api::{Api, ApiError, WATCH_SECONDS};
use crate::model::{Kind, Listing, Live, LiveObject, ObjectId};

const CONCURRENT_LISTS: usize = 4;
/// More changes than this are not worth telling apart.
const MAX_CHANGES: usize = 50_000;

#[derive(Clone)]
pub struct Observer {
    api: Api,
    /// Where to look. Empty means everywhere.
    namespace: String,
    watches: Option<Arc<Watches>>,
}

/// What others have changed.
#[derive(Default)]
pub struct ChangeSet {
    pub objects: BTreeSet<ObjectId>,
    /// Anything may have, since a watch broke.
    pub is_partial: bool,
}

struct Watches {
    kinds: Mutex<HashMap<Kind, Watched>>,
    news: Mutex<ChangeSet>,
    changed: Arc<Notify>,
}

struct Watched {
    namespaced: bool,
    objects: Arc<BTreeMap<ObjectId, LiveObject>>,
    /// Every change up to this resource version is in `objects`.
    version: u64,
    follower: AbortHandle,
}

/// Helm's records are large and many, and no inventory renders one.
fn wanted_of(kind: &Kind) -> &'static str {
    if *kind == Kind::new("v1", "Secret") { "type!%3Dhelm.sh/release.v1" } else { "" }
}

impl Observer {
    /// With `changed`, kinds stay watched once listed, and it is notified of each change.
    pub fn new(api: &Api, namespace: &str, changed: Option<Arc<Notify>>) -> Self {
        let watches =
            changed.map(|changed| Arc::new(Watches { kinds: Mutex::default(), news: Mutex::default(), changed }));
        Self { api: api.clone(), namespace: namespace.into(), watches }
    }

    pub fn is_cached(&self) -> bool {
        self.watches.is_some()
    }

    pub fn watched_kinds(&self) -> Vec<Kind> {
        self.watches.iter().flat_map(|watches| watches.kinds().keys().cloned().collect::<Vec<_>>()).collect()
    }

    /// Since this was last called.
    pub fn take_changes(&self) -> ChangeSet {
        self.watches.as_ref().map(|watches| std::mem::take(&mut *watches.news())).unwrap_or_default()
    }

    pub fn forget(&self) {
        self.watches
            .iter()
            .for_each(|watches| watches.kinds().drain().for_each(|(_, watched)| watched.follower.abort()));
    }

    /// Frees the trees of the objects that have been looked at.
    pub fn pack(&self) {
        let Some(watches) = &self.watches else { return };
        for (kind, watched) in watches.kinds().iter_mut() {
            let kind = Arc::new(kind.clone());
            Arc::make_mut(&mut watched.objects).values_mut().for_each(|object| object.pack(&kind));
        }
    }

    /// Asks the server, for decisions that must not rest on a cache. An empty namespace means all.
    pub async fn observe_afresh(
        &self,
        kinds: &BTreeSet<Kind>,
        namespaces: &BTreeSet<String>,
    ) -> Result<Live, ApiError> {
        let mut live = Live::default();
        for namespace in namespaces {
            let known =
                |kind: &&Kind| matches!(live.0.get(kind), None | Some(Listing::Listed { namespaced: true, .. }));
            let left: Vec<Kind> = kinds.iter().filter(known).cloned().collect();
            for (kind, listing) in Self::new(&self.api, namespace, None).observe(left).await?.0 {
                match (live.0.get_mut(&kind), listing) {
                    (Some(Listing::Listed { objects, .. }), Listing::Listed { objects: more, .. }) => {
                        Arc::make_mut(objects).extend(Arc::unwrap_or_clone(more))
                    }
                    (_, listing) => drop(live.0.insert(kind, listing)),
                }
            }
        }
        Ok(live)
    }

    pub async fn observe(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<Live, ApiError> {
        let listings: Vec<_> = kinds
            .into_iter()
            .map(|kind| async move { self.listing(&kind).await.map(|listing| (kind, listing)) })
            .collect();
        futures::stream::iter(listings).buffer_unordered(CONCURRENT_LISTS).try_collect().await.map(Live)
    }

    /// Trouble with this one kind is part of the answer, so that clusters which do not use it go on.
    async fn listing(&self, kind: &Kind) -> Result<Listing, ApiError> {
        match self.strict_listing(kind).await {
            // An API server that is overloaded or has lost its store says nothing about this one kind.
            Err(ApiError::Refused { code, message }) if !matches!(code, 401 | 429 | 504) => {
                Ok(Listing::Unreadable(format!("cannot list {kind}: {message}")))
            }
            result => result,
        }
    }

    /// Here only a missing permission makes a kind unreadable.
    pub(super) async fn strict_listing(&self, kind: &Kind) -> Result<Listing, ApiError> {
        if let Some(watches) = &self.watches
            && let Some(watched) = watches.kinds().get(kind)
        {
            return Ok(Listing::Listed { namespaced: watched.namespaced, objects: watched.objects.clone() });
        }
        let (objects, version) = match self.api.list_by_id(kind, &self.namespace, wanted_of(kind)).await {
            Ok((objects, version)) => (Arc::new(objects), version),
            Err(ApiError::NotServed(_) | ApiError::Refused { code: 404, .. }) => return Ok(Listing::NotInstalled),
            Err(ApiError::Refused { code: 403, .. }) => {
                let plural =
                    self.api.resource(kind).await.map_or_else(|_| kind.kind.clone(), |resource| resource.plural);
                let resource = if kind.group().is_empty() { plural } else { format!("{plural}.{}", kind.group()) };
                let place = if self.namespace.is_empty() {
                    "in all namespaces".into()
                } else {
                    format!("in {}", self.namespace)
                };
                return Ok(Listing::Unreadable(format!("missing permission: list {resource} {place}")));
            }
            Err(error) => return Err(error),
        };
        let namespaced = self.api.resource(kind).await?.namespaced;
        if let Some((watches, version)) = self.watches.clone().zip(version.parse().ok()) {
            let mut kinds = watches.kinds();
            let follower = tokio::spawn(self.clone().follow(watches.clone(), kind.clone(), version)).abort_handle();
            kinds.insert(kind.clone(), Watched { namespaced, objects: objects.clone(), version, follower });
        }
        Ok(Listing::Listed { namespaced, objects })
    }

    /// Takes the answer to a write, so that the next pass sees it even if the watch is behind.
    pub fn note(&self, object: &LiveObject) {
        if let Some(watches) = &self.watches
            && let Some(watched) = watches.kinds().get_mut(&Kind::of(object))
            && object.version() > watched.version
        {
            watches.news().objects.insert(object.id());
            Arc::make_mut(&mut watched.objects).insert(object.id(), packed(object.clone()));
        }
    }

    /// When a watch breaks, the kind is dropped, so the next pass lists it rather than trust old news.
    async fn follow(self, watches: Arc<Watches>, kind: Kind, mut version: u64) {
        let mut was_working = false;
        let error = loop {
            let follow_once = async {
                let mut events =
                    std::pin::pin!(self.api.watch(&kind, &self.namespace, wanted_of(&kind), version).await?);
                while let Some(event) = events.try_next().await? {
                    version = watches.take(&kind, event)?;
                    was_working = true;
                }
                Ok::<(), ApiError>(())
            };
            let earliest_next = tokio::time::Instant::now() + Duration::from_secs(1);
            let ended = tokio::time::timeout(Duration::from_secs(WATCH_SECONDS + 10), follow_once).await;
            was_working |= tokio::time::Instant::now() > earliest_next;
            match ended {
                Ok(Ok(())) => tokio::time::sleep_until(earliest_next).await,
                Ok(Err(error)) => break error.to_string(),
                Err(_) => break "it went silent".into(),
            }
        };
        tracing::debug!(%kind, "the watch ended: {error}");
        let mut kinds = watches.kinds();
        kinds.remove(&kind);
        watches.news().is_partial = true;
        // A watch that is forbidden would otherwise make the daemon list in a loop.
        if was_working {
            watches.changed.notify_one();
        }
    }
}

fn packed(mut object: LiveObject) -> LiveObject {
    object.pack(&Arc::new(Kind::of(&object)));
    object
}

impl Watches {
    fn kinds(&self) -> MutexGuard<'_, HashMap<Kind, Watched>> {
        self.kinds.lock()
    }

    fn news(&self) -> MutexGuard<'_, ChangeSet> {
        let mut news = self.news.lock();
        if news.objects.len() > MAX_CHANGES {
            *news = ChangeSet { objects: BTreeSet::new(), is_partial: true };
        }
        news
    }

    /// Returns the version to go on from.
    fn take(&self, kind: &Kind, event: WatchEvent<Json>) -> Result<u64, ApiError> {
        let mut kinds = self.kinds();
        let watched = kinds.get_mut(kind).ok_or_else(|| ApiError::NotServed(kind.clone()))?;
        let (object, exists) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (LiveObject::from(object), true),
            WatchEvent::Deleted(object) => (object.into(), false),
            WatchEvent::Bookmark(mark) => return Ok(mark.metadata.resource_version.parse().unwrap_or(watched.version)),
            WatchEvent::Error(status) => return Err(ApiError::Refused { code: status.code, message: status.message }),
        };
        let id = object.id();
        watched.version = object.version();
        if watched.objects.get(&id).is_none_or(|known| known.version() < watched.version) {
            self.news().objects.insert(id.clone());
            match exists {
                true => Arc::make_mut(&mut watched.objects).insert(id, packed(object)),
                false => Arc::make_mut(&mut watched.objects).remove(&id),
            };
            self.changed.notify_one();
        }
        Ok(watched.version)
    }
}
