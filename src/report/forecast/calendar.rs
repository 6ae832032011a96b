//! A forecast as iCalendar events, to be sent to the people whose clusters they are.

use icalendar::{Calendar, Component, Event, EventStatus};
use jiff::Timestamp;

use crate::model::Impact;
use crate::plan::{ClusterForecast, Forecast};
use crate::report::text::clean;

fn stamp(time: Timestamp) -> String {
    time.strftime("%Y%m%dT%H%M%SZ").to_string()
}

fn description(cluster: &ClusterForecast) -> String {
    let effect = match cluster.impact {
        Impact::Remove => "Machines are removed.",
        Impact::Replace => "Machines are replaced.",
        Impact::Reboot => "Machines are rebooted.",
        Impact::InPlace | Impact::None => "No machine is restarted.",
    };
    format!("Planned work: {}. {effect} The times are a forecast, and may move.", clean(&cluster.summary))
}

/// One event for each stretch of work. A later forecast of the same change has the same ids, and so updates them.
pub fn ics(forecast: &Forecast) -> String {
    let mut calendar = Calendar::empty();
    calendar.append_property(("VERSION", "2.0")).append_property(("PRODID", "-//varve//forecast//EN"));
    let sequence = (forecast.at.as_second() / 60).try_into().unwrap_or(0);
    for cluster in &forecast.clusters {
        for (span, number) in cluster.spans.iter().zip(1..) {
            let part = if cluster.spans.len() > 1 {
                format!(", part {number} of {}", cluster.spans.len())
            } else {
                String::new()
            };
            let mut event = Event::new();
            event.uid(&format!("{}-{number}@varve", cluster.key)).sequence(sequence).status(EventStatus::Tentative);
            event
                .summary(&format!("Maintenance of cluster {}{part}", clean(&cluster.name)))
                .description(&description(cluster));
            for (name, time) in [("DTSTAMP", forecast.at), ("DTSTART", span.start), ("DTEND", span.end)] {
                event.add_property(name, stamp(time));
            }
            calendar.push(event.done());
        }
    }
    calendar.to_string()
}
