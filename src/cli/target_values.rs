//! `--label` and `--var`: what a ClusterTarget would give to placeholders and overrides.

use kube::ResourceExt;

use super::arguments::{label, variable};
use crate::api::ClusterTarget;

/// The name of a target that has been given none.
pub const UNNAMED: &str = "cluster";

#[derive(clap::Args)]
pub struct TargetValues {
    /// A label of the target, for placeholders and overrides
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// A variable of the target
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
}

impl TargetValues {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.variables.is_empty()
    }

    /// They take precedence over the target's own.
    pub fn set_on(&self, target: &mut ClusterTarget) {
        target.labels_mut().extend(self.labels.clone());
        target.spec.variables.extend(self.variables.clone());
    }
}
