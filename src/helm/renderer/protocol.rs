//! What the operator and the renderer say to each other about a chart.

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::helm::{discovery::Discovery, render::Document};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub chart: ByteString,
    pub release_name: String,
    pub namespace: String,
    pub values: String,
    pub skips_crds: bool,
    pub skips_schema: bool,
    pub is_upgrade: bool,
    pub later_revision: Option<u32>,
    /// `None` if there is no cluster to render for.
    pub discovery: Option<Discovery>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The operator responds with an [`Answer`].
    Lookup(Lookup),
    Done(Result<Output, Failure>),
}

/// An empty namespace stands for all, and an empty name for a list.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup {
    pub api_version: String,
    pub plural: String,
    pub namespace: String,
    pub name: String,
}

/// `None` if it was not found.
#[derive(Serialize, Deserialize)]
pub struct Answer(pub Option<Box<RawValue>>);

#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    pub crds: Vec<Document>,
    pub templates: Vec<Document>,
}

#[derive(Serialize, Deserialize)]
pub enum Failure {
    /// Helm's own words, which may quote values and what was looked up.
    Helm(String),
    /// This is always safe to show.
    Other(String),
    /// The same, for a failure that says nothing about the chart.
    Transient(String),
    HelmTooOld,
}
