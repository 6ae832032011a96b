//! A small entry for each cluster, from which to tell which ones a job has to render.
//!
//! A rendered cluster takes a hundred times the memory of its entry. Rendering a part of the fleet gives the same
//! clusters and errors as rendering all of it, provided that the part has every cluster that is not `standalone`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::capi::checks::exclusive_secret;
use super::reuse::{Comparer, inputs, root_file};
use super::{Member, Rendered};
use crate::diagnostic::Problems;
use crate::inventory::Inventory;
use crate::model::{Attributes, Object, digest, placeholder, quick_hash};
use crate::source::Snapshot;
use crate::template::Templates;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub name: String,
    pub file: Arc<str>,
    pub attributes: Attributes,
    pub endpoint: Option<u64>,
    /// It renders on its own.
    is_valid: bool,
    /// It removes a provider, which any cluster may be using.
    concerns_all: bool,
    inputs: Vec<Arc<str>>,
    /// Each object's key, and a hash of its content if other clusters may render it too.
    claims: Vec<(u64, Option<u64>)>,
}

impl IndexEntry {
    fn of(member: &Member) -> Self {
        let (entry, rendered) = (&member.entry, member.rendered.as_deref());
        let claims = rendered
            .into_iter()
            .flat_map(|rendered| rendered.release.objects.iter().map(move |object| claim(object, rendered)));
        let endpoint = rendered.and_then(|rendered| rendered.release.facts.endpoint.as_ref());
        let secret = rendered.and_then(|rendered| exclusive_secret(&rendered.release));
        let exclusive = [Some(quick_hash(&entry.name)), secret.map(|id| quick_hash(&("identity", id)))];
        Self {
            name: entry.name.clone(),
            file: entry.file.clone(),
            attributes: entry.attributes.clone(),
            endpoint: endpoint.map(|endpoint| quick_hash(&endpoint.authority())),
            is_valid: rendered.is_some(),
            concerns_all: rendered
                .is_some_and(|rendered| rendered.cluster.spec.providers.all().any(|declared| declared.provider.remove)),
            inputs: inputs(member),
            claims: claims.chain(exclusive.into_iter().flatten().map(|key| (key, None))).collect(),
        }
    }

    /// The keys of its objects.
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.claims.iter().map(|(key, _)| *key)
    }
}

fn claim(object: &Object, rendered: &Rendered) -> (u64, Option<u64>) {
    let content = || {
        let secrets = placeholder::in_json(object.manifest()).into_iter();
        let sources = secrets.map(|found| Some(&rendered.secrets.get(placeholder::name_in(found))?.fingerprint));
        u64::from_str_radix(&digest(&(object, sources.collect::<Vec<_>>()), 16), 16).unwrap_or_default()
    };
    (object.id().key(), (!object.is_exclusive()).then(content))
}

/// What an index knows apart from its snapshot, and so what can be stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct IndexEntries {
    root_file: Option<String>,
    /// By file.
    all: Vec<Arc<IndexEntry>>,
}

pub struct ClusterIndex {
    pub snapshot: Snapshot,
    pub entries: IndexEntries,
    /// The valid clusters that no other one can make invalid, nor they another.
    pub standalone: Vec<Arc<IndexEntry>>,
}

impl ClusterIndex {
    pub fn new(snapshot: Snapshot, entries: IndexEntries) -> Self {
        let mut contents = HashMap::<u64, Option<u64>>::with_capacity(entries.all.len() * 10);
        let mut disputed = HashSet::new();
        for (key, content) in entries.all.iter().flat_map(|entry| &entry.claims) {
            if contents.insert(*key, *content).is_some_and(|other| other.is_none() || other != *content) {
                disputed.insert(*key);
            }
        }
        let all_matter = entries.all.iter().any(|entry| entry.concerns_all);
        let is_standalone = |entry: &&Arc<IndexEntry>| {
            !all_matter && entry.is_valid && (disputed.is_empty() || entry.keys().all(|key| !disputed.contains(&key)))
        };
        Self { snapshot, standalone: entries.all.iter().filter(is_standalone).cloned().collect(), entries }
    }

