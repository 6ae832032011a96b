//! One of the executor's objects, with the status that it keeps there.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Result, Session, StepError};
use crate::model::metal::{self, status_of};
use crate::model::{CLUSTER_LABEL, LiveObject};

pub struct Tracked<T> {
    pub object: LiveObject,
    pub status: T,
}

impl<T> Tracked<T> {
    pub fn generation(&self) -> u64 {
        self.object["metadata"]["generation"].as_u64().unwrap_or_default()
    }
}

impl Session<'_> {
    /// The cluster's objects of one kind, from the server itself.
    pub(super) async fn load<T: for<'de> Deserialize<'de> + Default>(&self, kind: &str) -> Result<Vec<Tracked<T>>> {
        let all = self.api.list(&metal::kind(kind), &self.assignment.namespace).await?;
        let own = all
            .into_iter()
            .filter(|object| object.label(CLUSTER_LABEL) == Some(&self.assignment.name) && !object.is_terminating());
        own.map(|object| Ok(Tracked { status: status_of(&object).map_err(StepError::Failed)?, object })).collect()
    }

    /// Fails if anyone has changed the object since it was read, so nothing is done on an outdated view.
    pub(super) async fn save<T: Serialize>(&self, tracked: &mut Tracked<T>) -> Result<()> {
        self.may_act()?;
        let (mut body, mut status) = ((*tracked.object).clone(), json!(tracked.status));
        crate::backend::drop_nulls(&mut status);
        if body["status"] != status {
            body["status"] = status;
            tracked.object = self.api.replace_status(&body).await?;
        }
        Ok(())
    }
}
