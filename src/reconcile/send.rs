//! Sending one object to the server.

use serde_json::{Value as Json, json};

use super::{Reconciler, require};
use crate::kube::{Api, ApiError, Lease, Patch};
use crate::model::record::ClusterRecord;
use crate::model::secret::Values;
use crate::model::{LiveObject, MANAGER, ObjectId, placeholder};
use crate::plan::{Action, Write, takeover};

/// Holds a pool's size between varve letting go of it and an autoscaler first setting it.
const HANDOVER_MANAGER: &str = "varve-handover";
const ATTEMPTS: usize = 5;

impl Reconciler {
    /// An update names the version that it replaces, so one that arrives late cannot undo a newer leader's. Where it
    /// was only a controller that got in between, the record can be claimed again.
    pub(super) async fn send_fenced(
        &self,
        name: &str,
        write: &Write,
        values: &Values,
        record: &ClusterRecord,
        lease: &Lease,
    ) -> Result<LiveObject, ApiError> {
        let (id, mut version, mut attempts) = (write.object.id(), write.existing.as_ref().map(LiveObject::version), 0);
        loop {
            require(lease)?;
            let result = send(&self.api, write, values, record, version).await;
            attempts += 1;
            if attempts == ATTEMPTS || !result.as_ref().is_err_and(|error| error.is(409)) {
                return result;
            }
            let found = self.api.get(&write.object.kind(), &id.namespace, &id.name).await?;
            let is_same = |found: &LiveObject| write.existing.as_ref().is_some_and(|old| old.uid() == found.uid());
            let Some(found) = found.filter(is_same) else { return result };
            version = Some(found.version());
            self.claim(name, record, lease).await?;
        }
    }
}

/// The one place where secrets' values meet objects.
pub(super) async fn apply(api: &Api, write: &Write, body: &Json, values: &Values) -> Result<LiveObject, ApiError> {
    let placeholders = placeholder::in_json(body);
    if ObjectId::of(body).keeps_placeholders() || placeholders.is_empty() {
        return api.patch(Patch::Apply(MANAGER), body).await;
    }
    let has_secrets = placeholders.into_iter().any(placeholder::is_secret);
    let live = write.existing.as_deref().filter(|_| write.has_same_secrets).unwrap_or(&Json::Null);
    let filled = placeholder::fill(body, live, values).map_err(|message| ApiError::Refused { code: 400, message })?;
    api.patch(Patch::Apply(MANAGER), &filled).await.map_err(|error| if has_secrets { error.withheld() } else { error })
}

async fn send(
    api: &Api,
    write: &Write,
    values: &Values,
    record: &ClusterRecord,
    mut version: Option<u64>,
) -> Result<LiveObject, ApiError> {
    let mut body = write.body.clone();
    if let Some(existing) = &write.existing {
        body["metadata"]["uid"] = json!(existing.uid());
        if let Some(replicas) = write.hand_over {
            let id = write.object.id();
            let fence = version.map(|it| it.to_string());
            let metadata =
                json!({"name": id.name, "namespace": id.namespace, "uid": existing.uid(), "resourceVersion": fence});
            let spec = json!({"replicas": replicas});
            let size = json!({"apiVersion": body["apiVersion"], "kind": id.kind, "metadata": metadata, "spec": spec});
            version = Some(api.patch(Patch::Apply(HANDOVER_MANAGER), &size).await?.version());
        }
    }
    let mut fenced = body.clone();
    version.into_iter().for_each(|version| fenced["metadata"]["resourceVersion"] = version.to_string().into());
    let mut stored = apply(api, write, &fenced, values).await?;
    let Some(released) = record.released.as_ref().filter(|_| write.action == Action::Adopt) else { return Ok(stored) };
    for _ in 0..ATTEMPTS {
        let Some(operations) = takeover(&write.object, &stored, &released.release, &released.drift().ignore) else {
            return Ok(stored);
        };
        match api.patch(Patch::Operations(MANAGER, &operations), &body).await {
            // Its controller wrote to it in between, as it is likely to just after a change.
            Err(error) if error.is(409) => stored = apply(api, write, &body, values).await?,
            result => return result.map_err(|error| if values.is_empty() { error } else { error.withheld() }),
        }
    }
    Err(ApiError::Refused { code: 409, message: "it keeps changing, so its fields could not be taken over".into() })
}
