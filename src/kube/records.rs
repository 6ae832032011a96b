//! Reading and writing `Fleet`, `ManagedCluster` and `Operation` records, and their Events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::sync::Notify;

use super::{Api, ApiError, Observer, Patch};
use crate::model::config::FORMAT;
use crate::model::record::{API_VERSION, ClusterRecord, FleetRecord, Records, Requests, Stored};
use crate::model::rollout::Approval;
use crate::model::run::{OperationRecord, OperationRequests, Operations};
use crate::model::{Kind, Listing, LiveObject, ObjectId};

pub const SYSTEM_NAMESPACE: &str = "varve-system";
const FLEET: &str = "fleet";

type Parsed = Result<Arc<ClusterRecord>, String>;

pub struct RecordStore {
    api: Api,
    namespace: String,
    observer: Observer,
    /// Each record as last read or written. A write succeeds only if the server still has that version.
    seen: Mutex<HashMap<ObjectId, (LiveObject, Option<Parsed>)>>,
}

fn cluster_kind() -> Kind {
    Kind::new(API_VERSION, "ManagedCluster")
}

fn fleet_kind() -> Kind {
    Kind::new(API_VERSION, "Fleet")
}

fn operation_kind() -> Kind {
    Kind::new(API_VERSION, "Operation")
}

/// Absent if its writer was stopped between creating it and filling it in.
fn parse_operation(object: &LiveObject) -> Option<Result<Arc<OperationRecord>, String>> {
    let status = object.get("status")?;
    let record = match OperationRecord::deserialize(status) {
        _ if status["format"].as_u64() > Some(FORMAT.into()) => Err("its record was written by a newer varve".into()),
        Ok(record) if record.targets.values().any(|it| !it.is_over() && it.steps.len() != record.steps.len()) => {
            Err("its record is damaged: a target lacks steps".into())
        }
        record => record.map_err(|error| format!("its record is damaged: {error}")),
    };
    let requests = OperationRequests::deserialize(&object["spec"]).unwrap_or_default();
    Some(record.map(|record| Arc::new(OperationRecord { requests, ..record })))
}

fn parse(object: &LiveObject) -> Parsed {
    let record = match &object["status"] {
        Json::Null => ClusterRecord::default(),
        status if status["format"].as_u64() > Some(FORMAT.into()) => {
            return Err("its record was written by a newer varve".into());
        }
        status => ClusterRecord::deserialize(status).map_err(|error| format!("its record is damaged: {error}"))?,
    };
    Ok(Arc::new(ClusterRecord { requests: Requests::deserialize(&object["spec"]).unwrap_or_default(), ..record }))
}

impl RecordStore {
    pub fn new(api: &Api, namespace: &str, changed: Option<Arc<Notify>>) -> Self {
        Self {
            api: api.clone(),
            namespace: namespace.into(),
            observer: Observer::new(api, namespace, changed),
            seen: Mutex::default(),
        }
    }

