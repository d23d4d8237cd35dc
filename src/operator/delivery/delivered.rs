//! The content that a target has been given, for repairs while the manifest no longer has that content.
//!
//! An edit may be unreadable, or wait for something, or have its removals held. The objects on the target then come
//! from earlier revisions. The status names those, so that a restart can make their objects again.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Inputs, Reconciler, record::StatusStore, render_queue};
use crate::{
    api::{Blocker, DeliveredContent, Key, ReleaseStatus},
    delivery::TargetObjects,
    engine::{Goal, RemovalPolicy, Retained},
    helm::ReleaseContent,
    manifest::{Objects, Revision, TargetContent},
    operator::error::Error,
    task::Waker,
};

/// Each edit that removes something during a hold adds one.
const MAX_CONTENTS: usize = 16;
const RELOAD_INTERVAL: Duration = Duration::from_secs(30);

/// Oldest first. The last is what the target should have, and the others have objects that are yet to be removed.
#[derive(Clone, Default)]
pub struct Delivered(Vec<Content>);

#[derive(Clone)]
struct Content {
    names: DeliveredContent,
    loaded: Loaded,
}

#[derive(Clone)]
enum Loaded {
    NotYet,
    Objects(Arc<Revision>, Arc<Objects>),
    Lost,
}

impl Delivered {
    pub fn new(names: Vec<DeliveredContent>) -> Self {
        Self(names.into_iter().map(|names| Content { names, loaded: Loaded::NotYet }).collect())
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &DeliveredContent> {
        self.0.iter().map(|content| &content.names)
    }

    pub fn is_last(&self, objects: &Arc<Objects>) -> bool {
        self.0.last().is_some_and(
            |last| matches!(&last.loaded, Loaded::Objects(_, known) if Arc::ptr_eq(known, objects)),
        )
    }

    /// Takes in the engine's new goal. The one before is kept only if it `has_leftovers`, or if its release ends.
    pub fn push(
        &mut self,
        names: DeliveredContent,
        revision: Arc<Revision>,
        objects: Arc<Objects>,
        has_leftovers: bool,
    ) {
        let ends_release =
            |last: &Content| last.names.release.is_some() && last.names.release != names.release;
        self.0.pop_if(|last| !has_leftovers && !ends_release(last));
        if self.0.len() >= MAX_CONTENTS {
            self.0.remove(1);
        }
        self.0.push(Content { names, loaded: Loaded::Objects(revision, objects) });
    }

    /// Keeps the status of a release that the manifest no longer has, for as long as its objects are there.
    pub fn set_aside(&mut self, status: ReleaseStatus) {
        if let Some(content) =
            self.0.iter_mut().rfind(|content| content.names.release.as_ref() == Some(&status.release))
        {
            content.names.ended_release = Some(status);
        }
    }

    pub fn take_back(&mut self, release: &str) -> Option<ReleaseStatus> {
        self.0
            .iter_mut()
            .rev()
            .find_map(|content| content.names.ended_release.take_if(|status| status.release == release))
    }

    /// For when nothing is left to remove. Returns the Helm releases that have ended with that.
    fn drop_earlier(&mut self) -> Vec<String> {
        let earlier = self.0.drain(..self.0.len().saturating_sub(1)).collect::<Vec<_>>();
        let releases = earlier.into_iter().filter_map(|content| content.names.release);
        releases.filter(|release| self.names().all(|names| names.release.as_ref() != Some(release))).collect()
    }

    fn revision(&self) -> Option<Arc<Revision>> {
        self.0.iter().rev().find_map(|content| match &content.loaded {
            Loaded::Objects(revision, _) => Some(revision.clone()),
            Loaded::NotYet | Loaded::Lost => None,
        })
    }

    fn retained(&self) -> Retained {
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

impl Reconciler {
    /// Repairs what the target has been given, and changes nothing else, while `cause` keeps it from getting more.
    pub(super) async fn repair_delivered(
        &mut self,
        inputs: Inputs<'_>,
        cause: &Blocker,
    ) -> Result<(), Error> {
        let Inputs { resolved, target, session, alarm } = inputs;
        let retained = Box::pin(self.retained(inputs)).await?;
        let Some(revision) = self.record.delivered.revision() else {
            self.engine.stop();
            return Ok(());
        };
        if self.engine.prepare(session, Goal::only_repairs(revision, retained), alarm).await.is_ok() {
            let mut store = StatusStore::new(&mut self.record, resolved, target).held_back_by(Some(cause));
            self.engine.converge(&mut store, &mut self.changes, alarm).await?;
        }
        Ok(())
    }

    /// Lets go of earlier content once its objects are gone, and deletes the records of the releases that end with it.
    pub(super) async fn drop_earlier_content(&mut self, inputs: Inputs<'_>, policy: RemovalPolicy) {
        if self.record.delivered.0.len() > 1 && !self.engine.has_removals() {
            for release in self.record.delivered.drop_earlier().iter().filter(|_| policy.keep_all.is_none()) {
                Box::pin(self.delete_release_record(inputs, release)).await;
            }
        }
    }

    /// The objects of all delivered content, as far as they can be made again.
    pub(super) async fn retained(&mut self, inputs: Inputs<'_>) -> Result<Retained, Error> {
        for index in 0..self.record.delivered.0.len() {
            let Content { names, loaded: Loaded::NotYet } = &self.record.delivered.0[index] else { continue };
            self.record.delivered.0[index].loaded = self.load(inputs, names).await?;
        }
        Ok(self.record.delivered.retained())
    }

    async fn load(&self, inputs: Inputs<'_>, names: &DeliveredContent) -> Result<Loaded, Error> {
        let Inputs { target, session, alarm, .. } = inputs;
        let Some(revision) = self.record.stored_revision(&names.revision).await? else {
            return Ok(Loaded::Lost);
        };
        let Some(values) = revision.values_named(&names.revision, &names.values, target) else {
            return Ok(Loaded::Lost);
        };
        let (name, mut objects) = (
            Key::of(target).name,
            TargetObjects::new(self.context.limits, &Waker::default(), &Waker::default()),
        );
        let content = objects.get(&revision, &name, &values, Some(session), alarm).await;
        let Ok(TargetContent { objects, chart }) = content else {
            // What it reads on the target may come back.
            alarm.set(Instant::now() + RELOAD_INTERVAL);
            return Ok(Loaded::NotYet);
        };
        let (Some(chart), Some(Ok(id))) = (chart, names.render.as_deref().map(str::parse)) else {
            return Ok(Loaded::Objects(revision, objects));
        };
        let manifest = self.record.delivery().manifest_key();
        let _turn = self.context.limits.loading.acquire(manifest.clone(), 1).await;
        let stored = render_queue::load(&self.context, &manifest, id).await?;
        let build = move || {
            let render =
                stored.map(|stored| stored.render).filter(|render| render.basis.inputs == chart.digest);
            let content =
                render.and_then(|render| ReleaseContent::new(&render, &revision, &objects, &chart).ok());
            Loaded::Objects(revision, content.map_or(objects, |content| content.objects))
        };
        Ok(self.context.limits.run_blocking(build).await)
    }
}
