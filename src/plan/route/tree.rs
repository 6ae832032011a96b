//! A merged spec at the versions of a stop. Whatever reads a version through a reference follows it.

use super::Stop;
use crate::backend::Rendered;
use crate::diagnostic::Span;
use crate::model::{Minor, Scope, Version};
use crate::yaml::Node;

/// One version setting, and the value that it takes instead.
struct Swap<'a> {
    /// Where it stands, and where the variables stand that it is read from.
    places: Vec<&'a Span>,
    old: String,
    new: String,
}

fn places_of(node: &Node) -> Vec<&Span> {
    let sources = node.history().via.iter().filter(|source| source.as_scalar().is_some());
    sources.flat_map(places_of).chain([node.at()]).collect()
}

impl<'a> Swap<'a> {
    fn new(setting: &'a Node, new: &Version) -> Self {
        let old = setting.text().unwrap_or_default().trim_start_matches('v').to_owned();
        Self { places: places_of(setting), old, new: new.without_v() }
    }

    fn apply(&self, node: &Node) -> Node {
        let Some(scalar) = node.as_scalar() else { return node.map_children(|child| self.apply(child)) };
        if scalar.text.contains(&self.old) && places_of(node).iter().any(|place| self.places.contains(place)) {
            node.with_text(&scalar.text.replace(&self.old, &self.new), scalar.plain)
        } else {
            node.clone()
        }
    }
}

/// A scope without machines of its own goes with the first group that has its version in the end.
fn talos_in<'a>(scope: &Scope, stop: &'a Stop, target: &Rendered) -> Option<&'a Version> {
    let wanted = &target.cluster.spec.talos_in(scope).version;
    let mut groups = target.release.facts.groups.iter();
    stop.talos.get(scope).or_else(|| stop.talos.get(groups.find(|(_, group)| group.talos == *wanted)?.0))
}

/// One scope's own part of the tree.
fn with_talos(part: &Node, talos: &Version) -> Node {
    let Some(setting) = part.dig(&["talos", "version"]) else { return part.clone() };
    let part = Swap::new(setting, talos).apply(part);
    // Talos cannot read a config that is newer than itself.
    let config = part.nearest(&["talos", "configVersion"]);
    if config.text().and_then(|text| text.parse::<Minor>().ok()).is_some_and(|minor| minor > talos.minor) {
        return part.with_entry(&["talos", "configVersion"], config.with_text(&talos.minor.to_string(), false));
    }
    part
}

pub fn at(stop: &Stop, target: &Rendered) -> Node {
    let (original, spec) = (&target.cluster.tree, &target.cluster.spec);
    let base = Swap::new(original.nearest(&["kubernetes", "version"]), &stop.kubernetes).apply(original);
    let pools = spec.pools.keys().cloned().map(Scope::Pool);
    let nodes = spec.nodes.keys().cloned().map(Scope::Node);
    let mut tree = base.clone();
    for scope in [Scope::Cluster, Scope::ControlPlane, Scope::Workers].into_iter().chain(pools).chain(nodes) {
        let Some(part) = base.dig(&scope.keys()) else { continue };
        let part = talos_in(&scope, stop, target).map_or_else(|| part.clone(), |talos| with_talos(part, talos));
        tree = tree.with_entry(&scope.keys(), part);
    }
    tree
}
