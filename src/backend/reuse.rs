//! Which clusters must render in one snapshot as they did in another.

use std::collections::{BTreeSet, HashMap};

use super::{Fleet, Member};
use crate::source::Snapshot;

/// The valid members of `fleet`, by file, whose inputs are the same in both snapshots.
pub fn unchanged<'a>(fleet: &'a Fleet, was: &Snapshot, is: &Snapshot) -> HashMap<&'a str, &'a Member> {
    // A new file may be an optional layer or replace a template, and no cluster has read it yet.
    let shared_files = |snapshot: &Snapshot| {
        let (mut files, unreadable) = snapshot.list("");
        files.retain(|file| !file.starts_with("clusters/") && !file.starts_with("operations/"));
        unreadable.is_empty().then_some(files)
    };
    let is_same = |file: &str| was.has_same(is, file);
    if !is_same(&fleet.settings.file) || shared_files(was).is_none_or(|files| shared_files(is) != Some(files)) {
        return HashMap::new();
    }
    let inputs = |member: &'a Member| {
        let secrets = member.rendered.iter().flat_map(|rendered| rendered.cluster.spec.secrets.values());
        let secret_files = secrets.filter_map(|secret| secret.sops.as_deref().or(secret.age.as_deref()));
        let bundle = member.rendered.iter().filter_map(|rendered| rendered.cluster.spec.talos.secrets_bundle.as_ref());
        let bundle_file = bundle.filter_map(|bundle| bundle.sops.as_deref().or(bundle.age.as_deref()));
        member.entry.reads.iter().map(|file| &**file).chain(secret_files).chain(bundle_file)
    };
    let valid = || fleet.members.iter().filter(|member| member.rendered.is_some());
    let mut edited: BTreeSet<&str> = valid().flat_map(inputs).collect();
    edited.retain(|file| !is_same(file));
    let untouched = valid().filter(|member| inputs(member).all(|file| !edited.contains(file)));
    untouched.map(|member| (&*member.entry.file, member)).collect()
}
