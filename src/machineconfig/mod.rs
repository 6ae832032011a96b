//! Talos machine configuration: patches and schematics.

mod merge;
mod patch;
mod schematic;

pub use merge::{merge_sections, needs_reboot};
pub use patch::{Patch, check_order};
pub use schematic::{installer_image, schematic_id};
