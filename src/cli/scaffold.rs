//! Commands that write inventory files: `init`, `template` and `schemas`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use include_dir::{Dir, include_dir};
use serde_json::json;

use super::args::TemplateCommand;
use super::files::{self, NewFiles};
use super::inspect::print_errors;
use super::shared::{Format, Shared};
use super::{Answer, print, print_stderr};
use crate::diagnostic::{Span, suggestion};
use crate::inventory::{Files, schema};
use crate::report;
use crate::template::{Templates, built_in_files, built_in_names};

static STARTER: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/cli/starter");

pub fn schema_files(folder: &str) -> NewFiles {
    schema::for_editors().into_iter().map(|(name, schema)| (format!("{folder}{name}"), report::json(&schema))).collect()
}

pub fn init(shared: &Shared, folder: Option<PathBuf>) -> Result<Answer> {
    if shared.repo.contains("://") && folder.is_none() {
        bail!("`init` writes files, so give it a local folder");
    }
    let folder = folder.unwrap_or_else(|| Path::new(&shared.repo).join(shared.path.as_deref().unwrap_or_default()));
    if ["varve.yaml", "varve.yml"].iter().any(|name| folder.join(name).exists()) {
        bail!("{} is already an inventory", folder.display());
    }
    files::create(&folder, &[files::embedded(&STARTER), schema_files("schemas/")].concat())?;
    print_stderr(&format!(
        "wrote an inventory with one cluster to {}\nnext, in that folder: put your own addresses in, then `varve validate`, `varve render first` and `varve doctor`\n",
        folder.display()
    ));
    Ok(Answer::Fine)
}

pub fn schemas(out: &Path) -> Result<Answer> {
    files::overwrite(out, &schema_files(""))?;
    print_stderr(&format!("wrote the schemas to {}\n", out.display()));
    Ok(Answer::Fine)
}

pub fn template(shared: &Shared, command: TemplateCommand) -> Result<Answer> {
    match command {
        TemplateCommand::List => list_templates(shared),
        TemplateCommand::Export { names } => export_templates(shared, names),
    }
}

fn list_templates(shared: &Shared) -> Result<Answer> {
    let format = shared.format(&[Format::Json])?;
    let snapshot = shared.source()?.snapshot(shared.rev.as_deref())?;
    let files = Files::new(&snapshot);
    let templates = Templates::new(&files);
    let (mut rows, mut text, mut errors) = (Vec::new(), String::new(), Vec::new());
    for name in templates.names() {
        let Ok(template) =
            templates.get(&name, &Span::file(&format!("templates/{name}"))).map_err(|found| errors.extend(found))
        else {
            continue;
        };
        let origin = match (template.reads.is_empty(), built_in_names().any(|built_in| built_in == name)) {
            (true, _) => "built-in",
            (false, true) => "replaced",
            (false, false) => "own",
        };
        text +=
            &format!("{name:<12} {origin:<9} {}\n", crate::diagnostic::excerpt(&template.manifest.description, 200));
        rows.push(json!({"name": name, "origin": origin, "description": template.manifest.description}));
    }
    print(&if format == Format::Json { report::json(&rows) } else { text })?;
    Ok(Answer::no_if(print_errors(&errors.into_iter().collect(), &snapshot)))
}

fn export_templates(shared: &Shared, mut names: Vec<String>) -> Result<Answer> {
    let known: Vec<&str> = built_in_names().collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("there is no built-in template `{unknown}`; {}", suggestion(unknown, &known).unwrap_or_default());
    } else if names.is_empty() {
        names = known.into_iter().map(str::to_owned).collect();
    }
    let copies = names.iter().flat_map(|name| {
        built_in_files(name).map(move |(file, text)| (format!("templates/{name}/{file}"), text.to_owned()))
    });
    let copies: NewFiles = copies.collect();
    files::create(&shared.source()?.folder()?, &copies)?;
    print(&copies.iter().map(|(path, _)| format!("{path}\n")).collect::<String>())?;
    print_stderr("each file replaces the built-in one of its name; delete those that you do not change\n");
    Ok(Answer::Fine)
}