    fn seen(&self) -> MutexGuard<'_, HashMap<ObjectId, (LiveObject, Option<Parsed>)>> {
        self.seen.lock().expect("never held across a panic")
    }

    fn id(&self, kind: &Kind, name: &str) -> ObjectId {
        ObjectId {
            group: kind.group().into(),
            kind: kind.kind.clone(),
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }

    /// Without varve's CRDs there are simply no records.
    async fn list(&self, kind: &Kind) -> Result<Vec<LiveObject>, ApiError> {
        let objects = match self.observer.listing(kind).await? {
            Listing::Listed { objects, .. } => objects,
            Listing::NotInstalled => Default::default(),
            Listing::Unreadable(message) => return Err(ApiError::Refused { code: 403, message }),
        };
        let mut seen = self.seen();
        seen.retain(|id, (known, _)| {
            id.kind != kind.kind || objects.get(id).is_some_and(|object| Arc::ptr_eq(&object.0, &known.0))
        });
        for (id, object) in &objects {
            seen.entry(id.clone()).or_insert_with(|| (object.clone(), None));
        }
        Ok(objects.into_values().collect())
    }

    pub async fn clusters(&self) -> Result<Records, ApiError> {
        let objects = self.list(&cluster_kind()).await?;
        let mut seen = self.seen();
        let parsed = objects.iter().filter_map(|object| {
            let id = object.id();
            let parsed = seen.get_mut(&id)?.1.get_or_insert_with(|| parse(object)).clone();
            Some((id.name, parsed))
        });
        Ok(parsed.collect())
    }

    pub async fn operations(&self) -> Result<Operations, ApiError> {
        let objects = self.list(&operation_kind()).await?;
        Ok(objects.iter().filter_map(|object| Some((object.id().name, parse_operation(object)?))).collect())
    }

    pub async fn all(&self) -> Result<Stored, ApiError> {
        let ledger = self.fleet().await?.unwrap_or_default().ledger;
        Ok(Stored { records: self.clusters().await?, operations: self.operations().await?, ledger })
    }

    pub async fn save_operation(&self, id: &str, record: &OperationRecord) -> Result<(), ApiError> {
        self.save(&operation_kind(), id, record).await
    }

    /// Adds to what people ask of an operation.
    pub async fn request_of_operation(&self, id: &str, requests: &OperationRequests) -> Result<(), ApiError> {
        self.merge_spec(&operation_kind(), id, json!(requests)).await
    }

    pub async fn approve(&self, name: &str, approval: &Approval) -> Result<(), ApiError> {
        self.merge_spec(&cluster_kind(), name, json!({"approve": approval})).await
    }

    async fn merge_spec(&self, kind: &Kind, name: &str, spec: Json) -> Result<(), ApiError> {
        let metadata = json!({"name": name, "namespace": self.namespace});
        let body = json!({"apiVersion": API_VERSION, "kind": kind.kind, "metadata": metadata, "spec": spec});
        self.api.patch(Patch::Merge("varve-request"), &body).await.map(drop)
    }

    pub async fn fleet(&self) -> Result<Option<FleetRecord>, ApiError> {
        let fleet = self.list(&fleet_kind()).await?.into_iter().find(|object| object.id().name == FLEET);
        Ok(fleet.map(|fleet| FleetRecord::deserialize(&fleet["status"]).unwrap_or_default()))
    }

    async fn save(&self, kind: &Kind, name: &str, status: &impl Serialize) -> Result<(), ApiError> {
        let id = self.id(kind, name);
        let known = self.seen().get(&id).map(|(object, _)| object.clone());
        let current = match known {
            Some(current) => current,
            None => self.api.create(&json!({"apiVersion": API_VERSION, "kind": kind.kind, "metadata": {"name": name, "namespace": self.namespace}})).await?,
        };
        let body =
            json!({"apiVersion": API_VERSION, "kind": kind.kind, "metadata": current["metadata"], "status": status});
        let stored = self.api.replace(&body, "/status").await?;
        self.observer.note(&stored);
        self.seen().insert(id, (stored, None));
        Ok(())
    }

    pub async fn save_cluster(&self, name: &str, record: &ClusterRecord) -> Result<(), ApiError> {
        self.save(&cluster_kind(), name, record).await
    }

    pub async fn save_fleet(&self, record: &FleetRecord) -> Result<(), ApiError> {
        self.save(&fleet_kind(), FLEET, record).await
    }

    /// What a person asks for. It needs no Lease: the writer acts on it, or finds that it no longer fits.
    pub async fn request(&self, name: &str, requests: &Requests) -> Result<(), ApiError> {
        let metadata = json!({"name": name, "namespace": self.namespace});
        let body =
            json!({"apiVersion": API_VERSION, "kind": cluster_kind().kind, "metadata": metadata, "spec": requests});
        self.api.patch(Patch::Apply("varve-request"), &body).await.map(drop)
    }

    pub async fn delete_cluster(&self, name: &str) -> Result<(), ApiError> {
        self.delete(&cluster_kind(), name).await
    }

    pub async fn delete_operation(&self, id: &str) -> Result<(), ApiError> {
        self.delete(&operation_kind(), id).await
    }

    async fn delete(&self, kind: &Kind, name: &str) -> Result<(), ApiError> {
        let id = self.id(kind, name);
        let known = self.seen().remove(&id);
        match known {
            Some((object, _)) => self.api.delete(kind, &id, object.uid()).await,
            None => Ok(()),
        }
    }

    /// An Event on a cluster's record, or without a name, on the `Fleet`. Losing one stops nothing.
    pub async fn event(&self, cluster: Option<&str>, is_warning: bool, reason: &str, message: &str) {
        let id = cluster.map_or_else(|| self.id(&fleet_kind(), FLEET), |name| self.id(&cluster_kind(), name));
        let Some(uid) = self.seen().get(&id).map(|(object, _)| object.uid().to_owned()) else { return };
        let now = format!("{:.0}", jiff::Timestamp::now());
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}-", id.name), "namespace": self.namespace},
            "involvedObject": {"apiVersion": API_VERSION, "kind": id.kind, "name": id.name, "namespace": self.namespace, "uid": uid},
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": crate::diagnostic::excerpt(message, 1000),
            "source": {"component": "varve"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        if let Err(error) = self.api.create(&event).await {
            tracing::debug!("cannot record an Event: {error}");
        }
    }
}
