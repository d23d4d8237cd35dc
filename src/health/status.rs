//! What is known of an object's health, and the status that follows from it.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

use crate::api::{Blocker, Reason, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// No rule understands its status.
    Unknown,
    /// Nothing speaks against it, but its CRD may ask for more than it has.
    Undecided(Report),
    /// It has no status, and its CRD only suggests that it gets one. It becomes `Unknown` with time.
    Awaited,
    /// A claim that no pod uses yet. That is healthy if this StorageClass waits for the first consumer.
    Unbound {
        class: String,
    },
    Progressing(Detail),
    Failed(Detail),
}

/// What a custom resource has in its status, if none of it is bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Missing { created: Option<Timestamp> },
    NotUnderstood,
    Good,
}

/// The ways in which an object is no obstacle to `Ready`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passed {
    Healthy,
    Unknown,
}

pub struct Verdict {
    pub health: Health,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Deletion,
    Generation,
    /// For one of Kubernetes' own kinds.
    BuiltIn,
    Existence,
    /// From this project's file in `rules/`.
    Project(&'static str),
    Conditions,
    Containers,
    Flags,
    States,
    Counts,
    Definition,
    None,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deletion => "metadata.deletionTimestamp",
            Self::Generation => "status.observedGeneration",
            Self::BuiltIn => "the built-in rule for its kind",
            Self::Existence => "it is enough that it exists",
            Self::Project(name) => return write!(f, "the built-in health check for {name}"),
            Self::Conditions => "the convention for conditions",
            Self::Containers => "the convention for container states",
            Self::Flags => "the convention for flags and error messages",
            Self::States => "the convention for phases and states",
            Self::Counts => "the convention for counts",
            Self::Definition => "what its CRD says of its status",
            Self::None => "none",
        })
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

    pub fn message(&self, sensitive: bool) -> String {
        if sensitive || self.quote.is_empty() {
            return self.summary.clone();
        }
        format!("{}: {}", self.summary, self.quote)
    }
}

impl Health {
    pub fn by(self, rule: Rule) -> Verdict {
        Verdict { health: self, rule }
    }

    pub fn has_quote(&self) -> bool {
        matches!(self, Self::Progressing(detail) | Self::Failed(detail) if !detail.quote.is_empty())
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Healthy | Self::Unknown | Self::Undecided(_) | Self::Awaited => 0,
            Self::Unbound { class } => class.len(),
            Self::Progressing(detail) | Self::Failed(detail) => detail.summary.len() + detail.quote.len(),
        }
    }

    pub fn status(&self, sensitive: bool) -> Result<Passed, Blocker> {
        let progressing = |message| Err(Blocker::new(Reason::Progressing, message));
        match self {
            Self::Healthy => Ok(Passed::Healthy),
            Self::Unknown | Self::Undecided(_) => Ok(Passed::Unknown),
            Self::Awaited => progressing(NOT_SEEN.to_owned()),
            Self::Unbound { .. } => progressing("not bound".to_owned()),
            Self::Progressing(detail) => progressing(detail.message(sensitive)),
            Self::Failed(detail) => Err(Blocker::new(Reason::Unhealthy, detail.message(sensitive))),
        }
    }
}

pub(super) const NOT_SEEN: &str = "its controller has not seen it yet";
