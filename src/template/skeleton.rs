//! Parsing a template's output once for all clusters, since parsing costs more than anything else in a render.
//!
//! With a numbered hole in place of each expression, the output is the same text for most clusters. That text is
//! parsed once, and the values go straight into its tree. Wherever a hole is anything but a whole value or key, the
//! caller expands and parses as usual.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::{Map, Value as Json};

use crate::yaml;

/// From the private use area, so no built-in template has it.
const HOLE: char = '\u{E000}';

thread_local! {
    /// While they are being collected. A formatter has no other way to hand anything back.
    static VALUES: RefCell<Option<Vec<Json>>> = const { RefCell::new(None) };
}

/// The text to write in place of the value, if values are being collected.
pub fn hole_for(value: &minijinja::Value) -> Option<String> {
    VALUES.with_borrow_mut(|values| {
        let values = values.as_mut()?;
        values.push(serde_json::to_value(value).ok()?);
        Some(format!("\"{HOLE}{}\"", values.len() - 1))
    })
}

/// By text. Absent where that cannot be used.
#[derive(Default)]
pub struct Skeletons(RwLock<HashMap<String, Option<Arc<[Json]>>>>);

impl Skeletons {
    /// Text that a template captures may be cut up or measured, and a tag changes how a value reads.
    pub fn suit(source: &str) -> bool {
        !["macro", "endset", "endfilter", "!!"].iter().any(|word| source.contains(word))
    }

    pub fn expand(&self, render: impl FnOnce() -> Option<String>) -> Option<Vec<Json>> {
        VALUES.set(Some(Vec::new()));
        let (text, values) = (render(), VALUES.take());
        let (text, mut values) = (text?, values?.into_iter().map(Some).collect::<Vec<_>>());
        let known = self.0.read().get(&text).cloned();
        let documents = known.unwrap_or_else(|| {
            let parsed =
                yaml::parse("", &text).ok().map(|documents| documents.iter().map(yaml::Node::to_json).collect());
            self.0.write().entry(text).or_insert(parsed).clone()
        })?;
        let filled = documents.iter().map(|document| fill(document, &mut values).filter(Json::is_object)).collect();
        if values.iter().all(Option::is_none) { filled } else { None }
    }
}

fn fill_text(text: &str, values: &mut [Option<Json>]) -> Option<Json> {
    match text.strip_prefix(HOLE) {
        Some(number) => values.get_mut(number.parse::<usize>().ok()?)?.take(),
        None => (!text.contains(HOLE)).then(|| text.into()),
    }
}

fn fill(skeleton: &Json, values: &mut [Option<Json>]) -> Option<Json> {
    match skeleton {
        Json::String(text) => fill_text(text, values),
        Json::Array(items) => items.iter().map(|item| fill(item, values)).collect(),
        Json::Object(entries) => {
            let mut filled = Map::new();
            for (key, child) in entries {
                let Json::String(key) = fill_text(key, values)? else { return None };
                filled.insert(key, fill(child, values)?).is_none().then_some(())?;
            }
            Some(filled.into())
        }
        other => Some(other.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expand(source: &str) -> Option<Vec<Json>> {
        let context = json!({"a": "x", "n": 5, "list": [1.5, null, "no"]});
        let render = || {
            crate::template::expand::environment().render_named_str("a", source, minijinja::value::Serde(&context)).ok()
        };
        Skeletons::default().expand(render)
    }

    #[test]
    fn whole_values_and_keys_are_filled_and_anything_else_is_left_to_the_parser() {
        let filled = expand("a: {{ a }}\n{{ a }}: [{{ n }}, {b: {{ list }}}]\n---\nc: 0644");
        assert_eq!(filled.unwrap(), [json!({"a": "x", "x": [5, {"b": [1.5, null, "no"]}]}), json!({"c": 420})]);
        for source in [
            "a: b-{{ n }}",
            "a: {{ n }}0",
            "a: |\n  {{ a }}",
            "x: 1\n{{ a }}: 2",
            "{{ n }}: 1",
            "a: &b {{ n }}\nc: *b",
            "{{ list }}",
            "a: {{ b }}",
        ] {
            assert_eq!(expand(source), None, "{source}");
        }
    }
}
