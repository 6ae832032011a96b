//! Which commit wrote a line, and who its author is.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use similar::{DiffOp, TextDiff};

use super::Snapshot;

const MAX_COMMITS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Authorship {
    pub commit: String,
    pub author: String,
}

/// A file, and one of its lines or else all of it.
type Place = (String, Option<usize>);

/// It remembers what it has read, since many clusters ask about the same few lines.
pub struct Blame {
    head: Snapshot,
    parents: Mutex<HashMap<String, Option<Arc<[Snapshot]>>>>,
    found: Mutex<HashMap<Place, Option<Authorship>>>,
}

/// Where a line of `new` stood in `old`, if it was there. Both count from 1.
fn earlier_line(old: &[u8], new: &[u8], line: usize) -> Option<usize> {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    TextDiff::from_lines(&*old, &*new).ops().iter().find_map(|op| match *op {
        DiffOp::Equal { old_index, new_index, len } if (new_index + 1..=new_index + len).contains(&line) => {
            Some(line - new_index + old_index)
        }
        _ => None,
    })
}

impl Blame {
    pub fn new(head: &Snapshot) -> Self {
        Self { head: head.clone(), parents: Mutex::default(), found: Mutex::default() }
    }

    /// Without a line, the last commit that changed the file. Absent in a work tree, and where history ends too soon.
    pub fn of(&self, file: &str, line: Option<usize>) -> Option<Authorship> {
        self.found.lock().entry((file.into(), line)).or_insert_with(|| self.search(file, line)).clone()
    }

    /// A merge is passed over for the branch that brought the line.
    fn search(&self, file: &str, mut line: Option<usize>) -> Option<Authorship> {
        let mut commit = self.head.clone();
        for _ in 0..MAX_COMMITS {
            let parents = self.parents_of(&commit)?;
            let is_same =
                |parent: &&Snapshot| commit.has_same(parent, file) || !(commit.exists(file) || parent.exists(file));
            let with_line = |parent: &Snapshot| {
                let earlier = earlier_line(&parent.read(file).ok()?, &commit.read(file).ok()?, line?)?;
                Some((parent.clone(), Some(earlier)))
            };
            let earlier = parents.iter().find(is_same).map(|parent| (parent.clone(), line));
            match earlier.or_else(|| parents.iter().find_map(with_line)) {
                Some(found) => (commit, line) = found,
                None => return Some(Authorship { author: commit.author()?, commit: commit.revision.id().into() }),
            }
        }
        None
    }

    fn parents_of(&self, commit: &Snapshot) -> Option<Arc<[Snapshot]>> {
        let mut known = self.parents.lock();
        known.entry(commit.revision.id().into()).or_insert_with(|| commit.parents().map(Arc::from)).clone()
    }
}
