//! Keys by which clusters are known to be changed by the same edit: the same setting, changed in the same file or to the
//! same value. A file's key is `FILE#HASH`, and a value's `=HASH:HASH`.

use std::collections::BTreeSet;

use super::cause::effective_values;
use crate::backend::Rendered;
use crate::inventory::provenance::{Origin, origins};
use crate::model::{Scope, digest};
use crate::yaml::{Node, Path};

/// Whichever scope has it.
fn setting_hash(setting: &Path) -> String {
    digest(&Scope::split(&setting.keys()).1, 8)
}

pub fn file_key(file: &str, setting: &Path) -> String {
    format!("{file}#{}", setting_hash(setting))
}

pub fn file_of(key: &str) -> Option<&str> {
    key.rsplit_once('#').map(|(file, _)| file).filter(|file| !file.is_empty())
}

pub fn is_value(key: &str) -> bool {
    key.starts_with('=')
}

pub fn removal_key(setting: &Path) -> String {
    format!("={}:none", setting_hash(setting))
}

/// `variables` are the values that it reads. They are left out, so that one line gives one key in every cluster.
pub fn value_key(setting: &Path, value: &Node, variables: &[&Node]) -> String {
    let mut text = value.to_json().to_string();
    for variable in variables.iter().filter_map(|variable| variable.text()) {
        text = text.replace(variable, "");
    }
    let pieces = text.split("${").enumerate();
    let text: String = pieces
        .map(|(index, piece)| if index == 0 { piece } else { piece.split_once('}').map_or(piece, |(_, rest)| rest) })
        .collect();
    format!("={}:{}", setting_hash(setting), digest(&text, 8))
}

/// The values that one cluster's spec has, and those that lost to them.
pub struct Values {
    held: BTreeSet<String>,
    /// The removal keys of all that is there.
    present: BTreeSet<String>,
    overridden: BTreeSet<String>,
}

impl Values {
    pub fn of(rendered: &Rendered) -> Self {
        let mut values = Self { held: BTreeSet::new(), present: BTreeSet::new(), overridden: BTreeSet::new() };
        let all = effective_values(rendered).into_iter().chain(origins(&rendered.cluster.tree, &Path::of(&["vars"])));
        for value in all {
            values.add(&value);
        }
        values
    }

    fn add(&mut self, value: &Origin<'_>) {
        self.overridden.extend(value.overridden().into_iter().map(|lost| value_key(&value.path, lost, &[])));
        if !value.node.is_null() {
            self.held.insert(value_key(&value.path, value.node, &value.via()));
            let prefixes = (1..=value.path.0.len()).map(|length| Path(value.path.0[..length].to_vec()));
            self.present.extend(prefixes.map(|prefix| removal_key(&prefix)));
        }
    }

    /// Whether the cluster is as the edit with this value key would have it.
    pub fn follows(&self, key: &str) -> bool {
        if key.ends_with(":none") { !self.present.contains(key) } else { self.held.contains(key) }
    }

    /// Whether the value still stands in one of its files, under a pin.
    pub fn overrides(&self, key: &str) -> bool {
        self.overridden.contains(key)
    }
}
