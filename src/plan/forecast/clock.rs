//! The moving clock. At each moment at which anything can change, it asks the [`Scheduler`] what a pass would.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::{ClusterForecast, Span, Subject, length};
use crate::model::Impact;
use crate::model::maintenance::Maintenance;
use crate::model::rollout::{Approval, Gate, Holdup, Wave, WaveStatus};
use crate::model::work::{Part, Stage};
use crate::plan::Wait;
use crate::plan::assess::edits::is_value;
use crate::plan::rollout::gates::{Candidate, ClusterRef, Scheduler};

/// If nothing starts for this long, nothing will. The rarest window opens every four years.
const PATIENCE: SignedDuration = SignedDuration::from_hours(1500 * 24);
const A_SLOT: &str = "a slot";
static NO_EDITS: BTreeSet<String> = BTreeSet::new();

/// Clusters that the gates cannot tell apart. Asking about one of them answers for all, which keeps a large fleet quick.
struct Class<'a> {
    example: &'a Subject,
    wave: Wave,
    maintenance: Maintenance,
    approval: Approval,
}

/// Where the clusters of one class are.
#[derive(Clone, Default)]
struct Tally {
    waiting: usize,
    rolling: usize,
    soak_ends: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    class: usize,
    impact: Impact,
    /// As opposed to going on with a leg, after giving up the slot.
    starts_a_leg: bool,
}

/// The clusters that ask for a slot with one request.
#[derive(Default)]
struct Queue {
    clusters: BTreeSet<usize>,
    not_before: Option<Timestamp>,
    /// In the order in which each first held it.
    waited_for: Vec<String>,
    waits_for: String,
}

/// A cluster's next stage.
#[derive(Clone, Copy, Default)]
struct Position {
    leg: usize,
    stage: usize,
}

/// Clusters are known by their index, which is their place in the order of names.
struct Clock<'a> {
    subjects: &'a [Subject],
    classes: &'a [Class<'a>],
    class_of: &'a [usize],
    forecasts: Vec<ClusterForecast>,
    now: Timestamp,
    positions: Vec<Position>,
    tallies: Vec<Tally>,
    queues: BTreeMap<Request, Queue>,
    holders: BTreeSet<usize>,
    /// When each holder has ended a stage, or may try the next.
    agenda: BinaryHeap<Reverse<(Timestamp, usize)>>,
    /// What clusters are in the way with, whatever the clock does.
    fixed: BTreeMap<(usize, &'a WaveStatus, &'a BTreeSet<String>), usize>,
    /// The edits that each wave has begun.
    begun: HashSet<(usize, &'a str)>,
    last_start: Timestamp,
}

/// Fills in the times of `forecasts`, of which there is one for each subject.
pub fn run(subjects: &[Subject], forecasts: Vec<ClusterForecast>, at: Timestamp) -> Vec<ClusterForecast> {
    let (classes, class_of) = classify(subjects);
    let mut clock = Clock {
        subjects,
        classes: &classes,
        class_of: &class_of,
        forecasts,
        now: at,
        positions: vec![Position::default(); subjects.len()],
        tallies: vec![Tally::default(); classes.len()],
        queues: BTreeMap::new(),
        holders: BTreeSet::new(),
        agenda: BinaryHeap::new(),
        fixed: BTreeMap::new(),
        begun: HashSet::new(),
        last_start: at,
    };
    for cluster in 0..subjects.len() {
        clock.enter(cluster);
    }
    clock.end_stages();
    loop {
        clock.give_out_slots();
        if !clock.advance() {
            return clock.conclude();
        }
    }
}

fn classify(subjects: &[Subject]) -> (Vec<Class<'_>>, Vec<usize>) {
    let (mut classes, mut known) = (Vec::new(), BTreeMap::new());
    let mut class_of = Vec::new();
    for subject @ Subject { work, attributes, wave, .. } in subjects {
        let limited: Vec<_> = work.limits.max_per.keys().map(|key| attributes.get(key)).collect();
        let class = *known
            .entry((work.rank, &work.edits, &work.waived, work.maintenance.to_string(), limited))
            .or_insert_with(|| {
                classes.push(Class {
                    example: subject,
                    wave: Wave::with_limits(wave, work.limits.clone()),
                    maintenance: subject.maintenance(),
                    approval: Approval { waive: work.waived.clone(), ..Approval::default() },
                });
                classes.len() - 1
            });
        class_of.push(class);
    }
    (classes, class_of)
}

/// It names no cluster, so that a forecast can be sent to one customer.
fn in_words(wait: &Wait) -> String {
    match wait {
        Wait::Freeze { name, .. } => format!("freeze {name}"),
        Wait::Wave { wave, status: WaveStatus::Soaking(_), .. } => format!("the soak of wave {wave}"),
        Wait::Wave { wave, .. } => format!("wave {wave}"),
        Wait::Window(_) => "its window".into(),
        _ => A_SLOT.into(),
    }
}

