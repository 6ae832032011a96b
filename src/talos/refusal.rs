//! A node's words about a config, without the values that they quote.
//!
//! Talos quotes values in a diff, under an unknown key, and between quotation marks, sometimes cut short.

use serde_json::Value as Json;
use tonic::{Code, Status};

const UNKNOWN_KEYS: &str = "unknown keys found during decoding:";
/// Through Talos 1.12, maintenance mode gives this no status code.
const NOT_PARSED: &str = "failed to parse config";
/// Deeper keys may be a user's data.
const MAX_DEPTH: usize = 4;

pub fn without_values(status: Status, secrets: &[&str]) -> Status {
    if std::error::Error::source(&status).is_some() {
        return status;
    }
    let why = reason(status.message(), secrets);
    if status.code() == Code::InvalidArgument || status.message().starts_with(NOT_PARSED) {
        Status::invalid_argument(format!("it refuses its config: {why}"))
    } else {
        Status::new(status.code(), why)
    }
}

pub fn reason(message: &str, secrets: &[&str]) -> String {
    let message = message.split("\ndiff:").next().unwrap_or_default();
    if let Some((_, subtree)) = message.split_once(UNKNOWN_KEYS) {
        let keys = key_paths(&crate::yaml::parse_credentials(subtree.as_bytes()).unwrap_or_default(), MAX_DEPTH);
        return masked(format!("it does not know the key at {}", keys.join(", ")), secrets);
    }
    let message = masked(message.into(), secrets);
    let lines = message.lines().map(|line| line.trim().trim_start_matches("* "));
    let sentences = lines.filter(|line| !line.is_empty() && !line.ends_with(" occurred:"));
    sentences.map(|line| unquoted(&unquoted(line, '`'), '"')).collect::<Vec<_>>().join("; ")
}

fn masked(mut text: String, secrets: &[&str]) -> String {
    let mut lines: Vec<&str> = secrets.iter().flat_map(|secret| secret.lines()).map(str::trim).collect();
    // One secret may be part of another.
    lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
    for line in lines.into_iter().filter(|line| !line.is_empty()) {
        text = text.replace(line, "…");
    }
    text
}

/// From the first mark to the last, since a value may hold the mark itself.
fn unquoted(line: &str, mark: char) -> String {
    let Some((before, rest)) = line.split_once(mark) else { return line.into() };
    format!("{before}…{}", rest.rsplit_once(mark).map_or("", |(_, after)| after))
}

fn key_paths(value: &Json, depth: usize) -> Vec<String> {
    if let Some(items) = value.as_array() {
        return items.iter().flat_map(|item| key_paths(item, depth)).collect();
    }
    let mut paths = Vec::new();
    for (key, child) in value.as_object().into_iter().flatten() {
        let below = if depth > 1 { key_paths(child, depth - 1) } else { Vec::new() };
        if below.is_empty() {
            paths.push(key.clone());
        }
        paths.extend(below.iter().map(|path| format!("{key}.{path}")));
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_keeps_the_sentence_and_loses_every_value() {
        for (said, shown) in [
            (
                "this config change can't be applied in immediate mode\ndiff:\n+ a: CANARY",
                "this config change can't be applied in immediate mode",
            ),
            (
                "error decoding: unknown keys found during decoding:\nmachine:\n    kubelet:\n        extraArg:\n            a: CANARY\n",
                "it does not know the key at machine.kubelet.extraArg.a",
            ),
            ("line 5: cannot construct !!str `CAN`ARY...` into int", "line 5: cannot construct !!str … into int"),
            ("line 5: cannot construct !!str `CANA", "line 5: cannot construct !!str …"),
            (
                "2 errors occurred:\n\t* \"CANARY\" is no address\n\t* hunter2 is no label\n\n",
                "… is no address; … is no label",
            ),
        ] {
            assert_eq!(reason(said, &["hunter", "hunter2\n"]), shown);
        }
    }

    #[test]
    fn a_config_that_maintenance_mode_cannot_parse_is_refused_for_good() {
        assert_eq!(without_values(Status::unknown("failed to parse config: no"), &[]).code(), Code::InvalidArgument);
        assert_eq!(without_values(Status::unknown("no"), &[]).code(), Code::Unknown);
    }
}
