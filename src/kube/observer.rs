//! Seeing live objects: by listing each kind once, and for a daemon, by watching from there.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use kube::core::WatchEvent;
use serde_json::Value as Json;
use tokio::sync::Notify;

use super::api::{Api, ApiError, WATCH_SECONDS};
use crate::model::{Kind, Listing, Live, LiveObject, ObjectId};

const CONCURRENT_LISTS: usize = 4;

#[derive(Clone)]
pub struct Observer {
    api: Api,
    /// Where to look. Empty means everywhere.
    namespace: String,
    watches: Option<Arc<Watches>>,
}

struct Watches {
    kinds: Mutex<HashMap<Kind, Watched>>,
    changed: Arc<Notify>,
}

struct Watched {
    namespaced: bool,
    objects: BTreeMap<ObjectId, LiveObject>,
    /// Every change up to this resource version is in `objects`.
    version: u64,
}

fn version_of(object: &Json) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok()).unwrap_or(0)
}

impl Observer {
    /// With `changed`, kinds stay watched once listed, and it is notified of each change.
    pub fn new(api: &Api, namespace: &str, changed: Option<Arc<Notify>>) -> Self {
        let watches = changed.map(|changed| Arc::new(Watches { kinds: Mutex::default(), changed }));
        Self { api: api.clone(), namespace: namespace.into(), watches }
    }

    pub fn is_cached(&self) -> bool {
        self.watches.is_some()
    }

    /// An observer that asks the server every time, for decisions that must not rest on a cache.
    pub fn uncached(&self) -> Self {
        Self { watches: None, ..self.clone() }
    }

    pub async fn observe(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<Live, ApiError> {
        let listings: Vec<_> = kinds
            .into_iter()
            .map(|kind| async move { self.listing(&kind).await.map(|listing| (kind, listing)) })
            .collect();
        futures::stream::iter(listings).buffer_unordered(CONCURRENT_LISTS).try_collect().await.map(Live)
    }

    pub async fn listing(&self, kind: &Kind) -> Result<Listing, ApiError> {
        if let Some(watches) = &self.watches
            && let Some(watched) = watches.kinds().get(kind)
        {
            return Ok(Listing::Listed { namespaced: watched.namespaced, objects: watched.objects.clone() });
        }
        let (objects, version) = match self.api.list(kind, &self.namespace).await {
            Ok(listed) => listed,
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
            Err(ApiError::Refused { code, message }) if code != 401 => {
                return Ok(Listing::Unreadable(format!("cannot list {kind}: {message}")));
            }
            Err(error) => return Err(error),
        };
        let namespaced = self.api.resource(kind).await?.namespaced;
        let objects: BTreeMap<_, _> = objects.into_iter().map(|object| (object.id(), object)).collect();
        if let Some((watches, version)) = self.watches.clone().zip(version.parse().ok()) {
            watches.kinds().insert(kind.clone(), Watched { namespaced, objects: objects.clone(), version });
            tokio::spawn(self.clone().follow(watches, kind.clone(), version));
        }
        Ok(Listing::Listed { namespaced, objects })
    }

    /// Takes the answer to a write, so that the next pass sees it even if the watch is behind.
    pub fn note(&self, object: &LiveObject) {
        if let Some(watches) = &self.watches
            && let Some(watched) = watches.kinds().get_mut(&Kind::of(object))
            && version_of(object) > watched.version
        {
            watched.objects.insert(object.id(), object.clone());
        }
    }

    /// When a watch breaks, the kind is dropped, so the next pass lists it rather than trust old news.
    async fn follow(self, watches: Arc<Watches>, kind: Kind, mut version: u64) {
        let mut was_working = false;
        let error = loop {
            let follow_once = async {
                let mut events = std::pin::pin!(self.api.watch(&kind, &self.namespace, version).await?);
                while let Some(event) = events.try_next().await? {
                    version = watches.take(&kind, event)?;
                    was_working = true;
                }
                Ok::<(), ApiError>(())
            };
            let started = tokio::time::Instant::now();
            match tokio::time::timeout(Duration::from_secs(WATCH_SECONDS + 10), follow_once).await {
                Ok(Ok(())) => tokio::time::sleep_until(started + Duration::from_secs(1)).await,
                Ok(Err(error)) => break error.to_string(),
                Err(_) => break "it went silent".into(),
            }
        };
        tracing::debug!(%kind, "the watch ended: {error}");
        watches.kinds().remove(&kind);
        // A watch that is forbidden would otherwise make the daemon list in a loop.
        if was_working {
            watches.changed.notify_one();
        }
    }
}

impl Watches {
    fn kinds(&self) -> MutexGuard<'_, HashMap<Kind, Watched>> {
        self.kinds.lock().expect("never held across a panic")
    }

    /// Returns the version to go on from.
    fn take(&self, kind: &Kind, event: WatchEvent<Json>) -> Result<u64, ApiError> {
        let mut kinds = self.kinds();
        let watched = kinds.get_mut(kind).ok_or_else(|| ApiError::NotServed(kind.clone()))?;
        let (object, exists) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
            WatchEvent::Bookmark(mark) => return Ok(mark.metadata.resource_version.parse().unwrap_or(watched.version)),
            WatchEvent::Error(status) => return Err(ApiError::Refused { code: status.code, message: status.message }),
        };
        let id = ObjectId::of(&object);
        watched.version = version_of(&object);
        if watched.objects.get(&id).is_none_or(|known| version_of(known) < watched.version) {
            match exists {
                true => watched.objects.insert(id, object.into()),
                false => watched.objects.remove(&id),
            };
            self.changed.notify_one();
        }
        Ok(watched.version)
    }
}
