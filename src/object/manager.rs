//! Field manager names.

use std::fmt;

use super::digest::Digest;
use crate::api::Delivery;

const PREFIX: &str = "whenready/";
/// No namespace has a colon in its name.
const STANDALONE: &str = "apply:";
const MAX_BYTES: usize = 128;

/// The field manager of one Delivery.
///
/// Made of names, not UIDs, so that a restored backup is the same owner. Targets store it, so the
/// construction must never change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manager(String);

impl Manager {
    pub fn new(namespace: &str, manifest: &str, target: &str) -> Self {
        // `whenready apply` has one cluster, whatever a run calls it.
        let target = if namespace.starts_with(STANDALONE) { "" } else { target };
        let hash = format!("-{}", Digest::of([namespace, manifest, target]));
        let mut name = format!("{PREFIX}{namespace}/{manifest}/{target}");
        name.truncate(name.floor_char_boundary(MAX_BYTES - hash.len()));
        Self(name + &hash)
    }

    pub fn of(delivery: &Delivery) -> Self {
        let namespace = delivery.metadata.namespace.as_deref().unwrap_or_default();
        Self::new(namespace, &delivery.spec.manifest_name, &delivery.spec.target_name)
    }

    /// What stands for the namespace of the manifests whose records `whenready apply` keeps in this one.
    pub fn standalone_namespace(record_namespace: &str) -> String {
        format!("{STANDALONE}{record_namespace}")
    }

    /// Whether it belongs to `whenready apply`, and not to an operator.
    pub fn is_standalone(&self) -> bool {
        self.namespace().starts_with(STANDALONE)
    }

    /// Writes the records of releases, which belong to no Delivery.
    pub fn of_records() -> Self {
        Self("whenready".to_owned())
    }

    /// Recognises the managers of other Deliveries.
    pub fn parse(name: &str) -> Option<Self> {
        name.starts_with(PREFIX).then(|| Self(name.to_owned()))
    }

    /// The namespace of its Delivery.
    pub fn namespace(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_one_that_targets_already_store() {
        assert_eq!(
            Manager::new("infra", "issuers", "prod").as_str(),
            "whenready/infra/issuers/prod-e14a691c355a5455"
        );
        for target in ["prod", "other"] {
            let manager = Manager::new(&Manager::standalone_namespace("kube-system"), "issuers", target);
            assert_eq!(manager.as_str(), "whenready/apply:kube-system/issuers/-a6445260fb018850");
        }
    }

    #[test]
    fn the_longest_names_fit_and_stay_distinct() {
        let name = |target: &str| Manager::new(&"n".repeat(63), &"m".repeat(253), target);
        assert_eq!(name("a").as_str().len(), 128);
        assert_ne!(name("a"), name("b"));
    }
}
