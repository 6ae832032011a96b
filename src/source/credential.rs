//! Tokens and keys in files.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

/// For a file that is read at each use, so that it can be rotated.
pub fn read_credential(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).map_err(|error| anyhow!("cannot read {}: {error}", file.display()))?;
    ensure!(!text.trim().is_empty(), "{} is empty", file.display());
    Ok(text.trim().to_owned())
}
