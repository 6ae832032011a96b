//! Whether a Cluster API cluster runs its release and is well, and if not, the most specific reason that is given.

mod addons;
mod cluster;
mod control_plane;
mod pool;
mod reasons;

#[cfg(test)]
mod tests;

pub use control_plane::{etcd_error, is_steady as control_plane_is_steady};
pub use pool::is_steady as pool_is_steady;

use super::addons::{CHART, RESOURCE_SET};
use super::{CONTROL_PLANE, DEPLOYMENT, HOSTED_CONTROL_PLANE, machines};
use crate::backend::Health;
use crate::model::{Listing, Live, LiveObject, Object, Release};
use reasons::Reasons;

/// A release, or one stage of it, against what is live.
struct Context<'a> {
    release: &'a Release,
    live: &'a Live,
    reasons: Reasons<'a>,
}

type Judge = fn(&Context<'_>, &LiveObject) -> Health;

/// From cause to effect: without infrastructure there is no control plane, and a Cluster only sums up the rest.
const PARTS: [(&str, Judge); 5] = [
    ("Cluster", cluster::infrastructure),
    (CONTROL_PLANE, control_plane::health),
    (HOSTED_CONTROL_PLANE, control_plane::hosted_health),
    (DEPLOYMENT, pool::health),
    ("Cluster", cluster::health),
];
const ADDONS: [(&str, Judge); 2] = [(RESOURCE_SET, addons::resource_set), (CHART, addons::chart)];

pub fn health(release: &Release, live: &Live) -> Health {
    if let Some(why) = unseen_machines(release, live) {
        return Health::Progressing(why);
    }
    let context = Context { release, live, reasons: Reasons::of(release) };
    let machines = context.worst(&PARTS, |_| true);
    let addons = context.worst(&ADDONS, |object| object.declared_as().is_some());
    match (machines.reason(), addons.reason()) {
        // Either may be the cause of the other: Nodes need a CNI, and a chart's pods need Nodes.
        (Some(first), Some(second)) => {
            let both = format!("{first}; {second}");
            let has_failed = matches!(machines, Health::Failed(_)) || matches!(addons, Health::Failed(_));
            if has_failed { Health::Failed(both) } else { Health::Progressing(both) }
        }
        (None, _) => addons,
        (_, None) => machines,
    }
}

fn unseen_machines(release: &Release, live: &Live) -> Option<String> {
    machines::kinds(release).iter().find_map(|kind| match live.0.get(kind) {
        Some(Listing::Listed { .. } | Listing::NotInstalled) => None,
        Some(Listing::Unreadable(why)) => Some(format!("its machines cannot be seen: {why}")),
        None => Some(format!("its machines cannot be seen: {kind} was not listed")),
    })
}

impl Context<'_> {
    fn worst(&self, parts: &[(&str, Judge)], counts: fn(&Object) -> bool) -> Health {
        let mut worst = Health::Healthy;
        for (kind, judge) in parts {
            for object in self.release.objects.iter().filter(|object| object.id().kind == *kind && counts(object)) {
                worst = worst.or_worse(self.judge(object, *judge));
            }
        }
        worst
    }

    fn judge(&self, object: &Object, judge: Judge) -> Health {
        let Some(found) = self.live.find(object) else {
            return Health::Progressing(format!("{} does not exist yet", object.id()));
        };
        match self.reasons.failure_message(found) {
            Some(why) => Health::Failed(why),
            None => judge(self, found),
        }
    }
}

/// Whether each of these counts in an object's status is its `spec.replicas`.
fn has_all(object: &LiveObject, counts: &[&str]) -> bool {
    let wanted = object["spec"]["replicas"].as_u64();
    counts.iter().all(|count| Some(object["status"][count].as_u64().unwrap_or(0)) == wanted)
}
