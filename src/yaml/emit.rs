//! Trees to YAML text.
//!
//! Written here rather than taken from a crate because Talos patches are embedded as text and hashed:
//! one byte of difference after a dependency upgrade would replace every machine. Format 1 fixes this
//! output.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::Value as Json;

use super::scalar::{is_null, may_be_typed};
use super::{Node, Value};

pub enum View<'a, T> {
    /// Written as it is: a number, boolean or null.
    Bare(Cow<'a, str>),
    Text(&'a str),
    List(&'a [T]),
    Map(Vec<(&'a str, &'a T)>),
}

pub trait Tree: Sized {
    fn view(&self) -> View<'_, Self>;
}

impl Tree for Json {
    fn view(&self) -> View<'_, Self> {
        match self {
            Json::String(text) => View::Text(text),
            Json::Array(items) => View::List(items),
            Json::Object(map) => View::Map(map.iter().map(|(key, value)| (key.as_str(), value)).collect()),
            _ => View::Bare(self.to_string().into()),
        }
    }
}

impl Tree for Node {
    fn view(&self) -> View<'_, Self> {
        match self.value() {
            Value::Null => View::Bare("null".into()),
            // Only the reader's schema can tell what `0644` or `1.10` is, so those pass as typed.
            Value::Scalar(scalar) if scalar.plain && may_be_typed(&scalar.text) => View::Bare((*scalar.text).into()),
            Value::Scalar(scalar) => View::Text(&scalar.text),
            Value::List(items) => View::List(items),
            Value::Map(map) => View::Map(map.iter().map(|(key, value)| (&**key, value)).collect()),
        }
    }
}

pub fn to_string<T: Tree>(tree: &T) -> String {
    text_of(tree.view())
}

/// A map of these entries, without copying them into one.
pub fn entries_to_string<T: Tree>(entries: Vec<(&str, &T)>) -> String {
    text_of(View::Map(entries))
}

fn text_of<T: Tree>(view: View<'_, T>) -> String {
    let mut out = String::with_capacity(256);
    write_view(&mut out, view, 0);
    out
}

/// Writes from the cursor, which already stands at `indent` or after a key, to the end of a line.
fn write_view<T: Tree>(out: &mut String, view: View<'_, T>, indent: usize) {
    match view {
        View::Bare(text) => out.extend([&*text, "\n"]),
        View::Text(text) if fits_a_block(text) => write_block(out, text, indent.max(2)),
        View::Text(text) => {
            write_inline(out, text);
            out.push('\n');
        }
        View::List([]) => out.push_str("[]\n"),
        View::Map(entries) if entries.is_empty() => out.push_str("{}\n"),
        View::List(items) => {
            for (position, item) in items.iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                out.push_str("- ");
                write_view(out, item.view(), indent + 2);
            }
        }
        View::Map(entries) => {
            for (position, (key, value)) in entries.into_iter().enumerate() {
                pad(out, if position == 0 { 0 } else { indent });
                write_inline(out, key);
                let view = value.view();
                if matches!(&view, View::List([_, ..])) || matches!(&view, View::Map(inner) if !inner.is_empty()) {
                    out.push_str(":\n");
                    pad(out, indent + 2);
                } else {
                    out.push_str(": ");
                }
                write_view(out, view, indent + 2);
            }
        }
    }
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

/// JSON is YAML, but for a few characters that only JSON allows unescaped.
pub fn json_as_yaml(json: String) -> String {
    if !json.contains(needs_escape) {
        return json;
    }
    json.chars().map(|c| if needs_escape(c) { format!("\\u{:04X}", c as u32) } else { c.to_string() }).collect()
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && !text.chars().any(|c| c != '\n' && needs_escape(c))
        && !text.lines().any(|line| line.ends_with(' '))
}

fn write_block(out: &mut String, text: &str, indent: usize) {
    out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
    for line in text.lines() {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.extend([line, "\n"]);
    }
}

fn is_safe_unquoted(text: &str) -> bool {
    let base_sixty = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.' | b'_')) && text.contains(':');
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || matches!(c, '/' | '_' | '$'))
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b'/' | b':' | b'@' | b'=' | b'+' | b'$'))
        && !text.ends_with(':')
        && !base_sixty
        && !is_null(text)
        && !may_be_typed(text)
}

fn write_inline(out: &mut String, text: &str) {
    if is_safe_unquoted(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            c if needs_escape(c) => write!(out, "\\u{:04X}", c as u32).expect("a string accepts any write"),
            c => out.push(c),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::{parse, parse_generated};
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn text_that_another_reader_would_retype_is_quoted() {
        for text in ["no", "On", "y", "1_000", "1.30", "0755", "0x1F", "1e3", "12:30", "2026-01-02", "null", "~", ""] {
            assert_eq!(to_string(&json!(text)), format!("\"{text}\"\n"));
        }
    }

    #[test]
    fn order_and_needless_quotes_do_not_reach_the_output() {
        let emit = |text| to_string(&parse("f", text).unwrap()[0]);
        let expected = "a:\n  - 10.0.0.1\n  - mode: 0644\n    v: 1.10\nb: \"1\"\n";
        assert_eq!(emit("{b: '1', a: ['10.0.0.1', {v: 1.10, mode: 0644}]}"), expected);
        assert_eq!(emit("a: [10.0.0.1, {mode: 0644, v: 1.10}]\nb: \"1\""), expected);
    }

    proptest! {
        #[test]
        fn any_text_survives_both_readers(key in "\\PC{0,8}", text in "([ \n\t#:'\"01a.-]|\\PC|\\pC){0,12}") {
            let value = json!({ key: [text, {"k": text}] });
            let written = to_string(&value);
            prop_assert_eq!(&parse("f", &written).unwrap()[0].to_json(), &value);
            prop_assert_eq!(&parse_generated(&written).unwrap()[0], &value);
        }
    }
}
