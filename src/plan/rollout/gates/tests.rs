use super::*;
use crate::backend::Fleet;
use crate::inventory::fixture::snapshot;

const POLICY: &str = "format: 1
layers: [base, 'sites/{site}', 'teams/{team}']
rollout: {waves: [{name: early, select: {name: early}}, {name: prod, maxParallel: 2, maxPer: {site: 1}}]}";
const TIMES: &str = "maintenance:
  windows: {night: {start: '0 2 * * *', duration: 1h}}
  freezes: {first: {from: 2027-01-01T00:00:00Z, until: 2027-01-02T00:00:00Z}}";
const FROZEN: &str = "2027-01-01T12:00:00Z";
const CLOSED: &str = "2027-01-02T12:00:00Z";
const OPEN: &str = "2027-01-03T02:30:00Z";

/// Cluster `c` of site `s` asks to replace machines, in a wave that needs approval.
#[derive(Default)]
struct Case {
    now: &'static str,
    early_wave: Option<WaveStatus>,
    /// An approval, with the gates that it waives.
    approved: Option<&'static [Gate]>,
    /// The sites of the clusters that hold a slot.
    holders: &'static [&'static str],
    is_degraded: bool,
    halt: Option<Signature>,
    unchecked: Option<Wait>,
}

impl Case {
    fn reason(self) -> &'static str {
        let fleet = Fleet::render(&snapshot(["", "", TIMES], &[("varve.yaml", POLICY)])).unwrap();
        let member = &fleet.members[0];
        let attributes = |key: &str, value: &str| Attributes::from([(key.into(), value.into())]);
        let (early, edits) = (attributes("name", "early"), BTreeSet::from(["base.yaml#a".to_owned()]));
        let sites: Vec<Attributes> = self.holders.iter().map(|site| attributes("site", site)).collect();

        let policy = &fleet.settings.config.rollout;
        let reference = |name, attributes| {
            let (rank, wave) = policy.wave_of(attributes);
            ClusterRef { name, attributes, rank, wave }
        };
        let mut scheduler = Scheduler::new(self.now.parse().unwrap());
        if let Some(status) = self.early_wave {
            scheduler.note_status(reference("early", &early), &edits, status);
        }
        for (name, attributes) in self.holders.iter().zip(&sites) {
            scheduler.hold_slot(reference(name, attributes), false);
        }
        let approval =
            self.approved.map(|gates| Approval { waive: gates.iter().copied().collect(), ..Approval::default() });
        let candidate = Candidate {
            maintenance: &member.rendered.as_ref().unwrap().cluster.spec.maintenance,
            impact: Impact::Replace,
            halt: self.halt.as_ref(),
            edits: &edits,
            approval: approval.as_ref(),
            unapproved: Some(Wait::Approval("c".into())),
            is_degraded: self.is_degraded,
            unchecked: self.unchecked,
            needs_slot: true,
        };
        let admitted = scheduler.admit(reference("c", &member.entry.attributes), &candidate);
        admitted.map_or_else(|wait| wait.reason(), |()| "Admitted")
    }
}

#[test]
fn a_candidate_is_told_of_the_first_gate_that_holds_it() {
    let (rolling, soaking) = (|| Some(WaveStatus::Rolling), Some(WaveStatus::Soaking(Timestamp::MAX)));
    let full = || Case { now: CLOSED, holders: &["x", "y"], ..Case::default() };
    assert_eq!(Case { now: FROZEN, early_wave: rolling(), ..full() }.reason(), "Frozen");
    assert_eq!(Case { early_wave: rolling(), ..full() }.reason(), "WaitingForWave");
    assert_eq!(Case { early_wave: soaking, ..full() }.reason(), "WaitingForSoak");
    assert_eq!(Case { is_degraded: true, ..full() }.reason(), "Degraded");
    assert_eq!(full().reason(), "WaitingForApproval");
    assert_eq!(Case { approved: Some(&[]), ..full() }.reason(), "WaitingForWindow");
    assert_eq!(Case { now: OPEN, approved: Some(&[]), ..full() }.reason(), "WaitingForSlot");
}

#[test]
fn a_slot_is_limited_in_all_and_for_each_site() {
    let with = |holders| Case { now: OPEN, approved: Some(&[]), holders, ..Case::default() }.reason();
    assert_eq!([with(&["x"]), with(&["x", "y"]), with(&["s"])], ["Admitted", "WaitingForSlot", "WaitingForSlot"]);
}

#[test]
fn a_waiver_lifts_only_the_gate_that_it_names() {
    let waiving = |gates, now, early_wave| Case { now, early_wave, approved: Some(gates), ..Case::default() }.reason();
    assert_eq!(waiving(&[Gate::Freeze], FROZEN, None), "WaitingForWindow");
    assert_eq!(waiving(&[Gate::Window], FROZEN, None), "Frozen");
    assert_eq!(waiving(&[Gate::Window], CLOSED, None), "Admitted");
    assert_eq!(waiving(&[Gate::Soak], OPEN, Some(WaveStatus::Soaking(Timestamp::MAX))), "Admitted");
    assert_eq!(waiving(&[Gate::Soak], OPEN, Some(WaveStatus::Rolling)), "WaitingForWave");
    assert_eq!(waiving(&[Gate::Wave], OPEN, Some(WaveStatus::Failed)), "Admitted");
}

#[test]
fn order_slots_and_health_are_waived_apart_and_wave_stands_for_the_first_two() {
    let waiving = |gates| {
        let early_wave = Some(WaveStatus::Failed);
        Case { now: OPEN, early_wave, approved: Some(gates), holders: &["s"], is_degraded: true, ..Case::default() }
            .reason()
    };
    assert_eq!(waiving(&[Gate::Slots, Gate::Health]), "WaitingForWave");
    assert_eq!(waiving(&[Gate::Order, Gate::Health]), "WaitingForSlot");
    assert_eq!(waiving(&[Gate::Wave]), "Degraded");
    assert_eq!(waiving(&[Gate::Wave, Gate::Health]), "Admitted");
}

#[test]
fn no_waiver_lifts_a_halt() {
    let approved = Some(<Gate as clap::ValueEnum>::value_variants());
    assert_eq!(Case { now: FROZEN, approved, ..Case::default() }.reason(), "Admitted");
    assert_eq!(Case { now: FROZEN, approved, halt: Some(Signature::default()), ..Case::default() }.reason(), "Halted");
}

#[test]
fn checks_are_asked_only_once_all_else_is_open_and_health_waives_them() {
    let with = |gates, holders| {
        let unchecked = Some(Wait::ChecksFailing(String::new()));
        Case { now: OPEN, approved: Some(gates), holders, unchecked, ..Case::default() }.reason()
    };
    assert_eq!(with(&[], &["s"]), "WaitingForSlot");
    assert_eq!(with(&[Gate::Wave], &["s"]), "ChecksFailing");
    assert_eq!(with(&[Gate::Health], &[]), "Admitted");
}
