//! Whether Talos accepts a config, which only the real `talosctl validate` decides.

use std::process::Stdio;

use crate::model::Minor;

/// The newest Talos whose documents the pinned talosctl knows.
const KNOWS: Minor = Minor::v1(12);
const DECODING: &str = "error decoding document";

pub enum Verdict {
    Accepted { warnings: Vec<String> },
    NotDecoded(String),
    Invalid(String),
}

/// Without talosctl on PATH, any YAML is accepted.
pub async fn judge(text: &str, running: Minor) -> Verdict {
    let validate = async {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        let mut command = tokio::process::Command::new("talosctl");
        command.args(["validate", "--mode", "metal", "--config"]).arg(file.path());
        command.stdin(Stdio::null()).kill_on_drop(true).output().await
    };
    let Ok(output) = validate.await else { return Verdict::Accepted { warnings: Vec::new() } };
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    let is_too_new = running > KNOWS && said.contains("not registered");
    if output.status.success() || is_too_new {
        let printed = String::from_utf8_lossy(&output.stdout);
        let lines = printed.lines().chain(said.lines()).filter(|line| !is_too_new && !line.contains(" is valid for "));
        Verdict::Accepted { warnings: lines.map(|line| line.trim_start_matches("WARNING: ").to_owned()).collect() }
    } else if let Some(start) = said.find(DECODING) {
        Verdict::NotDecoded(said[start..].into())
    } else {
        Verdict::Invalid(said)
    }
}
