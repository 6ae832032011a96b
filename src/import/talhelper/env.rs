//! talhelper's variables. Those of an encrypted file become secrets, so nothing is decrypted.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::diagnostic::Diagnostic;
use crate::inventory::Files;
use crate::model::placeholder::placeholder;
use crate::yaml::Node;

const FILES: [&str; 4] = ["talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml"];

#[derive(Default)]
pub struct Env {
    values: BTreeMap<String, String>,
    /// Declarations for the spec, and the encrypted files that they name.
    pub secrets: serde_json::Map<String, Json>,
    pub files: Vec<(String, String)>,
}

impl Env {
    /// `folder` is where the inventory will keep the encrypted files.
    pub fn read(files: &Files<'_>, folder: &str) -> Result<Self, Vec<Diagnostic>> {
        let mut env = Self::default();
        for (file, text) in FILES.iter().filter_map(|file| Some((file, files.text(file).ok()?))) {
            let (tree, path) = (files.map(file)?, format!("{folder}/{file}"));
            for (name, value) in tree.entries().filter_map(|(name, value)| Some((name.to_string(), value.text()?))) {
                let is_secret = value.starts_with("ENC[");
                env.values.insert(name.clone(), if is_secret { placeholder(&name, "1") } else { value.into() });
                if is_secret {
                    env.secrets.insert(name.clone(), json!({"sops": path, "key": name, "revision": 1}));
                }
            }
            env.files.extend(tree.get("sops").map(|_| (path, text)));
        }
        Ok(env)
    }

    pub fn in_text(&self, text: &str, at: &Node) -> Result<String, Diagnostic> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            filled += before;
            let word = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len());
            let (name, tail) =
                after.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(after.split_at(word));
            let (name, default) = name
                .split_once(":-")
                .or(name.split_once(":="))
                .map_or((name, None), |(name, default)| (name, Some(default)));
            let missing = || {
                Diagnostic::error(at.at(), format!("no talenv file sets `{name}`"))
                    .help("add it there; varve does not read the environment")
            };
            filled += if name.is_empty() {
                "$"
            } else {
                self.values.get(name).map(String::as_str).or(default).ok_or_else(missing)?
            };
            rest = if name.is_empty() { tail.strip_prefix('$').unwrap_or(tail) } else { tail };
        }
        Ok(filled + rest)
    }

    pub fn in_node(&self, node: &Node) -> Result<Node, Diagnostic> {
        match node.as_scalar().filter(|scalar| scalar.text.contains('$')) {
            Some(scalar) => Ok(node.with_text(&self.in_text(&scalar.text, node)?, scalar.plain)),
            None => node.try_map_children(|child| self.in_node(child)),
        }
    }
}
