//! Orders to halt and to resume.

use std::collections::BTreeMap;

use super::Format;
use super::plans::signed;
use super::text::{Cell, RED, YELLOW, count, paint, say, some_names};
use crate::model::receipt::Receipt;
use crate::model::record::Records;

pub fn receipt(receipt: &Receipt, format: Format) -> String {
    if format == Format::Json {
        return super::json(receipt);
    }
    let Receipt { order, clusters, rolling, still_halted, is_obeyed } = receipt;
    let mut out = String::new();
    match (order.resume, clusters.len()) {
        (true, 0) => say!(out, "none of those clusters was halted"),
        (true, number) => say!(out, "resumed {}: {}", count(number, "cluster"), some_names(clusters)),
        (false, number) => say!(out, "halted {}: {}", count(number, "cluster"), some_names(clusters)),
    }
    if !order.resume && !rolling.is_empty() {
        say!(out, "  {}: the stage or node that has begun will finish, and no other starts", some_names(rolling));
    }
    if order.resume && !still_halted.is_empty() {
        say!(out, "  still halted: {}", some_names(still_halted));
    }
    if !is_obeyed {
        let warning = paint(YELLOW, "warning:");
        say!(out, "{warning} the last varve that wrote here is too old to know halts; upgrade it, or stop it");
    }
    out
}

/// For `status`: a row for each halt that holds.
pub fn rows(records: &Records) -> Vec<Vec<Cell>> {
    let mut halts = BTreeMap::<String, usize>::new();
    for halt in records.values().flatten().filter_map(|record| record.halt.as_ref()) {
        *halts.entry(signed(halt)).or_default() += 1;
    }
    let row = |(who, number)| vec![(RED, "halted".into()), (RED, format!("{}, {who}", count(number, "cluster")))];
    halts.into_iter().map(row).collect()
}
