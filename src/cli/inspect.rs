//! Commands that only read the inventory: `validate` and `list`.

use anyhow::{Result, anyhow, bail};

use super::progress::during;
use super::shared::{Format, Shared};
use super::{Answer, print, print_stderr, show};
use crate::backend::{Fleet, Member};
use crate::diagnostic::{Problems, suggestion};
use crate::model::Selector;
use crate::report;
use crate::source::{Snapshot, Source};

pub fn problems_text(problems: &Problems, snapshot: &Snapshot) -> String {
    report::problems::text(problems, |file| crate::yaml::decode(file, &snapshot.read(file).ok()?).ok())
}

/// Prints the errors, and says whether there were any. Warnings are left to `validate`.
pub fn print_errors(problems: &Problems, snapshot: &Snapshot) -> bool {
    print_stderr(&problems_text(&problems.only_errors(), snapshot));
    problems.has_errors()
}

/// The rendered inventory, or nothing, after printing why `varve.yaml` is unusable.
pub fn load(shared: &Shared) -> Result<Option<(Snapshot, Fleet)>> {
    let snapshot = shared.source()?.snapshot(shared.rev.as_deref())?;
    let fleet = during("rendering", || Fleet::render(&snapshot)).map_err(|problems| print_errors(&problems, &snapshot));
    Ok(fleet.ok().map(|fleet| (snapshot, fleet)))
}

pub fn member<'a>(fleet: &'a Fleet, name: &str) -> Result<&'a Member> {
    fleet.get(name).ok_or_else(|| no_cluster(name, fleet.members.iter().map(Member::name)))
}

pub fn no_cluster<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let help = suggestion(name, &known.collect::<Vec<_>>());
    anyhow!("there is no cluster `{name}`; {}", help.as_deref().unwrap_or("`varve list` shows them all"))
}

/// A selector that matches nothing is almost always a typo, and an empty answer would hide it.
pub fn selected<'a>(fleet: &'a Fleet, selector: &'a Selector) -> Result<Vec<&'a Member>> {
    let members: Vec<&Member> = fleet.select(selector).collect();
    if members.is_empty() && !selector.is_empty() {
        bail!("--select matches no cluster");
    }
    Ok(members)
}

pub fn validate(shared: &Shared, crds: Option<&std::path::Path>) -> Result<Answer> {
    let (format, selector) = (shared.format(&[Format::Json, Format::Github])?, shared.selector()?);
    let snapshot = shared.source()?.snapshot(shared.rev.as_deref())?;
    let (problems, clusters) = match during("rendering", || Fleet::render(&snapshot)) {
        Ok(fleet) => {
            let members = selected(&fleet, &selector)?;
            let crds = crds.map(Source::folder_snapshot).transpose()?;
            let mut problems = during("checking", || crate::plan::review(&snapshot, &fleet, &members, crds.as_ref()));
            crate::plan::review_operations(&fleet, jiff::Timestamp::now(), &mut problems);
            let clusters = members.iter().filter(|member| member.is_cluster()).count();
            super::abandon(fleet);
            (problems, clusters)
        }
        Err(problems) => (problems, 0),
    };
    match format {
        Format::Json => print(&report::json(&report::problems::json(&problems, clusters)))?,
        Format::Github => print(
            &(report::problems::github(&problems, |file| snapshot.repository_path(file))
                + &report::problems::summary(&problems, clusters)),
        )?,
        _ => {
            print_stderr(&problems_text(&problems, &snapshot));
            print(&report::problems::summary(&problems, clusters))?;
        }
    }
    Ok(Answer::no_if(problems.has_errors()))
}

pub fn list(shared: &Shared, mut columns: Vec<String>) -> Result<Answer> {
    let (format, selector) = (shared.format(&[Format::Json])?, shared.selector()?);
    let Some((snapshot, fleet)) = load(shared)? else { return Ok(Answer::No) };
    if columns.is_empty() {
        columns = report::list::default_columns(&fleet);
    }
    for column in &columns {
        report::list::check_column(&fleet, column).map_err(|message| anyhow!(message))?;
    }
    let mut members = selected(&fleet, &selector)?;
    let has_errors = print_errors(&fleet.problems(members.iter().copied()), &snapshot);
    members.retain(|member| member.is_cluster());
    match format {
        Format::Json => print(&report::json(&report::list::json(&members, &columns)))?,
        _ => show(&report::list::text(&members, &columns))?,
    }
    Ok(Answer::no_if(has_errors))
}
