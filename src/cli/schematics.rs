//! `varve schematics`.

use std::collections::BTreeSet;

use anyhow::Result;

use super::inspect::{load, print_errors, selected};
use super::shared::{Format, Shared};
use super::{Answer, print, print_stderr};
use crate::executor::{FactoryError, register_schematic};
use crate::machineconfig::{Registration, schematics};
use crate::report;

pub async fn run(shared: &Shared, sends: bool) -> Result<Answer> {
    let (format, selector) = (shared.format(&[Format::Json])?, shared.selector()?);
    let Some((snapshot, fleet)) = tokio::task::block_in_place(|| load(shared))? else { return Ok(Answer::No) };
    let members = selected(&fleet, &selector)?;
    let mut answer = Answer::no_if(print_errors(&fleet.problems(members.iter().copied()), &snapshot));
    let specs = members.iter().filter_map(|member| Some(&member.rendered.as_ref()?.cluster.spec));
    let all: BTreeSet<Registration> = specs.flat_map(schematics).collect();
    let document = |Registration { factory, id, text }: &Registration| format!("# {id} on {factory}\n{text}");
    print(&match format {
        Format::Json => report::json(&all),
        _ => all.iter().map(document).collect::<Vec<_>>().join("---\n"),
    })?;
    if !sends {
        return Ok(answer);
    }
    for Registration { factory, id, text } in &all {
        match register_schematic(factory, id, text).await {
            Ok(()) => print_stderr(&format!("{factory} has {id}\n")),
            Err(error) => {
                print_stderr(&format!("error: {error}\n"));
                answer = answer.max(if matches!(error, FactoryError::Refused(..)) {
                    Answer::No
                } else {
                    Answer::Incomplete
                });
            }
        }
    }
    Ok(answer)
}
