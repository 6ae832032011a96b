//! Rendered diffs, each shown once for all the clusters that share it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use rayon::prelude::*;
use serde_json::Value as Json;
use similar::{ChangeTag, TextDiff};

use super::quiet;
use crate::diagnostic::excerpt;
use crate::model::{Object, Scope};
use crate::plan::{Action, ClusterPreview, ObjectChange};
use crate::report::document::{Block, Tone, code, names, text};
use crate::report::text::count;
use crate::yaml::{self, Path};

const MAX_LINE_CHARS: usize = 240;

/// The changed lines, under the keys that lead to them. Neighbouring values would differ between
/// clusters, and so are not shown. A patch held as text is a block of lines like any other. A line that only
/// follows one of the `renamed` templates has not changed.
pub fn lines(change: &ObjectChange, renamed: &[&ObjectChange]) -> Vec<String> {
    if matches!(change.action, Action::Delete | Action::Keep) {
        return Vec::new();
    }
    let mut old = change.before.as_ref().map(|before| shown(before, &change.object, "old")).unwrap_or_default();
    for template in renamed {
        if let Some(before) = &template.before {
            old = old.replace(&before.id().name, &template.object.id().name);
        }
    }
    let new = shown(&change.object, change.before.as_ref().unwrap_or(&change.object), "new");
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&old, &new);
    let (mut lines, mut parents) = (Vec::new(), Vec::<(usize, &str, bool)>::new());
    for line in diff.iter_all_changes() {
        let content = line.value().trim_end_matches('\n');
        let depth = content.len() - content.trim_start_matches([' ', '-']).len();
        let depth = if content.ends_with("- |") || content.ends_with("- |-") { depth - 1 } else { depth };
        parents.retain(|(above, ..)| *above < depth || content.is_empty());
        if line.tag() == ChangeTag::Equal {
            if !content.is_empty() {
                parents.push((depth, content, false));
            }
            continue;
        }
        for (_, parent, is_shown) in parents.iter_mut().filter(|(.., is_shown)| !is_shown) {
            lines.push(format!(" {parent}"));
            *is_shown = true;
        }
        lines.push(format!("{}{content}", if line.tag() == ChangeTag::Insert { '+' } else { '-' }));
    }
    lines
}

/// An object as YAML, without the name that its heading gives, and without a Secret's values.
fn shown(object: &Object, other: &Object, side: &str) -> String {
    let manifest = object.manifest();
    let mut metadata = manifest["metadata"].clone();
    if let Some(metadata) = metadata.as_object_mut() {
        metadata.retain(|key, _| key != "name" && key != "namespace");
    }
    let mask = |(key, value): (&String, &Json)| {
        if other.manifest()["data"][key] == *value {
            (key.clone(), "(secret)".to_owned())
        } else {
            (key.clone(), format!("({side} secret)"))
        }
    };
    let masked: Option<Json> = match manifest["data"].as_object() {
        Some(data) if object.id().is_secret() => Some(data.iter().map(mask).collect()),
        _ => None,
    };
    let entries = manifest.as_object().into_iter().flatten().map(|(key, value)| match key.as_str() {
        "metadata" => ("metadata", &metadata),
        "data" => ("data", masked.as_ref().unwrap_or(value)),
        key => (key, value),
    });
    yaml::entries_to_string(entries.collect())
}

pub struct SharedDiff<'a> {
    action: Action,
    /// The object's kind and name, then the diff: as they are where all agree, else with placeholders.
    lines: Vec<String>,
    objects: usize,
    clusters: BTreeSet<&'a str>,
}

/// One object's heading and diff: as they are, with names as placeholders, and with own values too.
type Forms = [Vec<String>; 3];

