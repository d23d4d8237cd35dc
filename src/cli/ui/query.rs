//! What the page shows. All of it is in the URL.

use kube::{Resource, ResourceExt};

use crate::api::Key;

#[derive(Clone, Default)]
pub struct Query {
    pub clusters: String,
    pub manifests: String,
    pub only_not_ready: bool,
    /// The first is 0.
    pub page: usize,
    /// With `target`, what the details are about.
    pub manifest: Option<Key>,
    pub target: Option<Key>,
}

impl Query {
    pub fn parse(text: &str) -> Self {
        let key = |value: &str| {
            let (namespace, name) = value.split_once('/')?;
            Some(Key { namespace: namespace.to_owned(), name: name.to_owned() })
        };
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*name {
                "clusters" => query.clusters = value.into_owned(),
                "manifests" => query.manifests = value.into_owned(),
                "not-ready" => query.only_not_ready = true,
                "page" => query.page = value.parse::<usize>().unwrap_or(1).saturating_sub(1),
                "manifest" => query.manifest = key(&value),
                "target" => query.target = key(&value),
                _ => {}
            }
        }
        query
    }

    pub fn link(&self) -> String {
        let text = |key: &Option<Key>| key.as_ref().map(Key::to_string).unwrap_or_default();
        let pairs = [
            ("clusters", self.clusters.clone()),
            ("manifests", self.manifests.clone()),
            ("not-ready", if self.only_not_ready { "on".to_owned() } else { String::new() }),
            ("page", if self.page > 0 { self.page.saturating_add(1).to_string() } else { String::new() }),
            ("manifest", text(&self.manifest)),
            ("target", text(&self.target)),
        ];
        let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    pub fn link_to(&self, manifest: Option<Key>, target: Option<Key>) -> String {
        Self { manifest, target, ..self.clone() }.link()
    }
}

/// Each word of a filter is a part of the name, or a label as `key=value`.
pub fn matches(filter: &str, resource: &impl Resource) -> bool {
    let name = Key::of(resource).to_string();
    filter.split([' ', ',']).filter(|word| !word.is_empty()).all(|word| match word.split_once('=') {
        Some((key, value)) => resource.labels().get(key).is_some_and(|own| own == value),
        None if word.contains('/') => name.contains(&word.to_lowercase()),
        None => resource.name_any().contains(&word.to_lowercase()),
    })
}
