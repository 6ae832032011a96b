//! Talos machine configuration: generating, patching, secrets and schematics.

pub mod bundle;
mod config;
pub mod generate;
mod merge;
mod patch;
mod schematic;

pub use config::Config;
pub use merge::{merge_sections, needs_reboot};
pub use patch::{Patch, check_order, patched_value, patched_values};
pub use schematic::{installer_image, is_same_schematic, schematic_id};

/// Whether a path that [`Config::differences`] gives is the installer image, which matters only at an install.
pub fn is_installer(path: &str) -> bool {
    path == "machine.install.image" || path.ends_with(".installer.image")
}
