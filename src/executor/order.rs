//! Which nodes are changed next. Nothing here talks to a node.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::model::spec::Role;

/// One node, as far as the order depends on it.
#[derive(Clone)]
pub struct Standing {
    pub role: Role,
    /// It has been healthy once. A new node holds up no other.
    pub has_served: bool,
    pub needs_change: bool,
    /// A change to it has begun, and is not known to have ended well.
    pub is_changing: bool,
    /// It has a change to take and cannot: it does not answer, or the change has just failed.
    pub is_stuck: bool,
    pub ailments: BTreeSet<String>,
}

/// By index.
#[derive(Debug, PartialEq, Eq)]
pub enum Choice {
    Change(Vec<usize>),
    WaitFor(usize),
    Nothing,
}

/// `nodes` has the control planes first.
pub fn choose(nodes: &[Standing], parallel_workers: usize) -> Choice {
    let indices =
        |test: &dyn Fn(&Standing) -> bool| (0..nodes.len()).filter(|index| test(&nodes[*index])).collect::<Vec<_>>();
    let batch = |mut all: Vec<usize>| {
        let is_worker = nodes[all[0]].role == Role::Worker;
        all.truncate(if is_worker { parallel_workers } else { 1 });
        Choice::Change(all)
    };
    // What has begun is finished or put right, whatever else is wrong.
    let begun = indices(&|node| node.needs_change && node.is_changing);
    if !begun.is_empty() {
        return batch(begun);
    }
    let mut waiting = indices(&|node| node.needs_change);
    // A control plane that is ill has less to lose, and the change may be its cure.
    let illness = |node: &Standing| if node.role == Role::ControlPlane { node.ailments.len() } else { 0 };
    waiting.sort_by_key(|index| Reverse(illness(&nodes[*index])));
    let Some(&first) = waiting.first() else { return Choice::Nothing };
    let next = &nodes[first];
    let holds = |index: &usize| {
        let other = &nodes[*index];
        let is_unfinished = other.is_changing || (other.is_stuck && *index < first);
        let is_worse = !other.needs_change && !other.ailments.is_subset(&next.ailments);
        other.has_served
            && match (other.role, next.role) {
                (Role::ControlPlane, Role::ControlPlane) => is_unfinished || is_worse,
                // Control planes go first, so theirs is the newer change, and may be the worker's cure.
                (Role::Worker, Role::ControlPlane) => false,
                (_, Role::Worker) => is_unfinished,
            }
    };
    (0..nodes.len()).find(holds).map_or_else(|| batch(waiting), Choice::WaitFor)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A word for each node: `c` or `w`, and then `+` if it needs a change, `~` if it is changing, `!` if it is stuck,
    /// `n` if it is new, and a digit for each ailment.
    fn choice(nodes: &str, parallel_workers: usize) -> Choice {
        let node = |word: &str| Standing {
            role: if word.starts_with('c') { Role::ControlPlane } else { Role::Worker },
            has_served: !word.contains('n'),
            needs_change: word.contains('+'),
            is_changing: word.contains('~'),
            is_stuck: word.contains('!'),
            ailments: word.matches(char::is_numeric).map(String::from).collect(),
        };
        choose(&nodes.split(' ').map(node).collect::<Vec<_>>(), parallel_workers)
    }

    #[test]
    fn no_node_is_changed_while_another_may_have_been_harmed() {
        use Choice::*;
        for (nodes, expected) in [
            ("c c w", Nothing),
            ("c+ c+ w+", Change(vec![0])),
            ("c~ c+ w+", WaitFor(0)),
            ("c+ c w~1", Change(vec![0])),
            ("c w+ w~1", WaitFor(2)),
            ("c+1 c+12 c", Change(vec![1])),
            ("c+1 c+2 c+", Change(vec![0])),
            ("c+ c+~1 w+", Change(vec![1])),
            ("c+ c1 c+", WaitFor(1)),
            ("c+ c+1 c+", Change(vec![1])),
            ("c1 c+1 c+1", Change(vec![1])),
            ("c12 c+1 c+1", WaitFor(0)),
            ("c1 c w+", Change(vec![2])),
            ("c c! w+", WaitFor(1)),
            ("c+ c w!", Change(vec![0])),
            ("c+ cn~1 w+", Change(vec![0])),
        ] {
            assert_eq!(choice(nodes, 1), expected, "{nodes}");
        }
    }

    #[test]
    fn only_workers_go_together_and_a_batch_ends_before_the_next_begins() {
        assert_eq!(choice("c+ c+ w+ w+", 2), Choice::Change(vec![0]));
        assert_eq!(choice("c w+ w+ w+", 2), Choice::Change(vec![1, 2]));
        assert_eq!(choice("c w w~ w+", 2), Choice::WaitFor(2));
    }
}
