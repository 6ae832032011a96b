//! Following one collection from a known version, until that fails.
//!
//! `kube::runtime::watcher` does not say which version it has reached. The caches need that, to tell the answer to a
//! write of their own from a newer event.

use std::time::Duration;

use futures::TryStreamExt;
use kube::api::WatchParams;
use kube::core::{Request, WatchEvent};
use serde_json::Value as Json;
use tokio::time::Instant;

use super::{Api, ApiError};
use crate::model::LiveObject;

const WATCH_SECONDS: u32 = 280;
const LEAST_PAUSE: Duration = Duration::from_secs(1);

pub enum Event {
    Stored(LiveObject),
    Deleted(LiveObject),
}

pub struct Watch {
    pub api: Api,
    pub collection: Request,
    pub is_metadata_only: bool,
    /// Every change up to this resource version has been seen.
    pub version: String,
    /// Whether it has delivered anything, or stayed open. A watch that is forbidden does neither.
    pub has_worked: bool,
}

impl Watch {
    /// Returns why it cannot go on without missing something.
    pub async fn follow(&mut self, mut take: impl FnMut(Event)) -> String {
        let longest = Duration::from_secs(u64::from(WATCH_SECONDS) + 10);
        loop {
            let earliest_next = Instant::now() + LEAST_PAUSE;
            let ended = tokio::time::timeout(longest, self.follow_once(&mut take)).await;
            self.has_worked |= Instant::now() > earliest_next;
            match ended {
                Ok(Ok(())) => tokio::time::sleep_until(earliest_next).await,
                Ok(Err(error)) => return error.to_string(),
                Err(_) => return "it went silent".into(),
            }
        }
    }

    async fn follow_once(&mut self, take: &mut impl FnMut(Event)) -> Result<(), ApiError> {
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let request = if self.is_metadata_only {
            self.collection.watch_metadata(&params, &self.version)?
        } else {
            self.collection.watch(&params, &self.version)?
        };
        let mut events = std::pin::pin!(self.api.client().request_events::<Json>(request).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => take(Event::Stored(self.reached(object))),
                WatchEvent::Deleted(object) => take(Event::Deleted(self.reached(object))),
                WatchEvent::Bookmark(mark) => self.version = mark.metadata.resource_version,
                WatchEvent::Error(status) => {
                    return Err(ApiError::Refused { code: status.code, message: status.message });
                }
            }
            self.has_worked = true;
        }
        Ok(())
    }

    fn reached(&mut self, object: Json) -> LiveObject {
        let object = LiveObject::from(object);
        self.version = object.version().to_string();
        object
    }
}
