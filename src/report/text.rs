//! Small pieces that every text report uses.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use serde_json::Value as Json;

use crate::diagnostic::excerpt;
use crate::model::Impact;
use crate::model::record::State;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// `writeln!` to a `String`, which cannot fail.
macro_rules! say {
    ($out:expr) => { $out.push('\n') };
    ($out:expr, $($format:tt)*) => {{
        $out.push_str(&format!($($format)*));
        $out.push('\n');
    }};
}
pub(super) use say;

/// One line of text from a file or a server, unable to move the cursor or reorder what is shown.
pub fn clean(text: impl Display) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.to_string().chars().map(|c| if is_unsafe(c) { ' ' } else { c }).collect()
}

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", clean(text))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn some_names(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 5;
    let shown = clean(names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", "));
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("plain data serialises") + "\n"
}

/// A value on one short line.
pub fn brief(value: &Json) -> String {
    match value {
        Json::Null => "(none)".into(),
        Json::String(text) if !text.is_empty() => clean(excerpt(text, 80)),
        Json::Array(items) if items.iter().all(Json::is_string) => {
            clean(excerpt(&format!("[{}]", items.iter().map(brief).collect::<Vec<_>>().join(", ")), 120))
        }
        other => clean(excerpt(&other.to_string(), 120)),
    }
}

pub fn short_commit(commit: &str) -> &str {
    commit.get(..8).unwrap_or(commit)
}

pub fn state_style(state: State) -> Style {
    match state {
        State::InSync => GREEN,
        State::Destroyed => DIM,
        State::Pending | State::Orphaned | State::Unmanaged => YELLOW,
        State::Drifted | State::Missing | State::Unknown => RED,
    }
}

pub fn impact_style(impact: Impact) -> Style {
    match impact {
        _ if impact.is_disruptive() => RED,
        Impact::InPlace => YELLOW,
        _ => GREEN,
    }
}

pub type Cell = (Style, String);

pub fn cell(text: impl Display) -> Cell {
    (PLAIN, text.to_string())
}

/// Rows with their columns lined up.
pub fn table(indent: &str, rows: &[Vec<Cell>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|(_, text)| text.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let mut out = String::new();
    for row in rows {
        let used = row.iter().rposition(|(_, text)| !text.is_empty()).map_or(0, |last| last + 1);
        let cells = row[..used].iter().zip(&widths).enumerate().map(|(column, ((style, text), width))| {
            paint(*style, text) + &" ".repeat(if column + 1 == used { 0 } else { width - text.chars().count() })
        });
        say!(out, "{indent}{}", cells.collect::<Vec<_>>().join("  "));
    }
    out
}

pub fn header(names: &[impl AsRef<str>]) -> Vec<Cell> {
    names.iter().map(|name| (BOLD, name.as_ref().to_uppercase())).collect()
}