    /// Renders every cluster, and keeps only what `take` makes of it. Fails only when `varve.yaml` does.
    pub fn read<T: Send>(
        snapshot: &Snapshot,
        take: impl Fn(&Member) -> Option<T> + Sync,
    ) -> Result<(Self, Vec<T>), Problems> {
        Self::read_rest(snapshot, &HashMap::new(), take)
    }

    fn read_rest<T: Send>(
        snapshot: &Snapshot,
        known: &HashMap<&str, &Arc<IndexEntry>>,
        take: impl Fn(&Member) -> Option<T> + Sync,
    ) -> Result<(Self, Vec<T>), Problems> {
        let (inventory, paths) = Inventory::open(snapshot).map_err(Problems::from_iter)?;
        let templates = Templates::new(&inventory.files);
        let read = |path: &String| match known.get(path.as_str()) {
            Some(entry) => (Arc::clone(entry), None),
            None => {
                let member = Member::render(inventory.entry(path), &templates, &inventory);
                (Arc::new(IndexEntry::of(&member)), take(&member))
            }
        };
        let (all, taken): (Vec<_>, Vec<_>) = paths.par_iter().map(read).unzip();
        let entries = IndexEntries { root_file: root_file(&inventory.settings).map(str::to_owned), all };
        Ok((Self::new(snapshot.clone(), entries), taken.into_iter().flatten().collect()))
    }

    /// A cluster whose inputs are the same keeps the same entry.
    pub fn following(earlier: Option<&Self>, snapshot: &Snapshot) -> Result<Self, Problems> {
        let known = earlier.map(|earlier| earlier.unchanged_in(snapshot)).unwrap_or_default();
        Self::read_rest(snapshot, &known, |_| None::<()>).map(|(index, _)| index)
    }

    /// The same, unless so much has changed that the whole fleet may as well be rendered.
    pub fn following_closely(&self, snapshot: &Snapshot) -> Option<Self> {
        let known = Some(self.unchanged_in(snapshot)).filter(|known| known.len() * 2 > self.all().len())?;
        Self::read_rest(snapshot, &known, |_| None::<()>).ok().map(|(index, _)| index)
    }

    /// Of a whole fleet that is rendered already. A member that another made invalid is read again when it is needed.
    pub fn of(fleet: &super::Fleet, snapshot: &Snapshot) -> Self {
        let mut all: Vec<_> = fleet.members.par_iter().map(|member| Arc::new(IndexEntry::of(member))).collect();
        all.sort_by(|a, b| a.file.cmp(&b.file));
        Self::new(snapshot.clone(), IndexEntries { root_file: root_file(&fleet.settings).map(str::to_owned), all })
    }

    pub fn all(&self) -> &[Arc<IndexEntry>] {
        &self.entries.all
    }

    /// The entries, by file, that hold in `snapshot` too.
    fn unchanged_in(&self, snapshot: &Snapshot) -> HashMap<&str, &Arc<IndexEntry>> {
        let Some(mut files) = Comparer::new(&self.snapshot, snapshot, self.entries.root_file.as_deref()) else {
            return HashMap::new();
        };
        let entries = self.all().iter().filter(|entry| entry.is_valid && files.are_same(&entry.inputs));
        entries.map(|entry| (&*entry.file, entry)).collect()
    }

    /// The snapshot without the standalone clusters that `is_needed` turns down.
    pub fn part(&self, is_needed: impl Fn(&Arc<IndexEntry>) -> bool) -> Snapshot {
        self.snapshot.without(self.spare(is_needed))
    }

    pub fn spare(&self, is_needed: impl Fn(&Arc<IndexEntry>) -> bool) -> HashSet<Arc<str>> {
        let spare = self.standalone.iter().filter(|entry| entry.file.starts_with("clusters/") && !is_needed(entry));
        spare.map(|entry| entry.file.clone()).collect()
    }
}
