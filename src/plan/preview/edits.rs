//! What was edited between two snapshots: value by value, once for each file.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::inventory::Entry;
use crate::model::Cause;
use crate::source::Snapshot;
use crate::yaml::{self, Node, Path, Step, Value};

pub struct Edit {
    pub cause: Arc<Cause>,
    /// Both are absent for a template, which is not a tree of values.
    pub old: Option<Node>,
    pub new: Option<Node>,
    /// It decides which other lines win, and is no value itself: a lock, or the order of layers.
    pub is_structural: bool,
}

type FileEdits = Arc<[Arc<Edit>]>;

pub struct Edits<'a> {
    old: &'a Snapshot,
    new: &'a Snapshot,
    known: Mutex<HashMap<(String, String), FileEdits>>,
}

impl<'a> Edits<'a> {
    pub fn new(old: &'a Snapshot, new: &'a Snapshot) -> Self {
        Self { old, new, known: Mutex::default() }
    }

    pub fn touches(&self, file: &str) -> bool {
        self.old.read(file).ok() != self.new.read(file).ok()
    }

    /// The edits in every file that a cluster reads, before or after.
    pub fn reaching(&self, old: &Entry, new: &Entry, root_file: &str) -> Vec<Arc<Edit>> {
        let shared: BTreeSet<&str> =
            old.reads[1..].iter().chain(&new.reads[1..]).map(|file| &**file).chain([root_file]).collect();
        let pairs = shared.into_iter().map(|file| (file, file)).chain([(&*old.file, &*new.file)]);
        pairs.flat_map(|(old, new)| self.between(old, new, new == root_file).to_vec()).collect()
    }

    fn between(&self, old_file: &str, new_file: &str, is_root: bool) -> FileEdits {
        let key = (old_file.to_owned(), new_file.to_owned());
        if let Some(known) = self.known.lock().get(&key) {
            return known.clone();
        }
        let text = |snapshot: &Snapshot, file: &str| {
            snapshot.read(file).ok().and_then(|bytes| yaml::decode(file, &bytes).ok()).unwrap_or_default()
        };
        let (old, new) = (text(self.old, old_file), text(self.new, new_file));
        let mut edits = Vec::new();
        if old != new && new_file.starts_with("templates/") {
            edits.push(template_edit(new_file, &old, &new));
        } else if old != new {
            compare(
                tree(old_file, &old).as_ref(),
                tree(new_file, &new).as_ref(),
                &mut Path::default(),
                is_root,
                &mut edits,
            );
        }
        // Clusters are grouped by the identity of their causes, so a race must leave one winner.
        self.known.lock().entry(key).or_insert_with(|| edits.into_iter().map(Arc::new).collect()).clone()
    }
}

fn tree(file: &str, text: &str) -> Option<Node> {
    let mut documents = yaml::parse(file, text).ok()?;
    match &documents[..] {
        [first, _, ..] => Some(first.with_value(Value::List(documents.clone()))),
        _ => documents.pop(),
    }
}

fn template_edit(file: &str, old: &str, new: &str) -> Edit {
    let same = old.lines().zip(new.lines()).take_while(|(old, new)| old == new).count();
    let line = |text: &str| text.lines().nth(same).map(|line| line.trim().into());
    let cause = Cause { file: file.into(), line: same as u32 + 1, path: String::new(), old: line(old), new: line(new) };
    Edit { cause: Arc::new(cause), old: None, new: None, is_structural: false }
}

fn compare(old: Option<&Node>, new: Option<&Node>, path: &mut Path, is_root: bool, edits: &mut Vec<Edit>) {
    // Waves render nothing, and are previewed as policy.
    if is_root && path.keys() == ["rollout"] {
        return;
    }
    let sides = || old.into_iter().chain(new);
    let keys: BTreeSet<_> = sides().flat_map(Node::entries).map(|(key, _)| Step::Key(key.clone())).collect();
    let steps: Vec<Step> = match (old.and_then(Node::as_list), new.and_then(Node::as_list)) {
        (Some(old), Some(new)) if old.len() == new.len() && !is_root => (0..new.len()).map(Step::Index).collect(),
        _ if sides().all(|side| side.as_map().is_some()) => keys.into_iter().collect(),
        _ => Vec::new(),
    };
    for step in &steps {
        path.0.push(step.clone());
        compare(old.and_then(|old| old.step(step)), new.and_then(|new| new.step(step)), path, is_root, edits);
        path.0.pop();
    }
    let is_same = || old.zip(new).is_some_and(|(old, new)| old.alike(new, &|a, b| a == b));
    if steps.is_empty()
        && !is_same()
        && let Some(at) = new.or(old).map(Node::at)
    {
        let cause = Cause {
            file: at.file.to_string(),
            line: at.line,
            path: path.to_string(),
            old: old.map(Node::to_json),
            new: new.map(Node::to_json),
        };
        let is_structural = is_root || path.keys().first() == Some(&"locked");
        edits.push(Edit { cause: Arc::new(cause), old: old.cloned(), new: new.cloned(), is_structural });
    }
}
