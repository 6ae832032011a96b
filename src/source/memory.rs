//! Files that are not written yet.

use std::collections::BTreeMap;

use super::snapshot::{Entry, EntryKind, Folder, ReadError, Revision, Snapshot, Store, join};

struct Memory(BTreeMap<String, String>);

impl Store for Memory {
    fn root(&self) -> Entry {
        Entry { kind: EntryKind::Folder, id: None }
    }

    fn folder(&self, path: &str, _: Entry) -> Result<Folder, ReadError> {
        let prefix = join(path, "");
        let below = self.0.range(prefix.clone()..).map_while(|(file, _)| file.strip_prefix(&prefix));
        Ok(below
            .map(|rest| match rest.split_once('/') {
                Some((name, _)) => (name.to_owned(), self.root()),
                None => (rest.to_owned(), Entry { kind: EntryKind::File, id: None }),
            })
            .collect())
    }

    fn content(&self, path: &str, _: Entry) -> Result<Vec<u8>, ReadError> {
        Ok(self.0[path].clone().into())
    }
}

impl Snapshot {
    /// Later entries replace earlier ones.
    pub fn of(files: &[(&str, &str)]) -> Self {
        let files = files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect();
        Self::new(Memory(files), "", Revision::WorkTree)
    }
}
