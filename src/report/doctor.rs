//! What `doctor` found.

use super::text::{BOLD, DIM, GREEN, RED, YELLOW, clean, count, paint, say};
use crate::doctor::{Check, Verdict};

const NAMES_SHOWN: usize = 3;

/// What passed is only counted, by its sort. JSON has every check.
pub fn text(checks: &[Check]) -> String {
    let mut out = String::new();
    let sort_of = |check: &Check| check.name.split('/').next().unwrap_or_default().to_owned();
    for sort in checks.chunk_by(|first, second| sort_of(first) == sort_of(second)) {
        let passed = sort.iter().filter(|check| check.verdict == Verdict::Passed).count();
        if passed > 0 {
            say!(out, "{} {}: {}", paint(GREEN, "ok     "), sort_of(&sort[0]), count(passed, "check"));
        }
        for check in sort {
            describe(check, &mut out);
        }
    }
    let number = |verdict: Verdict| checks.iter().filter(|check| check.verdict == verdict).count();
    let mut summary = format!("{} passed, {} failed", count(number(Verdict::Passed), "check"), number(Verdict::Failed));
    if number(Verdict::Unknown) > 0 {
        summary += &format!(", {} could not be made", number(Verdict::Unknown));
    }
    say!(out, "{}", paint(BOLD, summary));
    out
}

fn describe(check: &Check, out: &mut String) {
    let label = match check.verdict {
        Verdict::Passed => return,
        Verdict::Unknown => paint(YELLOW, "unknown"),
        Verdict::Failed => paint(RED, "failed "),
    };
    let shown: Vec<&str> = check.clusters.iter().take(NAMES_SHOWN).map(String::as_str).collect();
    let more = match check.clusters.len() - shown.len() {
        0 => String::new(),
        hidden => format!(" and {hidden} more"),
    };
    say!(out, "{label} {}", clean(&check.message));
    say!(out, "        {}", paint(DIM, format!("for {}{more}", shown.join(", "))));
}
