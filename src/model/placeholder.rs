//! What stands for a secret or a live look-up in specs, objects, hashes and records, and filling it in for a write.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;

use super::addon;
use super::secret::Values;
use crate::yaml::{self, Node};

const OPENING: &str = "<secret:";
const LOOK_UP_OPENING: &str = "<live:";
/// What varve looks up in the management cluster, and whether it is secret. No other text is a look-up.
const LOOK_UPS: [(&str, bool); 9] = [
    ("service-ip", false),
    ("host-dns", false),
    ("talos-ca", false),
    ("kubernetes-ca", false),
    ("token", true),
    ("bootstrap-token", true),
    ("cluster-id", true),
    ("cluster-secret", true),
    ("as-found", true),
];
/// The field stays as it is live. An import writes this for a value that does not belong in git.
pub const AS_FOUND: &str = "<live:as-found:1>";
/// Lists whose items are YAML documents as text. A value goes into the document, not into the text.
const EMBEDDING: [&str; 2] = ["strategicPatches", "machineConfigPatches"];

/// Format 1 fixes this text, since template names are hashes of it.
pub fn placeholder(name: &str, revision: &str) -> String {
    format!("{OPENING}{name}:{revision}>")
}

/// Format 1 fixes this text too.
pub fn look_up(name: &str, revision: u32) -> String {
    format!("{LOOK_UP_OPENING}{name}:{revision}>")
}

pub fn is_look_up(placeholder: &str) -> bool {
    placeholder.starts_with(LOOK_UP_OPENING)
}

pub fn is_secret(placeholder: &str) -> bool {
    !is_look_up(placeholder) || LOOK_UPS.contains(&(name_in(placeholder), true))
}

pub fn name_in(placeholder: &str) -> &str {
    placeholder.split(':').nth(1).unwrap_or_default()
}

pub fn in_text(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('<').filter_map(|(start, _)| {
        let opening = [OPENING, LOOK_UP_OPENING].into_iter().find(|opening| text[start..].starts_with(opening))?;
        let whole = &text[start..=start + text[start..].find('>')?];
        let (name, revision) = whole[opening.len()..whole.len() - 1].split_once(':')?;
        let is_name = if opening == OPENING {
            super::format::is_label_value(name)
        } else {
            LOOK_UPS.iter().any(|(known, _)| *known == name)
        };
        (is_name && revision.parse::<u32>().is_ok()).then_some(whole)
    })
}

