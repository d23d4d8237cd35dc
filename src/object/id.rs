//! The identity of an object on a cluster.

use std::{fmt, ops::Deref, sync::Arc};

use compact_str::CompactString;

/// An object's identity. The version is no part of it. Clones share their text, because the manifest, the
/// inventory and the engine each hold the identity of every object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(Arc<IdParts>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdParts {
    pub group: CompactString,
    pub kind: CompactString,
    /// Empty for a cluster-scoped object.
    pub namespace: CompactString,
    pub name: CompactString,
}

impl Deref for ObjectId {
    type Target = IdParts;

    fn deref(&self) -> &IdParts {
        &self.0
    }
}

/// Why text does not name an object. Never quotes the text, which may come from a Secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidId {
    #[error("apiVersion must look like v1 or apps/v1")]
    ApiVersion,
    #[error("kind must be one word")]
    Kind,
    #[error("metadata.namespace must be at most 63 lower-case letters, digits and dashes")]
    Namespace,
    #[error("metadata.name must be at most 1024 bytes, without / or %, and not . or ..")]
    Name,
}

impl ObjectId {
    /// Checks that every part is safe in a URL and in an inventory line. Also returns the version.
    pub fn parse(
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Result<(Self, String), InvalidId> {
        let is_word = |text: &str| {
            (1..=63).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        };
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        if !is_word(version) || group.len() > 253 || !(group.is_empty() || group.split('.').all(is_word)) {
            return Err(InvalidId::ApiVersion);
        }
        if !is_word(kind) {
            return Err(InvalidId::Kind);
        }
        if !is_word(namespace) || namespace.bytes().any(|b| b.is_ascii_uppercase()) {
            return Err(InvalidId::Namespace);
        }
        if matches!(name, "" | "." | "..") || name.len() > 1024 || name.contains(['/', '%']) {
            return Err(InvalidId::Name);
        }
        Ok((Self::new(group, kind, namespace, name), version.to_owned()))
    }

    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self(Arc::new(IdParts {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }))
    }

    /// The identity once discovery has told the scope. Scope never comes from the text.
    #[must_use]
    pub fn scoped(&self, namespaced: bool) -> Self {
        if namespaced { self.clone() } else { Self::new(&self.group, &self.kind, "", &self.name) }
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn at_version(&self, version: &str) -> Gvk {
        Gvk::gvk(&self.group, version, &self.kind)
    }
}

pub type Gvk = kube::core::GroupVersionKind;

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_an_identity_can_leave_its_place_in_a_url() {
        let refusal = |v, k, ns, n| ObjectId::parse(v, k, ns, n).unwrap_err();
        assert_eq!(refusal("../v1", "A", "ns", "a"), InvalidId::ApiVersion);
        assert_eq!(refusal("a/v1/pods", "A", "ns", "a"), InvalidId::ApiVersion);
        assert_eq!(refusal("v1", "A B", "ns", "a"), InvalidId::Kind);
        assert_eq!(refusal("v1", "A", "ns/../x", "a"), InvalidId::Namespace);
        assert_eq!(refusal("v1", "A", "ns", "a/status"), InvalidId::Name);
        assert_eq!(refusal("v1", "A", "ns", ".."), InvalidId::Name);
        assert!(ObjectId::parse("rbac.authorization.k8s.io/v1", "Role", "ns", "system:a b?").is_ok());
    }
}
