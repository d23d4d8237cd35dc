//! The `Warning` headers of an API server, such as those about deprecated APIs and Pod Security.

use std::{collections::BTreeSet, sync::Arc};

use http::{HeaderMap, header};
use parking_lot::Mutex;

use crate::api::printable;

const MAX_WARNINGS: usize = 8;

/// Collects the warnings of several requests. Clones share them.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<BTreeSet<String>>>);

impl Warnings {
    pub(super) fn collect(&self, headers: &HeaderMap) {
        let mut warnings = self.0.lock();
        let room = MAX_WARNINGS - warnings.len();
        let values = headers.get_all(header::WARNING).iter().take(room);
        warnings.extend(values.filter_map(|value| text_of(&String::from_utf8_lossy(value.as_bytes()))));
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }
}

/// Kubernetes sends `299 - "TEXT"`, with backslashes before quotes and backslashes.
fn text_of(header: &str) -> Option<String> {
    serde_json::from_str::<String>(header.strip_prefix("299 - ")?).ok().map(|text| printable(&text))
}
