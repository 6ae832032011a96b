//! The part of a JSON Schema that decides how scalars read and which keys exist.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::yaml::{Node, Path, Step, Value};

const MAX_DEPTH: usize = 24;
const MAX_SHAPES: usize = 20_000;

#[derive(Debug)]
pub enum Shape {
    Any,
    /// Another program's content, left exactly as written.
    Opaque,
    Text {
        format: Option<String>,
        choices: Vec<String>,
    },
    Integer {
        min: i64,
        max: i64,
    },
    Number,
    Boolean,
    List {
        item: Box<Shape>,
        min_items: usize,
    },
    Map(Box<MapShape>),
    Either(Vec<Shape>),
}

#[derive(Debug)]
pub struct MapShape {
    pub properties: BTreeMap<String, Shape>,
    /// The shape of any other key's value, if other keys are allowed.
    pub others: Option<Shape>,
    pub key_format: Option<String>,
    pub required: Vec<String>,
}

impl MapShape {
    pub fn get(&self, key: &str) -> Option<&Shape> {
        self.properties.get(key).or(self.others.as_ref())
    }
}

impl Shape {
    pub fn of(schema: &Json) -> Self {
        Reader { root: schema, shapes: 0 }.read(schema, 0)
    }

    pub fn accepts_kind_of(&self, node: &Node) -> bool {
        match (self, node.value()) {
            (Self::List { .. }, value) => matches!(value, Value::List(_)),
            (Self::Map(_), value) => matches!(value, Value::Map(_)),
            (Self::Any | Self::Opaque | Self::Either(_), _) => true,
            (_, value) => matches!(value, Value::Scalar(_)),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Any | Self::Opaque => "a value".into(),
            Self::Text { .. } => "text".into(),
            Self::Integer { .. } => "a whole number".into(),
            Self::Number => "a number".into(),
            Self::Boolean => "true or false".into(),
            Self::List { .. } => "a list".into(),
            Self::Map(_) => "a map".into(),
            Self::Either(options) => options.iter().map(Self::describe).collect::<Vec<_>>().join(" or "),
        }
    }

    /// Fails with the first key of `path` that cannot exist, and the keys that can.
    pub fn check_path<'a>(&'a self, path: &Path) -> Result<(), (Step, Vec<&'a str>)> {
        let mut shape = self;
        for step in &path.0 {
            shape = match (shape, step) {
                (Self::Any | Self::Opaque | Self::Either(_), _) => return Ok(()),
                (Self::List { item, .. }, Step::Index(_)) => item,
                (Self::Map(map), Step::Key(key)) => {
                    map.get(key).ok_or_else(|| (step.clone(), map.properties.keys().map(String::as_str).collect()))?
                }
                _ => return Err((step.clone(), Vec::new())),
            };
        }
        Ok(())
    }
}

struct Reader<'a> {
    root: &'a Json,
    shapes: usize,
}

impl Reader<'_> {
    fn read(&mut self, schema: &Json, depth: usize) -> Shape {
        self.shapes += 1;
        if depth > MAX_DEPTH || self.shapes > MAX_SHAPES {
            return Shape::Any;
        } else if schema["x-opaque"] == true {
            return Shape::Opaque;
        } else if let Some(target) =
            schema["$ref"].as_str().and_then(|target| self.root.pointer(target.strip_prefix('#')?))
        {
            return self.read(target, depth + 1);
        }
        let mut options: Vec<Shape> = match &schema["type"] {
            Json::String(name) => vec![self.typed(name, schema, depth)],
            Json::Array(names) => names
                .iter()
                .filter_map(Json::as_str)
                .filter(|name| *name != "null")
                .map(|name| self.typed(name, schema, depth))
                .collect(),
            _ if schema["properties"].is_object() => vec![self.typed("object", schema, depth)],
            _ => (["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()).flatten())
                .filter(|option| option["type"] != "null")
                .map(|option| self.read(option, depth + 1))
                .collect(),
        };
        if options.len() > 1 { Shape::Either(options) } else { options.pop().unwrap_or(Shape::Any) }
    }

    fn typed(&mut self, name: &str, schema: &Json, depth: usize) -> Shape {
        let texts = |list: &Json| -> Vec<String> {
            list.as_array().into_iter().flatten().filter_map(Json::as_str).map(Into::into).collect()
        };
        match name {
            "string" => {
                Shape::Text { format: schema["format"].as_str().map(Into::into), choices: texts(&schema["enum"]) }
            }
            "integer" => Shape::Integer {
                min: schema["minimum"].as_i64().unwrap_or(i64::MIN),
                max: schema["maximum"].as_i64().unwrap_or(i64::MAX),
            },
            "number" => Shape::Number,
            "boolean" => Shape::Boolean,
            "array" => Shape::List {
                item: Box::new(self.read(&schema["items"], depth + 1)),
                min_items: schema["minItems"].as_u64().unwrap_or(0) as usize,
            },
            "object" => Shape::Map(Box::new(MapShape {
                properties: (schema["properties"].as_object().into_iter().flatten())
                    .map(|(key, property)| (key.clone(), self.read(property, depth + 1)))
                    .collect(),
                others: match &schema["additionalProperties"] {
                    Json::Bool(false) if !schema["patternProperties"].is_object() => None,
                    others => Some(self.read(others, depth + 1)),
                },
                key_format: schema["propertyNames"]["format"].as_str().map(Into::into),
                required: texts(&schema["required"]),
            })),
            _ => Shape::Any,
        }
    }
}