impl Class<'_> {
    fn reference<'r>(&'r self, subject: &'r Subject) -> ClusterRef<'r> {
        ClusterRef { name: &subject.name, attributes: &subject.attributes, rank: subject.work.rank, wave: &self.wave }
    }

    fn candidate(&self, impact: Impact, starts_a_leg: bool) -> Candidate<'_> {
        Candidate {
            maintenance: &self.maintenance,
            impact,
            halt: None,
            edits: if starts_a_leg { &self.example.work.edits } else { &NO_EDITS },
            approval: Some(&self.approval),
            unapproved: None,
            is_degraded: false,
            unchecked: None,
            needs_slot: true,
        }
    }
}

impl Queue {
    fn note(&mut self, wait: String) {
        if !self.waited_for.contains(&wait) {
            self.waited_for.push(wait.clone());
        }
        self.waits_for = wait;
    }
}

impl<'a> Clock<'a> {
    fn class(&self, cluster: usize) -> &'a Class<'a> {
        &self.classes[self.class_of[cluster]]
    }

    fn reference(&self, cluster: usize) -> ClusterRef<'a> {
        self.class(cluster).reference(&self.subjects[cluster])
    }

    fn stages_left(&self, cluster: usize) -> &'a [Stage] {
        let Position { leg, stage } = self.positions[cluster];
        &self.subjects[cluster].work.legs[leg][stage..]
    }

    /// The gates judge an operation's step alone, and anything else together with all that is left of its leg.
    fn next_impact(&self, cluster: usize, starts_a_leg: bool) -> Impact {
        match self.stages_left(cluster) {
            [Stage { part: Part::Step(_), impact, .. }, ..] if !starts_a_leg => *impact,
            stages => stages.iter().map(|stage| stage.impact).max().unwrap_or_default(),
        }
    }

    /// Puts a cluster where its record has it.
    fn enter(&mut self, cluster: usize) {
        let Subject { work, holdups, .. } = &self.subjects[cluster];
        let moves = work.stuck.is_none() && !work.legs.is_empty();
        for Holdup { status, edits } in holdups {
            let stays = match status {
                WaveStatus::Soaking(_) => true,
                WaveStatus::Abandoned => !moves || edits.is_disjoint(&work.edits),
                _ => !moves,
            };
            if stays {
                self.fixed.insert((work.rank, status, edits), cluster);
            }
        }
        if work.begun.as_ref().is_some_and(|begun| begun.holds_slot) {
            self.holders.insert(cluster);
        }
        if !moves {
            return;
        }
        let tally = &mut self.tallies[self.class_of[cluster]];
        let Some(begun) = &work.begun else {
            tally.waiting += 1;
            return self.queue_up(cluster, true);
        };
        tally.rolling += 1;
        self.begun.extend(work.edits.iter().map(|edit| (work.rank, edit.as_str())));
        match begun.stage_since {
            Some(since) if !work.legs[0].is_empty() => self.start_stage(cluster, since),
            _ if begun.holds_slot || work.legs[0].is_empty() => self.agenda.push(Reverse((self.now, cluster))),
            _ => self.queue_up(cluster, false),
        }
    }

    fn queue_up(&mut self, cluster: usize, starts_a_leg: bool) {
        self.holders.remove(&cluster);
        let request =
            Request { class: self.class_of[cluster], impact: self.next_impact(cluster, starts_a_leg), starts_a_leg };
        self.queues.entry(request).or_default().clusters.insert(cluster);
    }

    /// One that is overdue is taken to end now.
    fn start_stage(&mut self, cluster: usize, start: Timestamp) {
        let stage = &self.stages_left(cluster)[0];
        let forecast = &mut self.forecasts[cluster];
        let end = length(stage, forecast.time_per_machine).after(start).max(self.now);
        match forecast.spans.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => forecast.spans.push(Span { start, end }),
        }
        self.positions[cluster].stage += 1;
        self.agenda.push(Reverse((end, cluster)));
        self.last_start = self.now;
    }

    /// Says whether a slot has come free.
    fn end_stages(&mut self) -> bool {
        let holders = self.holders.len();
        while let Some(&Reverse((_, cluster))) = self.agenda.peek().filter(|Reverse((time, _))| *time <= self.now) {
            self.agenda.pop();
            if self.stages_left(cluster).is_empty() { self.end_leg(cluster) } else { self.go_on(cluster) }
        }
        self.holders.len() < holders
    }

    fn go_on(&mut self, cluster: usize) {
        let candidate = self.class(cluster).candidate(self.next_impact(cluster, false), false);
        let keeps_slot = matches!(self.stages_left(cluster)[0].part, Part::Step(_));
        match Scheduler::new(self.now).admit_next_stage(&candidate) {
            Ok(()) => self.start_stage(cluster, self.now),
            Err(wait) if keeps_slot => self.agenda.extend(wait.until().map(|time| Reverse((time, cluster)))),
            Err(_) => self.queue_up(cluster, false),
        }
    }

    fn end_leg(&mut self, cluster: usize) {
        let next = self.positions[cluster].leg + 1;
        if next < self.subjects[cluster].work.legs.len() {
            self.positions[cluster] = Position { leg: next, stage: 0 };
            return self.queue_up(cluster, true);
        }
        self.holders.remove(&cluster);
        self.forecasts[cluster].end = Some(self.now);
        let soak_ends = self.class(cluster).wave.soak.after(self.now);
        let tally = &mut self.tallies[self.class_of[cluster]];
        *tally = Tally { rolling: tally.rolling - 1, soak_ends: Some(soak_ends), ..*tally };
    }

    /// With all that a pass would tell it before it asks.
    fn scheduler(&self) -> Scheduler<'a> {
        let mut scheduler = Scheduler::new(self.now);
        for &cluster in &self.holders {
            scheduler.hold_slot(self.reference(cluster), false);
        }
        let mut note = |reference: ClusterRef<'a>, edits: &BTreeSet<String>, status: WaveStatus| {
            if status == WaveStatus::Untried {
                let is_untried =
                    |edit: &&String| is_value(edit) && !self.begun.contains(&(reference.rank, edit.as_str()));
                scheduler.note_status(reference, &edits.iter().filter(is_untried).cloned().collect(), status);
            } else if status > WaveStatus::Soaking(self.now) {
                scheduler.note_status(reference, edits, status);
            }
        };
        for ((_, status, edits), &cluster) in &self.fixed {
            note(self.reference(cluster), edits, (*status).clone());
        }
        for (class, tally) in self.classes.iter().zip(&self.tallies) {
            let is_frozen = class.maintenance.freeze_at(self.now).is_some();
            let statuses = [
                (tally.waiting > 0).then_some(if is_frozen { WaveStatus::Untried } else { WaveStatus::Waiting }),
                (tally.rolling > 0).then_some(WaveStatus::Rolling),
                tally.soak_ends.map(WaveStatus::Soaking),
            ];
            for status in statuses.into_iter().flatten() {
                note(class.reference(class.example), &class.example.work.edits, status);
            }
        }
        scheduler
    }

    /// In the order of names, as a pass does.
    fn give_out_slots(&mut self) {
        let is_due = |queue: &Queue| queue.not_before.is_none_or(|time| time <= self.now);
        let heads = self.queues.iter().filter(|(_, queue)| is_due(queue));
        let mut heads: BinaryHeap<_> =
            heads.filter_map(|(request, queue)| Some(Reverse((*queue.clusters.first()?, *request)))).collect();
        if heads.is_empty() {
            return;
        }
        let mut scheduler = self.scheduler();
        while let Some(Reverse((cluster, request))) = heads.pop() {
            let class = self.class(cluster);
            let reference = self.reference(cluster);
            let Some(queue) = self.queues.get_mut(&request) else { continue };
            queue.not_before = None;
            // This spares looking for its window.
            if scheduler.is_full(reference) && !class.approval.waives(Gate::Slots) {
                queue.note(A_SLOT.into());
            } else if let Err(wait) = scheduler.admit(reference, &class.candidate(request.impact, request.starts_a_leg))
            {
                queue.not_before = wait.until();
                queue.note(in_words(&wait));
            } else {
                queue.clusters.remove(&cluster);
                heads.extend(queue.clusters.first().map(|next| Reverse((*next, request))));
                let waited_for = queue.waited_for.join(", ");
                self.take_slot(cluster, waited_for);
            }
        }
    }

    fn take_slot(&mut self, cluster: usize, waited_for: String) {
        let (work, forecast) = (&self.subjects[cluster].work, &mut self.forecasts[cluster]);
        if forecast.start.is_none() {
            forecast.start = Some(self.now);
            forecast.waits_for = Some(waited_for).filter(|words| !words.is_empty());
            let tally = &mut self.tallies[self.class_of[cluster]];
            *tally = Tally { waiting: tally.waiting - 1, rolling: tally.rolling + 1, ..*tally };
        }
        self.begun.extend(work.edits.iter().map(|edit| (work.rank, edit.as_str())));
        self.holders.insert(cluster);
        self.start_stage(cluster, self.now);
    }

    /// To the next moment at which a slot may be given out. Says whether there is one.
    fn advance(&mut self) -> bool {
        let queues = self.queues.values().filter(|queue| !queue.clusters.is_empty());
        // A frozen cluster that has not begun stops holding up later waves.
        let waiting = self.classes.iter().zip(&self.tallies).filter(|(_, tally)| tally.waiting > 0);
        let freezes = waiting.flat_map(|(class, _)| class.maintenance.freezes.values().map(|freeze| freeze.from.0));
        let times = queues.filter_map(|queue| queue.not_before).chain(freezes);
        let gate_opens = times.filter(|time| *time > self.now && time.duration_since(self.last_start) < PATIENCE).min();
        loop {
            let stage_ends = self.agenda.peek().map(|Reverse((time, _))| *time);
            let Some(next) = stage_ends.into_iter().chain(gate_opens).min() else { return false };
            self.now = next;
            if self.end_stages() || Some(next) == gate_opens {
                return true;
            }
        }
    }

    fn conclude(mut self) -> Vec<ClusterForecast> {
        for queue in self.queues.values() {
            for &cluster in &queue.clusters {
                self.forecasts[cluster].waits_for = Some(queue.waits_for.clone());
            }
        }
        self.forecasts
    }
}