pub fn shared<'a>(clusters: Vec<&'a ClusterPreview<'a>>) -> Vec<SharedDiff<'a>> {
    let each = clusters.into_par_iter().flat_map_iter(|cluster| {
        let (name, own) = ([(cluster.name.to_owned(), "<cluster>".to_owned())], own_values(cluster));
        let objects = cluster.change.iter().flat_map(|change| &change.objects);
        let renamed: Vec<&ObjectChange> = objects.clone().filter(|change| change.action == Action::Rotate).collect();
        objects.filter_map(move |change| {
            let (id, scope) = (change.object.lineage(), change.object.scope());
            let concrete = [vec![format!("{} {}", id.kind, id.name)], lines(change, &renamed)].concat();
            if change.action == Action::Update && concrete.len() == 1 && !lines(change, &[]).is_empty() {
                return None;
            }
            let general = |values: &[(String, String)]| {
                concrete.iter().map(|line| generalise(line, values, &scope, &concrete)).collect()
            };
            Some((cluster.name, change.action, [concrete.clone(), general(&name), general(&own)]))
        })
    });
    let all: Vec<(&str, Action, Forms)> = each.collect();
    // A short value like `dev` turns up by chance, so agreeing in either general form is enough.
    let (mut groups, mut index) = (Vec::<Vec<&(&str, Action, Forms)>>::new(), HashMap::new());
    for member @ (_, action, forms) in &all {
        let keys = [(*action, &forms[1]), (*action, &forms[2])];
        let group = keys.iter().find_map(|key| index.get(key).copied()).unwrap_or(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(member);
        index.extend(keys.map(|key| (key, group)));
    }
    let diffs = groups.into_iter().map(|members| {
        let (_, action, first) = members[0];
        let agreed =
            |line: usize| (0..2).find(|form| members.iter().all(|other| other.2[*form][line] == first[*form][line]));
        let lines = (0..first[0].len()).map(|line| first[agreed(line).unwrap_or(2)][line].clone()).collect();
        SharedDiff {
            action: *action,
            lines,
            objects: members.len(),
            clusters: members.iter().map(|member| member.0).collect(),
        }
    });
    let mut diffs: Vec<_> = diffs.collect();
    diffs.sort_by_key(|diff| (diff.action == Action::Create, diff.action != Action::Delete, Reverse(diff.objects)));
    diffs
}

/// A cluster's names and variables that this change leaves as they are, longest first.
fn own_values(cluster: &ClusterPreview<'_>) -> Vec<(String, String)> {
    let Some(new) = cluster.new.map(|new| &new.cluster.tree) else { return Vec::new() };
    let mut values = vec![(cluster.name.to_owned(), "<cluster>".to_owned())];
    for section in ["namespace", "layers", "vars", "network"].into_iter().filter(|section| new.get(section).is_some()) {
        new.nearest(&[section]).each_leaf(&mut Path::of(&[section]), &mut |path, leaf| {
            let is_unchanged =
                cluster.old.is_none_or(|old| old.cluster.tree.find(path).is_some_and(|old| old.same_text(leaf)));
            values.extend(
                leaf.text()
                    .filter(|text| is_unchanged && text.len() > 1)
                    .map(|text| (text.to_owned(), format!("<{path}>"))),
            );
        });
    }
    values.sort_by_key(|(value, _)| Reverse(value.len()));
    values
}

fn generalise(line: &str, own: &[(String, String)], scope: &Scope, diff: &[String]) -> String {
    let scoped = match scope {
        Scope::Pool(name) => Some((name.as_str(), "<pool>")),
        Scope::Node(name) => Some((name.as_str(), "<node>")),
        _ => None,
    };
    let (mut out, mut rest) = (String::new(), line);
    while let Some(next) = rest.chars().next() {
        let word = &rest[..rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len())];
        let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
        let stays =
            || ['-', '+'].iter().all(|sign| diff.iter().any(|line| line.starts_with(*sign) && line.contains(word)));
        let ends_a_word =
            |value: &str| rest.strip_prefix(value).is_some_and(|after| !after.starts_with(char::is_alphanumeric));
        let known = own
            .iter()
            .map(|(value, name)| (value.as_str(), name.as_str()))
            .chain(scoped)
            .find(|(value, _)| ends_a_word(value));
        let (taken, shown) = match known {
            Some(known) => known,
            None if is_hex && word.len() == 10 && word == rest && line.contains("name: ") => (word, "<hash>"),
            None if is_hex && word.len() == 64 && stays() => (word, "<schematic>"),
            None if word.is_empty() => (&rest[..next.len_utf8()], &rest[..next.len_utf8()]),
            None => (word, word),
        };
        out.push_str(shown);
        rest = &rest[taken.len()..];
    }
    out
}

impl SharedDiff<'_> {
    pub fn blocks(&self, max_names: usize, max_lines: usize) -> Vec<Block> {
        let clusters: Vec<&str> = self.clusters.iter().copied().collect();
        let verb = match self.action {
            Action::Create => "create",
            Action::Delete => "delete",
            Action::Keep => "leave running",
            _ => "edit",
        };
        let mut heading = vec![text(format!("{verb} ")), code(excerpt(&self.lines[0], MAX_LINE_CHARS))];
        if self.objects > 1 {
            heading.push(quiet(format!("  {} in ", count(self.objects, "object"))));
            heading.extend(if clusters.len() > max_names {
                vec![quiet(count(clusters.len(), "cluster"))]
            } else {
                names(&clusters, max_names)
            });
        }
        let tone = |line: &str| match line.as_bytes().first() {
            Some(b'+') => Tone::Good,
            Some(b'-') => Tone::Bad,
            _ => Tone::Quiet,
        };
        let width = if max_lines == usize::MAX { usize::MAX } else { MAX_LINE_CHARS };
        let mut lines: Vec<(Tone, String)> =
            self.lines[1..].iter().take(max_lines).map(|line| (tone(line), excerpt(line, width))).collect();
        let more = self.lines.len() - 1 - lines.len();
        if more > 0 {
            lines.push((Tone::Quiet, format!(" … and {}", count(more, "more line"))));
        }
        let mut blocks = vec![Block::Heading(vec![heading])];
        if !lines.is_empty() {
            blocks.push(Block::Lines { is_diff: true, lines });
        }
        blocks
    }
}
