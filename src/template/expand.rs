//! Expanding one file of a template into manifests, within limits.

use std::error::Error;
use std::io;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use serde_json::Value as Json;

use super::Template;
use super::skeleton;
use crate::diagnostic::{Diagnostic, Span};
use crate::yaml;

const MAX_STEPS: u64 = 100_000;
const MAX_OUTPUT_BYTES: usize = 2 << 20;

pub(super) fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // Every expression comes out as JSON, so no value can add structure to a manifest.
    environment.set_auto_escape_callback(|_| AutoEscape::Json);
    environment.set_formatter(|out, _, value| {
        if let Some(hole) = (!value.is_safe()).then(|| skeleton::hole_for(value)).flatten() {
            return Ok(out.write_str(&hole)?);
        }
        let json = || {
            serde_json::to_string(value)
                .map_err(|error| minijinja::Error::new(ErrorKind::BadSerialization, error.to_string()))
        };
        Ok(out.write_str(&if value.is_safe() { value.to_string() } else { yaml::json_as_yaml(json()?) })?)
    });
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_recursion_limit(64);
    environment.set_debug(false);
    environment.add_filter("toyaml", |value: Value| yaml::to_string(&serde_json::json!(value)));
    environment.add_function("require", require);
    environment
}

/// A template's own complaint about a setting.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Unmet {
    path: String,
    message: String,
}

fn require(holds: &Value, path: String, message: String) -> Result<Value, minijinja::Error> {
    if holds.is_true() {
        Ok(Value::from_safe_string(String::new()))
    } else {
        Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Unmet { path, message }))
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Template {
    /// The documents that `file` gives, and the place to blame for them. `locate` finds a setting's line.
    pub fn expand(
        &self,
        file: &str,
        context: &Json,
        locate: impl Fn(&yaml::Path) -> Span,
    ) -> Result<(Vec<Json>, Span), Diagnostic> {
        let place = Span::file(&self.path(file));
        let Ok(template) = self.environment.get_template(file) else {
            return Err(Diagnostic::error(
                &Span::file(&format!("templates/{}", self.name)),
                format!("template `{}` has no {file}", self.name),
            ));
        };
        let render = || template.render(Serde(context)).ok();
        if let Some(documents) = self.skeletons.as_ref().and_then(|skeletons| skeletons.expand(render)) {
            return Ok((documents, place));
        }
        let mut output = Bounded(Vec::with_capacity(4096));
        template.render_captured_to(Serde(context), &mut output).map_err(|error| {
            match error.source().and_then(|source| source.downcast_ref::<Unmet>()) {
                Some(unmet) => Diagnostic::error(&locate(&unmet.path.parse().unwrap_or_default()), &unmet.message),
                None => self.diagnostic(file, &error),
            }
        })?;
        let text = String::from_utf8_lossy(&output.0);
        let error = match yaml::parse(file, &text) {
            Ok(documents) => return Ok((documents.iter().map(yaml::Node::to_json).collect(), place)),
            Err(mut errors) => errors.remove(0),
        };
        // Point at the template's line, not at a line of output that nobody has seen.
        let line_start: usize =
            text.split_inclusive('\n').take(error.span.line.saturating_sub(1) as usize).map(str::len).sum();
        let spans = template.render_with_spans(Serde(context)).map(|(_, spans)| spans).unwrap_or_default();
        let line = spans.iter().find(|span| span.output_range().contains(&line_start)).map_or(0, |span| {
            let skipped = text.get(span.output_range().start..line_start).unwrap_or_default();
            span.line() + skipped.matches('\n').count()
        });
        Err(Diagnostic::error(
            &Span::line(&place.file, line as u32),
            format!("in this template's output: {}", error.message),
        )
        .help("an expression writes a whole JSON value; join text inside one, as in {{ a ~ \"-\" ~ b }}"))
    }

    pub(super) fn diagnostic(&self, file: &str, error: &minijinja::Error) -> Diagnostic {
        let at = Span::line(&self.path(error.name().unwrap_or(file)), error.line().unwrap_or(0) as u32);
        let message = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => format!("the template takes more than {MAX_STEPS} steps"),
            (ErrorKind::WriteFailure, _) => "the template writes more than 2 MiB".to_owned(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => format!("{kind} in a template"),
        };
        match error.kind() {
            ErrorKind::UndefinedError => {
                Diagnostic::error(&at, message).help("give an optional input a fallback: {{ x | default(none) }}")
            }
            _ => Diagnostic::error(&at, message),
        }
    }
}
