//! Changes grouped by the lines that cause them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{left_out, machines, quiet};
use crate::diagnostic::excerpt;
use crate::inventory::provenance::Winner;
use crate::model::{Cause, Impact};
use crate::plan::{ClusterPreview, Verdict};
use crate::report::document::{Block, Inline, Line, Tone, code, names, text};
use crate::report::text::{brief, count};

const MAX_LINES_IN_HEADING: usize = 6;
const MAX_ROWS_OF_HELD: usize = 5;

/// What one line does to one cluster, by the cluster's index. With a winner, it is held there.
type Reach<'a> = Vec<(usize, Option<&'a Winner>)>;

pub fn label(cluster: &ClusterPreview<'_>) -> Inline {
    let (tone, word) = match (cluster.verdict, cluster.impact().0) {
        _ if !cluster.refusals.is_empty() => (Tone::Bad, "refused".into()),
        (Verdict::Added, _) => (Tone::Good, "added".into()),
        (Verdict::Orphaned, _) => (Tone::Warn, "orphaned".into()),
        (Verdict::Held, _) => (Tone::Quiet, "held".into()),
        (_, Impact::None) => (Tone::Good, "no impact".into()),
        (_, Impact::InPlace) => (Tone::Warn, "in place".into()),
        (_, impact) => (Tone::Bad, impact.to_string()),
    };
    Inline::Text(tone, word)
}

pub fn blocks(clusters: &[ClusterPreview<'_>], max_groups: usize, max_names: usize) -> Vec<Block> {
    let mut by_cause = BTreeMap::<_, (&Cause, Reach<'_>)>::new();
    for (index, cluster) in clusters.iter().enumerate() {
        let causes = cluster.causes.iter().filter(|_| cluster.verdict == Verdict::Changed).map(|cause| (cause, None));
        for (cause, winner) in causes.chain(cluster.held.iter().map(|held| (&held.cause, Some(&held.by)))) {
            by_cause
                .entry((&cause.file, cause.line, &cause.path))
                .or_insert((cause, Vec::new()))
                .1
                .push((index, winner));
        }
    }
    // Lines that do the same to the same clusters are one edit to the reader.
    let mut groups = BTreeMap::<Reach<'_>, Vec<&Cause>>::new();
    by_cause.into_values().for_each(|(cause, reach)| groups.entry(reach).or_default().push(cause));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(reach, causes)| {
        let worst =
            reach.iter().filter(|(_, winner)| winner.is_none()).map(|(index, _)| clusters[*index].impact().0).max();
        (Reverse(worst), Reverse(reach.len()), &causes[0].file, causes[0].line)
    });

    let mut blocks = Vec::new();
    for (reach, causes) in groups.iter().take(max_groups) {
        let more = causes.len().saturating_sub(MAX_LINES_IN_HEADING);
        let lines = causes.iter().take(MAX_LINES_IN_HEADING).map(|cause| heading(cause));
        blocks.push(Block::Heading(
            lines.chain((more > 0).then(|| vec![quiet(format!("and {}", count(more, "more line")))])).collect(),
        ));
        blocks.push(table(clusters, reach, max_names));
    }
    blocks.extend(left_out(groups.len(), max_groups, "more edit"));
    for (verdict, title) in [(Verdict::Added, "New cluster files"), (Verdict::Orphaned, "Removed cluster files")] {
        let reach: Reach<'_> = (0..clusters.len())
            .filter(|index| clusters[*index].verdict == verdict)
            .map(|index| (index, None))
            .collect();
        if !reach.is_empty() {
            blocks.extend([Block::Heading(vec![vec![text(title)]]), table(clusters, &reach, max_names)]);
        }
    }
    blocks
}

fn heading(cause: &Cause) -> Line {
    let mut line = vec![code(format!("{}:{}", excerpt(&cause.file, 160), cause.line)), text("  ")];
    if !cause.path.is_empty() {
        line.extend([code(excerpt(&cause.path, 160)), text(" ")]);
    }
    let value = |value: &serde_json::Value| code(if value.is_null() { "null".into() } else { brief(value) });
    match (&cause.old, &cause.new) {
        (Some(old), Some(new)) => line.extend([value(old), text(" → "), value(new)]),
        (None, Some(new)) => line.extend([text("set to "), value(new)]),
        (Some(old), None) => line.extend([value(old), text(" deleted")]),
        (None, None) => {}
    }
    line
}

fn table(clusters: &[ClusterPreview<'_>], reach: &Reach<'_>, max_names: usize) -> Block {
    let mut changed = BTreeMap::<_, Vec<&ClusterPreview<'_>>>::new();
    let mut held = BTreeMap::<&Winner, Vec<&str>>::new();
    for (cluster, winner) in reach.iter().map(|(index, winner)| (&clusters[*index], winner)) {
        match winner {
            Some(winner) => held.entry(winner).or_default().push(cluster.name),
            None => {
                changed.entry((cluster.refusals.is_empty(), Reverse(cluster.impact().0))).or_default().push(cluster)
            }
        }
    }
    let row = |label: Inline, detail: Line, all: &[&str]| {
        vec![vec![label], vec![text(count(all.len(), "cluster"))], detail, names(all, max_names)]
    };
    let mut rows = Vec::new();
    for ((is_accepted, _), members) in &changed {
        let affected = machines(members.iter().filter(|_| *is_accepted).flat_map(|cluster| cluster.effects()));
        rows.push(row(
            label(members[0]),
            vec![text(affected)],
            &members.iter().map(|cluster| cluster.name).collect::<Vec<_>>(),
        ));
    }
    let mut held: Vec<_> = held.into_iter().collect();
    held.sort_by_key(|(_, members)| Reverse(members.len()));
    let rest: Vec<&str> = held.iter().skip(MAX_ROWS_OF_HELD).flat_map(|(_, members)| members.iter().copied()).collect();
    for (winner, members) in held.iter().take(MAX_ROWS_OF_HELD) {
        rows.push(row(
            quiet("held"),
            vec![text(format!("{} by ", winner.verb())), code(excerpt(&winner.at.to_string(), 160))],
            members,
        ));
    }
    rows.extend((!rest.is_empty()).then(|| {
        row(quiet("held"), vec![text(format!("by {}", count(held.len() - MAX_ROWS_OF_HELD, "other line")))], &rest)
    }));
    Block::Table { columns: &["Impact", "Clusters", "Detail", "Names"], rows }
}
