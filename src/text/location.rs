//! Where in a manifest or in its sources a mistake is.

use std::{fmt, sync::Arc};

use crate::api::{Blocker, manifest::source::SourceKind};

/// Where an object or a mistake is, as in `ConfigMap crds, key all.yaml, document 3, line 120`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub root: LocationRoot,
    /// This is set if the root is a text of YAML or JSON documents.
    pub position: Option<Position>,
    /// The index in `items`, if the object is part of a list.
    pub item: Option<usize>,
}

/// The text is shared, because the location of every object in a source has the same root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LocationRoot {
    /// The path of a field in a resource, such as `spec.manifests[2]`. It is empty for the whole resource.
    Field(Arc<str>),
    /// One key of a ConfigMap or a Secret.
    SourceKey { kind: SourceKind, name: Arc<str>, key: Arc<str> },
    /// A file that was given on the command line, was downloaded, or is part of a chart.
    File(Arc<str>),
}

/// Both numbers start at 1, and lines are counted from the start of the whole text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub document: usize,
    pub line: usize,
}

impl Location {
    pub fn field(path: impl Into<Arc<str>>) -> Self {
        LocationRoot::Field(path.into()).into()
    }

    /// The path of the field, unless the location is outside the resource.
    pub fn field_path(&self) -> Option<&str> {
        match &self.root {
            LocationRoot::Field(path) => Some(path),
            LocationRoot::SourceKey { .. } | LocationRoot::File(_) => None,
        }
    }

    pub fn line(&self) -> Option<usize> {
        self.position.map(|position| position.line)
    }
}

impl From<LocationRoot> for Location {
    fn from(root: LocationRoot) -> Self {
        Self { root, position: None, item: None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.root {
            LocationRoot::Field(text) | LocationRoot::File(text) => f.write_str(text)?,
            LocationRoot::SourceKey { kind, name, key } => write!(f, "{kind} {name}, key {key}")?,
        }
        if let Some(Position { document, line }) = self.position {
            write!(f, ", document {document}, line {line}")?;
        }
        if let Some(index) = self.item {
            write!(f, ", items[{index}]")?;
        }
        Ok(())
    }
}

/// A [`Blocker`] and its location. They become one message only in the conversion to a `Blocker`.
#[derive(Clone, Debug)]
pub struct Problem {
    pub location: Option<Location>,
    pub cause: Blocker,
    /// Whether the full message starts with the location.
    pub is_prefixed: bool,
}

impl Problem {
    /// The full message is `LOCATION: CAUSE`.
    pub fn at(location: &Location, cause: Blocker) -> Self {
        Self { location: Some(location.clone()), cause, is_prefixed: true }
    }

    /// The full message is the cause alone, because the cause names the field itself.
    pub fn about(location: Location, cause: Blocker) -> Self {
        Self { location: Some(location), cause, is_prefixed: false }
    }

    pub fn invalid(location: &Location, cause: impl fmt::Display) -> Self {
        Self::at(location, Blocker::invalid(cause.to_string()))
    }
}

impl From<Blocker> for Problem {
    fn from(cause: Blocker) -> Self {
        Self { location: None, cause, is_prefixed: false }
    }
}
