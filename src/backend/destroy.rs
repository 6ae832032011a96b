//! Deleting a cluster whose controllers tear it down when its root object goes.

use super::{Act, Move, Task};
use crate::model::LiveObject;
use crate::model::record::Owned;

/// The root goes first, while its controllers still have their templates and credentials.
pub fn destroy(task: &Task<'_>) -> Move {
    let root = super::root(task.release).map(|root| root.id());
    let mut left: Vec<&LiveObject> = Vec::new();
    for owned in &task.record.owned {
        let id = &owned.id;
        if id.is_namespace() || id.is_crd() || (task.is_shared)(id) {
            continue;
        } else if !task.live.is_listed(&owned.kind()) {
            return Move::Blocked(format!("cannot list {}", owned.kind()));
        }
        match task.live.get(&owned.kind(), id) {
            Some(found) if owned.uid.as_deref() == Some(found.uid()) => left.push(found),
            Some(_) if Some(id) == root => return Move::Failed(format!("{id} is not the object that varve recorded")),
            _ => {}
        }
    }
    let rank = |object: &&LiveObject| (Some(&object.id()) != root, object.id().is_secret(), object.id().is_template());
    let first = left.iter().map(rank).min();
    left.retain(|object| Some(rank(object)) == first);
    match (left.iter().find(|object| !object.is_terminating()), left.first()) {
        (Some(next), _) if Some(&next.id()) == root => Move::Start(Act::Delete(Owned::of(next))),
        (Some(next), _) => Move::Continue(Act::Delete(Owned::of(next))),
        (None, Some(going)) => Move::Working(format!("{} is being deleted", going.id())),
        (None, None) => Move::Done("the cluster and its objects are gone; its namespace is left".into()),
    }
}
