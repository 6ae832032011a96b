//! A forecast for people, for programs and for calendars.

mod calendar;
mod timeline;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::Format;
use super::text::{BOLD, DIM, YELLOW, cell, count, header, paint, say, some_names, table};
use crate::plan::{ClusterForecast, Forecast};

/// Besides text.
pub const FORMATS: [Format; 3] = [Format::Json, Format::Html, Format::Ics];

pub fn write(forecast: &Forecast, format: Format) -> String {
    match format {
        Format::Json => super::json(&json!({
            "at": forecast.at,
            "finish": forecast.finish(),
            "assumptions": assumptions(forecast),
            "clusters": forecast.clusters,
        })),
        Format::Html => timeline::html(forecast),
        Format::Ics => calendar::ics(forecast),
        _ => text(forecast),
    }
}

/// With the year, since a rollout can take months.
fn date(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::UTC).strftime("%a %-d %b %Y %H:%M").to_string()
}

/// Such as "Sat 2 Jan 2027 04:10 UTC, if approvals come at once". Absent if no machine is worked on.
pub fn finish(forecast: &Forecast) -> Option<String> {
    let stuck: Vec<&str> = forecast.stuck().map(|cluster| cluster.name.as_str()).collect();
    if !stuck.is_empty() {
        return Some(format!("not known, as time alone does not finish {}", some_names(&stuck)));
    }
    let lacks_approval = forecast.clusters.iter().any(|cluster| cluster.lacks_approval);
    Some(format!("{} UTC{}", date(forecast.finish()?), if lacks_approval { ", if approvals come at once" } else { "" }))
}

/// Each once, with the clusters that it is about.
pub fn warnings(forecast: &Forecast) -> Vec<String> {
    let mut all = BTreeMap::<&str, Vec<&str>>::new();
    for cluster in &forecast.clusters {
        for warning in &cluster.warnings {
            all.entry(warning).or_default().push(&cluster.name);
        }
    }
    all.into_iter().map(|(warning, names)| format!("{warning}, on {}", some_names(&names))).collect()
}

fn headline(forecast: &Forecast) -> String {
    match finish(forecast) {
        Some(finish) => format!("{}; finish: {finish}", count(forecast.clusters.len(), "cluster")),
        None => "No work on machines is under way or due".into(),
    }
}

fn assumptions(forecast: &Forecast) -> Vec<String> {
    let mut paces = BTreeMap::<_, usize>::new();
    for cluster in &forecast.clusters {
        *paces.entry((cluster.is_measured, cluster.time_per_machine)).or_default() += 1;
    }
    let mut all =
        vec!["Approvals come at once, nothing fails, and no other commit or operation gets in between.".to_owned()];
    for ((is_measured, pace), clusters) in paces {
        let source = if is_measured { "as measured" } else { "as `upgrades.estimate` says" };
        all.push(format!("A machine takes {pace} on {}, {source}.", count(clusters, "cluster")));
    }
    all
}

/// By start. Those that have none come last.
fn in_order(forecast: &Forecast) -> Vec<&ClusterForecast> {
    let mut clusters: Vec<_> = forecast.clusters.iter().collect();
    clusters.sort_by_key(|cluster| cluster.start.unwrap_or(Timestamp::MAX));
    clusters
}

fn text(forecast: &Forecast) -> String {
    let mut out = format!("{}\n", paint(BOLD, headline(forecast)));
    if forecast.clusters.is_empty() {
        return out;
    }
    let time = |time: Option<Timestamp>| time.map_or((YELLOW, "not known".into()), |time| cell(date(time)));
    let mut rows = vec![header(&["name", "wave", "start (UTC)", "end (UTC)", "waits for"])];
    for cluster in in_order(forecast) {
        let waits_for = cell(cluster.waits_for.as_deref().unwrap_or_default());
        rows.push(vec![cell(&cluster.name), cell(&cluster.wave), time(cluster.start), time(cluster.end), waits_for]);
    }
    say!(out, "\n{}", table("", &rows));
    for warning in warnings(forecast) {
        say!(out, "{} {warning}", paint(YELLOW, "warning:"));
    }
    for assumption in assumptions(forecast) {
        say!(out, "{}", paint(DIM, assumption));
    }
    out
}