pub fn in_json(value: &Json) -> Vec<&str> {
    fn gather<'a>(value: &'a Json, found: &mut Vec<&'a str>) {
        match value {
            Json::String(text) => found.extend(in_text(text)),
            Json::Array(items) => items.iter().for_each(|item| gather(item, found)),
            Json::Object(map) => map.values().for_each(|child| gather(child, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    gather(value, &mut found);
    found
}

/// In one pass, so that a value which looks like a placeholder stays as it is.
fn fill_bytes(text: &str, values: &Values) -> Result<Vec<u8>, String> {
    let (mut filled, mut rest) = (Vec::new(), text);
    while let Some((placeholder, (before, after))) =
        in_text(rest).next().and_then(|found| Some((found, rest.split_once(found)?)))
    {
        let value = values
            .get(placeholder)
            .ok_or_else(|| format!("the value of {placeholder} is no longer in the inventory"))?;
        filled.extend([before.as_bytes(), value.expose()].concat());
        rest = after;
    }
    Ok([&filled, rest.as_bytes()].concat())
}

fn fill_text(text: &str, values: &Values) -> Result<String, String> {
    String::from_utf8(fill_bytes(text, values)?)
        .map_err(|_| format!("{} is not text, so only a Secret can hold it", in_text(text).next().unwrap_or_default()))
}

/// A value goes into the documents, not into their text.
fn fill_documents(text: &str, values: &Values) -> Result<String, String> {
    let documents = yaml::parse("", text).map_err(|_| "a patch with a secret in it is not valid YAML")?;
    let filled = documents.iter().map(|document| Ok(yaml::to_string(&fill_node(document, values)?)));
    Ok(filled.collect::<Result<Vec<_>, String>>()?.join("---\n"))
}

pub fn fill_node(node: &Node, values: &Values) -> Result<Node, String> {
    if let Some(text) = node.text().filter(|text| in_text(text).next().is_some()) {
        return Ok(node.with_text(&fill_text(text, values)?, false));
    }
    let is_addon = node.get("name").and_then(Node::text).is_some_and(|name| name.starts_with(addon::INLINE_PREFIX));
    node.try_map_children(|child| match child.text().filter(|text| is_addon && in_text(text).next().is_some()) {
        Some(text) => Ok(child.with_text(&fill_documents(text, values)?, false)),
        None => fill_node(child, values),
    })
}

fn is_outdated(text: &str, values: &Values) -> bool {
    in_text(text).any(|placeholder| !values.contains_key(placeholder))
}

fn fill_value(value: &mut Json, live: &Json, is_embedded: bool, values: &Values) -> Result<(), String> {
    match value {
        Json::String(text) if in_text(text).next().is_none() => {}
        Json::String(text) if live.is_string() && is_outdated(text, values) => *value = live.clone(),
        Json::String(text) if is_embedded => *text = fill_documents(text, values)?,
        Json::String(text) => *text = fill_text(text, values)?,
        Json::Array(items) => {
            // A list can do without a look-up until there is something to look up.
            let is_awaited =
                |text: &str| is_look_up(text) && in_text(text).next() == Some(text) && is_outdated(text, values);
            let mut index = 0..;
            items.retain(|item| {
                index.next().is_some_and(|index| live[index].is_string()) || !item.as_str().is_some_and(is_awaited)
            });
            items
                .iter_mut()
                .enumerate()
                .try_for_each(|(index, item)| fill_value(item, &live[index], is_embedded, values))?
        }
        Json::Object(map) => map
            .iter_mut()
            .try_for_each(|(key, child)| fill_value(child, &live[key], EMBEDDING.contains(&key.as_str()), values))?,
        _ => {}
    }
    Ok(())
}

/// A Secret's `stringData`, which holds just the entries that have placeholders.
pub fn take_string_data(manifest: &mut Json) -> serde_json::Map<String, Json> {
    if !super::ObjectId::of(manifest).is_secret() {
        return Default::default();
    }
    match manifest.as_object_mut().and_then(|object| object.remove("stringData")) {
        Some(Json::Object(entries)) => entries,
        _ => Default::default(),
    }
}

/// The manifest as the server must get it. The result goes into a request and nowhere else.
///
/// Only the latest revision of a secret can be read, so a field with an earlier one stays as it is in `live`.
pub fn fill(manifest: &Json, live: &Json, values: &Values) -> Result<Json, String> {
    let mut filled = manifest.clone();
    let entries = take_string_data(&mut filled);
    fill_value(&mut filled, live, false, values)?;
    for (key, text) in entries {
        let text = text.as_str().unwrap_or_default();
        filled["data"][&key] = match &live["data"][&key] {
            held @ Json::String(_) if is_outdated(text, values) => held.clone(),
            _ if addon::is_manifest_secret(manifest) => BASE64_STANDARD.encode(fill_documents(text, values)?).into(),
            _ => BASE64_STANDARD.encode(fill_bytes(text, values)?).into(),
        };
    }
    Ok(filled)
}

/// The first placeholder of `manifest` whose present value is not the one in `live`.
pub fn first_stale(manifest: &Json, live: &Json, values: &Values) -> Option<String> {
    let mut manifest = manifest.clone();
    let in_data = take_string_data(&mut manifest).into_iter().find_map(|(key, text)| {
        let held = BASE64_STANDARD.decode(live["data"][key].as_str()?).ok()?;
        if addon::is_manifest_secret(&manifest) {
            stale_in(&text, &String::from_utf8_lossy(&held).into(), true, values)
        } else {
            stale_in_text(text.as_str()?, &held, values)
        }
    });
    in_data.or_else(|| stale_in(&manifest, live, false, values))
}

fn stale_in(wanted: &Json, live: &Json, is_embedded: bool, values: &Values) -> Option<String> {
    match wanted {
        Json::String(text) if is_embedded && in_text(text).next().is_some() => {
            let read = |text: &str| Some(yaml::parse("", text).ok()?.iter().map(Node::to_json).collect::<Json>());
            stale_in(&read(text)?, &read(live.as_str()?)?, false, values)
        }
        Json::String(text) => stale_in_text(text, live.as_str().or(is_look_up(text).then_some(""))?.as_bytes(), values),
        Json::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| stale_in(item, &live[index], is_embedded, values))
        }
        Json::Object(map) => {
            map.iter().find_map(|(key, child)| stale_in(child, &live[key], EMBEDDING.contains(&key.as_str()), values))
        }
        _ => None,
    }
}

fn stale_in_text(text: &str, live: &[u8], values: &Values) -> Option<String> {
    let is_in_live = |value: &[u8]| value.is_empty() || live.windows(value.len()).any(|window| window == value);
    let absent =
        in_text(text).find(|placeholder| values.get(*placeholder).is_some_and(|value| !is_in_live(value.expose())));
    // Beside a placeholder of an earlier revision, whose value is not known, presence is all that can be told.
    let differs = || fill_bytes(text, values).is_ok_and(|filled| filled != live);
    let first = in_text(text).next()?;
    absent.or_else(|| differs().then_some(first)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::secret::Plaintext;
    use serde_json::json;

    #[test]
    fn a_value_stays_one_text_inside_a_patch() {
        let hostile = "0x1F\"\n- a: <secret:a:1>\n---\n";
        for value in [hostile, "0644", "true", ""] {
            let values = Values::from([(placeholder("a", "1"), Plaintext::new(value))]);
            let manifest = json!({"strategicPatches": ["mode: 0644\npassword: \"<secret:a:1>\"\n"]});
            let filled = fill(&manifest, &Json::Null, &values).unwrap();
            let patch = filled["strategicPatches"][0].as_str().unwrap();
            assert!(patch.starts_with("mode: 0644\n"));
            assert_eq!(
                yaml::parse_generated(patch).unwrap().iter().map(|document| &document["password"]).collect::<Vec<_>>(),
                [value]
            );
            assert_eq!(first_stale(&manifest, &filled, &values), None);
            let changed = Values::from([(placeholder("a", "1"), Plaintext::new("0"))]);
            assert_eq!(first_stale(&manifest, &filled, &changed).as_deref(), Some("<secret:a:1>"));
        }
    }
}
