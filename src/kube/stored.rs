//! From a stored object to the record in it, or to why this version of varve cannot use it.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::model::LiveObject;
use crate::model::config::FORMAT;
use crate::model::halt::Halts;
use crate::model::record::{ClusterRecord, FleetRecord};
use crate::model::run::OperationRecord;

pub struct Envelope<T> {
    pub metadata: Json,
    /// Absent if its writer was stopped between creating it and filling it in.
    pub record: Option<Result<Arc<T>, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parts<'a> {
    metadata: Json,
    spec: Json,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Versioned {
    format: u64,
}

fn parse<T: DeserializeOwned>(status: &RawValue) -> Result<T, String> {
    if serde_json::from_str(status.get()).is_ok_and(|Versioned { format }| format > FORMAT.into()) {
        return Err("its record was written by a newer varve".into());
    }
    serde_json::from_str(status.get()).map_err(|error| format!("its record is damaged: {error}"))
}

/// `finish` is given the record, if there is one, and the object's `spec`.
fn open<T: DeserializeOwned>(
    object: &LiveObject,
    finish: impl FnOnce(Option<T>, &Json) -> Option<Result<T, String>>,
) -> Envelope<T> {
    let text = object.text();
    let (Parts { metadata, spec, status }, damage) = match serde_json::from_str(&text) {
        Ok(parts) => (parts, None),
        Err(error) => (Parts::default(), Some(Err(format!("its record is damaged: {error}")))),
    };
    let record = match damage.or_else(|| status.map(parse)).transpose() {
        Ok(record) => finish(record, &spec),
        Err(why) => Some(Err(why)),
    };
    Envelope { metadata, record: record.map(|record| record.map(Arc::new)) }
}

/// Dropping a request that cannot be read would drop the others with it, such as one to cancel.
fn requests<T: DeserializeOwned + Default>(spec: &Json) -> Result<T, String> {
    let requests = Option::deserialize(spec).map_err(|error| format!("its record's `spec` cannot be read: {error}"))?;
    Ok(requests.unwrap_or_default())
}

pub fn cluster(object: &LiveObject) -> Envelope<ClusterRecord> {
    open(object, |record, spec| {
        Some(requests(spec).map(|requests| ClusterRecord { requests, ..record.unwrap_or_default() }))
    })
}

pub fn operation(object: &LiveObject) -> Envelope<OperationRecord> {
    open(object, |record: Option<OperationRecord>, spec| {
        let record = record?;
        if record.targets.values().any(|target| !target.is_over() && target.steps.len() != record.steps.len()) {
            return Some(Err("its record is damaged: a target lacks steps".into()));
        }
        Some(requests(spec).map(|requests| OperationRecord { requests, ..record }))
    })
}

pub fn halts(fleet: &LiveObject) -> Result<Halts, String> {
    requests(&fleet["spec"])
}

pub fn fleet(object: &LiveObject) -> Result<FleetRecord, String> {
    let envelope = open(object, |record, _| record.map(Ok));
    Ok(envelope.record.transpose()?.map(Arc::unwrap_or_clone).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A later version may add fields, and lose none.
    fn holds(new: &Json, old: &Json) -> bool {
        match (new, old) {
            (Json::Object(_), Json::Object(old)) => old.iter().all(|(key, old)| holds(&new[key], old)),
            (Json::Array(new), Json::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
            }
            _ => new == old,
        }
    }

    #[test]
    fn what_is_newer_or_cannot_be_read_is_not_taken_for_empty() {
        let object = |content: Json| LiveObject::from(content);
        assert_eq!(fleet(&object(json!({}))), Ok(FleetRecord::default()));
        assert!(fleet(&object(json!({"status": {"format": 2}}))).unwrap_err().contains("a newer varve"));
        assert!(fleet(&object(json!({"status": {"clusters": "3"}}))).unwrap_err().contains("damaged"));

        let approval = json!({"plan": "a", "waive": ["windows"]});
        let misspelt = object(json!({"status": {}, "spec": {"approve": approval, "approvals": {"c": approval}}}));
        assert!(cluster(&misspelt).record.unwrap().unwrap_err().contains("unknown variant `windows`"));
        assert!(operation(&misspelt).record.unwrap().unwrap_err().contains("unknown variant `windows`"));
    }

    #[test]
    fn format_1_records_from_the_middle_of_a_rollout_open_whole() {
        let frozen: Vec<Json> = serde_json::from_str(include_str!("../../tests/format1/mid-rollout.json")).unwrap();
        assert!(frozen.len() > 5);
        for stored in frozen {
            let object = LiveObject::from(stored.clone());
            let (spec, status) = match stored["kind"].as_str().unwrap() {
                "Fleet" => (Json::Null, json!(fleet(&object).unwrap())),
                "Operation" => {
                    operation(&object).record.unwrap().map(|record| (json!(record.requests), json!(record))).unwrap()
                }
                _ => cluster(&object).record.unwrap().map(|record| (json!(record.requests), json!(record))).unwrap(),
            };
            assert!(
                holds(
                    &json!({"kind": stored["kind"], "metadata": stored["metadata"], "spec": spec, "status": status}),
                    &stored
                ),
                "{stored:#}"
            );
        }
    }
}
