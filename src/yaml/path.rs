//! Paths into a tree, as people write them: `machine.images["v1.12.6"]`, `ops[0].value`.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::Key;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Key(Key),
    Index(usize),
}

impl Step {
    pub fn as_key(&self) -> Option<&str> {
        match self {
            Self::Key(key) => Some(key),
            Self::Index(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(pub Vec<Step>);

impl Path {
    pub fn of(keys: &[&str]) -> Self {
        Self(keys.iter().map(|key| Step::Key((*key).into())).collect())
    }

    pub fn key(&self, key: &str) -> Self {
        Self(self.0.iter().cloned().chain([Step::Key(key.into())]).collect())
    }

    pub fn starts_with(&self, prefix: &Path) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// The same path as an RFC 6901 pointer.
    pub fn pointer(&self) -> String {
        let token = |step: &Step| match step {
            Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
            Step::Index(index) => format!("/{index}"),
        };
        self.0.iter().map(token).collect()
    }

    /// Reads an RFC 6901 pointer into `document`, which tells indexes from keys.
    pub fn from_pointer(pointer: &str, mut document: &serde_json::Value) -> Self {
        let mut steps = Vec::new();
        for token in pointer.split('/').skip(1) {
            let key = token.replace("~1", "/").replace("~0", "~");
            let index = if document.is_array() { key.parse().ok() } else { None };
            document = index.map_or(&document[&key], |index: usize| &document[index]);
            steps.push(index.map_or(Step::Key(key.into()), Step::Index));
        }
        Self(steps)
    }

    /// The keys up to the first list index.
    pub fn keys(&self) -> Vec<&str> {
        self.0.iter().map_while(Step::as_key).collect()
    }
}

fn is_bare(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '/' | '$')
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            let shown = crate::diagnostic::excerpt(text, 80);
            format!("`{shown}` is not a path like talos.version or machine.images[\"v1.12.6\"]")
        };
        let mut steps = Vec::new();
        let mut rest = text;
        while !rest.is_empty() || steps.is_empty() {
            let (step, after) = match rest.strip_prefix('[') {
                Some(inside) => bracketed(inside),
                None if steps.is_empty() => bare(rest),
                None => rest.strip_prefix('.').and_then(bare),
            }
            .ok_or_else(invalid)?;
            steps.push(step);
            rest = after;
            if steps.len() > super::MAX_DEPTH {
                return Err(invalid());
            }
        }
        Ok(Self(steps))
    }
}

fn bare(text: &str) -> Option<(Step, &str)> {
    let (key, rest) = text.split_at(text.find(|c| !is_bare(c)).unwrap_or(text.len()));
    (!key.is_empty()).then(|| (Step::Key(key.into()), rest))
}

fn bracketed(text: &str) -> Option<(Step, &str)> {
    if let Some(quoted) = text.strip_prefix('\'') {
        return quoted.split_once("']").map(|(key, rest)| (Step::Key(key.into()), rest));
    }
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let key = strings.next()?.ok()?;
        return Some((Step::Key(key.into()), text[strings.byte_offset()..].strip_prefix(']')?));
    }
    let (index, rest) = text.split_once(']')?;
    Some((Step::Index(index.parse().ok()?), rest))
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if key.is_empty() || !key.chars().all(is_bare) => {
                    write!(f, "[{}]", serde_json::Value::from(&**key))?;
                }
                Step::Key(key) if position == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
            }
        }
        Ok(())
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_print_as_they_parse() {
        for text in ["a", "a.b-c[0].d", r#"machine.images["v1.12.6"].id"#, r#"["a]\"b"]"#] {
            assert_eq!(text.parse::<Path>().unwrap().to_string(), text);
        }
        assert_eq!("a['b.c']".parse::<Path>().unwrap(), Path::of(&["a", "b.c"]));
        for text in ["", "a.", ".a", "a..b", "a[", "a[x]", "a b", "a[\"x"] {
            assert!(text.parse::<Path>().is_err(), "{text}");
        }
    }
}
