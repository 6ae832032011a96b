//! Reading and giving the orders in the `Fleet`'s `spec`.

use serde_json::json;

use super::records::{FLEET, fleet_kind};
use super::{Api, ApiError, Patch, stored};
use crate::model::LiveObject;
use crate::model::halt::{Halts, Order};
use crate::model::record::API_VERSION;

/// The daemon writes the same object's status, and must not keep a person from being heard.
const ATTEMPTS: usize = 20;

/// Asks the server itself, so that an order holds from the moment at which it is stored.
#[derive(Clone)]
pub struct HaltStore {
    api: Api,
    namespace: String,
}

pub(super) fn halts_in(fleet: Option<&LiveObject>) -> Result<Halts, ApiError> {
    let halts = fleet.map(stored::halts).transpose();
    let halts = halts.map_err(|why| ApiError::UnreadableRecord(format!("cannot use the Fleet: {why}")))?;
    Ok(halts.unwrap_or_default())
}

impl HaltStore {
    pub fn new(api: &Api, namespace: &str) -> Self {
        Self { api: api.clone(), namespace: namespace.into() }
    }

    async fn fleet(&self) -> Result<Option<LiveObject>, ApiError> {
        self.api.get(&fleet_kind(), &self.namespace, FLEET).await
    }

    pub async fn read(&self) -> Result<Halts, ApiError> {
        halts_in(self.fleet().await?.as_ref())
    }

    /// Returns the orders as they were before this one.
    pub async fn give(&self, order: &Order) -> Result<Halts, ApiError> {
        let refusal = |code: u16, message: &str| ApiError::Refused { code, message: message.into() };
        for _ in 0..ATTEMPTS {
            let fleet = self.fleet().await?.ok_or_else(|| refusal(404, "this management cluster has no fleet yet"))?;
            let before = halts_in(Some(&fleet))?;
            let spec = before.clone().with(order.clone()).map_err(|why| refusal(400, &why))?;
            let version = &fleet["metadata"]["resourceVersion"];
            let metadata = json!({"name": FLEET, "namespace": self.namespace, "resourceVersion": version});
            let body =
                json!({"apiVersion": API_VERSION, "kind": fleet_kind().kind, "metadata": metadata, "spec": spec});
            match self.api.patch(Patch::Merge("varve-request"), &body).await {
                Err(error) if error.is(409) => {}
                result => return result.map(|_| before),
            }
        }
        Err(refusal(409, "the Fleet keeps changing; try again"))
    }
}
