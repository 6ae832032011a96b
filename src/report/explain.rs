//! Where values come from, and where a line goes.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::document::{self, Block, Inline, Tone, code, names, text as words};
use super::text::{BOLD, CYAN, DIM, YELLOW, brief, cell, clean, count, paint, say, table};
use crate::backend;
use crate::diagnostic::Span;
use crate::inventory::Cluster;
use crate::inventory::provenance::{Origin, origins};
use crate::model::Scope;
use crate::plan::Usage;
use crate::yaml::{Node, Path};

/// The values at or below `prefix`. Unless a scope is asked for, what it merely inherits is left out.
pub fn values<'a>(cluster: &'a Cluster, prefix: &Path) -> Vec<Origin<'a>> {
    let mut values = origins(&cluster.tree, prefix);
    if prefix.0.is_empty() {
        values.retain(|value| !is_inherited(cluster, value));
    }
    values
}

fn is_inherited(cluster: &Cluster, value: &Origin<'_>) -> bool {
    let keys = value.path.keys();
    let (scope, rest) = Scope::split(&keys);
    let wider =
        [Scope::Cluster].into_iter().chain(matches!(scope, Scope::Pool(_) | Scope::Node(_)).then_some(Scope::Workers));
    let mut copies = wider.flat_map(|wider| origins(&cluster.tree, &Path::of(&[&wider.keys(), rest].concat())));
    scope != Scope::Cluster
        && Scope::is_section(rest)
        && copies.any(|copy| {
            copy.node.at() == value.node.at()
                && copy.node.same_text(value.node)
                && copy.held().len() == value.held().len()
        })
}

fn located(node: &Node) -> Json {
    json!({"value": node.to_json(), "file": node.at().file, "line": node.at().line})
}

pub fn json(cluster: &Cluster, values: &[Origin<'_>]) -> Json {
    let all = |nodes: Vec<&Node>| nodes.into_iter().map(located).collect::<Vec<_>>();
    let entry = |value: &Origin<'_>| {
        let via = value.via().into_iter().map(|node| {
            let mut entry = located(node);
            entry["overridden"] = json!(all(crate::inventory::provenance::replaced_by(node)));
            entry
        });
        json!({
            "path": value.path,
            "value": value.node.to_json(),
            "source": value.node.at(),
            "overridden": all(value.overridden()),
            "items": all(value.node.items().iter().collect()),
            "via": via.collect::<Vec<_>>(),
            "lock": value.lock(),
            "held": all(value.held()),
            "unapplied": backend::why_unsupported(&cluster.spec, &value.path.keys()),
        })
    };
    values.iter().map(entry).collect()
}

pub fn text(cluster: &Cluster, prefix: &Path, values: &[Origin<'_>]) -> String {
    // Asked about a setting, a person also needs to know which machines see something else.
    let scopes = cluster
        .spec
        .machine_scopes()
        .into_iter()
        .filter(|scope| *scope != Scope::Cluster && Scope::is_section(&prefix.keys()));
    let refined =
        scopes.flat_map(|scope| origins(&cluster.tree, &Path([Path::of(&scope.keys()).0, prefix.0.clone()].concat())));
    let is_same_as_asked = |value: &Origin<'_>| {
        values.iter().any(|asked| {
            asked.node.at() == value.node.at()
                && asked.node.same_text(value.node)
                && asked.held().len() == value.held().len()
        })
    };
    let refined: Vec<Origin<'_>> = refined.filter(|value| !is_same_as_asked(value)).collect();

    let mut out = String::new();
    for value in values.iter().chain(&refined) {
        let show = |node: &Node| if node.is_null() { "null".to_owned() } else { brief(&node.to_json()) };
        say!(out, "{}: {}  {}", paint(BOLD, &value.path), show(value.node), paint(CYAN, value.node.at()));
        let mut rows = Vec::new();
        let mut row = |style, label: &str, node: &Node| {
            rows.push(vec![(style, label.to_owned()), cell(show(node)), (CYAN, node.at().to_string())])
        };
        if value.node.items().iter().any(|item| item.at().file != value.node.at().file) {
            for item in value.node.items() {
                row(DIM, "item", item);
            }
        }
        for node in value.via() {
            row(DIM, "reads", node);
            for old in crate::inventory::provenance::replaced_by(node) {
                row(DIM, "  which overrides", old);
            }
        }
        for old in value.overridden() {
            row(DIM, "overrides", old);
        }
        for rival in value.held() {
            row(YELLOW, "holds back", rival);
        }
        out += &table("  ", &rows);
        if let Some(lock) = value.lock() {
            say!(out, "  {} {}", paint(YELLOW, "locked by"), paint(CYAN, lock));
        }
        if let Some(why) = backend::why_unsupported(&cluster.spec, &value.path.keys()) {
            say!(out, "  {} {}", paint(YELLOW, "not applied:"), clean(why));
        }
    }
    out
}

pub fn usage_json(line: &Span, usages: &[(&str, Usage)]) -> Json {
    let cluster = |(name, usage): &(&str, Usage)| match usage {
        Usage::Used(paths, by) => json!({"name": name, "use": "used", "paths": paths, "by": by}),
        Usage::Beaten(by) => json!({"name": name, "use": "overridden", "by": by}),
        Usage::Unapplied(why) => json!({"name": name, "use": "unapplied", "why": why}),
        Usage::Idle => json!({"name": name, "use": "idle"}),
        Usage::Invalid => json!({"name": name, "use": "invalid"}),
    };
    json!({"file": line.file, "line": line.line, "clusters": usages.iter().map(cluster).collect::<Vec<_>>()})
}

pub fn usage_text(line: &Span, source: &str, usages: &[(&str, Usage)]) -> String {
    let mut groups = BTreeMap::<&Usage, Vec<&str>>::new();
    for (name, usage) in usages {
        groups.entry(usage).or_default().push(name);
    }
    let rows = groups.into_iter().map(|(usage, clusters)| {
        let (tone, label, detail) = match usage {
            Usage::Used(paths, by) => {
                let partly = by.as_ref().map(|by| words(format!("; in part {by}")));
                (
                    Tone::Good,
                    "used",
                    names(&paths.iter().map(String::as_str).collect::<Vec<_>>(), 2).into_iter().chain(partly).collect(),
                )
            }
            Usage::Beaten(by) => (Tone::Warn, "not used", vec![words(by)]),
            Usage::Unapplied(why) => (Tone::Warn, "not applied", vec![words(why)]),
            Usage::Idle => (Tone::Quiet, "no effect", vec![words("nothing rendered depends on it")]),
            Usage::Invalid => (Tone::Bad, "unknown", vec![words("they have errors")]),
        };
        vec![
            vec![Inline::Text(tone, label.into())],
            vec![words(count(clusters.len(), "cluster"))],
            detail,
            names(&clusters, 5),
        ]
    });
    let table = Block::Table { columns: &[], rows: rows.collect() };
    let title = Block::Title(format!("{line}  {}", crate::diagnostic::excerpt(source.trim(), 120)));
    document::terminal(&[
        title,
        if usages.is_empty() { Block::Note(vec![words("no cluster reads "), code(&line.file)]) } else { table },
    ])
}
