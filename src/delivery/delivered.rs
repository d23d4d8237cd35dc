//! The content that a target has been given, for repairs while the manifest no longer has that content.
//!
//! An edit may be unreadable, or wait for something, or have its removals held. The objects on the target then come
//! from earlier revisions. The status names those, so that a restart can make their objects again.

use std::sync::Arc;

use super::bundle::Bundle;
use crate::{
    api::{DeliveredContent, ReleaseStatus},
    engine::Retained,
    manifest::{Objects, Revision},
};

/// Each edit that removes something during a hold adds one.
const MAX_CONTENTS: usize = 16;

/// Oldest first. The last is what the target should have, and the others have objects that are yet to be removed.
#[derive(Clone, Default)]
pub struct Delivered(pub(super) Vec<Content>);

#[derive(Clone)]
pub(super) struct Content {
    pub names: DeliveredContent,
    pub loaded: Loaded,
}

#[derive(Clone)]
pub(super) enum Loaded {
    NotYet,
    Objects(Arc<Bundle>, Arc<Objects>),
    Lost,
}

impl Delivered {
    pub fn new(names: Vec<DeliveredContent>) -> Self {
        Self(names.into_iter().map(|names| Content { names, loaded: Loaded::NotYet }).collect())
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &DeliveredContent> {
        self.0.iter().map(|content| &content.names)
    }

    pub fn last(&self) -> Option<&DeliveredContent> {
        self.names().next_back()
    }

    pub fn is_last(&self, names: &DeliveredContent, objects: &Objects) -> bool {
        self.0.last().is_some_and(|last| {
            (&last.names.revision, &last.names.render) == (&names.revision, &names.render)
                && matches!(&last.loaded, Loaded::Objects(_, known) if known.digest() == objects.digest())
        })
    }

    /// Takes in the engine's new goal. The one before is kept only if it `has_leftovers`, or if its release ends.
    pub fn push(
        &mut self,
        names: DeliveredContent,
        bundle: Arc<Bundle>,
        objects: Arc<Objects>,
        has_leftovers: bool,
    ) {
        let ends_release =
            |last: &Content| last.names.release.is_some() && last.names.release != names.release;
        self.0.pop_if(|last| !has_leftovers && !ends_release(last));
        if self.0.len() >= MAX_CONTENTS {
            self.0.remove(1);
        }
        self.0.reserve_exact(1);
        self.0.push(Content { names, loaded: Loaded::Objects(bundle, objects) });
    }

    /// Keeps the status of a release that the manifest no longer has, for as long as its objects are there.
    pub fn set_aside(&mut self, status: ReleaseStatus) {
        if let Some(content) =
            self.0.iter_mut().rfind(|content| content.names.release.as_ref() == Some(&status.release))
        {
            content.names.ended_release = Some(Box::new(status));
        }
    }

    pub fn take_back(&mut self, release: &str) -> Option<ReleaseStatus> {
        let mut ended = self.0.iter_mut().rev().map(|content| &mut content.names.ended_release);
        ended.find_map(|ended| ended.take_if(|status| status.release == release)).map(|status| *status)
    }

    /// For when nothing is left to remove. Returns the Helm releases that have ended with that.
    pub fn drop_earlier(&mut self) -> Vec<String> {
        let earlier = self.0.drain(..self.0.len().saturating_sub(1)).collect::<Vec<_>>();
        let releases = earlier.into_iter().filter_map(|content| content.names.release);
        releases.filter(|release| self.names().all(|names| names.release.as_ref() != Some(release))).collect()
    }

    pub fn revision(&self) -> Option<Arc<Revision>> {
        self.0.iter().rev().find_map(|content| match &content.loaded {
            Loaded::Objects(bundle, _) => Some(bundle.revision.clone()),
            Loaded::NotYet | Loaded::Lost => None,
        })
    }

    pub fn retained(&self) -> Retained {
        let objects = |content: &Content| match &content.loaded {
            Loaded::Objects(_, objects) => Some(objects.clone()),
            Loaded::NotYet | Loaded::Lost => None,
        };
        let mut newest_first = self.0.iter().rev().map(objects);
        Retained {
            last: newest_first.next().flatten(),
            earlier: newest_first.flatten().collect(),
            except: Vec::new(),
        }
    }
}
