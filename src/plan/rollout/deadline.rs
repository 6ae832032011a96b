//! A wave's deadline, which turns a rollout that never reports anything into one that is stalled.

use jiff::Timestamp;

use crate::model::rollout::{Clock, Rollout};
use crate::model::time::Period;

/// `is_resting` says that it may not go on now, through no fault of its cluster.
pub fn next_clock(rollout: &Rollout, deadline: Option<Period>, is_resting: bool, now: Timestamp) -> Option<Clock> {
    let deadline = deadline.filter(|_| rollout.is_in_flight())?;
    let since = match rollout.clock {
        _ if is_resting => return Some(Clock::Stopped),
        // A deadline that is new in git counts from now, since nobody knows how long the rollout has rested.
        None | Some(Clock::Stopped) => now,
        Some(Clock::RunningSince(since) | Clock::StalledSince(since)) => since,
    };
    Some(if deadline.after(since) <= now { Clock::StalledSince(since) } else { Clock::RunningSince(since) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_in_which_it_could_go_on_counts_and_a_longer_deadline_ends_a_stall() {
        let hour = |number: i64| Timestamp::from_second(number * 3600).unwrap();
        let mut rollout = Rollout::default();
        for (now, deadline, is_resting, expected) in [
            (0, "3h", false, Clock::RunningSince(hour(0))),
            (2, "3h", true, Clock::Stopped),
            (50, "3h", false, Clock::RunningSince(hour(50))),
            (53, "3h", false, Clock::StalledSince(hour(50))),
            (54, "5h", false, Clock::RunningSince(hour(50))),
        ] {
            rollout.clock = next_clock(&rollout, deadline.parse().ok(), is_resting, hour(now));
            assert_eq!(rollout.clock, Some(expected), "at hour {now}");
        }
        assert_eq!(next_clock(&rollout, None, false, hour(99)), None);
        rollout.finished = Some(hour(55));
        assert_eq!(next_clock(&rollout, "1h".parse().ok(), false, hour(99)), None);
    }
}
