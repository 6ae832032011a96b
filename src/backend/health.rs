//! Whether a cluster runs its release, and is well.

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Every machine is of this release, and some are coming or going. `since` is when the oldest of those began to.
    Resizing {
        why: String,
        since: Option<Timestamp>,
    },
    Progressing(String),
    Failed(String),
}

impl Health {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Resizing { why, .. } | Self::Progressing(why) | Self::Failed(why) => Some(why),
        }
    }

    /// The worse of the two. Of two that are as bad, the first gives the reason.
    pub fn or_worse(self, other: Self) -> Self {
        match (self, other) {
            (Self::Resizing { why, since: first }, Self::Resizing { since: second, .. }) => {
                Self::Resizing { why, since: first.into_iter().chain(second).min() }
            }
            (first, second) if second.rank() > first.rank() => second,
            (first, _) => first,
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Healthy => 0,
            Self::Resizing { .. } => 1,
            Self::Progressing(_) => 2,
            Self::Failed(_) => 3,
        }
    }
}
