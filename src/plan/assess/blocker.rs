//! The typed reasons for which a cluster does not follow git.

use std::fmt;

use crate::diagnostic::{Diagnostic, Span};
use crate::model::ObjectId;

#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    /// A file that it reads is broken.
    Invalid(String),
    /// Its record, or a kind that it uses, cannot be read.
    Unobservable(String),
    Orphaned,
    /// By this operation.
    Destroying(String),
    Destroyed(String),
    Missing(ObjectId),
    Unmanaged(ObjectId),
    Paused,
    PausedByBackend,
    /// What git asks for must not happen. The last release stays in force.
    Refused(Vec<Diagnostic>),
    Terminating(ObjectId),
    SecretUnavailable {
        why: String,
        is_outage: bool,
    },
    /// Its value is not the one in the machines' configuration, and its revision is the same.
    SecretChanged {
        name: String,
        at: Span,
    },
}

impl Blocker {
    /// The `reason` of the `Synced` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidInventory",
            Self::Unobservable(_) => "Unobservable",
            Self::Orphaned => "Orphaned",
            Self::Destroying(_) => "Destroying",
            Self::Destroyed(_) => "Destroyed",
            Self::Missing(_) => "Missing",
            Self::Unmanaged(_) => "Unmanaged",
            Self::Paused => "Paused",
            Self::PausedByBackend => "PausedByBackend",
            Self::Refused(_) => "Refused",
            Self::Terminating(_) => "Terminating",
            Self::SecretUnavailable { .. } => "SecretUnavailable",
            Self::SecretChanged { .. } => "SecretChanged",
        }
    }

    /// Whether the last release is still looked after.
    pub fn allows_healing(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    pub fn allows_comparing(&self) -> bool {
        !matches!(self, Self::Unobservable(_) | Self::Orphaned | Self::Destroying(_) | Self::Destroyed(_))
    }

    /// Whether someone has to act, as opposed to wait.
    pub fn needs_a_person(&self) -> bool {
        !matches!(
            self,
            Self::Orphaned
                | Self::Destroying(_)
                | Self::Destroyed(_)
                | Self::Paused
                | Self::PausedByBackend
                | Self::Terminating(_)
        )
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SecretChanged { name, at } => write!(
                f,
                "secret `{name}` is not the value in its machines' configuration; raise its `revision` at {at} to roll it out"
            ),
            Self::Invalid(why) | Self::Unobservable(why) | Self::SecretUnavailable { why, .. } => f.write_str(why),
            Self::Orphaned => f.write_str("it is no longer in the inventory, and is left running"),
            Self::Destroying(id) => write!(f, "operation {id} is destroying it"),
            Self::Destroyed(id) => {
                write!(f, "operation {id} destroyed it; remove its file, then `varve forget` it and its history")
            }
            Self::Missing(id) => write!(f, "{id} was deleted; restore it, or have it made again with `varve approve`"),
            Self::Unmanaged(id) => write!(f, "{id} exists, and varve did not create it; `varve adopt` takes it on"),
            Self::Paused => f.write_str("the inventory pauses it"),
            Self::PausedByBackend => f.write_str("it is paused in its back end"),
            Self::Refused(why) => f.write_str(&why.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("; ")),
            Self::Terminating(id) => write!(f, "waiting for the old {id} to finish deleting"),
        }
    }
}
