use super::*;
use crate::backend::Fleet;
use crate::inventory::fixture::snapshot;
use crate::model::Scope;
use crate::model::rollout::WaveStatus;
use crate::model::work::{Begun, Limits, Part};

/// A Friday.
const START: &str = "2027-01-01T00:00:00Z";
const SATURDAYS: &str = "maintenance: {windows: {weekly: {start: '0 2 * * SAT', duration: 1h}}}";

/// A cluster of site `s` with one stage for each number of machines, which take ten minutes each.
fn cluster(name: &str, rank: usize, machines: &[u32]) -> Subject {
    let stage = |turns: &u32| Stage { part: Part::Group(Scope::ControlPlane), impact: Impact::Replace, turns: *turns };
    let work = Work {
        rank,
        limits: Limits { max_parallel: 2, soak: "1h".parse().unwrap(), ..Limits::default() },
        edits: ["=a:b".into()].into(),
        estimate: "10m".parse().unwrap(),
        legs: vec![machines.iter().map(stage).collect()],
        ..Work::default()
    };
    let attributes = [("name".into(), name.into()), ("site".into(), "s".into())].into();
    Subject { name: name.into(), attributes, wave: format!("w{rank}"), work, ..Subject::default() }
}

fn with_times(mut subject: Subject, times: &str) -> Subject {
    let fleet = Fleet::render(&snapshot(["", "", times], &[])).unwrap();
    subject.work.maintenance = serde_json::json!(fleet.members[0].rendered.as_ref().unwrap().cluster.spec.maintenance);
    subject
}

fn forecast(subjects: &[Subject]) -> Forecast {
    Forecast::new(subjects, &Paces::default(), START.parse().unwrap())
}

/// For each cluster, its start and end as day and time, and what it waits for.
fn lines(forecast: &Forecast) -> Vec<String> {
    let time = |time: Option<Timestamp>| time.map_or("?".into(), |time| time.strftime("%-d %R").to_string());
    let line = |cluster: &ClusterForecast| {
        format!("{} to {} {}", time(cluster.start), time(cluster.end), cluster.waits_for.as_deref().unwrap_or("-"))
    };
    forecast.clusters.iter().map(line).collect()
}

#[test]
fn slots_go_by_name_and_a_later_wave_waits_for_the_soak() {
    let all = [cluster("a", 0, &[3]), cluster("b", 0, &[1]), cluster("c", 0, &[1, 3]), cluster("p", 1, &[1])];
    let expected = [
        "1 00:00 to 1 00:30 -",
        "1 00:00 to 1 00:10 -",
        "1 00:10 to 1 00:50 a slot",
        "1 01:50 to 1 02:00 wave w0, the soak of wave w0",
    ];
    assert_eq!(lines(&forecast(&all)), expected);
    let selected = forecast(&all).narrowed(&Selector::parse(&["name=c".into()]).unwrap());
    assert_eq!((lines(&selected), selected.finish()), (vec![expected[2].into()], "2027-01-01T00:50:00Z".parse().ok()));
}

#[test]
fn a_stage_that_outlasts_its_window_is_warned_of_and_the_next_waits_a_week() {
    let forecast = forecast(&[with_times(cluster("a", 0, &[7, 1]), SATURDAYS)]);
    assert_eq!(lines(&forecast), ["2 02:00 to 9 02:10 its window"]);
    assert_eq!(forecast.clusters[0].spans.len(), 2);
    assert_eq!(
        forecast.clusters[0].warnings,
        ["the stage of controlPlane takes about 70m, longer than its window of 1h"]
    );
}

#[test]
fn what_waits_for_a_stuck_cluster_has_no_end_even_with_a_window_that_keeps_opening() {
    let mut failed = cluster("a", 0, &[1]);
    failed.work.stuck = Some("a person".into());
    failed.work.begun = Some(Begun { holds_slot: true, started: START.parse().unwrap(), ..Begun::default() });
    failed.holdups = vec![Holdup { status: WaveStatus::Failed, edits: failed.work.edits.clone() }];
    let mut same_site = with_times(cluster("b", 0, &[1]), SATURDAYS);
    same_site.work.limits.max_per.insert("site".into(), 1);
    let forecast = forecast(&[failed, same_site, cluster("c", 0, &[1]), cluster("p", 1, &[1])]);
    assert_eq!(lines(&forecast), ["1 00:00 to ? a person", "? to ? a slot", "1 00:00 to 1 00:10 -", "? to ? wave w0"]);
    assert_eq!(forecast.finish(), None);
}
