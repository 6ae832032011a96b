//! What people have ordered with `varve halt` and `varve resume`.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rollout::Signature;
use super::{Attributes, Selector};

const MAX_ORDERS: usize = 200;

/// The `spec` of the `Fleet`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Halts {
    /// Oldest first. The last one that reaches a cluster decides.
    #[serde(rename = "halts")]
    pub orders: Vec<Order>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Order {
    /// It lets clusters go on, instead of halting them.
    pub resume: bool,
    #[serde(flatten)]
    pub reach: Reach,
    #[serde(flatten)]
    pub signature: Signature,
}

/// The clusters that an order is about, including those that are added later. An empty one means all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reach {
    /// Each name, layer or label must have one of its values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub select: BTreeMap<String, BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<String>,
}

impl Reach {
    pub fn new(clusters: &[String], selector: &Selector, wave: Option<String>) -> Self {
        let mut select = selector.values();
        if !clusters.is_empty() {
            let is_selected = |name: &&String| select.get("name").is_none_or(|names| names.contains(*name));
            let names = clusters.iter().filter(is_selected).cloned().collect();
            select.insert("name".into(), names);
        }
        Self { select, wave }
    }

    pub fn is_everything(&self) -> bool {
        self.select.is_empty() && self.wave.is_none()
    }

    pub fn includes(&self, attributes: &Attributes, wave: &str) -> bool {
        self.wave.as_ref().is_none_or(|own| own == wave)
            && self.select.iter().all(|(key, values)| attributes.get(key).is_some_and(|value| values.contains(value)))
    }

    /// Whether it includes every cluster that `other` could.
    fn covers(&self, other: &Self) -> bool {
        (self.wave.is_none() || self.wave == other.wave)
            && self.select.iter().all(|(key, own)| other.select.get(key).is_some_and(|values| values.is_subset(own)))
    }
}

impl Halts {
    pub fn latest_for(&self, attributes: &Attributes, wave: &str) -> Option<&Order> {
        self.orders.iter().rfind(|order| order.reach.includes(attributes, wave))
    }

    /// Who has halted the cluster, if anyone has.
    pub fn halt_of(&self, attributes: &Attributes, wave: &str) -> Option<&Signature> {
        self.latest_for(attributes, wave).filter(|order| !order.resume).map(|order| &order.signature)
    }

    /// With one more order, and without those that no longer decide anything.
    pub fn with(mut self, order: Order) -> Result<Self, String> {
        self.orders.retain(|old| !order.reach.covers(&old.reach));
        self.orders.push(order);
        // Such an order is kept only to tell who gave it.
        while self.orders.len() > MAX_ORDERS && self.orders[0].resume {
            self.orders.remove(0);
        }
        if self.orders.len() > MAX_ORDERS {
            return Err(format!("{MAX_ORDERS} orders are on record; `--all` takes the place of them all"));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(resume: bool, select: &str, wave: Option<&str>) -> Order {
        let terms: Vec<String> = select.split_whitespace().map(String::from).collect();
        let reach = Reach::new(&[], &Selector::parse(&terms).unwrap(), wave.map(String::from));
        Order { resume, reach, ..Order::default() }
    }

    /// Which of a, b (wave early, site x) and p (wave prod, site y) are halted.
    fn halted(halts: &Halts) -> String {
        let clusters = [("a", "x", "early"), ("b", "x", "early"), ("p", "y", "prod")];
        let is_halted = |(name, site, wave): &&(&str, &str, &str)| {
            let attributes = [("name", name), ("site", site)].map(|(key, value)| (key.into(), value.to_string()));
            halts.halt_of(&attributes.into(), wave).is_some()
        };
        clusters.iter().filter(is_halted).map(|(name, ..)| *name).collect()
    }

    #[test]
    fn the_last_order_that_reaches_a_cluster_decides() {
        let mut halts = Halts::default();
        for (next, expected, kept) in [
            (order(false, "", None), "abp", 1),
            (order(true, "name=a", None), "bp", 2),
            (order(true, "", Some("prod")), "b", 3),
            (order(false, "site=y", Some("early")), "b", 4),
            (order(false, "site=x,y", None), "abp", 4),
            (order(true, "", None), "", 1),
        ] {
            halts = halts.with(next).unwrap();
            assert_eq!((halted(&halts).as_str(), halts.orders.len()), (expected, kept));
        }
    }

    #[test]
    fn the_list_is_bounded_and_everything_can_always_be_halted() {
        let fill = |resume| {
            let mut orders = (0..MAX_ORDERS).map(|number| order(resume, &format!("name=c{number}"), None));
            orders.try_fold(Halts::default(), Halts::with).unwrap()
        };
        assert_eq!(halted(&fill(true).with(order(false, "name=a", None)).unwrap()), "a");
        assert!(fill(false).with(order(false, "name=a", None)).is_err());
        assert_eq!(halted(&fill(false).with(order(false, "", None)).unwrap()), "abp");
    }
}
