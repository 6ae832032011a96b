//! Writing files into a user's folder without losing any.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use include_dir::{Dir, DirEntry};

/// Paths within a folder, and their text.
pub type NewFiles = Vec<(String, String)>;

pub fn embedded(folder: &Dir<'_>) -> NewFiles {
    let files = folder.entries().iter().flat_map(|entry| match entry {
        DirEntry::Dir(inner) => embedded(inner),
        DirEntry::File(file) => {
            vec![(file.path().display().to_string(), file.contents_utf8().unwrap_or_default().to_owned())]
        }
    });
    files.collect()
}

/// Writes all of them, or none if any would replace a file that says something else.
pub fn create(folder: &Path, files: &NewFiles) -> Result<()> {
    for (name, text) in files {
        let path = folder.join(name);
        let twin = path.with_extension("yml");
        if let Some(taken) = [&path, &twin]
            .into_iter()
            .find(|path| path.symlink_metadata().is_ok() && fs::read(path).ok().as_deref() != Some(text.as_bytes()))
        {
            bail!("{} already exists, so nothing was written", taken.display());
        }
    }
    overwrite(folder, files)
}

pub fn overwrite(folder: &Path, files: &NewFiles) -> Result<()> {
    for (name, text) in files {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The files in `folder` that start with `header`, and so are varve's to replace.
pub fn generated(folder: &Path, header: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| fs::read_to_string(path).is_ok_and(|text| text.lines().next() == header.lines().next()))
        .collect()
}

/// Makes `files` the only generated ones in `folder`, and touches no other.
pub fn replace_generated(folder: &Path, header: &str, files: &NewFiles) -> Result<()> {
    let (earlier, paths) =
        (generated(folder, header), files.iter().map(|(name, _)| folder.join(name)).collect::<Vec<_>>());
    if let Some(foreign) = paths.iter().find(|path| path.exists() && !earlier.contains(path)) {
        bail!("{} exists and varve did not write it", foreign.display());
    }
    overwrite(folder, &files.iter().map(|(name, text)| (name.clone(), format!("{header}{text}"))).collect())?;
    Ok(earlier.iter().filter(|path| !paths.contains(path)).try_for_each(fs::remove_file)?)
}
