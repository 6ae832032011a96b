use super::html::escape;
use super::{Block, Inline, Line, Tone};
use crate::report::text::{clean, say};

/// More backticks than the content has in a row, so that it cannot close its own span or block.
fn fence(content: &str, at_least: usize) -> String {
    "`".repeat(content.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(at_least))
}

fn inline(line: &Line, in_table: bool) -> String {
    let piece = |inline: &Inline| match inline {
        Inline::Text(Tone::Bad, words) => format!("**{words}**"),
        Inline::Text(_, words) => words.clone(),
        Inline::Code(content) if content.trim().is_empty() => "(empty)".into(),
        Inline::Code(content) => {
            // Forges disagree about an escaped bar after a backslash, so a look-alike stands in for it.
            let content = if in_table { clean(content).replace('|', "¦") } else { clean(content) };
            let (fence, pad) = (fence(&content, 1), if content.contains('`') { " " } else { "" });
            format!("{fence}{pad}{content}{pad}{fence}")
        }
    };
    line.iter().map(piece).collect()
}

pub fn markdown(blocks: &[Block]) -> String {
    let mut out = String::new();
    for block in blocks {
        match block {
            Block::Title(title) => say!(out, "### {title}"),
            Block::Note(line) => say!(out, "{}", inline(line, false)),
            Block::Heading(lines) => {
                say!(out, "{}", lines.iter().map(|line| inline(line, false)).collect::<Vec<_>>().join("<br>\n"))
            }
            Block::Table { columns, rows } => {
                say!(out, "| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
                for row in rows {
                    say!(out, "| {} |", row.iter().map(|line| inline(line, true)).collect::<Vec<_>>().join(" | "));
                }
            }
            Block::Lines { is_diff, lines } => {
                let content: String = lines.iter().map(|(_, line)| clean(line) + "\n").collect();
                let fence = fence(&content, 3);
                say!(out, "{fence}{}\n{content}{fence}", if *is_diff { "diff" } else { "text" });
            }
            Block::Details(summary, inner) => {
                say!(out, "<details><summary>{}</summary>\n\n{}</details>", escape(summary), markdown(inner))
            }
        }
        say!(out);
    }
    out
}
