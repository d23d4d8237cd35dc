//! What is known of an object's health, and the status that follows from it.

use crate::api::{Blocker, Reason, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Nothing is wrong, but there is no `Ready` condition. Whether that is healthy depends on its kind.
    Unreported {
        has_status: bool,
    },
    /// A claim that no pod uses yet. That is healthy if this StorageClass waits for the first consumer.
    Unbound {
        class: String,
    },
    Progressing(Detail),
    Failed(Detail),
}

/// What a controller reports on each object of a kind, going by the printer columns of its CRD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExpectedStatus {
    None,
    Any,
    ReadyCondition,
}

impl ExpectedStatus {
    /// Columns for counts and times say nothing, because those may stay unset on a healthy object.
    pub fn of_column(json_path: &str) -> Self {
        let Some(path) = json_path.strip_prefix(".status.") else { return Self::None };
        let is_state =
            ["phase", "state", "status", "health"].iter().any(|end| path.to_lowercase().ends_with(end));
        if path.contains("conditions") && (path.contains("\"Ready\"") || path.contains("'Ready'")) {
            Self::ReadyCondition
        } else if is_state && !path.starts_with("last") {
            Self::Any
        } else {
            Self::None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detail {
    /// whenready writes this text, so it is always safe to show.
    summary: String,
    /// The object's controller wrote this text, so it may quote secret content of the object.
    quote: String,
}

impl Detail {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), quote: String::new() }
    }

    pub fn quoting(self, quote: &str) -> Self {
        Self { quote: printable(quote), ..self }
    }

    fn message(&self, sensitive: bool) -> String {
        if sensitive || self.quote.is_empty() {
            return self.summary.clone();
        }
        format!("{}: {}", self.summary, self.quote)
    }
}

impl Health {
    pub fn has_quote(&self) -> bool {
        matches!(self, Self::Progressing(detail) | Self::Failed(detail) if !detail.quote.is_empty())
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Healthy | Self::Unreported { .. } => 0,
            Self::Unbound { class } => class.len(),
            Self::Progressing(detail) | Self::Failed(detail) => detail.summary.len() + detail.quote.len(),
        }
    }

    pub fn status(&self, expected: ExpectedStatus, sensitive: bool) -> Result<(), Blocker> {
        match self {
            Self::Unreported { .. } if expected == ExpectedStatus::ReadyCondition => {
                Err(Blocker::new(Reason::Progressing, "no Ready condition yet"))
            }
            Self::Unreported { has_status: false } if expected == ExpectedStatus::Any => {
                Err(Blocker::new(Reason::Progressing, "its controller has not seen it yet"))
            }
            Self::Healthy | Self::Unreported { .. } => Ok(()),
            Self::Unbound { .. } => Err(Blocker::new(Reason::Progressing, "not bound")),
            Self::Progressing(detail) => Err(Blocker::new(Reason::Progressing, detail.message(sensitive))),
            Self::Failed(detail) => Err(Blocker::new(Reason::Unhealthy, detail.message(sensitive))),
        }
    }
}
