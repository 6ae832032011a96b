//! Which clusters an operation means, and whether their back ends can do what it asks.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::backend::{self, Fleet, Member, Unsupported};
use crate::diagnostic::{Diagnostic, Problems};
use crate::inventory::operations::{OperationFile, step_nodes};
use crate::model::operation::Operation;
use crate::model::spec::Spec;
use crate::yaml::Node;

/// Clusters times steps, so that the record fits in etcd.
const MAX_RUNS: usize = 2000;

pub struct Resolved<'a> {
    pub file: &'a OperationFile,
    pub operation: &'a Operation,
    pub clusters: Vec<&'a str>,
}

/// The clusters in git that it means, and those that it names and git does not have.
pub(in crate::plan) fn meant<'a>(operation: &'a Operation, fleet: &'a Fleet) -> Vec<&'a str> {
    let mut names: Vec<&str> = match &operation.select {
        Some(selector) => fleet.select(selector).filter(|member| member.is_cluster()).map(Member::name).collect(),
        None => operation.clusters.iter().map(String::as_str).collect(),
    };
    names.sort();
    names.dedup();
    names
}

/// For each step, the nodes that it means on this cluster.
pub(super) fn nodes_on(operation: &Operation, tree: &Node, spec: &Spec) -> Result<Vec<Vec<String>>, Diagnostic> {
    let (steps, backend) = (operation.all_steps(), backend::of(spec.backend));
    let accepted = steps.iter().zip(step_nodes(tree)).map(|(step, written)| {
        backend
            .accept(step, spec)
            .map_err(|Unsupported(why, help)| Diagnostic::error(written.nearest(&["action"]).at(), why).help(help))
    });
    accepted.collect()
}

/// What is wrong with its choice of clusters, if anything.
pub(super) fn check_clusters(operation: &Operation, tree: &Node, fleet: &Fleet, names: &[&str]) -> Vec<Diagnostic> {
    let at = tree.get("select").or(tree.get("clusters")).unwrap_or(tree).at();
    let steps = operation.all_steps();
    let mut found = Vec::new();
    if names.is_empty() {
        found.push(
            Diagnostic::error(at, "`select` matches no cluster").help("`varve list --select …` shows what one matches"),
        );
    } else if names.len() * steps.len() > MAX_RUNS {
        let message = format!("its clusters times its steps are more than {MAX_RUNS}");
        found.push(Diagnostic::error(at, message).help("split it, by site for instance"));
    }
    for name in names.iter().filter(|name| fleet.get(name).is_none()) {
        let mut listed = tree.nearest(&["clusters"]).items().iter();
        let at = listed.find(|item| item.text() == Some(name)).map_or(at, Node::at);
        if steps.iter().any(|step| step.action.is_destructive()) {
            let message = format!("`{name}` is not in the inventory, so this can only mean an orphan");
            found.push(Diagnostic::warning(at, message));
        } else {
            let error = Diagnostic::error(at, format!("there is no cluster `{name}`"));
            found.push(error.suggest(name, fleet.members.iter().map(Member::name)));
        }
    }
    found
}

pub(in crate::plan) fn has_expired(file: &OperationFile, now: Timestamp) -> bool {
    file.content.as_ref().is_some_and(|(operation, _)| operation.expires.0 < now)
}

/// The files that claim each id.
pub(super) fn by_id(fleet: &Fleet) -> BTreeMap<&str, Vec<&OperationFile>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for file in fleet.operations.iter() {
        if let Some(id) = file.id.as_deref() {
            files.entry(id).or_default().push(file);
        }
    }
    files
}

pub(super) fn duplicate(id: &str, files: &[&OperationFile], now: Timestamp) -> Option<Diagnostic> {
    let second = files.get(1)?;
    if files.iter().all(|file| has_expired(file, now)) {
        return None;
    }
    let error = Diagnostic::error(&second.at, format!("two operations have the id `{id}`"));
    Some(error.help(format!("the other is at {}; an id runs only once", files[0].at)))
}

/// Adds what is wrong with operations, and returns those that can still run. An expired one may name anything.
pub fn review_operations<'a>(fleet: &'a Fleet, now: Timestamp, problems: &mut Problems) -> Vec<Resolved<'a>> {
    for error in fleet.operations.iter().flat_map(|file| &file.diagnostics) {
        problems.add(error.clone());
    }
    let mut runnable = Vec::new();
    for (id, files) in by_id(fleet) {
        if let Some(error) = duplicate(id, &files, now) {
            problems.add(error);
            continue;
        }
        if has_expired(files[0], now) {
            continue;
        }
        let Some((operation, tree)) = &files[0].content else { continue };
        let clusters = meant(operation, fleet);
        let found = check_clusters(operation, tree, fleet, &clusters);
        let mut is_valid = !crate::diagnostic::has_errors(&found);
        for diagnostic in found {
            problems.add(diagnostic);
        }
        for rendered in clusters.iter().filter_map(|name| fleet.get(name)?.rendered.as_deref()) {
            if let Err(error) = nodes_on(operation, tree, &rendered.cluster.spec) {
                problems.add_for(&rendered.cluster.spec.name, error);
                is_valid = false;
            }
        }
        if is_valid {
            runnable.push(Resolved { file: files[0], operation, clusters });
        }
    }
    runnable
}
