//! Deleting a cluster whose controllers tear it down when its root object goes.

use super::{Request, StepOutcome, Task};
use crate::model::record::Owned;
use crate::model::{LiveObject, ObjectRole};

/// The root goes first, while its controllers still have their templates and credentials.
pub fn destroy(task: &Task<'_>) -> StepOutcome {
    let root = super::root(task.release).map(|root| root.id());
    let mut left: Vec<&LiveObject> = Vec::new();
    for owned in &task.record.owned {
        let id = &owned.id;
        if id.is_namespace() || id.is_crd() || (task.is_shared)(id) {
            continue;
        } else if !task.live.is_listed(&owned.kind()) {
            return StepOutcome::Blocked(format!("cannot list {}", owned.kind()));
        }
        match task.live.get(&owned.kind(), id) {
            Some(found) if owned.uid.as_deref() == Some(found.uid()) => left.push(found),
            Some(_) if Some(id) == root => {
                return StepOutcome::Failed(format!("{id} is not the object that varve recorded"));
            }
            _ => {}
        }
    }
    let rank = |object: &&LiveObject| {
        (Some(&object.id()) != root, object.id().is_secret(), object.role() == ObjectRole::Template)
    };
    let first = left.iter().map(rank).min();
    left.retain(|object| Some(rank(object)) == first);
    match (left.iter().find(|object| !object.is_terminating()), left.first()) {
        (Some(next), _) if Some(&next.id()) == root => StepOutcome::Start(Request::Delete(Owned::of(next))),
        (Some(next), _) => StepOutcome::Continue(Request::Delete(Owned::of(next))),
        (None, Some(going)) => StepOutcome::Working(format!("{} is being deleted", going.id())),
        (None, None) => StepOutcome::Done("the cluster and its objects are gone; its namespace is left".into()),
    }
}
