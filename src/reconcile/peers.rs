//! The clusters of the inventory that other management clusters have, as far as they hold up this one's waves.

use std::collections::{BTreeSet, HashMap};

use crate::model::Attributes;
use crate::model::rollout::{Holdup, Policy};
use crate::plan::PeerCluster;

/// What the daemons given with `--peer` say about one commit.
#[derive(Default)]
pub struct PeerReports {
    /// By cluster. Absent where the peer's word is not about this commit, or not to be relied on.
    pub holdups: HashMap<String, Option<Vec<Holdup>>>,
    /// One of them has not answered, and so may have any cluster.
    pub are_incomplete: bool,
}

#[derive(Default)]
pub struct Elsewhere {
    pub clusters: Vec<PeerCluster>,
    /// Earlier waves with clusters that no peer has. They hold nothing up, so people must be told.
    pub unseen_waves: BTreeSet<String>,
}

impl PeerReports {
    /// `own` are the clusters that this management cluster has, and `others` the rest of the inventory.
    pub fn about<'a>(
        &self,
        policy: &Policy,
        own: impl Iterator<Item = &'a Attributes>,
        others: Vec<(&str, &Attributes)>,
    ) -> Elsewhere {
        let mut elsewhere = Elsewhere::default();
        if others.is_empty() {
            return elsewhere;
        }
        let last_rank = own.map(|attributes| policy.wave_of(attributes).0).max().unwrap_or(0);
        for (name, attributes) in others {
            let unknown = self.are_incomplete.then_some(None);
            match (self.holdups.get(name).cloned().or(unknown), policy.wave_of(attributes)) {
                (Some(holdups), _) => {
                    elsewhere.clusters.push(PeerCluster { name: name.into(), attributes: attributes.clone(), holdups });
                }
                (None, (rank, wave)) if rank < last_rank => {
                    elsewhere.unseen_waves.insert(wave.name.clone());
                }
                (None, _) => {}
            }
        }
        elsewhere
    }
}

pub fn unseen_wave_warning(wave: &str) -> String {
    format!(
        "wave {wave} has clusters that are neither managed here nor reported by a `--peer`, so later waves do not wait for them"
    )
}
