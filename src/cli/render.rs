//! `varve render`.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use rayon::prelude::*;
use serde::Serialize;

use super::args::RenderArgs;
use super::inspect::{load, member, selected, tell_errors};
use super::shared::{Format, Shared};
use super::{Answer, files, print, tell};
use crate::backend::Rendered;
use crate::model::Object;
use crate::{report, yaml};

const SPEC_HEADER: &str = "# A merged spec, rendered by varve. Edits here are lost.\n";
const HEADER: &str = "# Rendered by varve. Edits here are lost.\n";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    api_version: &'a str,
    kind: &'a str,
    items: Vec<&'a Object>,
}

pub fn render(shared: &Shared, args: &RenderArgs) -> Result<Answer> {
    let (format, selector) = (shared.format(&[Format::Yaml, Format::Json])?, shared.selector()?);
    if format == Format::Json && args.out.is_some() {
        bail!("--out writes YAML");
    }
    let Some((snapshot, fleet)) = load(shared)? else { return Ok(Answer::No) };
    args.clusters.iter().try_for_each(|name| member(&fleet, name).map(drop))?;
    let mut members = selected(&fleet, &selector)?;
    members.retain(|member| args.clusters.is_empty() || args.clusters.contains(&member.entry.name));
    // Whatever reads the output would take a cluster that is left out for one to delete.
    if tell_errors(&fleet.problems(members.iter().copied()), &snapshot) {
        return Ok(Answer::No);
    }
    let clusters: BTreeMap<&str, &Rendered> =
        members.iter().filter_map(|member| Some((member.name(), member.rendered.as_deref()?))).collect();
    if let Some(out) = &args.out {
        clusters.par_iter().try_for_each(|(name, rendered)| write_folder(&out.join(name), rendered, args.spec))?;
        tell(&format!("wrote {} to {}\n", report::count(clusters.len(), "cluster"), out.display()));
        for name in fs::read_dir(out)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
        {
            if fleet.get(&name).is_none() && !files::generated(&out.join(&name), HEADER).is_empty() {
                tell(&format!("warning: `{name}` is no longer in the inventory; its folder is left as it is\n"));
            }
        }
    } else if args.spec {
        let specs: serde_json::Value =
            clusters.iter().map(|(name, rendered)| (*name, rendered.cluster.tree.to_json())).collect();
        print(&if format == Format::Json { report::json(&specs) } else { yaml::to_string(&specs) })?;
    } else {
        let mut seen = HashSet::new();
        let items: Vec<&Object> = clusters
            .values()
            .flat_map(|rendered| &rendered.release.objects)
            .filter(|object| seen.insert(object.id()))
            .collect();
        print(&match format {
            Format::Json => report::json(&List { api_version: "v1", kind: "List", items }),
            _ => items.par_iter().map(|object| document(object)).collect(),
        })?;
    }
    Ok(Answer::Fine)
}

fn write_folder(folder: &Path, rendered: &Rendered, spec: bool) -> Result<()> {
    if spec {
        return files::replace_generated(
            folder,
            SPEC_HEADER,
            &vec![("spec.yaml".into(), yaml::to_string(&rendered.cluster.tree.to_json()))],
        );
    }
    let mut texts = BTreeMap::<String, String>::new();
    for object in &rendered.release.objects {
        // Without its hash in the file's name, a rotated template shows in git as an edit.
        let id = object.lineage();
        *texts.entry(format!("{}-{}.yaml", id.kind.to_lowercase(), id.name.replace(':', "_"))).or_default() +=
            &document(object);
    }
    files::replace_generated(folder, HEADER, &texts.into_iter().collect())
}

fn document(object: &Object) -> String {
    format!("---\n{}", yaml::to_string(object.manifest()))
}
