use anstyle::Style;

use super::{Block, Inline, Line, Tone};
use crate::report::text::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, clean, paint, say, table};

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => PLAIN,
        Tone::Quiet => DIM,
        Tone::Good => GREEN,
        Tone::Warn => YELLOW,
        Tone::Bad => RED,
    }
}

pub fn plain(line: &Line) -> String {
    line.iter().map(|(Inline::Text(_, words) | Inline::Code(words))| clean(words)).collect()
}

pub fn terminal(blocks: &[Block]) -> String {
    let mut out = String::new();
    for block in blocks {
        match block {
            Block::Title(title) => say!(out, "{}", paint(BOLD, title)),
            Block::Note(line) => say!(out, "{}", paint(DIM, plain(line))),
            Block::Heading(lines) => {
                say!(out);
                for line in lines {
                    say!(out, "{}", paint(BOLD, plain(line)));
                }
            }
            Block::Table { rows, .. } => {
                let tone =
                    |line: &Line| if let Some(Inline::Text(tone, _)) = line.first() { *tone } else { Tone::Plain };
                out += &table(
                    "  ",
                    &rows
                        .iter()
                        .map(|row| row.iter().map(|line| (style(tone(line)), plain(line))).collect())
                        .collect::<Vec<_>>(),
                );
            }
            Block::Lines { is_diff, lines } => {
                if !is_diff {
                    say!(out);
                }
                for (tone, line) in lines {
                    say!(out, "{}{}", if *is_diff { "  " } else { "" }, paint(style(*tone), line));
                }
            }
            Block::Details(_, inner) => out += &terminal(inner),
        }
    }
    out
}
