//! What an order to halt or resume has done.

use serde::Serialize;

use super::halt::{Halts, Order};
use super::record::Records;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub order: Order,
    /// Those that it has halted, or has let go on.
    pub clusters: Vec<String>,
    /// Those of them on which a rollout is under way.
    pub rolling: Vec<String>,
    /// Those that other orders halt.
    pub still_halted: Vec<String>,
    /// The last writer was a varve that knows halts.
    pub is_obeyed: bool,
}

impl Receipt {
    pub fn new(order: Order, before: &Halts, records: &Records, is_obeyed: bool) -> Self {
        let (clusters, rolling, still_halted) = Default::default();
        let mut receipt = Self { order, clusters, rolling, still_halted, is_obeyed };
        for (name, record) in records.iter().filter_map(|(name, record)| Some((name, record.as_ref().ok()?))) {
            let was_halted = before.halt_of(&record.attributes, &record.wave).is_some();
            if !receipt.order.reach.includes(&record.attributes, &record.wave) {
                receipt.still_halted.extend(was_halted.then(|| name.clone()));
            } else if was_halted || !receipt.order.resume {
                let is_rolling = record.rollout.as_ref().is_some_and(|rollout| rollout.holds_slot());
                receipt.clusters.push(name.clone());
                receipt.rolling.extend(is_rolling.then(|| name.clone()));
            }
        }
        receipt
    }
}
