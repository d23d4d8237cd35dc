//! Computes the health status of an object from its live state.

mod builtin;
pub mod cel;
mod custom;

pub use builtin::assess;

use crate::api::{Blocker, Reason, condition::printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Nothing is wrong, but there is no `Ready` condition. That is healthy unless the kind has one.
    Unreported,
    /// A claim that no pod uses yet. That is healthy if this StorageClass waits for the first consumer.
    Unbound {
        class: String,
    },
    Progressing(Detail),
    Failed(Detail),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detail {
    /// whenready writes this text, so it is always safe to show.
    summary: String,
    /// The object's controller wrote this text, so it may quote secret content of the object.
    quote: String,
}

impl Detail {
    fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), quote: String::new() }
    }

    fn quoting(self, quote: &str) -> Self {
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
            Self::Healthy | Self::Unreported => 0,
            Self::Unbound { class } => class.len(),
            Self::Progressing(detail) | Self::Failed(detail) => detail.summary.len() + detail.quote.len(),
        }
    }

    /// `expects_ready` tells whether objects of this kind get a `Ready` condition.
    pub fn status(&self, expects_ready: bool, sensitive: bool) -> Result<(), Blocker> {
        match self {
            Self::Unreported if expects_ready => {
                Err(Blocker::new(Reason::Progressing, "no Ready condition yet"))
            }
            Self::Healthy | Self::Unreported => Ok(()),
            Self::Unbound { .. } => Err(Blocker::new(Reason::Progressing, "not bound")),
            Self::Progressing(detail) => Err(Blocker::new(Reason::Progressing, detail.message(sensitive))),
            Self::Failed(detail) => Err(Blocker::new(Reason::Unhealthy, detail.message(sensitive))),
        }
    }
}
