//! The backups that a cluster's store holds.

use jiff::Timestamp;

use super::Format;
use super::status::age;
use super::text::{DIM, cell, count, header, table};
use crate::model::backups::{Backup, latest_snapshot};

pub fn write(backups: &[Backup], now: Timestamp, format: Format) -> String {
    let latest = latest_snapshot(backups).map(|latest| &latest.key);
    if format == Format::Json {
        return super::json(&serde_json::json!({"latest": latest, "snapshots": backups}));
    }
    let mut rows = vec![header(&["key", "time", "age", "size"])];
    for backup in backups {
        let (size, mark) =
            (indicatif::BinaryBytes(backup.size), if Some(&backup.key) == latest { "latest" } else { "" });
        rows.push(vec![
            cell(&backup.key),
            cell(backup.time),
            cell(age(backup.time, now)),
            cell(size),
            (DIM, mark.into()),
        ]);
    }
    format!("{}\n{}\n", table("", &rows), count(backups.len(), "backup"))
}

/// For whoever approves a restore.
pub fn chosen(backup: &Backup, now: Timestamp) -> String {
    format!("`latest` is {}, from {}", backup.key, age(backup.time, now))
}
