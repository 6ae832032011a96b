//! Which commit wrote a line, and who its author is.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use similar::{DiffOp, TextDiff};

use super::Snapshot;

const MAX_COMMITS: usize = 500;

#[derive(Clone, Debug)]
pub struct Authorship {
    pub commit: String,
    pub author: String,
    /// How many commits lie after it.
    pub age: usize,
}

/// What is asked about a file.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Question {
    LastChange,
    Line(usize),
    Removal(String),
}

/// It remembers what it has read, since many clusters ask about the same few lines.
pub struct Blame {
    head: Snapshot,
    parents: Mutex<HashMap<String, Option<Arc<[Snapshot]>>>>,
    commits: Mutex<HashMap<String, Option<Snapshot>>>,
    found: Mutex<HashMap<(String, Question), Option<Authorship>>>,
}

impl Question {
    /// The same question about the file as it was, unless the edit from `old` to `new` answers it.
    fn before(&self, old: &[u8], new: &[u8]) -> Option<Self> {
        let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
        match self {
            Self::LastChange => None,
            Self::Line(line) => earlier_line(&old, &new, *line).map(Self::Line),
            Self::Removal(word) => (old.matches(word).count() <= new.matches(word).count()).then(|| self.clone()),
        }
    }
}

/// Where a line of `new` stood in `old`, if it was there. Both count from 1.
fn earlier_line(old: &str, new: &str, line: usize) -> Option<usize> {
    TextDiff::from_lines(old, new).ops().iter().find_map(|op| match *op {
        DiffOp::Equal { old_index, new_index, len } if (new_index + 1..=new_index + len).contains(&line) => {
            Some(line - new_index + old_index)
        }
        _ => None,
    })
}

impl Blame {
    pub fn new(head: &Snapshot) -> Self {
        Self { head: head.clone(), parents: Mutex::default(), commits: Mutex::default(), found: Mutex::default() }
    }

    /// Without a line, the last commit that changed the file. Absent in a work tree, and where history ends too soon.
    pub fn of(&self, file: &str, line: Option<usize>) -> Option<Authorship> {
        self.ask(file, line.map_or(Question::LastChange, Question::Line))
    }

    /// The last commit that took a word out of the file.
    pub fn of_removal(&self, file: &str, word: &str) -> Option<Authorship> {
        self.ask(file, Question::Removal(word.into()))
    }

    pub fn commit(&self, id: &str) -> Option<Snapshot> {
        self.commits.lock().entry(id.into()).or_insert_with(|| self.head.at(id)).clone()
    }

    fn ask(&self, file: &str, question: Question) -> Option<Authorship> {
        self.found.lock().entry((file.into(), question.clone())).or_insert_with(|| self.search(file, question)).clone()
    }

    /// A merge is passed over for the branch that brought the edit.
    fn search(&self, file: &str, mut question: Question) -> Option<Authorship> {
        let mut commit = self.head.clone();
        for age in 0..MAX_COMMITS {
            let parents = self.parents_of(&commit)?;
            if parents.is_empty() && matches!(question, Question::Removal(_)) {
                return None;
            }
            let is_same =
                |parent: &&Snapshot| commit.has_same(parent, file) || !(commit.exists(file) || parent.exists(file));
            let passes_on = |parent: &Snapshot| {
                let [old, new] = [parent, &commit].map(|side| side.read(file).unwrap_or_default());
                Some((parent.clone(), question.before(&old, &new)?))
            };
            let unchanged = parents.iter().find(is_same).map(|parent| (parent.clone(), question.clone()));
            match unchanged.or_else(|| parents.iter().find_map(passes_on)) {
                Some(earlier) => (commit, question) = earlier,
                None => return Some(Authorship { author: commit.author()?, commit: commit.revision.id().into(), age }),
            }
        }
        None
    }

    fn parents_of(&self, commit: &Snapshot) -> Option<Arc<[Snapshot]>> {
        let mut known = self.parents.lock();
        known.entry(commit.revision.id().into()).or_insert_with(|| commit.parents().map(Arc::from)).clone()
    }
}
