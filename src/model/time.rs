//! Lengths of time, moments, schedules and time zones, as the inventory writes them.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp, civil};

/// At most a year. A day is 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub SignedDuration);

impl Period {
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text.parse::<jiff::Span>().ok();
        let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let is_sane =
            |length: &SignedDuration| length.subsec_nanos() == 0 && (0..=366 * 86_400).contains(&length.as_secs());
        length.filter(is_sane).map(Self).ok_or("a duration like 30m, 4h or 7d")
    }
}

/// Go reads this form too.
impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            seconds if seconds % 3600 == 0 => write!(f, "{}h", seconds / 3600),
            seconds if seconds % 60 == 0 => write!(f, "{}m", seconds / 60),
            seconds => write!(f, "{seconds}s"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Timestamp);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "a time with its offset, like 2026-12-31T00:00:00Z")
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct Cron(String, std::sync::Arc<croner::Cron>);

impl Cron {
    /// The first time on the wall clock, after `time`, that it names.
    pub fn after(&self, time: civil::DateTime) -> Option<civil::DateTime> {
        self.1.find_next_occurrence(&time, false).ok()
    }
}

impl FromStr for Cron {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let parsed = if fields.len() == 5 { text.parse::<croner::Cron>().ok() } else { None };
        let cron = parsed.map(|cron| Self(fields.join(" "), cron.into()));
        let occurs = |cron: &Self| cron.after(civil::date(2024, 1, 1).into()).is_some();
        cron.filter(occurs).ok_or("five cron fields that name a time, like \"0 2 * * SAT\"")
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        TimeZone::get(text).map(Self).map_err(|_| "a time zone like Europe/Berlin or UTC")
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}

/// A time for people, such as "Sat 2 Jan 02:00 Europe/Berlin".
pub fn friendly(time: &jiff::ZonedDateTime) -> String {
    format!("{} {}", time.strftime("%a %-d %b %H:%M"), Zone(time.time_zone().clone()))
}
