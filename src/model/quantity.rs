//! Sizes of memory and disks.

use std::fmt;
use std::str::FromStr;

/// A whole number of mebibytes. Decimal units and bare numbers are refused, not rounded or guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantity {
    pub mebibytes: u64,
}

impl Quantity {
    pub fn whole_gibibytes(self) -> Option<u64> {
        self.mebibytes.is_multiple_of(1024).then_some(self.mebibytes / 1024)
    }
}

impl FromStr for Quantity {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "a size in Mi, Gi or Ti, like 8Gi";
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or(EXPECTED)?);
        let scale = match unit.trim_start() {
            "Mi" | "MiB" => 1.0,
            "Gi" | "GiB" => 1024.0,
            "Ti" | "TiB" => 1024.0 * 1024.0,
            _ => return Err(EXPECTED),
        };
        let mebibytes = number.parse::<f64>().map_err(|_| EXPECTED)? * scale;
        let valid = mebibytes.fract() == 0.0 && (1.0..=f64::from(i32::MAX)).contains(&mebibytes);
        valid.then_some(Self { mebibytes: mebibytes as u64 }).ok_or(EXPECTED)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.whole_gibibytes() {
            Some(gibibytes) => write!(f, "{gibibytes}Gi"),
            None => write!(f, "{}Mi", self.mebibytes),
        }
    }
}
