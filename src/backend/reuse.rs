//! Which clusters must render in one snapshot as they did in another.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Fleet, Member};
use crate::inventory::Settings;
use crate::source::Snapshot;

/// Tells whether files differ between two snapshots, looking at each once.
pub struct Comparer<'a> {
    was: &'a Snapshot,
    is: &'a Snapshot,
    is_same: HashMap<Arc<str>, bool>,
}

impl<'a> Comparer<'a> {
    /// Absent if any cluster may have changed, whatever it read.
    pub fn new(was: &'a Snapshot, is: &'a Snapshot, root_file: Option<&str>) -> Option<Self> {
        // A new file may be an optional layer or replace a template, and no cluster has read it yet.
        let shared_files = |snapshot: &Snapshot| {
            let (mut files, unreadable) = snapshot.list("");
            files.retain(|file| !file.starts_with("clusters/") && !file.starts_with("operations/"));
            unreadable.is_empty().then_some(files)
        };
        let has_same_ground = was.has_same(is, root_file?) && shared_files(was)? == shared_files(is)?;
        has_same_ground.then(|| Self { was, is, is_same: HashMap::new() })
    }

    pub fn are_same(&mut self, files: &[Arc<str>]) -> bool {
        files.iter().all(|file| *self.is_same.entry(file.clone()).or_insert_with(|| self.was.has_same(self.is, file)))
    }
}

/// Absent if nothing of this inventory can be reused.
pub fn root_file(settings: &Settings) -> Option<&str> {
    (!settings.has_hidden_layers()).then_some(&settings.file)
}

/// Every file that a valid member's objects and secrets come from.
pub fn inputs(member: &Member) -> Vec<Arc<str>> {
    let specs = || member.rendered.iter().map(|rendered| &rendered.cluster.spec);
    let secrets = specs().flat_map(|spec| spec.secrets.values()).map(|secret| (&secret.sops, &secret.age));
    let bundles = specs().flat_map(|spec| &spec.talos.secrets_bundle).map(|bundle| (&bundle.sops, &bundle.age));
    let encrypted = secrets.chain(bundles).filter_map(|(sops, age)| sops.as_deref().or(age.as_deref()));
    member.entry.reads.iter().cloned().chain(encrypted.map(Arc::from)).collect()
}

/// The valid members of `fleet`, by file, whose inputs are the same in both snapshots.
pub fn unchanged<'a>(fleet: &'a Fleet, was: &Snapshot, is: &Snapshot) -> HashMap<&'a str, &'a Member> {
    let Some(mut files) = Comparer::new(was, is, root_file(&fleet.settings)) else { return HashMap::new() };
    let untouched = fleet.members.iter().filter(|member| member.rendered.is_some() && files.are_same(&inputs(member)));
    untouched.map(|member| (&*member.entry.file, member)).collect()
}
