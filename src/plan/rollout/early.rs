//! The part of a waiting change that need not wait: more machines, and new credentials.

use std::collections::BTreeSet;

use crate::backend::{self, Rendered};
use crate::model::{Effect, Impact, Live, Object, ObjectId, Release, addon};
use crate::plan::{Assessment, Change};

pub fn ahead_of_the_gates(
    cluster: &Assessment<'_>,
    rendered: &Rendered,
    contested: &BTreeSet<ObjectId>,
    live: &Live,
) -> Option<Change> {
    let old = cluster.released.as_ref()?;
    let grown = backend::of(old.facts.backend).scaled_up(old, &rendered.release);
    // Writing an object undoes its live edits too, and only those that are about to be healed pass the gates first.
    let is_gated = |id: &ObjectId| cluster.is_pending(id) && !contested.contains(id);
    let is_written = |object: &Object| !old.objects.contains(object) && !is_gated(object.id());
    let is_harmless =
        grown == *old || Effect::total(&cluster.effects_on_live(&grown, live, is_written)).0 == Impact::None;
    let release = if is_harmless { grown } else { old.clone() };
    Change::only_updates(old, with_new_credentials(release, &rendered.release))
}

fn with_new_credentials(mut release: Release, new: &Release) -> Release {
    let is_credential = |object: &&Object| object.id().is_secret() && !addon::is_manifest_secret(object.manifest());
    for secret in new.objects.iter().filter(is_credential) {
        let Some(index) = release.objects.iter().position(|held| held.id() == secret.id() && held != secret) else {
            continue;
        };
        let mut rotated = release.clone();
        rotated.objects[index] = secret.clone();
        // More than a new password, such as another CA to trust, waits with the rest.
        if backend::effects(&release, &rotated).is_empty() {
            release = rotated;
        }
    }
    release
}
