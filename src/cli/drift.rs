//! `varve drift`.

use anyhow::{Result, ensure};

use super::inspect::load;
use super::shared::{Format, Shared};
use super::{Answer, print, show, tell};
use crate::model::record::State;
use crate::reconcile::Reconciler;
use crate::report::{self, drift::Report};

pub async fn drift(shared: &Shared) -> Result<Answer> {
    let (format, selector) =
        (shared.format(&[Format::Markdown, Format::Json, Format::Junit, Format::Html])?, shared.selector()?);
    let Some((snapshot, fleet)) = tokio::task::block_in_place(|| load(shared))? else { return Ok(Answer::No) };
    let reconciler = Reconciler::new(&shared.api().await?, &shared.system_namespace, selector.clone(), None);
    let survey = reconciler.survey(&fleet).await?;
    ensure!(selector.is_empty() || !survey.clusters.is_empty(), "--select matches no cluster");
    let unseen = survey.undecided + fleet.unreadable.len();
    if unseen > 0 {
        tell(&format!(
            "error: {} could not be read, and may belong in this report; see `varve validate`\n",
            report::count(unseen, "inventory file")
        ));
    }
    let report = Report { commit: snapshot.revision.id(), clusters: &survey.clusters, gaps: &survey.gaps };
    match format {
        Format::Json => print(&report::json(&report.json()))?,
        Format::Markdown => print(&report.markdown())?,
        Format::Junit => print(&report.junit())?,
        Format::Html => print(&report.html())?,
        _ => show(&report.text())?,
    }
    Ok(match () {
        () if survey.clusters.iter().any(report::drift::fails) => Answer::No,
        () if unseen > 0 || survey.clusters.iter().any(|cluster| cluster.state == State::Unknown) => Answer::Incomplete,
        () => Answer::Fine,
    })
}
