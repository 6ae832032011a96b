//! Arithmetic on specs as plain JSON: what several share, and what one adds to another.

use serde_json::{Map, Value as Json};

/// The entries of these are replaced as a whole, so half of one cannot move to another layer.
fn holds_wholes(key: &str) -> bool {
    matches!(key, "patches" | "objectPatches")
}

/// Without nulls, or the maps that they leave empty. Lists and others' content are left as they are.
pub fn pruned(value: &Json) -> Option<Json> {
    let Json::Object(map) = value else { return Some(value.clone()).filter(|value| !value.is_null()) };
    let entries = map.iter().filter_map(|(key, child)| match key.as_str() {
        "spec" if child.is_object() => Some((key.clone(), child.clone())),
        _ => Some((key.clone(), pruned(child)?)),
    });
    Some(entries.collect::<Map<_, _>>()).filter(|map| !map.is_empty()).map(Json::Object)
}

pub fn map_texts(value: &Json, edit: &impl Fn(&str) -> String) -> Json {
    match value {
        Json::String(text) => edit(text).into(),
        Json::Array(items) => items.iter().map(|item| map_texts(item, edit)).collect(),
        Json::Object(map) => map.iter().map(|(key, child)| (key.clone(), map_texts(child, edit))).collect(),
        _ => value.clone(),
    }
}

/// Text that would read as a reference, made literal.
pub fn escaped(value: &Json) -> Json {
    map_texts(value, &|text| text.replace("${", "$${"))
}

/// What all of `values` say alike.
pub fn common(values: &[&Json], whole: bool) -> Option<Json> {
    let first = *values.first()?;
    let Json::Object(map) = first else {
        return (!first.is_null() && values.iter().all(|value| *value == first)).then(|| first.clone());
    };
    let entries = map.iter().filter_map(|(key, child)| {
        let children: Vec<&Json> = values.iter().map(|value| &value[key]).collect();
        let shared = if whole {
            children.iter().all(|other| *other == child).then(|| child.clone())
        } else {
            common(&children, holds_wholes(key))
        };
        Some((key.clone(), shared?))
    });
    Some(entries.collect::<Map<_, _>>()).filter(|map| !map.is_empty()).map(Json::Object)
}

/// Takes out of `value` what [`common`] found in it.
pub fn subtract(value: &mut Json, shared: &Json) {
    if let Json::Object(map) = value {
        map.retain(|key, child| {
            let is_gone = shared.get(key) == Some(child);
            subtract(child, &shared[key]);
            !is_gone && (shared.get(key).is_none() || child.as_object().is_none_or(|rest| !rest.is_empty()))
        });
    }
}

/// The merge patch that turns `inherited` into `wanted`. `expand` gives what a `$file` stands for.
pub fn difference(wanted: &Json, inherited: &Json, whole: bool, expand: &impl Fn(&Json) -> Json) -> Option<Json> {
    let (Json::Object(own), Json::Object(theirs)) = (wanted, inherited) else {
        return (wanted != inherited).then(|| wanted.clone());
    };
    let mut patch: Map<String, Json> =
        theirs.keys().filter(|key| !own.contains_key(*key)).map(|key| (key.clone(), Json::Null)).collect();
    for (key, child) in own {
        let needed = if whole {
            (expand(child) != inherited[key]).then(|| child.clone())
        } else {
            difference(child, &inherited[key], holds_wholes(key), expand)
        };
        patch.extend(needed.map(|needed| (key.clone(), needed)));
    }
    Some(patch).filter(|patch| !patch.is_empty()).map(Json::Object)
}
