//! The fleet as a table with chosen columns.

use serde_json::{Value as Json, json};

use super::text::{RED, brief, cell, header, table};
use crate::backend::{Fleet, Member};
use crate::diagnostic::suggestion;
use crate::inventory::schema::spec_shape;
use crate::yaml::Path;

pub fn default_columns(fleet: &Fleet) -> Vec<String> {
    fleet
        .settings
        .layer_names()
        .into_iter()
        .chain(["backend", "talos.version", "kubernetes.version"])
        .map(str::to_owned)
        .collect()
}

/// A column is a layer's name, a label's key, or a path in the spec.
pub fn check_column(fleet: &Fleet, column: &str) -> Result<(), String> {
    let labels = fleet.members.iter().flat_map(|member| member.entry.attributes.keys().map(String::as_str));
    let mut known: std::collections::BTreeSet<&str> =
        labels.chain(fleet.settings.layer_names()).chain(["name", "file"]).collect();
    if known.contains(column) {
        return Ok(());
    }
    let path: Path = column.parse()?;
    spec_shape().check_path(&path).map_err(|(step, siblings)| {
        if path.0.len() > 1 {
            known.clear();
        }
        let help =
            suggestion(step.as_key().unwrap_or_default(), &known.into_iter().chain(siblings).collect::<Vec<_>>());
        format!(
            "`{column}` is not a layer, a label or a setting{}",
            help.map(|help| format!("; {help}")).unwrap_or_default()
        )
    })
}

fn value(member: &Member, column: &str) -> Json {
    let setting = || Some(member.rendered.as_deref()?.cluster.tree.find(&column.parse().ok()?)?.to_json());
    match member.entry.attributes.get(column) {
        Some(attribute) => json!(attribute),
        None if column == "file" => json!(member.entry.file),
        None => setting().unwrap_or_default(),
    }
}

pub fn text(members: &[&Member], columns: &[String]) -> String {
    let columns: Vec<&str> =
        ["name"].into_iter().chain(columns.iter().map(String::as_str).filter(|column| *column != "name")).collect();
    let rows = members.iter().map(|member| {
        let shown = |column: &&str| match value(member, column) {
            Json::Null if member.rendered.is_none() => (RED, "(invalid)".to_owned()),
            Json::Null => cell("-"),
            value => cell(brief(&value)),
        };
        columns.iter().map(shown).collect()
    });
    table("", &[header(&columns)].into_iter().chain(rows).collect::<Vec<_>>())
}

pub fn json(members: &[&Member], columns: &[String]) -> Json {
    let row = |member: &&Member| {
        let mut row = json!({"name": member.name(), "file": member.entry.file, "valid": member.rendered.is_some()});
        for column in columns {
            row[column] = value(member, column);
        }
        row
    };
    members.iter().map(row).collect()
}
