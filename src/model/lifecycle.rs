//! The states of an operation on one cluster, and the events that move it between them.

use super::run::{Phase, Target};

/// A record stores this as the target's `state` and `open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// It waits at the gates, without a slot.
    Queued,
    /// A step is running, or the next one waits for its window.
    Running,
    /// A step has failed, or nobody knows how it ended. It keeps its slot until a person decides.
    NeedsPerson(Phase),
    /// A person has let it go on. It still has its slot, but other work may have started on the cluster meanwhile.
    Resuming,
    /// Every step has succeeded. It keeps its slot until the cluster is healthy.
    AwaitingHealth,
    /// With how it ended.
    Closed(Phase),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A step starts, goes on, or has succeeded and is not the last.
    StepProgressed,
    AllStepsSucceeded,
    StepFailed,
    StepUnknown,
    /// The request that was to start its first step never arrived.
    NeverStarted,
    /// It was cancelled or has expired.
    Stopped(Phase),
    /// A person retries the step, or says that it succeeded.
    Resumed,
    /// A person says that the step failed.
    ConfirmedFailed,
    /// Nothing needs its slot any longer: the cluster is healthy, the failure does no harm, or a person says so.
    Released,
}

impl Lifecycle {
    /// An event that does not apply in a state leaves it as it is.
    fn after(self, event: Event) -> Self {
        use Lifecycle::*;
        match (self, event) {
            (Queued | Running | Resuming, Event::StepProgressed) => Running,
            (Queued | Running | Resuming, Event::AllStepsSucceeded) => AwaitingHealth,
            (Queued | Running | Resuming, Event::StepFailed) => NeedsPerson(Phase::Failed),
            (Queued | Running | Resuming, Event::StepUnknown) => NeedsPerson(Phase::Unknown),
            (Queued | Running | Resuming, Event::NeverStarted) => Queued,
            (Queued | Running | Resuming, Event::Stopped(outcome)) => Closed(outcome),
            (NeedsPerson(_), Event::Resumed) => Resuming,
            (NeedsPerson(_), Event::ConfirmedFailed) => Closed(Phase::Failed),
            (NeedsPerson(outcome), Event::Released) => Closed(outcome),
            (AwaitingHealth, Event::Released) => Closed(Phase::Succeeded),
            (Closed(Phase::Failed | Phase::Unknown | Phase::Cancelled), Event::Resumed) => Queued,
            _ => self,
        }
    }

    /// Whether the planner drives its steps.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Resuming)
    }

    pub fn holds_slot(self) -> bool {
        !matches!(self, Self::Queued | Self::Closed(_))
    }

    fn phase(self) -> Phase {
        match self {
            Self::Queued | Self::Resuming => Phase::Pending,
            Self::Running => Phase::Running,
            Self::AwaitingHealth => Phase::Succeeded,
            Self::NeedsPerson(phase) | Self::Closed(phase) => phase,
        }
    }
}

impl Target {
    pub fn lifecycle(&self) -> Lifecycle {
        match self.state {
            Phase::Pending if self.open => Lifecycle::Resuming,
            Phase::Pending => Lifecycle::Queued,
            Phase::Running => Lifecycle::Running,
            Phase::Succeeded if self.open => Lifecycle::AwaitingHealth,
            Phase::Failed | Phase::Unknown if self.open => Lifecycle::NeedsPerson(self.state),
            outcome => Lifecycle::Closed(outcome),
        }
    }

    /// The only way in which a stored target changes its state.
    pub fn step(&mut self, event: Event) {
        let next = self.lifecycle().after(event);
        self.state = next.phase();
        self.open = next.holds_slot();
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::Lifecycle::*;
    use super::*;

    fn after(events: &[Event]) -> Lifecycle {
        let mut target = Target::default();
        for event in events {
            target.step(*event);
        }
        target.lifecycle()
    }

    #[test]
    fn a_target_holds_its_slot_from_its_first_step_until_the_cluster_is_healthy() {
        assert_eq!(after(&[]), Queued);
        assert_eq!(after(&[StepProgressed, NeverStarted]), Queued);
        assert_eq!(after(&[StepProgressed, Released]), Running);
        assert_eq!(after(&[StepProgressed, AllStepsSucceeded]), AwaitingHealth);
        assert_eq!(after(&[StepProgressed, AllStepsSucceeded, Released]), Closed(Phase::Succeeded));
    }

    #[test]
    fn only_a_person_moves_a_target_on_from_a_failed_or_unknown_step() {
        assert_eq!(after(&[StepUnknown, StepProgressed, Stopped(Phase::Expired)]), NeedsPerson(Phase::Unknown));
        assert_eq!(after(&[StepUnknown, ConfirmedFailed]), Closed(Phase::Failed));
        assert_eq!(after(&[StepUnknown, Released]), Closed(Phase::Unknown));
        assert_eq!(after(&[StepFailed, Resumed]), Resuming);
    }

    #[test]
    fn a_closed_target_that_is_retried_queues_again_unless_it_succeeded_or_expired() {
        assert_eq!(after(&[StepFailed, Released, Resumed]), Queued);
        assert_eq!(after(&[Stopped(Phase::Cancelled), Resumed]), Queued);
        assert_eq!(after(&[Stopped(Phase::Expired), Resumed]), Closed(Phase::Expired));
        assert_eq!(after(&[AllStepsSucceeded, Released, Resumed]), Closed(Phase::Succeeded));
    }
}
