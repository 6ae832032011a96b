//! What each cluster runs and is to run, and for how long upstream supports that.

use jiff::civil::Date;
use serde::Serialize;

use super::Format;
use super::text::{Cell, DIM, RED, YELLOW, cell, count, header, table};
use crate::model::record::{ClusterRecord, GroupVersions};
use crate::model::support::Product;
use crate::model::{Version, Versions};

/// An end of support within this many days is marked.
const SOON: i32 = 90;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row<'a> {
    pub name: &'a str,
    pub talos: Standing,
    pub kubernetes: Standing,
    /// What is under way, or else is released next. Absent once it runs what git asks for.
    pub next_step: Option<Versions>,
}

/// Where machines differ, of the oldest.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub running: Version,
    pub wanted: Version,
    /// Of what runs. Absent where this release of varve knows none.
    pub end_of_support: Option<Date>,
    /// The newest release that varve knows of the minor after the wanted one.
    pub next_minor: Option<Version>,
}

impl Standing {
    fn of(product: Product, groups: &[GroupVersions], part: fn(&Versions) -> &Version) -> Option<Self> {
        let oldest = |side: fn(&GroupVersions) -> &Versions| {
            groups.iter().map(|group| part(side(group))).min_by_key(|version| (version.minor, version.patch)).cloned()
        };
        let (running, wanted) = (oldest(|group| &group.running)?, oldest(|group| &group.wanted)?);
        let (end_of_support, next_minor) =
            (product.supported_until(running.minor), product.newest_known(wanted.minor.next()));
        Some(Self { running, wanted, end_of_support, next_minor })
    }

    fn has_ended(&self, today: Date) -> bool {
        self.end_of_support.is_some_and(|end| end < today)
    }

    fn cells(&self, today: Date) -> [Cell; 2] {
        let Self { running, wanted, .. } = self;
        let version = if running == wanted { cell(running) } else { (YELLOW, format!("{running} → {wanted}")) };
        let support = match self.end_of_support {
            None => (DIM, "not known".into()),
            Some(end) if self.has_ended(today) => (RED, format!("ended {end}")),
            Some(end) if (end - today).get_days() <= SOON => (YELLOW, format!("until {end}")),
            Some(end) => cell(format!("until {end}")),
        };
        [version, support]
    }
}

impl<'a> Row<'a> {
    /// Absent for what has no machines, or no longer has.
    pub fn of(name: &'a str, record: &ClusterRecord) -> Option<Self> {
        let groups = if record.destroyed.is_some() { &[][..] } else { &record.versions };
        let talos = Standing::of(Product::Talos, groups, |versions| &versions.talos)?;
        let kubernetes = Standing::of(Product::Kubernetes, groups, |versions| &versions.kubernetes)?;
        let running = Versions { talos: talos.running.clone(), kubernetes: kubernetes.running.clone() };
        let steps = [
            record.release().and_then(|release| release.facts.versions()),
            record.plan.as_ref().and_then(|plan| plan.route.first().cloned()),
            Some(Versions { talos: talos.wanted.clone(), kubernetes: kubernetes.wanted.clone() }),
        ];
        Some(Self { name, talos, kubernetes, next_step: steps.into_iter().flatten().find(|step| *step != running) })
    }

    fn next(&self) -> Cell {
        let minors = [(Product::Talos, &self.talos), (Product::Kubernetes, &self.kubernetes)];
        let minors = minors
            .iter()
            .filter_map(|(product, standing)| Some(format!("{product} {}", standing.next_minor.as_ref()?)));
        match (&self.next_step, minors.collect::<Vec<_>>().join(" and ")) {
            (Some(step), _) => cell(step),
            (None, minors) if minors.is_empty() => cell(""),
            (None, minors) => (DIM, format!("none in git; upstream has {minors}")),
        }
    }
}

pub fn write(rows: &[Row<'_>], today: Date, format: Format) -> String {
    if format == Format::Json {
        return super::json(&serde_json::json!({"clusters": rows}));
    }
    let mut lines = vec![header(&["name", "talos", "support", "kubernetes", "support", "next step"])];
    for row in rows {
        lines.push(
            [&[cell(row.name)][..], &row.talos.cells(today), &row.kubernetes.cells(today), &[row.next()]].concat(),
        );
    }
    let ended = rows.iter().filter(|row| row.talos.has_ended(today) || row.kubernetes.has_ended(today)).count();
    format!("{}\n{}, {ended} past an end of community support\n", table("", &lines), count(rows.len(), "cluster"))
}
