//! The reverse of provenance: what each cluster makes of one line.

use std::collections::BTreeSet;

use crate::backend::{self, Member};
use crate::diagnostic::Span;
use crate::inventory::provenance::{Origin, Winner, origins, places};
use crate::plan::assess::cause::effective_values;
use crate::yaml::{Node, Path};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// In these settings. Where some scope overrides it, also by what.
    Used(Vec<String>, Option<Winner>),
    Beaten(Winner),
    Unapplied(&'static str),
    /// A variable that nothing reads, an image for another version, and the like.
    Idle,
    Invalid,
}

/// The places of the values on a line, or below the key that stands on it.
pub fn places_on_line<'a>(node: &'a Node, line: u32, found: &mut BTreeSet<&'a Span>) {
    let is_root = node.key_span() == node.span() && node.children().next().is_some();
    if node.at().line == line && !is_root || node.key_span().line == line && node.as_scalar().is_some() {
        found.extend(places(node));
    } else {
        node.children().for_each(|child| places_on_line(child, line, found));
    }
}

pub fn usage(member: &Member, line: &BTreeSet<&Span>) -> Usage {
    let Some(rendered) = &member.rendered else { return Usage::Invalid };
    let (spec, tree) = (&rendered.cluster.spec, &rendered.cluster.tree);
    let mut values = effective_values(rendered);
    values.extend(backend::STEERING_SECTIONS.into_iter().flat_map(|key| origins(tree, &Path::of(&[key]))));
    let comes_from_it = |value: &&Origin<'_>| !value.sources().is_disjoint(line);
    let winner = |values: &[Origin<'_>]| {
        values.iter().flat_map(Origin::beaten).find(|(loser, _)| line.contains(loser)).map(|(_, winner)| winner)
    };
    let used: BTreeSet<String> = values
        .iter()
        .filter(comes_from_it)
        .map(|value| crate::plan::assess::cause::shortest_path(tree, &value.path, value.node).to_string())
        .collect();
    if !used.is_empty() {
        return Usage::Used(used.into_iter().collect(), winner(&values));
    }
    let all = origins(tree, &Path::default());
    let unapplied =
        || all.iter().filter(comes_from_it).find_map(|value| backend::why_unsupported(spec, &value.path.keys()));
    winner(&values)
        .map(Usage::Beaten)
        .or_else(|| unapplied().map(Usage::Unapplied))
        .or_else(|| winner(&all).map(Usage::Beaten))
        .unwrap_or(Usage::Idle)
}
